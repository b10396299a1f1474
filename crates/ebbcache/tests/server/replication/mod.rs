//! Primaries and replicas: the stream, and what a replica's clients see.

mod links;
mod memory;
mod peers;
mod roles;

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use testkit::replication::{assert_copy, await_field, catch_up, field, follow};
use testkit::{Client, Server, Value, encode, wait_until};

use crate::{fill, integer, start, words};

fn replica_of(primary: &Server, flags: &str) -> Server {
    let replica = start(&format!("--replicaof 127.0.0.1 {} {flags}", primary.port()));
    catch_up(&replica, primary);
    replica
}

/// Runs `work` while `write` is called over and over on another thread.
fn while_writing<T>(mut write: impl FnMut(u64) + Send, work: impl FnOnce() -> T) -> T {
    struct Stop<'a>(&'a AtomicBool);
    impl Drop for Stop<'_> {
        fn drop(&mut self) {
            self.0.store(true, Relaxed);
        }
    }
    let is_over = AtomicBool::new(false);
    std::thread::scope(|scope| {
        scope.spawn(|| (0..).take_while(|_| !is_over.load(Relaxed)).for_each(&mut write));
        let _stop = Stop(&is_over);
        work()
    })
}

/// A connection that has asked for the stream and has read its snapshot.
fn listen_to(primary: &Server) -> Client {
    let mut socket = TcpStream::connect(primary.address()).unwrap();
    socket.write_all(b"SYNC\r\n").unwrap();
    let mut source = BufReader::with_capacity(1, &socket);
    let header = (&mut source).lines().map(Result::unwrap).find(|line| !line.is_empty()).unwrap();
    source.read_exact(&mut vec![0; header[1..].parse().unwrap()]).unwrap();
    Client::over(socket.into()).unwrap()
}

#[test]
fn a_script_chooses_which_of_its_writes_replicas_get() {
    let primary = start("--shards 2");
    let (replica, mut client) = (replica_of(&primary, ""), primary.client());
    let script = "redis.call('SET', 'before', 1) redis.set_repl(redis.REPL_NONE) redis.call('SET', 'none', 1, 'EX', 100) \
        redis.set_repl(redis.REPL_REPLICA) redis.call('SET', 'after', 1) \
        redis.set_repl(redis.REPL_AOF) redis.call('INCR', 'file')";
    client.call(["EVAL", script, "0"]);
    client.call(["EVAL", "redis.call('SET', 'next', 1)", "0"]);
    catch_up(&replica, &primary);
    client.check("DBSIZE", ":5");
    replica.client().check("MGET before none after file next", r#"[ "1" nil "1" nil "1" ]"#);
}

/// Plays a primary with no data for the one replica that `flags` start.
fn feed_by_hand(flags: &str) -> (Server, Client, TcpListener) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let replica = start(&format!("--replicaof 127.0.0.1 {} {flags}", listener.local_addr().unwrap().port()));
    let (mut link, _) = accept(&listener);
    let snapshot = b"REDIS0011\xff\0\0\0\0\0\0\0\0";
    link.send_raw(
        [format!("+FULLRESYNC {} 0\r\n${}\r\n", "a".repeat(40), snapshot.len()).as_bytes(), snapshot].concat(),
    );
    await_field(&replica, "master_link_status", "up");
    (replica, link, listener)
}

/// Answers a replica up to its PSYNC, which it returns.
fn accept(listener: &TcpListener) -> (Client, Value) {
    let mut link = Client::over(listener.accept().unwrap().0.into()).unwrap();
    loop {
        match link.read() {
            request if request.items()[0].text() == "PSYNC" => return (link, request),
            _ => link.send_raw("+OK\r\n"),
        }
    }
}

