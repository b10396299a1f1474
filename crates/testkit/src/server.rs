//! Runs a server process for as long as a test needs it.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::net::{Ipv4Addr, SocketAddr};
use std::path::Path;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::Duration;

use rustix::process::{Pid, WaitId, WaitIdOptions, kill_process, waitid};
use socket2::{Domain, Socket, Type};
use tempfile::TempDir;

use crate::{Client, Signal, wait_until};

const LOG: &str = "server.log";

/// A free loopback port. It stays bound but not listening, so that a server can take it (with `SO_REUSEADDR`) and
/// the kernel gives it to nobody else.
pub struct Port {
    address: SocketAddr,
    _reservation: Socket,
}

impl Port {
    pub fn reserve() -> Self {
        let reserve = || {
            let socket = Socket::new(Domain::IPV4, Type::STREAM, None)?;
            socket.set_reuse_address(true)?;
            socket.bind(&SocketAddr::from((Ipv4Addr::LOCALHOST, 0)).into())?;
            let address = socket.local_addr()?.as_socket().expect("an IPv4 address");
            std::io::Result::Ok(Self { address, _reservation: socket })
        };
        reserve().expect("reserving a port")
    }

    pub fn number(&self) -> u16 {
        self.address.port()
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }
}

/// A server in a temporary directory of its own, killed when this is dropped.
pub struct Server {
    child: Child,
    command: Command,
    port: Port,
    dir: TempDir,
}

impl Server {
    /// Starts ebbcache, redis-server or valkey-server on a free loopback port, and waits until it serves.
    #[track_caller]
    pub fn start(binary: impl AsRef<OsStr>, args: impl IntoIterator<Item: AsRef<OsStr>>) -> Self {
        let mut server = Self::spawn(|port, dir| {
            let mut command = Command::new(binary);
            command.args(["--port", &port.to_string(), "--bind", "127.0.0.1", "--dir"]).arg(dir).args(args);
            command
        });
        server.wait_ready();
        server
    }

    /// Runs the command that `build` makes from a free port and the working directory, without waiting for it.
    #[track_caller]
    pub fn spawn(build: impl FnOnce(u16, &Path) -> Command) -> Self {
        let (port, dir) = (Port::reserve(), TempDir::with_prefix("ebbcache-").expect("a temporary directory"));
        let mut command = build(port.number(), dir.path());
        // SORT with ALPHA follows the locale, which must not be the developer's.
        if command.get_envs().all(|(name, _)| name != "LC_ALL") {
            command.env("LC_ALL", "C");
        }
        let log = File::create(dir.path().join(LOG)).expect("a log file");
        command.current_dir(&dir).stdin(Stdio::null()).stdout(log.try_clone().expect("a log file")).stderr(log);
        let child = command.spawn().unwrap_or_else(|error| panic!("cannot run {:?}: {error}", command.get_program()));
        Self { child, command, port, dir }
    }

    /// Waits until the server answers PING with anything but LOADING.
    #[track_caller]
    pub fn wait_ready(&mut self) {
        wait_until("the server answers", || {
            assert!(self.is_running(), "the server exited as it started");
            let ping = Client::connect(self.address()).and_then(|mut client| {
                client.try_send_raw("PING\r\n")?;
                client.try_read()
            });
            ping.is_ok_and(|reply| reply.as_bytes().is_some_and(|text| !text.starts_with(b"LOADING")))
        });
    }

    /// Kills the server if it still runs, and runs it again with the same port, directory and log, without waiting.
    pub fn respawn(&mut self) {
        self.kill();
        self.child = self.command.spawn().expect("running the server again");
    }

    #[track_caller]
    pub fn client(&self) -> Client {
        Client::connect(self.address()).expect("connecting to the server")
    }

    pub fn address(&self) -> SocketAddr {
        self.port.address()
    }

    pub fn port(&self) -> u16 {
        self.port.number()
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn dir(&self) -> &Path {
        self.dir.path()
    }

    /// All that the server has written to its standard output and error.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.dir().join(LOG)).unwrap_or_default()).into()
    }

    /// Resident memory in bytes, without the pages of the program, of which a test build touches many by chance.
    pub fn rss(&self) -> u64 {
        self.status_bytes("RssAnon:")
    }

    /// About the highest that [`Self::rss`] has been.
    pub fn peak_rss(&self) -> u64 {
        self.whole_peak_rss().saturating_sub(self.status_bytes("RssFile:")).max(self.rss())
    }

    /// With the pages of the program.
    pub fn whole_rss(&self) -> u64 {
        self.status_bytes("VmRSS:")
    }

    pub fn whole_peak_rss(&self) -> u64 {
        self.status_bytes("VmHWM:")
    }

    /// The number of open files and sockets.
    pub fn descriptors(&self) -> u64 {
        fs::read_dir(format!("/proc/{}/fd", self.pid())).expect("the server's entry in /proc").count() as u64
    }

    /// User and system time of all threads so far.
    pub fn cpu_time(&self) -> Duration {
        let stat = self.proc_file("stat");
        let after_name = stat.rsplit(')').next().unwrap_or_default();
        let user_and_system = after_name.split_whitespace().skip(11).take(2);
        let ticks: u64 = user_and_system.map(|ticks| ticks.parse::<u64>().expect("clock ticks")).sum();
        Duration::from_secs(ticks) / rustix::param::clock_ticks_per_second() as u32
    }

    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().expect("the server's status").is_none()
    }

    #[track_caller]
    pub fn signal(&mut self, signal: Signal) {
        // Once the child is reaped, its pid may belong to someone else.
        assert!(self.is_running(), "the server has exited");
        kill_process(Pid::from_child(&self.child), signal).expect("signalling the server");
        if signal == Signal::STOP {
            // Its other threads run on until one has been scheduled to take the signal.
            let options = WaitIdOptions::STOPPED | WaitIdOptions::EXITED | WaitIdOptions::NOWAIT;
            waitid(WaitId::Pid(Pid::from_child(&self.child)), options).expect("waiting for the server to stop");
        }
    }

    /// Waits for the server to exit by itself.
    #[track_caller]
    pub fn wait_exit(&mut self) -> ExitStatus {
        wait_until("the server exits", || !self.is_running());
        self.child.wait().expect("the server's status")
    }

    fn kill(&mut self) {
        // Both fail only if the server is already gone.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }

    fn proc_file(&self, name: &str) -> String {
        fs::read_to_string(format!("/proc/{}/{name}", self.pid())).expect("the server's entry in /proc")
    }

    fn status_bytes(&self, label: &str) -> u64 {
        let status = self.proc_file("status");
        let kibibytes = status.split_whitespace().skip_while(|word| *word != label).nth(1);
        kibibytes.and_then(|number| number.parse::<u64>().ok()).expect("the server's memory") * 1024
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.kill();
        if std::thread::panicking() {
            eprintln!("log of {:?}:\n{}", self.command, self.log());
        }
    }
}
