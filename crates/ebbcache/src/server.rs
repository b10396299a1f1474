//! The main thread: starts the shard loops, accepts connections for them, and ends them.

use std::io::ErrorKind;
use std::os::fd::AsRawFd;
use std::sync::Arc;
use std::thread::{self, Scope};
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow};
use engine::{Engine, Host, Worker};
use mio::unix::SourceFd;
use mio::{Events, Interest, Poll, Registry, Token, Waker};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use settings::{Named, Settings};
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook_mio::v1_0::Signals;

use crate::listeners::{self, Listener};
use crate::process::Process;
use crate::snapshots::{self, Load};
use crate::socket::{Epoll, Socket, WAKER};
use crate::tls::{Certificates, Handshakes};
use crate::{allocator, container, logging, metrics};

const HOUSEKEEPING: Duration = Duration::from_millis(100);
/// Scripts recurse on it, and their compiler too, each up to its limit of nesting.
const SHARD_STACK: usize = 8 << 20;
/// How often the files of certificates and passwords are looked at.
const RELOAD_INTERVAL: Duration = Duration::from_secs(1);
/// Descriptors that are not clients': a few for each loop, and a few for listeners and files.
const DESCRIPTORS_PER_SHARD: usize = 8;
const SPARE_DESCRIPTORS: usize = 32;

pub fn run(mut settings: Settings) -> anyhow::Result<()> {
    allocator::tune();
    logging::start(&settings)?;
    end_process_on_panic();
    log::info!("ebbcache {} is starting", engine::VERSION);
    if let ignored @ [_, ..] = &settings.ignored()[..] {
        log::info!("These directives have no effect here: {}", ignored.join(", "));
    }
    container::fit(&mut settings);
    fit_descriptors(&mut settings);

    let backend = snapshots::choose_backend(settings.io_backend)?;
    let certificates = (settings.tls_port != 0).then(|| Certificates::load(&settings)).transpose()?;
    let mut acceptor = Acceptor::new(listeners::open(&settings)?)?;
    let polls = (0..settings.shards).map(|_| Poll::new()).collect::<Result<Vec<_>, _>>()?;
    let registries = polls.iter().map(|poll| poll.registry().try_clone()).collect::<Result<_, _>>()?;
    let wakers = polls.iter().map(|poll| Waker::new(poll.registry(), WAKER)).collect::<Result<_, _>>()?;
    let process = Arc::new(Process::new(wakers, Waker::new(acceptor.poll.registry(), WAKER)?, certificates, backend)?);
    // Never dropped: the kernel frees a large cache much faster than its destructors would.
    let engine: &Engine = Box::leak(Box::new(Engine::new(settings.clone(), process.clone(), rand::random())));
    engine.load_users()?;
    let load = Load::open(engine)?;
    metrics::start(engine, &settings)?;
    if let Some(path) = &settings.pidfile
        && let Err(error) = std::fs::write(path, format!("{}\n", std::process::id()))
    {
        log::warn!("Cannot write the pidfile {}: {error}", path.display());
    }

    let outcome = thread::scope(|scope| {
        let mut loading = None;
        let outcome = start_loops(scope, engine, &settings, polls).and_then(|()| {
            thread::Builder::new()
                .name("save".into())
                .spawn_scoped(scope, move || snapshots::serve_saves(engine, backend))?;
            let load = load.map(|load| || load.run().inspect_err(|_| process.request_shutdown()));
            loading =
                load.map(|load| thread::Builder::new().name("load".into()).spawn_scoped(scope, load)).transpose()?;
            let addresses: Vec<_> = acceptor.listeners.iter().map(|listener| listener.name.as_str()).collect();
            let (shards, backend) = (settings.shards, backend.name());
            log::info!(
                "Ready to accept connections on {} (shards: {shards}, io-backend: {backend})",
                addresses.join(", ")
            );
            acceptor.run(engine, &process, &registries)
        });
        acceptor.listeners.clear();
        if outcome.is_err() {
            engine.set_saves_at_shutdown(false);
        }
        engine.stop();
        outcome.and(loading.map_or(Ok(()), |loading| loading.join().expect("a panic ends the process")))
    });
    let outcome = outcome.and(engine.last_save_error().map_or(Ok(()), |cause| Err(anyhow!("cannot save: {cause}"))));
    if let Some(path) = &settings.pidfile {
        let _ = std::fs::remove_file(path);
    }
    log::info!("Stopped");
    outcome
}

