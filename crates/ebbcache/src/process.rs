//! The real process as the engine's host.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant, SystemTime};

use engine::{Collation, Host, Peer, ProcessMemory, ProcessUsage, ShardId};
use mio::{Poll, Waker};
use parking_lot::Mutex;
use settings::{IoBackend, Named, Settings};

use crate::environment::{self, Environment};
use crate::listeners::Listeners;
use crate::socket::{Sockets, WAKER};
use crate::socket_memory::BufferLimit;
use crate::standbys::Standbys;
use crate::tls::Certificates;
use crate::{allocator, locale, logging, snapshots, socket, systemd};

/// For any thread that runs commands or loads a snapshot, since loading a function library runs its code.
pub fn thread_for_lua(name: impl Into<String>) -> std::thread::Builder {
    std::thread::Builder::new().name(name.into()).stack_size(script::STACK_BYTES)
}

pub struct Process {
    pub environment: Environment,
    pub sockets: Arc<Sockets>,
    pub certificates: Certificates,
    pub listeners: Mutex<Listeners>,
    locale: locale::CurrentLocale,
    pub standbys: Option<Standbys>,
    pub backend: IoBackend,
    started: Instant,
    loop_wakers: Vec<Waker>,
    pub main_waker: Arc<Waker>,
    is_shutdown_requested: AtomicBool,
    /// Kept open, so that it can be read when descriptors have run out.
    statm: File,
    machine_memory: usize,
    facts: OnceLock<Vec<(&'static str, String)>>,
}

impl Process {
    /// `main` is the main thread's, and `loops` are the shards'.
    pub fn new(settings: &Settings, environment: Environment, main: &Poll, loops: &[Poll]) -> anyhow::Result<Self> {
        let waker = |poll: &Poll| Waker::new(poll.registry(), WAKER);
        let registries = loops.iter().map(|poll| poll.registry().try_clone()).collect::<io::Result<_>>()?;
        let (started, statm) = (Instant::now(), File::open("/proc/self/statm")?);
        Ok(Self {
            environment,
            sockets: Arc::new(Sockets { registries, limit: BufferLimit::new(settings) }),
            certificates: Certificates::load(settings)?,
            listeners: Listeners::open(settings, main.registry().try_clone()?)?.into(),
            locale: locale::CurrentLocale::new(settings)?,
            standbys: Standbys::new(settings)?,
            backend: snapshots::choose_backend(settings.io_backend)?,
            started,
            loop_wakers: loops.iter().map(waker).collect::<io::Result<_>>()?,
            main_waker: waker(main)?.into(),
            is_shutdown_requested: AtomicBool::new(false),
            statm,
            machine_memory: environment::machine_memory(),
            facts: OnceLock::new(),
        })
    }

    pub fn wake_main(&self) {
        self.main_waker.wake().expect("an eventfd takes a write");
    }

    fn gather_facts(&self) -> Vec<(&'static str, String)> {
        let (system, backend) = (rustix::system::uname(), self.backend.name());
        let os = [system.sysname(), system.release(), system.machine()].map(|word| word.to_string_lossy()).join(" ");
        vec![
            ("os", os),
            ("io_backend", backend.into()),
            ("process_supervised", if systemd::is_listening() { "systemd" } else { "no" }.into()),
            ("multiplexing_api", "epoll".into()),
            ("process_id", std::process::id().to_string()),
            ("executable", std::env::current_exe().unwrap_or_default().display().to_string()),
        ]
    }

    pub fn is_shutdown_requested(&self) -> bool {
        self.is_shutdown_requested.load(Ordering::Acquire)
    }
}

impl Host for Process {
    fn wall_time(&self) -> Duration {
        SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
    }

    fn uptime(&self) -> Duration {
        self.started.elapsed()
    }

    fn wake(&self, home: ShardId) {
        self.loop_wakers[home.index()].wake().expect("an eventfd takes a write");
    }

    fn sleep(&self, duration: Duration) {
        std::thread::sleep(duration);
    }

    fn is_connected(&self, peer: &Peer) -> bool {
        socket::is_connected(peer.descriptor)
    }

    fn memory(&self) -> ProcessMemory {
        let mut buffer = [0; 128];
        let len = self.statm.read_at(&mut buffer, 0).unwrap_or(0);
        let text = String::from_utf8_lossy(&buffer[..len]);
        let mut bytes = text.split(' ').skip(1).map(|pages| pages.parse().unwrap_or(0) * rustix::param::page_size());
        let (resident, file_backed) = (bytes.next().unwrap_or(0), bytes.next().unwrap_or(0));
        ProcessMemory { resident, anonymous: resident.saturating_sub(file_backed) }
    }

    fn usage(&self) -> ProcessUsage {
        ProcessUsage { system_memory: self.machine_memory, ..allocator::usage() }
    }

    fn facts(&self) -> Vec<(&'static str, String)> {
        self.facts.get_or_init(|| self.gather_facts()).clone()
    }

    fn purge(&self) {
        allocator::purge();
    }

    fn reconfigure(&self, settings: &Settings) -> Result<(), String> {
        let describe = |error: anyhow::Error| format!("{error:#}");
        let locale = locale::choose(settings).map_err(describe)?;
        self.certificates.reconfigure(settings, || self.listeners.lock().reconfigure(settings)).map_err(describe)?;
        self.locale.set(locale);
        logging::set_level(settings.loglevel);
        Ok(())
    }

    fn collation(&self) -> Option<Arc<dyn Collation>> {
        self.locale.get().map(|locale| locale as _)
    }

    fn collate_on_this_thread(&self) {
        self.locale.adopt_on_this_thread();
    }

    fn derive(&self, settings: &mut Settings) {
        self.environment.fit(settings);
        self.sockets.limit.configure(settings);
    }

    fn is_ready_for_its_role(&self) -> Option<bool> {
        self.standbys.as_ref().map(|standbys| standbys.view().is_ready)
    }

    fn request_shutdown(&self) {
        self.is_shutdown_requested.store(true, Ordering::Release);
        self.wake_main();
    }
}
