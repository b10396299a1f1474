//! Feeds random commands to the head of a tree of Redis, Valkey and ebbcache servers. All must end with the same data.

use std::collections::BTreeSet;
use std::time::Duration;

use rand::rngs::Xoshiro256PlusPlus;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use testkit::generator::{Command, Generator};
use testkit::replication::{catch_up, difference, field, follow};
use testkit::{Client, Server, Value, wait_until};

use crate::{draw, setting};

const SEEDS: u64 = 20;
/// The seeds from one set of full syncs to the next.
const CYCLE: u64 = 10;

/// What the generator never draws, because two servers would decide it differently. `DUMP` and `LIBRARIES` stand for
/// payloads, and `SINK` for the port of a server that takes keys.
const BY_CHANCE: &str = r##"
    SPOP set0
    SPOP set1 2
    SET string0 soon PX 3
    PEXPIRE list0 2
    HPEXPIRE hash0 2 FIELDS 2 a b
    HSETEX hash1 PX 3 FIELDS 2 c 1 d 2
    MSETEX 2 string1 a string2 b PX 2
    XADD chance * a 1
    XADD chance MAXLEN ~ 5 * a 2
    XADD chance MAXLEN ~ 3 LIMIT 2 * a 3
    XADD chance IDMP ann first * a 4
    XADD chance IDMPAUTO ann MAXLEN ~ 5 * a 5
    EVAL "return redis.call('XIDMPRECORD', 'chance', 'bob', 'first', redis.call('XADD', 'chance', '*', 'a', 6))" 0
    XREADGROUP GROUP g cy COUNT 2 CLAIM 1 STREAMS chance >
    XTRIM chance MAXLEN ~ 2
    XGROUP CREATE chance g $ MKSTREAM
    XREADGROUP GROUP g ann COUNT 2 STREAMS chance >
    XREADGROUP GROUP g ann STREAMS chance 0
    XAUTOCLAIM chance g bob 1 0
    GEOSEARCHSTORE zset3 geo0 FROMLONLAT 13 38 BYRADIUS 20000 km COUNT 2 ANY
    RESTORE restored 100000000 DUMP REPLACE
    RESTORE-ASKING restored 0 DUMP REPLACE
    MIGRATE 127.0.0.1 SINK "" 0 60000 REPLACE KEYS list1 string3
    DELIFEQ string3 a
    PFDEBUG TODENSE hll0
    PUBLISH news hello
    EVAL "redis.call('SET', 'string1', redis.call('TIME')[2]) return redis.call('SPOP', 'set2')" 0
    EVAL "redis.call('SELECT', 1) redis.call('INCR', 'count') redis.call('LPUSH', 'count', 'fails')" 0
    FUNCTION LOAD REPLACE "#!lua name=chance\nredis.register_function('bump', function() return redis.call('INCR', 'count') end)"
    FCALL bump 0
    FUNCTION DELETE chance
    FUNCTION RESTORE LIBRARIES REPLACE
    FUNCTION FLUSH
"##;

#[derive(Clone, Copy, PartialEq)]
enum Make {
    Redis,
    Valkey,
    /// With so many shards.
    Ours(usize),
}

fn start(make: Make) -> Server {
    let (binary, own) = match make {
        Make::Redis => (setting("REDIS_SERVER").unwrap_or("redis-server".to_owned()), String::new()),
        Make::Valkey => (setting("VALKEY_SERVER").unwrap_or("valkey-server".to_owned()), String::new()),
        Make::Ours(shards) => (env!("CARGO_BIN_EXE_ebbcache").into(), format!("--shards {shards}")),
    };
    // A real replica that meets an error ends, where it would otherwise only log it.
    let flags = "--repl-diskless-sync-delay 0 --stream-node-max-entries 3 --propagation-error-behavior panic";
    Server::start(binary, ["--save", ""].into_iter().chain(flags.split(' ')).chain(own.split_whitespace()))
}

