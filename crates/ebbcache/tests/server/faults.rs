//! The machine and the clients misbehave. Faults of the disk are in `snapshots/faults.rs`.

use std::net::TcpStream;
use std::os::unix::process::ExitStatusExt;
use std::process::Command;
use std::thread;
use std::time::Duration;

use rustix::process::{Pid, Resource, Rlimit, getrlimit, prlimit, setrlimit};
use socket2::SockRef;
use testkit::{Server, Signal, Value, encode, wait_until};

use crate::{BINARY, fill, integer, start, words};

fn set_limit(server: &Server, resource: Resource, limit: u64) {
    let limits = Rlimit { current: Some(limit), maximum: getrlimit(resource).maximum };
    prlimit(Pid::from_raw(server.pid() as i32), resource, limits).unwrap();
}

#[test]
fn without_descriptors_new_clients_wait_and_the_rest_are_served() {
    let server = start("--shards 2");
    let mut client = server.client();
    client.check("SET key value", "+OK");
    set_limit(&server, Resource::Nofile, server.descriptors() + 5);
    let mut late: Vec<_> = (0..30).map(|_| server.client()).collect();
    wait_until("accepting fails", || server.log().contains("Cannot accept"));

    let before = server.cpu_time();
    thread::sleep(Duration::from_millis(400));
    assert!(server.cpu_time() - before < Duration::from_millis(200), "it spins");
    assert!(client.run("SAVE").is_error());
    assert!(client.info("used_memory_rss") > 0.0);

    late.drain(..28);
    late.iter_mut().for_each(|late| late.check("GET key", r#""value""#));
    drop(late);
    wait_until("a snapshot can be written", || client.run("SAVE") == Value::ok());
}

#[test]
fn a_stopped_server_catches_up_when_it_resumes() {
    let mut server = start("--shards 2");
    let (mut client, mut waiter) = (server.client(), server.client());
    client.check("SET lasting 1", "+OK");
    client.check("SET brief 1 PX 200", "+OK");
    waiter.send(["BLPOP", "queue", "0.2"]);
    server.signal(Signal::STOP);
    thread::sleep(Duration::from_millis(400));
    let mut newcomer = server.client();
    newcomer.send(["MGET", "lasting", "brief"]);
    server.signal(Signal::CONT);
    assert_eq!(newcomer.read().items(), [Value::bulk("1"), Value::Nil]);
    assert_eq!(waiter.read(), Value::NilArray);
    client.check("DBSIZE", ":1");
}

#[test]
#[ignore = "it needs Debian's libfaketime"]
fn deadlines_follow_the_wall_clock_and_timeouts_do_not() {
    let library = format!("/usr/lib/{}-linux-gnu/faketime/libfaketimeMT.so.1", std::env::consts::ARCH);
    let mut server = Server::spawn(|port, dir| {
        std::fs::write(dir.join("offset"), "+0").unwrap();
        let mut command = Command::new(BINARY);
        command.args(words(format!("--port {port} --bind 127.0.0.1 --shards 2 --timeout 600")));
        command.env("LD_PRELOAD", library).env("FAKETIME_TIMESTAMP_FILE", dir.join("offset"));
        command.env("FAKETIME_NO_CACHE", "1").env("FAKETIME_DONT_FAKE_MONOTONIC", "1");
        command
    });
    server.wait_ready();
    let step_to = |offset: &str| {
        std::fs::write(server.dir().join("next"), offset).unwrap();
        std::fs::rename(server.dir().join("next"), server.dir().join("offset")).unwrap();
    };
    let (mut client, mut waiter) = (server.client(), server.client());
    client.check("SET hour 1 EX 3600", "+OK");
    client.check("SET week 1 EX 604800", "+OK");
    let first_id = client.run("XADD stream * field value").text();
    waiter.send(["BLPOP", "queue", "600"]);
    wait_until("it waits", || client.info("blocked_clients") == 1.0);

    step_to("+1d");
    wait_until("the key expires unread", || client.info("expired_keys") == 1.0);
    assert!((518_000..=518_400).contains(&integer(&client.run("TTL week"))));
    assert_eq!(client.info("blocked_clients"), 1.0);

    step_to("-1d");
    client.check("EXISTS hour", ":0");
    assert!(integer(&client.run("TTL week")) > 604_800);
    assert!(client.run("XADD stream * field value").text() > first_id);
    assert!((0..3 * 86_400).contains(&integer(&client.run("OBJECT IDLETIME week"))));
    client.check("BLPOP other 0.05", "nil-array");
    client.check("SET brief 1 PX 50", "+OK");
    wait_until("a new key expires on time", || client.info("expired_keys") == 2.0);
    client.check("SAVE", "+OK");
    client.check("RPUSH queue job", ":1");
    assert_eq!(waiter.read().items()[1], Value::bulk("job"));
}

#[test]
fn ten_thousand_connections_to_a_full_cache_are_counted_and_cost_no_more_than_they_take() {
    const LIMIT: usize = 192 << 20;
    let most = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most }).unwrap();
    let count = most.map_or(10_000, |most| 10_000.min(most as usize / 2));
    let server = start(&format!("--shards 2 --maxmemory {LIMIT} --maxmemory-policy allkeys-lru --maxclients 10001"));
    let mut client = server.client();
    fill(&mut client, "key", LIMIT / 10_000, 10_000);
    let (keys, before) = (integer(&client.run("DBSIZE")), server.rss());

    let mut crowd = Vec::new();
    while crowd.len() < count {
        let mut group: Vec<_> = (0..100).map(|_| server.client()).collect();
        group.iter_mut().for_each(|member| member.send(["EXISTS", "missing"]));
        group.iter_mut().for_each(|member| assert_eq!(member.read(), Value::Integer(0)));
        crowd.extend(group);
    }
    fill(&mut client, "one more", 1, 1);
    let (counted, taken) = (client.info("mem_clients_normal") as u64, server.rss().saturating_sub(before));
    assert_eq!(client.info("connected_clients") as usize, crowd.len() + 1);
    assert!(counted > taken * 2 / 3 && taken < LIMIT as u64 / 10, "{counted} counted, {taken} taken");
    assert!(integer(&client.run("DBSIZE")) > keys * 99 / 100 - counted as i64 / 10_000);
}

