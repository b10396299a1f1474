//! Turns the `tls-*` settings and their files into a configuration for rustls, and keeps it up to date.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, ensure};
use parking_lot::Mutex;
use rustls::crypto::CryptoProvider;
use rustls::server::danger::ClientCertVerifier;
use rustls::server::{NoServerSessionStorage, ServerSessionMemoryCache, WebPkiClientVerifier};
use rustls::sign::SingleCertAndKey;
use rustls::version::{TLS12, TLS13};
use rustls::{ClientConfig, ServerConfig, SupportedProtocolVersion};
use settings::{Settings, TlsAuthClients};

use super::verifiers::{ClientVerifier, PrimaryVerifier};
use super::{Trust, identity};

/// What a new connection is given.
#[derive(Clone)]
pub struct Config {
    pub server: Arc<ServerConfig>,
    pub verifier: Arc<dyn ClientCertVerifier>,
}

/// Empty while there is no port for TLS.
pub struct Certificates(Mutex<Option<State>>);

struct State {
    config: Config,
    /// The values of the `tls-*` settings behind it.
    options: Vec<String>,
    /// What the last look at the files found, whether or not it was any good.
    files: Result<Files, String>,
}

#[derive(PartialEq)]
struct Files {
    chain: Vec<u8>,
    key: Vec<u8>,
    authorities: Vec<(PathBuf, Vec<u8>)>,
}

impl Certificates {
    pub fn load(settings: &Settings) -> Result<Self> {
        let certificates = Self(Mutex::new(None));
        certificates.reconfigure(settings, || Ok(())).map(|()| certificates)
    }

    pub fn config(&self) -> Option<Config> {
        self.0.lock().as_ref().map(|state| state.config.clone())
    }

    /// Follows CONFIG SET, if the `rest` of the change succeeds. Damaged files refuse only a change that concerns TLS.
    pub fn reconfigure(&self, settings: &Settings, rest: impl FnOnce() -> Result<()>) -> Result<()> {
        if self.refresh(settings) {
            return rest();
        }
        let state = (settings.tls_port != 0).then(|| State::load(settings)).transpose()?;
        rest()?;
        *self.0.lock() = state;
        Ok(())
    }

    /// Follows the files. Their contents are compared, since a mounted secret changes by a swap of links. Returns false
    /// if these are not the settings in force.
    pub fn refresh(&self, settings: &Settings) -> bool {
        let mut state = self.0.lock();
        state
            .as_mut()
            .filter(|state| state.options == options_of(settings))
            .map(|state| state.refresh(settings))
            .is_some()
    }
}

impl State {
    fn load(settings: &Settings) -> Result<Self> {
        let files = Files::read(settings)?;
        Ok(Self { config: configure(settings, &files)?, options: options_of(settings), files: Ok(files) })
    }

    fn refresh(&mut self, settings: &Settings) {
        let files = Files::read(settings).map_err(|error| format!("{error:#}"));
        if files == self.files {
            return;
        }
        match files.as_ref().map_err(|cause| anyhow!("{cause}")).and_then(|files| configure(settings, files)) {
            Ok(config) => {
                self.config = config;
                log::info!("Reloaded the TLS certificates");
            }
            Err(error) => log::warn!("Keeping the old TLS certificates: {error:#}"),
        }
        self.files = files;
    }
}

fn options_of(settings: &Settings) -> Vec<String> {
    settings.entries().filter(|(name, _)| name.starts_with("tls-")).map(|(_, value)| value).collect()
}

/// As `1a2b3c4d.0`. OpenSSL looks at no other file, so removing that link is how an authority is withdrawn.
fn has_hashed_name(path: &Path) -> bool {
    let parts = path.file_name().and_then(|name| name.to_str()?.split_once('.'));
    parts.is_some_and(|(hash, number)| {
        hash.len() == 8 && hash.bytes().all(|digit| digit.is_ascii_hexdigit()) && number.parse::<u32>().is_ok()
    })
}

fn read_in_dir(settings: &Settings, path: &Path) -> Result<Vec<u8>> {
    settings::read_file(&settings.dir.join(path)).with_context(|| format!("cannot read {}", path.display()))
}

impl Files {
    fn read(settings: &Settings) -> Result<Self> {
        Ok(Self {
            chain: read_in_dir(settings, settings.tls_cert_file.as_ref().context("tls-cert-file is not set")?)?,
            key: read_in_dir(settings, settings.tls_key_file.as_ref().context("tls-key-file is not set")?)?,
            authorities: Self::authorities(settings)?,
        })
    }

    fn authorities(settings: &Settings) -> Result<Vec<(PathBuf, Vec<u8>)>> {
        let mut paths = Vec::from_iter(settings.tls_ca_cert_file.clone());
        if let Some(directory) = &settings.tls_ca_cert_dir {
            let directory = settings.dir.join(directory);
            let entries = fs::read_dir(&directory).with_context(|| format!("cannot read {}", directory.display()))?;
            paths.extend(
                entries.flatten().map(|entry| entry.path()).filter(|path| has_hashed_name(path) && path.is_file()),
            );
            paths.sort();
        }
        paths.into_iter().map(|path| read_in_dir(settings, &path).map(|pem| (path, pem))).collect()
    }
}

