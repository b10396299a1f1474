//! `maxmemory`, and the limits on connections' buffers.

use testkit::{Client, Server, encode, wait_until};

use crate::{HOLD_SHARD, fill, integer, start, words};

const MB: usize = 1 << 20;
const LIMIT: usize = 64 * MB;
/// How far one large request or reply may pass it.
const OVERDRAFT: u64 = 16 << 20;

/// A server with `LIMIT`, and the resident memory that it would have at exactly that.
fn start_limited(flags: &str) -> (Server, Client, u64) {
    let server = start(&format!("--maxmemory {LIMIT} {flags}"));
    let mut client = server.client();
    let at_limit = server.rss() + LIMIT as u64 - client.info("used_memory") as u64;
    (server, client, at_limit)
}

#[track_caller]
fn assert_peak_within(server: &Server, at_limit: u64) {
    assert!(server.peak_rss() < at_limit + LIMIT as u64 / 10, "{} against {at_limit}", server.peak_rss());
}

fn is_oom(reply: &testkit::Value) -> bool {
    reply.as_bytes().is_some_and(|text| text.starts_with(b"OOM"))
}

#[test]
fn without_eviction_writes_are_refused_while_reads_and_deletes_go_on() {
    let (server, mut client, at_limit) = start_limited("--shards 4");
    let value = "x".repeat(4000);
    let replies = client.pipeline((0..18_000).map(|index| words(format!("SET key:{index} {value}"))));
    let stored = replies.iter().position(is_oom).expect("a refusal");
    assert!(stored * 4000 > LIMIT * 8 / 10, "{stored}");
    client.check("STRLEN key:0", ":4000");
    client.pipeline((0..500).map(|index| words(format!("DEL key:{index}"))));
    client.check("SET again 1", "+OK");
    assert_peak_within(&server, at_limit + 8 * MB as u64);
}

#[test]
fn many_writers_are_never_refused_and_never_overshoot() {
    let (server, mut client, at_limit) = start_limited("--shards 3 --maxmemory-policy allkeys-lru");
    std::thread::scope(|scope| {
        for (writer, (count, size)) in
            [(60_000, 10), (30_000, 1500), (3000, 20_000), (200, 300_000)].into_iter().enumerate()
        {
            let server = &server;
            scope.spawn(move || fill(&mut server.client(), &writer.to_string(), count, size));
        }
    });
    assert!(client.info("used_memory") > LIMIT as f64 * 0.85);
    assert_peak_within(&server, at_limit);
}

#[test]
fn a_herd_of_long_requests_that_began_in_an_empty_cache_is_served() {
    let value = vec![b'x'; 12 * MB];
    for shards in [1, 2] {
        let server = start(&format!("--shards {shards} --maxmemory 256mb --maxmemory-policy allkeys-lru"));
        let halfway = std::sync::Barrier::new(48);
        std::thread::scope(|scope| {
            for writer in 0..48 {
                let (mut client, halfway) = (server.client(), &halfway);
                let request = encode([b"SET", format!("key:{writer}").as_bytes(), &value]);
                scope.spawn(move || {
                    client.send_raw(&request[..MB]);
                    halfway.wait();
                    client.send_raw(&request[MB..]);
                    assert_eq!(client.read(), testkit::Value::ok());
                });
            }
        });
    }
}

#[test]
fn a_value_larger_than_a_slice_fits_and_stays() {
    for policy in ["noeviction", "allkeys-lru"] {
        let (_server, mut client, _) = start_limited(&format!("--shards 8 --maxmemory-policy {policy}"));
        fill(&mut client, "large", 1, 36 * MB);
        for round in 0..if policy == "noeviction" { 1 } else { 10 } {
            fill(&mut client, &round.to_string(), 5000, 1000);
            client.check("TOUCH large:0", ":1");
        }
        assert_eq!(client.run("GET large:0").as_bytes().map(<[u8]>::len), Some(36 * MB));
    }
}

