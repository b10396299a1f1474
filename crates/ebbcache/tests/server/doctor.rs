//! What MEMORY says of a server in a known state.

use testkit::{Client, PATIENCE, holds_within};

use crate::{fill, start, words};

#[track_caller]
fn assert_finds(client: &mut Client, finding: &str) {
    let mut report = String::new();
    let is_found = holds_within(PATIENCE, || {
        report = client.run("MEMORY DOCTOR").text();
        report.contains(finding)
    });
    assert!(is_found, "{report}");
}

fn stat(client: &mut Client, name: &str) -> f64 {
    let reply = client.run("MEMORY STATS");
    reply.items().chunks(2).find(|pair| pair[0].text() == name).unwrap()[1].as_number().unwrap()
}

#[test]
fn usage_and_stats_follow_the_data() {
    let server = start("--shards 3");
    let mut client = server.client();
    fill(&mut client, "key", 1000, 1000);
    assert!((1007..1150).contains(&client.run("MEMORY USAGE key:1").integer()));
    assert_eq!(stat(&mut client, "keys.count"), 1000.0);
    assert!((1.0e6..1.15e6).contains(&stat(&mut client, "dataset.bytes")));
    assert_finds(&mut client, "No memory problems found. 1000 keys");
}

#[test]
fn keys_that_expire_together_are_foreseen_and_a_steady_flow_is_not() {
    let server = start("--shards 3");
    let mut client = server.client();
    client.pipeline((0..2000).map(|key| words(format!("SET steady:{key} x PX {}", 1000 + key * 15))));
    assert_finds(&mut client, "No memory problems");
    client.pipeline((0..2000).map(|key| words(format!("SET burst:{key} x EX 300"))));
    assert_finds(&mut client, "Mass expiry: about 2000 of");
    client.run("FLUSHALL");
    client.pipeline((0..30).map(|key| words(format!("SET {key} x EX {}", [50, 500, 5000][key % 3]))));
    let forecast = ["10s", "1m", "10m", "1h", "1d"].map(|time| stat(&mut client, &format!("keys.expiring-in.{time}")));
    assert_eq!(forecast, [0.0, 10.0, 20.0, 20.0, 30.0]);
}

#[test]
fn a_policy_that_cannot_make_room_is_named() {
    let server = start("--shards 2 --maxmemory 64mb --maxmemory-policy volatile-lru");
    let mut client = server.client();
    fill(&mut client, "key", 2000, 8000);
    assert_finds(&mut client, "Few TTLs: volatile-lru can evict only the 0 of 2000");
    let used = client.info("used_memory") as usize;
    client.check(&format!("CONFIG SET maxmemory-policy noeviction maxmemory {}", used + used / 20), "+OK");
    assert_finds(&mut client, "Nearly full");
}

#[test]
fn a_hot_key_and_a_huge_one_are_traced_to_their_shard() {
    let server = start("--shards 3");
    let mut client = server.client();
    client.pipeline((0..15_000).map(|_| ["GET", "hot"]));
    assert_finds(&mut client, "Hot shard");
    client.run("SETRANGE huge 20000000 x");
    assert_finds(&mut client, "Oversized shard");
}

#[test]
fn gaps_and_swollen_buffers_are_found() {
    let server = start("--shards 1 --activedefrag no");
    let (mut client, mut deaf) = (server.client(), server.client());
    fill(&mut client, "key", 20_000, 1000);
    client.pipeline((0..20_000).filter(|key| key % 4 != 0).map(|key| words(format!("DEL key:{key}"))));
    assert_finds(&mut client, "Set activedefrag to yes");
    deaf.send(std::iter::once("MGET").chain(std::iter::repeat_n("key:0", 30_000)));
    assert_finds(&mut client, "Client buffers: 2 connections");
}

#[test]
fn few_hits_under_constant_eviction_are_explained() {
    let server = start("--shards 2 --maxmemory 16mb --maxmemory-policy allkeys-adaptive");
    let mut client = server.client();
    crate::insight::serve(&mut client, 0..10_000, |step| if step % 100 == 0 { 0 } else { step as u64 });
    assert_finds(&mut client, "of keys that had not been written, so more memory would not help");
    client.run("CONFIG RESETSTAT");
    assert!(!client.run("MEMORY DOCTOR").text().contains("Low hit ratio"));
}

#[test]
fn bytes_without_a_ttl_are_found_and_no_policy_that_would_lose_them_is_advised() {
    let server = start("--shards 2 --maxmemory 64mb --maxmemory-policy volatile-lru");
    let mut client = server.client();
    client.pipeline((0..5000).map(|key| words(format!("SET session:{key} x EX {}", 1000 + key))));
    assert_finds(&mut client, "No memory problems");
    fill(&mut client, "jobs:done", 20, 1 << 20);
    assert_finds(&mut client, "Most of the rest is under \"jobs:done:\"");
    assert!(!client.run("MEMORY DOCTOR").text().contains("allkeys"));
}

#[test]
fn a_limit_without_its_unit_is_found() {
    assert_finds(
        &mut start("--maxmemory 512 --maxmemory-policy allkeys-lru").client(),
        "Tiny limit: maxmemory is 512 bytes",
    );
}
