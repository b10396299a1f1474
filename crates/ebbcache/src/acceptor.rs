//! The main thread while the server runs: it accepts connections, and follows signals and files.

use std::io::ErrorKind;
use std::os::fd::AsRawFd;
use std::time::{Duration, Instant};

use engine::Engine;
use mio::unix::SourceFd;
use mio::{Events, Interest, Poll, Token};

use crate::allocator;
use crate::listeners::Listener;
use crate::process::Process;
use crate::signals::Signals;
use crate::socket::Socket;
use crate::tls::Handshakes;

const HOUSEKEEPING: Duration = Duration::from_millis(100);
/// How often the files of certificates, passwords and the cgroup are looked at.
const RELOAD_INTERVAL: Duration = Duration::from_secs(1);

pub struct Acceptor<'p> {
    engine: &'static Engine,
    process: &'p Process,
    poll: Poll,
    signals: Signals,
    listeners: Vec<Listener>,
    handshakes: Handshakes,
    last_reload: Instant,
    /// The last attempt failed, as it does when descriptors run out.
    is_failing: bool,
}

impl<'p> Acceptor<'p> {
    pub fn new(
        engine: &'static Engine,
        process: &'p Process,
        poll: Poll,
        signals: Signals,
        listeners: Vec<Listener>,
    ) -> anyhow::Result<Self> {
        for listener in &listeners {
            poll.registry().register(&mut SourceFd(&listener.socket.as_raw_fd()), Token(0), Interest::READABLE)?;
        }
        let handshakes = Handshakes::start(engine, &process.main_waker)?;
        Ok(Self {
            engine,
            process,
            poll,
            signals,
            listeners,
            handshakes,
            last_reload: Instant::now(),
            is_failing: false,
        })
    }

    /// For people.
    pub fn addresses(&self) -> String {
        self.listeners.iter().map(|listener| listener.name.as_str()).collect::<Vec<_>>().join(", ")
    }

    /// Returns when the server should stop. No connection reaches the engine after that.
    pub fn run(mut self) -> anyhow::Result<()> {
        let mut events = Events::with_capacity(16);
        while !self.process.is_shutdown_requested() && !self.signals.attend(self.engine) {
            if self.last_reload.elapsed() >= RELOAD_INTERVAL {
                self.last_reload = Instant::now();
                self.follow_files();
            }
            self.accept_all();
            match self.poll.poll(&mut events, Some(HOUSEKEEPING)) {
                Err(error) if error.kind() != ErrorKind::Interrupted => return Err(error.into()),
                _ if events.is_empty() => allocator::collapse_store_pages(),
                _ => {}
            }
        }
        log::info!("Shutting down");
        Ok(())
    }

    fn follow_files(&self) {
        if self.process.environment.refresh() {
            self.engine.rederive_settings();
        }
        self.engine.reload_password();
        if let Some(certificates) = &self.process.certificates {
            certificates.refresh(&self.engine.settings());
        }
    }

    fn accept_all(&mut self) {
        let settings = self.engine.settings();
        for listener in &self.listeners {
            let certificates = self.process.certificates.as_ref().filter(|_| listener.is_tls);
            while !(listener.is_tls && self.handshakes.is_full()) {
                match listener.accept(&settings) {
                    Ok((socket, peer)) => {
                        self.is_failing = false;
                        let socket = Socket::new(socket, self.process.sockets.clone());
                        match certificates {
                            Some(certificates) => self.handshakes.begin(certificates.config(), socket, peer),
                            None => self.engine.accept(Box::new(socket), peer),
                        }
                    }
                    Err(error) if error.kind() == ErrorKind::ConnectionAborted => {}
                    Err(error) => {
                        if error.kind() != ErrorKind::WouldBlock && !std::mem::replace(&mut self.is_failing, true) {
                            log::warn!("Cannot accept connections on {}: {error}", listener.name);
                        }
                        break;
                    }
                }
            }
        }
    }
}
