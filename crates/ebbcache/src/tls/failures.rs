//! Logs failed handshakes. Anyone can cause them, so only a few each minute are warnings.

use std::io::{self, ErrorKind};
use std::time::{Duration, Instant};

use engine::Peer;
use log::Level;
use parking_lot::Mutex;

const PERIOD: Duration = Duration::from_secs(60);
const WARNINGS_PER_PERIOD: usize = 10;

#[derive(Default)]
pub struct FailureLog {
    /// When the period began, and its failures.
    period: Mutex<Option<(Instant, usize)>>,
}

impl FailureLog {
    /// `has_spoken` says that the client sent something. Those that do not are probes of the port.
    pub fn report(&self, peer: &Peer, has_spoken: bool, error: &io::Error) {
        let count = has_spoken.then(|| self.count());
        let (level, note) = match count {
            Some(..WARNINGS_PER_PERIOD) => (Level::Warn, ""),
            Some(WARNINGS_PER_PERIOD) => {
                (Level::Warn, ". For up to a minute, more are logged only at loglevel verbose")
            }
            _ => (Level::Debug, ""),
        };
        let cause = match error.kind() {
            ErrorKind::UnexpectedEof => "the client hung up".into(),
            _ => error.to_string(),
        };
        log::log!(level, "The TLS handshake with {} failed: {cause}{note}", peer.address);
    }

    fn count(&self) -> usize {
        let mut period = self.period.lock();
        period.take_if(|(began, _)| began.elapsed() >= PERIOD);
        let (_, failures) = period.get_or_insert_with(|| (Instant::now(), 0));
        *failures += 1;
        *failures
    }
}
