//! Files from real servers, our own files and payloads, and damaged ones.

mod common;

use common::*;
use ebbcache_rdb::{Fault, Reader, dump, dump_libraries, restore, restore_libraries};
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use store::types::Type;
use store::types::stream::{Stream, StreamId};
use store::{Db, Entry, Store};

const REDIS_8: &[u8] = include_bytes!("files/redis-8.8.rdb");
const VALKEY_9: &[u8] = include_bytes!("files/valkey-9.1.rdb");
const FILES: [&[u8]; 4] =
    [include_bytes!("files/redis-6.2.rdb"), include_bytes!("files/redis-7.2.rdb"), REDIS_8, VALKEY_9];

fn listing(store: &Store) -> String {
    describe(store, Db(0)).iter().map(|(key, value)| format!("{key}: {value}\n")).collect()
}

fn complaint(file: &[u8]) -> String {
    load(file).err().expect("the file is refused").to_string()
}

#[test]
fn every_server_s_file_holds_the_same_keys() {
    for file in FILES {
        assert_eq!(listing(&load(file).unwrap()), include_str!("files/expected.txt"));
    }
}

#[test]
fn field_deadlines_are_read_in_both_dialects() {
    for file in [REDIS_8, VALKEY_9] {
        let keys = describe(&load(file).unwrap(), Db(1));
        assert_eq!(keys["ttl:small"], "hash [a=1@4000000000000, b=2]");
        assert_eq!(keys["ttl:large"], "hash [a=1@4000000000000, b=2, c=3@4000000099999, d=4]");
    }
}

#[test]
fn the_newest_stream_features_load() {
    let keys = describe(&load(REDIS_8).unwrap(), Db(1));
    assert!(keys["nacked"].ends_with("1-1 released, consumer 'ann']"), "{}", keys["nacked"]);
    assert!(keys["producer"].ends_with(" a=1, p1 sent i1]"));
}

#[test]
fn history_belongs_to_the_next_key_only() {
    let (file, mut frames) = (file_of(b"\xf4\x01\x02\x00\xf8\x09\0\x01a\0\xf9\x07\0\x01b\0\0\x01c\0"), Vec::new());
    Reader::new(&file[..], LIMIT, 0).unwrap().next_section(&mut frames).unwrap();
    let histories: Vec<_> =
        frames.iter().map(|it| (it.heading.history.idle_seconds, it.heading.history.frequency)).collect();
    assert_eq!(histories, [(Some(9), None), (None, Some(7)), (None, None)]);
}

#[test]
fn our_files_and_payloads_read_back() {
    for (file, header) in [(FILES[0], b"REDIS0011"), (REDIS_8, b"REDIS0012")] {
        let mut stores = [load(file).unwrap()];
        let saved = save(&mut stores);
        assert!(saved.starts_with(header));
        for db in [Db(0), Db(1)] {
            assert_eq!(describe(&load(&saved).unwrap(), db), describe(&stores[0], db));
            for entry in stores[0].entries(db) {
                let payload = dump(&entry);
                assert_eq!(ebbcache_rdb::try_dump(&entry, |_| true).as_ref(), Ok(&payload));
                assert_eq!(ebbcache_rdb::try_dump(&entry, |bytes| bytes < payload.len()), Err(payload.len()));
                let record = restore(&payload, &decoder(), LIMIT).unwrap().unwrap();
                assert_eq!(
                    describe_entry(&Entry { value: record.payload.as_value(), ..entry }),
                    describe_entry(&entry)
                );
            }
        }
    }
}

#[test]
fn a_stream_keeps_its_counters() {
    let store = load(&save(&mut [load(REDIS_8).unwrap()])).unwrap();
    let stream = Stream::view(store.entries(Db(0)).find(|entry| entry.key == b"stream").unwrap().value);
    assert_eq!((stream.log.entries_added(), stream.log.max_deleted_id()), (5, StreamId { ms: 2, seq: 0 }));
    assert_eq!(stream.groups().map(|group| group.entries_read).collect::<Vec<_>>(), [None, Some(3)]);
    assert_eq!(stream.group(b"idle").unwrap().consumer(b"nobody").unwrap().active, None);
}

