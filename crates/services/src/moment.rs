//! What a simulator learns from inside the engine. Only builds with debug assertions report it.

use store::{Db, UnixMillis};

/// A point of the order. What is reported at one point happens in the order of the reports.
#[derive(Clone, Copy, Debug)]
pub struct Position {
    /// The last batch that was published before it, or the one that it is part of.
    pub ticket: u64,
    pub is_joint: bool,
    pub now: UnixMillis,
}

impl Position {
    pub fn within(ticket: u64, now: UnixMillis) -> Self {
        Self { ticket, is_joint: false, now }
    }

    pub fn after(ticket: u64, now: UnixMillis) -> Self {
        Self { ticket, is_joint: true, now }
    }
}

pub enum Moment<'a> {
    /// This loop holds no lock but its leases, so another may run.
    Pause,
    /// The same, and this loop is about to wait for a shard.
    Wait { is_taken: &'a dyn Fn() -> bool },
    /// A client's next request is taken up. One that CLIENT PAUSE puts off is taken up again.
    Request { client: u64 },
    /// That request runs. One that has blocked runs again when it is served.
    Run { client: u64, at: Position },
    /// A key is removed that no command has come upon.
    Lapse { db: Db, key: &'a [u8], is_evicted: bool, at: Position },
}
