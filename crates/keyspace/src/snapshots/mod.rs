//! When snapshots begin, and what has become of them.
//!
//! A snapshot begins as a joint step, so it is one instant across all shards. Each loop then walks its own shard in
//! slices. The engine touches no file: the host takes each [`Save`] and drains it, and feeds a loader at start.

mod pipe;
mod save;
mod shutdown;
mod sieve;
mod status;

use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};
use pipe::{Capacity, Pipe};
use rdb::Summary;
use replication::{Format, Position};
pub use save::Save;
use services::clients::Client;
use services::error::{Error, Result};
use services::{Conditions, Env, Services};
use shutdown::Shutdown;
pub use shutdown::Stopping;
pub use status::{LoadProgress, Persistence};
use store::{DbStats, UnixMillis};

use crate::shard::Lease;

/// The schedule waits this long after a failure.
const RETRY_DELAY: Duration = Duration::from_secs(5);
/// What displaced small values may take while they wait for the disk, whatever the size of the cache.
const CAPACITY: std::ops::RangeInclusive<usize> = 1 << 20..=64 << 20;

/// Who a snapshot is for.
pub enum Purpose {
    Background,
    /// This client waits to hear how it went.
    Reply(Arc<Client>),
    /// The server stops if it succeeds, and this client hears if it does not.
    Shutdown(Arc<Client>),
    /// The replicas that wait for this kind.
    Sync(Format),
    /// The loops have served their last request.
    Last,
}

struct Running {
    purpose: Purpose,
    /// The uptime and the count of changes at its instant.
    began: Duration,
    changes: u64,
    /// Until the host takes it.
    summary: Option<Summary>,
}

#[derive(Default)]
struct State {
    status: Persistence,
    running: Option<Running>,
    /// To begin as soon as none is running.
    scheduled: Option<Purpose>,
    /// The uptimes at which a snapshot last succeeded and last ended, and the count of changes in the file.
    saved_at: Duration,
    ended_at: Duration,
    saved_changes: u64,
    shutdown: Shutdown,
}

/// Gives the source of each function library.
pub type Libraries = Box<dyn Fn() -> Vec<Vec<u8>> + Send + Sync>;

pub struct Snapshots {
    pub pipe: Arc<Pipe>,
    state: Mutex<State>,
    has_begun: Condvar,
    libraries: Libraries,
}

impl Snapshots {
    pub fn new(shards: usize, now: UnixMillis, host: Arc<dyn services::Host>, libraries: Libraries) -> Self {
        let state = State { status: Persistence { last_save: now, ..Persistence::default() }, ..State::default() };
        Self { pipe: Pipe::new(shards, host), state: Mutex::new(state), has_begun: Condvar::new(), libraries }
    }

    /// Every shard must be leased, and the journal flushed.
    pub fn begin(&self, shards: &mut [Lease], env: &Env, purpose: Purpose) -> Result<()> {
        let mut state = self.state.lock();
        state.ensure_idle()?;
        self.begin_locked(&mut state, shards, env, purpose);
        Ok(())
    }

    fn begin_locked(&self, state: &mut State, shards: &mut [Lease], env: &Env, purpose: Purpose) {
        let (services, mut summary) = (env.services, Summary::new(env.now));
        summary.libraries = (self.libraries)();
        let only = if let Purpose::Sync(Format { slot_move: Some(_), .. }) = purpose {
            // If that move is over, its importer is being dismissed.
            let export = services.cluster.as_ref().and_then(|cluster| cluster.view().export().cloned());
            Some(export.map(|it| it.slots).unwrap_or_default())
        } else {
            None
        };
        for shard in shards.iter() {
            for (db, stats) in shard.store.databases().map(|db| (db, shard.store.db_stats(db))) {
                let keys = only.as_ref().map_or(stats.keys, |slots| stats.keys.min(shard.count_in(slots)));
                summary.add(db, DbStats { keys, expiring: stats.expiring.min(keys), ..stats });
            }
        }
        let position = services.replicas.with_feed(&services.budget, |feed| match purpose {
            Purpose::Sync(format) => feed.begin_transfer(format, services.host.uptime()),
            _ => feed.position(),
        });
        if let (Purpose::Shutdown(_), Some(position)) = (&purpose, position) {
            state.shutdown.offset = position.offset;
        }
        summary.fields.extend(position.into_iter().flat_map(Position::fields));
        summary.is_for_valkey = matches!(purpose, Purpose::Sync(Format { is_for_valkey: true, .. }));
        state.status.saves += u64::from(!matches!(purpose, Purpose::Sync(_)));
        // Under a limit, the buffers must stay within what the budget lets pass without evicting.
        let capacity = match services.budget.limit() {
            0 => shards.iter().map(|shard| shard.store.usage().resident()).sum::<usize>() / 40,
            limit => limit / 200,
        };
        let encoded = capacity.clamp(*CAPACITY.start(), *CAPACITY.end());
        // Large values may keep half of what is free, and in a full cache a little that others must make room for.
        let frozen = (services.budget.room().max(0) as usize / 2).max(services.budget.limit() / 32);
        let capacity = Capacity { encoded, frozen };
        let changes = shards.iter().map(|shard| shard.observers.changes).sum();
        self.pipe.open(
            shards.iter_mut().map(|shard| &mut **shard),
            summary.version(),
            env.settings.maxmemory_policy,
            capacity,
            only,
        );
        state.running = Some(Running { purpose, began: services.host.uptime(), changes, summary: Some(summary) });

        self.has_begun.notify_all();
        services.ring_all();
    }

