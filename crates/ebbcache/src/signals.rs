//! What signals mean. None that an operator or a limit sends may end the server without its snapshot.

use std::io;

use engine::Engine;
use mio::{Interest, Registry, Token};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM, SIGUSR1, SIGUSR2, SIGXCPU, SIGXFSZ};
use signal_hook::low_level::signal_name;

pub struct Signals(signal_hook_mio::v1_0::Signals);

impl Signals {
    pub fn new(registry: &Registry) -> io::Result<Self> {
        let caught = [SIGTERM, SIGINT, SIGXCPU, SIGHUP, SIGUSR1, SIGUSR2, SIGXFSZ];
        let mut signals = signal_hook_mio::v1_0::Signals::new(caught)?;
        registry.register(&mut signals, Token(0), Interest::READABLE)?;
        Ok(Self(signals))
    }

    /// Handles those that have come. Returns whether the server should stop.
    pub fn attend(&mut self, engine: &Engine) -> bool {
        let settings = engine.settings();
        for signal in self.0.pending() {
            let name = signal_name(signal).unwrap_or("a signal");
            let options = match signal {
                SIGINT => &settings.shutdown_on_sigint,
                // SIGXCPU is the last warning before SIGKILL.
                SIGTERM | SIGXCPU => &settings.shutdown_on_sigterm,
                // The write fails and says so. A line from here would raise it again if the file is the log.
                SIGXFSZ => continue,
                _ => {
                    log::info!("Ignoring {name}: the log, the certificates and the password follow their files anyway");
                    continue;
                }
            };
            log::info!("Received {name}");
            let has = |option: &str| options.iter().any(|word| word.eq_ignore_ascii_case(option));
            if has("save") || has("nosave") {
                engine.set_saves_at_shutdown(has("save"));
            }
            return true;
        }
        false
    }
}
