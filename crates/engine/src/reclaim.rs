//! Makes room: first from what is dead or wasted on any shard, and only then by evicting.

use keyspace::Victims;
use rand::RngExt;
use services::ShardId;
use services::error::{Cause, Error, Result};
use store::{KeyHash, Policy};

use crate::runner::Runner;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Progress {
    Made,
    /// The shards that could give memory are being used.
    Held,
    /// There is room enough, or no shard can give any.
    None,
}

/// Makes sure that a write may go ahead and take `wanted` bytes. It may let go of the leases.
#[inline]
pub fn make_room(runner: &mut Runner, wanted: usize, spared: &[KeyHash]) -> Result<()> {
    let room = runner.services().budget.room();
    if room >= 0 && room as usize >= wanted { Ok(()) } else { make_room_slowly(runner, wanted, spared) }
}

fn make_room_slowly(runner: &mut Runner, wanted: usize, spared: &[KeyHash]) -> Result<()> {
    let budget = &runner.services().budget;
    // What can never fit must not empty the cache on its way to being refused.
    if wanted > 0 && wanted > budget.allowed() {
        return Err(Error::OutOfMemory);
    }
    // Without eviction, nothing says that a debt will ever be paid.
    let may_owe = wanted == 0 && runner.settings().maxmemory_policy != Policy::NoEviction;
    let is_tolerable = || may_owe && budget.room() >= budget.least_room() / 2;
    // A barrier's shards cannot be had again at once, and room was made before it was set.
    if runner.is_at_barrier() && is_tolerable() {
        return Ok(());
    }
    loop {
        let progress = step(runner, wanted, spared, true);
        match progress {
            _ if budget.is_within_floor(wanted) && budget.room() >= wanted as isize => return Ok(()),
            Progress::Made if may_owe && budget.is_within_floor(0) => return Ok(()),
            Progress::Made => {}
            Progress::Held if is_tolerable() => return Ok(()),
            Progress::Held => return Err(Error::Deferred(Cause::Eviction)),
            Progress::None => return Err(Error::OutOfMemory),
        }
    }
}

/// About how many bytes eviction could free at most.
pub fn evictable_bytes(runner: &mut Runner) -> usize {
    runner.show_figures();
    let bytes = runner.engine.server.shards.iter().map(|cell| {
        let report = cell.report.lock();
        // The count is rounded down, by up to a sixty-fourth.
        let evictable = (cell.summary.evictable() * 65 / 64).min(report.keys);
        (report.usage.charged() as u128 * evictable as u128 / report.keys.max(1) as u128) as usize
    });
    bytes.sum()
}

/// One step towards `wanted` bytes of room. Unless it `is_urgent`, shards whose owners are awake are left to them.
pub fn step(runner: &mut Runner, wanted: usize, spared: &[KeyHash], is_urgent: bool) -> Progress {
    runner.show_figures();
    let (shards, services) = (&runner.engine.server.shards, runner.services());
    let Ok(missing @ 1..) = usize::try_from(wanted as isize - services.budget.room()) else { return Progress::None };
    if services.is_paused() {
        return Progress::Held;
    }
    let (bytes, mut outcome) = (missing.min(4 * services.budget.grain()) + services.budget.grain(), Progress::None);
    let mut reclaim_in = |runner: &mut Runner, id, victims| {
        if !((is_urgent || runner.is_unattended(id)) && runner.try_lease(&[id])) {
            outcome = Progress::Held;
            return Progress::Held;
        }
        let (leases, env) = runner.leased();
        let shard = leases.iter_mut().find(|shard| shard.id == id).expect("it is leased");
        let has_reclaimed = shard.reclaim(&env, bytes, victims);
        runner.finish_step();
        if has_reclaimed { Progress::Made } else { Progress::None }
    };
    for id in services.shard_ids() {
        if shards.cell(id).summary.has_waste(runner.env().now) {
            match reclaim_in(runner, id, Victims::None) {
                // No key is evicted for what is about to be freed.
                Progress::Held if !shards.cell(id).summary.has_garbage() => {}
                Progress::None => {}
                progress => return progress,
            }
        }
    }
    // Keys are spread evenly, so the shard with more of them has the older ones. Comparing bytes instead would empty a
    // shard that holds one large value.
    let evictable = |id: &ShardId| shards.cell(*id).summary.evictable();
    let other = ShardId(runner.rng.random_range(0..services.shard_count() as u16));
    // A thread that is no loop has no shard of its own.
    let own = if runner.home.index() < services.shard_count() {
        runner.home
    } else {
        ShardId(other.0.checked_sub(1).unwrap_or(services.shard_count() as u16 - 1))
    };
    let fuller = std::cmp::max_by_key(other, own, evictable);
    for id in std::iter::once(fuller).chain(services.shard_ids()).filter(|id| evictable(id) > 0) {
        // A shard that is held for long must not stop all writes, but one that is merely busy keeps its turn.
        let is_pressing = wanted > 0 || services.budget.room() < services.budget.least_room() / 4;
        match reclaim_in(runner, id, Victims::AnyBut(spared)) {
            Progress::Held if is_pressing => {}
            Progress::None => {}
            progress => return progress,
        }
    }
    outcome
}
