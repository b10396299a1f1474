//! One order for all shards, in which no loop waits for another.
//!
//! A loop splits a batch into one part for each shard, puts the parts in the shards' [inboxes](Inboxes), and appends
//! one word to the shared log. The word's place is the batch's *ticket*. Every shard follows the log with a [`Cursor`]
//! of its own, and so runs its parts in ticket order. A part never waits for anything.
//!
//! A *joint step* needs its shards all at once. It locks them, *then* reads the log to its end, and advances each of
//! them exactly that far. No shard can have been further on, so they now stand at one instant. If one is not free, the
//! step is published as a [`Barrier`] instead, at which its shards stop until it has run.
//!
//! Time is part of the order. The clock moves only by an entry in the log, so no shard expires a key at a time that a
//! batch still to come has not reached.

mod inboxes;
mod lock;
mod log;

pub use inboxes::{Barrier, Group, Inboxes, Progress, Taken, Work};
pub use lock::Wanted;
pub use log::{Cursor, Entry};