#[test]
fn what_can_never_fit_is_refused_without_emptying_the_cache() {
    let (server, mut client, at_limit) = start_limited("--shards 2 --maxmemory-policy allkeys-lru");
    fill(&mut client, "key", 30_000, 1000);
    assert!(is_oom(&client.run("SETRANGE huge 400000000 x")));
    let reply = client.call([&b"SET"[..], b"huge", &vec![b'x'; 2 * LIMIT]]);
    assert!(is_oom(&reply), "{reply}");
    client.check("DBSIZE", ":30000");
    client.check("SETRANGE large 45000000 x", ":45000001");
    assert_peak_within(&server, at_limit + OVERDRAFT);
}

#[test]
fn a_limit_cut_by_nine_tenths_shrinks_the_table_and_keeps_some_keys() {
    let server = start("--shards 2 --maxmemory 160mb --maxmemory-policy allkeys-lru");
    let mut client = server.client();
    fill(&mut client, "key", 600_000, 1);
    client.check("CONFIG SET maxmemory 16mb", "+OK");
    wait_until("the cache fits", || {
        client.check("SET meanwhile 1", "+OK");
        client.info("used_memory") - client.info("mem_clients_normal") <= (16 * MB) as f64
    });
    assert!(integer(&client.run("DBSIZE")) > 100_000);
}

#[test]
fn after_flushall_nothing_more_is_evicted() {
    let (_server, mut client, _) = start_limited("--shards 3 --maxmemory-policy allkeys-lru");
    fill(&mut client, "old", 80_000, 1000);
    let evicted = client.info("evicted_keys");
    assert!(evicted > 0.0);
    client.check("FLUSHALL", "+OK");
    fill(&mut client, "new", 20_000, 1000);
    assert_eq!(client.info("evicted_keys"), evicted);
}

#[test]
fn one_growing_key_without_a_ttl_is_refused_before_the_limit_is_passed() {
    let (server, mut client, at_limit) = start_limited("--shards 2 --maxmemory-policy volatile-lru");
    let value = "x".repeat(1000);
    (0..30).for_each(|round| {
        _ = client.pipeline((0..1000).map(|index| words(format!("SETEX {round}:{index} 1000 {value}"))))
    });
    let chunk = vec![b'x'; 100_000];
    let appended =
        (0..1000).position(|_| is_oom(&client.call([&b"APPEND"[..], b"growing", &chunk]))).expect("a refusal");
    assert!(appended * chunk.len() > LIMIT * 7 / 10, "{appended}");
    assert_peak_within(&server, at_limit);
}

#[test]
fn large_values_give_their_memory_back() {
    let server = start("--shards 2");
    let (mut client, empty) = (server.client(), server.rss());
    for size in [3 * MB, 200_000, 5 * MB] {
        fill(&mut client, "large", 20, size);
    }
    client.pipeline((0..20).map(|index| words(format!("DEL large:{index}"))));
    wait_until("memory is returned", || server.rss() < empty + 8 * MB as u64);
}

#[test]
fn sparse_pages_are_defragmented() {
    let server = start("--shards 2");
    let (mut client, empty) = (server.client(), server.rss());
    fill(&mut client, "key", 100_000, 500);
    client.pipeline((0..100_000).filter(|index| index % 10 > 0).map(|index| words(format!("DEL key:{index}"))));
    wait_until("memory is returned", || server.rss() < empty + 14 * MB as u64);
    client.check("STRLEN key:99990", ":500");
}

#[test]
fn no_key_is_evicted_for_clients_that_do_not_read() {
    let (server, mut client, at_limit) =
        start_limited("--shards 2 --maxmemory-policy allkeys-lru --notify-keyspace-events KA");
    fill(&mut client, "key", 5000, 10_000);
    let mut deaf: Vec<_> = (0..40).map(|_| server.client()).collect();
    deaf[0].run("PSUBSCRIBE *");
    for reader in &mut deaf[1..] {
        let _ = reader.try_send_raw(encode(["GET", "key:1"]).repeat(2000));
    }
    let message = "x".repeat(100_000);
    (0..500).for_each(|_| _ = client.call(["PUBLISH", "news", &message]));
    client.check("PUBLISH news anyone", ":0");
    fill(&mut client, "key", 100, 10_000);
    client.check("DBSIZE", ":5000");
    assert_peak_within(&server, at_limit + OVERDRAFT);
}

