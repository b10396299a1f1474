//! The main thread while the server runs: it accepts connections, and follows signals and files.

use std::io::{self, ErrorKind};
use std::time::{Duration, Instant};

use engine::Engine;
use mio::{Events, Poll};
use settings::Settings;

use crate::listeners::Listener;
use crate::process::Process;
use crate::signals::Signals;
use crate::socket::Socket;
use crate::standbys::Door;
use crate::tls::Handshakes;
use crate::{allocator, cluster};

const HOUSEKEEPING: Duration = Duration::from_millis(100);
/// From one listener, so that a storm of connections holds up neither the others, nor a signal or CONFIG SET.
const ACCEPTS_AT_A_TIME: usize = 64;
/// How often the files of certificates, passwords and the cgroup are looked at.
const RELOAD_INTERVAL: Duration = Duration::from_secs(1);

pub struct Acceptor<'p> {
    engine: &'static Engine,
    process: &'p Process,
    poll: Poll,
    signals: Signals,
    /// Once there is a port for TLS.
    handshakes: Option<Handshakes>,
    last_reload: Instant,
    /// The last attempt failed, as it does when descriptors run out.
    is_failing: bool,
}

impl<'p> Acceptor<'p> {
    pub fn new(engine: &'static Engine, process: &'p Process, poll: Poll, signals: Signals) -> Self {
        Self { engine, process, poll, signals, handshakes: None, last_reload: Instant::now(), is_failing: false }
    }

    /// Returns when the server should stop. No connection reaches the engine after that.
    pub fn run(mut self, cluster: Option<cluster::Handle>) -> anyhow::Result<()> {
        let mut events = Events::with_capacity(16);
        while !self.should_stop(cluster.as_ref()) {
            if self.last_reload.elapsed() >= RELOAD_INTERVAL {
                self.last_reload = Instant::now();
                self.follow_files();
            }
            if self.accept_some() {
                continue;
            }
            match self.poll.poll(&mut events, Some(HOUSEKEEPING)) {
                Err(error) if error.kind() != ErrorKind::Interrupted => return Err(error.into()),
                _ if events.is_empty() && !self.engine.is_filling() => allocator::collapse_store_pages(),
                _ => {}
            }
        }
        log::info!("Shutting down");
        Ok(())
    }

    /// On a signal, a cache that is being removed first gives its slots away, and another copy takes over.
    fn should_stop(&mut self, cluster: Option<&cluster::Handle>) -> bool {
        let mut is_signalled = self.signals.attend(self.engine);
        if let Some(cluster) = cluster {
            if is_signalled {
                cluster.leave();
            }
            is_signalled = cluster.may_stop();
        }
        let may_stop = self.process.standbys.as_ref().map_or(is_signalled, |standbys| {
            if is_signalled {
                standbys.leave();
            }
            standbys.view().has_left
        });
        may_stop || self.process.is_shutdown_requested()
    }

    fn follow_files(&self) {
        if self.process.environment.refresh() {
            self.engine.rederive_settings();
        }
        self.engine.reload_password();
        self.process.certificates.refresh(&self.engine.settings());
    }

    /// Returns whether more connections may be waiting.
    fn accept_some(&mut self) -> bool {
        let (settings, process, mut has_more) = (self.engine.settings(), self.process, false);
        for listener in &process.listeners.lock().open {
            has_more |= (0..ACCEPTS_AT_A_TIME).all(|_| match self.accept(listener, &settings) {
                Ok(()) => {
                    self.is_failing = false;
                    true
                }
                Err(error) if error.kind() == ErrorKind::ConnectionAborted => true,
                Err(error) => {
                    if error.kind() != ErrorKind::WouldBlock && !std::mem::replace(&mut self.is_failing, true) {
                        log::warn!("Cannot accept connections on {}: {error}", listener.name);
                    }
                    false
                }
            });
        }
        has_more
    }

    fn accept(&mut self, listener: &Listener, settings: &Settings) -> io::Result<()> {
        let (sockets, standbys) = (&self.process.sockets, self.process.standbys.as_ref());
        if !listener.is_direct && standbys.is_some_and(|standbys| standbys.view().door == Door::Wait) {
            return Err(ErrorKind::WouldBlock.into());
        }
        let accept = || {
            let (socket, peer) = listener.accept(settings)?;
            let socket = match standbys.filter(|_| !peer.is_unix) {
                Some(standbys) => standbys.screen(socket, &peer, listener.is_direct),
                None => Some(socket),
            };
            // For this server it is as if the client had gone again.
            Ok((Socket::new(socket.ok_or(ErrorKind::ConnectionAborted)?, sockets.clone()), peer))
        };
        if !listener.is_tls {
            return accept().map(|(socket, peer)| self.engine.accept(Box::new(socket), peer));
        }
        let handshakes = match &mut self.handshakes {
            Some(handshakes) => handshakes,
            none => none.insert(Handshakes::start(self.engine, &self.process.main_waker)?),
        };
        let config =
            self.process.certificates.config().filter(|_| !handshakes.is_full()).ok_or(ErrorKind::WouldBlock)?;
        accept().map(|(socket, peer)| handshakes.begin(config, socket, peer))
    }
}
