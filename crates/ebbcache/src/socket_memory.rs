//! Bounds what the kernel holds for one connection, which a container pays for and its resident size does not show.
//!
//! The kernel grows a busy socket's buffers to megabytes, and a client that then stalls fills them. Giving every socket
//! a size would switch that tuning off, and give quiet ones more than they begin with. So a buffer is looked at as bytes
//! pass through it, and is given a size only once it has outgrown the limit, or is about to.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use settings::Settings;
use socket2::Socket;

/// Each of a socket's two buffers may take this part of `maxmemory`, within these bounds.
const SHARE: usize = 256;
const MIN_BUFFER: usize = 256 << 10;
/// Above what the kernel tunes a buffer to, so it stands for no limit.
const MAX_BUFFER: usize = 1 << 30;
/// What the kernel may hold for a client beyond the bytes in flight. With less, large replies take many more calls.
const MAX_UNSENT: usize = 4 << 20;
/// A buffer grows by a few times the bytes that pass through it, so it is looked at well before it can be twice the limit.
const LOOKS_PER_BUFFER: usize = 8;
const MAX_BETWEEN_LOOKS: usize = 4 << 20;
const LONG_READ: usize = 64 << 10;

/// How far the kernel may grow a receive buffer during one long read: a few times what was read, and 16 segments.
fn most_after_a_read(size: usize) -> usize {
    4 * size + (2 << 20)
}

pub struct BufferLimit(AtomicUsize);

impl BufferLimit {
    pub fn new(settings: &Settings) -> Self {
        let limit = Self(AtomicUsize::new(0));
        limit.configure(settings);
        limit
    }

    pub fn configure(&self, settings: &Settings) {
        let bytes = if settings.maxmemory == 0 { MAX_BUFFER } else { settings.maxmemory / SHARE };
        self.0.store(bytes.clamp(MIN_BUFFER, MAX_BUFFER), Relaxed);
    }

    /// For `TCP_NOTSENT_LOWAT`.
    pub fn unsent(&self) -> u32 {
        (self.0.load(Relaxed) / 4).min(MAX_UNSENT) as u32
    }
}

#[derive(Clone, Copy)]
pub enum Side {
    Receive,
    Send,
}

pub struct KernelBuffer {
    side: Side,
    bytes_until_look: u32,
    /// The limit under which it was given a size, or 0 while the kernel tunes it.
    fixed_under: u32,
}

impl KernelBuffer {
    pub fn new(side: Side) -> Self {
        Self { side, bytes_until_look: (MIN_BUFFER / LOOKS_PER_BUFFER) as u32, fixed_under: 0 }
    }

    /// A read of up to `bytes` is about to be made.
    ///
    /// A window that has been offered cannot be taken back. A buffer that shrank below it would drop packets while its
    /// client waits for memory, and that client would then back off for seconds. So it gets its size before it can grow.
    #[inline]
    pub fn expect(&mut self, bytes: usize, socket: &Socket, limit: &BufferLimit) {
        if bytes > LONG_READ && self.fixed_under == 0 {
            let limit = limit.0.load(Relaxed);
            if limit < MAX_BUFFER && socket.recv_buffer_size().is_ok_and(|size| most_after_a_read(size) > limit) {
                self.fix(socket, limit);
            }
        }
    }

    /// `bytes` have passed through it.
    #[inline]
    pub fn note(&mut self, bytes: usize, socket: &Socket, limit: &BufferLimit) {
        match (self.bytes_until_look as usize).checked_sub(bytes) {
            Some(left) => self.bytes_until_look = left as u32,
            None => self.look(socket, limit.0.load(Relaxed)),
        }
    }

    #[cold]
    fn look(&mut self, socket: &Socket, limit: usize) {
        self.bytes_until_look = (limit / LOOKS_PER_BUFFER).min(MAX_BETWEEN_LOOKS) as u32;
        let needs_size = match (self.fixed_under, self.side) {
            (0, Side::Receive) => socket.recv_buffer_size().is_ok_and(|size| size > limit),
            (0, Side::Send) => socket.send_buffer_size().is_ok_and(|size| size > limit),
            (earlier, _) => earlier as usize != limit,
        };
        if needs_size {
            self.fix(socket, limit);
        }
    }

    #[cold]
    fn fix(&mut self, socket: &Socket, limit: usize) {
        self.fixed_under = limit as u32;
        // The kernel doubles what it is given. Neither call can fail on an open socket.
        let _ = match self.side {
            Side::Receive => socket.set_recv_buffer_size(limit / 2),
            Side::Send => socket.set_send_buffer_size(limit / 2),
        };
    }
}
