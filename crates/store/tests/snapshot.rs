//! Snapshots under seeded random writes must hold exactly what the store held when they began.

use std::any::Any;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicIsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{Sender, channel};

use ebbcache_store::{
    Db, Deadline, Entry, Frozen, KeyHasher, Kind, Object, OldValues, Pacer, Payload, Policy, Record, Recorder, Saved,
    Store, UnixMillis, Value,
};
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

const DATABASES: u16 = 3;
type Contents = BTreeMap<(Db, Vec<u8>), (Vec<u8>, Deadline)>;

/// A collection that claims to be large.
#[derive(Clone)]
struct Large(Vec<u8>);

impl Object for Large {
    fn heap_bytes(&self) -> usize {
        1 << 20
    }

    fn encoding(&self) -> &'static str {
        "large"
    }

    fn is_empty(&self) -> bool {
        false
    }

    fn duplicate(&self) -> Box<dyn Object> {
        Box::new(self.clone())
    }

    fn freeze(&mut self) -> Box<dyn Object> {
        self.duplicate()
    }

    fn free_some(&mut self) -> bool {
        self.0.clear();
        true
    }

    fn defragment(&mut self, _cursor: usize) -> Option<usize> {
        None
    }
}

fn bytes_of<'a>(entry: &Entry<'a>) -> &'a [u8] {
    match entry.value {
        Value::Packed(bytes) => bytes,
        Value::Object(object) => &(object as &dyn Any).downcast_ref::<Large>().unwrap().0,
    }
}

struct Collector {
    contents: Contents,
    frozen: Vec<Frozen>,
    done: Sender<Contents>,
}

impl Collector {
    fn add(&mut self, saved: &Saved, value: Vec<u8>) {
        let earlier = self.contents.insert((saved.db, saved.entry.key.to_vec()), (value, saved.entry.deadline));
        assert!(earlier.is_none(), "a key was recorded twice");
    }
}

impl Recorder for Collector {
    fn record(&mut self, saved: &Saved) -> usize {
        self.add(saved, bytes_of(&saved.entry).to_vec());
        1000
    }

    fn record_frozen(&mut self, frozen: Frozen) {
        self.frozen.push(frozen);
    }

    fn finish(mut self: Box<Self>) {
        for frozen in std::mem::take(&mut self.frozen) {
            self.record(&frozen.saved());
        }
        self.done.send(self.contents).unwrap();
    }
}

/// A writer that is behind with small values, and with large ones once they keep anything.
#[derive(Default)]
struct Behind {
    kept: AtomicIsize,
}

impl Pacer for Behind {
    fn count_kept(&self, change: isize) {
        self.kept.fetch_add(change, Relaxed);
    }

    fn is_behind(&self, with: OldValues) -> bool {
        with == OldValues::Encoded || self.kept.load(Relaxed) > 0
    }

    fn is_overrun(&self, _: usize) -> bool {
        false
    }

    fn wait_while(&self, _: &dyn Fn() -> bool) {}
}

fn contents(store: &Store) -> Contents {
    let entries = store.databases().flat_map(|db| store.entries(db).map(move |entry| (db, entry)));
    entries.map(|(db, entry)| ((db, entry.key.to_vec()), (bytes_of(&entry).to_vec(), entry.deadline))).collect()
}

fn change(store: &mut Store, hasher: &KeyHasher, rng: &mut SmallRng, databases: u16) {
    let db = Db(rng.random_range(0..databases));
    // A few keys are large, and written often.
    let id: u32 = if rng.random_ratio(1, 10) { rng.random_range(0..4) } else { rng.random_range(0..4000) };
    let (key, value) = (id.to_le_bytes(), vec![rng.random(); rng.random_range(1..40)]);
    let payload = if id < 4 { Payload::Object(Box::new(Large(value))) } else { Payload::Packed(value.into()) };
    let record = Record::new(Kind::List, payload);
    let Some(at) = store.find(db, hasher.hash(&key), &key) else {
        store.insert(db, hasher.hash(&key), &key, record);
        return;
    };
    match rng.random_range(0..5) {
        0 => store.remove(at),
        1 => {
            let taken = store.take(at);
            store.insert(db, hasher.hash(&key), &key, taken);
        }
        2 => store.slot(at).overwrite(record),
        3 => store.slot(at).set_deadline(Deadline::at(UnixMillis(rng.random_range(1..1000)))),
        _ if id < 4 => store.slot(at).object_mut::<Large>().unwrap().0.fill(rng.random()),
        _ => store.slot(at).splice(0..1, 9).fill(rng.random()),
    }
}

fn disturb(store: &mut Store, rng: &mut SmallRng) {
    match rng.random_range(0..300) {
        0 => store.flush(Db(rng.random_range(0..DATABASES))),
        1..10 => store.swap(Db(0), Db(rng.random_range(0..DATABASES))),
        10..100 => drop((store.free_garbage(), store.shrink_tables(), store.compact(), store.defragment_heap())),
        _ => {}
    }
}

