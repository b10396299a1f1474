//! The shards, and the one path by which commands reach their keys. It knows no command.

mod access;
mod blocked;
mod caller;
mod census;
mod effects;
mod events;
mod gauges;
mod journal;
mod key;
mod observers;
pub mod order;
mod own_deadlines;
mod readers;
mod shard;
mod shard_report;
mod shard_set;
mod shards;
mod sizes;
mod slots;
pub mod snapshots;
mod summary;
mod waiters;

use services::sync;

pub use access::{Keyspace, Writer};
pub use blocked::Blocked;
pub use caller::Caller;
pub use effects::EffectLog;
pub use events::Event;
pub use journal::Journal;
pub use key::{Key, OwnedKey};
pub use observers::Watch;
pub use shard::{Due, Lease, Shard, ShardStats, Victims, eviction_settings};
pub use shard_report::ShardReport;
pub use shard_set::ShardSet;
pub use shards::{ShardCell, Shards};
pub use waiters::{Claim, Timeout, Wait, Waiter, WaiterState, Waiters};
