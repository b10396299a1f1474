//! What a large collection says that it holds is what it has taken from the allocator.

mod counting;

use ebbcache_store::types::hash::Hash;
use ebbcache_store::types::sorted_set::SortedSet;
use ebbcache_store::types::{Batch, Draft, Element, Holder, Limits, Score, Type};
use ebbcache_store::{Deadline, Kind, Payload, UnixMillis, allocation_size};

const LIMITS: Limits = Limits { entries: 0 };

fn check(kind: Kind, insert: impl Fn(&mut Draft, &[u8], usize), remove: impl Fn(&mut Draft, &[u8]) -> bool) {
    let keys: Vec<_> = (0..80_000).map(|number| format!("{number:0width$}", width = number % 7 * 25)).collect();
    let before = counting::live();
    let held = || counting::live().wrapping_sub(before);
    let mut draft = Draft::new(kind, 1);
    for (number, key) in keys.iter().chain(&keys[..9000]).enumerate() {
        insert(&mut draft, key.as_bytes(), number);
        assert_eq!(draft.heap_bytes(), held());
    }
    let full = held();
    for key in &keys[20_000..] {
        assert!(remove(&mut draft, key.as_bytes()));
        assert_eq!(draft.heap_bytes(), held());
    }
    assert!(held() < full / 3);

    let Payload::Object(mut object) = draft.finish().unwrap().payload else { panic!("it is packed") };
    let mut cursor = Some(0);
    while let Some(at) = cursor {
        cursor = object.defragment(at);
    }
    let copy = object.duplicate();
    assert_eq!(object.heap_bytes() + copy.heap_bytes(), held());
    drop(copy);
    let mut slices = 0;
    while !object.free_some() {
        assert_eq!(object.heap_bytes(), held());
        slices += 1;
    }
    assert!(slices > 20 && held() < 64 << 10);
}

#[test]
fn a_hash_counts_its_memory_exactly() {
    let insert = |draft: &mut Draft, key: &[u8], number: usize| {
        let deadline = if number % 3 == 1 { Deadline::at(UnixMillis(number as i64 % 100)) } else { Deadline::NEVER };
        Hash::insert(draft, Element { key, value: &[0; 200][..number % 200], deadline }, LIMITS);
    };
    check(Kind::Hash, insert, Hash::remove);
}

#[test]
fn a_sorted_set_counts_its_memory_exactly() {
    let insert = |draft: &mut Draft, key: &[u8], number: usize| {
        SortedSet::insert(draft, key, Score::new((number % 300) as f64).unwrap(), LIMITS);
    };
    check(Kind::SortedSet, insert, SortedSet::remove);
}

#[test]
fn a_sorted_set_from_a_batch_counts_its_memory_exactly_and_after_losing_a_range() {
    let members: Vec<_> = (0..50_000).map(|number| format!("{number:08}{}", "x".repeat(number % 40))).collect();
    let before = counting::live();
    let mut batch = Batch::new(Kind::SortedSet, 1);
    members.iter().for_each(|member| SortedSet::stage(&mut batch, member.as_bytes(), Score::default()));
    let (foreseen, staged) = (batch.peak_bytes(), counting::live().wrapping_sub(before));
    let (mut draft, added) = counting::peak_of(|| batch.finish(LIMITS).unwrap());
    assert!(staged + added <= foreseen);
    let full = counting::live().wrapping_sub(before);
    assert_eq!(draft.heap_bytes(), full);
    SortedSet::remove_ranks(&mut draft, 100..49_000);
    assert_eq!(draft.heap_bytes(), counting::live().wrapping_sub(before));
    assert!(draft.heap_bytes() < full / 20);
}

#[test]
fn middling_values_take_little_more_than_their_bytes_and_survive_churn() {
    for len in [130, 300, 520, 700] {
        let (mut draft, text) = (Draft::new(Kind::Hash, 1), |number: usize, len| format!("{number:>len$}"));
        let set = |draft: &mut Draft, key: usize, value: &str| {
            Hash::insert(draft, Element::new(&key.to_le_bytes()[..2], value.as_bytes()), LIMITS);
        };
        let mut model: Vec<_> = (0..2000).map(|key| text(key, len)).collect();
        model.iter().enumerate().for_each(|(key, value)| set(&mut draft, key, value));
        assert!(draft.heap_bytes() < 2000 * (len + len / 16 + 16), "{len}: {}", draft.heap_bytes());
        for round in 0..20_000_usize {
            let key = round * round % 1999;
            model[key] = text(round, len + round / 7 % 3 * 150);
            set(&mut draft, key, &model[key]);
        }
        let hash = Hash::view(draft.value());
        let found = |key: usize| hash.get(&key.to_le_bytes()[..2]).unwrap().value;
        assert!(model.iter().enumerate().all(|(key, value)| found(key) == value.as_bytes()));
        assert!(draft.heap_bytes() < model.concat().len() * 4 / 3, "{len}: {}", draft.heap_bytes());
    }
}
