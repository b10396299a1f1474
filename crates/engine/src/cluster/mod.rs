//! What the host needs to keep this server in a cluster. All of it is for threads that are no loops.

mod export;
mod import;

use std::time::Duration;

use ::cluster::Slots;
pub use export::Export;
pub use import::Import;
use keyspace::{EffectLog, Shard};
use services::cluster::{Cluster, View};
use services::{Conditions, Env, ShardId};
use store::{Cursor, Db};

use crate::engine::Engine;
use crate::link::runner_for;
use crate::runner::Runner;

const NAP: Duration = Duration::from_micros(200);
/// What is logged in bulk runs no further ahead of the standbys' backlog than this.
const MOST_LAG: usize = 4 << 20;
/// How many groups of keys are searched for strays under one lease.
const GROUPS_PER_LEASE: usize = 64;

#[derive(Clone, Copy)]
pub struct Membership<'e> {
    engine: &'e Engine,
    pub shared: &'e Cluster,
}

impl Engine {
    /// `None` outside cluster mode.
    pub fn membership(&self) -> Option<Membership<'_>> {
        self.services().cluster.as_deref().map(|shared| Membership { engine: self, shared })
    }
}

impl Membership<'_> {
    /// Serves by this view from now on. Once replication has settled, nothing that the last one admitted is left.
    pub fn install(self, view: View) {
        let (services, old) = (self.engine.services(), self.shared.view());
        if *old == view {
            return;
        }
        let export = view.export().map(|it| it.id.0);
        let must_settle = old.unsettled != view.unsettled || old.slots() != view.slots();
        self.shared.install(view);
        services.replicas.with_feed(&services.budget, |feed| feed.dismiss_importers_but(export));
        if must_settle {
            self.engine.replication().request_settling();
        }
    }

    pub fn is_loading(self) -> bool {
        self.engine.services().conditions().contains(Conditions::LOADING)
    }

    /// Whether another copy may have taken over.
    pub fn is_fenced(self) -> bool {
        self.engine.services().replicas.is_gate_shut(|| self.engine.uptime())
    }

    /// What the keys take, and the most that they may.
    pub fn fill(self) -> (u64, Option<u64>) {
        let (bytes, budget) = (self.engine.server.shards.sum(|it| it.usage.charged()), &self.engine.services().budget);
        (bytes as u64, (budget.limit() > 0).then(|| budget.allowed() as u64))
    }

    /// The slots that have keys here.
    pub fn occupied(self) -> Slots {
        let (mut runner, mut occupied) = (runner_for(self.engine), Slots::default());
        for id in self.engine.shard_ids().filter(|&id| self.engine.server.shards.cell(id).report.lock().keys > 0) {
            let here = visit(&mut runner, id, |shard, _| Slots::select(|slot| shard.slot_counts()[slot.index()] > 0));
            occupied = &occupied | &here;
        }
        occupied
    }

    /// Removes the keys of all other slots, for as long as that `is_wanted`. Returns how many, if it got to the end.
    pub fn keep_only(self, kept: &Slots, is_wanted: impl Fn() -> bool) -> Option<usize> {
        let (mut runner, replication) = (runner_for(self.engine), self.engine.replication());
        let is_wanted = || is_wanted() && !replication.is_stopping() && !self.engine.services().replicas.is_replica();
        let count = |shard: &mut Shard, _: &Env| shard.store.len() - shard.count_in(kept);
        let mut strays: Vec<_> = self.engine.shard_ids().map(|id| visit(&mut runner, id, count)).collect();
        let (total, start) = (strays.iter().sum(), Some(Cursor::from_bits(0)));
        // The shards take turns, so that each is free most of the time.
        let mut cursors: Vec<_> = strays.iter().map(|&count| start.filter(|_| count > 0)).collect();
        while cursors.iter().any(Option::is_some) {
            self.shared.progress.lock().stray_keys = strays.iter().sum();
            for (id, (cursor, strays)) in self.engine.shard_ids().zip(cursors.iter_mut().zip(&mut strays)) {
                let Some(from) = *cursor else { continue };
                await_standbys(self.engine, is_wanted);
                let (removed, next) = visit(&mut runner, id, |shard, env| {
                    is_wanted().then(|| shard.remove_strays(env, kept, from, GROUPS_PER_LEASE))
                })?;
                (*strays, *cursor) = (strays.saturating_sub(removed), next);
            }
        }
        self.shared.progress.lock().stray_keys = 0;
        Some(total)
    }
}

/// Gives way to the loops, whose barriers would otherwise find the shard taken again and again.
pub(crate) fn visit<T>(runner: &mut Runner, id: ShardId, work: impl FnOnce(&mut Shard, &Env) -> T) -> T {
    runner.tick();
    while !runner.try_lease(&[id]) {
        runner.services().host.sleep(NAP / 4);
    }
    let (shards, env) = runner.leased();
    let outcome = work(&mut shards[0], &env);
    runner.finish_step();
    runner.release();
    outcome
}

/// Adds a library of another cache, unless there is one of that name or with any of its functions.
pub(crate) fn adopt_library(engine: &Engine, source: &[u8]) -> services::error::Result<()> {
    let mut runner = runner_for(engine);
    while !runner.insist_on_everything() {}
    let outcome = commands::load_library(&engine.server, source);
    if let (Ok(()), Some(log)) = (&outcome, EffectLog::open(&runner.env(), Db(0))) {
        log.begin().words([b"FUNCTION", &b"LOAD"[..], source]);
    }
    runner.release();
    outcome.or_else(|error| if error.to_string().contains("already exists") { Ok(()) } else { Err(error) })
}

/// Keeps changes in bulk from running away from the standbys, or from a snapshot.
fn await_standbys(engine: &Engine, is_wanted: impl Fn() -> bool) {
    let services = engine.services();
    let is_behind = || {
        let most = MOST_LAG.min(services.budget.most_lag() / 4);
        engine.server.snapshots.pipe.is_full()
            || services.is_paused()
            || (services.replicas.is_logging() && services.replicas.look(|feed| feed.is_any_behind_by(most)))
    };
    while is_behind() && is_wanted() {
        services.host.sleep(NAP);
    }
}