fn commands(seed: u64, head: Make, client: &mut Client, sink: &Server) -> Vec<Command> {
    let mut random = Xoshiro256PlusPlus::seed_from_u64(!seed);
    let payload =
        ["hash0", "zset0", "string0"].map(|key| client.call(["DUMP", key])).into_iter().find(|it| !it.is_null());
    let (libraries, sink) = (client.run("FUNCTION DUMP"), Value::bulk(sink.port().to_string()));
    // Valkey's COPY leaves out fields that are due, but not on its replicas, so even its own would differ.
    let is_safe = |line: &&str| head != Make::Valkey || !line.trim().starts_with('H');
    // Redis passes on a repeated message, which a Redis that has synced from ebbcache cannot recognise.
    let is_recognised = |line: &&str| head != Make::Redis || !line.contains(" IDMP");
    let by_chance = BY_CHANCE.trim().lines().filter(is_safe).filter(is_recognised).map(|line| {
        let mut words = resp::words::split(line.as_bytes()).expect("a command");
        for (name, payload) in [("DUMP", payload.as_ref()), ("LIBRARIES", Some(&libraries)), ("SINK", Some(&sink))] {
            let payload = payload.and_then(Value::as_bytes).unwrap_or_default();
            words.iter_mut().filter(|word| *word == name.as_bytes()).for_each(|word| *word = payload.into());
        }
        Command::new(words)
    });
    let (by_chance, mut commands) = (Vec::from_iter(by_chance), Vec::new());
    let every_family = Generator::new(seed, &Generator::families()).take(200);
    let mut drawn = draw(seed).1;
    drawn.push(Command::new(["RESET"]));
    for command in drawn.into_iter().chain(every_family) {
        commands.push(command);
        commands.extend(by_chance.choose(&mut random).filter(|_| random.random_bool(0.1)).cloned());
    }
    commands.push(Command::new(["RESET"]));
    commands
}

/// A client that blocks is served inside the command that wakes it.
fn wake_blocked_clients(head: &Server) {
    let waits = ["BLMOVE wake:a wake:b LEFT RIGHT 0", "BLMPOP 0 2 wake:x wake:b LEFT COUNT 1", "BZPOPMIN wake:z 0"];
    let mut client = head.client();
    client.run("DEL wake:a wake:b wake:z");
    let mut waiters = waits.map(|line| {
        let mut waiter = head.client();
        waiter.send(line.split(' '));
        waiter
    });
    wait_until("they block", || client.info("blocked_clients") == 3.0);
    client.pipeline(["RPUSH wake:a 1 2 3", "ZADD wake:z 1 a 2 b"].map(|line| line.split(' ')));
    waiters.iter_mut().for_each(|waiter| assert!(!waiter.read().is_error()));
}

/// Redis and Valkey tell their replicas neither of a consumer that has been given nothing, nor of one that reads again.
const UNDO_WHAT_PEERS_KEEP_TO_THEMSELVES: &str = "
    for _, it in ipairs(pending) do
        if it[4] > 1 and it[3] >= 0 then redis.call('XCLAIM', key, group, it[2], 0, it[1], 'RETRYCOUNT', 1) end
    end
    for _, it in ipairs(redis.call('XINFO', 'CONSUMERS', key, group)) do
        if it[4] == 0 then redis.call('XGROUP', 'DELCONSUMER', key, group, it[2]) end
    end";

/// They get XNACK as XCLAIM, which takes an entry that has been deleted off the pending list.
const DROP_WHAT_PEERS_DROP: &str = "
    for _, it in ipairs(pending) do
        if #redis.call('XRANGE', key, it[1], it[1]) == 0 and it[3] < 0 then redis.call('XACK', key, group, it[1]) end
    end";

/// Runs Lua code with the `key`, the `group` and the `pending` entries of every group.
fn for_each_group(client: &mut Client, code: &str) {
    let script = format!(
        "for db = 0, 15 do
            redis.call('SELECT', db)
            for _, key in ipairs(redis.call('KEYS', '*')) do
                for _, info in ipairs(redis.pcall('XINFO', 'GROUPS', key)) do
                    local group, pending = info[2], redis.call('XPENDING', key, info[2], '-', '+', 1000000)
                    {code}
                end
            end
        end"
    );
    assert_eq!(client.call(["EVAL", &script, "0"]), Value::Nil);
}

