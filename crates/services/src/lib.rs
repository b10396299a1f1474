//! What all loops share besides the keys. `docs/architecture.md` is the map.
//!
//! Each service is handed what it needs. Only [`Services`] knows them all, and none of them knows it.

pub mod budget;
pub mod clients;
pub mod cluster;
pub mod diagnostics;
mod env;
pub mod error;
mod fan_out;
pub mod glob;
mod host;
pub mod loops;
mod moment;
pub mod outbox;
pub mod pubsub;
pub mod replicas;
mod services;
pub mod spec;
pub mod stats;
pub mod sync;
pub mod tracking;
pub mod users;
pub mod words;

pub use env::{Env, Local};
pub use host::{Collation, Flow, Host, Peer, Poller, ProcessMemory, ProcessUsage, Readiness, ShardId, Stream, Token};
pub use moment::{Moment, Position};
pub use services::{Conditions, REDIS_VERSION, Services, VERSION};

/// A map that clients choose the keys of. Its order does not depend on its random seed, so runs can be replayed.
pub type Map<K, V> = indexmap::IndexMap<K, V, ahash::RandomState>;
