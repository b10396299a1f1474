//! What a node is told of its server, and what it tells its server.

use std::sync::Arc;

use crate::{Map, Member, Move, MoveId, Reign, Shortfall, Slots};

/// Numbers the times that a node has held slots.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Hold(pub(crate) u64);

/// The target's link, as the source sees it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Link {
    #[default]
    Absent,
    Behind,
    /// What it lacks would take it only a moment.
    Close,
    /// Nothing has changed the slots since that hold began, and the target and its standbys have all of them.
    Drained(Hold),
}

/// They must be no older than the last reply that the node was given.
#[derive(Clone, Debug, Default)]
pub struct Facts {
    pub member: Member,
    /// Set while it is its cache's primary.
    pub reign: Option<Reign>,
    /// Another copy may have taken over.
    pub is_fenced: bool,
    pub standbys: Vec<Member>,
    pub is_loading: bool,
    /// It is a replica of a server outside the cluster, so its data is not its own to move.
    pub follows_outsider: bool,
    /// The slots in which it has keys. Needed only until the map is founded.
    pub occupied: Slots,
    /// It is known to have no keys but in these slots.
    pub tidy_for: Option<Slots>,
    /// What its keys take, and the most that they may.
    pub bytes: u64,
    pub capacity: Option<u64>,
    /// Its policy evicts nothing.
    pub keeps_every_key: bool,
    /// How many clients it has sent elsewhere.
    pub redirections: u64,
    pub link: Option<(MoveId, Link)>,
    /// An import whose link has ended. It is not made again.
    pub ended_import: Option<MoveId>,
}

/// How the server must be from now on.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Orders {
    pub map: Arc<Map>,
    /// The map names this process as its cache's primary.
    pub is_primary: bool,
    /// It is about to, so commands wait.
    pub is_joining: bool,
    /// If set, the keys of all other slots must go: before an import begins, and whenever none is ordered.
    pub kept: Option<Slots>,
    pub import: Option<Move>,
    /// A link for any other move must be closed, before any key goes.
    pub export: Option<Move>,
    /// Commands for the slots of the export wait.
    pub hold: Option<Hold>,
    /// How many slots of the whole cluster have yet to move.
    pub slots_to_move: usize,
    /// Why the caches that are being removed cannot be emptied.
    pub shortfall: Option<Shortfall>,
    /// It was asked to leave, and has no slots to give away first.
    pub may_stop: bool,
}
