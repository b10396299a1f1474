//! A replica's socket to its primary. It blocks, but never for long without a look at whether it is still wanted.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpStream, ToSocketAddrs};
use std::os::fd::AsRawFd;
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use engine::{Engine, Peer};
use rustls::{ClientConnection, StreamOwned};
use settings::Address;

use crate::{socket, tls};

const BETWEEN_LOOKS: Duration = Duration::from_millis(50);
/// The kernel waits ever longer between its own attempts, so after this a new one finds a primary that is back sooner.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
const BETWEEN_SIGNS: Duration = Duration::from_secs(1);

trait Duplex: Read + Write {}

impl<T: Read + Write> Duplex for T {}

pub struct Connection<'e> {
    engine: &'e Engine,
    is_wanted: Box<dyn Fn() -> bool + 'e>,
    stream: Box<dyn Duplex>,
    pub peer: Peer,
    heard_at: Instant,
    /// Set while a snapshot loads, when blank lines show the primary that the replica is alive.
    pub signed_at: Option<Instant>,
    /// A read that has waited for a while fails with [`ErrorKind::WouldBlock`], and does not wait on.
    pub is_impatient: bool,
    /// How long the other end may be silent, if not for `repl-timeout`.
    pub patience: Option<Duration>,
}

fn unwanted() -> io::Error {
    io::Error::other("it is no longer wanted")
}

/// Neither the resolver nor `connect` can be interrupted, so a thread of their own waits for them.
fn connect(address: &Address, is_wanted: &dyn Fn() -> bool) -> io::Result<TcpStream> {
    let (Address { host, port }, (sender, receiver)) = (address.clone(), channel());
    std::thread::Builder::new().name("connect".into()).spawn(move || {
        let attempt = |address: SocketAddr| TcpStream::connect_timeout(&address, CONNECT_TIMEOUT);
        _ = sender.send((host.as_str(), port).to_socket_addrs().and_then(|mut addresses| {
            let first = attempt(addresses.next().ok_or(ErrorKind::AddrNotAvailable)?);
            first.or_else(|error| addresses.find_map(|address| attempt(address).ok()).ok_or(error))
        }));
    })?;
    loop {
        match receiver.recv_timeout(BETWEEN_LOOKS) {
            Ok(outcome) => return outcome,
            Err(RecvTimeoutError::Timeout) if is_wanted() => {}
            Err(_) => return Err(unwanted()),
        }
    }
}

impl<'e> Connection<'e> {
    pub fn open(engine: &'e Engine, other: &Address, is_wanted: Box<dyn Fn() -> bool + 'e>) -> Result<Self> {
        Self::open_with(engine, other, engine.settings().tls_replication, None, is_wanted)
    }

    pub fn open_with(
        engine: &'e Engine,
        other: &Address,
        uses_tls: bool,
        patience: Option<Duration>,
        is_wanted: Box<dyn Fn() -> bool + 'e>,
    ) -> Result<Self> {
        let (settings, start) = (engine.settings(), Instant::now());
        let may_wait = || is_wanted() && patience.is_none_or(|patience| start.elapsed() < patience);
        let socket = connect(other, &may_wait).context("cannot connect")?;
        socket.set_nodelay(true)?;
        socket.set_read_timeout(Some(BETWEEN_LOOKS))?;
        socket.set_write_timeout(Some(BETWEEN_LOOKS))?;
        let (address, local_address) = (socket.peer_addr()?.to_string(), socket.local_addr()?.to_string());
        let peer = Peer { address, local_address, descriptor: socket.as_raw_fd(), ..Peer::default() };
        let stream: Box<dyn Duplex> = if uses_tls {
            let name = other.host.clone().try_into().unwrap_or(socket.peer_addr()?.ip().into());
            Box::new(StreamOwned::new(ClientConnection::new(tls::replica_config(&settings)?.into(), name)?, socket))
        } else {
            Box::new(socket)
        };
        Ok(Self {
            engine,
            is_wanted,
            stream,
            peer,
            heard_at: Instant::now(),
            signed_at: None,
            is_impatient: false,
            patience,
        })
    }

    /// For a connection that is silent between requests. Returns false if the other end has closed it meanwhile.
    pub fn resume(&mut self) -> bool {
        self.heard_at = Instant::now();
        socket::is_connected(self.peer.descriptor)
    }

    /// Repeats `operation` while it only times out, up to `repl-timeout`.
    fn persist<T>(
        &mut self,
        is_impatient: bool,
        mut operation: impl FnMut(&mut dyn Duplex) -> io::Result<T>,
    ) -> io::Result<T> {
        loop {
            match operation(&mut *self.stream) {
                Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {}
                outcome => return outcome,
            }
            if !(self.is_wanted)() {
                return Err(unwanted());
            } else if self.patience.is_none()
                && self.heard_at.elapsed().as_secs() >= self.engine.settings().repl_timeout
            {
                return Err(io::Error::new(ErrorKind::TimedOut, "it has been silent for longer than repl-timeout"));
            } else if self.patience.is_some_and(|patience| self.heard_at.elapsed() >= patience) {
                return Err(ErrorKind::TimedOut.into());
            } else if is_impatient {
                return Err(ErrorKind::WouldBlock.into());
            }
        }
    }

    pub fn send(&mut self, mut bytes: &[u8]) -> io::Result<()> {
        while !bytes.is_empty() {
            bytes = &bytes[self.persist(false, |stream| stream.write(bytes))?..];
            // Only a reader makes room for the rest of a long message.
            if !bytes.is_empty() {
                self.heard_at = Instant::now();
            }
        }
        self.persist(false, |stream| stream.flush())
    }
}

impl Read for Connection<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.signed_at.is_some_and(|at| at.elapsed() >= BETWEEN_SIGNS) {
            self.signed_at = Some(Instant::now());
            self.send(b"\n")?;
        }
        let len = self.persist(self.is_impatient, |stream| stream.read(buffer))?;
        self.heard_at = Instant::now();
        Ok(len)
    }
}
