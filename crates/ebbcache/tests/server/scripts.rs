//! What transcripts cannot show of scripts: atomicity under contention, BUSY, and memory.

use std::time::Duration;

use testkit::{Client, Server, Signal, encode, wait_until};

use crate::start;

/// Sends a script that does not end, and waits until the server says so.
fn hang(server: &Server, source: &str) -> Client {
    let (mut runner, mut other) = (server.client(), server.client());
    runner.send(["EVAL", source, "1", "key"]);
    wait_until("the server is busy", || other.run("GET key").is_error());
    runner
}

#[test]
fn scripts_are_atomic_whether_or_not_they_declare_their_keys() {
    const MOVE_DECLARED: &str = "redis.call('decr', KEYS[1]) redis.call('incr', KEYS[2])";
    const MOVE_UNDECLARED: &str = "redis.call('decr', ARGV[1]) redis.call('incr', ARGV[2])";
    const SUM: &str = "local sum = 0 for _, key in ipairs(redis.call('keys', '*')) do \
        sum = sum + redis.call('get', key) end return sum";
    let server = start("--shards 4");
    std::thread::scope(|scope| {
        let movers = [(MOVE_DECLARED, "2"), (MOVE_DECLARED, "2"), (MOVE_UNDECLARED, "0")].map(|(source, keys)| {
            let mut client = server.client();
            scope.spawn(move || {
                for round in 0..300 {
                    let (from, to) = ((round % 13).to_string(), (round % 7).to_string());
                    assert!(client.call(["EVAL", source, keys, &from, &to]).is_null());
                }
            })
        });
        let mut client = server.client();
        while !movers.iter().all(|mover| mover.is_finished()) {
            assert_eq!(client.call(["EVAL", SUM, "0"]).integer(), 0);
        }
    });
}

#[test]
fn a_script_that_keeps_to_its_keys_leaves_other_shards_free() {
    let server = start("--shards 16 --busy-reply-threshold 0");
    let (mut runner, mut killer) = (server.client(), server.client());
    let mut readers: Vec<_> = (0..8).map(|_| server.client()).collect();
    runner.send(["EVAL", "while true do redis.call('get', KEYS[1]) end", "1", "key"]);
    assert!(!runner.has_input(Duration::from_millis(200)));
    readers.iter_mut().zip(0..).for_each(|(reader, number)| reader.send(["GET", &format!("other{number}")]));
    wait_until("one is answered", || readers.iter_mut().any(|reader| reader.has_input(Duration::from_millis(1))));
    wait_until("it is killed", || !killer.run("SCRIPT KILL").is_error());
    assert!(runner.read().text().starts_with("ERR Script killed"));
}

#[test]
fn every_loop_says_busy_until_the_script_is_killed() {
    for flags in ["--shards 1", "--shards 3"] {
        let server = start(&format!("{flags} --busy-reply-threshold 20"));
        let mut runner =
            hang(&server, "while true do pcall(function() while true do redis.call('dbsize') end end) end");
        runner.send(["PING"]);
        let mut others: Vec<_> = (0..6).map(|_| server.client()).collect();
        for other in &mut others {
            let replies = other.pipeline([["GET", "a"], ["GET", "b"], ["ECHO", "c"]]);
            assert!(replies.iter().all(|reply| reply.text().starts_with("BUSY")), "{flags}: {replies:?}");
        }
        others[0].check("SCRIPT KILL", "+OK");
        assert!(runner.read().text().starts_with("ERR Script killed by user"));
        assert_eq!(runner.read().text(), "PONG");
        others.iter_mut().for_each(|other| other.check("SET a 1", "+OK"));
    }
}

#[test]
fn only_shutdown_ends_a_script_that_has_written() {
    for shards in [1, 3] {
        let mut server = start(&format!("--shards {shards} --busy-reply-threshold 20"));
        let _runner = hang(&server, "redis.call('set', KEYS[1], 1) while true do end");
        let mut client = server.client();
        assert!(client.run("SCRIPT KILL").text().starts_with("UNKILLABLE"));
        client.send(["SHUTDOWN", "NOSAVE"]);
        assert!(server.wait_exit().success());
    }
}

