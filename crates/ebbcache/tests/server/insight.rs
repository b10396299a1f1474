//! What the server says of its traffic and its keys. The crate `insight` tests the estimates more closely.

use std::collections::{BTreeMap, HashMap};

use testkit::{Client, PATIENCE, Value, holds_within};

use crate::{fill, start, words};

fn fields(map: &Value) -> HashMap<String, Value> {
    map.items().chunks(2).map(|pair| (pair[0].text(), pair[1].clone())).collect()
}

fn prefixes(client: &mut Client) -> BTreeMap<String, HashMap<String, Value>> {
    client.run("MEMORY PREFIXES").items().iter().map(fields).map(|row| (row["prefix"].text(), row)).collect()
}

/// Keys below `keys` in no order, as `step` runs.
fn scattered(step: usize, keys: u64) -> u64 {
    let mixed = (step as u64 + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    ((mixed ^ mixed >> 29).wrapping_mul(0xbf58_476d_1ce4_e5b9) >> 32) % keys
}

/// Reads keys, and writes those that are missing. Returns the hit ratio.
pub fn serve(client: &mut Client, steps: std::ops::Range<usize>, key: impl Fn(usize) -> u64) -> f64 {
    let (value, keys): (_, Vec<_>) = ("x".repeat(4000), steps.map(|step| format!("item:{}", key(step))).collect());
    let mut misses = 0;
    for batch in keys.chunks(50) {
        let replies = client.pipeline(batch.iter().map(|key| ["STRLEN", key]));
        let missing = batch.iter().zip(replies).filter(|(_, reply)| reply.integer() == 0);
        misses += client.pipeline(missing.map(|(key, _)| ["SET", key, &value])).len();
    }
    1.0 - misses as f64 / keys.len() as f64
}

#[test]
fn the_curve_foretells_a_server_of_twice_the_size() {
    let measure = |limit: &str| {
        let server = start(&format!("--shards 2 --maxmemory {limit} --maxmemory-policy allkeys-lru"));
        let mut client = server.client();
        assert!(client.run("MEMORY CURVE").text().contains("too few reads"));
        serve(&mut client, 0..30_000, |step| scattered(step, 16_000));
        client.run("CONFIG RESETSTAT");
        let ratio = serve(&mut client, 30_000..50_000, |step| scattered(step, 16_000));
        let point = |it: &Value| (it.items()[0].integer() >> 20, it.items()[1].as_number().unwrap());
        let curve: BTreeMap<_, _> = client.run("MEMORY CURVE").items().iter().map(point).collect();
        (ratio, curve, client.run("MEMORY DOCTOR").text())
    };
    let ((small, curve, advice), (large, other_curve, _)) = (measure("24mb"), measure("48mb"));
    assert!(curve.keys().eq(&[6, 12, 24, 48, 96]));
    // The sample is chosen by a random seed, and is small here.
    assert!((curve[&24] - small).abs() < 0.01 && (curve[&48] - large).abs() < 0.12, "{curve:?}, {large}");
    assert!((other_curve[&24] - small).abs() < 0.12, "{other_curve:?}, {small}");
    assert!(advice.contains("Low hit ratio") && advice.contains("With a maxmemory of"), "{advice}");
}

#[test]
fn misses_are_told_apart_by_cause() {
    let server = start("--shards 3 --maxmemory 64mb --maxmemory-policy volatile-ttl");
    let mut client = server.client();
    let for_keys = |client: &mut Client, count, line: &str| {
        client.pipeline((0..count).map(|key| words(line.replace('#', &format!("{key}")))))
    };
    for_keys(&mut client, 400, "SET evicted:# x EX 1000");
    client.run("CONFIG SET maxmemory 1");
    client.run("SET room x EX 1000");
    assert!(holds_within(PATIENCE, || client.run("DBSIZE").integer() == 0));
    client.run("CONFIG SET maxmemory 64mb");
    for_keys(&mut client, 300, "SET expired:# x PX 1");
    for_keys(&mut client, 200, "RPUSH deleted:# x");
    for_keys(&mut client, 200, "LPOP deleted:#");
    assert!(holds_within(PATIENCE, || client.run("DBSIZE").integer() == 0));
    let truth = [("evicted", 400), ("expired", 300), ("deleted", 200), ("never_written", 100)];
    truth.iter().for_each(|(cause, keys)| drop(for_keys(&mut client, *keys, &format!("GET {cause}:#"))));
    let told = fields(&client.run("MEMORY MISSES"));
    for (cause, misses) in truth {
        assert!(told[cause].integer().abs_diff(misses) <= 90, "{told:?}");
        assert_eq!(client.info(&format!("keyspace_misses_{cause}")) as i64, told[cause].integer());
    }
}

#[test]
fn flushed_keys_count_as_deleted() {
    let server = start("--shards 2");
    let mut client = server.client();
    fill(&mut client, "key", 5000, 1);
    client.run("FLUSHALL");
    client.pipeline((0..5000).map(|key| words(format!("GET key:{key}"))));
    assert!(client.info("keyspace_misses_deleted") > 3500.0);
}

#[test]
fn prefixes_are_found_and_follow_the_data() {
    let server = start("--shards 3 --metrics-prefixes user:1");
    let mut client = server.client();
    assert_eq!(prefixes(&mut client).keys().collect::<Vec<_>>(), ["user:1"]);
    fill(&mut client, "user", 3000, 100);
    fill(&mut client, "shop:page", 100, 10_000);
    client.pipeline((0..25).map(|key| words(format!("EXPIRE shop:page:{key} 1000"))));
    client.pipeline((0..150).map(|key| words(format!("STRLEN shop:page:{key}"))));
    let rows = prefixes(&mut client);
    assert_eq!(rows.keys().collect::<Vec<_>>(), ["shop:page:", "user:", "user:1"]);
    let figures = ["keys", "hits", "misses", "share-without-ttl"].map(|it| rows["shop:page:"][it].as_number().unwrap());
    assert!(figures[..3] == [100.0, 100.0, 50.0] && (figures[3] - 0.75).abs() < 0.01, "{figures:?}");
    assert!((1_000_000..1_100_000).contains(&rows["shop:page:"]["bytes"].integer()));
    assert_eq!(rows["user:1"]["keys"].integer(), 1111);
    // What follows in a pipeline waits for the count.
    let replies = client.pipeline(["DEL user:1", "MEMORY PREFIXES COUNT 1", "PING"].map(words));
    assert_eq!((replies[1].items().len(), replies[2].text().as_str()), (1, "PONG"));
    assert_eq!(prefixes(&mut client)["user:"]["keys"].integer(), 2999);
}

#[test]
fn a_key_with_a_hundredth_of_the_traffic_is_named() {
    let server = start("--shards 3 --maxmemory-policy allkeys-adaptive");
    let mut client = server.client();
    client.run("MSET hot x warm x");
    client.check("HOTKEYS START METRICS 2 CPU NET COUNT 2", "+OK");
    let request = |step| match step % 200 {
        0 => "GET hot".into(),
        100 => format!("MGET hot key:{step}"),
        _ => format!("GET key:{step}"),
    };
    client.pipeline((0..20_000).map(request).map(words));
    client.pipeline((0..20).map(|_| ["GET", "warm"]));
    let top = fields(&client.run("HOTKEYS TOP 1").items()[0]);
    assert!(top["key"].text() == "hot" && (0.007..0.013).contains(&top["share"].as_number().unwrap()), "{top:?}");
    assert!(client.run("OBJECT FREQ hot").integer() > client.run("OBJECT FREQ warm").integer());
    let session = fields(&client.run("HOTKEYS GET").items()[0]);
    let (by_bytes, by_time) = (session["by-net-bytes"].items(), session["by-cpu-time-us"].items());
    // GET alone makes 2,900 bytes.
    assert!(by_bytes[0].text() == "hot" && by_bytes[1].integer() > 4000 && by_time.len() == 4, "{session:?}");
    client.run("HOTKEYS STOP");
    client.check("HOTKEYS START METRICS 1 NET DURATION 1", "+OK");
    assert!(holds_within(PATIENCE, || client.info("hotkeys-tracking-active") == 0.0));
}

#[test]
fn key_names_reach_only_users_who_may_list_keys() {
    let server = start("--shards 2 --maxmemory 64mb --maxmemory-policy volatile-lru");
    let mut client = server.client();
    fill(&mut client, "secret", 200, 100);
    for (rules, may_list) in [("-keys -scan", false), ("db=0", false), ("-keys", true)] {
        client.check(&format!("ACL SETUSER reader reset on nopass ~* +@all {rules}"), "+OK");
        let mut reader = server.client();
        reader.check("AUTH reader any", "+OK");
        for line in ["MEMORY PREFIXES", "HOTKEYS TOP", "HOTKEYS GET"] {
            assert_eq!(reader.run(line).is_error(), !may_list, "{line} with {rules}");
        }
        assert_eq!(reader.run("MEMORY DOCTOR").text().contains("secret:"), may_list);
        assert!(!reader.run("INFO everything").text().contains("secret"));
    }
}

#[test]
fn key_sizes_follow_every_way_in_and_out() {
    let server = start("--shards 3");
    let mut client = server.client();
    let mut check = |lines: &str, expected: &str| {
        client.pipeline(lines.split("; ").map(words)).iter().for_each(|reply| assert!(!reply.is_error(), "{reply}"));
        let mut shown = String::new();
        let is_right = holds_within(PATIENCE, || {
            shown = client.run("INFO keysizes").text().split_whitespace().skip(2).collect::<Vec<_>>().join(" ");
            shown.replace("_distrib", "") == expected
        });
        assert!(is_right, "{lines}: {shown}");
    };
    check("SET a ; SET b xyz; SETRANGE c 3000000 x", "db0_strings_sizes:0=1,2=1,2M=1");
    check("APPEND b x; DEL c; RPUSH l 1 2; RENAME l a", "db0_strings_sizes:4=1 db0_lists_items:2=1");
    check("LPOP a 2; SADD s 1; SUNIONSTORE b s; ZADD z 1 m; MOVE z 1", "db0_sets_items:1=2 db1_zsets_items:1=1");
    check(
        "PEXPIRE s 1; SWAPDB 0 2; HSET h a 1 b 2; HPEXPIRE h 1 FIELDS 1 a",
        "db0_hashes_items:1=1 db1_zsets_items:1=1 db2_sets_items:1=1",
    );
    check("HPEXPIRE h 1 FIELDS 1 b; SELECT 2; FLUSHDB", "db1_zsets_items:1=1");
    check("CONFIG SET maxmemory-policy allkeys-lru maxmemory 1", "");
}

#[test]
fn unknown_commands_are_counted_by_name_within_a_bound() {
    let server = start("--shards 1");
    let mut client = server.client();
    let letters = |number: usize| number.to_string().bytes().map(|digit| char::from(digit + 49)).collect::<String>();
    client.pipeline((0..5000).map(|step| words(if step % 10 == 0 { "JSON.get a".into() } else { letters(step) })));
    client.pipeline(["CLIENT frob", "GET", "hunter2:x"].map(words));
    let info = client.run("INFO unknowncommands");
    let calls = ["json.get", "client|frob", "(other)", "get"].map(|name| info.field(&format!("unknowncmd_{name}")));
    assert_eq!(calls, [Some("calls=500".into()), Some("calls=1".into()), Some("calls=1".into()), None]);
    assert!(info.text().lines().count() <= 65);
}

#[test]
fn sampling_can_be_turned_off_and_on() {
    let server = start("--shards 2 --insight no");
    let mut client = server.client();
    client.run("GET absent");
    for line in ["MEMORY CURVE", "MEMORY MISSES", "MEMORY PREFIXES", "HOTKEYS TOP"] {
        assert!(client.run(line).text().contains("insight is off"), "{line}");
    }
    assert_eq!(client.info("mem_insight"), 0.0);
    client.run("CONFIG SET insight yes");
    client.run("GET absent");
    assert_eq!(client.info("keyspace_misses_never_written"), 1.0);
}

#[test]
fn after_a_full_sync_the_figures_are_those_of_the_new_data() {
    let (primary, replica) = (start("--shards 2"), start("--shards 3"));
    let (mut source, mut client) = (primary.client(), replica.client());
    fill(&mut source, "user", 3000, 100);
    fill(&mut client, "stale", 5000, 1000);
    assert_eq!(prefixes(&mut client).keys().collect::<Vec<_>>(), ["stale:"]);
    testkit::replication::follow(&replica, &primary);
    testkit::replication::catch_up(&replica, &primary);

    assert_eq!(client.run("INFO keysizes"), source.run("INFO keysizes"));
    assert_eq!(prefixes(&mut client)["user:"]["keys"].integer(), 3000);
    assert!(prefixes(&mut client).get("stale:").is_none_or(|row| row["keys"].integer() == 0));
    client.pipeline((0..5000).map(|key| words(format!("GET stale:{key}"))));
    assert!(client.info("keyspace_misses_deleted") > 3500.0);
}
