//! With several shards, as other clients see it: a pipeline takes effect in order, and every command is atomic.

use std::sync::atomic::{AtomicBool, Ordering};

use testkit::{Client, Server};

use crate::{integer, start, words};

const ROUNDS: i64 = 3000;
/// Enough keys to land on several shards, whatever the seed.
const KEYS: [&str; 8] = ["a", "b", "c", "d", "e", "f", "g", "h"];

/// Runs `write` on two connections, and `check` on two more until the writers are done.
fn race(server: &Server, write: impl Fn(&mut Client, i64) + Sync, check: impl Fn(&mut Client) + Sync) {
    let is_done = AtomicBool::new(false);
    std::thread::scope(|scope| {
        for _ in 0..2 {
            scope.spawn(|| {
                let mut client = server.client();
                while !is_done.load(Ordering::Relaxed) {
                    check(&mut client);
                }
            });
        }
        let write = &write;
        let writers = [0, 1].map(|writer| scope.spawn(move || write(&mut server.client(), writer)));
        let outcomes = writers.map(|writer| writer.join());
        is_done.store(true, Ordering::Relaxed);
        outcomes.into_iter().for_each(Result::unwrap);
    });
}

fn for_each_layout(test: impl Fn(&Server)) {
    for flags in ["--shards 2", "--shards 7"] {
        test(&start(flags));
    }
}

#[test]
fn a_pipeline_takes_effect_in_order() {
    let write = |client: &mut Client, _| {
        for _ in 0..ROUNDS / 10 {
            client.pipeline((0..10).flat_map(|_| KEYS).map(|key| ["INCR", key]));
        }
    };
    // Each key is raised before the next, so read backwards they never fall.
    let check = |client: &mut Client| {
        let counts: Vec<_> = client.pipeline(KEYS.iter().rev().map(|key| ["GET", key])).iter().map(integer).collect();
        assert!(counts.is_sorted(), "{counts:?}");
    };
    for_each_layout(|server| race(server, write, check));
}

#[test]
fn mset_and_del_are_never_seen_half_done() {
    let write = |client: &mut Client, writer| {
        let mset = |value: i64| format!("MSET {}", KEYS.map(|key| format!("{key} {value}")).join(" "));
        for round in 0..ROUNDS / 4 {
            client.pipeline([mset(round * 2 + writer), format!("DEL {}", KEYS.join(" ")), mset(-round)].map(words));
            client.run(&mset(round));
        }
    };
    let check = |client: &mut Client| {
        let mget = words(format!("MGET {}", KEYS.join(" ")));
        let mut replies = client.pipeline([&mget, &mget]);
        replies.push(client.call(&mget));
        for values in replies.iter().map(|reply| reply.items()) {
            assert!(values.iter().all(|value| *value == values[0]), "{values:?}");
        }
    };
    for_each_layout(|server| race(server, write, check));
}

#[test]
fn a_renamed_key_is_always_in_exactly_one_place() {
    let write = |client: &mut Client, _| {
        for _ in 0..ROUNDS / 8 {
            client.pipeline((0..8).map(|index| ["RENAME", KEYS[index], KEYS[(index + 1) % 8]]));
        }
    };
    let check = |client: &mut Client| {
        let exists = words(format!("EXISTS {}", KEYS.join(" ")));
        client.pipeline([&exists, &exists]).iter().for_each(|found| assert_eq!(integer(found), 1));
    };
    for_each_layout(|server| {
        server.client().check("SET a token", "+OK");
        race(server, write, check);
    });
}

