//! Counters. Each loop has its own, so counting never touches a cache line that another core writes.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use insight::Ranking;
use parking_lot::Mutex;

use crate::Map;
use crate::diagnostics::{Histogram, RateSamples};

/// Scripts can make up error codes, so their number is bounded.
const MAX_ERROR_CODES: usize = 128;

const MAX_UNKNOWN_COMMANDS: usize = 64;

/// A number that one thread adds to, and any may read or reset.
#[derive(Default)]
pub struct Counter {
    total: AtomicU64,
    at_reset: AtomicU64,
}

impl Counter {
    /// Returns the count since the last reset.
    #[inline]
    pub fn add(&self, amount: u64) -> u64 {
        let total = self.total.load(Relaxed).wrapping_add(amount);
        self.total.store(total, Relaxed);
        total.wrapping_sub(self.at_reset.load(Relaxed))
    }

    /// Undoes one `add(1)` of this thread.
    pub fn take_back(&self) {
        self.total.store(self.total.load(Relaxed) - 1, Relaxed);
    }

    pub fn get(&self) -> u64 {
        let at_reset = self.at_reset.load(Relaxed);
        self.total.load(Relaxed).saturating_sub(at_reset)
    }

    pub fn reset(&self) {
        self.at_reset.store(self.total.load(Relaxed), Relaxed);
    }
}

#[derive(Default)]
pub struct CommandCounters {
    pub calls: Counter,
    /// An estimate, where only a sample of the calls is timed.
    pub nanos: Counter,
    pub rejected: Counter,
    pub failed: Counter,
    pub latency: Histogram,
}

#[derive(Clone, Copy)]
pub enum Stat {
    ConnectionsReceived,
    ConnectionsRejected,
    NetInputBytes,
    NetOutputBytes,
    ReplicationInputBytes,
    Reads,
    Writes,
    ErrorReplies,
    EvictedClients,
    QueryLimitDisconnections,
    OutputLimitDisconnections,
    SplitParts,
    Leases,
    Barriers,
    MemoryWaits,
}

impl Stat {
    /// The fields of INFO.
    pub const ALL: [(Self, &str); 15] = [
        (Self::ConnectionsReceived, "total_connections_received"),
        (Self::ConnectionsRejected, "rejected_connections"),
        (Self::NetInputBytes, "total_net_input_bytes"),
        (Self::NetOutputBytes, "total_net_output_bytes"),
        (Self::ReplicationInputBytes, "total_net_repl_input_bytes"),
        (Self::Reads, "total_reads_processed"),
        (Self::Writes, "total_writes_processed"),
        (Self::ErrorReplies, "total_error_replies"),
        (Self::EvictedClients, "evicted_clients"),
        (Self::QueryLimitDisconnections, "client_query_buffer_limit_disconnections"),
        (Self::OutputLimitDisconnections, "client_output_buffer_limit_disconnections"),
        (Self::SplitParts, "split_parts"),
        (Self::Leases, "shard_leases"),
        (Self::Barriers, "shard_barriers"),
        (Self::MemoryWaits, "memory_waits"),
    ];
}

/// What one loop has done.
pub struct Counters {
    stats: [Counter; Stat::ALL.len()],
    /// In the order of the command table.
    pub commands: Box<[CommandCounters]>,
    /// By the first word of the error.
    pub errors: Mutex<Map<Box<str>, u64>>,
    /// The most frequent, by name.
    pub unknown_commands: Mutex<Ranking<u64>>,
    pub rates: Mutex<RateSamples>,
}

impl Counters {
    pub fn new(commands: usize) -> Self {
        let commands = (0..commands).map(|_| CommandCounters::default()).collect();
        let unknown_commands = Ranking::new(MAX_UNKNOWN_COMMANDS).into();
        Self {
            stats: Default::default(),
            commands,
            errors: Mutex::default(),
            unknown_commands,
            rates: Mutex::default(),
        }
    }

    pub fn sample_rates(&self, uptime: Duration) {
        self.rates.lock().add(uptime, [self.calls(), self.get(Stat::NetInputBytes), self.get(Stat::NetOutputBytes)]);
    }

    #[inline]
    pub fn add(&self, stat: Stat, amount: usize) {
        self.stats[stat as usize].add(amount as u64);
    }

    pub fn get(&self, stat: Stat) -> u64 {
        self.stats[stat as usize].get()
    }

    pub fn calls(&self) -> u64 {
        self.commands.iter().map(|command| command.calls.get()).sum()
    }

    pub fn count_error(&self, text: &str) {
        self.add(Stat::ErrorReplies, 1);
        let code = text.split(' ').next().filter(|code| code.len() <= 32).unwrap_or("ERR");
        let mut errors = self.errors.lock();
        if let Some(count) = errors.get_mut(code) {
            *count += 1;
        } else if errors.len() < MAX_ERROR_CODES {
            errors.insert(code.into(), 1);
        }
    }

    /// What does not look like a command's name may be stray data or a password, and is not kept.
    pub fn count_unknown(&self, name: &[u8]) {
        let is_fit = |byte: &u8| byte.is_ascii_alphabetic() || b"._-|".contains(byte);
        let is_name = (1..=40).contains(&name.len()) && name.iter().all(is_fit);
        let name = if is_name { name.to_ascii_lowercase() } else { b"(other)".into() };
        self.unknown_commands.lock().add(&name, 1.0, |count| *count += 1);
    }

    pub fn reset(&self) {
        *self.unknown_commands.lock() = Ranking::new(MAX_UNKNOWN_COMMANDS);
        self.stats.iter().for_each(Counter::reset);
        for CommandCounters { calls, nanos, rejected, failed, latency } in &self.commands {
            let counters = [calls, nanos, rejected, failed];
            if counters.iter().fold(0, |any, counter| any | counter.total.load(Relaxed)) != 0 {
                counters.into_iter().for_each(Counter::reset);
                latency.reset();
            }
        }
        self.errors.lock().clear();
        self.rates.lock().clear();
    }
}
