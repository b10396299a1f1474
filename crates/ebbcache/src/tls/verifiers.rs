//! [`Trust`] as rustls takes it: the server's view of clients, a replica's of its primary, and the tools' view of a server.

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::verify_tls13_signature_with_raw_key;
use rustls::pki_types::{CertificateDer, ServerName, SubjectPublicKeyInfoDer, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::{CertificateError, DigitallySignedStruct, DistinguishedName, Error, SignatureScheme};
use webpki::RawPublicKeyEntity;

use super::trust::{Role, Trust, parse};

type Signed = Result<HandshakeSignatureValid, Error>;

/// Signatures are checked against the bare key, since webpki cannot read every certificate that holds one.
fn public_key<'c>(certificate: &'c CertificateDer) -> Result<SubjectPublicKeyInfoDer<'c>, Error> {
    Ok(parse(certificate)?.tbs_certificate.subject_pki.raw.into())
}

impl ServerCertVerifier for Trust {
    fn verify_server_cert(
        &self,
        own: &CertificateDer,
        others: &[CertificateDer],
        name: &ServerName,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        self.verify(own, others, Role::Server, now)?;
        let certificate = parse(own)?;
        let mut common_names = certificate.subject().iter_common_name().flat_map(|it| it.as_str());
        if !matches!(certificate.subject_alternative_name(), Ok(None)) {
            rustls::client::verify_server_name(&ParsedCertificate::try_from(own)?, name)?;
        } else if !common_names.any(|common| common.eq_ignore_ascii_case(&name.to_str())) {
            return Err(CertificateError::NotValidForName.into());
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(&self, text: &[u8], own: &CertificateDer, signed: &DigitallySignedStruct) -> Signed {
        let key = public_key(own)?;
        let key = RawPublicKeyEntity::try_from(&key).or(Err(CertificateError::BadEncoding))?;
        // In TLS 1.2 a scheme names the hash but not the curve.
        let schemes = self.algorithms.mapping.iter().filter(|(scheme, _)| *scheme == signed.scheme);
        let mut algorithms = schemes.flat_map(|(_, algorithms)| algorithms.iter());
        let is_valid = algorithms.any(|algorithm| key.verify_signature(*algorithm, text, signed.signature()).is_ok());
        if is_valid { Ok(HandshakeSignatureValid::assertion()) } else { Err(CertificateError::BadSignature.into()) }
    }

    fn verify_tls13_signature(&self, text: &[u8], own: &CertificateDer, signed: &DigitallySignedStruct) -> Signed {
        verify_tls13_signature_with_raw_key(text, &public_key(own)?, signed, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

/// As in Redis, a primary may have any name: Sentinel and FAILOVER know servers only by their addresses.
#[derive(Debug)]
pub struct PrimaryVerifier(pub Trust);

impl ServerCertVerifier for PrimaryVerifier {
    fn verify_server_cert(
        &self,
        own: &CertificateDer,
        others: &[CertificateDer],
        _: &ServerName,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        self.0.verify(own, others, Role::Server, now)?;
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(&self, text: &[u8], own: &CertificateDer, signed: &DigitallySignedStruct) -> Signed {
        self.0.verify_tls12_signature(text, own, signed)
    }

    fn verify_tls13_signature(&self, text: &[u8], own: &CertificateDer, signed: &DigitallySignedStruct) -> Signed {
        self.0.verify_tls13_signature(text, own, signed)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.supported_verify_schemes()
    }
}

#[derive(Debug)]
pub struct ClientVerifier {
    pub trust: Trust,
    pub is_mandatory: bool,
}

impl ClientCertVerifier for ClientVerifier {
    fn client_auth_mandatory(&self) -> bool {
        self.is_mandatory
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        self.trust.subjects()
    }

    fn verify_client_cert(
        &self,
        own: &CertificateDer,
        others: &[CertificateDer],
        now: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        self.trust.verify(own, others, Role::Client, now)?;
        Ok(ClientCertVerified::assertion())
    }

    fn verify_tls12_signature(&self, text: &[u8], own: &CertificateDer, signed: &DigitallySignedStruct) -> Signed {
        self.trust.verify_tls12_signature(text, own, signed)
    }

    fn verify_tls13_signature(&self, text: &[u8], own: &CertificateDer, signed: &DigitallySignedStruct) -> Signed {
        self.trust.verify_tls13_signature(text, own, signed)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.trust.supported_verify_schemes()
    }
}
