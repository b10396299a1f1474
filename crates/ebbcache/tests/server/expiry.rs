//! Active expiry, as clients see it.

use std::time::{Duration, SystemTime};

use testkit::wait_until;

use crate::{fill, integer, start, words};

fn unix_millis() -> i64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_millis() as i64
}

#[test]
fn every_due_key_among_many_gets_its_event_and_none_early() {
    // With one cycle a second, only the deadlines themselves can be what wakes the shards.
    let server = start("--shards 3 --hz 1 --notify-keyspace-events Ex");
    let (mut client, mut subscriber) = (server.client(), server.client());
    client.pipeline((0..50_000).map(|index| words(format!("SET lasting:{index} 1 EX 10000"))));
    subscriber.run("SUBSCRIBE __keyevent@0__:expired");
    let first = unix_millis() + 1000;
    client.pipeline((first..first + 200).map(|deadline| words(format!("SET {deadline} 1 PXAT {deadline}"))));
    for _ in 0..200 {
        let deadline = integer(&subscriber.read().items()[2]);
        assert!(unix_millis() > deadline);
    }
    assert_eq!(client.info("expired_keys"), 200.0);
    client.check("DBSIZE", ":50000");
}

#[test]
fn memory_follows_the_live_set_of_keys_that_nobody_reads() {
    let server = start("--shards 2");
    let mut client = server.client();
    let empty = client.info("used_memory");
    for round in 0..10 {
        let value = "x".repeat(500);
        client.pipeline((0..5000).map(|index| words(format!("SET {round}:{index} {value} PX 50"))));
    }
    wait_until("the keys are gone", || integer(&client.run("DBSIZE")) == 0);
    wait_until("their memory is free", || client.info("used_memory") < empty + 4e6);
}

#[test]
fn jitter_shortens_only_relative_ttls_of_a_minute_or_more() {
    let server = start("--ttl-jitter-percent 50");
    let mut client = server.client();
    let mut ttls_after = |option: &str| {
        let steps = (0..100).flat_map(|_| ["MULTI", &format!("SET key 1 {option}"), "PTTL key", "EXEC"].map(words));
        let ttls: Vec<_> = client.pipeline(steps).chunks(4).map(|replies| integer(&replies[3].items()[1])).collect();
        (*ttls.iter().min().unwrap(), *ttls.iter().max().unwrap())
    };
    let (least, most) = ttls_after("EX 100");
    assert!((50_000..65_000).contains(&least) && (85_000..=100_000).contains(&most), "{least} to {most}");
    assert_eq!(ttls_after("EX 59"), (59_000, 59_000));
    assert!(ttls_after(&format!("PXAT {}", unix_millis() + 1_000_000)).0 > 900_000);
}

#[test]
fn jitter_leaves_locks_and_rate_limits_their_time() {
    let server = start("--ttl-jitter-percent 99");
    let mut client = server.client();
    client.check("SET key 1", "+OK");
    for (before, write, is_jittered) in [
        ("PING", "SETEX key 1000 1", true),
        ("PING", "MSETEX 1 key 1 EX 1000", true),
        ("DEL key", "SET key 1 NX EX 1000", false),
        ("PING", "SET key 1 EX 1000 XX", false),
        ("PING", "SET key 1 IFEQ 1 EX 1000", false),
        ("PING", "MSETEX 1 key 1 XX EX 1000", false),
        ("PING", "EXPIRE key 1000", false),
        ("PING", "GETEX key EX 1000", false),
        ("PING", "EVAL redis.call('SETEX',KEYS[1],1000,1) 1 key", false),
        ("WATCH key", "SET key 1 EX 1000", false),
    ] {
        let replies = client.pipeline([before, "MULTI", write, "PTTL key", "EXEC"].repeat(3).into_iter().map(words));
        let is_short = replies.chunks(5).any(|replies| integer(&replies[4].items()[1]) != 1_000_000);
        assert_eq!(is_short, is_jittered, "{write}");
    }
}

#[test]
fn expired_keys_go_before_live_ones() {
    let server = start("--shards 2 --maxmemory 32mb --maxmemory-policy allkeys-lru");
    let mut client = server.client();
    fill(&mut client, "lasting", 8000, 1000);
    let value = "x".repeat(1000);
    client.pipeline((0..12_000).map(|index| words(format!("SET brief:{index} {value} PX 500"))));
    std::thread::sleep(Duration::from_millis(501));
    fill(&mut client, "new", 12_000, 1000);
    assert_eq!(client.info("evicted_keys"), 0.0);
}
