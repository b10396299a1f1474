//! What a simulator learns from inside the engine. Only builds with debug assertions report it.

use store::{Db, UnixMillis};

/// A point of the order. What is reported at one point happens in the order of the reports.
#[derive(Clone, Copy, Debug)]
pub struct Position {
    /// The last batch that was published before it, or the one that it is part of.
    pub ticket: u64,
    /// Its place within that batch, or [`Self::AFTER`].
    pub rank: u32,
    pub now: UnixMillis,
}

impl Position {
    pub const AFTER: u32 = u32::MAX;
}

pub enum Moment<'a> {
    /// This loop holds no lock but its leases, so another may run.
    Pause,
    /// A client's request runs, counting from 0. One that has blocked or lacked memory runs again.
    Run { client: u64, request: u64, at: Position },
    /// That request and the client's later ones have had no effect so far, and will run again.
    Undo { client: u64, request: u64 },
    /// A key is removed that no command has come upon.
    Lapse { db: Db, key: &'a [u8], is_evicted: bool, at: Position },
}
