//! One shard's data: the keys of every database, their values and deadlines, and what they cost in memory.
//!
//! Nothing here knows of sockets, threads, clocks or the wire protocol. Time and random seeds are passed in.

mod arena;
mod entries;
mod eras;
mod eviction;
mod forecast;
mod frozen;
mod hash;
mod layout;
mod maintenance;
pub mod pages;
mod policy;
mod prefetch;
mod shared;
mod slot;
mod snapshot;
mod store;
mod table;
mod tally;
mod time;
pub mod types;
mod value;

pub use entries::Entry;
pub use eviction::{Access, EvictionSettings, Miniature, Row, frequency_gain, push_frugally};
pub use frozen::{Frozen, OldValues, Pacer};
pub use hash::{KeyHash, KeyHasher};
pub use policy::Policy;
pub use prefetch::PREFETCHED;
pub use slot::Slot;
pub use snapshot::{History, Recorder, Saved};
pub use store::{Db, DbStats, Found, Location, Store, TABLE_SHARE, Usage};
pub use table::Cursor;
pub use tally::Tally;
pub use time::{Deadline, UnixMillis};
pub use value::{Kind, MAX_PACKED, MIN_MAPPED, Object, Payload, Record, Value, allocation_size};
