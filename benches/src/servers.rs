//! The servers that are compared, and how each is started and reached.

use std::fs;
use std::net::TcpStream;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use testkit::{PATIENCE, Port, Server, holds_within};

use crate::load::{Dialect, Link};
use crate::machine::{Machine, cpu_time};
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
        Self { cores: 2, ..self }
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

    pub(crate) fn is_default(&self) -> bool {
        self.directives.is_empty()
    }
}

/// A contender's process, ended when this is dropped.
pub struct Running {
    pub contender: Contender,
    pub server: Server,
    tls: Option<(Port, Identity)>,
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
    pub(crate) fn start(contender: &Contender, setup: &Setup, machine: &Machine) -> Result<Self> {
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
        let mut server = machine.on_server_cores(contender.variant.cores, || Server::spawn(command))?;
        holds_within(PATIENCE, || !server.is_running() || TcpStream::connect(server.address()).is_ok());
        let running = Self { contender: contender.clone(), server, tls };
        running.connect(Transport::Tcp, None).with_context(|| format!("it did not start: {}", running.server.log()))?;
        Ok(running)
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

/// `$EBBCACHE`, or else a fresh release build.
pub(crate) fn ebbcache_binary(target_dir: &Path) -> Result<PathBuf> {
    let workspace = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    if let Some(binary) = std::env::var_os("EBBCACHE") {
        return Ok(workspace.join(binary));
    }
    let mut cargo = Command::new(env!("CARGO"));
    cargo.current_dir(workspace).args(["build", "--release", "--package", "ebbcache", "--target-dir"]).arg(target_dir);
    // Build scripts watch the variables that describe this package, and would run again on every change of caller.
    for (name, _) in std::env::vars_os() {
        if ["CARGO_PKG_", "CARGO_MANIFEST_"].iter().any(|prefix| name.to_string_lossy().starts_with(prefix)) {
            cargo.env_remove(name);
        }
    }
    ensure!(cargo.status()?.success(), "the server did not build");
    Ok(target_dir.join("release/ebbcache"))
}
