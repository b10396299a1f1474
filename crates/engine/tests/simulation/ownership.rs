//! Who runs a shard's commands, and which work stays off the other shards.

use ebbcache_engine::Stat;
use rand::seq::SliceRandom;
use rand::{RngExt, SeedableRng};
use testkit::encode;

use crate::lockstep::Lockstep;
use crate::world::{Random, Server};

/// The loops take their turns in any order. Each finds requests waiting at every turn, as on a saturated server.
#[test]
fn saturated_owners_run_their_shards_commands() {
    const CLIENTS_PER_LOOP: usize = 10;
    for (shards, depth, limit) in [(8, 1_usize, "0"), (8, 16, "0"), (32, 1, "0"), (32, 16, "0"), (8, 16, "16mb")] {
        let server = Server::new(&format!("shards {shards}\nmaxmemory {limit}\nmaxmemory-policy allkeys-lru"), 0);
        let (mut lockstep, mut random) = (Lockstep::new(&server, shards * CLIENTS_PER_LOOP), Random::seed_from_u64(0));
        let (mut homes, mut unanswered) = ((0..shards).collect::<Vec<_>>(), vec![0; shards * CLIENTS_PER_LOOP]);
        for _ in 0..3200 / shards / depth.isqrt() {
            homes.shuffle(&mut random);
            for &home in &homes {
                let wires = (home..unanswered.len()).step_by(shards);
                wires.clone().for_each(|wire| unanswered[wire] -= lockstep.read(wire).len());
                for wire in wires.filter(|&wire| unanswered[wire] == 0).take(CLIENTS_PER_LOOP / 3).collect::<Vec<_>>() {
                    for key in (0..depth).map(|_| random.random::<u32>().to_string()) {
                        lockstep.send(wire, ["SET", &key, &"v".repeat(if limit == "0" { 32 } else { 1000 })]);
                    }
                    unanswered[wire] = depth;
                }
                lockstep.turn_of(home);
            }
        }
        let report = server.engine.report();
        let share = report.sum(|it| it.stats.own_commands) as f64 / report.sum(|it| it.stats.commands) as f64;
        println!("{shards} shards, depth {depth}, maxmemory {limit}: owners ran {:.1}%", 100.0 * share);
        assert!(share >= 0.9, "{shards} shards, depth {depth}: {share}");
        assert_eq!(report.sum(|it| it.stats.evicted_keys) > 0, limit != "0");
    }
}

#[test]
fn common_work_is_split_like_plain_commands() {
    const SHARDS: usize = 8;
    const DEPTH: usize = 64;
    let blocked = "BRPOP q0 q1 q2 q3 0";
    for (config, others, greeting, work) in [
        ("", "PING", "PING", "SET ? v"),
        ("", "PING", "PING", "DBSIZE"),
        ("", "PING", "PING", "SCAN 0"),
        ("", "PING", "PING", "INFO"),
        ("", blocked, "PING", "SET ? v"),
        ("notify-keyspace-events Egx", "PSUBSCRIBE *", "PING", "SET ? v EX 100;DEL ?"),
        ("", "PING", "CLIENT TRACKING ON", "GET ?"),
        ("", "PING", "PING", "MULTI;SET ? v;INCR n?;EXEC"),
        ("maxmemory 100mb", "PING", "PING", "APPEND ? v;SETBIT b? 100 1"),
    ] {
        let server = Server::new(&format!("shards {SHARDS}\n{config}"), 0);
        let mut lockstep = Lockstep::new(&server, 101);
        (0..500).for_each(|key| lockstep.send(0, ["SET", &format!("old{key}"), "v"]));
        (1..101).for_each(|wire| lockstep.send(wire, others.split(' ')));
        lockstep.call(0, greeting.split(' '));
        let lines = (0..DEPTH).flat_map(|key| work.split(';').map(move |line| line.replace('?', &key.to_string())));
        let requests: Vec<_> = lines.flat_map(|line| encode(line.split(' '))).collect();
        let mut round = || {
            let before = server.engine.report().total(Stat::Leases);
            server.world.lock().write(0, &requests);
            assert!(!lockstep.replies(0).iter().any(testkit::Value::is_error), "{work}");
            server.engine.report().total(Stat::Leases) - before
        };
        // A connection's window opens over its first rounds.
        let leases = (0..4).map(|_| round()).last().expect("a round");
        assert!(leases <= 2 * SHARDS as u64, "{work} beside {others}: {leases} leases for {DEPTH} of them");
    }
}
