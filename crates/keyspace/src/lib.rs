//! The shards, and the one path by which commands reach their keys. It knows no command.

mod access;
mod blocked;
mod caller;
mod events;
mod key;
mod observers;
mod readers;
mod shard;
mod shard_report;
mod shards;
pub mod snapshots;
mod summary;
mod waiters;

pub use access::{Keyspace, Writer};
pub use blocked::Blocked;
pub use caller::Caller;
pub use events::Event;
pub use key::{Key, OwnedKey};
pub use observers::Watch;
pub use shard::{Lease, Shard, ShardStats};
pub use shard_report::ShardReport;
pub use shards::{ShardCell, Shards};
pub use waiters::{Timeout, Wait, Waiter, Waiters};
