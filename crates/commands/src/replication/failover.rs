//! FAILOVER. The primary holds its writes until a replica has them all, and then asks that one to change places.

use std::time::Duration;

use settings::Address;

use super::{Replication, State};

#[derive(Clone, Debug, Default)]
pub struct Failover {
    /// Otherwise the first replica that catches up takes over.
    pub to: Option<Address>,
    pub timeout: Option<Duration>,
    /// At the timeout it goes ahead, and does not give up.
    pub is_forced: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FailoverState {
    None,
    WaitingForSync,
    /// The server is a replica already, and has yet to hear that the other has taken over.
    InProgress,
}

impl FailoverState {
    /// In the words of INFO.
    pub fn name(self) -> &'static str {
        ["no-failover", "waiting-for-sync", "failover-in-progress"][self as usize]
    }
}

pub(super) struct Handover {
    pub state: FailoverState,
    request: Failover,
    /// An uptime.
    until: Option<Duration>,
}

impl Replication<'_> {
    pub fn is_failing_over(self) -> bool {
        self.roles.state.lock().handover.is_some()
    }

    /// Begins it, or says why not.
    pub fn fail_over(self, request: Failover) -> Result<(), &'static str> {
        let (mut state, uptime) = (self.roles.state.lock(), self.services.host.uptime());
        let replicas = self.services.replicas.look(|feed| feed.replicas(uptime));
        let target = request.to.as_ref().map(|to| replicas.iter().find(|replica| replica.address.is(to)));
        match target {
            _ if state.handover.is_some() => return Err("FAILOVER already in progress."),
            _ if state.link.is_some() => return Err("FAILOVER is not valid when server is a replica."),
            _ if replicas.is_empty() => return Err("FAILOVER requires connected replicas."),
            _ if request.is_forced && (request.timeout.is_none() || request.to.is_none()) => {
                return Err("FAILOVER with force option requires both a timeout and target HOST and IP.");
            }
            Some(None) => return Err("FAILOVER target HOST and PORT is not a replica."),
            Some(Some(replica)) if !replica.is_online => return Err("FAILOVER target replica is not online."),
            _ => {}
        }
        log::info!("Failing over: writes wait until a replica has caught up");
        let until = request.timeout.map(|timeout| uptime.saturating_add(timeout));
        state.handover = Some(Handover { state: FailoverState::WaitingForSync, request, until });
        self.update_hold(&state);
        Ok(())
    }

    pub fn abort_failover(self) -> Result<(), &'static str> {
        let (_applying, state) = (self.roles.applying.lock(), &mut *self.roles.state.lock());
        state.handover.as_ref().ok_or("No failover in progress.")?;
        self.give_up_failover(state, "it was aborted");
        Ok(())
    }

    pub(super) fn give_up_failover(self, state: &mut State, reason: &str) {
        if state.handover.take().is_some() {
            log::warn!("The failover is given up: {reason}");
            self.promote_locked(state);
            self.update_hold(state);
        }
    }

    pub(super) fn finish_failover(self, state: &mut State) {
        if state.handover.take().is_some() {
            log::info!("The failover is done");
            self.update_hold(state);
        }
    }

    /// While it waits the server is a primary, so nothing is being applied.
    pub(super) fn advance_failover(self, uptime: Duration) {
        let state = &mut *self.roles.state.lock();
        let Some(handover) = state.handover.as_mut().filter(|it| it.state == FailoverState::WaitingForSync) else {
            return;
        };
        if self.unsettled().is_some() {
            return;
        }
        let (Failover { to, is_forced, .. }, is_late) =
            (&handover.request, handover.until.is_some_and(|it| it <= uptime));
        let caught_up = self.with_feed(|feed| {
            let is_wanted = |address: &&Address| address.port != 0 && to.as_ref().is_none_or(|to| to.is(address));
            let found = feed.acked(feed.offset_to_await()).find(is_wanted).cloned();
            found.or_else(|| {
                feed.request_acks();
                None
            })
        });
        if let Some(successor) = caught_up.or(to.clone().filter(|_| is_late && *is_forced)) {
            handover.state = FailoverState::InProgress;
            self.follow_locked(state, successor);
        } else if is_late {
            self.give_up_failover(state, "no replica caught up in time");
        }
    }
}