#[test]
fn of_two_overlapping_msetnx_exactly_one_wins() {
    let write = |client: &mut Client, writer| {
        let attempts = (0..ROUNDS).map(|round| words(format!("MSETNX own{writer}:{round} 1 shared:{round} {writer}")));
        let wins = client.pipeline(attempts).iter().map(integer).sum::<i64>();
        client.run(&format!("INCRBY wins {wins}"));
    };
    for_each_layout(|server| {
        race(server, write, |client| _ = client.run("COPY wins seen REPLACE"));
        let mut client = server.client();
        client.run("DEL seen");
        client.check("GET wins", &format!("\"{ROUNDS}\""));
        client.check("DBSIZE", &format!(":{}", 2 * ROUNDS + 1));
    });
}

#[test]
fn watched_transfers_lose_nothing() {
    const TRANSFERS: i64 = 300;
    let write = |client: &mut Client, _| {
        let mut done = 0;
        while done < TRANSFERS {
            let from = integer(&client.pipeline(["WATCH a", "GET a"].map(words))[1]);
            let to = KEYS[1 + done as usize % 7];
            let steps = ["MULTI".into(), format!("SET a {}", from - 1), format!("INCR {to}"), "EXEC".into()];
            done += i64::from(!client.pipeline(steps.map(words))[3].is_null());
        }
    };
    let check = |client: &mut Client| {
        assert_eq!(client.run(&format!("MGET {}", KEYS.join(" "))).items().iter().map(integer).sum::<i64>(), 0);
    };
    for_each_layout(|server| {
        race(server, write, check);
        server.client().check("GET a", &format!("\"{}\"", -2 * TRANSFERS));
    });
}

#[test]
fn a_subscriber_gets_messages_in_order_and_sees_the_writes_before_them() {
    let server = start("--shards 7");
    let (mut subscriber, mut reader) = (server.client(), server.client());
    subscriber.run("SUBSCRIBE done");
    std::thread::scope(|scope| {
        let steps = (0..ROUNDS).flat_map(|round| [format!("SET key:{round} 1"), format!("PUBLISH done {round}")]);
        scope.spawn(|| server.client().pipeline(steps.map(words)));
        for round in 0..ROUNDS {
            assert_eq!(integer(&subscriber.read().items()[2]), round);
            reader.check(&format!("EXISTS key:{round}"), ":1");
        }
    });
}

#[test]
fn scan_returns_every_lasting_key_while_tables_grow_and_shrink() {
    let server = start("--shards 3");
    let mut client = server.client();
    client.pipeline((0..2000).map(|index| words(format!("SET lasting:{index} 1"))));
    let (mut seen, mut cursor) = (std::collections::HashSet::new(), 0);
    for call in 0.. {
        let reply = client.run(&format!("SCAN {cursor} MATCH lasting:* COUNT 200"));
        seen.extend(reply.items()[1].items().iter().map(ToString::to_string));
        cursor = integer(&reply.items()[0]);
        if cursor == 0 {
            break;
        }
        let keys = (0..5000).map(|index| format!("passing:{}:{index}", call % 4));
        client
            .pipeline(keys.map(|key| words(if call % 8 < 4 { format!("SET {key} 1") } else { format!("DEL {key}") })));
    }
    assert_eq!(seen.len(), 2000);
}

#[test]
fn there_may_be_many_more_shards_than_cores() {
    let server = start("--shards 256");
    let mut client = server.client();
    client.pipeline((0..5000).map(|index| words(format!("SET key:{index} {index}"))));
    client.check("RENAME key:1 key:2", "+OK");
    client.check("MGET key:1 key:2 key:4999", r#"[ nil "1" "4999" ]"#);
    client.check("DBSIZE", ":4999");
}

#[test]
fn a_message_never_lands_inside_the_reply_of_exec() {
    let server = start("");
    let mut client = server.client().resp3();
    client.run("SUBSCRIBE news");
    client.pipeline(["MULTI", "PUBLISH news hello", "HELLO 3"].map(words));
    let replies = client.run("EXEC");
    assert!(matches!(replies.items(), [testkit::Value::Integer(1), testkit::Value::Map(_)]), "{replies}");
    assert!(matches!(client.read(), testkit::Value::Push(_)));
}