#[test]
fn function_libraries_read_back() {
    let (mut stores, sources) = ([new_store()], vec![b"first".to_vec(), vec![b'x'; 1 << 20]]);
    let mut saving = Saving::begin(&mut stores);
    saving.summary.libraries = sources.clone();
    while stores[0].advance_snapshot() {}
    let file = saving.finish();
    let mut reader = Reader::new(&file[..], LIMIT, 0).unwrap();
    while reader.next_section(&mut Vec::new()).unwrap().is_some() {}
    assert!(reader.take_libraries().iter().map(|library| &library.source).eq(&sources));
    assert!(restore_libraries(&dump_libraries(&sources), LIMIT).unwrap() == sources);
}

#[test]
fn a_refusal_gives_the_offset_and_the_cause() {
    let cases: [(&[u8], &str); 9] = [
        (b"\0\x01a\x01b\xf6\x01x", "at offset 14: ebbcache cannot hold a function library of a Redis 7.0 pre-release"),
        (
            b"\x07\x01k\x81\x45\xe2\x52\x38\xdf\x91\x2c\x03",
            "at offset 9: ebbcache cannot hold the data of module type ReJSON-RL",
        ),
        (b"\x63\x01k", "at offset 9: record type 99 is unknown"),
        (b"\x02\x01k\x02\x01a\x01a", "at offset 9: the data is damaged: a set holds a member twice"),
        (b"\x05\x01k\x01\x01a\0\0\0\0\0\0\xf8\x7f", "at offset 9: the data is damaged: a score is not a number"),
        (b"\0\x01k\x81\x7f\xff\xff\xff\xff\xff\xff\xff", "at offset 9: the data ends too early"),
        (b"\0\x01k\xc3\x02\x80\x01\0\0\0\0a", "at offset 9: the data is damaged: compressed data has the wrong length"),
        (b"\0\x01k\xc3\x02\x80\x7f\0\0\0\0a", "at offset 9: a value is larger than the memory allowed"),
        (
            b"\x01\x01k\x81\x7f\xff\xff\xff\xff\xff\xff\xff",
            "at offset 9: the data is damaged: a string has an unknown form",
        ),
    ];
    for (records, message) in cases {
        assert_eq!(complaint(&file_of(records)), message);
    }
    assert_eq!(complaint(b"REDIS0099\xff"), "at offset 0: RDB version 99 is not supported");
    assert_eq!(complaint(b"port 6379\n"), "at offset 0: this is not an RDB file");
}

#[test]
fn any_cut_or_flipped_bit_is_noticed() {
    for at in 0..REDIS_8.len() {
        assert!(matches!(load(&REDIS_8[..at]).err().unwrap().fault, Fault::Truncated));
        let mut file = REDIS_8.to_vec();
        file[at] ^= 1 << (at % 8);
        assert!(load(&file).is_err(), "byte {at}");
    }
}

#[test]
fn whatever_loads_from_a_mangled_file_is_a_sound_value() {
    let (mut rng, mut loaded) = (SmallRng::seed_from_u64(1), 0);
    for round in 0..8000 {
        let mut file = FILES[round % FILES.len()].to_vec();
        let end = file.len() - 8;
        file[end..].fill(0);
        for _ in 0..rng.random_range(1..4) {
            file[rng.random_range(9..end)] = [0, 1, 0x7f, 0x80, 0xff, rng.random()][rng.random_range(0..6)];
        }
        if let Ok(store) = load(&file) {
            let expected = listing(&store);
            assert_eq!(listing(&load(&save(&mut [store])).unwrap()), expected, "round {round}");
            loaded += 1;
        }
    }
    assert!(loaded > 500);
}
