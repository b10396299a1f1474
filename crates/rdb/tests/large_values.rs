//! Large values of every type: what a snapshot, a write during one, and a load cost in memory.

mod common;
#[path = "../../store/tests/counting/mod.rs"]
mod counting;

use std::io;

use common::*;
use ebbcache_rdb::{dump, dump_len};
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use store::types::hash::Hash;
use store::types::list::{End, List};
use store::types::set::Set;
use store::types::sorted_set::SortedSet;
use store::types::stream::{Delivery, Keep, Precision, Stream, StreamId};
use store::types::string::Str;
use store::types::{Element, Score, Type};
use store::{Db, Deadline, Kind, Payload, Record, Slot, Store, UnixMillis, allocation_size};

const ELEMENTS: u64 = 20_000;
const KEY: &[u8] = b"key";
const MB: usize = 1 << 20;

/// Short and long by turns, since they are stored differently.
fn text(number: u64) -> Vec<u8> {
    format!("e{number:0width$}", width = [8, 40, 200][number as usize % 3]).into_bytes()
}

fn add(slot: &mut Slot, number: u64, text: &[u8]) {
    let limits = decoder();
    match slot.kind() {
        Kind::String => {
            let start = Str::view(slot.value()).bytes().len();
            Str::edit(slot, start..start + text.len(), |bytes| bytes[start..].copy_from_slice(text));
        }
        Kind::List => List::push(slot, End::Back, text, limits.list),
        Kind::Set => _ = Set::insert(slot, text, limits.set),
        Kind::SortedSet => _ = SortedSet::insert(slot, text, Score::new(number as f64).unwrap(), limits.sorted_set),
        Kind::Hash => {
            let deadline = if number % 2 == 1 { Deadline::at(UnixMillis(number as i64)) } else { Deadline::NEVER };
            Hash::insert(slot, Element { key: &text[..text.len().min(300)], value: text, deadline }, limits.hash);
        }
        Kind::Stream => {
            let (stream, group, consumer) = (Stream::edit(slot), [(number % 3) as u8], [(number % 5) as u8]);
            let id = StreamId { ms: stream.log.last_id().ms + 1, seq: 0 };
            stream.log.append(id, [(&text[..2], text)].into_iter(), limits.stream).unwrap();
            stream.create_group(&group, id, None);
            stream.edit_group(&group, |group, _| {
                group.create_consumer(&consumer, UnixMillis(1), None);
                group.assign(id, &consumer, Delivery { time: UnixMillis(2), count: number })
            });
        }
    }
}

/// One small write of any sort.
fn change(slot: &mut Slot, rng: &mut SmallRng) {
    let (number, limits) = (rng.random_range(0..ELEMENTS), decoder());
    let (at, old, id) = (number as usize / 2, text(number), StreamId { ms: number, seq: 0 });
    match (slot.kind(), rng.random_range(0..5)) {
        (_, 0) => add(slot, number + 1, &text(number + ELEMENTS * rng.random_range(0..2))),
        (Kind::String, 1) => _ = Str::set_bit(slot, 800 * at, true),
        (Kind::String, _) => Str::edit(slot, 100 * at..100 * at + 5000, |bytes| bytes[100 * at..][..5000].fill(7)),
        (Kind::List, 1) => List::set(slot, at, &old, limits.list),
        (Kind::List, 2) => List::remove_end(slot, [End::Front, End::Back][at % 2], 3, limits.list),
        (Kind::List, 3) => List::insert(slot, at, &old, limits.list),
        (Kind::List, _) => _ = List::remove_copies(slot, &text(number % 500), End::Back, 1, limits.list),
        (Kind::Set, _) => _ = Set::remove(slot, &old),
        (Kind::SortedSet, 1) => SortedSet::remove_ranks(slot, at..at + 3),
        (Kind::SortedSet, _) => _ = SortedSet::remove(slot, &old),
        (Kind::Hash, 1) => Hash::set_deadline(slot, &old, Deadline::at(UnixMillis(1 << 40)), limits.hash),
        (Kind::Hash, 2) => _ = Hash::expire(slot, UnixMillis(at as i64 / 10), 2),
        (Kind::Hash, _) => _ = Hash::remove(slot, &old),
        (Kind::Stream, 1) => _ = Stream::edit(slot).log.remove(id),
        (Kind::Stream, 2) => {
            _ = Stream::edit(slot).log.trim(Keep::Newest(ELEMENTS as usize - at / 9), Precision::Exact)
        }
        (Kind::Stream, _) if at < 20 => _ = Stream::edit(slot).remove_group(&[at as u8]),
        (Kind::Stream, _) => _ = Stream::edit(slot).edit_group(&[(at % 3) as u8], |group, _| group.acknowledge(id)),
    }
}

