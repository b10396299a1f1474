//! The limits of `docs/limits.md`, each tried under a cap on memory and time.

use std::process::Command;
use std::time::Duration;

use testkit::{Client, Server, Value, encode};

use crate::{BINARY, fill, words};

const MB: usize = 1 << 20;
const LIMIT: usize = 64 * MB;
/// Of the server's CPU time, in a build without optimisation.
const QUICK: Duration = Duration::from_secs(2);
/// How far `LIMIT` may be passed for a while.
const OVERDRAFT: usize = 16 * MB;

/// A server that the kernel ends if it runs away.
struct Capped {
    server: Server,
    client: Client,
    /// The resident memory that it would have at exactly `LIMIT` and its overdraft.
    at_limit: u64,
}

impl Capped {
    fn start(shards: usize) -> Self {
        let mut server = Server::spawn(|port, _| {
            let mut command = Command::new("sh");
            command.args(["-c", r#"ulimit -v 4000000 && ulimit -t 60 && exec "$0" "$@""#, BINARY]);
            command.args(words(format!("--port {port} --bind 127.0.0.1 --shards {shards} --maxmemory {LIMIT}")));
            command
        });
        server.wait_ready();
        let mut client = server.client();
        let at_limit = server.rss() + (LIMIT + OVERDRAFT) as u64 - client.info("used_memory") as u64;
        Self { server, client, at_limit }
    }

    /// Sends requests on a new connection. The last reply must hold `cause`, and come soon and within the limit.
    #[track_caller]
    fn assert_refused(&self, requests: &[Vec<u8>], cause: &str) {
        let (mut client, before) = (self.server.client(), self.server.cpu_time());
        let name = requests.last().unwrap().escape_ascii().take(70).map(char::from).collect::<String>();
        // The server may hang up before it has read everything.
        let _ = client.try_send_raw(requests.concat());
        let last = requests.iter().map(|_| client.read()).last().unwrap();
        let reply = last.as_items().and_then(<[_]>::last).unwrap_or(&last).to_string();
        assert!(reply.contains(cause), "{name}: {reply:.200}");
        assert!(self.server.cpu_time() - before < QUICK, "{name}: {:?}", self.server.cpu_time() - before);
        assert!(self.server.peak_rss() < self.at_limit, "{name}: {} of {}", self.server.peak_rss(), self.at_limit);
    }
}

fn request(line: impl AsRef<str>) -> Vec<u8> {
    encode(words(line))
}

fn script(source: &str) -> Vec<u8> {
    encode(["EVAL", source, "0"])
}

#[test]
fn past_each_limit_comes_a_refusal() {
    let capped = Capped::start(2);
    let long = |len| "x".repeat(len);
    let prefixes: String = (0..1025).map(|number| format!(" PREFIX {number}:")).collect();
    let nested = "local t = {} for _ = 1, 2000 do t = {t} end";
    for (request, cause) in [
        (long(70_000).into_bytes(), "too big inline request"),
        (b"*2147483648\r\n".into(), "invalid multibulk length"),
        (b"*1\r\n$536870913\r\n".into(), "invalid bulk length"),
        (request("SETRANGE key 536870912 x"), "exceeds maximum allowed size"),
        (request("SETBIT key 4294967296 1"), "out of range"),
        (request("SELECT 16"), "out of range"),
        (request("SET key value EX 9223372036854775807"), "invalid expire time"),
        (request("HPEXPIREAT key 281474976710656 FIELDS 1 field"), "invalid expire time"),
        (request(format!("INCRBYFLOAT key 0.{}", "1".repeat(6000))), "not a valid float"),
        (request(format!("CLIENT SETNAME {}", long(4097))), "4096"),
        (request(format!("CLIENT TRACKING on BCAST{prefixes}")), "1024"),
        (request(format!("ACL SETUSER {}", long(1025))), "1024"),
        (script("assert(loadstring(string.rep('f(function() end)', 3e5)))"), "ERR"),
        (script(&format!("#!lua{}\n", " a".repeat(2 * MB))), "Invalid script shebang"),
        (request(format!("XREADGROUP GROUP g {} STREAMS key >", long(4097))), "4096"),
        (script(&format!("return {}1{}", "(".repeat(2000), ")".repeat(2000))), "Error compiling"),
        (script("local function f() return 1 + f() end return f()"), "stack overflow"),
        (script("return cjson.decode(string.rep('[', 100000))"), "too many nested"),
        (script(&format!("{nested} return cjson.encode(t)")), "nesting"),
        (script(r"return cmsgpack.unpack(string.rep('\145', 100000))"), "ERR"),
    ] {
        capped.assert_refused(&[request], cause);
    }
}

#[test]
fn nothing_is_allocated_for_a_length_that_is_only_announced() {
    let server = crate::start("--shards 2");
    let (mut client, before) = (server.client(), server.rss());
    let announcements = ["*2147483647\r\n$3\r\nDEL\r\n", "*3\r\n$3\r\nSET\r\n$1\r\nk\r\n$536870912\r\nx"];
    let mut announcers: Vec<_> = (0..100).map(|_| server.client()).collect();
    for (announcer, announcement) in announcers.iter_mut().zip(announcements.iter().cycle()) {
        announcer.send_raw(format!("PING\r\n{announcement}"));
        assert_eq!(announcer.read().text(), "PONG");
    }
    assert!(client.call(["EVAL", r"return cmsgpack.unpack('\221\127\255\255\255')", "0"]).is_error());
    assert!(client.info("used_memory") < (16 * MB) as f64);
    assert!(server.peak_rss() < before + 16 * MB as u64);
}

#[test]
fn a_short_request_cannot_take_much_memory() {
    let mut capped = Capped::start(2);
    capped.client.check("SETRANGE a 100000 x", ":100001");
    let names = expand("[ ?]", 150_000);
    let folded =
        format!("local a, b = '{}' {} return {{err = 'done'}}", "x".repeat(4000), expand("[b = a .. '?' ]", 20_000));
    for (request, cause) in [
        (request("SETRANGE key 500000000 x"), "OOM"),
        (request("SETBIT key 4000000000 1"), "OOM"),
        (request("BITFIELD key SET u8 4000000000 1"), "OOM"),
        (request(format!("SUBSCRIBE{names}")), "OOM"),
        (request(format!("WATCH{names}")), "OOM"),
        (request(format!("BLPOP{names} 0")), "OOM"),
        (request("LCS a a"), "Insufficient memory"),
        (script("return string.rep('x', 2^29)"), "memory"),
        (script(&folded), "done"),
        (
            script("local s, a, b = string.rep('x', 7e6), {}, {} for i = 1, 3e4 do a[i], b[i] = s, a end return b"),
            "memory",
        ),
        (script("local t = {} for i = 1, 2^30 do t[i] = i end"), "memory"),
        (script("local s, t = string.rep('x', 2^20), {} for i = 1, 1000 do t[i] = s end return t"), "memory"),
        (script("local s, t = string.rep('x', 2^20), {} for i = 1, 1000 do t[i] = s end cjson.encode(t)"), "memory"),
        (script("local s, t = string.rep('x', 2^20), {} for i = 1, 1000 do t[i] = s end cmsgpack.pack(t)"), "memory"),
    ] {
        capped.assert_refused(&[request], cause);
    }
}

#[test]
fn no_read_of_a_huge_collection_passes_the_limit() {
    let long = "x".repeat(8000);
    for (write, reads) in [
        ("RPUSH key ?", &["LRANGE key 0 -1", "SORT key BY nosort", "SORT key ALPHA", "LPOP key 9999"][..]),
        ("HSET key ? 1", &["HGETALL key", "HKEYS key", "HSCAN key 0 COUNT 99999"]),
        ("SADD key ?", &["SMEMBERS key", "SRANDMEMBER key -99999", "SUNION key key", "SINTER key key"]),
        ("ZADD key 1 ?", &["ZRANGE key 0 -1", "ZUNION 1 key", "GEORADIUS key 0 0 99999 km", "ZPOPMIN key 9999"]),
        ("XADD key * field ?", &["XRANGE key - +", "XREAD STREAMS key 0", "XINFO STREAM key FULL COUNT 0"]),
        ("SET ? 1", &["KEYS *"]),
    ] {
        let mut capped = Capped::start(2);
        for number in 0..6000 {
            let element = format!("{number}{long}");
            capped.client.send(write.split(' ').map(|word| if word == "?" { &element } else { word }));
        }
        assert!((0..6000).all(|_| !capped.client.read().is_error()));
        for read in reads {
            capped.assert_refused(&[request(read)], "OOM");
        }
        assert_ne!(capped.client.run("DBSIZE"), Value::Integer(0), "a refused pop has removed something");
    }
}

#[test]
fn one_value_named_many_times_is_not_copied_without_end() {
    for shards in [1, 4] {
        let mut capped = Capped::start(shards);
        fill(&mut capped.client, "k", 1, 16_000);
        capped.client.call(["RPUSH", "list", &"x".repeat(16_000)]);
        let mget = |count| request(format!("MGET{}", " k:0".repeat(count)));
        capped.assert_refused(&[mget(100_000)], "OOM");
        let from_script = "local t = {} for i = 1, 7000 do t[i] = 'k:0' end return redis.call('mget', unpack(t))";
        capped.assert_refused(&[script(from_script)], "OOM");
        for queued in ["GET k:0", "GETEX k:0", "LMOVE list list LEFT RIGHT"] {
            let mut client = capped.server.client();
            client.pipeline([&["MULTI"], &[queued; 6000][..]].concat().into_iter().map(words));
            assert!(client.run("EXEC").to_string().contains("OOM"), "{queued}");
        }

        // These are short enough to be split among the shards.
        let mut client = capped.server.client();
        client.send_raw(mget(250).repeat(64));
        (0..64).for_each(|_| assert_eq!(client.read().items().len(), 250));
        assert!(capped.server.peak_rss() < capped.at_limit);
        capped.client.check("STRLEN k:0", ":16000");
    }
}

#[test]
fn an_error_that_repeats_a_line_break_stays_one_reply() {
    let server = crate::start("");
    let (mut client, text) = (server.client(), "a\r\n+OK\r\n");
    for command in [
        &[text, text][..],
        &["CLIENT", text],
        &["CONFIG", "SET", text, "1"],
        &["ACL", "SETUSER", "user", text],
        &["EVAL", "return redis.error_reply(ARGV[1])", "0", text],
        &["EVAL", "error(ARGV[1])", "0", text],
    ] {
        assert!(client.call(command).is_error(), "{command:?}");
        client.check("PING", "+PONG");
    }
}

#[test]
fn a_string_that_only_claims_to_be_a_hyperloglog_is_refused() {
    let server = crate::start("");
    let mut client = server.client();
    let header = |encoding: u8| [&b"HYLL"[..], &[encoding], &[0; 10], &[0x80]].concat();
    // A dense one that is too short, and sparse ones whose runs cover too many registers and too few.
    for (encoding, body) in [(0, vec![0xff; 100]), (1, [0x7f, 0xff].repeat(200_000)), (1, vec![0x80])] {
        client.call([&b"SET"[..], b"key", &[header(encoding), body].concat()]);
        for command in ["PFCOUNT key", "PFCOUNT key other", "PFMERGE other key"] {
            assert!(client.run(command).is_error(), "{command}");
        }
    }
}

/// Ten times the job may cost ten times as much and a bit. Anything quadratic would cost a hundred times as much.
#[test]
fn cost_grows_with_the_job() {
    const USUAL: usize = 2000;
    // In each, what stands in brackets is repeated with `?` counting up.
    let jobs = [
        "MSET[ k? v];MGET[ k?];KEYS *1*;WATCH[ k?];UNWATCH;DEL[ k?]",
        "RPUSH l[ ?];SORT l DESC STORE m;LPOS l x;LREM l 0 7;LPOP l 99999",
        "SADD s[ m?];SINTERSTORE t s s;SREM s[ m?];SPOP t 99999",
        "HSET h[ f? v];HGETALL h;HDEL h[ f?]",
        "ZADD z[ 1 m?];ZUNIONSTORE y 2 z z;ZREM z[ m?];ZPOPMIN y 99999",
        "XADD x 1-1[ f? v];XRANGE x - +;XDEL x[ ?-1]",
        "SADD one m;SUNION[ one];BLPOP[ k?] 0.001",
    ];
    let server = crate::start("--shards 2");
    let mut client = server.client();
    for job in jobs {
        let [usual, tenfold] = [USUAL, 10 * USUAL].map(|size| {
            let commands: Vec<_> = job.split(';').map(|form| words(expand(form, size))).collect();
            client.check("FLUSHALL SYNC", "+OK");
            let before = server.cpu_time();
            assert!(!client.pipeline(commands).iter().any(Value::is_error), "{job}");
            server.cpu_time() - before
        });
        // The kernel counts in hundredths of a second.
        assert!(tenfold < 30 * (usual + Duration::from_millis(10)), "{job}: {usual:?}, then {tenfold:?}");
    }
}

fn expand(form: &str, size: usize) -> String {
    let [before, repeated, after] = form.split(['[', ']']).collect::<Vec<_>>()[..] else { return form.into() };
    let middle: String = (0..size).map(|number| repeated.replace('?', &number.to_string())).collect();
    format!("{before}{middle}{after}")
}
