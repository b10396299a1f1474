//! Hashes, sets and sorted sets against plain models, in every encoding.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;

use ebbcache_store::types::hash::Hash;
use ebbcache_store::types::operand::Operand;
use ebbcache_store::types::set::{Set, SetLimits};
use ebbcache_store::types::sorted_set::SortedSet;
use ebbcache_store::types::{self, Batch, Draft, Element, Holder, Limits, Score, Type};
use ebbcache_store::{Db, Deadline, KeyHasher, Kind, Payload, Record, Slot, Store, UnixMillis, Value};
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

const USUAL: Limits = Limits { entries: 128 };
const NEVER_PACKED: Limits = Limits { entries: 0 };
const UNBOUNDED: Limits = Limits { entries: usize::MAX };

/// The limits, the number of different keys, and the longest padding of a key or value.
const SHAPES: [(Limits, u32, usize); 6] = [
    (USUAL, 6, 4),
    (USUAL, 120, 40),
    (USUAL, 300, 300),
    (UNBOUNDED, 150, 300),
    (NEVER_PACKED, 20, 30),
    (USUAL, 6000, 30),
];

/// Random changes to one key, which first grows and then shrinks.
struct Run {
    rng: SmallRng,
    limits: Limits,
    keys: u32,
    padding: usize,
    is_growing: bool,
    now: UnixMillis,
}

impl Run {
    fn key(&mut self) -> Vec<u8> {
        let number = self.rng.random_range(0..self.keys) as usize;
        match number {
            0 => Vec::new(),
            _ => format!("{}{number}", "k".repeat(number * 7 % self.padding)).into_bytes(),
        }
    }

    fn value(&mut self) -> Vec<u8> {
        vec![self.rng.random(); self.rng.random_range(0..self.padding)]
    }

    fn inserts(&mut self) -> bool {
        self.rng.random_bool(if self.is_growing { 0.8 } else { 0.03 })
    }
}

fn run_all<M: Default>(kind: Kind, step: impl Fn(&mut Run, &mut Slot, &mut M), compare: impl Fn(Value, &M)) {
    for (seed, (limits, keys, padding)) in (0..).zip(SHAPES.repeat(2)) {
        println!("seed {seed}");
        let mut run =
            Run { rng: SmallRng::seed_from_u64(seed), limits, keys, padding, is_growing: true, now: UnixMillis(0) };
        let hasher = KeyHasher::new([seed, 1, 2, 3]);
        let mut store = Store::new(1, hasher.clone(), seed, UnixMillis(0));
        let mut at = store.insert(Db(0), hasher.hash(b"key"), b"key", Record::new(kind, Payload::EMPTY));
        let mut model = M::default();
        for round in 0..24 {
            run.is_growing = round % 12 < 4;
            let mut slot = store.slot(at);
            (0..keys / 2 + 20).for_each(|_| step(&mut run, &mut slot, &mut model));
            at = slot.location();
            drop(slot);
            while store.defragment_heap() {}
            compare(store.entry(at).value, &model);
            compare(store.entry(at).value.duplicate().as_value(), &model);
        }
        store.remove(at);
        while store.free_garbage() {}
        assert_eq!(store.usage().heap, 0);
    }
}