#[test]
fn a_client_is_closed_past_its_own_limits() {
    let server = start("--client-query-buffer-limit 1mb");
    let (mut client, mut writer, mut reader) = (server.client(), server.client(), server.client());
    let _ = writer.try_send_raw(encode(["SET", "key", &"x".repeat(4 * MB)]));
    wait_until("the writer is closed", || client.info("client_query_buffer_limit_disconnections") == 1.0);
    client.check("SETRANGE key 30000000 x", ":30000001");
    for (closed, limit) in [(1.0, "normal 1mb 0 0"), (2.0, "normal 0 1mb 1")] {
        client.call(["CONFIG", "SET", "client-output-buffer-limit", limit]);
        reader.send(["GET", "key"]);
        wait_until("the reader is closed", || client.info("client_output_buffer_limit_disconnections") == closed);
        reader = server.client();
    }
}

#[test]
fn a_client_that_has_not_authenticated_holds_little() {
    let server = start("--requirepass secret");
    let (mut client, mut stranger) = (server.client(), server.client());
    client.check("AUTH secret", "+OK");
    let before = server.rss();
    stranger.set_timeout(std::time::Duration::from_secs(1)).unwrap();
    assert!(stranger.try_send_raw("GET key\r\n".repeat(5_000_000)).is_err());
    assert!(server.rss() < before + 3 * MB as u64);
}

#[test]
fn naming_a_value_many_times_cannot_multiply_a_reply_past_the_limit() {
    let (server, mut client, at_limit) = start_limited("--shards 2");
    fill(&mut client, "key", 1, 10_000);
    assert!(client.call(std::iter::once("MGET").chain(std::iter::repeat_n("key:0", 20_000))).is_error());

    client.check("XGROUP CREATE stream group 0 MKSTREAM", "+OK");
    client.pipeline([["XADD", "stream", "*", "field", "value"]; 3000]);
    client.call(["XREADGROUP", "GROUP", "group", &"c".repeat(4000), "STREAMS", "stream", ">"]);
    assert_eq!(client.run("XPENDING stream group - + 3000").items().len(), 3000);

    client.check("MULTI", "+OK");
    client.pipeline(std::iter::repeat_n(["GET", "key:0"], 20_000));
    client.check("SET last ran", "+QUEUED");
    assert!(client.run("EXEC").text().starts_with("EXECABORT Transaction discarded because of: OOM"));
    client.check("EXISTS last", ":0");
    assert_peak_within(&server, at_limit);
}

#[test]
fn a_transaction_cannot_run_far_past_the_limit() {
    let (server, mut client, at_limit) = start_limited("--shards 2 --maxmemory-policy allkeys-lru");
    client.check("MULTI", "+OK");
    client.pipeline((0..200).map(|index| words(format!("SETRANGE key{index} {MB} x"))));
    let replies = client.run("EXEC");
    // How many fit depends on when the process is measured.
    assert!((100..180).contains(&replies.items().iter().filter(|reply| is_oom(reply)).count()));
    assert!(server.peak_rss() < at_limit + LIMIT as u64 / 4);
}

#[test]
fn touch_does_not_end_no_touch_for_the_rest_of_a_pipeline() {
    let server = start("--shards 1 --maxmemory-policy allkeys-lfu --lfu-log-factor 0 --lfu-decay-time 0");
    let mut client = server.client();
    client.pipeline(["SET key value", "CLIENT NO-TOUCH ON"].map(words));
    let before = client.run("OBJECT FREQ key");
    client.pipeline(["TOUCH other", "GET key"].map(words));
    assert_eq!(client.run("OBJECT FREQ key"), before);
}

#[test]
fn a_large_message_for_many_subscribers_is_held_once() {
    let (server, mut client, at_limit) = start_limited("--shards 2");
    let mut subscribers: Vec<_> = (0..100).map(|_| server.client()).collect();
    subscribers.iter_mut().for_each(|subscriber| _ = subscriber.run("SUBSCRIBE news"));
    let message = "x".repeat(MB);
    assert_eq!(integer(&client.call(["PUBLISH", "news", &message])), 100);
    subscribers.iter_mut().for_each(|subscriber| assert!(subscriber.read().items()[2].text() == message));
    // Each subscriber may fall 32 MiB behind.
    (0..100).for_each(|_| _ = client.call(["PUBLISH", "news", &message]));
    assert_peak_within(&server, at_limit - LIMIT as u64 / 4);
}

