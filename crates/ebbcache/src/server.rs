//! The main thread: starts the shard loops and the other threads, and ends them.

use std::sync::Arc;
use std::thread::{self, Scope};

use anyhow::{Context, anyhow};
use engine::{Engine, Host, Worker};
use mio::Poll;
use settings::{Named, Settings};

use crate::acceptor::Acceptor;
use crate::dialer::Targets;
use crate::environment::Environment;
use crate::polling::Polling;
use crate::process::{Process, thread_for_lua};
use crate::signals::Signals;
use crate::snapshots::{self, Load};
use crate::socket::Epoll;
use crate::{allocator, cluster, daemon, logging, metrics, pinning, replica, standbys, systemd};

pub fn run(mut settings: Settings) -> anyhow::Result<()> {
    daemon::detach(&settings)?;
    allocator::tune();
    let poll = Poll::new()?;
    let signals = Signals::new(poll.registry())?;
    logging::start(&settings)?;
    end_process_on_panic();
    log::info!("ebbcache {} is starting", engine::VERSION);
    let environment = Environment::discover(&settings);
    environment.fit(&mut settings);
    if let ignored @ [_, ..] = &settings.ignored()[..] {
        log::info!("These directives have no effect here: {}", ignored.join(", "));
    }

    let polls = (0..settings.shards).map(|_| Poll::new()).collect::<Result<Vec<_>, _>>()?;
    let process = Box::leak(Box::new(Arc::new(Process::new(&settings, environment, &poll, &polls)?)));
    let outcome = serve(&settings, process, (poll, signals), polls);
    // The process is never dropped, and a Unix socket's file must go.
    process.listeners.lock().open.clear();
    outcome
}

fn serve(
    settings: &Settings,
    process: &'static Arc<Process>,
    (poll, signals): (Poll, Signals),
    polls: Vec<Poll>,
) -> anyhow::Result<()> {
    // Never dropped: the kernel frees a large cache much faster than its destructors would.
    let engine: &'static Engine = Box::leak(Box::new(Engine::new(settings.clone(), process.clone(), rand::random())));
    engine.load_users()?;
    let load = Load::open(engine)?;
    standbys::start(engine, process)?;
    metrics::start(engine, process.standbys.as_ref(), settings)?;
    let pidfile = settings.pidfile.as_ref().map(|path| settings.dir.join(path));
    if let Some(path) = &pidfile
        && let Err(error) = std::fs::write(path, format!("{}\n", std::process::id()))
    {
        log::warn!("Cannot write the pidfile {}: {error}", path.display());
    }

    let outcome = thread::scope(|scope| {
        let mut loading = None;
        let outcome = start_loops(scope, engine, settings, polls).and_then(|()| {
            thread::Builder::new()
                .name("save".into())
                .spawn_scoped(scope, || snapshots::serve_saves(engine, process.backend))?;
            thread_for_lua("replica").spawn_scoped(scope, || replica::follow_primaries(engine))?;
            engine.dial_with(|engine| Box::new(Targets::new(engine)));
            thread_for_lua("migrate").spawn_scoped(scope, || engine.serve_outbound_calls())?;
            let (addresses, shards, backend) =
                (process.listeners.lock().addresses(), settings.shards, process.backend.name());
            log::info!("Ready to accept connections on {addresses} (shards: {shards}, io-backend: {backend})");
            if let Some(load) = load {
                systemd::loading();
                let load = || {
                    load.run(process.backend).inspect(|()| announce_ready()).inspect_err(|_| process.request_shutdown())
                };
                loading = Some(thread_for_lua("load").spawn_scoped(scope, load)?);
            } else {
                announce_ready();
            }
            let cluster = cluster::start(engine, process)?;
            Acceptor::new(engine, process, poll, signals).run(cluster)
        });
        process.listeners.lock().open.clear();
        systemd::stopping();
        if outcome.is_err() {
            engine.set_saves_at_shutdown(false);
        }
        engine.stop();
        outcome.and(loading.map_or(Ok(()), |loading| loading.join().expect("a panic ends the process")))
    });
    let outcome = outcome.and(engine.last_save_error().map_or(Ok(()), |cause| Err(anyhow!("cannot save: {cause}"))));
    if let Some(path) = &pidfile {
        let _ = std::fs::remove_file(path);
    }
    log::info!("Stopped");
    outcome
}

fn announce_ready() {
    systemd::ready();
    daemon::ready();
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

fn start_loops<'s>(
    scope: &'s Scope<'s, '_>,
    engine: &'s Engine,
    settings: &Settings,
    polls: Vec<Poll>,
) -> anyhow::Result<()> {
    let cores = pinning::cores(settings);
    for (home, poll) in engine.shard_ids().zip(polls) {
        let core = cores.iter().cycle().nth(home.index()).copied();
        let run = move || {
            if let Some(core) = core {
                core_affinity::set_for_current(core);
            }
            let mut worker = Worker::new(engine, home, Box::new(Epoll::new(poll)));
            let mut polling = Polling::new();
            while let Some(wait) = worker.turn() {
                polling.wait(&mut worker, wait);
            }
        };
        thread_for_lua(format!("shard-{}", home.0)).spawn_scoped(scope, run).context("cannot start a shard")?;
    }
    Ok(())
}