fn slot(store: &mut Store) -> Slot<'_> {
    store.slot(find(store, Db(0), KEY).unwrap())
}

fn store_with(kind: Kind, texts: impl Iterator<Item = Vec<u8>>) -> Store {
    let mut store = new_store();
    put(&mut store, Db(0), KEY, Record::new(kind, Payload::EMPTY));
    if kind == Kind::Stream {
        Stream::initialize(&mut slot(&mut store));
    }
    (0..).zip(texts).for_each(|(number, text)| add(&mut slot(&mut store), number, &text));
    store
}

fn ordinary(kind: Kind) -> Store {
    store_with(kind, (0..ELEMENTS).map(text))
}

fn heap(stores: &[Store]) -> usize {
    stores.iter().map(|store| store.usage().heap).sum()
}

#[test]
fn writes_during_a_snapshot_cost_what_they_change_and_leave_it_as_it_was() {
    for (seed, kind) in (0..).zip(Kind::ALL) {
        let (mut stores, mut twin) = ([ordinary(kind), new_store()], ordinary(kind));
        let [mut rng, mut twin_rng] = [seed; 2].map(SmallRng::seed_from_u64);
        let (expected, whole) = (describe(&stores[0], Db(0)), heap(&stores));
        let saving = Saving::begin(&mut stores);
        while stores[0].advance_snapshot() | stores[1].advance_snapshot() {}
        let (uncounted, mut home) = (counting::live().wrapping_sub(heap(&stores)), 0);
        for round in 0..1500 {
            let before = heap(&stores);
            if round % 100 == 50 {
                let record = stores[home].take(find(&stores[home], Db(0), KEY).unwrap());
                home = 1 - home;
                put(&mut stores[home], Db(0), KEY, record);
            }
            change(&mut slot(&mut stores[home]), &mut rng);
            // A string that grows takes an eighth more.
            assert!(heap(&stores) < before + if kind == Kind::String { whole / 7 } else { 64 << 10 }, "{kind:?}");
            let error = counting::live().wrapping_sub(heap(&stores)).wrapping_sub(uncounted) as isize;
            assert!(error.unsigned_abs() < whole / 30, "{kind:?} is counted wrong by {error} of {whole}");
        }
        assert!(describe(&load(&saving.finish()).unwrap(), Db(0)) == expected, "{kind:?}");

        (0..1500).for_each(|_| change(&mut slot(&mut twin), &mut twin_rng));
        assert!(describe(&stores[home], Db(0)) == describe(&twin, Db(0)), "{kind:?}");
        assert!(heap(&stores).abs_diff(twin.usage().heap) < whole / 30, "{kind:?} keeps something");
    }
}

#[test]
fn a_removed_value_stays_in_the_accounts_until_it_is_saved() {
    let removals: [fn(&mut Store); 3] =
        [|store| slot(store).remove(), |store| slot(store).overwrite(Str::record(b"new")), |store| store.flush(Db(0))];
    for (kind, remove) in Kind::ALL.into_iter().flat_map(|kind| removals.map(|remove| (kind, remove))) {
        let mut stores = [ordinary(kind)];
        let (expected, whole) = (describe(&stores[0], Db(0)), heap(&stores));
        let (saving, before) = (Saving::begin(&mut stores), counting::live());
        change(&mut slot(&mut stores[0]), &mut SmallRng::seed_from_u64(3));
        remove(&mut stores[0]);
        while stores[0].advance_snapshot() || stores[0].free_garbage() {}
        let freed = before.wrapping_sub(counting::live()) as isize;
        assert!((whole as isize - freed).abs_diff(heap(&stores) as isize) < whole / 30, "{kind:?}");
        assert!(freed > -(whole as isize) / 6 && stores[0].snapshot_holds_garbage(), "{kind:?}");
        assert!(describe(&load(&saving.finish()).unwrap(), Db(0)) == expected, "{kind:?}");
        assert_eq!(heap(&stores), 0, "{kind:?}");
    }
}

