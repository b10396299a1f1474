//! Released entries, CLAIM and idempotent XADD: what depends on time, and what must outlast the server.

use testkit::replication::{assert_copy, catch_up, follow};
use testkit::{Client, Server, Value, wait_until};

use crate::{start, words};

/// Leaves entry 1-0 with ann and 2-0 released. Returns the entries of two messages that are remembered.
fn populate(client: &mut Client, key: &str) -> [Value; 2] {
    let lines = [
        "XADD KEY 1-0 a 1",
        "XADD KEY 2-0 a 2",
        "XGROUP CREATE KEY g 0",
        "XREADGROUP GROUP g ann STREAMS KEY >",
        "XNACK KEY g FAIL IDS 1 2-0 RETRYCOUNT 7",
        "XCFGSET KEY IDMP-DURATION 5000 IDMP-MAXSIZE 3",
    ];
    assert!(!client.pipeline(lines.map(|line| words(line.replace("KEY", key)))).iter().any(Value::is_error));
    send_messages(client, key)
}

fn send_messages(client: &mut Client, key: &str) -> [Value; 2] {
    ["IDMP ann first", "IDMPAUTO bob"].map(|label| client.run(&format!("XADD {key} {label} * a 3")))
}

#[track_caller]
fn assert_kept(client: &mut Client, key: &str, entries: &[Value; 2]) {
    assert_eq!(&send_messages(client, key), entries);
    let info = client.run(&format!("XINFO STREAM {key}")).to_string();
    assert!(info.contains(r#""length" :4"#) && info.contains(r#""idmp-duration" :5000 "idmp-maxsize" :3"#), "{info}");
    client.check(&format!("XPENDING {key} g 2 + 1"), r#"[ [ "2-0" "" :-1 :7 ] ]"#);
    assert_eq!(client.run(&format!("XINFO CONSUMERS {key} g")).items().len(), 1);
}

fn copy_by_payload(from: &mut Client, key: &str, to: &mut Client, new_key: &str) {
    let payload = from.call(["DUMP", key]);
    assert_eq!(to.call([b"RESTORE", new_key.as_bytes(), b"0", payload.as_bytes().unwrap()]), Value::ok());
}

#[test]
fn they_outlast_copies_restarts_and_promotions() {
    let (mut primary, replica) = (start("--shards 2"), start("--shards 3"));
    let mut client = primary.client();
    let synced = populate(&mut client, "synced");
    follow(&replica, &primary);
    catch_up(&replica, &primary);
    let streamed = populate(&mut client, "streamed");
    client.check("COPY synced copied", ":1");
    copy_by_payload(&mut primary.client(), "synced", &mut client, "restored");
    assert_copy(&replica, &primary);
    replica.client().check("REPLICAOF NO ONE", "+OK");
    client.check("SAVE", "+OK");
    primary.respawn();
    primary.wait_ready();
    for mut client in [primary.client(), replica.client()] {
        ["synced", "copied", "restored"].into_iter().for_each(|key| assert_kept(&mut client, key, &synced));
        assert_kept(&mut client, "streamed", &streamed);
    }
}

#[test]
fn a_payload_keeps_the_order_of_release() {
    let server = start("--shards 1");
    let mut client = server.client();
    client.pipeline(["XADD s 1-0 a 1", "XADD s 2-0 a 2", "XADD s 3-0 a 3", "XGROUP CREATE s g $"].map(words));
    client.check("XNACK s g FAIL IDS 3 2-0 3-0 1-0 FORCE", ":3");
    copy_by_payload(&mut server.client(), "s", &mut client, "restored");
    let claimed = client.run("XREADGROUP GROUP g ann CLAIM 0 STREAMS restored >");
    let ids = claimed.items()[0].items()[1].items().iter().map(|entry| entry.items()[0].text());
    assert_eq!(Vec::from_iter(ids), ["2-0", "3-0", "1-0"]);
}

#[test]
#[ignore = "needs redis-server and valkey-server"]
fn the_peers_load_such_streams_and_redis_hands_them_over() {
    let ours = start("--shards 2");
    let mut client = ours.client();
    ["a", "b"].into_iter().for_each(|key| _ = populate(&mut client, key));
    let start_peer = |program| Server::start(program, words("--repl-diskless-sync-delay 0"));
    for peer in &["redis-server", "valkey-server"].map(start_peer) {
        follow(peer, &ours);
        assert_copy(peer, &ours);
        peer.client().check("REPLICAOF NO ONE", "+OK");
        copy_by_payload(&mut client, "a", &mut peer.client(), "restored");
        peer.client().check("XAUTOCLAIM restored g bob 1000000 0 JUSTID", r#"[ "0-0" [ "2-0" ] [ ] ]"#);
    }
    // One that shares no history with ours, or there would be no full sync.
    let redis = start_peer("redis-server");
    let synced = populate(&mut redis.client(), "synced");
    follow(&ours, &redis);
    catch_up(&ours, &redis);
    let streamed = populate(&mut redis.client(), "streamed");
    send_messages(&mut redis.client(), "streamed");
    catch_up(&ours, &redis);
    client.check("REPLICAOF NO ONE", "+OK");
    assert_kept(&mut client, "synced", &synced);
    assert_kept(&mut client, "streamed", &streamed);
}

#[test]
fn a_blocked_reader_claims_what_is_released_or_falls_idle() {
    let server = start("--shards 3");
    let (mut client, mut waiter) = (server.client(), server.client());
    client.pipeline(["XADD s 1-0 a 1", "XGROUP CREATE s g 0", "XREADGROUP GROUP g ann STREAMS s >"].map(words));
    let claimed = |reply: Value| reply.items()[0].items()[1].items()[0].items().to_vec();

    waiter.send(words("XREADGROUP GROUP g bob BLOCK 0 CLAIM 1000000 STREAMS s >"));
    wait_until("it blocks", || client.info("blocked_clients") == 1.0);
    client.check("XNACK s g FAIL IDS 1 1-0", ":1");
    assert_eq!(claimed(waiter.read())[3].integer(), 1);

    let entry = claimed(waiter.run("XREADGROUP GROUP g cy BLOCK 0 CLAIM 150 STREAMS s >"));
    assert!(entry[2].integer() >= 150 && entry[3].integer() == 2, "{entry:?}");

    // Another reader gets the new entry, which then falls idle while this one sleeps.
    client.check("XACK s g 1-0", ":1");
    waiter.send(words("XREADGROUP GROUP g cy BLOCK 0 CLAIM 50 STREAMS s >"));
    wait_until("it blocks", || client.info("blocked_clients") == 1.0);
    client.pipeline(["MULTI", "XADD s 2-0 a 2", "XREADGROUP GROUP g ann STREAMS s >", "EXEC"].map(words));
    assert_eq!(claimed(waiter.read())[0].text(), "2-0");
}

#[test]
fn remembered_messages_count_as_data_and_go_when_their_time_is_up() {
    let server = start("--stream-idmp-duration 1 --maxmemory 20mb");
    let (mut client, name) = (server.client(), "n".repeat(100_000));
    let add = |client: &mut Client, producer: &str, name: &str| {
        client.call(["XADD", "s", "IDMP", producer, name, "MAXLEN", "0", "*", "a", "1"])
    };
    client.pipeline(["XADD other * a 1", "XCFGSET other IDMP-DURATION 5000"].map(words));
    let first = add(&mut client, "ann", &name);
    assert!(client.run("MEMORY USAGE s").integer() > 100_000);
    wait_until("it is added again", || add(&mut client, "ann", &name) != first);
    wait_until("it is freed", || {
        client.run("XADD s MAXLEN 0 * a 1");
        client.run("MEMORY USAGE s").integer() < 10_000
    });
    let mut replies = (0..400).map(|it| client.call(["XADD", "other", "IDMP", &it.to_string(), &name, "*", "a", "1"]));
    assert!(replies.any(|reply| reply.text().starts_with("OOM")));
}
