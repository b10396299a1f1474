//! What is left when a move is cut off.

use testkit::cluster::Cluster;
use testkit::{Signal, wait_until};

use super::{HIGH, LOW, cluster, count_intact, fill};

const KEYS: usize = 2000;

/// The target has its copy, but a source whose writes are paused does not hand over.
fn in_mid_move(flags: &str) -> Cluster {
    let mut cluster = cluster(1, flags);
    fill(&mut cluster.client(), KEYS, 1);
    cluster.direct(0).check(&format!("SET {HIGH} old"), "+OK");
    let counts = cluster.direct(0).run("CLUSTER SLOT-STATS SLOTSRANGE 8192 16383");
    let moving: i64 = counts.items().iter().map(|slot| slot.items()[1].items()[1].integer()).sum();
    cluster.direct(0).check("CLIENT PAUSE 100000 WRITE", "+OK");
    cluster.resize(2);
    wait_until("the keys have arrived", || {
        cluster.direct(1).run("INFO keyspace").text().contains(&format!("keys={moving},"))
    });
    wait_until("the source is free to save", || cluster.direct(0).info("rdb_bgsave_in_progress") == 0.0);
    cluster
}

fn restart(cluster: &mut Cluster, cache: usize) {
    cluster.caches[cache].respawn();
    cluster.caches[cache].wait_ready();
}

#[test]
fn keys_that_are_arriving_are_not_shown() {
    let cluster = in_mid_move("");
    let replies =
        cluster.direct(1).pipeline(["DBSIZE", "KEYS *", "SCAN 0 COUNT 100000", "RANDOMKEY"].map(crate::words));
    assert_eq!(testkit::Value::Array(replies), r#"[ :0 [ ] [ "0" [ ] ] nil ]"#.parse().unwrap());
    assert_eq!(cluster.direct(0).info("connected_slaves"), 0.0);
}

#[test]
fn a_target_that_dies_brings_nothing_stale_back() {
    let mut cluster = in_mid_move("");
    cluster.direct(1).check("SAVE", "+OK");
    cluster.caches[1].signal(Signal::KILL);
    cluster.direct(0).check("CLIENT UNPAUSE", "+OK");
    cluster.direct(0).check(&format!("DEL {HIGH}"), ":1");
    assert_eq!(count_intact(&mut cluster.client(), KEYS, 1), KEYS);
    restart(&mut cluster, 1);
    cluster.settle();
    cluster.direct(1).check(&format!("GET {HIGH}"), "nil");
    assert_eq!(count_intact(&mut cluster.client(), KEYS, 1), KEYS);
}

#[test]
fn a_source_that_dies_keeps_its_slots_and_its_target_drops_the_copy() {
    let mut cluster = in_mid_move("");
    cluster.caches[0].signal(Signal::KILL);
    wait_until("the copy has gone", || !cluster.direct(1).run("INFO keyspace").text().contains("db0"));
    cluster.direct(1).check(&format!("GET {HIGH}"), &super::moved(&cluster.caches[0]));
    restart(&mut cluster, 0);
    cluster.settle();
    assert_eq!(count_intact(&mut cluster.client(), KEYS, 1), 0);
}

#[test]
fn a_source_that_restarts_from_an_old_snapshot_drops_what_it_has_given_away() {
    let mut cluster = in_mid_move("");
    cluster.direct(0).pipeline([["SAVE"].as_slice(), &["CLIENT", "UNPAUSE"]]);
    cluster.settle();
    cluster.client().check(&format!("DEL {HIGH}"), ":1");
    restart(&mut cluster, 0);
    cluster.resize(1);
    cluster.settle();
    cluster.direct(0).check(&format!("GET {HIGH}"), "nil");
    assert_eq!(count_intact(&mut cluster.client(), KEYS, 1), KEYS);
}

#[test]
fn a_flush_at_either_end_leaves_no_part_of_a_copy() {
    for (flushed, left) in [(1, KEYS), (0, 0)] {
        let cluster = in_mid_move("");
        let lines = if flushed == 0 { &["CLIENT UNPAUSE", "FLUSHALL"][..] } else { &["FLUSHALL"] };
        cluster.direct(flushed).pipeline(lines.iter().map(crate::words));
        cluster.direct(0).check("CLIENT UNPAUSE", "+OK");
        cluster.settle();
        assert_eq!(count_intact(&mut cluster.client(), KEYS, 1), left);
    }
}

#[test]
fn a_frozen_target_holds_up_no_write_for_long() {
    let mut cluster = in_mid_move("");
    cluster.caches[1].signal(Signal::STOP);
    cluster.direct(0).check("CLIENT UNPAUSE", "+OK");
    (1..=300).for_each(|count| cluster.direct(0).check("INCR {a}count", &format!(":{count}")));
    cluster.caches[1].signal(Signal::CONT);
    cluster.settle();
    cluster.direct(1).check("INCR {a}count", ":301");
}

#[test]
fn the_other_slots_are_served_while_a_cache_is_lost_and_the_map_is_damaged() {
    let mut cluster = cluster(2, "");
    cluster.caches[1].signal(Signal::KILL);
    cluster.map.write("caches", "two");
    cluster.map.write("map", "{\"serial\": 99}");
    let error = || cluster.direct(0).run("CLUSTER INFO").field("cluster_last_error").unwrap_or_default();
    wait_until("it complains", || error().contains("not \"two\""));
    cluster.direct(0).check(&format!("SET {LOW} 1"), "+OK");
    cluster.map.write("caches", "2");
    restart(&mut cluster, 1);
    cluster.settle();
    cluster.client().check(&format!("GET {LOW}"), "\"1\"");
}