#[test]
fn a_storm_of_connections_leaves_nothing_behind() {
    let farewells =
        ["", "*2\r\n$3\r\nGET\r\n$9\r\nk", "BLPOP a b 0\r\n", "SUBSCRIBE a\r\n", "WATCH a\r\nMULTI\r\nSET a 1\r\n"];
    let server = start("--shards 3 --tcp-backlog 4096");
    let mut client = server.client();
    wait_until("it is alone", || client.info("connected_clients") == 1.0);
    let (descriptors, received) = (server.descriptors(), client.info("total_connections_received"));
    thread::scope(|scope| {
        for farewell in farewells {
            let server = &server;
            scope.spawn(move || {
                for round in 0..400 {
                    let mut stream = TcpStream::connect(server.address()).unwrap();
                    std::io::Write::write_all(&mut stream, farewell.as_bytes()).unwrap();
                    // Every other one ends with a reset.
                    SockRef::from(&stream).set_linger((round % 2 == 0).then_some(Duration::ZERO)).unwrap();
                }
            });
        }
    });
    // It is accepted after all of them.
    server.client().check("PING", "+PONG");
    wait_until("all have gone", || client.info("connected_clients") == 1.0 && server.descriptors() == descriptors);
    assert!(client.info("total_connections_received") >= received + 1000.0);
    assert_eq!((client.info("blocked_clients"), client.info("pubsub_channels")), (0.0, 0.0));
    client.check("DBSIZE", ":0");
}

/// Counts commands rather than time, so that a busy machine does not matter.
#[test]
fn a_greedy_client_does_not_starve_the_others() {
    const PIPELINE: usize = 200_000;
    for shards in [1, 2] {
        let server = start(&format!("--shards {shards}"));
        let (mut greedy, mut modest) = (server.client(), server.client());
        let mut seen = vec![0];
        thread::scope(|scope| {
            scope.spawn(|| greedy.send_raw(encode(["INCR", "count"]).repeat(PIPELINE)));
            wait_until("the pipeline has run", || {
                seen.push(integer(&modest.run("GET count")));
                seen.last() == Some(&(PIPELINE as i64))
            });
        });
        seen.dedup();
        assert!(seen.len() > 10, "{seen:?}");
    }
}

#[test]
fn a_panic_on_one_shard_ends_the_process_with_a_report() {
    let mut server = start("--shards 3 --enable-debug-command yes");
    set_limit(&server, Resource::Core, 0);
    let (mut client, mut bystander) = (server.client(), server.client());
    bystander.check("PING", "+PONG");
    client.check("DEBUG PANIC", "closed");
    assert_eq!(server.wait_exit().signal(), Some(libc::SIGABRT));
    assert_eq!(bystander.read(), Value::Closed);
    for part in [env!("CARGO_PKG_VERSION"), "has crashed on shard-", "debug.rs:", "debug::panic"] {
        assert!(server.log().contains(part), "no {part}");
    }
}
