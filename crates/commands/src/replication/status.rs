//! What INFO, ROLE and the metrics show of replication.

use std::time::Duration;

use replication::{Memory, ReplicaStatus, ReplicationId, Syncs};
use settings::Address;

use super::{FailoverState, Replication};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LinkState {
    /// It is down, and will be tried again.
    Connect,
    Connecting,
    /// A snapshot is on its way.
    Sync,
    Connected,
}

impl LinkState {
    /// In the words of ROLE.
    pub fn name(self) -> &'static str {
        ["connect", "connecting", "sync", "connected"][self as usize]
    }
}

/// A replica's link to its primary. Times are uptimes.
#[derive(Clone, Debug)]
pub struct LinkStatus {
    pub primary: Address,
    pub state: LinkState,
    /// The server holds a whole copy, though perhaps an old one.
    pub has_synced: bool,
    /// Why the link last broke, until it works again.
    pub error: Option<String>,
    /// That was because of what the primary sent, so trying again may not help.
    pub is_halted: bool,
    pub heard_at: Duration,
    /// `None` if it has never been up.
    pub down_since: Option<Duration>,
}

impl LinkStatus {
    pub(super) fn new(primary: Address) -> Self {
        Self {
            primary,
            state: LinkState::Connect,
            has_synced: false,
            error: None,
            is_halted: false,
            heard_at: Duration::ZERO,
            down_since: None,
        }
    }
}

#[derive(Clone, Debug)]
pub struct Status {
    pub id: ReplicationId,
    /// The id before, and the offset up to which it holds.
    pub previous: Option<(ReplicationId, u64)>,
    /// The end of the stream, all of which has been applied here.
    pub offset: u64,
    /// A replica that has acknowledged this has every change in the stream. It can be a GETACK short of `offset`.
    pub offset_to_await: u64,
    /// The offset at which the backlog begins, if there is one.
    pub first_offset: Option<u64>,
    pub backlog_size: usize,
    pub memory: Memory,
    pub syncs: Syncs,
    /// `None` on a primary.
    pub link: Option<LinkStatus>,
    pub replicas: Vec<ReplicaStatus>,
    pub failover: FailoverState,
    /// All that was asked of the controls has taken full effect.
    pub is_settled: bool,
    /// Writes are held, and all earlier ones are in the stream.
    pub is_quiet: bool,
}

impl Replication<'_> {
    pub fn status(self) -> Status {
        let (state, uptime) = (self.roles.state.lock(), self.services.host.uptime());
        let is_settled = self.unsettled().is_none();
        self.services.replicas.look(|feed| Status {
            id: feed.history().id,
            previous: feed.history().previous,
            offset: feed.offset(),
            offset_to_await: feed.offset_to_await(),
            first_offset: feed.position().map(|_| feed.first_offset()),
            backlog_size: feed.limits.backlog,
            memory: feed.memory(),
            syncs: feed.syncs,
            link: state.link.clone(),
            replicas: feed.replicas(uptime),
            failover: state.handover.as_ref().map_or(FailoverState::None, |handover| handover.state),
            is_settled,
            is_quiet: is_settled && (state.holds_writes || state.handover.is_some()),
        })
    }

    /// Why a replica should get no clients.
    pub(crate) fn unready_reason(self) -> Option<&'static str> {
        let state = self.roles.state.lock();
        match state.link.as_ref()? {
            link if link.is_halted => Some("it cannot apply what its primary sends"),
            link if !link.has_synced => Some("not yet in sync with its primary"),
            link if link.state == LinkState::Connected || self.services.settings().replica_serve_stale_data => None,
            _ => Some("the link to its primary is down"),
        }
    }
}