#[test]
fn the_stream_says_what_happened_in_words_that_redis_7_knows() {
    let primary = start("--shards 3 --repl-ping-replica-period 1000");
    let (mut client, mut stream) = (primary.client(), listen_to(&primary));
    let cases = [
        ("SET a 1 NX EXAT 4000000000", "SELECT 0; SET a 1 PXAT 4000000000000"),
        ("SET a 2 NX; GET a; DEL absent; SADD a wrong; SET a 2 IFEQ 1", "SET a 2"),
        ("INCRBYFLOAT a 0.5; DELEX a IFEQ 2.5", "SET a 2.5 KEEPTTL; DEL a"),
        ("MSET a 1 b 2 c 3 d 4; DEL c d", "mset a 1 b 2 c 3 d 4; del c d"),
        ("MULTI; INCR a; GET a; INCR b; EXEC", "MULTI; INCR a; INCR b; EXEC"),
        ("MULTI; INCR a; GET a; EXEC", "INCR a"),
        (
            "MULTI; INCR a; INCR b; INCR c; INCR d; INCR e; INCR f; EXEC; GET a; GET b; GET c; GET d; GET e; GET f",
            "MULTI; INCR a; INCR b; INCR c; INCR d; INCR e; INCR f; EXEC",
        ),
        ("EVAL redis.call('INCR','a')redis.call('INCR','b') 0", "MULTI; INCR a; INCR b; EXEC"),
        ("SADD s x; SPOP s; RPUSH l 1 2; BLPOP none l 0", "SADD s x; SREM s x; RPUSH l 1 2; LPOP l"),
        ("HSET h f 1 g 2; HGETDEL h FIELDS 1 f", "HSET h f 1 g 2; HDEL h f"),
        ("HPEXPIRE h 1 FIELDS 1 g", "HPEXPIREAT h * FIELDS 1 g; HDEL h g"),
        ("SELECT 2; PSETEX soon 1 x", "SELECT 2; SET soon x PXAT *; DEL soon"),
        ("PUBLISH news hello", "PUBLISH news hello"),
    ];
    for (requests, effects) in cases {
        client.pipeline(requests.split("; ").map(words));
        for effect in effects.split("; ") {
            let (got, wanted) = (stream.read(), words(effect));
            let agrees = |(got, wanted): (&Value, &String)| wanted == "*" || got.text() == *wanted;
            assert!(
                got.items().len() == wanted.len() && got.items().iter().zip(&wanted).all(agrees),
                "{got} for {effect}"
            );
        }
    }
}

#[test]
fn a_replicas_readers_never_see_half_of_anything() {
    let primary = start("--shards 3");
    let replica = replica_of(&primary, "--shards 4");
    let (mut writer, mut reader) = (primary.client(), replica.client());
    let script = "for _, key in ipairs(KEYS) do redis.call('INCR', key) end";
    let write = |round: u64| {
        let mset = words(format!("MSET m1 {round} m2 {round} m3 {round} m4 {round}"));
        let others = "MULTI; INCR t1; INCR t2; INCR t3; EXEC; INCR first; INCR second".split("; ").map(words);
        let script = ["EVAL", script, "2", "s1", "s2"].map(String::from).to_vec();
        writer.pipeline([mset, script].into_iter().chain(others));
    };
    while_writing(write, || {
        let mut seen = 0;
        while seen < 1000 {
            let values: Vec<_> =
                reader.run("MGET m1 m2 m3 m4 t1 t2 t3 s1 s2 first second").items().iter().map(integer).collect();
            for group in [&values[..4], &values[4..7], &values[7..9]] {
                assert!(group.iter().all(|value| *value == group[0]), "{values:?}");
            }
            assert!((0..=1).contains(&(values[9] - values[10])), "{values:?}");
            seen = values[10];
        }
    });
    assert_copy(&replica, &primary);
}