#[test]
fn a_hash_matches_its_model() {
    type Model = BTreeMap<Vec<u8>, (Vec<u8>, Deadline)>;
    let step = |run: &mut Run, slot: &mut Slot, model: &mut Model| {
        let (key, value, now) = (run.key(), run.value(), run.now);
        let time = UnixMillis(now.0 + run.rng.random_range(0..1000));
        let deadline = if run.rng.random() { Deadline::at(time) } else { Deadline::NEVER };
        match run.rng.random_range(0..200) {
            0 => {
                run.now.0 += run.rng.random_range(0..60);
                let (before, limit) = (model.len(), run.rng.random_range(0..50));
                model.retain(|_, field| !field.1.has_passed(run.now));
                assert_eq!(Hash::expire(slot, run.now, limit), before - model.len());
                let earliest = model.values().map(|field| field.1).min().unwrap_or(Deadline::NEVER);
                assert!(slot.entry().field_deadline == earliest || slot.entry().field_deadline.has_passed(run.now));
            }
            1..30 => {
                Hash::set_deadline(slot, &key, deadline, run.limits);
                model.entry(key.clone()).and_modify(|field| field.1 = deadline);
            }
            _ if run.inserts() => {
                let is_new = Hash::insert(slot, Element { key: &key, value: &value, deadline }, run.limits);
                assert_eq!(is_new, model.insert(key.clone(), (value, deadline)).is_none());
            }
            _ => assert_eq!(Hash::remove(slot, &key), model.remove(&key).is_some()),
        }
        let found = Hash::view(slot.value()).get(&key).map(|field| (field.value.to_vec(), field.deadline));
        assert_eq!(found.as_ref(), model.get(&key));
        assert!(found.is_none_or(|field| slot.entry().field_deadline <= field.1));
        assert_eq!(slot.is_empty(), model.is_empty());
    };
    run_all(Kind::Hash, step, |value, model| {
        let hash = Hash::view(value);
        let fields: Model =
            hash.iter().map(|field| (field.key.to_vec(), (field.value.to_vec(), field.deadline))).collect();
        assert_eq!((&fields, hash.len()), (model, model.len()));
        assert!(hash.iter().eq((0..hash.len()).map(hash.by_index())));
        assert!(hash.scan(0).0.all(|field| model.contains_key(field.key)));
    });
}

fn check_sets(member: impl Fn(&mut Run) -> Vec<u8>) {
    let step = |run: &mut Run, slot: &mut Slot, model: &mut BTreeSet<Vec<u8>>| {
        let member = member(run);
        assert_eq!(Set::view(slot.value()).contains(&member), model.contains(&member));
        if run.inserts() {
            let limits = SetLimits { integers: run.limits.entries, packed: run.limits };
            assert_eq!(Set::insert(slot, &member, limits), model.insert(member));
        } else {
            assert_eq!(Set::remove(slot, &member), model.remove(&member));
        }
        assert_eq!(slot.is_empty(), model.is_empty());
    };
    run_all(Kind::Set, step, |value, model| {
        let set = Set::view(value);
        assert_eq!((&set.iter().map(|member| member.to_vec()).collect(), set.len()), (model, model.len()));
        assert!(set.iter().enumerate().all(|(index, member)| *set.at(index) == *member));

        let mut batch = Batch::new(Kind::Set, 7);
        model.iter().for_each(|member| Set::stage(&mut batch, member));
        let mut draft = Set::finish(batch, SetLimits { integers: 200, packed: USUAL }).unwrap();
        assert_eq!(Set::view(draft.value()).len(), model.len());
        assert!(model.iter().all(|member| Set::remove(&mut draft, member)) && draft.finish().is_none());
    });
}

#[test]
fn a_set_of_strings_matches_its_model() {
    check_sets(Run::key);
}

#[test]
fn a_set_of_integers_matches_its_model() {
    check_sets(|run| {
        let number = i64::from(run.rng.random_range(0..run.keys)) - 3;
        match run.rng.random_range(0..400) {
            0 => format!("0{number}"),
            1 => (i64::MIN + number.abs()).to_string(),
            2..5 => (number << 16).to_string(),
            _ => number.to_string(),
        }
        .into_bytes()
    });
}

