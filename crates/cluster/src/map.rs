//! What the store holds.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{HashSlot, Load, Slots};

/// Caches are numbered from 0.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct CacheId(pub u16);

/// Names one process for one stretch as its cache's primary. It is drawn at random.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Reign(pub u64);

/// The serial of the map that first had the move.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct MoveId(pub u64);

/// One server, which clients call a node.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Member {
    /// It outlasts a restart, as a pod's does.
    pub name: String,
    pub ip: String,
    pub port: u16,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hostname: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cache {
    pub slots: Slots,
    pub primary: Member,
    pub reign: Reign,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub standbys: Vec<Member>,
    /// The serial of the last map that it wrote.
    pub epoch: u64,
    /// Its primary has been told to end along with it. So it is removed even if the goal comes to include it again.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_retiring: bool,
    /// Until the slots are first shared out: those in which it has keys.
    #[serde(default, skip_serializing_if = "Slots::is_empty")]
    pub occupied: Slots,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub load: Option<Load>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Move {
    pub id: MoveId,
    pub from: CacheId,
    pub to: CacheId,
    pub slots: Slots,
    /// About what the keys take.
    pub bytes: u64,
}

/// Either no slot has an owner yet, or each has exactly one.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Map {
    /// Counts the writes.
    pub serial: u64,
    pub caches: BTreeMap<CacheId, Cache>,
    /// A cache takes part in one at most.
    pub moves: Vec<Move>,
}

impl Cache {
    pub fn members(&self) -> impl Iterator<Item = &Member> {
        std::iter::once(&self.primary).chain(&self.standbys)
    }
}

impl Move {
    fn involves(&self, id: CacheId) -> bool {
        self.from == id || self.to == id
    }
}

impl Map {
    /// Whether the slots have been shared out.
    pub fn is_founded(&self) -> bool {
        self.caches.values().any(|cache| !cache.slots.is_empty())
    }

    /// Whether it keeps the rules of a map, as one that a person has edited may not.
    pub fn is_sound(&self) -> bool {
        let count: usize = self.caches.values().map(|cache| cache.slots.len()).sum();
        let union = self.caches.values().fold(Slots::default(), |union, cache| &union | &cache.slots);
        let is_possible = |it: &Move| {
            it.from != it.to
                && self.caches.contains_key(&it.to)
                && !it.slots.is_empty()
                && (&it.slots - &self.slots_of(it.from)).is_empty()
        };
        (count == 0 || (count == HashSlot::COUNT && union.len() == count)) && self.moves.iter().all(is_possible)
    }

    pub fn owner(&self, slot: HashSlot) -> Option<(CacheId, &Cache)> {
        self.caches.iter().find(|(_, cache)| cache.slots.contains(slot)).map(|(&id, cache)| (id, cache))
    }

    pub fn slots_of(&self, id: CacheId) -> Slots {
        self.caches.get(&id).map(|cache| cache.slots.clone()).unwrap_or_default()
    }

    /// Every range with its owner, in the order of the slots.
    pub fn ranges(&self) -> Vec<((HashSlot, HashSlot), &Cache)> {
        let owned = self.caches.values().flat_map(|cache| cache.slots.ranges().map(move |range| (range, cache)));
        let mut ranges: Vec<_> = owned.collect();
        ranges.sort_by_key(|(range, _)| *range);
        ranges
    }

    pub fn move_of(&self, id: CacheId) -> Option<&Move> {
        self.moves.iter().find(|it| it.involves(id))
    }

    pub(crate) fn cancel_move_of(&mut self, id: CacheId) {
        self.moves.retain(|it| !it.involves(id));
    }

    pub(crate) fn transfer(&mut self, slots: &Slots, from: CacheId, to: CacheId) {
        self.cancel_move_of(from);
        self.caches.entry(from).and_modify(|cache| cache.slots = &cache.slots - slots);
        self.caches.entry(to).and_modify(|cache| cache.slots = &cache.slots | slots);
    }
}
