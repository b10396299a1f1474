//! Slots move while clients work.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use testkit::replication::{assert_copy, contents, follow};
use testkit::{Signal, Value, wait_until};

use super::{HIGH, LOW, cluster, count_intact, expect, fill, keys, moved};

/// Ends the writers even if the test fails.
struct Stop<'a>(&'a AtomicBool);

impl Drop for Stop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Relaxed);
    }
}

#[test]
fn it_grows_and_shrinks_under_counting_writers() {
    let (mut cluster, is_over) = (cluster(2, "--requirepass secret --masterauth secret"), AtomicBool::new(false));
    fill(&mut cluster.client(), 5000, 1);
    std::thread::scope(|scope| {
        let _stop = Stop(&is_over);
        for (writer, depth) in [(0, 1), (1, 50)] {
            let (mut client, is_over) = (cluster.client(), &is_over);
            scope.spawn(move || {
                let names: Vec<_> = (0..50).map(|index| format!("count:{writer}:{index}")).collect();
                for round in (1..).take_while(|_| !is_over.load(Relaxed)) {
                    for names in names.chunks(depth) {
                        let replies = client.pipeline(names.iter().map(|name| ["INCR", name]));
                        assert_eq!(replies, vec![Value::Integer(round); depth]);
                    }
                }
            });
        }
        cluster.resize(4);
        cluster.settle();
        let imported = |cluster: &super::Cluster, cache| cluster.figure(cache, "slots_imported");
        assert_eq!([0, 1, 2, 3].map(|cache| imported(&cluster, cache)), [0, 0, 4096, 4096]);

        // As Kubernetes does it: the goal changes, and at once the pod is told to end.
        cluster.resize(3);
        cluster.caches[3].signal(Signal::TERM);
        assert!(cluster.caches[3].wait_exit().success());
        cluster.settle();
        assert_eq!([0, 1, 2].map(|cache| imported(&cluster, cache)).iter().sum::<usize>(), 2 * 4096);
        assert_eq!(cluster.figure(0, "known_nodes"), 3);
    });
    assert_eq!(count_intact(&mut cluster.client(), 5000, 1), 5000);
    assert!(cluster.caches[2].log().contains("Moved 4096 slots from cache "));
}

#[test]
fn every_kind_of_value_arrives_whole_at_the_target_and_its_replica() {
    let mut cluster = cluster(1, "");
    let mut source = cluster.direct(0);
    let lines = [
        "FUNCTION LOAD \"#!lua name=lib\\nredis.register_function('get', function(k) return redis.call('get', k[1]) end)\"",
        "SET {a}string text EX 1000",
        "SETRANGE {a}large 20000000 end",
        "HSET {a}hash f 1 g 2",
        "HEXPIRE {a}hash 1000 FIELDS 1 f",
        "ZADD {a}zset 1.5 m",
        "SADD {a}set 1 2 x",
        "XADD {a}stream * f v",
        "XGROUP CREATE {a}stream group 0",
        "XREADGROUP GROUP group me STREAMS {a}stream >",
        "EVAL \"for i = 1, 30000 do redis.call('rpush', KEYS[1], 'element' .. i) end\" 1 {a}list",
    ];
    lines.into_iter().for_each(|line| assert!(!source.run(line).is_error(), "{line}"));
    let before = contents(&cluster.caches[0]);
    source.check(&format!("SET {LOW} stays"), "+OK");

    cluster.add();
    let replica = crate::start("--shards 3");
    follow(&replica, &cluster.caches[1]);
    assert_copy(&replica, &cluster.caches[1]);
    cluster.resize(2);
    cluster.settle();
    assert!(contents(&cluster.caches[1]) == before);
    assert_copy(&replica, &cluster.caches[1]);
    assert_eq!(cluster.direct(1).info("sync_full"), 1.0);
    cluster.direct(1).check("FCALL get 1 {a}string", "\"text\"");
    wait_until("the source logs no more", || source.info("repl_backlog_active") == 0.0);
    source.check("KEYS *", &format!("[ \"{LOW}\" ]"));
}