/// A server that has lost a shard must not stay half alive, in any build.
fn end_process_on_panic() {
    std::panic::set_hook(Box::new(|panic| {
        let (thread, backtrace) = (thread::current(), std::backtrace::Backtrace::force_capture());
        log::error!("ebbcache {} has crashed on {}: {panic}", engine::VERSION, thread.name().unwrap_or("a thread"));
        eprintln!("{backtrace}");
        std::process::abort();
    }));
}

/// Raises the limit on open files as far as allowed, and lowers `maxclients` if that is not enough.
fn fit_descriptors(settings: &mut Settings) {
    let Rlimit { maximum, .. } = getrlimit(Resource::Nofile);
    let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
    let limit = getrlimit(Resource::Nofile).current.map_or(usize::MAX, |limit| limit as usize);
    let reserved = SPARE_DESCRIPTORS + DESCRIPTORS_PER_SHARD * settings.shards + metrics::descriptors(settings);
    let for_clients = limit.saturating_sub(reserved).max(1);
    if for_clients < settings.maxclients {
        log::warn!("maxclients is lowered to {for_clients}, because only {limit} files may be open");
        settings.maxclients = for_clients;
    }
}

fn start_loops<'s>(
    scope: &'s Scope<'s, '_>,
    engine: &'s Engine,
    settings: &Settings,
    polls: Vec<Poll>,
) -> anyhow::Result<()> {
    let cores = container::cores_to_pin(settings);
    for (home, poll) in engine.shard_ids().zip(polls) {
        let core = cores.iter().cycle().nth(home.index()).copied();
        let run = move || {
            if let Some(core) = core {
                core_affinity::set_for_current(core);
            }
            let mut worker = Worker::new(engine, home, Box::new(Epoll::new(poll)));
            while let Some(wait) = worker.turn() {
                worker.poll(wait);
            }
        };
        thread::Builder::new()
            .name(format!("shard-{}", home.0))
            .stack_size(SHARD_STACK)
            .spawn_scoped(scope, run)
            .context("cannot start a shard")?;
    }
    Ok(())
}

struct Acceptor {
    poll: Poll,
    listeners: Vec<Listener>,
    signals: Signals,
    handshakes: Handshakes,
    last_reload: Instant,
    /// The last attempt failed, as it does when descriptors run out.
    is_failing: bool,
}

impl Acceptor {
    fn new(listeners: Vec<Listener>) -> anyhow::Result<Self> {
        let (poll, mut signals) = (Poll::new()?, Signals::new([SIGTERM, SIGINT])?);
        poll.registry().register(&mut signals, Token(0), Interest::READABLE)?;
        for listener in &listeners {
            poll.registry().register(&mut SourceFd(&listener.socket.as_raw_fd()), Token(0), Interest::READABLE)?;
        }
        Ok(Self {
            poll,
            listeners,
            signals,
            handshakes: Handshakes::default(),
            last_reload: Instant::now(),
            is_failing: false,
        })
    }

    /// Returns when the server should stop.
    fn run(&mut self, engine: &Engine, process: &Process, registries: &Arc<[Registry]>) -> anyhow::Result<()> {
        let mut events = Events::with_capacity(16);
        while self.signals.pending().next().is_none() && !process.is_shutdown_requested() {
            self.reload_secrets(engine, process);
            for event in &events {
                self.handshakes.advance(self.poll.registry(), event.token(), engine);
            }
            self.handshakes.close_overdue();
            self.accept_all(engine, process, registries);
            match self.poll.poll(&mut events, Some(HOUSEKEEPING)) {
                Err(error) if error.kind() != ErrorKind::Interrupted => return Err(error.into()),
                _ if events.is_empty() => allocator::collapse_store_pages(),
                _ => {}
            }
        }
        log::info!("Shutting down");
        Ok(())
    }

    fn reload_secrets(&mut self, engine: &Engine, process: &Process) {
        if self.last_reload.elapsed() >= RELOAD_INTERVAL {
            self.last_reload = Instant::now();
            engine.reload_password();
            if let Some(certificates) = &process.certificates {
                certificates.refresh(&engine.settings());
            }
        }
    }

    fn accept_all(&mut self, engine: &Engine, process: &Process, registries: &Arc<[Registry]>) {
        let settings = engine.settings();
        for listener in &self.listeners {
            let certificates = process.certificates.as_ref().filter(|_| listener.is_tls);
            while !(listener.is_tls && self.handshakes.is_full()) {
                match listener.accept(&settings) {
                    Ok((socket, peer)) => {
                        self.is_failing = false;
                        let socket = Socket::new(socket, registries.clone());
                        match certificates.map(Certificates::config) {
                            Some(config) => self.handshakes.begin(self.poll.registry(), config, socket, peer),
                            None => engine.accept(Box::new(socket), peer),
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
