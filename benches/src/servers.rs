//! The servers that are compared, and how each is started and reached.

use std::fs;
use std::net::TcpStream;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use testkit::{PATIENCE, Port, Server, Value, holds_within};

use crate::MB;
use crate::load::{Dialect, Link};
use crate::machine::cpu_time;
use crate::tls::Identity;

const UNIX_SOCKET: &str = "server.sock";
const CERTIFICATE: &str = "certificate.pem";
const KEY: &str = "key.pem";

#[derive(Clone, Copy, PartialEq)]
pub enum Program {
    Ebbcache,
    Redis,
    Valkey,
    Pogocache,
    Memcached,
}

impl Program {
    pub const ALL: [Self; 5] = [Self::Ebbcache, Self::Redis, Self::Valkey, Self::Pogocache, Self::Memcached];

    pub fn name(self) -> &'static str {
        match self {
            Self::Ebbcache => "ebbcache",
            Self::Redis => "redis",
            Self::Valkey => "valkey",
            Self::Pogocache => "pogocache",
            Self::Memcached => "memcached",
        }
    }

    pub(crate) fn executable(self) -> &'static str {
        match self {
            Self::Redis => "redis-server",
            Self::Valkey => "valkey-server",
            _ => self.name(),
        }
    }

    /// Whether it has Redis's commands and settings. The others only take part in plain GET and SET.
    pub fn is_like_redis(self) -> bool {
        matches!(self, Self::Ebbcache | Self::Redis | Self::Valkey)
    }

    pub fn dialect(self) -> Dialect {
        if self == Self::Memcached { Dialect::Memcached } else { Dialect::Resp }
    }
}

/// One way to run ebbcache.
#[derive(Clone, Copy, PartialEq)]
pub struct Variant {
    pub shards: usize,
    pub(crate) cores: usize,
    backend: &'static str,
}

impl Variant {
    pub const ONE_SHARD: Self = Self { shards: 1, cores: 1, backend: "auto" };
    pub const TWO_SHARDS: Self = Self { shards: 2, cores: 2, backend: "auto" };
    /// Snapshots go through ordinary files.
    pub const WITHOUT_IO_URING: Self = Self { shards: 1, cores: 1, backend: "epoll" };

    /// All on one core.
    pub const fn sharded(shards: usize) -> Self {
        Self { shards, ..Self::ONE_SHARD }
    }

    pub const fn on_two_cores(self) -> Self {
        self.on_cores(2)
    }

    pub(crate) const fn on_cores(self, cores: usize) -> Self {
        Self { cores, ..self }
    }
}

#[derive(Clone, PartialEq)]
pub struct Contender {
    pub program: Program,
    /// The peers always run as `ONE_SHARD`.
    pub variant: Variant,
    pub(crate) binary: PathBuf,
}

impl Contender {
    pub fn is_ours(&self) -> bool {
        self.program == Program::Ebbcache
    }

    pub fn label(&self) -> String {
        let Variant { shards, cores, backend } = self.variant;
        let shards =
            (cores != 1 || shards != 1).then(|| format!("{shards} shard{}", if shards == 1 { "" } else { "s" }));
        let backend = (backend != "auto").then(|| backend.to_owned());
        [Some(self.program.name().to_owned()), shards, backend].into_iter().flatten().collect::<Vec<_>>().join(" ")
    }

