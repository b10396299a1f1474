//! Sockets and epoll, as the engine sees them. Both backends use these.

use std::io::{self, ErrorKind, IoSlice};
use std::os::fd::{AsRawFd, BorrowedFd, RawFd};
use std::sync::Arc;
use std::time::Duration;

use engine::{Flow, Poller, Readiness, ShardId, Stream, Token};
use mio::unix::SourceFd;
use mio::{Events, Interest, Poll, Registry};
use rustix::buffer::spare_capacity;
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::io::Errno;
use rustix::net::{RecvFlags, SendFlags};

use crate::socket_memory::{BufferLimit, KernelBuffer, Side};

/// The token of a loop's waker, which no connection has.
pub const WAKER: mio::Token = mio::Token(usize::MAX);

pub struct Epoll {
    poll: Poll,
    events: Events,
}

impl Epoll {
    pub fn new(poll: Poll) -> Self {
        Self { poll, events: Events::with_capacity(256) }
    }
}

impl Poller for Epoll {
    fn poll(&mut self, wait: Duration, report: &mut dyn FnMut(Token, Readiness)) {
        match self.poll.poll(&mut self.events, Some(wait)) {
            Err(error) if error.kind() == ErrorKind::Interrupted => return,
            outcome => outcome.expect("epoll works"),
        }
        for event in &self.events {
            let has_hung_up = event.is_read_closed() || event.is_error();
            let mut news = Readiness::empty();
            news.set(Readiness::READABLE, event.is_readable() || has_hung_up);
            news.set(Readiness::WRITABLE, event.is_writable() || event.is_write_closed() || event.is_error());
            news.set(Readiness::HUNG_UP, has_hung_up);
            report(Token(event.token().0), news);
        }
    }
}

/// What all connections share.
pub struct Sockets {
    /// Of every loop.
    pub registries: Box<[Registry]>,
    pub limit: BufferLimit,
}

pub struct Socket {
    socket: socket2::Socket,
    shared: Arc<Sockets>,
    receive_buffer: KernelBuffer,
    send_buffer: KernelBuffer,
    /// Its loop, once it has one.
    place: Option<(ShardId, Token)>,
    /// Always asking to hear of room would wake the loop whenever a Unix socket's client reads.
    awaits_room: bool,
}

impl Socket {
    /// `socket` must not block.
    pub fn new(socket: socket2::Socket, shared: Arc<Sockets>) -> Self {
        // A Unix socket has no such option, and a small buffer that never grows.
        let _ = socket.set_tcp_notsent_lowat(shared.limit.unsent());
        let (receive_buffer, send_buffer) = (KernelBuffer::new(Side::Receive), KernelBuffer::new(Side::Send));
        Self { socket, shared, receive_buffer, send_buffer, place: None, awaits_room: false }
    }

    fn await_room(&mut self, awaits_room: bool) -> io::Result<()> {
        let Some((home, token)) = self.place else { return Ok(()) };
        if std::mem::replace(&mut self.awaits_room, awaits_room) == awaits_room {
            return Ok(());
        }
        let interest = if awaits_room { Interest::READABLE | Interest::WRITABLE } else { Interest::READABLE };
        self.shared.registries[home.index()].reregister(
            &mut SourceFd(&self.socket.as_raw_fd()),
            mio::Token(token.0),
            interest,
        )
    }
}

impl Stream for Socket {
    fn attach(&mut self, home: ShardId, token: Token) -> io::Result<()> {
        self.place = Some((home, token));
        let source = &mut SourceFd(&self.socket.as_raw_fd());
        self.shared.registries[home.index()].register(source, mio::Token(token.0), Interest::READABLE)
    }

    fn receive(&mut self, buffer: &mut Vec<u8>) -> io::Result<Flow> {
        let room = buffer.capacity() - buffer.len();
        self.receive_buffer.expect(room, &self.socket, &self.shared.limit);
        match rustix::net::recv(&self.socket, spare_capacity(buffer), RecvFlags::empty()) {
            Ok((0, _)) => Ok(Flow::Ended),
            Ok((len, _)) => {
                self.receive_buffer.note(len, &self.socket, &self.shared.limit);
                // A short read has emptied the socket, so no second one is needed to learn that.
                Ok(if len < room { Flow::Drained } else { Flow::More })
            }
            Err(Errno::INTR) => Ok(Flow::More),
            Err(Errno::AGAIN) => Ok(Flow::Drained),
            Err(error) => Err(error.into()),
        }
    }

