//! What transcripts cannot show of hashes, sets and sorted sets: chance, long scans, mass expiry and the memory limit.

use std::process::Command;

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use testkit::{Client, Value};

use crate::start;

/// Sends `command` with `arguments(0)`, `arguments(1)` and so on, a thousand at a time.
fn fill(client: &mut Client, command: &str, count: usize, arguments: impl Fn(usize) -> String) {
    for first in (0..count).step_by(1000) {
        let arguments: Vec<_> = (first..count.min(first + 1000)).map(&arguments).collect();
        let reply = client.run(&format!("{command} {}", arguments.join(" ")));
        assert!(!reply.is_error(), "{reply:?}");
    }
}

fn fill_each_type(client: &mut Client, count: usize) {
    fill(client, "HSET hash", count, |number| format!("m{number} {number}"));
    fill(client, "SADD set", count, |number| format!("m{number}"));
    fill(client, "ZADD zset", count, |number| format!("{number} m{number}"));
}

#[test]
fn random_choice_is_fair() {
    let server = start("--shards 2");
    let mut client = server.client();
    fill_each_type(&mut client, 600);
    for command in ["HRANDFIELD hash", "SRANDMEMBER set", "ZRANDMEMBER zset"] {
        for (count, calls) in [(-300, 100), (300, 100)] {
            let mut times = HashMap::<String, f64>::new();
            for _ in 0..calls {
                let names: Vec<_> = client.run(&format!("{command} {count}")).items().iter().map(Value::text).collect();
                assert!(names.len() == 300 && (count < 0 || HashSet::<_>::from_iter(&names).len() == 300));
                names.into_iter().for_each(|name| *times.entry(name).or_default() += 1.0);
            }
            // A fair choice gives 600 at most on average, with a standard deviation of 35.
            let chi_square: f64 = times.values().map(|times| (times - 50.0).powi(2) / 50.0).sum();
            assert!(times.len() == 600 && chi_square < 850.0, "{command} {count}: {chi_square}");
        }
    }
}

#[test]
fn a_large_pop_removes_just_what_it_returns() {
    let server = start("--shards 1");
    let mut client = server.client();
    for (prefix, len) in [("", 400), ("m", 100), ("m", 3000), (&*"m".repeat(200), 600)] {
        fill(&mut client, "SADD set", len, |number| format!("{prefix}{number}"));
        let mut names = Vec::new();
        for command in [format!("SPOP set {}", len / 2), "SMEMBERS set".into()] {
            let reply = client.run(&command);
            assert_eq!(reply.items().len(), len / 2);
            names.extend(reply.items().iter().map(Value::text));
        }
        assert_eq!(HashSet::<_>::from_iter(&names).len(), len);
        client.check(&format!("SREM set {}", names.join(" ")), &format!(":{}", len / 2));
        client.check("EXISTS set", ":0");
    }
}

#[test]
fn most_of_a_large_bitmap_is_counted_as_it_changes() {
    let server = start("--shards 1");
    let mut client = server.client();
    client.call(["SET", "bits", &"\x7f".repeat(20_000)]);
    client.check("BITCOUNT bits 1 -2", ":139986");
    client.run("SETBIT bits 0 1");
    client.run("SETBIT bits 8 1");
    client.check("BITCOUNT bits 3 -11 BIT", ":139990");
    client.run("SETRANGE bits 100 @");
    client.check("BITCOUNT bits 1 -2", ":139981");
}

#[test]
fn a_scan_that_removes_what_it_finds_empties_the_collection() {
    let server = start("--shards 2");
    let mut client = server.client();
    fill_each_type(&mut client, 5000);
    for (scan, remove, key, width) in
        [("HSCAN", "HDEL", "hash", 2), ("SSCAN", "SREM", "set", 1), ("ZSCAN", "ZREM", "zset", 2)]
    {
        let mut cursor = None;
        while cursor.as_deref() != Some("0") {
            let reply = client.call([scan, key, cursor.as_deref().unwrap_or("0")]);
            let names: Vec<_> = reply.items()[1].items().iter().step_by(width).map(Value::text).collect();
            assert!(names.len() < 50);
            client.run(&format!("{remove} {key} absent {}", names.join(" ")));
            cursor = Some(reply.items()[0].text());
        }
        client.check(&format!("EXISTS {key}"), ":0");
    }
}