    fn command(&self, port: u16) -> Command {
        let Variant { shards, backend, .. } = self.variant;
        let line = match self.program {
            Program::Ebbcache => format!("--bind 127.0.0.1 --port {port} --shards {shards} --io-backend {backend}"),
            Program::Redis | Program::Valkey => format!("--bind 127.0.0.1 --port {port}"),
            Program::Pogocache => format!("-h 127.0.0.1 -p {port} --threads 1 --maxconns 10000"),
            Program::Memcached => format!("-l 127.0.0.1 -p {port} -t 1 -c 10000 -m 65536 -I 4m"),
        };
        let mut command = Command::new(&self.binary);
        command.args(line.split(' '));
        if self.program.is_like_redis() {
            command.args(["--save", ""]);
        }
        if self.program == Program::Memcached && nix::unistd::geteuid().is_root() {
            command.args(["-u", "nobody"]);
        }
        command
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Transport {
    Tcp,
    Unix,
    Tls,
}

/// What a case asks of the servers that are like Redis.
#[derive(Clone, Default)]
pub struct Setup {
    directives: Vec<(&'static str, String)>,
    pub(crate) transports: Vec<Transport>,
}

impl Setup {
    pub fn with(mut self, directive: &'static str, value: impl ToString) -> Self {
        self.directives.push((directive, value.to_string()));
        self
    }

    pub fn evicting_at(bytes: usize) -> Self {
        Self::default().with("maxmemory", bytes).with("maxmemory-policy", "allkeys-lru")
    }

    pub(crate) fn has_limit(&self) -> bool {
        self.directives.iter().any(|(name, _)| *name == "maxmemory")
    }

    pub(crate) fn is_default(&self) -> bool {
        self.directives.is_empty()
    }
}

/// A contender's process, ended when this is dropped.
pub struct Running {
    pub contender: Contender,
    pub server: Server,
    tls: Option<(Port, Identity)>,
    pub(crate) is_kept_full: bool,
    replica: Option<Box<Self>>,
}

impl Drop for Running {
    /// An instrumented build writes its profile only if it exits in order.
    fn drop(&mut self) {
        if self.contender.is_ours() && self.server.is_running() {
            self.server.signal(testkit::Signal::TERM);
            self.server.wait_exit();
        }
    }
}

impl Running {
    /// `place` calls what it is given on the cores that the server is to have.
    pub(crate) fn start(
        contender: &Contender,
        setup: &Setup,
        place: impl FnOnce(&dyn Fn() -> Server) -> Result<Server>,
    ) -> Result<Self> {
        let mut setup = if contender.program.is_like_redis() { setup.clone() } else { Setup::default() };
        if setup.transports.contains(&Transport::Unix) {
            setup = setup.with("unixsocket", UNIX_SOCKET);
        }
        let mut tls = None;
        if setup.transports.contains(&Transport::Tls) {
            let (port, _) = tls.insert((Port::reserve(), Identity::generate()?));
            setup = setup.with("tls-port", port.number()).with("tls-auth-clients", "no");
            setup = setup.with("tls-cert-file", CERTIFICATE).with("tls-key-file", KEY);
        }
        let command = |port, dir: &Path| {
            if let Some((_, identity)) = &tls {
                fs::write(dir.join(CERTIFICATE), &identity.certificate_pem).expect("writing the certificate");
                fs::write(dir.join(KEY), &identity.key_pem).expect("writing the key");
            }
            let mut command = contender.command(port);
            command.args(setup.directives.iter().flat_map(|(name, value)| [format!("--{name}"), value.clone()]));
            command
        };
        let mut server = place(&|| Server::spawn(command))?;
        holds_within(PATIENCE, || !server.is_running() || TcpStream::connect(server.address()).is_ok());
        // A node of a cluster may have no slots yet.
        let greeting = setup.directives.iter().any(|(name, _)| *name == "cluster-enabled").then_some("PING");
        let running = Self { contender: contender.clone(), server, tls, is_kept_full: false, replica: None };
        running
            .connect(Transport::Tcp, greeting)
            .with_context(|| format!("it did not start: {}", running.server.log()))?;
        Ok(running)
    }

    /// One more of the same, on the client's core.
    pub fn start_another(&self, setup: &Setup) -> Result<Self> {
        Self::start(&self.contender, setup, |spawn| Ok(spawn()))
    }

    /// The replica shares the client's core, and its time is not counted.
    pub(crate) fn attach_replica(&mut self) -> Result<()> {
        // Otherwise the peers wait five seconds for more replicas, and drop one that falls behind.
        let mut primary = self.server.client();
        primary.run("CONFIG SET repl-diskless-sync-delay 0");
        primary.run("CONFIG SET client-output-buffer-limit \"replica 0 0 0\"");
        let replica = self.start_another(&Setup::default())?;
        let mut client = replica.server.client();
        let reply = client.run(&format!("REPLICAOF 127.0.0.1 {}", self.server.port()));
        ensure!(!reply.is_error(), "its replica replied {reply}");
        let is_up = || client.run("INFO replication").field("master_link_status").is_some_and(|link| link == "up");
        ensure!(holds_within(PATIENCE, is_up), "its replica did not connect");
        self.replica = Some(Box::new(replica));
        Ok(())
    }

    /// Under `--full`, sets a limit a little above the data, and fills the rest with keys that are evicted first.
    pub fn fill(&self) -> Result<()> {
        const ROOM: usize = 128 * MB;
        static NEXT_KEY: AtomicUsize = AtomicUsize::new(0);
        if !self.is_kept_full {
            return Ok(());
        }
        let mut client = self.server.client();
        if client.run("CONFIG GET maxmemory-policy").items()[1].text() != "volatile-ttl" {
            let limit = client.info("used_memory") as usize * 5 / 4 + ROOM;
            let reply = client.run(&format!("CONFIG SET maxmemory {limit} maxmemory-policy volatile-ttl"));
            ensure!(!reply.is_error(), "it replied {reply}");
        }
        client.run("SELECT 9");
        let (evicted, value) = (client.info("evicted_keys"), "x".repeat(1000));
        while client.info("evicted_keys") == evicted {
            let keys = std::iter::repeat_with(|| NEXT_KEY.fetch_add(1, Relaxed).to_string()).take(500);
            let replies = client.pipeline(keys.map(|key| ["SET", &key, &value, "EX", "1800"].map(String::from)));
            ensure!(!replies.iter().any(Value::is_error), "it refused a write in place of evicting");
        }
        Ok(())
    }

    /// A blocking connection that has had a reply: to `greeting`, or else to a GET.
    pub(crate) fn connect(&self, transport: Transport, greeting: Option<&str>) -> Result<Link> {
        let dialect = self.contender.program.dialect();
        let tcp = |address| TcpStream::connect(address).and_then(|stream| stream.set_nodelay(true).map(|()| stream));
        let mut link = match transport {
            Transport::Tcp => Link::new(tcp(self.server.address())?.into(), None, dialect),
            Transport::Unix => {
                Link::new(UnixStream::connect(self.server.dir().join(UNIX_SOCKET))?.into(), None, dialect)
            }
            Transport::Tls => {
                let (port, identity) = self.tls.as_ref().context("the server has no TLS port")?;
                Link::new(tcp(port.address())?.into(), Some(identity.session()?), dialect)
            }
        }?;
        let mut request = Vec::new();
        dialect.encode(&greeting.unwrap_or("GET greeting").split(' ').collect::<Vec<_>>(), &mut request);
        link.exchange(&request, 1)?;
        Ok(link)
    }

    pub fn cpu_time(&self) -> Result<Duration> {
        cpu_time(self.server.pid())
    }

    /// The CPU time once it has all but stopped rising, or after a second.
    pub fn cpu_time_at_rest(&self) -> Result<Duration> {
        const WINDOW: Duration = Duration::from_millis(1);
        let start = Instant::now();
        // The clock of a thread that is still running lags by up to a scheduler tick, so it is asked for its state too.
        while (self.core_share(WINDOW)? > 0.05 || self.is_busy()) && start.elapsed() < Duration::from_secs(1) {}
        self.cpu_time()
    }

    /// Whether any of its threads is on a core, or waiting for one.
    fn is_busy(&self) -> bool {
        let threads = fs::read_dir(format!("/proc/{}/task", self.server.pid())).into_iter().flatten().flatten();
        threads.flat_map(|thread| fs::read_to_string(thread.path().join("stat"))).any(|stat| stat.contains(") R "))
    }

    pub fn keys(&self) -> usize {
        self.server.client().run("DBSIZE").integer() as usize
    }

    /// Waits, for two seconds at most, until the server has stopped rehashing, expiring and freeing.
    pub fn settle(&self) -> Result<()> {
        const WINDOW: Duration = Duration::from_millis(10);
        let start = Instant::now();
        while self.core_share(WINDOW)? > 0.05 && start.elapsed() < Duration::from_secs(2) {}
        Ok(())
    }

    /// The part of a core that the server uses during the next `window`.
    pub fn core_share(&self, window: Duration) -> Result<f64> {
        let (start, before) = (Instant::now(), self.cpu_time()?);
        sleep(window);
        Ok((self.cpu_time()? - before).div_duration_f64(start.elapsed()))
    }
}

/// `$EBBCACHE`, or else the server's place after a fresh release build of that package, with these options.
pub(crate) fn build(target_dir: &Path, package: &[&str]) -> Result<PathBuf> {
    let workspace = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    if let Some(binary) = std::env::var_os("EBBCACHE") {
        return Ok(workspace.join(binary));
    }
    let mut cargo = Command::new(env!("CARGO"));
    cargo
        .current_dir(workspace)
        .args(["build", "--release", "--package"])
        .args(package)
        .arg("--target-dir")
        .arg(target_dir);
    // Build scripts watch the variables that describe this package, and would run again on every change of caller.
    for (name, _) in std::env::vars_os() {
        if ["CARGO_PKG_", "CARGO_MANIFEST_"].iter().any(|prefix| name.to_string_lossy().starts_with(prefix)) {
            cargo.env_remove(name);
        }
    }
    ensure!(cargo.status()?.success(), "the server did not build");
    Ok(target_dir.join("release/ebbcache"))
}
