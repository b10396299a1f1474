//! One process's part in keeping the map.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use crate::export::{Export, Verdict};
use crate::store::Store;
use crate::{
    Cache, CacheId, Facts, Goal, Hold, Link, Load, Map, Move, MoveId, Orders, Reign, Reply, Request, Shortfall, Slots,
    Stored,
};

/// A cache that is being removed writes this often, to show that it is alive.
const BEAT: Duration = Duration::from_secs(5);
/// When it has not for this long, another takes its slots without their keys.
pub const SILENCE: Duration = Duration::from_secs(30);
/// Having given away its last slot, it stays until no client has come for this long, so that they learn of it without an
/// error. It gives up on those that never learn after [`SILENCE`].
const LINGER: Duration = Duration::from_secs(3);
/// A process that another has displaced takes the cache back after this long. If it lives that long, the other was the
/// one on its way out.
const DISPLACEMENT: Duration = Duration::from_secs(10);
/// A move takes at most one part in this many of a cache's capacity, since the target cannot evict what is arriving.
const PARTS_OF_CAPACITY: u64 = 4;
/// Each failure halves the next move and delays it by another second, up to this many times.
const MAX_SETBACKS: u32 = 6;
/// A cache that cannot evict keeps one part in this many of its capacity for its clients, when it says how much room it has.
const SPARED_SHARE: u64 = 16;
/// Between changes of the load that a cache tells.
const WEIGHING: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Node {
    id: CacheId,
    store: Store,
    /// The last reign in which the map named this process, and since when it no longer does.
    enthroned: Option<(Reign, Option<Duration>)>,
    export: Option<(Export, Slots)>,
    last_hold: Hold,
    failures: u32,
    next_offer_at: Duration,
    /// The epoch of each cache that is being removed, and since when it has had that.
    leavers: BTreeMap<CacheId, (u64, Duration)>,
    /// Since when it is being removed and has no slots.
    emptied_at: Option<Duration>,
    /// The count of redirections, and since when it has been that.
    redirected: (u64, Duration),
    /// When it was asked to leave.
    left_at: Option<Duration>,
    /// Its cache was being removed when it was.
    is_retiring: bool,
    /// The version for which it has counted the slots to move, and that count.
    to_move: (String, usize),
    /// See [`Goal::fit`]. It is of the same version.
    fit: Option<Result<(), Shortfall>>,
    next_weighing: Duration,
}

impl Node {
    pub fn new(id: CacheId) -> Self {
        Self { id, ..Self::default() }
    }

    /// The store has, or has had, this version.
    pub fn announce(&mut self, version: String) {
        self.store.announce(version);
    }

    /// Send it only once the orders of the same step are in force.
    pub fn take_request(&mut self) -> Option<Request> {
        self.store.take_request()
    }

    pub fn receive(&mut self, now: Duration, reply: Reply) {
        self.store.receive(now, reply);
    }

    /// The process is to end. Whether its cache ends with it, only a fresh look at the goal can tell.
    pub fn leave(&mut self, now: Duration) {
        self.left_at.get_or_insert(now);
        self.store.read_soon();
    }

    /// Call it after each of the other calls, when the facts change, and a few times a second.
    pub fn step(&mut self, now: Duration, facts: &Facts) -> Orders {
        let has_looked = self.left_at.is_some_and(|left_at| self.store.settled_from >= Some(left_at));
        let Some(mut stored) = self.store.known.clone() else {
            self.store.refresh(now);
            return Orders { may_stop: self.left_at.is_some(), ..Orders::default() };
        };
        self.is_retiring |= has_looked && stored.goal.as_ref().is_some_and(|goal| !goal.includes(self.id));
        let retiring = stored.map.caches.iter().filter(|(_, cache)| cache.is_retiring).map(|(&id, _)| id);
        stored.goal =
            stored.goal.map(|goal| retiring.chain(self.is_retiring.then_some(self.id)).fold(goal, Goal::without));
        let (map, goal) = (&*stored.map, stored.goal.as_ref());
        let is_named = facts.reign.is_some() && map.caches.get(&self.id).map(|cache| cache.reign) == facts.reign;
        self.follow_reign(now, facts, is_named);
        self.follow_leavers(now, &stored);
        if self.redirected.0 != facts.redirections {
            self.redirected = (facts.redirections, now);
        }
        let own_move = map.move_of(self.id).filter(|_| is_named);
        let export = own_move.filter(|it| it.from == self.id);
        let verdict = self.follow_export(now, facts, map, export);
        if self.to_move.0 != stored.version {
            self.to_move = (stored.version.clone(), goal.map_or(0, |goal| goal.slots_to_move(map)));
            self.fit = goal.and_then(|goal| goal.fit(map));
        }
        if self.store.is_ready() && facts.reign.is_some() && !facts.is_fenced {
            self.write(now, facts, &stored, is_named, verdict);
        }
        self.store.refresh(now);

        let is_outside = facts.reign.is_some() && !facts.is_fenced && !self.may_join(now, &stored);
        let kept = if is_named { Some(map.slots_of(self.id)) } else { is_outside.then(Slots::default) };
        let is_needed = self.leavers.contains_key(&self.id) && map.is_founded();
        Orders {
            is_primary: is_named,
            is_joining: facts.reign.is_some() && !is_named && !is_outside,
            kept: kept.filter(|_| map.is_founded() && !facts.follows_outsider && !facts.is_loading),
            import: own_move.filter(|it| it.to == self.id).cloned(),
            export: export.cloned(),
            hold: self.export.as_ref().and_then(|(export, _)| export.hold()),
            slots_to_move: self.to_move.1,
            shortfall: self.fit.and_then(Result::err),
            may_stop: has_looked && !is_needed,
            map: stored.map.clone(),
        }
    }