#[test]
fn a_sorted_set_matches_its_model() {
    type Model = BTreeMap<Vec<u8>, Score>;
    fn sorted(model: &Model) -> Vec<(Score, &[u8])> {
        BTreeSet::from_iter(model.iter().map(|(member, &score)| (score, &member[..]))).into_iter().collect()
    }
    let step = |run: &mut Run, slot: &mut Slot, model: &mut Model| {
        let member = run.key();
        let number = match run.rng.random_range(0..4) {
            0 => [0.0, -0.0, f64::INFINITY, f64::NEG_INFINITY][run.rng.random_range(0..4)],
            1 => f64::from_bits(run.rng.random::<u64>() << run.rng.random_range(0..64)),
            _ => run.rng.random_range(-5..5).into(),
        };
        let score = Score::new(number).unwrap_or_default();
        if run.rng.random_range(0..300) == 0 {
            let start = run.rng.random_range(0..=model.len());
            let ranks = start..model.len().min(start + run.rng.random_range(0..100));
            let gone: Vec<_> = sorted(model)[ranks.clone()].iter().map(|(_, member)| member.to_vec()).collect();
            SortedSet::remove_ranks(slot, ranks);
            gone.iter().for_each(|member| _ = model.remove(member));
        } else if run.inserts() {
            assert_eq!(SortedSet::insert(slot, &member, score, run.limits), model.insert(member, score));
        } else {
            assert_eq!(SortedSet::remove(slot, &member), model.remove(&member).is_some());
        }
    };
    run_all(Kind::SortedSet, step, |value, model| {
        let (set, sorted) = (SortedSet::view(value), sorted(model));
        assert!(set.iter().map(|one| (one.score, one.member)).eq(sorted.iter().copied()));
        assert!(set.iter().rev().map(|one| one.member).eq(sorted.iter().rev().map(|one| one.1)));
        for (rank, &(score, member)) in sorted.iter().enumerate() {
            assert_eq!(set.rank(member), Some((rank, score)));
            let ties = sorted.partition_point(|one| one.0 < score)..sorted.partition_point(|one| one.0 <= score);
            assert_eq!(set.ranks_by_score(score.get()..=score.get()), ties);
            assert_eq!(set.ranks_by_score((Bound::Excluded(score.get()), Bound::Unbounded)), ties.end..sorted.len());
        }

        let mut batch = Batch::new(Kind::SortedSet, 7);
        model.iter().for_each(|(member, &score)| SortedSet::stage(&mut batch, member, score));
        let mut draft = batch.finish(USUAL).unwrap();
        let gone = sorted.len() / 8..sorted.len() * 3 / 4;
        SortedSet::remove_ranks(&mut draft, gone.clone());
        for (rank, &(score, member)) in sorted.iter().enumerate().rev() {
            let left = (!gone.contains(&rank)).then(|| (rank - if rank < gone.start { 0 } else { gone.len() }, score));
            assert_eq!(SortedSet::view(draft.value()).rank(member), left);
            assert_eq!(SortedSet::remove(&mut draft, member), left.is_some());
        }
        assert!(draft.finish().is_none());
    });
}

#[test]
fn members_of_equal_score_are_found_by_their_bytes() {
    let mut draft = Draft::new(Kind::SortedSet, 1);
    let members: Vec<String> = (0..5000).map(|number| format!("{number:030}")).collect();
    members
        .iter()
        .rev()
        .for_each(|member| _ = SortedSet::insert(&mut draft, member.as_bytes(), Score::default(), USUAL));
    let set = SortedSet::view(draft.value());
    for (rank, member) in members.iter().map(String::as_bytes).enumerate() {
        assert_eq!(set.ranks_by_member(Bound::Included(member), Bound::Unbounded), rank..5000);
        assert_eq!(set.ranks_by_member(Bound::Unbounded, Bound::Excluded(member)), 0..rank);
        assert!(set.ranks_by_member(Bound::Excluded(member), Bound::Included(member)).is_empty());
    }
}

#[test]
fn a_scan_meets_every_member_that_stays() {
    let (mut draft, limits) = (Draft::new(Kind::Set, 1), SetLimits { integers: 0, packed: NEVER_PACKED });
    let name = |prefix: &str, number: usize| format!("{prefix}{number}").into_bytes();
    let mut unseen: BTreeSet<_> = (0..1000).map(|number| name("stays", number)).collect();
    unseen.iter().for_each(|member| _ = Set::insert(&mut draft, member, limits));
    let (mut cursor, mut calls) = (Some(0), 0);
    while let Some(at) = cursor {
        let (members, next) = Set::view(draft.value()).scan(at);
        members.for_each(|member| _ = unseen.remove(&*member));
        (cursor, calls) = (next, calls + 1);
        for member in (calls % 4 * 1000..).take(1000).map(|number| name("passes", number)) {
            assert!(Set::insert(&mut draft, &member, limits) || Set::remove(&mut draft, &member));
        }
    }
    assert!(unseen.is_empty() && calls > 16);
}

