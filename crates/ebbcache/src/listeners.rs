//! Listening sockets.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, ensure};
use engine::Peer;
use mio::unix::SourceFd;
use mio::{Interest, Registry, Token};
use settings::Settings;
use socket2::{SockAddr, Socket, TcpKeepalive, Type};

pub struct Listener {
    pub socket: Socket,
    /// The address, for people.
    pub name: String,
    pub is_tls: bool,
    /// It is on `failover-port`.
    pub is_direct: bool,
    /// Of a Unix socket, removed when this is dropped.
    path: Option<PathBuf>,
}

/// Those that clients connect to. The main thread's poll hears of each.
pub struct Listeners {
    registry: Registry,
    pub open: Vec<Listener>,
    /// What they were opened under.
    settings: Settings,
}

impl Listeners {
    pub fn open(settings: &Settings, registry: Registry) -> anyhow::Result<Self> {
        let mut listeners = Self { registry, open: Vec::new(), settings: settings.clone() };
        listeners.reopen(settings, &[false, true])?;
        if let Some(path) = settings.unixsocket.as_ref().map(|path| settings.dir.join(path)) {
            listeners
                .add(open_unix(settings, &path).with_context(|| format!("cannot listen on {}", path.display()))?)?;
        }
        if settings.failover_lease.is_some() {
            listeners.add_tcp(settings, settings.failover_port, settings.tls_replication, true)?;
        }
        ensure!(!listeners.open.is_empty(), "there is nothing to listen on: see port, tls-port, bind and unixsocket");
        Ok(listeners)
    }

    /// Follows CONFIG SET, or else goes on listening where it did.
    pub fn reconfigure(&mut self, new: &Settings) -> anyhow::Result<()> {
        let has_moved =
            |&is_tls: &bool| self.settings.bind != new.bind || port(&self.settings, is_tls) != port(new, is_tls);
        let moved: Vec<_> = [false, true].into_iter().filter(has_moved).collect();
        if moved.is_empty() {
            return Ok(());
        }
        let old = self.settings.clone();
        if let Err(error) = self.reopen(new, &moved) {
            self.reopen(&old, &moved).unwrap_or_else(|lost| log::error!("The old address is lost too: {lost:#}"));
            return Err(error);
        }
        self.settings = new.clone();
        log::info!("Now accepting connections on {}", self.addresses());
        Ok(())
    }

    /// For people.
    pub fn addresses(&self) -> String {
        self.open.iter().map(|listener| listener.name.as_str()).collect::<Vec<_>>().join(", ")
    }

    /// Of the TCP listeners, `kinds` says whether those with TLS are meant, those without, or both. The old ones close
    /// first, since a new address may overlap them.
    fn reopen(&mut self, settings: &Settings, kinds: &[bool]) -> anyhow::Result<()> {
        self.open.retain(|listener| listener.path.is_some() || listener.is_direct || !kinds.contains(&listener.is_tls));
        kinds.iter().try_for_each(|&is_tls| self.add_tcp(settings, port(settings, is_tls), is_tls, false))
    }

    fn add_tcp(&mut self, settings: &Settings, port: u16, is_tls: bool, is_direct: bool) -> anyhow::Result<()> {
        for mut listener in open_tcp(settings, port)? {
            (listener.is_tls, listener.is_direct) = (is_tls, is_direct);
            listener.name += if is_tls { " (TLS)" } else { "" };
            self.add(listener)?;
        }
        Ok(())
    }

    fn add(&mut self, listener: Listener) -> io::Result<()> {
        self.registry.register(&mut SourceFd(&listener.socket.as_raw_fd()), Token(0), Interest::READABLE)?;
        self.open.push(listener);
        Ok(())
    }
}

fn port(settings: &Settings, is_tls: bool) -> u16 {
    if is_tls { settings.tls_port } else { settings.port }
}