    fn follow_reign(&mut self, now: Duration, facts: &Facts, is_named: bool) {
        self.enthroned = match self.enthroned {
            _ if is_named => facts.reign.map(|reign| (reign, None)),
            Some((reign, since)) if facts.reign == Some(reign) => Some((reign, since.or(Some(now)))),
            _ => None,
        };
    }

    fn follow_leavers(&mut self, now: Duration, Stored { map, goal, .. }: &Stored) {
        let leavers = map.caches.iter().filter(|(id, _)| goal.as_ref().is_some_and(|goal| !goal.includes(**id)));
        let seen = |id, epoch| self.leavers.get(id).copied().filter(|it| it.0 == epoch).unwrap_or((epoch, now));
        self.leavers = leavers.map(|(id, cache)| (*id, seen(id, cache.epoch))).collect();
        let is_emptied = self.leavers.contains_key(&self.id) && map.caches[&self.id].slots.is_empty();
        self.emptied_at = is_emptied.then(|| self.emptied_at.unwrap_or(now));
    }

    fn follow_export(&mut self, now: Duration, facts: &Facts, map: &Map, wanted: Option<&Move>) -> Option<Verdict> {
        if let Some((_, slots)) = self.export.take_if(|(export, _)| wanted.is_none_or(|it| it.id != export.id)) {
            if (&slots & &map.slots_of(self.id)).is_empty() {
                self.failures = self.failures.min(MAX_SETBACKS) / 2;
            } else {
                self.failures += 1;
                self.next_offer_at = now + Duration::from_secs(self.failures.min(MAX_SETBACKS).into());
            }
        }
        let wanted = wanted?;
        let (export, _) = self.export.get_or_insert_with(|| (Export::new(wanted.id, now), wanted.slots.clone()));
        let link = facts.link.filter(|(id, _)| *id == export.id).map_or(Link::Absent, |(_, link)| link);
        export.advance(now, link, (self.store.is_ready(), self.store.is_in_doubt()), &mut self.last_hold)
    }

    fn may_join(&self, now: Duration, Stored { map, goal, .. }: &Stored) -> bool {
        if !map.caches.contains_key(&self.id) {
            return goal.as_ref().is_some_and(|goal| goal.includes(self.id));
        }
        self.enthroned.and_then(|(_, since)| since).is_none_or(|displaced_at| now >= displaced_at + DISPLACEMENT)
    }

    /// What the map should say of its memory. Keys that are arriving or have yet to go would count twice.
    fn load(&self, now: Duration, facts: &Facts, Stored { map, goal, .. }: &Stored) -> Option<Load> {
        let goal = goal.as_ref().filter(|goal| goal.givers(map).next().is_some())?;
        let cache = map.caches.get(&self.id).filter(|cache| Some(cache.reign) == facts.reign)?;
        let is_tidy = map.move_of(self.id).is_none() && facts.tidy_for.as_ref() == Some(&cache.slots);
        if !is_tidy || (cache.load.is_some() && now < self.next_weighing) {
            return cache.load;
        }
        let room = |capacity: u64| (capacity - capacity / SPARED_SHARE).saturating_sub(facts.bytes);
        Some(match goal.includes(self.id) {
            true => Load { per_slot: 0, room: facts.capacity.filter(|_| facts.keeps_every_key).map(room) },
            false => Load { per_slot: facts.bytes.div_ceil(cache.slots.len().max(1) as u64), room: None },
        })
    }