#[test]
fn requests_read_together_with_an_endless_script_are_answered() {
    let mut server = start("--shards 1 --busy-reply-threshold 20");
    let mut clients = [(); 3].map(|()| server.client());
    clients.iter_mut().for_each(|client| client.check("PING", "+PONG"));
    let [before, runner, after] = &mut clients;
    server.signal(Signal::STOP);
    before.send(["PING"]);
    runner.send(["EVAL", "while true do end", "0"]);
    after.send(["PING"]);
    server.signal(Signal::CONT);
    for reply in [before.read().text(), after.read().text()] {
        assert!(reply == "PONG" || reply.starts_with("BUSY"), "{reply}");
    }
    wait_until("it is killed", || !after.run("SCRIPT KILL").is_error());
    assert!(runner.read().is_error());
    before.check("PING", "+PONG");
}

#[test]
fn half_of_a_script_is_never_saved() {
    let mut server = Server::start(crate::BINARY, ["--busy-reply-threshold", "20", "--save", "3600 1"]);
    let _runner = hang(&server, "redis.call('set', KEYS[1], 1) while true do end");
    server.signal(Signal::TERM);
    assert!(server.wait_exit().success());
    assert!(!server.dir().join("dump.rdb").exists());
}

#[test]
fn scripts_evict_between_runs_and_cannot_write_without_end() {
    let server = start("--shards 2 --maxmemory 32mb --maxmemory-policy allkeys-lru --script-memory-limit 4mb");
    let mut client = server.client();
    let fill = "local value = string.rep('x', 50000) for i = 1, ARGV[2] do redis.call('set', ARGV[1] .. i, value) end";
    for round in 0..100 {
        assert!(client.call(["EVAL", fill, "0", &format!("{round}:"), "10"]).is_null());
    }
    assert!(client.info("evicted_keys") > 0.0);
    assert!(client.call(["EVAL", fill, "0", "endless", "10000"]).text().starts_with("OOM"));
    assert!(client.call(["EVAL", "return string.rep('x', 5e6)", "0"]).text().contains("not enough memory"));
    client.check("SET after 1", "+OK");
}

#[test]
fn a_subscriber_may_pass_its_soft_limit_while_a_script_hangs() {
    let server = start("--shards 1 --hz 500 --busy-reply-threshold 10");
    let (mut client, mut deaf) = (server.client(), server.client());
    client.check("CONFIG SET client-output-buffer-limit 'pubsub 0 1mb 60'", "+OK");
    deaf.run("SUBSCRIBE news");
    let flood = "redis.call('publish', 'news', string.rep('x', 2e7)) \
        local function now() local time = redis.call('time') return time[1] + time[2] / 1e6 end \
        local start = now() while now() < start + 0.1 do end";
    // The loop's cycle must be due in the very turn that runs the script, and a long turn before it sees to that.
    client.send_raw(encode(["EVAL", "for i = 1, 3e6 do end", "0"]));
    client.send_raw(encode(["EVAL", flood, "0"]));
    assert!(client.read().is_null() && client.read().is_null());
    client.check("PING", "+PONG");
}

#[test]
fn time_stands_still_in_a_transaction_and_its_scripts_but_not_between_them() {
    let server = start("--shards 2");
    let (time, script) = (&["TIME"][..], &["EVAL", "for i = 1, 1e4 do end return redis.call('time')", "0"][..]);
    let replies = server.client().pipeline([time, script, script, &["MULTI"], script, time, script, &["EXEC"]]);
    let inside = replies[7].items();
    assert!(inside.iter().all(|time| *time == inside[0]), "{inside:?}");
    let apart = [&replies[0], &replies[1], &replies[2], &inside[0]];
    assert!(apart.windows(2).all(|pair| pair[0] != pair[1]), "{apart:?}");
}

#[test]
fn a_script_is_killed_inside_a_library_call() {
    let server = start("--shards 2 --busy-reply-threshold 20");
    let mut runner = hang(&server, "return string.find(string.rep('a', 5000), string.rep('.-', 20) .. 'b')");
    server.client().check("SCRIPT KILL", "+OK");
    assert!(runner.read().text().starts_with("ERR Script killed by user"));
}