/// Listens on a port of each address of `bind`. Port 0 means not at all.
pub fn open_tcp(settings: &Settings, port: u16) -> anyhow::Result<Vec<Listener>> {
    let mut listeners = Vec::new();
    for word in settings.bind.iter().filter(|_| port != 0) {
        let (host, is_optional) = word.strip_prefix('-').map_or((word.as_str(), false), |host| (host, true));
        match resolve(host, port).and_then(|address| bind(&address.into(), address.to_string())?.listen(settings)) {
            Ok(listener) => listeners.push(listener),
            Err(error) if is_optional && error.kind() != ErrorKind::AddrInUse => {
                log::debug!("Skipping {host}: {error}")
            }
            Err(error) => return Err(error).context(format!("cannot listen on {host}, port {port}")),
        }
    }
    Ok(listeners)
}

fn resolve(host: &str, port: u16) -> io::Result<SocketAddr> {
    match host {
        "*" => Ok((Ipv4Addr::UNSPECIFIED, port).into()),
        "::*" => Ok((Ipv6Addr::UNSPECIFIED, port).into()),
        _ => (host, port).to_socket_addrs()?.min().ok_or(ErrorKind::AddrNotAvailable.into()),
    }
}

fn open_unix(settings: &Settings, path: &Path) -> io::Result<Listener> {
    let directory;
    let address = match (SockAddr::unix(path), path.parent().zip(path.file_name())) {
        // An address holds about 100 bytes, which a deep `dir` alone can pass.
        (Err(_), Some((parent, name))) => {
            directory = File::open(parent)?;
            SockAddr::unix(Path::new(&format!("/proc/self/fd/{}", directory.as_raw_fd())).join(name))?
        }
        (address, _) => address?,
    };
    let is_socket = fs::symlink_metadata(path).is_ok_and(|file| file.file_type().is_socket());
    // Only what a server that has ended left behind is replaced.
    if is_socket && Socket::new(address.domain(), Type::STREAM, None)?.connect(&address).is_err() {
        fs::remove_file(path)?;
    }
    let mut listener = bind(&address, path.display().to_string())?;
    listener.path = Some(path.into());
    // Nobody can connect before it listens.
    if settings.unixsocketperm != 0 {
        fs::set_permissions(path, fs::Permissions::from_mode(settings.unixsocketperm))?;
    }
    listener.listen(settings)
}

fn bind(address: &SockAddr, name: String) -> io::Result<Listener> {
    let socket = Socket::new(address.domain(), Type::STREAM.nonblocking(), None)?;
    socket.set_reuse_address(true)?;
    if address.is_ipv6() {
        socket.set_only_v6(true)?;
    }
    socket.bind(address)?;
    Ok(Listener { socket, name, is_tls: false, is_direct: false, path: None })
}

impl Listener {
    fn listen(self, settings: &Settings) -> io::Result<Self> {
        self.socket.listen(settings.tcp_backlog as i32).map(|()| self)
    }

    pub fn accept(&self, settings: &Settings) -> io::Result<(Socket, Peer)> {
        let (socket, address) = self.socket.accept()?;
        socket.set_nonblocking(true)?;
        let descriptor = socket.as_raw_fd();
        let Some(address) = address.as_socket() else {
            let address = format!("{}:0", self.name);
            return Ok((
                socket,
                Peer { local_address: address.clone(), address, is_local: true, is_unix: true, descriptor },
            ));
        };
        socket.set_tcp_nodelay(true)?;
        if settings.tcp_keepalive > 0 {
            // The kernel takes no more than this.
            let idle = Duration::from_secs(settings.tcp_keepalive.min(i16::MAX as u64));
            let interval = (idle / 3).max(Duration::from_secs(1));
            socket.set_tcp_keepalive(&TcpKeepalive::new().with_time(idle).with_interval(interval).with_retries(3))?;
        }
        let local_address = socket.local_addr()?.as_socket().map(|address| address.to_string()).unwrap_or_default();
        let is_local = address.ip().to_canonical().is_loopback();
        Ok((socket, Peer { address: address.to_string(), local_address, is_local, is_unix: false, descriptor }))
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        if let Some(path) = &self.path {
            let _ = fs::remove_file(path);
        }
    }
}
