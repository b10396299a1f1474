//! What the engine needs from the world outside.

use std::io::{self, IoSlice};
use std::sync::Arc;
use std::time::Duration;

use settings::Settings;

use crate::Moment;

/// Names a shard, and the loop that looks after it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ShardId(pub u16);

impl ShardId {
    #[inline]
    pub fn index(self) -> usize {
        self.0.into()
    }
}

/// The process that the engine runs in.
pub trait Host: Send + Sync {
    /// The time since the Unix epoch. It may step either way.
    fn wall_time(&self) -> Duration;

    /// The time since the start. It never goes back.
    fn uptime(&self) -> Duration;

    /// Ends the current or the next wait of that loop's [`Poller`].
    fn wake(&self, home: ShardId);

    /// Holds up the calling thread, with its shards. A loop does that only for a write that must wait for a snapshot.
    fn sleep(&self, duration: Duration);

    /// Whether the other end of an open connection is still there.
    fn is_connected(&self, peer: &Peer) -> bool;

    /// For a simulator.
    fn observe(&self, _: Moment) {}

    fn memory(&self) -> ProcessMemory;

    fn usage(&self) -> ProcessUsage {
        ProcessUsage::default()
    }

    /// What only the host knows of INFO's server section.
    fn facts(&self) -> Vec<(&'static str, String)> {
        Vec::new()
    }

    /// Returns the calling thread's free memory to the system.
    fn purge(&self);

    /// Puts settings that are about to change into effect outside the engine, or says why they cannot be.
    fn reconfigure(&self, settings: &Settings) -> Result<(), String>;

    /// Fills in the settings that follow the machine, such as a container's memory limit.
    fn derive(&self, _: &mut Settings) {}

    /// The order of `locale-collate`, unless it is that of bytes.
    fn collation(&self) -> Option<Arc<dyn Collation>> {
        None
    }

    /// Makes the C library follow that order on the calling thread. Lua compares strings through it.
    fn collate_on_this_thread(&self) {}

    /// If the host is the one that decides whether this server is a primary or a replica: whether it is a good one.
    fn is_ready_for_its_role(&self) -> Option<bool> {
        None
    }

    /// Asks for the server to be shut down.
    fn request_shutdown(&self);
}

pub trait Collation: Send + Sync {
    /// Bytes that compare as the texts do. They are up to about ten times as long.
    fn sort_key(&self, text: &[u8]) -> Vec<u8>;
}

/// In bytes.
#[derive(Clone, Copy, Debug, Default)]
pub struct ProcessMemory {
    pub resident: usize,
    /// The resident memory that is not a view of a file, and so cannot be dropped by the kernel.
    pub anonymous: usize,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct ProcessUsage {
    pub user_time: Duration,
    pub system_time: Duration,
    /// The bytes that the general allocator has committed, by its own count.
    pub heap_committed: usize,
    /// The machine's memory, in bytes.
    pub system_memory: usize,
}

/// Who is at the other end of a connection.
#[derive(Clone, Debug, Default)]
pub struct Peer {
    pub address: String,
    pub local_address: String,
    /// On loopback or the Unix socket.
    pub is_local: bool,
    pub is_unix: bool,
    pub descriptor: i32,
}

/// Names a connection within its loop.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Token(pub usize);

/// What is left to read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flow {
    More,
    /// Nothing, until the [`Poller`] says otherwise.
    Drained,
    Ended,
}

/// A connection that never blocks. Dropping it closes it.
pub trait Stream: Send {
    /// Has that loop's [`Poller`] report on it from now on.
    fn attach(&mut self, home: ShardId, token: Token) -> io::Result<()>;

    /// Appends to `buffer`, about as much as its spare capacity, of which it has some.
    fn receive(&mut self, buffer: &mut Vec<u8>) -> io::Result<Flow>;

    /// Returns how many bytes it took. If that is not all, the [`Poller`] will say when to try again.
    /// The next call begins with the bytes that it did not take.
    fn send(&mut self, pieces: &[IoSlice]) -> io::Result<usize>;

    /// The memory that it holds for itself.
    fn heap_bytes(&self) -> usize {
        0
    }

    /// What the kernel holds for it now, in both directions. This costs a system call.
    fn kernel_bytes(&self) -> usize {
        0
    }
}

bitflags::bitflags! {
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Readiness: u8 {
        const READABLE = 1;
        const WRITABLE = 1 << 1;
        /// The input ends after what can be read now.
        const HUNG_UP = 1 << 2;
    }
}

/// Reports each change in the readiness of one loop's connections, once.
pub trait Poller {
    fn poll(&mut self, wait: Duration, report: &mut dyn FnMut(Token, Readiness));
}