#[test]
fn the_many_messages_of_one_script_are_held_once() {
    const MESSAGES: usize = 3000;
    let (server, mut client, at_limit) = start_limited("--shards 2");
    let subscribe = |index: usize| {
        let mut subscriber = if index.is_multiple_of(2) { server.client() } else { server.client().resp3() };
        subscriber.run("SUBSCRIBE news:0");
        if index.is_multiple_of(3) {
            subscriber.run("PSUBSCRIBE news:*");
        }
        subscriber
    };
    let mut subscribers: Vec<_> = (0..300).map(subscribe).collect();
    let script = "for i = 0, ARGV[1] - 1 do redis.call('PUBLISH', 'news:' .. i % 2, string.format('%099d', i)) end";
    assert!(client.call(["EVAL", script, "0", &MESSAGES.to_string()]).is_null());
    assert_peak_within(&server, at_limit - LIMIT as u64 / 2);
    for (index, subscriber) in subscribers[..6].iter_mut().enumerate() {
        for number in 0..MESSAGES {
            let kinds = [("message", number.is_multiple_of(2)), ("pmessage", index.is_multiple_of(3))];
            for (kind, _) in kinds.into_iter().filter(|(_, is_heard)| *is_heard) {
                let message = subscriber.read();
                assert_eq!(matches!(message, testkit::Value::Push(_)), index % 2 == 1);
                let (first, last) = (&message.items()[0], message.items().last().unwrap());
                assert_eq!((first.text(), last.text()), (kind.into(), format!("{number:099}")));
            }
        }
    }
}

#[test]
fn keys_that_many_track_by_prefix_are_announced_from_one_copy() {
    let (server, mut client, at_limit) = start_limited("--shards 2");
    let keys: Vec<_> = (0..3000).map(|index| format!("{index:0100}")).collect();
    let mut trackers: Vec<_> = (0..300).map(|_| server.client().resp3()).collect();
    trackers.iter_mut().for_each(|tracker| tracker.check("CLIENT TRACKING ON BCAST NOLOOP", "+OK"));
    let write = std::iter::once("MSET").chain(keys.iter().flat_map(|key| [key, "1"]));
    assert_eq!(trackers[0].call(write), testkit::Value::ok());
    trackers[0].check("PING", "+PONG");
    assert_peak_within(&server, at_limit - LIMIT as u64 / 2);
    let mut announced = Vec::new();
    while announced.len() < keys.len() {
        announced.extend(trackers[1].read().items()[1].items().iter().map(testkit::Value::text));
    }
    assert_eq!(announced, keys);
    client.check("DBSIZE", ":3000");
}

#[test]
fn transactions_that_gather_behind_a_held_shard_all_get_their_replies() {
    let server = start("--shards 8 --maxmemory 32mb --busy-reply-threshold 600000");
    let (mut client, element) = (server.client(), "x".repeat(10_000));
    client.pipeline(vec![["RPUSH", "list", &element]; 100]);
    let readers: Vec<_> = (0..80).map(|_| server.client()).collect();
    client.send(["EVAL", &HOLD_SHARD.replace("INCR", "LLEN"), "1", "list", "1"]);
    std::thread::scope(|scope| {
        for mut reader in readers {
            // So that each comes in a batch of its own.
            std::thread::sleep(std::time::Duration::from_millis(5));
            scope.spawn(move || {
                let replies = reader.pipeline(["MULTI", "LRANGE list 0 -1", "INCR reads", "EXEC"].map(words));
                assert_eq!(replies[3].items()[0].items().len(), 100);
            });
        }
    });
}

#[test]
fn a_pipeline_of_long_mgets_is_not_answered_all_at_once() {
    let (server, mut client, at_limit) = start_limited("--shards 2");
    fill(&mut client, "key", 200, 10_000);
    client.pipeline((0..5000).map(|_| ["GET", "missing"]));
    let mget: Vec<_> = std::iter::once("MGET".into()).chain((0..200).map(|index| format!("key:{index}"))).collect();
    client.send_raw(encode(mget).repeat(40));
    (0..40).for_each(|_| assert_eq!(client.read().items().len(), 200));
    assert_peak_within(&server, at_limit - LIMIT as u64 / 2);
}

