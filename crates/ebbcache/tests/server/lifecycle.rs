//! Starting, listening, refusing and stopping.

use std::net::{Ipv6Addr, TcpListener};
use std::process::Command;

use seccompiler::SeccompAction;
use testkit::{Client, Server, Signal, encode, wait_until};

use crate::{BINARY, confined, start};

/// As under a container's seccomp profile.
fn without_io_uring<T: Send>(errno: i32, spawn: impl FnOnce() -> T + Send) -> T {
    confined(&[libc::SYS_io_uring_setup], SeccompAction::Errno(errno as u32), spawn)
}

/// What a start that must fail says.
fn refusal(args: &[&str]) -> String {
    let output = Command::new(BINARY).args(args).output().unwrap();
    assert_eq!(output.status.code(), Some(1));
    String::from_utf8(output.stderr).unwrap()
}

#[test]
fn runs_and_saves_with_one_log_line_where_io_uring_is_refused() {
    for errno in [libc::EPERM, libc::ENOSYS, libc::ENOMEM] {
        let server = without_io_uring(errno, || start("--shards 3"));
        server.client().check("SAVE", "+OK");
        assert_eq!(server.log().lines().filter(|line| line.contains("io_uring")).count(), 1, "{}", server.log());
        assert!(server.log().contains("io-backend: epoll"));
    }
}

#[test]
fn does_not_start_on_another_backend_than_the_one_named() {
    let port = testkit::Port::reserve();
    let flags = ["--io-backend", "glommio", "--bind", "127.0.0.1", "--port", &port.number().to_string()];
    assert!(without_io_uring(libc::EPERM, || refusal(&flags)).contains("needs io_uring"));
}

#[test]
fn names_the_cause_when_it_cannot_start() {
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    assert!(refusal(&["--port", &taken.local_addr().unwrap().port().to_string()]).contains("already in use"));
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, "port 0\nappendonly yes\n").unwrap();
    let message = refusal(&[file.path().to_str().unwrap()]);
    assert!(message.contains(":2") && message.contains("appendonly"), "{message}");
}

#[test]
fn listens_on_ipv6_and_a_unix_socket() {
    let server = Server::start(BINARY, ["--bind", "127.0.0.1", "-::1", "--unixsocket", "cache.sock"]);
    Client::connect_unix(server.dir().join("cache.sock")).unwrap().check("SET key 1", "+OK");
    let has_ipv6 = TcpListener::bind((Ipv6Addr::LOCALHOST, 0)).is_ok();
    let address = if has_ipv6 { (Ipv6Addr::LOCALHOST, server.port()).into() } else { server.address() };
    Client::connect(address).unwrap().check("GET key", r#""1""#);
}

#[test]
fn refuses_clients_past_maxclients_until_one_leaves() {
    let server = start("--maxclients 2");
    let admitted =
        || Some(server.client()).and_then(|mut client| (client.run("PING").to_string() == "+PONG").then_some(client));
    let mut clients = Vec::new();
    wait_until("two are in", || {
        clients.extend(admitted());
        clients.len() == 2
    });
    assert_eq!(server.client().read().to_string(), r#"-"ERR max number of clients reached""#);
    clients.pop();
    wait_until("there is room again", || admitted().is_some());
}

#[test]
fn closes_idle_clients_but_not_subscribers() {
    let server = start("--timeout 1");
    let (mut subscriber, mut idle) = (server.client(), server.client());
    subscriber.run("SUBSCRIBE news");
    idle.check("PING", "+PONG");
    wait_until("the idle client is closed", || idle.is_closed());
    server.client().check("PUBLISH news hello", ":1");
}

#[test]
fn a_web_page_cannot_send_commands() {
    let server = start("");
    let mut browser = server.client();
    browser.send_raw("POST / HTTP/1.1\r\nHost: localhost\r\n\r\nSET stolen 1\r\n");
    wait_until("it is closed", || browser.is_closed());
    server.client().check("EXISTS stolen", ":0");
}

#[test]
fn sigterm_finishes_the_replies_in_flight_and_exits_0() {
    const GETS: usize = 40;
    let mut server = start("--shards 2");
    let (mut client, value) = (server.client(), vec![b'x'; 1 << 20]);
    client.call([&b"SET"[..], b"large", &value]);
    client.send_raw(encode(["GET", "large"]).repeat(GETS));
    assert!(client.has_input(testkit::PATIENCE));
    server.signal(Signal::TERM);
    (0..GETS).for_each(|_| assert!(client.read().as_bytes() == Some(&value)));
    assert_eq!(server.wait_exit().code(), Some(0));
}

#[test]
fn a_long_pipeline_completes_though_its_sender_reads_nothing_first() {
    const PAIRS: usize = 150_000;
    for shards in [1, 7] {
        let server = start(&format!("--shards {shards}"));
        let mut client = server.client();
        client.call(["SET", "value", &"x".repeat(200)]);
        client.send_raw([encode(["INCR", "count"]), encode(["GET", "value"])].concat().repeat(PAIRS));
        client.finish_sending().unwrap();
        for count in 1..=PAIRS {
            assert_eq!(crate::integer(&client.read()), count as i64);
            assert_eq!(client.read().as_bytes().map(<[u8]>::len), Some(200));
        }
    }
}

#[test]
fn moves_to_another_port_or_stays_where_it_was() {
    let (server, port, taken) = (start(""), testkit::Port::reserve(), TcpListener::bind("127.0.0.1:0").unwrap());
    let mut client = server.client();
    let refusal = client.run(&format!("CONFIG SET hz 20 port {}", taken.local_addr().unwrap().port()));
    assert!(refusal.text().contains("already in use"));
    server.client().check("CONFIG GET hz", r#"[ "hz" "10" ]"#);
    client.check(&format!("CONFIG SET port {}", port.number()), "+OK");
    Client::connect(port.address()).unwrap().check(r#"CONFIG SET bind "127.0.0.1 -::1""#, "+OK");
    Client::connect(port.address()).unwrap().check("PING", "+PONG");
    assert!(Client::connect(server.address()).is_err());
    client.check("PING", "+PONG");
}