#[test]
fn a_snapshot_holds_the_instant_at_which_it_began() {
    for seed in 0..16 {
        let (hasher, mut rng) = (KeyHasher::new([seed, 1, 2, 3]), SmallRng::seed_from_u64(seed));
        let mut store = Store::new(DATABASES.into(), hasher.clone(), seed, UnixMillis(0));
        let pacer = Arc::new(Behind::default());
        for writes_per_step in [0, 1, 5, 100] {
            // One database is walked by its pages, and several by their tables.
            let databases = if seed < 6 { DATABASES } else { 1 };
            (databases..DATABASES).for_each(|db| store.flush(Db(db)));
            while seed > 6 && store.free_garbage() {}
            (0..15_000).for_each(|_| change(&mut store, &hasher, &mut rng, databases));
            let (expected, (done, recorded)) = (contents(&store), channel());
            let collector = Collector { contents: Contents::new(), frozen: Vec::new(), done };
            store.begin_snapshot(Box::new(collector), pacer.clone(), Policy::AllKeysLru);
            while store.advance_snapshot() {
                (0..writes_per_step).for_each(|_| change(&mut store, &hasher, &mut rng, DATABASES));
                disturb(&mut store, &mut rng);
            }
            assert!(recorded.try_recv().unwrap() == expected, "seed {seed}, {writes_per_step} writes per step");
        }
        store.databases().for_each(|db| store.flush(db));
        while store.free_garbage() {}
        assert_eq!(store.usage().heap, 0);
        assert_eq!(pacer.kept.load(Relaxed), 0);
    }
}

#[test]
fn an_entry_that_defragmentation_moves_behind_the_walk_is_saved() {
    let (hasher, db) = (KeyHasher::new([0, 1, 2, 3]), Db(0));
    let mut store = Store::new(1, hasher.clone(), 0, UnixMillis(0));
    let keys = || (0..30_000_u32).map(|id| (id, hasher.hash(&id.to_le_bytes()), id.to_le_bytes()));
    for (_, hash, key) in keys() {
        store.insert(db, hash, &key, Record::new(Kind::List, Payload::Packed(key[..].into())));
    }
    // The last pages are the sparsest, so their entries go into the holes of the first.
    for (_, hash, key) in keys().filter(|(id, ..)| id % 30 < id / 1000) {
        store.remove(store.find(db, hash, &key).unwrap());
    }
    let (expected, (done, recorded)) = (contents(&store), channel());
    let collector = Collector { contents: Contents::new(), frozen: Vec::new(), done };
    store.begin_snapshot(Box::new(collector), Arc::new(Behind::default()), Policy::NoEviction);
    assert!((0..150).all(|_| store.advance_snapshot()) && store.compact());
    while store.compact() {}
    while store.advance_snapshot() {}
    assert!(recorded.try_recv().unwrap() == expected);
}

#[test]
fn a_table_that_is_grown_ahead_ends_no_larger_than_one_that_grew_with_its_keys() {
    const KEYS: usize = 200_000;
    let hasher = KeyHasher::new([0, 1, 2, 3]);
    let table_sizes = |expected: usize| {
        let (mut store, mut early) = (Store::new(1, hasher.clone(), 0, UnixMillis(0)), 0);
        for (count, key) in (0..KEYS).map(usize::to_le_bytes).enumerate() {
            store.insert(Db(0), hasher.hash(&key), &key, Record::new(Kind::String, Payload::EMPTY));
            if count == 5000 {
                std::iter::successors(Some(0), |&cursor| store.grow_table(Db(0), expected, cursor)).count();
                early = store.usage().tables;
            }
        }
        assert!((0..KEYS).map(usize::to_le_bytes).all(|key| store.find(Db(0), hasher.hash(&key), &key).is_some()));
        [early, store.usage().tables]
    };
    let ([_, natural], [early, last]) = (table_sizes(0), table_sizes(KEYS));
    assert!(early > natural / 100 * 96 && last < natural / 100 * 104, "{early} and {last} against {natural}");
}

#[test]
fn only_a_write_that_adds_to_what_waits_must_wait() {
    let (hasher, db) = (KeyHasher::new([0, 1, 2, 3]), Db(0));
    let mut store = Store::new(1, hasher.clone(), 0, UnixMillis(0));
    for key in [b"a", b"b", b"A", b"B"] {
        let payload = if key < b"a" { Payload::Object(Box::new(Large(vec![1]))) } else { Payload::EMPTY };
        store.insert(db, hasher.hash(key), key, Record::new(Kind::List, payload));
    }
    let waiting = |store: &Store| -> Vec<u8> {
        b"abcAB".iter().copied().filter(|&key| store.write_must_wait(db, hasher.hash(&[key]), &[key])).collect()
    };
    let (done, _recorded) = channel();
    let collector = Collector { contents: Contents::new(), frozen: Vec::new(), done };
    store.begin_snapshot(Box::new(collector), Arc::new(Behind::default()), Policy::NoEviction);
    assert_eq!(waiting(&store), b"ab");
    let [a, large_a, large_b] = [b"a", b"A", b"B"].map(|key| store.find(db, hasher.hash(key), key).unwrap());
    drop(store.slot(a));
    drop(store.slot(large_b));
    assert_eq!(waiting(&store), b"b");
    store.remove(large_a);
    assert_eq!(waiting(&store), b"bB");
    while store.advance_snapshot() {}
    assert_eq!(waiting(&store), b"");
}
