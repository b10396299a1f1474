use std::collections::BTreeMap;

use ebbcache_store::types::stream::{Delivery, End, Keep, Limits, Log, Precision, Refusal, Stream, StreamId};
use ebbcache_store::{Object, UnixMillis};
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

use crate::heap;

type Fields = Vec<(Vec<u8>, Vec<u8>)>;

fn id(ms: u64, seq: u64) -> StreamId {
    StreamId { ms, seq }
}

fn append(log: &mut Log, id: StreamId, fields: &Fields, limits: Limits) -> Result<(), Refusal> {
    log.append(id, fields.iter().map(|(name, value)| (&name[..], &value[..])), limits)
}

fn log_of(len: u64, limits: Limits) -> Log {
    let mut log = Log::default();
    (1..=len).for_each(|ms| append(&mut log, id(ms, 0), &vec![("name".into(), "value".into())], limits).unwrap());
    log
}

fn random_fields(rng: &mut SmallRng) -> Fields {
    let names: &[&str] = [&["a", "b"][..], &["a", "b"], &["a"], &["a", "b", ""], &["b", "a"]][rng.random_range(0..5)];
    let longest = if rng.random_ratio(1, 50) { 9000 } else { 30 };
    names.iter().map(|&name| (name.into(), vec![rng.random(); rng.random_range(0..longest)])).collect()
}

fn random_step(log: &mut Log, model: &mut BTreeMap<StreamId, Fields>, rng: &mut SmallRng, limits: Limits) {
    let last = log.last_id();
    let some_id = id(rng.random_range(log.first_id().ms..=last.ms), rng.random_range(0..3));
    match rng.random_range(0..100) {
        0 => {
            let keep = model.len().saturating_sub(rng.random_range(0..20));
            assert_eq!(log.trim(Keep::Newest(keep), Precision::Exact), model.len() - keep);
            (keep..model.len()).for_each(|_| drop(model.pop_first()));
        }
        1 => {
            let from = id(log.first_id().ms + rng.random_range(0..9), 1);
            let kept = model.split_off(&from);
            assert_eq!(log.trim(Keep::From(from), Precision::Exact), std::mem::replace(model, kept).len());
        }
        2..30 => assert_eq!(log.remove(some_id), model.remove(&some_id).is_some()),
        30 => assert_eq!(append(log, last, &random_fields(rng), limits), Err(Refusal::NotAfterLastId)),
        _ => {
            let next = if rng.random() { last.successor().unwrap() } else { id(last.ms + 1, rng.random_range(0..2)) };
            append(log, next, model.entry(next).or_insert(random_fields(rng)), limits).unwrap();
        }
    }
}

#[test]
fn a_log_behaves_like_a_sorted_map() {
    for (seed, (bytes, entries)) in [(4096, 100), (0, 1), (200, 0), (0, 7), (0, 0)].into_iter().enumerate() {
        let (mut rng, limits) = (SmallRng::seed_from_u64(seed as u64), Limits::new(bytes, entries));
        let (mut stream, mut model) = (Stream::default(), BTreeMap::new());
        for step in 0..6000 {
            random_step(&mut stream.log, &mut model, &mut rng, limits);
            if step % 700 == 0 {
                heap::defragment(&mut stream);
            }
            let log = &stream.log;
            assert_eq!((log.len(), log.first_id()), (model.len(), model.keys().next().copied().unwrap_or_default()));
            let start = id(rng.random_range(0..log.last_id().ms + 3), rng.random_range(0..3));
            let ids = start..=id(start.ms + rng.random_range(1..8), rng.random_range(0..3));
            let owned = |(name, value): (&[u8], &[u8])| (name.to_vec(), value.to_vec());
            let read =
                |toward| log.range(ids.clone(), toward).map(|entry| (entry.id, entry.fields().map(owned).collect()));
            let expected = model.range(ids.clone()).map(|(&id, fields)| (id, fields.clone()));
            assert!(read(End::Back).eq(expected.clone()) && read(End::Front).eq(expected.rev()));
        }
        assert!(stream.log.iter().map(|entry| entry.id).eq(model.into_keys()));
        heap::free_and_audit(Box::new(stream));
    }
}

