//! Promotion, demotion and FAILOVER.

use testkit::Signal;

use super::*;

const READ_ONLY: &str = r#"-"READONLY You can't write against a read only replica.""#;

#[test]
fn a_replica_refuses_writes_however_they_come() {
    let (primary, server) = (start("--shards 1"), start("--shards 3"));
    let (mut client, mut queuer) = (server.client(), server.client());
    queuer.pipeline(["MULTI", "SET k queued"].map(words));
    follow(&server, &primary);
    catch_up(&server, &primary);
    assert!(queuer.run("EXEC").text().contains("READONLY"));
    let replies = client.pipeline(["SET a 1", "GET a", "MSET b 1 c 1", "FLUSHALL"].map(words));
    assert_eq!(replies.iter().map(Value::to_string).collect::<Vec<_>>(), [READ_ONLY, "nil", READ_ONLY, READ_ONLY]);
    assert!(client.run("EVAL \"return redis.call('SET', 'k', 1)\" 0").text().starts_with("READONLY"));
    client.check("EVAL \"return redis.call('DBSIZE')\" 0", ":0");
    client.check("CONFIG SET replica-read-only no", "+OK");
    client.check("SET local 1", "+OK");
}

#[test]
fn a_writable_replica_expires_its_own_keys_and_none_of_its_primarys() {
    let (replica, mut link, _listener) = feed_by_hand("--shards 3 --replica-read-only no");
    link.send(words("SET theirs 1 PXAT 1000"));
    let mut client = replica.client();
    wait_until("the primary's key is there", || client.run("DBSIZE").integer() == 1);
    client.pipeline((0..3000).map(|key| words(format!("SET own:{key} 1 PX 20"))));
    let others = "SADD a 1; PEXPIRE a 200; RENAME a b; HSET h f 1; HPEXPIRE h 20 FIELDS 1 f; SET kept 1 PX 200";
    client.pipeline(["MULTI"].into_iter().chain(others.split("; ")).chain(["PERSIST kept", "EXEC"]).map(words));
    wait_until("its own keys have gone", || client.run("DBSIZE").integer() == 2);
    client.check("GET kept", r#""1""#);
    assert!(client.run("INFO keyspace").field("db0").unwrap().starts_with("keys=2,expires=1"));
}

#[test]
fn after_a_promotion_the_others_resume_from_the_new_primary() {
    let old = start("--shards 2");
    let (new, other) = (replica_of(&old, "--shards 3"), replica_of(&old, "--shards 1"));
    let chained = replica_of(&other, "--shards 2");
    // Neither a PING nor the key's expiry may come after that.
    let lines = ["SELECT 1", "MULTI", "SET k 1", "SET soon x PX 500", "CLIENT PAUSE 100000 WRITE", "EXEC"];
    assert_eq!(old.client().pipeline(lines.map(words))[5].items().len(), 3);
    [&new, &other].into_iter().for_each(|replica| catch_up(replica, &old));
    new.client().check("REPLICAOF NO ONE", "+OK");
    [&old, &other].into_iter().for_each(|replica| follow(replica, &new));
    new.client().run("INCR k");
    await_field(&new, "expired_keys", "1");
    [(&old, &new), (&other, &new), (&chained, &other)]
        .into_iter()
        .for_each(|(replica, primary)| assert_copy(replica, primary));
    assert_eq!([field(&new, "sync_full"), field(&other, "sync_full")], ["0", "1"]);
}

#[test]
fn clients_that_wait_or_listen_learn_of_a_new_role() {
    let (primary, server) = (start("--shards 1"), start("--shards 3"));
    let (mut popper, mut waiter, mut subscriber) = (server.client(), server.client(), server.client());
    let mut tracker = server.client().resp3();
    tracker.pipeline([words("CLIENT TRACKING ON"), words("GET k")]);
    subscriber.run("SUBSCRIBE news");
    popper.send(words("BLPOP a b c 0"));
    waiter.send(words("WAIT 1 0"));
    await_field(&server, "blocked_clients", "2");
    follow(&server, &primary);
    [popper, waiter].iter_mut().for_each(|client| assert!(client.read().text().starts_with("UNBLOCKED")));
    assert_eq!(tracker.read().to_string(), r#">[ "invalidate" null ]"#);
    assert_eq!(subscriber.read(), Value::Closed);
}

#[test]
fn config_rewrite_keeps_the_role() {
    let primary = start("--shards 1");
    let mut server = Server::spawn(|port, dir| {
        std::fs::write(dir.join("own.conf"), format!("port {port}\nshards 1\n")).unwrap();
        let mut command = std::process::Command::new(crate::BINARY);
        command.arg(dir.join("own.conf"));
        command
    });
    server.wait_ready();
    for (target, role) in [(format!("127.0.0.1 {}", primary.port()), "slave"), ("NO ONE".into(), "master")] {
        let lines = ["MULTI", &format!("SLAVEOF {target}"), "CONFIG REWRITE", "CLIENT KILL TYPE normal", "EXEC"];
        assert_eq!(server.client().pipeline(lines.map(words))[4].items()[..2], [Value::ok(), Value::ok()]);
        server.respawn();
        server.wait_ready();
        assert_eq!(field(&server, "role"), role);
        if role == "slave" {
            // While it loads, it would refuse the next transaction.
            await_field(&server, "master_link_status", "up");
        }
    }
}

/// Counts on whichever of two servers takes writes, while `work` runs. Returns how many were acknowledged.
pub fn count_on_either(servers: [&Server; 2], work: impl FnOnce()) -> i64 {
    let (mut count, mut current, mut client) = (0, 0, servers[0].client());
    let write = |_| match client.try_send_raw("INCR count\r\n").and_then(|()| client.try_read()) {
        Ok(Value::Integer(value)) => {
            count += 1;
            assert_eq!(value, count, "an acknowledged write is lost");
        }
        other => {
            // Redis closes a client that was paused when it becomes a replica.
            let is_refusal = |text: &[u8]| {
                text.starts_with(b"READONLY") || text.starts_with(b"UNBLOCKED") || text.starts_with(b"LOADING")
            };
            assert!(other.as_ref().ok().and_then(Value::as_bytes).is_none_or(is_refusal), "{other:?}");
            current = 1 - current;
            client = servers[current].client();
        }
    };
    while_writing(write, work);
    count
}

/// Has `from` change places with its replica, and waits until writes go on there.
pub fn fail_over(from: &Server, to: &Server) {
    wait_until("the replica is online", || field(from, "slave0").contains("state=online"));
    from.client().check(&format!("FAILOVER TO 127.0.0.1 {}", to.port()), "+OK");
    await_field(to, "role", "master");
    await_field(from, "master_failover_state", "no-failover");
    let (mut client, before) = (to.client(), integer(&to.client().run("GET count")));
    wait_until("writes go on", || integer(&client.run("GET count")) > before + 20);
}

#[test]
fn failover_changes_places_under_a_writer_and_loses_nothing() {
    let first = start("--shards 3");
    let second = replica_of(&first, "--shards 2");
    let count = count_on_either([&first, &second], || {
        (0..3).for_each(|_| (fail_over(&first, &second), fail_over(&second, &first)).1)
    });
    assert_copy(&second, &first);
    assert_eq!(integer(&first.client().run("GET count")), count);
    assert_eq!([field(&first, "sync_full"), field(&second, "sync_full")], ["1", "0"]);
}

#[test]
fn a_failover_that_cannot_finish_lets_the_writes_go_on() {
    let primary = start("--shards 2");
    let (mut replica, mut client) = (replica_of(&primary, "--shards 1"), primary.client());
    wait_until("the replica is online", || field(&primary, "slave0").contains("state=online"));
    replica.signal(Signal::STOP);
    client.check("INCR k", ":1");
    client.check("FAILOVER TIMEOUT 50", "+OK");
    client.check("INCR k", ":2");

    client.check(&format!("FAILOVER TO 127.0.0.1 {} TIMEOUT 10 FORCE", replica.port()), "+OK");
    client.send(["INCR", "k"]);
    await_field(&primary, "master_failover_state", "failover-in-progress");
    primary.client().check("FAILOVER ABORT", "+OK");
    assert_eq!((client.read().integer(), field(&primary, "role")), (3, "master".into()));
}
