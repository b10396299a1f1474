//! The controls for whoever runs the link to the primary.

use std::time::Duration;

use keyspace::Keyspace;
use parking_lot::MutexGuard;
use replication::{Position, ReplicationId};
use services::Conditions;
use services::replicas::Role;
use settings::Address;

use super::{FailoverState, Halt, LinkState, LinkStatus, Replication, State};

/// The task of following one primary, for as long as [`Replication::is_current`] says.
#[derive(Clone, Debug)]
pub struct Assignment {
    pub primary: Address,
    /// The primary is still a replica of this server, and is to be asked to take over.
    pub is_failover: bool,
    term: u64,
}

impl<'s> Replication<'s> {
    /// The primary to connect to, if there is one within `patience`.
    pub fn assignment(self, patience: Duration) -> Option<Assignment> {
        let is_idle = |state: &mut State| {
            state.link.is_none()
                || self.unsettled().is_some()
                || self.services.conditions().contains(Conditions::LOADING)
        };
        let mut state = self.roles.state.lock();
        if !patience.is_zero() {
            self.roles.has_changed.wait_while_for(&mut state, |state| is_idle(state) && !self.is_stopping(), patience);
        }
        let primary = (!is_idle(&mut state)).then(|| state.link.as_ref()).flatten()?.primary.clone();
        let is_failover = state.handover.as_ref().is_some_and(|it| it.state == FailoverState::InProgress);
        Some(Assignment { primary, is_failover, term: state.term })
    }

    /// Waits up to `patience` for the assignment to end, or for the server to stop.
    pub fn rest(self, assignment: &Assignment, patience: Duration) {
        let goes_on = |state: &mut State| state.term == assignment.term && !self.is_stopping();
        self.roles.has_changed.wait_while_for(&mut self.roles.state.lock(), goes_on, patience);
    }

    /// Has those who wait look again, since a load has ended or the server is stopping.
    pub fn wake_link(self) {
        let _state = self.roles.state.lock();
        self.roles.has_changed.notify_all();
    }

    pub fn is_stopping(self) -> bool {
        self.services.conditions().contains(Conditions::STOPPING)
    }

    pub fn is_current(self, assignment: &Assignment) -> bool {
        self.roles.state.lock().term == assignment.term && !self.is_stopping()
    }

    /// Keeps the assignment from ending, unless it has.
    pub fn begin_applying(self, assignment: &Assignment) -> Option<MutexGuard<'s, ()>> {
        Some(self.roles.applying.lock()).filter(|_| self.is_current(assignment))
    }

    /// Returns false if the assignment has ended.
    fn update(self, assignment: &Assignment, change: impl FnOnce(&mut State)) -> bool {
        let (_applying, state) = (self.roles.applying.lock(), &mut *self.roles.state.lock());
        let is_current = state.term == assignment.term;
        if is_current {
            change(state);
        }
        is_current
    }

    pub fn note_link(self, assignment: &Assignment, change: impl FnOnce(&mut LinkStatus)) {
        let state = &mut *self.roles.state.lock();
        state.link.as_mut().filter(|_| state.term == assignment.term).map(change);
    }

    /// The primary has accepted PSYNC.
    pub fn note_accepted(self, assignment: &Assignment) {
        self.update(assignment, |state| self.finish_failover(state));
    }

    /// Makes way for a snapshot, or drops the part of one that has come. Every shard must be leased. Returns false, and
    /// does nothing, if the data is whole and no longer the primary's to replace.
    pub fn clear(self, assignment: Option<&Assignment>, keys: &mut Keyspace) -> bool {
        let state = &mut *self.roles.state.lock();
        let may_clear = assignment.is_none_or(|assignment| assignment.term == state.term);
        if may_clear {
            self.services.set_condition(Conditions::LOADING, true);
            self.discard(state, keys);
        }
        may_clear
    }

    /// The stream follows: after a snapshot that has left the data at `loaded`, or where it broke off. Returns false if
    /// the assignment has ended.
    pub fn note_connected(self, assignment: &Assignment, loaded: Option<Position>, id: Option<ReplicationId>) -> bool {
        self.update(assignment, |state| {
            self.with_feed(|feed| {
                loaded.into_iter().for_each(|position| feed.restart_at(position));
                id.into_iter().for_each(|id| feed.rename(id));
            });
            let link = state.link.as_mut().expect("an assignment has a link");
            (link.state, link.has_synced, link.error, link.is_halted) = (LinkState::Connected, true, None, false);
            link.heard_at = self.services.host.uptime();
            self.services.replicas.change_role(Role::empty(), Role::STALE);
        })
    }

    pub fn note_broken(self, assignment: &Assignment, error: String, halt: Option<&Halt>) {
        let has_diverged = halt.is_some_and(|halt| halt.has_diverged);
        self.update(assignment, |state| {
            if has_diverged {
                self.with_feed(|feed| feed.forget(state.new_id()));
            }
            let link = state.link.as_mut().expect("an assignment has a link");
            if link.error.as_ref() != Some(&error) {
                log::warn!("The link to the primary {} is down: {error}", link.primary);
            }
            if std::mem::replace(&mut link.state, LinkState::Connect) == LinkState::Connected {
                link.down_since = Some(self.services.host.uptime());
            }
            link.error = Some(error.clone());
            link.is_halted |= halt.is_some();
            link.has_synced &= !has_diverged;
            self.services.replicas.change_role(Role::STALE, Role::empty());
            self.give_up_failover(state, &error);
        });
    }

    /// The file that was loaded at the start holds the data of `position`.
    pub fn resume_history(self, position: Position) {
        let state = &mut *self.roles.state.lock();
        self.with_feed(|feed| feed.restart_at(position));
        if state.link.is_none() {
            self.lead(state);
        }
    }
}
