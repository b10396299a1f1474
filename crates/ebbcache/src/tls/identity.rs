//! One's own certificate chain and key.

use anyhow::{Context, Result, ensure};
use pkcs8::EncryptedPrivateKeyInfoRef;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::CertifiedKey;
use x509_parser::pem::Pem;

use super::trust::{Trust, parse};

/// `chain` and `key` are each a name for errors, and PEM. Intermediates that the chain lacks are taken from `trust`.
pub fn identity(
    (chain_name, chain): (&str, &[u8]),
    (key_name, key): (&str, &[u8]),
    passphrase: Option<&str>,
    trust: &Trust,
) -> Result<CertifiedKey> {
    let mut chain = CertificateDer::pem_slice_iter(chain).collect::<Result<Vec<_>, _>>().unwrap_or_default();
    let certified = chain.first().and_then(|own| Some(parse(own).ok()?.public_key().raw.to_vec()));
    let certified = certified.with_context(|| format!("{chain_name} is not a chain of PEM certificates"))?;
    let key = read_key(key, passphrase).with_context(|| format!("cannot use {key_name}"))?;
    let key = super::provider().key_provider.load_private_key(key).with_context(|| format!("cannot use {key_name}"))?;
    // rustls's own comparison cannot read a certificate of version 1.
    let is_pair = key.public_key().is_none_or(|public| *public == certified);
    ensure!(is_pair, "{chain_name} and {key_name} are not a usable pair");
    trust.complete(&mut chain);
    Ok(CertifiedKey::new(chain, key))
}

/// The parsers' own errors could quote the key.
fn read_key(pem: &[u8], passphrase: Option<&str>) -> Result<PrivateKeyDer<'static>> {
    let encrypted = Pem::iter_from_buffer(pem).map_while(Result::ok).find(|it| it.label == "ENCRYPTED PRIVATE KEY");
    let Some(encrypted) = encrypted else {
        ensure!(
            !String::from_utf8_lossy(pem).contains("Proc-Type: 4,ENCRYPTED"),
            "it has OpenSSL's old encryption; convert it with `openssl pkcs8 -topk8`"
        );
        return PrivateKeyDer::from_pem_slice(pem).ok().context("it holds no PEM key");
    };
    let passphrase = passphrase.context("it is encrypted, and no passphrase is given")?;
    let key = EncryptedPrivateKeyInfoRef::try_from(&encrypted.contents[..]).and_then(|key| key.decrypt(passphrase));
    Ok(PrivateKeyDer::Pkcs8(key.ok().context("the passphrase does not open it")?.as_bytes().to_vec().into()))
}
