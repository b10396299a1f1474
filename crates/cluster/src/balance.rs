//! Where the slots should be, and how the fewest of them get there.

use std::cmp::Reverse;

use crate::{CacheId, HashSlot, Map, Slots, SlotsError};

/// What the operator has asked for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Goal {
    caches: u16,
    /// The slots of each, if they are not to be shared evenly.
    pinned: Option<Vec<Slots>>,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum GoalError {
    #[error("the number of caches must be from 1 to {most}, not {0:?}", most = Goal::MAX_CACHES)]
    Count(String),
    #[error(transparent)]
    Slots(#[from] SlotsError),
    #[error("slots are given for {0} caches, but there are {1}")]
    Lines(usize, u16),
    #[error("these slots are given twice: {0}")]
    Overlap(Slots),
    #[error("these slots are given to no cache: {0}")]
    Hole(Slots),
}

impl Goal {
    const MAX_CACHES: u16 = 1000;

    /// `pinned` is empty, or has a line of slots for each cache.
    pub fn parse(caches: &str, pinned: &str) -> Result<Self, GoalError> {
        let count = caches.trim().parse().ok().filter(|count| (1..=Self::MAX_CACHES).contains(count));
        let caches = count.ok_or_else(|| GoalError::Count(caches.trim().into()))?;
        let lines = pinned.lines().filter(|line| !line.trim().is_empty());
        let pinned = lines.map(str::parse).collect::<Result<Vec<Slots>, _>>()?;
        if pinned.is_empty() {
            return Ok(Self { caches, pinned: None });
        } else if pinned.len() != usize::from(caches) {
            return Err(GoalError::Lines(pinned.len(), caches));
        }
        let left = pinned.iter().try_fold(Slots::all(), |left, slots| match slots - &left {
            taken if taken.is_empty() => Ok(&left - slots),
            taken => Err(GoalError::Overlap(taken)),
        })?;
        if left.is_empty() { Ok(Self { caches, pinned: Some(pinned) }) } else { Err(GoalError::Hole(left)) }
    }

    pub fn caches(&self) -> u16 {
        self.caches
    }

    pub fn includes(&self, id: CacheId) -> bool {
        id.0 < self.caches
    }

    /// The goal for as long as that cache, and so all after it, must give their slots away.
    pub(crate) fn without(self, id: CacheId) -> Self {
        if self.includes(id) && id.0 > 0 { Self { caches: id.0, pinned: None } } else { self }
    }

    pub(crate) fn ids(&self) -> impl Iterator<Item = CacheId> + use<> {
        (0..self.caches).map(CacheId)
    }

    /// How many slots have yet to change their owner.
    pub fn slots_to_move(&self, map: &Map) -> usize {
        let shares = self.shares(|id| map.slots_of(id).len());
        let surplus = |(&id, cache): (&CacheId, &crate::Cache)| match &self.pinned {
            Some(pinned) => pinned.get(usize::from(id.0)).map_or(cache.slots.len(), |own| (&cache.slots - own).len()),
            None => cache.slots.len().saturating_sub(shares.get(usize::from(id.0)).copied().unwrap_or(0)),
        };
        map.caches.iter().map(surplus).sum()
    }

    /// How many slots each ends up with.
    pub(crate) fn due(&self, map: &Map) -> Vec<usize> {
        match &self.pinned {
            Some(pinned) => pinned.iter().map(Slots::len).collect(),
            None => self.shares(|id| map.slots_of(id).len()),
        }
    }

    /// The even shares of the slots. The odd ones go to those who have them already.
    fn shares(&self, count: impl Fn(CacheId) -> usize) -> Vec<usize> {
        let caches = usize::from(self.caches);
        let (mut shares, mut ids) = (vec![HashSlot::COUNT / caches; caches], self.ids().collect::<Vec<_>>());
        ids.sort_by_cached_key(|&id| Reverse(count(id) > HashSlot::COUNT / caches));
        ids[..HashSlot::COUNT % caches].iter().for_each(|id| shares[usize::from(id.0)] += 1);
        shares
    }

    /// What `from` could give to each cache that is free to take it.
    pub(crate) fn offers(&self, map: &Map, from: CacheId) -> Vec<(CacheId, Slots)> {
        let count = |id| {
            let now = map.caches.get(&id).map_or(0, |cache| cache.slots.len());
            map.move_of(id).map_or(now, |it| if it.to == id { now + it.slots.len() } else { now - it.slots.len() })
        };
        let (shares, own) = (self.shares(count), map.slots_of(from));
        let share = |id: CacheId| shares.get(usize::from(id.0)).copied().unwrap_or(0);
        let surplus = own.len().saturating_sub(share(from));
        let offer = |to: CacheId| match &self.pinned {
            Some(pinned) => &own & &pinned[usize::from(to.0)],
            None => own.highest(surplus.min(share(to).saturating_sub(count(to)))),
        };
        let is_free = |id: &CacheId| *id != from && map.caches.contains_key(id) && map.move_of(*id).is_none();
        self.ids().filter(is_free).map(|to| (to, offer(to))).filter(|(_, slots)| !slots.is_empty()).collect()
    }

    /// Shares the slots out for the first time, as `redis-cli --cluster create` would. If caches have keys elsewhere
    /// already, those slots stay with them, and move later.
    pub(crate) fn found(&self, map: &mut Map) {
        let border = |index: u16| (f64::from(index) * HashSlot::COUNT as f64 / f64::from(self.caches)).round() as u16;
        let due = |id: CacheId| match &self.pinned {
            _ if !self.includes(id) => Slots::default(),
            Some(pinned) => pinned[usize::from(id.0)].clone(),
            None => Slots::span(border(id.0)..border(id.0 + 1)),
        };
        let fits = map.caches.iter().all(|(&id, cache)| (&cache.occupied - &due(id)).is_empty());
        let holder = |slot| map.caches.iter().find(|(_, cache)| cache.occupied.contains(slot)).map(|(&id, _)| id);
        // An empty slot goes with its neighbour, so that the ranges stay few.
        let mut last = Slots::all().iter().filter(|_| !fits).find_map(holder);
        let follow = |slot| holder(slot).inspect(|&id| last = Some(id)).or(last);
        let owners: Vec<_> = Slots::all().iter().filter(|_| !fits).map(follow).collect();
        for (&id, cache) in &mut map.caches {
            cache.slots = if fits { due(id) } else { Slots::select(|slot| owners[slot.index()] == Some(id)) };
        }
        map.caches.values_mut().for_each(|cache| cache.occupied = Slots::default());
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Cache;

    fn founded(occupied: [&str; 3]) -> Vec<String> {
        let cache = |occupied: &str| Cache { occupied: occupied.parse().unwrap(), ..Cache::default() };
        let mut map = Map { caches: (0..).map(CacheId).zip(occupied.map(cache)).collect(), ..Map::default() };
        Goal::parse("3", "").unwrap().found(&mut map);
        map.caches.values().map(|cache| cache.slots.to_string()).collect()
    }

    #[test]
    fn the_first_map_is_that_of_redis_and_leaves_keys_where_they_are() {
        assert_eq!(founded(["", "", ""]), ["0-5460", "5461-10922", "10923-16383"]);
        assert_eq!(founded(["7", "", "16000"]), founded(["", "", ""]));
        assert_eq!(founded(["7 9000", "", ""]), ["0-16383", "", ""]);
        assert_eq!(founded(["7 9000", "6000 7000", ""]), ["0-5999 9000-16383", "6000-8999", ""]);
    }

    #[test]
    fn pinned_slots_must_cover_each_once() {
        let error = |caches, pinned| Goal::parse(caches, pinned).unwrap_err().to_string();
        assert!(Goal::parse(" 2\r\n", "0-9 20-16383\r\n\r\n10-19\r\n").is_ok());
        assert_eq!(error("0", ""), "the number of caches must be from 1 to 1000, not \"0\"");
        assert_eq!(error("2", "0-16383"), "slots are given for 1 caches, but there are 2");
        assert_eq!(error("2", "0-9\n9-16383"), "these slots are given twice: 9");
        assert_eq!(error("2", "0-9\n12-16383"), "these slots are given to no cache: 10-11");
    }
}