#[test]
fn approximate_trimming_removes_whole_nodes_within_its_limit() {
    let mut log = log_of(100, Limits::new(4096, 10));
    assert_eq!(log.trim(Keep::Newest(75), Precision::WholeNodes(usize::MAX)), 20);
    assert_eq!(log.trim(Keep::Newest(0), Precision::WholeNodes(19)), 10);
    assert_eq!(log.trim(Keep::From(id(50, 0)), Precision::WholeNodes(usize::MAX)), 10);
    assert_eq!(log.first_id(), id(41, 0));
}

#[test]
fn counters_must_agree_with_the_entries() {
    let mut log = log_of(5, Limits::new(0, 0));
    assert_eq!(log.set_counters(id(4, 9), 5, StreamId::ZERO), Err(Refusal::BeforeLastEntry));
    assert_eq!(log.set_counters(id(5, 0), 4, StreamId::ZERO), Err(Refusal::FewerAddedThanPresent));
    assert_eq!(log.set_counters(id(5, 0), 5, id(6, 0)), Err(Refusal::BeforeDeletedId));
    assert_eq!(log.set_counters(StreamId::MAX, u64::MAX, id(6, 0)), Ok(()));
}

#[test]
fn a_group_knows_who_holds_each_pending_entry() {
    let (mut rng, mut stream) = (SmallRng::seed_from_u64(0), Stream::default());
    let mut model = BTreeMap::<StreamId, (u8, Delivery)>::new();
    assert!(stream.create_group(b"group", StreamId::ZERO, None) && !stream.create_group(b"group", StreamId::MAX, None));
    for count in 0..40_000 {
        let (entry, owner) = (id(rng.random_range(0..3000), 0), rng.random_range(0..4));
        stream.edit_group(b"group", |group, _| match rng.random_range(0..3000) {
            0 => {
                let held = model.extract_if(.., |_, (holder, _)| *holder == owner).count();
                assert_eq!(group.remove_consumer(&[owner]).unwrap_or(0), held);
            }
            roll if roll < [500, 2900][count as usize / 8000 % 2] => {
                assert_eq!(group.acknowledge(entry), model.remove(&entry).is_some());
            }
            _ => {
                let delivery = Delivery { time: UnixMillis(7), count };
                group.create_consumer(&[owner], UnixMillis(0), None);
                assert!(group.assign(entry, &[owner], delivery));
                model.insert(entry, (owner, delivery));
            }
        });
        if count % 500 == 0 {
            stream.defragment(1);
            let group = stream.group(b"group").unwrap();
            let pending =
                group.pending_from(entry).map(|pending| (pending.id, (pending.consumer()[0], pending.delivery)));
            assert!(pending.eq(model.range(entry..).map(|(&id, &held)| (id, held))));
            for consumer in group.consumers() {
                let own = model.range(entry..).filter(|(_, (holder, _))| [*holder] == consumer.name());
                assert!(consumer.pending_from(entry).eq(own.map(|(&id, _)| id)));
            }
        }
    }
    heap::free_and_audit(Box::new(stream));
}

#[test]
fn a_long_stream_is_small_and_is_handled_in_slices() {
    let mut stream = Stream::default();
    stream.log = log_of(100_000, Limits::new(4096, 100));
    assert!(stream.heap_bytes() < 100_000 * 12, "{}", stream.heap_bytes());
    stream.create_group(b"group", StreamId::ZERO, None);
    stream.edit_group(b"group", |group, log| {
        group.create_consumer(b"reader", UnixMillis(0), None);
        for entry in log.iter() {
            assert_eq!(group.lag(log), Some(100_001 - entry.id.ms as i64));
            group.advance(log, entry.id);
            group.assign(entry.id, b"reader", Delivery { time: UnixMillis(0), count: 1 });
        }
    });
    assert!(heap::defragment(&mut stream) > 50);
    assert!(heap::free_and_audit(Box::new(stream)) > 8);
}