#[test]
fn fields_that_expire_together_are_hidden_at_once_and_freed_in_slices() {
    let (mut draft, now) = (Draft::new(Kind::Hash, 1), UnixMillis(10));
    for number in 0..10_000 {
        let deadline = if number == 0 { Deadline::NEVER } else { Deadline::at(UnixMillis(9)) };
        Hash::insert(&mut draft, Element { key: number.to_string().as_bytes(), value: b"", deadline }, USUAL);
    }
    let hasher = KeyHasher::new([0; 4]);
    let mut store = Store::new(1, hasher.clone(), 0, now);
    let at = store.insert(Db(0), hasher.hash(b"key"), b"key", draft.finish().unwrap());
    let (full, mut slot) = (store.usage().heap, store.slot(at));
    assert_eq!(Hash::expire(&mut slot, now, 100), 9999);
    assert!(Hash::view(slot.value()).iter().map(|field| field.key).eq([b"0"]));
    for _ in 1..100 {
        assert!(slot.entry().field_deadline.has_passed(now));
        assert_eq!(Hash::expire(&mut slot, now, 100), 0);
    }
    assert_eq!(slot.entry().field_deadline, Deadline::NEVER);
    drop(slot);
    assert!(store.usage().heap < full / 100);
}

#[test]
fn encodings_follow_the_limits() {
    let hasher = KeyHasher::new([0; 4]);
    let mut store = Store::new(1, hasher.clone(), 0, UnixMillis(0));
    let limits = SetLimits { integers: 4, packed: Limits { entries: 3 } };
    for (members, encoding) in [
        ("1 2 3 4 4", "intset"),
        ("1 2 3 4 5", "hashtable"),
        ("1 2 a a", "listpack"),
        ("1 2 3 a", "hashtable"),
        ("123456 a", "hashtable"),
        ("abcde", "listpack"),
        ("abcdef", "hashtable"),
    ] {
        let mut draft = Draft::new(Kind::Set, 0);
        members.split(' ').for_each(|member| _ = Set::insert(&mut draft, member.as_bytes(), limits));
        let at = store.insert(Db(0), hasher.hash(members.as_bytes()), members.as_bytes(), draft.finish().unwrap());
        assert_eq!(types::encoding(&store.entry(at), 5), encoding, "{members}");
    }
}

#[test]
fn a_small_hash_stays_packed_with_long_values() {
    let mut draft = Draft::new(Kind::Hash, 0);
    for field in [b"data", b"opts"] {
        Hash::insert(&mut draft, Element::new(field, &[b'x'; 4000]), USUAL);
    }
    assert!(draft.value().packed().is_some_and(|bytes| bytes.len() < 8020));
}

#[test]
fn a_batch_notices_a_member_that_comes_twice() {
    for (count, prefix) in [(3, ""), (3, "m"), (5000, ""), (5000, &"m".repeat(200))] {
        let mut batch = Batch::new(Kind::Set, 1);
        (0..count).chain([1]).for_each(|number| Set::stage(&mut batch, format!("{prefix}{number}").as_bytes()));
        assert!(Set::finish(batch, SetLimits { integers: 512, packed: USUAL }).is_none());
    }
}

#[test]
fn an_operand_finds_its_members_in_others_of_any_size_and_seed() {
    let multiples = |step: usize, seed: u64| {
        let (mut draft, members) = (Draft::new(Kind::SortedSet, seed), (0..6000).step_by(step));
        for number in members {
            SortedSet::insert(&mut draft, number.to_string().as_bytes(), Score::new(number as f64).unwrap(), USUAL);
        }
        (step, draft)
    };
    let sets = [multiples(1, 0), multiples(2, 0), multiples(3, 0), multiples(3, 1), multiples(20, 0), multiples(99, 0)];
    let operands = sets.iter().map(|(_, draft)| Operand::new(Kind::SortedSet, draft.value()));
    for operand in operands.clone() {
        let mut visited = 0;
        let outcome = operand.try_for_each(operands.clone(), |member, score, lookups| {
            visited += 1;
            let expected = sets.iter().map(|&(step, _)| (score as usize).is_multiple_of(step).then_some(score));
            lookups.iter().map(|lookup| lookup.score(&member)).eq(expected).then_some(()).ok_or(score)
        });
        assert_eq!((outcome, visited), (Ok(()), operand.len()));
    }
}