#[test]
fn many_fields_that_expire_together_vanish_together() {
    let server = start("--shards 2");
    let mut client = server.client();
    client.check("HSET hash stays 1", ":1");
    fill(&mut client, "HSETEX hash PX 1500 FIELDS 1000", 20_000, |number| format!("m{number} {number:0100}"));
    std::thread::sleep(Duration::from_millis(1501));
    client.check("HLEN hash", ":1");
    client.check("HGETALL hash", r#"[ "stays" "1" ]"#);
    client.check("HRANDFIELD hash -2", r#"[ "stays" "stays" ]"#);
    client.check("HSET hash m19999 again", ":1");
    assert_eq!(client.info("expired_subkeys"), 20_000.0);
    let is_freed = (0..500).any(|_| {
        std::thread::sleep(Duration::from_millis(10));
        client.run("MEMORY USAGE hash").integer() < 10_000
    });
    assert!(is_freed);
}

#[test]
fn no_reply_or_result_outgrows_the_memory_limit() {
    const LIMIT: u64 = 64 << 20;
    let server = start(&format!("--shards 2 --maxmemory {LIMIT} --maxmemory-policy noeviction"));
    let (mut client, long) = (server.client(), "x".repeat(1 << 20));
    client.call(["HSET", "hash", "f", &long]);
    client.call(["SADD", "set", &long]);
    client.call(["ZADD", "zset", "1", &long]);
    let repeats = "f ".repeat(500);
    for command in [
        "SRANDMEMBER set -9223372036854775807",
        "SRANDMEMBER set -500",
        "ZRANDMEMBER zset -500",
        "HRANDFIELD hash -500 WITHVALUES",
        &format!("HMGET hash {repeats}"),
        &format!("HGETEX hash EX 100 FIELDS 500 {repeats}"),
    ] {
        assert!(client.run(command).text().starts_with("OOM"), "{command}");
    }
    client.check("HTTL hash FIELDS 1 f", "[ :-1 ]");

    fill(&mut client, "SADD large", 300, |number| format!("{number}"));
    (0..40).for_each(|number| _ = client.call(["SADD", "large", &format!("{number}{long}")]));
    for command in ["SUNIONSTORE copy large", "ZUNIONSTORE copy 1 large", "ZDIFFSTORE copy 1 large"] {
        assert!(client.run(command).text().starts_with("OOM"), "{command}");
    }
    assert!(server.peak_rss() < LIMIT * 5 / 4);
}

#[test]
#[ignore = "it needs Debian's locales"]
fn sort_with_alpha_and_scripts_follow_the_order_of_the_locale() {
    const SORT_IN_LUA: &str = "EVAL 'table.sort(ARGV) return ARGV' 0 b Z A";
    let mut server = testkit::Server::spawn(|port, dir| {
        let compiled =
            Command::new("localedef").args(["-i", "en_US", "-f", "UTF-8"]).arg(dir.join("en_US.UTF-8")).status();
        assert!(compiled.unwrap().success());
        let mut command = Command::new(crate::BINARY);
        command.args(["--port", &port.to_string()]).env("LOCPATH", dir).env("LC_ALL", "en_US.UTF-8");
        command
    });
    server.wait_ready();
    let mut client = server.client();
    client.check("RPUSH names b Z A", ":3");
    client.check("MSET by:A éb by:b f by:Z ea", "+OK");
    client.check("SORT names ALPHA", r#"[ "A" "b" "Z" ]"#);
    client.check(SORT_IN_LUA, r#"[ "A" "b" "Z" ]"#);
    client.check("SORT names BY by:* ALPHA", r#"[ "Z" "A" "b" ]"#);
    client.check("SORT names ALPHA STORE sorted", ":3");
    client.check("LRANGE sorted 0 -1", r#"[ "A" "Z" "b" ]"#);
    assert!(client.run("CONFIG SET locale-collate nowhere").text().contains("no locale"));
    client.check("CONFIG SET locale-collate C", "+OK");
    client.check("SORT names ALPHA", r#"[ "A" "Z" "b" ]"#);
    client.check(SORT_IN_LUA, r#"[ "A" "Z" "b" ]"#);
}
