//! The last snapshot. It begins once every loop has served its last request, so it holds every acknowledged write.
//!
//! By then it is too late to go on serving if the disk fails. So SHUTDOWN first saves while the server still runs, and
//! that snapshot is the last one unless something changes after it.

use replication::Feed;
use services::{Conditions, Env};

use super::{Purpose, Running, Snapshots};

#[derive(Default)]
pub struct Shutdown {
    /// What SHUTDOWN said about saving. Otherwise the schedule decides.
    pub saves: Option<bool>,
    /// SHUTDOWN's own snapshot succeeded.
    pub has_saved: bool,
    /// How far the replication stream was at its instant.
    pub offset: u64,
    /// No more snapshots will be taken.
    pub is_over: bool,
    pub drained_loops: usize,
    pub has_begun_last: bool,
}

/// What a loop that has served its last request does next.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stopping {
    /// It is rung when that may have changed.
    Wait,
    BeginLastSnapshot,
    End,
}

impl Snapshots {
    /// A stopping loop has served its last request.
    pub fn note_drained(&self) {
        self.state.lock().shutdown.drained_loops += 1;
    }

    /// `changes` is their count since the start.
    pub fn next_step_of_stopping(&self, env: &Env, changes: u64) -> Stopping {
        let (services, mut state) = (env.services, self.state.lock());
        let shutdown = &state.shutdown;
        // A file that is only partly loaded must not be replaced by that part.
        let saves = shutdown.saves.unwrap_or(!env.settings.save.is_empty())
            && !services.conditions().contains(Conditions::LOADING);
        if shutdown.is_over || (saves && shutdown.drained_loops < services.shard_count()) {
            return if shutdown.is_over { Stopping::End } else { Stopping::Wait };
        }
        // Replicas that are past the file's place in the stream could not resume after a restart.
        let has_streamed = services.replicas.is_logging() && services.replicas.look(Feed::offset) != shutdown.offset;
        let is_saved =
            shutdown.has_begun_last || (shutdown.has_saved && changes == state.saved_changes && !has_streamed);
        match &state.running {
            Some(Running { purpose: Purpose::Last, .. }) => {}
            Some(_) if saves => self.pipe.abandon("the shutdown takes a newer one"),
            None if saves && !is_saved => return Stopping::BeginLastSnapshot,
            _ => {
                state.shutdown.is_over = true;
                self.pipe.shut();
                self.has_begun.notify_all();
                services.ring_all();
            }
        }
        if state.shutdown.is_over { Stopping::End } else { Stopping::Wait }
    }

    /// Whether SHUTDOWN's snapshot has begun, so that any addition to the replication stream would call for another.
    pub fn is_stream_final(&self) -> bool {
        let state = self.state.lock();
        state.shutdown.has_saved || matches!(state.running, Some(Running { purpose: Purpose::Shutdown(_), .. }))
    }

    /// Overrides the schedule's say in whether the server saves as it stops.
    pub fn set_saves_at_shutdown(&self, saves: bool) {
        self.state.lock().shutdown.saves = Some(saves);
    }

    /// Why the server has stopped without the snapshot that it should have left, if it has.
    pub fn last_save_error(&self) -> Option<String> {
        let state = self.state.lock();
        state.status.last_error.clone().filter(|_| state.shutdown.has_begun_last)
    }
}
