//! TLS. Threads of their own shake hands, so that signatures never hold up a shard; a loop gets a finished [`TlsStream`].

mod certificates;
mod failures;
mod handshakes;
mod identity;
mod stream;
mod trust;
mod verifiers;

pub use certificates::{Certificates, replica_config};
pub use handshakes::{Handshakes, descriptors};
pub use identity::identity;
use rustls::crypto::{CryptoProvider, ring};
use stream::TlsStream;
pub use trust::Trust;

#[allow(deprecated, reason = "ring lacks post-quantum key exchange, which docs/security.md says")]
pub fn provider() -> CryptoProvider {
    ring::default_provider()
}