    fn send(&mut self, pieces: &[IoSlice]) -> io::Result<usize> {
        let outcome = match pieces {
            [piece] => rustix::net::send(&self.socket, piece, SendFlags::NOSIGNAL),
            _ => rustix::net::sendmsg(&self.socket, pieces, &mut Default::default(), SendFlags::NOSIGNAL),
        };
        let sent =
            outcome.or_else(|error| if matches!(error, Errno::AGAIN | Errno::INTR) { Ok(0) } else { Err(error) })?;
        self.send_buffer.note(sent, &self.socket, &self.shared.limit);
        self.await_room(sent < pieces.iter().map(|piece| piece.len()).sum())?;
        Ok(sent)
    }

    #[allow(unsafe_code)]
    fn kernel_bytes(&self) -> usize {
        use libc::*;
        let mut figures = [0_u32; SK_MEMINFO_BACKLOG as usize + 1];
        let (start, mut len) = (figures.as_mut_ptr().cast(), size_of_val(&figures) as socklen_t);
        // SAFETY: the kernel writes at most `len` bytes from `start`. If it fails, the figures stay zero.
        unsafe { getsockopt(self.socket.as_raw_fd(), SOL_SOCKET, SO_MEMINFO, start, &mut len) };
        let bytes = |index: c_int| figures[index as usize] as usize;
        // TCP counts what it has to send as queued, and a Unix socket as allocated.
        let sending = bytes(SK_MEMINFO_WMEM_QUEUED).max(bytes(SK_MEMINFO_WMEM_ALLOC));
        sending + bytes(SK_MEMINFO_RMEM_ALLOC) + bytes(SK_MEMINFO_FWD_ALLOC) + bytes(SK_MEMINFO_BACKLOG)
    }
}

/// Whether the client has not hung up. The socket must be open.
#[allow(unsafe_code)]
pub fn is_connected(descriptor: RawFd) -> bool {
    // SAFETY: the engine asks only about a blocked client that it has claimed, which its loop does not close meanwhile.
    // A connection to another server asks only about itself.
    let socket = unsafe { BorrowedFd::borrow_raw(descriptor) };
    rustix::event::poll(&mut [PollFd::new(&socket, PollFlags::RDHUP)], Some(&Timespec::default())) != Ok(1)
}

#[cfg(test)]
mod tests {
    use std::io::{Read, Write};
    use std::net::{TcpListener, TcpStream};
    use std::os::unix::net::UnixStream;

    use super::*;

    #[test]
    fn counts_what_the_kernel_holds_in_both_directions() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let tcp = (TcpStream::connect(listener.local_addr().unwrap()).unwrap(), listener.accept().unwrap().0);
        let (unix, data) = (UnixStream::pair().unwrap(), vec![0; 50_000]);
        let pairs: [(socket2::Socket, socket2::Socket); 2] =
            [(tcp.0.into(), tcp.1.into()), (unix.0.into(), unix.1.into())];
        let settings = settings::Settings::parse(&b"maxmemory 128mb"[..], "the test").unwrap();
        for (mut client, own) in pairs {
            own.set_nonblocking(true).unwrap();
            let shared = Sockets { registries: [].into(), limit: BufferLimit::new(&settings) };
            let mut socket = Socket::new(own, shared.into());
            assert_eq!(socket.kernel_bytes(), 0);
            let sent: usize = std::iter::repeat_with(|| socket.send(&[IoSlice::new(&data)]).unwrap())
                .take_while(|&len| len > 0)
                .sum();
            assert!((100_000..400_000).contains(&socket.kernel_bytes()), "{}", socket.kernel_bytes());
            client.read_exact(&mut vec![0; sent]).unwrap();
            testkit::wait_until("all is acknowledged", || socket.kernel_bytes() < 20_000);
            // A Unix socket's unread bytes are charged to their sender.
            if !client.local_addr().unwrap().is_unix() {
                client.write_all(&data).unwrap();
                testkit::wait_until("the request is counted", || socket.kernel_bytes() >= data.len());
            }
        }
    }
}
