use super::*;
use crate::{Command, Format};

const NOW: Duration = Duration::ZERO;

fn id(byte: u8) -> ReplicationId {
    ReplicationId::new([byte; 20])
}

fn primary() -> Feed {
    let mut feed = Feed::new(id(1));
    let timeout = Duration::from_secs(60);
    feed.limits = Limits { backlog: 100_000, lag: 1_000_000, output: OutputLimit::default(), timeout };
    feed.lead(id(9));
    feed
}

fn write(feed: &mut Feed, len: usize) {
    let mut effects = Effects::default();
    Command::new(&mut effects, 0, 0).word("SET").word("k").word(vec![b'v'; len]);
    feed.append(&effects);
}

fn attach(feed: &mut Feed, client: u64, held: Option<(ReplicationId, u64)>) -> bool {
    let wishes = Wishes { format: Format { has_end_mark: true, ..Format::default() }, ..Wishes::default() };
    let address = Address { host: "replica".into(), port: 1 };
    feed.attach((client, Waker::noop().clone()), address, wishes, Request::From(held), NOW)
}

fn read(feed: &mut Feed, client: u64) -> (Vec<u8>, Next) {
    let mut all = Vec::new();
    let next = feed.take(client, 1 << 30, NOW, |piece| match piece {
        Piece::Shared(bytes) => all.extend_from_slice(&bytes),
        Piece::Borrowed(bytes) => all.extend_from_slice(bytes),
    });
    (all, next)
}

#[test]
fn only_a_replica_within_the_history_and_the_backlog_resumes() {
    let mut feed = primary();
    write(&mut feed, 300_000);
    let promoted_at = feed.offset();
    feed.stop_leading();
    feed.lead(id(2));
    write(&mut feed, 10);
    let end = feed.offset();
    let cases = [
        (id(2), end, true),
        (id(2), end + 1, false),
        (id(1), promoted_at, true),
        (id(1), promoted_at + 1, false),
        (id(1), promoted_at - 100_000, true),
        (id(1), 0, false),
        (id(3), end, false),
    ];
    for (client, (id, offset, resumes)) in (0..).zip(cases) {
        assert_eq!(attach(&mut feed, client, Some((id, offset))), resumes, "{id} {offset}");
        assert_eq!(read(&mut feed, client).0.len() as u64, if resumes { 11 + end - offset } else { 0 });
    }
}

#[test]
fn replicas_that_lag_share_one_backlog_until_there_is_no_memory_for_it() {
    let mut feed = primary();
    (0..3).for_each(|client| assert!(attach(&mut feed, client, Some((id(1), 0)))));
    write(&mut feed, 900_000);
    let Memory { backlog, lag } = feed.memory();
    assert!((900_000..1_000_000).contains(&(backlog + lag)));
    assert_eq!(read(&mut feed, 0).1, Next::Wait);
    write(&mut feed, 400_000);
    assert_eq!([0, 1, 2].map(|client| read(&mut feed, client).1), [Next::Wait, Next::Abort, Next::Abort]);
    assert_eq!(feed.memory().lag, 0, "what has been sent is freed at once");
}

#[test]
fn the_stream_follows_a_snapshot_only_after_an_ack() {
    let mut feed = primary();
    assert!(!attach(&mut feed, 0, None));
    let format = feed.wanted_format().unwrap();
    feed.begin_transfer(format, NOW);
    write(&mut feed, 1);
    feed.end_transfer(&Bytes::from_static(b"snapshot"), NOW);
    assert_eq!(read(&mut feed, 0).0, format!("+FULLRESYNC {} 0\r\nsnapshot", id(1)).as_bytes());
    feed.acknowledge(0, 0, NOW);
    assert_eq!(read(&mut feed, 0).0, [encode(&["SELECT", "0"]), encode(&["SET", "k", "v"])].concat());

    let end = feed.offset();
    feed.request_acks();
    feed.request_acks();
    assert_eq!(read(&mut feed, 0).0, encode(&["REPLCONF", "GETACK", "*"]));
    assert_eq!((feed.offset_to_await(), feed.acked(end).count()), (end, 0));
    feed.acknowledge(0, end, NOW);
    assert_eq!(feed.acked(end).count(), 1);

    feed.tick(Duration::from_secs(61));
    assert_eq!(read(&mut feed, 0).1, Next::Abort);
}