#[test]
fn a_replica_hides_what_is_due_but_its_primary_still_has_it() {
    let (replica, mut link, _listener) = feed_by_hand("--shards 2");
    let mut reader = replica.client();
    let mut apply = |lines: &str| {
        let before = reader.info("slave_repl_offset");
        let bytes = lines.split("; ").map(|line| encode(words(line))).collect::<Vec<_>>().concat();
        link.send_raw(&bytes);
        await_field(&replica, "slave_repl_offset", &(before as usize + bytes.len()).to_string());
    };
    apply("SET n 5 PXAT 1000; SET p x; PEXPIREAT p 1000; HSET h a 1 b 2; HPEXPIREAT h 1000 FIELDS 1 a");
    apply("SELECT 1; HSET h a 3 b 4; HPEXPIREAT h 1000 FIELDS 1 b; SELECT 0");
    let mut client = replica.client();
    client.check("MGET n p", "[ nil nil ]");
    client.check("HGETALL h", r#"[ "b" "2" ]"#);
    assert_eq!(client.pipeline(["HLEN h", "SELECT 1", "HVALS h", "SELECT 0"].map(words))[2].to_string(), r#"[ "3" ]"#);
    std::thread::sleep(Duration::from_millis(250));
    client.check("DBSIZE", ":3");
    apply("INCR n; PERSIST n; PERSIST p; HPERSIST h FIELDS 1 a");
    client.check("MGET n p", r#"[ "6" "x" ]"#);
    client.check("HGET h a", r#""1""#);
}

#[test]
fn a_replica_raises_its_own_events_and_invalidations_and_wakes_its_readers() {
    let primary = start("--shards 2");
    let replica = replica_of(&primary, "--shards 3 --notify-keyspace-events KA");
    let (mut client, mut subscriber, mut tracker) = (primary.client(), replica.client(), replica.client().resp3());
    let mut waiter = replica.client();
    subscriber.pipeline([["SUBSCRIBE", "__keyspace@0__:k"], ["SUBSCRIBE", "news"]]);
    tracker.pipeline([words("CLIENT TRACKING ON"), words("GET k")]);
    waiter.send(words("XREAD BLOCK 0 STREAMS s $"));
    await_field(&replica, "blocked_clients", "1");
    client.pipeline(["SET k v", "PUBLISH news hello", "XADD s 1-1 a b"].map(words));
    assert_eq!([(); 2].map(|()| subscriber.read().items()[2].text()), ["set", "hello"]);
    assert_eq!(tracker.read().to_string(), r#">[ "invalidate" [ "k" ] ]"#);
    assert_eq!(waiter.read().to_string(), r#"[ [ "s" [ [ "1-1" [ "a" "b" ] ] ] ] ]"#);
}

#[test]
fn wait_counts_the_replicas_that_have_a_clients_writes() {
    let primary = start("--shards 3 --min-replicas-to-write 1");
    let mut client = primary.client();
    client.check("SET k 0", r#"-"NOREPLICAS Not enough good replicas to write.""#);
    let (first, mut second) = (replica_of(&primary, "--shards 1"), replica_of(&primary, "--shards 2"));
    await_field(&primary, "min_slaves_good_slaves", "2");
    let mut reader = first.client();
    for round in 0..100 {
        let replies = client.pipeline([format!("MSET j {round} k {round}"), "WAIT 2 0".into()].map(words));
        assert_eq!((replies[1].integer(), integer(&reader.run("GET k"))), (2, round));
    }
    second.signal(testkit::Signal::STOP);
    client.check("SET k last", "+OK");
    client.check("WAIT 1 0", ":1");
    client.check("WAIT 2 50", ":1");
    let id = client.run("CLIENT ID").integer();
    client.send(words("WAIT 2 0"));
    await_field(&primary, "blocked_clients", "1");
    primary.client().check(&format!("CLIENT UNBLOCK {id}"), ":1");
    assert_eq!(client.read().integer(), 1);
    client.send(words("WAIT 2 0"));
    second.signal(testkit::Signal::CONT);
    assert_eq!(client.read().integer(), 2);
}