#[test]
fn clients_that_depend_on_a_slot_are_told() {
    let mut cluster = cluster(1, "");
    let [mut blocked, mut staying, mut watching, mut queued, mut subscriber] = [(); 5].map(|()| cluster.direct(0));
    let mut tracking = cluster.direct(0).resp3();
    blocked.send(["BLPOP", HIGH, "0"]);
    staying.send(["BLPOP", LOW, "0"]);
    watching.pipeline(["WATCH a", "MULTI", "SET {b}1 x"].map(crate::words));
    queued.pipeline(["MULTI", "SET a x"].map(crate::words));
    subscriber.pipeline([["SSUBSCRIBE", HIGH], ["SSUBSCRIBE", LOW]]);
    tracking.pipeline(["CLIENT TRACKING ON", "GET a"].map(crate::words));
    wait_until("they are blocked", || cluster.direct(0).info("blocked_clients") == 2.0);

    cluster.resize(2);
    let moved = moved(&cluster.caches[1]);
    expect(&mut blocked, &moved);
    expect(&mut subscriber, r#"[ "sunsubscribe" "a" :1 ]"#);
    expect(&mut tracking, r#">[ "invalidate" null ]"#);
    watching.check("EXEC", "nil-array");
    queued.check("EXEC", &moved);
    queued.check("PING", "+PONG");
    cluster.direct(0).pipeline([["RPUSH", LOW, "x"], ["SPUBLISH", LOW, "x"]]);
    expect(&mut staying, r#"[ "b" "x" ]"#);
    expect(&mut subscriber, r#"[ "smessage" "b" "x" ]"#);
}

#[test]
fn full_caches_merge_inside_their_limit() {
    const LIMIT: f64 = (16 << 20) as f64;
    for policy in ["allkeys-lru", "volatile-ttl"] {
        let mut cluster = cluster(2, &format!("--maxmemory {LIMIT} --maxmemory-policy {policy}"));
        let (mut client, count) = (cluster.client(), 10_000);
        for names in keys(count).collect::<Vec<_>>().chunks(200) {
            let set = |key: &String| ["SET".into(), key.clone(), key.repeat(400), "EX".into(), "1000".into()];
            assert!(!client.pipeline(names.iter().map(set)).iter().any(Value::is_error));
        }
        assert!(cluster.direct(0).info("evicted_keys") > 0.0);
        let held = cluster.direct(0).run("DBSIZE").integer() as usize;
        cluster.resize(1);
        let (mut target, mut pushed) = (cluster.direct(0), 0);
        wait_until("the slots have moved", || {
            // A list that was evicted as it arrived would come back with only its last elements.
            pushed += 1;
            let len = client.run(&format!("RPUSH {HIGH} x")).integer();
            assert!(len == pushed || policy == "allkeys-lru" && len == 1, "{policy}: {len} of {pushed}");
            pushed = len;
            assert!(target.info("used_memory") < LIMIT * 1.1, "{policy}");
            cluster.figure(0, "my_slots") == 16_384
        });
        let intact = count_intact(&mut cluster.client(), count, 400);
        assert!(intact > held * 7 / 10, "{policy}: {intact} of {held}");
    }
}

#[test]
fn a_shrink_that_would_lose_keys_is_refused_and_one_that_fits_empties_the_caches() {
    let mut cluster = cluster(2, "--maxmemory 16mb");
    fill(&mut cluster.client(), 4500, 400);
    let map = cluster.map.path().to_owned();
    let shrink = |caches| {
        let mut command = std::process::Command::new(crate::BINARY);
        let output = command.arg("shrink-cluster").arg(&map).arg(caches).output().unwrap();
        (output.status.success(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
    };
    assert_eq!(shrink("3"), (true, "No cache is to be removed\n".into()));
    let (has_shrunk, text) = shrink("1");
    assert!(!has_shrunk && text.contains("keeps its 2 caches") && text.contains("cache 0 would get about"), "{text}");
    cluster.settle();
    assert_eq!(cluster.figure(0, "slots_imported"), 0);

    cluster.direct(0).check("CONFIG SET maxmemory 64mb", "+OK");
    wait_until("it shrinks", || shrink("1").0);
    cluster.caches[1].signal(testkit::Signal::KILL);
    cluster.settle();
    assert_eq!(count_intact(&mut cluster.client(), 4500, 400), 4500);
}

#[test]
fn without_eviction_a_move_that_does_not_fit_waits_and_says_so() {
    let mut cluster = cluster(2, "--maxmemory 16mb");
    fill(&mut cluster.client(), 4500, 400);
    cluster.resize(1);
    let mut first = cluster.direct(0);
    let mut error = || first.run("INFO cluster").field("cluster_last_error").unwrap_or_default();
    wait_until("it says why", || error().contains("do not fit in maxmemory"));
    assert_eq!(cluster.figure(0, "my_slots"), 8192);
    // One that is told to end tries nonetheless.
    cluster.caches[1].signal(testkit::Signal::TERM);
    wait_until("the target refuses", || cluster.figure(0, "moves_cancelled") > 0);
    assert_eq!(count_intact(&mut cluster.client(), 4500, 400), 4500);
    cluster.direct(0).check(&format!("SET {LOW} fits"), "+OK");
    cluster.direct(0).check("CONFIG SET maxmemory 64mb", "+OK");
    cluster.settle();
    assert_eq!((count_intact(&mut cluster.client(), 4500, 400), error()), (4500, String::new()));
}
