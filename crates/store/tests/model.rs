//! Seeded random operations on a store, checked against a plain map.

use std::collections::{BTreeMap, BTreeSet};

use ebbcache_store::types::Type;
use ebbcache_store::types::string::Str;
use ebbcache_store::{Access, Cursor, Db, Deadline, EvictionSettings, KeyHasher, Location, Policy, Store, UnixMillis};
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

const DAY: i64 = 86_400_000;

struct Harness {
    store: Store,
    hasher: KeyHasher,
    model: BTreeMap<(Db, Vec<u8>), (Vec<u8>, Deadline)>,
}

impl Harness {
    fn new(seed: u64) -> Self {
        let hasher = KeyHasher::new([seed, 1, 2, 3]);
        Self { store: Store::new(2, hasher.clone(), seed, UnixMillis(0)), hasher, model: BTreeMap::new() }
    }

    fn find(&self, db: Db, key: &[u8]) -> Option<Location> {
        self.store.find(db, self.hasher.hash(key), key)
    }

    fn set(&mut self, db: Db, key: &[u8], value: &[u8], deadline: Deadline) {
        let record = Str::record(value).expiring(deadline);
        match self.find(db, key) {
            Some(at) => self.store.slot(at).overwrite(record),
            None => drop(self.store.insert(db, self.hasher.hash(key), key, record)),
        }
        self.model.insert((db, key.to_vec()), (value.to_vec(), deadline));
    }

    fn remove(&mut self, at: Location) -> Deadline {
        let (_, deadline) = self.model.remove(&(at.db, self.store.entry(at).key.to_vec())).unwrap();
        self.store.remove(at);
        deadline
    }

    fn expire(&mut self, now: UnixMillis) {
        let mut due = Vec::new();
        while self.store.take_due(now, &mut due) {
            due.drain(..).for_each(|at| assert!(self.remove(at).has_passed(now)));
        }
        assert!(self.model.values().all(|(_, deadline)| !deadline.has_passed(now)));
    }

    fn tidy(&mut self) {
        while self.store.free_garbage() || self.store.shrink_tables() || self.store.compact() {}
    }

    fn check(&self) {
        assert_eq!(self.store.len(), self.model.len());
        for ((db, key), (value, deadline)) in &self.model {
            let entry = self.store.entry(self.find(*db, key).unwrap());
            assert_eq!((Str::view(entry.value).bytes(), entry.deadline), (&value[..], *deadline));
        }
        let expiring: usize = self.store.databases().map(|db| self.store.db_stats(db).expiring).sum();
        assert_eq!(expiring, self.model.values().filter(|(_, deadline)| deadline.is_set()).count());
    }

    fn random_step(&mut self, rng: &mut SmallRng, now: i64, delete_odds: f64) {
        let (db, id) = (Db(rng.random_ratio(1, 8).into()), rng.random_range(0..12_000usize));
        let key = id.to_string().repeat(if id % 500 == 0 { 400 } else { 1 }).into_bytes();
        let limit = [20, 20, 20, 80, 400, 400, 2000, 2000][rng.random_range(0..8)];
        let len = if rng.random_ratio(1, 300) { 30_000 } else { rng.random_range(0..limit) };
        let deadline =
            if rng.random() { Deadline::NEVER } else { Deadline::at(UnixMillis(now + rng.random_range(0..900))) };
        match (self.find(db, &key), rng.random_range(0..4)) {
            (at, _) if rng.random_bool(delete_odds) => drop(at.map(|at| self.remove(at))),
            (Some(at), 0) => {
                self.store.slot(at).set_deadline(deadline);
                self.model.get_mut(&(db, key)).unwrap().1 = deadline;
            }
            (Some(at), 1) => {
                Str::edit(&mut self.store.slot(at), len..len + 1, |bytes| bytes[len] = 7);
                let value = &mut self.model.get_mut(&(db, key)).unwrap().0;
                value.resize(value.len().max(len + 1), 0);
                value[len] = 7;
            }
            _ => self.set(db, &key, &vec![rng.random(); len], deadline),
        }
    }
}

#[test]
fn matches_a_map_and_gives_all_memory_back() {
    for seed in 0..3 {
        let (mut harness, mut rng) = (Harness::new(seed), SmallRng::seed_from_u64(seed));
        for round in 0..24 {
            let delete_odds = if round / 6 % 2 == 0 { 0.1 } else { 0.95 };
            (0..6000).for_each(|_| harness.random_step(&mut rng, round * 100, delete_odds));
            harness.expire(UnixMillis(round * 100));
            harness.tidy();
            while harness.store.defragment_heap() {}
            harness.check();
        }
        harness.store.databases().for_each(|db| harness.store.flush(db));
        harness.tidy();
        assert_eq!(harness.store.usage(), Default::default());
    }
}

