//! What a node is told of its server, and what it tells its server.

use std::net::IpAddr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::RunId;

/// A place in a replication stream. Offsets compare only within one history.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Position {
    pub history: u64,
    pub offset: u64,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Facts {
    /// None while the data is half copied.
    pub position: Option<Position>,
    /// The server has carried out [`Duty::Lead`].
    pub is_promoted: bool,
    /// Writes are held, and the position is final.
    pub is_quiet: bool,
    /// The most bytes that this copy can hold.
    pub capacity: Option<u64>,
    /// A process that has surely ended. All that it had sent here is applied.
    pub ended: Option<RunId>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Duty {
    /// Leave the data and any link as they are.
    #[default]
    Wait,
    Follow(IpAddr),
    Lead {
        /// If not, the data is known to be behind, and must be dropped first.
        keeps_data: bool,
    },
}

/// How the server must be from now on.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Orders {
    pub duty: Duty,
    /// It must not answer as a primary from this time on.
    pub serves_until: Duration,
    /// A dismissal with this epoch must kill the process, even while it is frozen.
    pub dismissible: Option<u32>,
    pub holds_writes: bool,
    /// WAIT confirms a write only if there are such replicas, and all have it.
    pub required: Vec<IpAddr>,
    /// The least that any of its standbys can hold.
    pub capacity: Option<u64>,
    /// It serves as the primary, or is a standby in sync.
    pub is_ready: bool,
    /// Another copy that serves as the primary now.
    pub primary: Option<IpAddr>,
    /// It was asked to leave, and the cache no longer needs it.
    pub may_stop: bool,
}