/// For a link to a primary, from the files as they are now.
pub fn replica_config(settings: &Settings) -> Result<ClientConfig> {
    let trust = Trust::new(&Files::authorities(settings)?)?;
    ensure!(!trust.subjects().is_empty(), "tls-replication needs an authority in tls-ca-cert-file or tls-ca-cert-dir");
    let (names, chain, key, passphrase) = match &settings.tls_client_cert_file {
        Some(chain) => (
            ["tls-client-cert-file", "tls-client-key-file"],
            Some(chain),
            &settings.tls_client_key_file,
            &settings.tls_client_key_file_pass,
        ),
        None => (
            ["tls-cert-file", "tls-key-file"],
            settings.tls_cert_file.as_ref(),
            &settings.tls_key_file,
            &settings.tls_key_file_pass,
        ),
    };
    let own = chain.map(|chain| {
        let key = read_in_dir(settings, key.as_ref().with_context(|| format!("{} is not set", names[1]))?)?;
        identity((names[0], &read_in_dir(settings, chain)?), (names[1], &key), passphrase.as_deref(), &trust)
    });
    let builder =
        ClientConfig::builder_with_provider(provider(settings)?.into()).with_protocol_versions(&versions(settings)?)?;
    let builder = builder.dangerous().with_custom_certificate_verifier(Arc::new(PrimaryVerifier(trust)));
    Ok(match own.transpose()? {
        Some(own) => builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(own))),
        None => builder.with_no_client_auth(),
    })
}

fn versions(settings: &Settings) -> Result<Vec<&'static SupportedProtocolVersion>> {
    let is_wanted = |name: &str| {
        settings.tls_protocols.is_empty() || settings.tls_protocols.iter().any(|it| it.eq_ignore_ascii_case(name))
    };
    let versions = [("TLSv1.3", &TLS13), ("TLSv1.2", &TLS12)];
    let versions: Vec<_> = versions.into_iter().filter(|(name, _)| is_wanted(name)).map(|(_, it)| it).collect();
    ensure!(!versions.is_empty(), "tls-protocols must include TLSv1.2 or TLSv1.3");
    Ok(versions)
}

fn configure(settings: &Settings, files: &Files) -> Result<Config> {
    let (trust, passphrase) = (Trust::new(&files.authorities)?, settings.tls_key_file_pass.as_deref());
    let identity = identity(("tls-cert-file", &files.chain), ("tls-key-file", &files.key), passphrase, &trust)?;
    let versions = versions(settings)?;
    let verifier = verifier(settings, trust)?;
    let mut config = ServerConfig::builder_with_provider(provider(settings)?.into())
        .with_protocol_versions(&versions)?
        .with_client_cert_verifier(verifier.clone())
        .with_cert_resolver(Arc::new(SingleCertAndKey::from(identity)));
    config.ignore_client_order = settings.tls_prefer_server_ciphers;
    if settings.tls_session_caching && settings.tls_session_cache_size > 0 {
        /// The cache takes its whole table at once.
        const MAX_SESSIONS: usize = 1 << 16;
        config.session_storage = ServerSessionMemoryCache::new(settings.tls_session_cache_size.min(MAX_SESSIONS));
    } else {
        (config.session_storage, config.send_tls13_tickets) = (Arc::new(NoServerSessionStorage {}), 0);
    }
    Ok(Config { server: config.into(), verifier })
}

fn provider(settings: &Settings) -> Result<CryptoProvider> {
    let mut provider = super::provider();
    if let Some(names) = &settings.tls_ciphersuites {
        let (offered, older): (Vec<_>, Vec<_>) = provider.cipher_suites.iter().partition(|it| it.tls13().is_some());
        // OpenSSL's names have no version in them.
        let named = |name: &str| {
            let own_name = name.replacen("TLS_", "TLS13_", 1);
            offered
                .iter()
                .copied()
                .find(|suite: &rustls::SupportedCipherSuite| suite.suite().as_str() == Some(&own_name))
        };
        let chosen: Vec<_> = names.split(':').filter_map(named).collect();
        ensure!(!chosen.is_empty(), "tls-ciphersuites names no supported suite, such as TLS_AES_128_GCM_SHA256");
        provider.cipher_suites = [chosen, older].concat();
    }
    Ok(provider)
}

fn verifier(settings: &Settings, trust: Trust) -> Result<Arc<dyn ClientCertVerifier>> {
    if settings.tls_auth_clients == TlsAuthClients::No {
        return Ok(WebPkiClientVerifier::no_client_auth());
    }
    ensure!(
        !trust.subjects().is_empty(),
        "client certificates need an authority in tls-ca-cert-file, or in tls-ca-cert-dir under the name that \
         `openssl rehash` gives it; or set tls-auth-clients no"
    );
    Ok(Arc::new(ClientVerifier { trust, is_mandatory: settings.tls_auth_clients == TlsAuthClients::Yes }))
}
