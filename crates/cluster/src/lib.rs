//! Which cache of a cluster owns which hash slots. There is no I/O and no clock here: a driver feeds a [`Node`] with the
//! time, [`Facts`] and the store's replies, and carries out its [`Orders`].
//!
//! One [`Map`], changed only by compare-and-swap, names each cache's primary, its slots, and the moves under way.
//!
//! - A process serves only once the map names it as its cache's primary. The write that does so also cancels that
//!   cache's moves, so whatever its predecessor had set out to write can no longer succeed.
//! - A cache with more than its share offers a move to one with less. The target follows the source like a replica.
//! - When the target has nearly caught up, the source holds the commands for those slots, waits until the target has
//!   everything, and writes it in as their owner. That one write is the move.
//! - Until it has sent that write the source can resume by itself. Afterwards it must learn what became of it.
//! - Either end cancels a move by a write, so the target drops its copy only once it can never become the owner.
//! - A cache that is being removed offers nothing until the others have said that they have room for all of it, or its
//!   process has been told to end.
//!
//! So slots leave a cache only by its own write. The one exception is a cache that is being removed and has gone silent.

mod balance;
mod export;
mod hash_slot;
mod map;
mod node;
mod orders;
mod room;
mod slots;
mod store;

pub use balance::{Goal, GoalError};
pub use hash_slot::HashSlot;
pub use map::{Cache, CacheId, Map, Member, Move, MoveId, Reign};
pub use node::{Node, SILENCE};
pub use orders::{Facts, Hold, Link, Orders};
pub use room::{Load, Shortfall};
pub use slots::{Slots, SlotsError};
pub use store::{Reply, Request, Stored};