#[test]
fn consumer_groups_get_everything_in_pieces_and_cannot_pass_the_limit() {
    const ENTRIES: usize = 30_000;
    let server = start("--shards 2 --maxmemory 16mb");
    let mut client = server.client();
    client.pipeline(vec![words(format!("XADD key * {} 1", "n".repeat(200))); ENTRIES]);
    client.pipeline((0..40).map(|group| words(format!("XGROUP CREATE key {group} 0"))));
    let mut drain = |group| {
        let mut pieces = Vec::new();
        loop {
            match client.run(&format!("XREADGROUP GROUP {group} reader STREAMS key >")) {
                reply if is_oom(&reply) => return None,
                reply if reply.is_null() => return Some(pieces),
                reply => pieces.push(reply.items()[0].items()[1].items().len()),
            }
        }
    };
    let pieces = drain(0).expect("room for one group");
    assert!(pieces.len() > 1 && pieces.iter().sum::<usize>() == ENTRIES, "{pieces:?}");
    assert!((1..40).any(|group| drain(group).is_none()));
    assert!(client.info("used_memory") - client.info("mem_clients_normal") < (19 * MB) as f64);
}

#[test]
fn a_string_that_a_reply_holds_is_copied_only_if_there_is_room() {
    let (server, mut client, at_limit) = start_limited("--shards 2");
    client.check("SETRANGE key 45000000 x", ":45000001");
    let mut reader = server.client();
    reader.send(["GET", "key"]);
    wait_until("the reply has begun", || client.info("total_net_output_bytes") > 100_000.0);
    for change in ["APPEND key x", "SETBIT key 1 1", "SETRANGE key 1 x"] {
        assert!(is_oom(&client.run(change)), "{change}");
    }
    assert_eq!(reader.read().as_bytes().map(<[u8]>::len), Some(45_000_001));
    client.check("SETBIT key 1 1", ":0");
    assert_peak_within(&server, at_limit);
}

#[test]
fn replaced_values_that_deaf_clients_hold_cannot_pass_the_limit() {
    let (server, mut client, at_limit) = start_limited("--shards 2");
    let (mut deaf, value) = (Vec::new(), "x".repeat(6 * MB));
    while !is_oom(&client.call(["SET", "key", &value])) {
        let (mut reader, sent) = (server.client(), client.info("total_net_output_bytes"));
        reader.send_raw(encode(["GET", "key"]).repeat(3));
        wait_until("the reply has begun", || client.info("total_net_output_bytes") > sent + 100_000.0);
        deaf.push(reader);
        if client.info("evicted_clients") > 0.0 {
            break;
        }
    }
    wait_until("they are closed", || !is_oom(&client.call(["SET", "key", &value])));
    assert!(client.info("evicted_clients") > 0.0);
    assert_peak_within(&server, at_limit + OVERDRAFT);
}

#[test]
fn large_values_in_a_pipeline_are_stored_whole() {
    let server = start("--shards 1");
    let mut client = server.client();
    for size in [65_500, 65_536, 100_000, MB / 2 - 40, MB / 2, 700_001, MB, 4 * MB - 40, 4 * MB] {
        let value: String =
            (0..).flat_map(|number: u32| number.to_string().into_bytes()).take(size).map(char::from).collect();
        let replies = client.pipeline([
            vec!["SET", "a", &value, "EX", "100"],
            vec!["GET", "a"],
            vec!["APPEND", "a", "!"],
            vec!["MSET", "b", &value, "short", "s"],
            vec!["SETNX", "c", &value],
            vec!["MGET", "a", "b", "short", "c"],
            vec!["DEL", "c"],
        ]);
        let read = Vec::from_iter([&replies[1]].into_iter().chain(replies[5].items()).map(testkit::Value::text));
        assert!(read == [&value, &format!("{value}!"), &value, "s", &value], "{size}");
    }
}