/// Each replica is given with the place of its primary, the head being 0. Returns the head.
fn feed(head: Make, replicas: &[(usize, Make)]) -> Server {
    let servers: Vec<_> = [head].into_iter().chain(replicas.iter().map(|(_, make)| *make)).map(start).collect();
    let links = || replicas.iter().zip(&servers[1..]).map(|((primary, _), replica)| (replica, &servers[*primary]));
    let (mut client, first) = (servers[0].client(), setting("DIFFERENTIAL_SEED").unwrap_or(0));
    let sink = start(Make::Ours(1));
    for seed in first..first + setting("CHAIN_SEEDS").unwrap_or(SEEDS) {
        // They join a server that has data and is being written to. Later they start anew, and in between they resume.
        match (seed - first) % CYCLE {
            0 if seed > first => {
                servers[1..].iter().for_each(|it| _ = it.client().pipeline([["REPLICAOF", "NO", "ONE"]]))
            }
            1 => links().for_each(|(replica, primary)| follow(replica, primary)),
            5 => _ = client.run("CLIENT KILL TYPE replica"),
            _ => {}
        }
        for batch in commands(seed, head, &mut client, &sink).chunks(draw(seed).0.depth) {
            client.pipeline(batch.iter().map(|command| &command.words));
        }
        if seed % 8 == 7 {
            client.pipeline([&["FLUSHALL"][..], &["SET", "string0", "first"]]);
        }
        wake_blocked_clients(&servers[0]);
        let is_ours = matches!(head, Make::Ours(_));
        for_each_group(&mut client, if is_ours { DROP_WHAT_PEERS_DROP } else { UNDO_WHAT_PEERS_KEEP_TO_THEMSELVES });
        if (seed - first) % CYCLE > 0 {
            // The short TTLs run out, and the head notices.
            std::thread::sleep(Duration::from_millis(5));
            testkit::replication::contents(&servers[0]);
            for (place, (replica, primary)) in links().enumerate() {
                catch_up(replica, primary);
                let differs = difference(&servers[0], replica);
                assert!(differs.is_none(), "DIFFERENTIAL_SEED={seed}: replica {place} differs in {}", differs.unwrap());
            }
        }
    }
    assert_ne!(field(&servers[0], "sync_partial_ok"), "0");
    servers.into_iter().next().expect("the head")
}

#[test]
#[ignore = "needs redis-server and valkey-server"]
fn every_write_reaches_all_replicas_of_ebbcache() {
    use Make::*;
    let head = feed(Ours(3), &[(0, Redis), (0, Valkey), (0, Ours(2)), (1, Ours(1)), (3, Valkey)]);
    let (mut client, mut writes) = (head.client(), BTreeSet::new());
    let mut unvisited = client.run("COMMAND").items().to_vec();
    while let Some(command) = unvisited.pop() {
        let [name, _, flags, .., subcommands] = command.items() else { panic!("{command} describes no command") };
        writes.extend(flags.items().iter().any(|flag| flag.text() == "write").then(|| name.text()));
        unvisited.extend_from_slice(subcommands.items());
    }
    assert!(writes.len() > 100);
    for (name, figures) in client.run("INFO commandstats").fields() {
        let figure = |name| figures.split(',').find_map(|figure| figure.strip_prefix(name));
        if figure("calls=") != figure("failed_calls=") {
            writes.remove(name.trim_start_matches("cmdstat_"));
        }
    }

    assert!(writes.is_empty(), "these never succeeded; add them to the generator or to BY_CHANCE: {writes:?}");
}

#[test]
#[ignore = "needs redis-server and valkey-server"]
fn one_shard_feeds_the_same() {
    feed(Make::Ours(1), &[(0, Make::Ours(4)), (1, Make::Redis)]);
}

#[test]
#[ignore = "needs redis-server"]
fn ebbcache_follows_redis() {
    feed(Make::Redis, &[(0, Make::Ours(3)), (1, Make::Ours(1)), (1, Make::Redis)]);
}

#[test]
#[ignore = "needs valkey-server"]
fn ebbcache_follows_valkey() {
    feed(Make::Valkey, &[(0, Make::Ours(2)), (1, Make::Valkey)]);
}
