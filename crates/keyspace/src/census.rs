//! Has all shards count their keys by prefix, in the background, for those who wait for the result.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use insight::{Census, Insight, Prefixes};
use parking_lot::Mutex;
use services::{Env, Services, ShardId};

use crate::shard::Shard;
use crate::shards::Shards;

/// A count stays good for this long for each key of a shard: about 200 times what making it took.
const LIFE_PER_KEY: Duration = Duration::from_micros(12);
const LONGEST_LIFE: Duration = Duration::from_secs(15);
/// Fewer keys than this are counted afresh after any change. More are if their totals move by this share.
const FEW_KEYS: usize = 20_000;
const NOTABLE_SHARE: usize = 50;

type Waiter = Box<dyn FnOnce(&Prefixes) + Send>;

/// What the keys were like when a count began.
#[derive(Clone, Copy)]
struct Occasion {
    uptime: Duration,
    settings_version: u64,
    changes: u64,
    /// Keys, keys with a TTL, and bytes.
    totals: [usize; 3],
}

impl Occasion {
    fn now(shards: &Shards, services: &Services) -> Self {
        let expiring = shards.sum(|report| report.databases.iter().map(|(_, db)| db.expiring).sum::<usize>());
        Self {
            uptime: services.host.uptime(),
            settings_version: services.settings_version(),
            changes: shards.changes(),
            totals: [shards.sum(|report| report.keys), expiring, shards.sum(|report| report.dataset())],
        }
    }

    fn life(&self, shards: usize) -> Duration {
        (LIFE_PER_KEY * (self.totals[0] / shards).try_into().unwrap_or(u32::MAX)).min(LONGEST_LIFE)
    }

    fn is_unchanged(&self, now: &Self) -> bool {
        (self.settings_version, self.changes, self.totals) == (now.settings_version, now.changes, now.totals)
    }

    fn still_holds(&self, now: &Self, shards: usize) -> bool {
        let [keys, _, bytes] = self.totals;
        let mut totals = self.totals.into_iter().zip(now.totals).zip([keys, keys, bytes]);
        let is_alike = totals.all(|((then, now), whole)| then.abs_diff(now) <= whole / NOTABLE_SHARE);
        let is_recent = keys >= FEW_KEYS && now.uptime < self.uptime + self.life(shards);
        self.is_unchanged(now) || (is_recent && is_alike && self.settings_version == now.settings_version)
    }
}

struct Round {
    occasion: Occasion,
    gathered: Prefixes,
    shards_left: usize,
    waiters: Vec<Waiter>,
}

#[derive(Default)]
struct State {
    last: Option<(Occasion, Arc<Prefixes>)>,
    round: Option<Round>,
}

pub struct Censuses {
    state: Mutex<State>,
    is_wanted: Box<[AtomicBool]>,
    insight: Arc<Insight>,
}

impl Censuses {
    pub(crate) fn new(shards: usize, insight: Arc<Insight>) -> Self {
        Self { state: Mutex::default(), is_wanted: (0..shards).map(|_| false.into()).collect(), insight }
    }

    fn with_traffic(&self, counted: &Prefixes) -> Prefixes {
        let mut all = counted.clone();
        self.insight.add_traffic_to(&mut all);
        all
    }

    /// The last count, however old, with the traffic up to now.
    pub fn latest(&self) -> Option<Prefixes> {
        let counted = self.state.lock().last.as_ref()?.1.clone();
        Some(self.with_traffic(&counted))
    }

    /// The same, if it is still good.
    pub fn current(&self, shards: &Shards, services: &Services) -> Option<Prefixes> {
        let (now, then) = (Occasion::now(shards, services), self.state.lock().last.as_ref()?.0);
        then.still_holds(&now, self.is_wanted.len()).then(|| self.latest())?
    }

    /// Has `waiter` called with the result of the count that is under way, or else of a new one.
    pub fn request(&self, shards: &Shards, env: &Env, waiter: Option<Waiter>) {
        let (occasion, mut state) = (Occasion::now(shards, env.services), self.state.lock());
        let round = state.round.get_or_insert_with(|| {
            self.is_wanted.iter().for_each(|is_wanted| is_wanted.store(true, Relaxed));
            let gathered = Prefixes::for_merging(&env.settings.metrics_prefixes);
            Round { occasion, gathered, shards_left: self.is_wanted.len(), waiters: Vec::new() }
        });
        round.waiters.extend(waiter);
        drop(state);
        env.services.ring_all();
    }

    /// Begins a count if the last has lived out its time.
    pub fn keep_fresh(&self, shards: &Shards, env: &Env) {
        let (now, last) = (Occasion::now(shards, env.services), self.state.lock().last.as_ref().map(|last| last.0));
        let life = |then: &Occasion| then.life(self.is_wanted.len()).max(Duration::from_secs(1));
        if last.is_none_or(|then| !then.is_unchanged(&now) && now.uptime >= then.uptime + life(&then)) {
            self.request(shards, env, None);
        }
    }

    #[inline]
    pub fn wants_step(&self, id: ShardId) -> bool {
        self.is_wanted[id.index()].load(Relaxed)
    }

    /// Returns false once the shard has done its part.
    pub fn step(&self, shard: &mut Shard, env: &Env) -> bool {
        if !self.wants_step(shard.id) {
            return false;
        }
        let begin = || Census::new(&mut shard.store, &env.settings.metrics_prefixes).into();
        if shard.census.get_or_insert_with(begin).advance(&shard.store) {
            return true;
        }
        let mut state = self.state.lock();
        self.is_wanted[shard.id.index()].store(false, Relaxed);
        if let Some((round, census)) = state.round.as_mut().zip(shard.census.take()) {
            round.gathered.merge(&census.prefixes);
            round.shards_left -= 1;
        }
        if let Some(Round { occasion, mut gathered, waiters, .. }) = state.round.take_if(|it| it.shards_left == 0) {
            gathered.drop_trifles();
            let result = self.with_traffic(&gathered);
            state.last = Some((occasion, gathered.into()));
            drop(state);
            waiters.into_iter().for_each(|waiter| waiter(&result));
        }
        false
    }
}