    fn write(&mut self, now: Duration, facts: &Facts, stored: &Stored, is_named: bool, verdict: Option<Verdict>) {
        if self.store.is_behind {
            return self.store.write(now, stored.map.clone());
        }
        let Some(edit) = self.next_edit(now, facts, stored, is_named, verdict) else { return };
        let (mut map, id) = (Map::clone(&stored.map), self.id);
        map.serial += 1;
        let is_founded = map.is_founded();
        let (cache, load) = (map.caches.entry(id).or_default(), self.load(now, facts, stored));
        if cache.load != load {
            self.next_weighing = now + WEIGHING;
        }
        *cache = Cache {
            slots: std::mem::take(&mut cache.slots),
            primary: facts.member.clone(),
            reign: facts.reign.expect("only a primary writes"),
            standbys: facts.standbys.clone(),
            epoch: map.serial,
            is_retiring: self.is_retiring,
            occupied: if is_founded { Slots::default() } else { facts.occupied.clone() },
            load,
        };
        match edit {
            Edit::Describe => {}
            Edit::Cancel => map.cancel_move_of(id),
            Edit::Found(goal) => goal.found(&mut map),
            Edit::Offer { to, slots, bytes } => {
                map.moves.push(Move { id: MoveId(map.serial), from: id, to, slots, bytes })
            }
            Edit::Commit(it) => {
                map.transfer(&it.slots, id, it.to);
                self.export.iter_mut().for_each(|(export, _)| export.is_submitted = true);
            }
            Edit::Remove(leaver) => {
                map.transfer(&map.slots_of(leaver), leaver, id);
                map.caches.remove(&leaver);
            }
        }
        self.store.write(now, Arc::new(map));
    }

    fn next_edit<'s>(
        &self,
        now: Duration,
        facts: &Facts,
        stored: &'s Stored,
        is_named: bool,
        verdict: Option<Verdict>,
    ) -> Option<Edit<'s>> {
        let (map, own_move) = (&*stored.map, stored.map.move_of(self.id));
        if !is_named {
            // Which slots it has keys in is known only after the load.
            return (self.may_join(now, stored) && (map.is_founded() || !facts.is_loading)).then_some(Edit::Cancel);
        }
        let (cache, is_unfit) = (&map.caches[&self.id], facts.is_loading || facts.follows_outsider);
        match (own_move, verdict) {
            (Some(it), _) if is_unfit || facts.ended_import == Some(it.id) => return Some(Edit::Cancel),
            (Some(it), Some(Verdict::Commit)) => return Some(Edit::Commit(it)),
            (_, Some(Verdict::Cancel)) => return Some(Edit::Cancel),
            _ if self.export.as_ref().is_some_and(|(export, _)| export.hold().is_some()) => return None,
            _ => {}
        }
        let must_beat = self.leavers.get(&self.id).is_some_and(|&(_, since)| now >= since + BEAT);
        if must_beat
            || cache.is_retiring != self.is_retiring
            || cache.primary != facts.member
            || cache.standbys != facts.standbys
            || cache.load != self.load(now, facts, stored)
        {
            return Some(Edit::Describe);
        }
        let goal = stored.goal.as_ref().filter(|_| own_move.is_none())?;
        if self.emptied_at.is_some_and(|since| now >= (since.max(self.redirected.1) + LINGER).min(since + SILENCE)) {
            return Some(Edit::Remove(self.id));
        } else if !map.is_founded() {
            return goal.ids().all(|id| map.caches.contains_key(&id)).then_some(Edit::Found(goal));
        } else if is_unfit || facts.tidy_for.as_ref() != Some(&cache.slots) {
            // Stray keys would come back to life in slots that it adopts, and count in the size of those that it offers.
            return None;
        }
        let is_silent = |since: Duration| self.store.healthy_since.is_some_and(|it| now >= it.max(since) + SILENCE);
        // Moving a part would only fill the others up. But a process that is about to end saves what it can.
        let may_give = goal.includes(self.id) || self.is_retiring || self.fit == Some(Ok(()));
        match self.leavers.iter().find(|(_, (_, since))| is_silent(*since)) {
            Some((&leaver, _)) if goal.includes(self.id) => Some(Edit::Remove(leaver)),
            _ if may_give && now >= self.next_offer_at && self.to_move.1 > 0 => self.offer(facts, map, goal),
            _ => None,
        }
    }

    fn offer(&self, facts: &Facts, map: &Map, goal: &Goal) -> Option<Edit<'static>> {
        let mut offers = goal.offers(map, self.id);
        // After a failure it tries another target, so that one which is down does not hold up the rest.
        let (to, slots) = offers.swap_remove((self.failures as usize).checked_rem(offers.len())?);
        let count = map.slots_of(self.id).len();
        let per_slot = facts.bytes / count as u64 + 1;
        let fitting = facts.capacity.map_or(usize::MAX, |bytes| (bytes / PARTS_OF_CAPACITY / per_slot) as usize);
        let most = fitting.min(count) >> self.failures.min(MAX_SETBACKS);
        let slots = slots.highest(most.max(1));
        Some(Edit::Offer { to, bytes: per_slot * slots.len() as u64, slots })
    }
}

/// What a write changes besides the writer's own description.
enum Edit<'s> {
    Describe,
    Cancel,
    Found(&'s Goal),
    Offer {
        to: CacheId,
        slots: Slots,
        bytes: u64,
    },
    Commit(&'s Move),
    /// The writer gets whatever slots that cache still has.
    Remove(CacheId),
}