#[test]
fn a_value_is_never_whole_in_its_encoded_form() {
    for (kind, has_huge_element) in Kind::ALL.into_iter().flat_map(|kind| [(kind, false), (kind, true)]) {
        let huge = has_huge_element.then(|| vec![b'x'; 8 * MB]);
        let mut stores = [store_with(kind, (0..ELEMENTS).map(text).chain(huge))];
        let (_, peak) = counting::peak_of(|| {
            let saving = Saving::begin(&mut stores);
            while stores[0].advance_snapshot() {}
            saving.write_to(io::sink())
        });
        assert!(peak < MB / 2, "saving a {kind:?} took {peak}");

        let file = save(&mut stores);
        let (loaded, peak) = counting::peak_of(|| load(&file).unwrap());
        // A stream's node is read whole, and so is the list of a group's pending entries.
        let node = if kind == Kind::Stream && has_huge_element { 8 * MB } else { 0 };
        assert!(peak < loaded.usage().heap + node + 2 * MB, "loading a {kind:?} took {peak}");
        assert!(describe(&loaded, Db(0)) == describe(&stores[0], Db(0)), "{kind:?}");

        let entry = stores[0].entries(Db(0)).next().unwrap();
        let payload = dump(&entry);
        assert_eq!([payload.len(), payload.capacity()], [dump_len(&entry); 2]);
    }
}

#[test]
fn a_huge_compressed_string_unfolds_as_it_is_read() {
    // Each step is 32 literal bytes, and then a copy of the last 3.
    let (steps, literal) = (300_000, [b'a'; 31]);
    let compressed = [&[31][..], &literal, b"b\x20\x02"].concat().repeat(steps);
    let lengths = [compressed.len(), 35 * steps].map(|len| [&[0x80][..], &(len as u32).to_be_bytes()].concat());
    let file = file_of(&[&b"\0\x01k\xc3"[..], &lengths.concat(), &compressed].concat());
    let (store, peak) = counting::peak_of(|| load(&file).unwrap());
    assert!(
        Str::view(store.entries(Db(0)).next().unwrap().value).bytes()
            == [&literal, &b"baab"[..]].concat().repeat(steps)
    );
    assert!(peak < 35 * steps + MB, "it took {peak}");
}

#[test]
fn a_cut_or_a_flipped_bit_in_a_long_record_is_noticed() {
    for kind in Kind::ALL {
        let file = save(&mut [ordinary(kind)]);
        for at in [file.len() / 2, file.len() - 12] {
            assert!(load(&file[..at]).err().unwrap().to_string().ends_with("the data ends too early"));
            let mut file = file.clone();
            file[at] ^= 1;
            assert!(load(&file).is_err());
        }
    }
}

#[test]
fn urgent_records_overtake_a_large_value_through_the_spool() {
    let mut stores = [ordinary(Kind::List), new_store()];
    (0..ELEMENTS).map(text).for_each(|key| put(&mut stores[1], Db(1), &key, Str::record(&key)));
    let saving = Saving::begin(&mut stores);
    stores.iter_mut().for_each(|store| while store.advance_snapshot() {});
    let (file, is_spooled) = saving.write_to(Vec::new());
    let loaded = load(&file).unwrap();
    assert!(is_spooled && describe(&loaded, Db(0)) == describe(&stores[0], Db(0)));
    assert!(describe(&loaded, Db(1)) == describe(&stores[1], Db(1)));
}
