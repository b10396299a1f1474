//! Which copy of a cache is its primary. There is no I/O and no clock here: a driver feeds a [`Node`] with the time,
//! messages and the store's replies, and carries out its [`Orders`].
//!
//! One [`Record`], changed only by compare-and-swap, names the primary and the standbys that are in sync.
//!
//! - A standby that answers a heartbeat promises not to serve as primary for [`PROMISE`].
//! - The primary serves only while it has a fresh promise from every standby on record. It strikes one that falls
//!   silent or behind. So a healthy cache does not need the store at all.
//! - A standby on record whose promise has run out writes itself in as primary. Of that write and a strike, only one
//!   can succeed.
//! - A promise to a process that is known to have ended binds nobody.
//! - A new primary dismisses its predecessor. That kills one which is frozen in its term, and so frees its clients.
//! - A primary with no standby on record renews the record, and stops serving before it lapses.
//! - Members are processes, not pods, so one that has just started is on no record.
//!
//! A write whose reply is lost may still take effect, at any later time. So the primary obeys every record that could
//! be the stored one, and a standby that has won waits out the promises that it has given since it tried.

mod message;
mod node;
mod orders;
mod primary;
mod record;
mod standby;
mod store;

use std::time::Duration;

pub use message::{Envelope, Message};
pub use node::{Node, Origin};
pub use orders::{Duty, Facts, Orders, Position};
pub use record::{Member, Record, RunId, Stored};
pub use store::{Reply, Request};

/// Between heartbeats.
const BEAT: Duration = Duration::from_millis(100);
pub const PROMISE: Duration = Duration::from_secs(1);
/// How long a record must stand unchanged, and its members be silent, before a process that is not on it takes over.
pub const LAPSE: Duration = Duration::from_secs(10);
/// Between a primary's writes to the store, and between a standby's reads.
const RENEWAL: Duration = Duration::from_secs(2);

/// The part of another's wait that can be relied on, since clocks run at different rates.
fn trusted(wait: Duration) -> Duration {
    wait * 9 / 10
}