#[test]
fn scan_sees_every_lasting_key_while_the_table_grows_and_shrinks() {
    let mut harness = Harness::new(1);
    let lasting: BTreeSet<Vec<u8>> = (0..3000).map(|id| format!("lasting:{id}").into_bytes()).collect();
    lasting.iter().for_each(|key| harness.set(Db(0), key, b"", Deadline::NEVER));
    let (mut seen, mut cursor, mut step) = (BTreeSet::new(), Some(Cursor::default()), 0);
    while let Some(at) = cursor {
        cursor = harness.store.scan(Db(0), at, |at| seen.extend([harness.store.entry(at).key.to_vec()]));
        step += 1;
        match step % 200 {
            50 => {
                (0..9000).for_each(|id| harness.set(Db(0), id.to_string().as_bytes(), b"", Deadline::at(UnixMillis(0))))
            }
            150 => {
                harness.expire(UnixMillis(1));
                harness.tidy();
            }
            _ => {}
        }
    }
    assert!(step > 400 && seen.is_superset(&lasting));
}

#[test]
fn overhead_per_key_is_steady_at_every_size() {
    for (deadline, most) in [(Deadline::NEVER, 16.0), (Deadline::at(UnixMillis(30 * DAY)), 20.7)] {
        let mut harness = Harness::new(2);
        for id in 1..=300_000 {
            let key = format!("{id:016}").into_bytes();
            harness.store.insert(Db(0), harness.hasher.hash(&key), &key, Str::record(&[0; 32]).expiring(deadline));
            if id >= 100_000 && id % 10_000 == 0 {
                let overhead = harness.store.usage().resident() as f64 / f64::from(id) - 48.0;
                assert!(overhead < most, "{overhead} bytes at {id} keys");
            }
        }
    }
}

#[test]
fn deadlines_stay_exact_however_far_apart_and_wherever_the_clock_goes() {
    let (mut harness, mut rng, mut now) = (Harness::new(5), SmallRng::seed_from_u64(5), 20_000 * DAY);
    for round in 0..200 {
        harness.store.set_time(UnixMillis(now));
        for _ in 0..200 {
            let reach = [1000, DAY, 50 * DAY, 4000 * DAY, i64::MAX / 2][rng.random_range(0..5)];
            let deadline = Deadline::at(UnixMillis(now + rng.random_range(0..reach)));
            harness.set(Db(0), rng.random_range(0..5000).to_string().as_bytes(), b"value", deadline);
        }
        let step = [1000, DAY, 60 * DAY, 500 * DAY][rng.random_range(0..4)];
        now += rng.random_range(-step / 2..step);
        harness.check();
        if round % 3 == 0 {
            harness.expire(UnixMillis(now));
        }
    }
}

#[test]
fn the_list_of_large_values_shrinks_around_those_that_stay() {
    let mut harness = Harness::new(6);
    let key = |id: usize| id.to_string().into_bytes();
    (0..3000).for_each(|id| harness.set(Db(0), &key(id), &vec![id as u8; 17_000], Deadline::NEVER));
    for id in 0..3000 {
        let at = harness.find(Db(0), &key(id)).unwrap();
        if id % 100 > 0 {
            harness.remove(at);
        } else if id % 200 == 0 {
            let deadline = Deadline::at(UnixMillis(DAY));
            harness.store.slot(at).set_deadline(deadline);
            harness.model.get_mut(&(Db(0), key(id))).unwrap().1 = deadline;
        }
    }
    while harness.store.compact() {}
    harness.tidy();
    harness.check();
    assert!(harness.store.usage().heap < 30 * 21_000);
}

#[test]
fn lru_tells_apart_accesses_in_one_instant() {
    let mut harness = Harness::new(3);
    harness.store.configure_eviction(EvictionSettings { policy: Policy::AllKeysLru, ..Default::default() });
    let keys: Vec<Vec<u8>> = (0..4000).map(|id| id.to_string().into_bytes()).collect();
    keys.iter().for_each(|key| harness.set(Db(0), key, b"", Deadline::NEVER));
    for key in &keys[..1000] {
        harness.store.touch(harness.find(Db(0), key).unwrap(), Access::Read);
    }
    for _ in 0..2000 {
        let victim = harness.store.victim().unwrap();
        harness.remove(victim);
    }
    assert!(keys[..1000].iter().filter(|key| harness.find(Db(0), key).is_some()).count() >= 990);
}

#[test]
fn volatile_policies_find_rare_ttls_and_spare_the_rest() {
    let mut harness = Harness::new(4);
    harness.store.configure_eviction(EvictionSettings { policy: Policy::VolatileTtl, ..Default::default() });
    for id in 0..20_000 {
        let deadline = if id % 5000 == 0 { Deadline::at(UnixMillis(id + 1)) } else { Deadline::NEVER };
        harness.set(Db(0), id.to_string().as_bytes(), b"", deadline);
    }
    while let Some(victim) = harness.store.victim() {
        assert!(harness.remove(victim).is_set());
    }
    assert_eq!(harness.store.len(), 19_996);
}
