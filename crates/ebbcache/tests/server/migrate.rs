//! MIGRATE, between two servers. Its arguments and errors are in the transcript `keys.txt`.

use std::io::Read;
use std::net::TcpListener;

use testkit::replication::{assert_copy, contents, follow};
use testkit::{Client, Port, Server, Value, wait_until};

use crate::{fill, start, words};

fn migrate(client: &mut Client, port: u16, rest: &str) -> String {
    client.run(&format!("MIGRATE 127.0.0.1 {port} {rest}")).text()
}

fn move_every_type(source: &Server, target: &Server) {
    let mut client = source.client();
    fill(&mut client, "key", 1500, 300);
    let writes = ["RPUSH list a b", "HSET hash a 1", "ZADD zset 1 a", "SADD set a", "XADD stream 1-1 a 1"];
    client.pipeline(writes.map(words));
    fill(&mut client, "large", 1, 3 << 20);
    let (expected, keys) = (contents(source), client.run("KEYS *"));
    let keys: Vec<_> = keys.items().iter().map(Value::text).collect();
    assert_eq!(migrate(&mut client, target.port(), &format!(r#""" 0 60000 KEYS absent {}"#, keys.join(" "))), "OK");
    assert!(contents(target) == expected);
    client.check("DBSIZE", ":0");
}

#[test]
fn keys_of_all_shards_move_and_replicas_follow() {
    let (source, target, replica) = (start("--shards 3"), start("--shards 2"), start(""));
    follow(&replica, &source);
    assert_copy(&replica, &source);
    move_every_type(&source, &target);
    assert_copy(&replica, &source);
    source.client().check("SET key 1", "+OK");
    assert_copy(&replica, &source);
    assert!(migrate(&mut replica.client(), target.port(), "key 0 60000").starts_with("READONLY"));
}

#[test]
#[ignore = "needs redis-server and valkey-server"]
fn keys_move_to_and_from_the_peers() {
    for binary in ["redis-server", "valkey-server"] {
        let (ours, peer) = (start("--shards 2"), Server::start(binary, ["--save", ""]));
        move_every_type(&ours, &peer);
        peer.client().check("FLUSHALL", "+OK");
        move_every_type(&peer, &ours);
    }
}

#[test]
fn a_key_stays_unless_the_target_has_taken_it() {
    let (source, target) = (start("--shards 2"), start("--requirepass word"));
    let (mut here, mut there, port) = (source.client(), target.client(), target.port());
    here.pipeline(["SET a new EX 1000", "SET b new"].map(words));
    there.pipeline(["AUTH word", "SELECT 3", "SET b old"].map(words));
    assert!(migrate(&mut here, Port::reserve().number(), "a 3 60000").starts_with("IOERR"));
    assert!(migrate(&mut here, port, "a 3 60000").contains("NOAUTH"));
    assert!(migrate(&mut here, port, "a 3 60000 AUTH wrong").contains("WRONGPASS"));
    assert!(migrate(&mut here, port, "a 99 60000 AUTH word").contains("out of range"));
    assert_eq!(there.run("INFO keyspace").fields().len(), 1);

    assert!(migrate(&mut here, port, r#""" 3 60000 AUTH word KEYS b a"#).contains("BUSYKEY"));
    here.check("MGET a b", r#"[ nil "new" ]"#);
    there.check("MGET a b", r#"[ "new" "old" ]"#);
    assert!((800..=1000).contains(&there.run("TTL a").integer()));

    here.check("CONFIG SET slowlog-log-slower-than 0", "+OK");
    assert_eq!(migrate(&mut here, port, "b 3 60000 COPY REPLACE AUTH2 default word"), "OK");
    [&mut here, &mut there].into_iter().for_each(|client| client.check("GET b", r#""new""#));
    let log = here.run("SLOWLOG GET").to_string();
    assert!(log.contains("redacted") && !log.contains("word"), "{log}");
}

#[test]
fn a_silent_target_holds_up_only_those_who_need_the_shard() {
    let (server, target) = (start("--shards 2"), TcpListener::bind("127.0.0.1:0").unwrap());
    let (mut client, mut reader, port) = (server.client(), server.client(), target.local_addr().unwrap().port());
    client.check("SET key 1", "+OK");
    client.send(words(format!("MIGRATE 127.0.0.1 {port} key 0 600000")));
    client.send(["PING"]);
    let (mut socket, _) = target.accept().unwrap();
    socket.read_exact(&mut [0]).unwrap();
    reader.send(["GET", "key"]);
    server.client().check("PING", "+PONG");
    drop(socket);
    assert!(client.read().text().starts_with("IOERR"));
    assert_eq!([client.read().text(), reader.read().text()], ["PONG", "1"]);
    assert!(migrate(&mut client, port, "key 0 20").starts_with("IOERR"));
    client.check("EXISTS key", ":1");
}

#[test]
fn it_runs_in_a_transaction() {
    let (source, target) = (start("--shards 3"), start(""));
    let (mut client, mut watcher, mut waiter) = (source.client(), source.client(), source.client());
    waiter.send(["BLPOP", "done", "0"]);
    wait_until("it blocks", || client.info("blocked_clients") == 1.0);
    watcher.check("WATCH key", "+OK");
    let migration = format!("MIGRATE 127.0.0.1 {} key 0 60000", target.port());
    let replies = client.pipeline(["MULTI", "SET key 1", &migration, "EXISTS key", "RPUSH done 1", "EXEC"].map(words));
    assert_eq!(replies[5].to_string(), "[ +OK +OK :0 :1 ]");
    assert_eq!(waiter.read().to_string(), r#"[ "done" "1" ]"#);
    target.client().check("GET key", r#""1""#);

    client.check("SET key 2", "+OK");
    assert!(watcher.pipeline(["MULTI", &migration, "EXEC"].map(words))[2].is_null());
    watcher.check("GET key", r#""2""#);
}

#[test]
fn it_runs_in_a_script_and_beside_select() {
    let (source, target, replica) = (start("--shards 3"), start(""), start(""));
    let (mut client, port) = (source.client(), target.port().to_string());
    fill(&mut client, "key", 20, 10);
    follow(&replica, &source);
    assert_copy(&replica, &source);
    let migrate = "redis.call('MIGRATE', '127.0.0.1', ARGV[1], key, 0, 60000)";
    let one = format!("local key = KEYS[1] return {migrate}");
    assert_eq!(client.call(["EVAL", &one, "1", "key:0", &port]), Value::ok());
    assert!(client.call(["EVAL_RO", &one, "1", "key:1", &port]).is_error());
    client.call(["EVAL", &format!("for _, key in ipairs(redis.call('KEYS', '*')) do {migrate} end"), "0", &port]);
    let migration = format!("MIGRATE 127.0.0.1 {port} other 0 60000");
    let replies = client.pipeline(["MULTI", "SELECT 1", "SET other 1", &migration, "EXEC"].map(words));
    assert_eq!(replies[4].to_string(), "[ +OK +OK +OK ]");
    assert_eq!([contents(&source).len(), contents(&target).len()], [0, 21]);
    assert_copy(&replica, &source);
}

#[test]
fn it_keeps_to_the_rules_of_users_and_slots() {
    let (source, target) = (start("--cluster-enabled yes"), start(""));
    let (mut client, port) = (source.client(), target.port());
    client.pipeline(["SET {a}1 1", "SET {a}2 2", "SET b 3"].map(words));
    assert!(migrate(&mut client, port, r#""" 0 60000 KEYS {a}1 b"#).starts_with("CROSSSLOT"));
    client.pipeline(["ACL SETUSER mover on nopass +@all ~{a}1 %R~{a}2", "AUTH mover any"].map(words));
    assert!(migrate(&mut client, port, r#""" 0 60000 KEYS {a}1 {a}2"#).starts_with("NOPERM"));
    assert!(migrate(&mut client, port, "b 0 60000").starts_with("NOPERM"));
    assert_eq!(migrate(&mut client, port, r#""" 0 60000 KEYS {a}1"#), "OK");
    client.check("ACL SETUSER mover -@dangerous", "+OK");
    assert!(migrate(&mut client, port, "{a}1 0 60000").starts_with("NOPERM"));
    target.client().check("KEYS *", r#"[ "{a}1" ]"#);
}