    pub fn is_idle(&self) -> bool {
        let state = self.state.lock();
        state.ensure_idle().is_ok() && state.scheduled.is_none()
    }

    /// Gives up the one that is running, if any.
    pub fn abandon(&self, reason: &str) {
        if self.state.lock().running.is_some() {
            self.pipe.abandon(reason);
        }
    }

    /// Has one begin soon, at an instant outside any transaction. One for SHUTDOWN takes the place of any other.
    pub fn schedule(&self, purpose: Purpose) -> Result<()> {
        let mut state = self.state.lock();
        let running = state.running.as_ref().map(|running| &running.purpose);
        if [running, state.scheduled.as_ref()].iter().any(|purpose| matches!(purpose, Some(Purpose::Shutdown(_)))) {
            return Err(Error::Message("Shutdown already in progress"));
        } else if matches!(purpose, Purpose::Shutdown(_)) && running.is_some() {
            self.pipe.abandon("SHUTDOWN takes a newer one");
        } else {
            state.ensure_idle()?;
        }
        state.scheduled = Some(purpose);
        Ok(())
    }

    /// Whether one should begin, given the count of changes. One loop asks `hz` times a second.
    pub fn is_due(&self, env: &Env, uptime: Duration, changes: u64) -> bool {
        let state = self.state.lock();
        let (age, changes) = (uptime.saturating_sub(state.saved_at), changes.saturating_sub(state.saved_changes));
        let may_retry = state.status.last_error.is_none() || uptime >= state.ended_at + RETRY_DELAY;
        let is_due = env.settings.save.iter().any(|point| age.as_secs() >= point.seconds && changes >= point.changes);
        state.running.is_none()
            && (state.scheduled.is_some() || (is_due && may_retry))
            && !env.services.conditions().intersects(Conditions::LOADING | Conditions::BUSY | Conditions::STOPPING)
    }

    /// Begins the one that is due, or the last. Every shard must be leased.
    pub fn begin_due(&self, shards: &mut [Lease], env: &Env) {
        let mut state = self.state.lock();
        if state.ensure_idle().is_ok() {
            state.shutdown.has_begun_last = state.shutdown.drained_loops == shards.len();
            let purpose = match state.shutdown.has_begun_last {
                true => Purpose::Last,
                false => state.scheduled.take().unwrap_or(Purpose::Background),
            };
            self.begin_locked(&mut state, shards, env, purpose);
        }
    }

    /// `changes` is their count since the start.
    pub fn status(&self, services: &Services, changes: u64) -> Persistence {
        let state = self.state.lock();
        Persistence {
            changes_since_save: changes.saturating_sub(state.saved_changes),
            current_duration: state.running.as_ref().map(|running| services.host.uptime() - running.began),
            buffered: self.pipe.queued() + self.pipe.kept(),
            is_loading: services.conditions().contains(Conditions::LOADING),
            ..state.status.clone()
        }
    }

    pub fn note_load(&self, change: impl FnOnce(&mut LoadProgress)) {
        change(&mut self.state.lock().status.load);
    }
}

impl State {
    fn ensure_idle(&self) -> Result<()> {
        match self.running {
            Some(_) => Err(Error::Message("Background save already in progress")),
            None if self.shutdown.is_over => Err(Error::Message("Shutdown already in progress")),
            None => Ok(()),
        }
    }
}
