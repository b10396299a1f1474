//! Links that begin, break and resume.

use testkit::Signal;

use super::*;
use crate::monitoring::{get, start_with_metrics, total};

fn syncs(primary: &Server) -> [String; 2] {
    ["sync_full", "sync_partial_ok"].map(|name| field(primary, name))
}

#[test]
fn a_full_sync_under_writes_of_every_shape_ends_with_the_same_data() {
    let primary = start("--shards 3");
    let mut client = primary.client();
    fill(&mut client, "key", 30_000, 100);
    client.pipeline((0..300).map(|index| words(format!("SADD set:{index} a{index} b{index}"))));
    client.pipeline((0..20).map(|_| words(format!("RPUSH large{}", " 0123456789abcdef".repeat(1000)))));
    let write = |round: u64| {
        let [a, b, set] = [round * 7919 % 30_000, round * 104_729 % 30_000, round * 31 % 300];
        let lines = [
            format!("APPEND key:{a} {round}"),
            format!("COPY key:{b} copy:{} REPLACE", round % 500),
            format!("SUNIONSTORE union:{} set:{set} set:{}", round % 500, 299 - set),
            format!("MSET key:{} {round} other {round}", (a + 1) % 30_000),
            format!("RENAME key:{} moved:{round}", (b + 1) % 30_000),
            "LMOVE large large LEFT RIGHT".into(),
        ];
        client.pipeline(lines.map(words));
    };
    let replicas = while_writing(write, || ["--shards 2", "--shards 5"].map(|flags| replica_of(&primary, flags)));
    replicas.iter().for_each(|replica| assert_copy(replica, &primary));
    assert_eq!(syncs(&primary), ["2", "0"]);
}

#[test]
fn a_broken_link_resumes_unless_the_backlog_has_moved_on() {
    let primary = start("--shards 2 --repl-backlog-size 100kb");
    let (mut replica, mut client) = (replica_of(&primary, "--shards 3"), primary.client());
    client.pipeline(["SELECT 3", "SET k 1"].map(words));
    client.check("CLIENT KILL TYPE replica", ":1");
    client.run("INCR k");
    // That write may still go over the old link.
    await_field(&primary, "sync_partial_ok", "1");
    await_field(&replica, "master_link_status", "up");
    assert_copy(&replica, &primary);
    replica.client().check("CLIENT KILL TYPE master", ":1");
    await_field(&primary, "sync_partial_ok", "2");
    await_field(&primary, "connected_slaves", "1");

    replica.signal(Signal::STOP);
    client.check("CLIENT KILL TYPE replica", ":1");
    await_field(&primary, "connected_slaves", "0");
    client.run("DEL k");
    fill(&mut client, "key", 3000, 100);
    replica.signal(Signal::CONT);
    assert_copy(&replica, &primary);
    assert_eq!(syncs(&primary), ["2", "2"]);
}

#[test]
fn either_end_resumes_after_a_restart() {
    let mut primary = start("--shards 2 --save 3600 1");
    let mut replica = replica_of(&primary, "--shards 3 --save 3600 1");
    let restart = |server: &mut Server| {
        server.signal(Signal::TERM);
        assert!(server.wait_exit().success());
        server.respawn();
        server.wait_ready();
    };
    let mut client = primary.client();
    client.pipeline(["SELECT 5", "SET k 1"].map(words));
    catch_up(&replica, &primary);
    restart(&mut replica);
    client.run("INCR k");
    assert_copy(&replica, &primary);
    assert_eq!(syncs(&primary), ["1", "1"]);

    // It falls due while the primary is away, which must still tell its replica.
    client.run("SET soon x PX 20");
    restart(&mut primary);
    primary.client().run("INCR k");
    wait_until("it is removed", || field(&replica, "db5").starts_with("keys=1,"));
    assert_copy(&replica, &primary);
    assert_eq!(syncs(&primary), ["0", "1"]);

    // SHUTDOWN saves while the stream is still open. A message is in that, though it changes no key.
    for is_published in [false, true] {
        let (mut client, mut other) = (primary.client(), primary.client());
        client.run("INCR k");
        client.send(["SHUTDOWN"]);
        while is_published
            && other
                .try_send_raw("PUBLISH news late\r\n")
                .and_then(|()| other.try_read())
                .is_ok_and(|it| it != Value::Closed)
        {}
        assert!(primary.wait_exit().success());
        primary.respawn();
        primary.wait_ready();
        assert_copy(&replica, &primary);
        assert_eq!(syncs(&primary), ["0", "1"]);
    }
}

#[test]
fn a_primary_that_stops_first_sends_all_that_it_has_acknowledged() {
    let mut primary = start("--shards 2");
    let mut replica = replica_of(&primary, "--shards 1");
    replica.signal(Signal::STOP);
    fill(&mut primary.client(), "key", 2000, 10_000);
    primary.signal(Signal::TERM);
    replica.signal(Signal::CONT);
    assert!(primary.wait_exit().success());
    replica.client().check("DBSIZE", ":2000");
}

#[test]
fn a_command_that_cannot_be_applied_stops_the_link_before_it() {
    let (replica, mut link, listener) = feed_by_hand("--shards 2");
    let good = encode(["SET", "before", "1"]);
    let unit =
        ["MULTI", "SET inside 1", "JSON.SET doc $ 1", "EXEC", "SET after 1"].map(|line| encode(words(line))).concat();
    link.send_raw([good.clone(), unit].concat());
    wait_until("it says which", || field(&replica, "master_link_error").contains("cannot apply: JSON.SET"));
    replica.client().check("KEYS *", r#"[ "before" ]"#);

    let (mut link, psync) = accept(&listener);
    assert_eq!(psync.items()[2].text(), (good.len() + 1).to_string());
    link.send_raw([&b"+CONTINUE\r\n"[..], &encode(words("CONFIG SET maxmemory 1"))].concat());
    wait_until("it says which", || field(&replica, "master_link_error").contains("cannot apply: CONFIG SET"));
    assert_eq!(field(&replica, "slave_repl_offset"), good.len().to_string());
}

#[test]
fn a_snapshot_that_breaks_off_leaves_nothing_behind() {
    let (donor, (replica, link, listener)) = (start("--shards 1"), feed_by_hand("--shards 2"));
    fill(&mut donor.client(), "key", 10_000, 100);
    donor.client().check("SAVE", "+OK");
    let file = std::fs::read(donor.dir().join("dump.rdb")).unwrap();
    drop(link);
    let (mut link, _) = accept(&listener);
    link.send_raw(format!("+FULLRESYNC {} 7\r\n${}\r\n", "b".repeat(40), file.len()));
    link.send_raw(&file[..file.len() - 100]);
    await_field(&replica, "loading", "1");
    assert!(replica.client().run("GET key:1").text().starts_with("LOADING"));
    drop(link);
    assert_eq!(accept(&listener).1.items()[1].text(), "?");
    replica.client().check("DBSIZE", ":0");
}

#[test]
fn a_silent_end_is_given_up() {
    let mut primary = start("--shards 1 --repl-timeout 2 --repl-ping-replica-period 1");
    let mut replica = replica_of(&primary, "--shards 1 --repl-timeout 2");
    primary.signal(Signal::STOP);
    wait_until("it gives up", || field(&replica, "master_link_error").contains("repl-timeout"));
    primary.signal(Signal::CONT);
    catch_up(&replica, &primary);
    replica.signal(Signal::STOP);
    await_field(&primary, "connected_slaves", "0");
}

#[test]
fn a_replica_logs_in_and_is_ready_only_once_it_is_in_sync() {
    let (primary, primary_port) = start_with_metrics("--user copier on >secret +psync +replconf");
    let (replica, port) =
        start_with_metrics(&format!("--replicaof 127.0.0.1 {} --masteruser copier --masterauth wrong", primary.port()));
    let mut client = replica.client();
    wait_until("it is refused", || field(&replica, "master_link_error").contains("WRONGPASS"));
    assert_eq!(get(&port, "/readyz"), (503, "not ready: not yet in sync with its primary\n".into()));
    assert_eq!(total(&get(&port, "/metrics").1, "ebbcache_replication_link_up"), 0.0);
    client.check("CONFIG SET replica-serve-stale-data no", "+OK");
    assert!(client.run("GET k").text().starts_with("MASTERDOWN"));

    client.check("CONFIG SET masterauth secret", "+OK");
    wait_until("it is ready", || get(&port, "/readyz").0 == 200);
    client.check("GET k", "nil");
    assert!(get(&port, "/metrics").1.contains("ebbcache_replication_role{role=\"replica\"} 1"));
    let lag = format!("ebbcache_replication_lag_bytes{{replica=\"127.0.0.1:{}\"}} 0", replica.port());
    wait_until("the primary shows it", || get(&primary_port, "/metrics").1.contains(&lag));
    assert_eq!(total(&get(&primary_port, "/metrics").1, "ebbcache_replication_syncs_total"), 1.0);
}

#[test]
fn the_adaptive_policys_history_survives_a_full_sync() {
    const FLAGS: &str = "--maxmemory 48mb --maxmemory-policy allkeys-adaptive";
    let on_hot_keys = |command: &'static str| (0..1000).map(move |key| words(format!("{command} hot:{key}")));
    let primary = start(&format!("--shards 2 {FLAGS}"));
    let mut client = primary.client();
    fill(&mut client, "hot", 1000, 1000);
    fill(&mut client, "cold", 20_000, 1000);
    (0..20).for_each(|_| drop(client.pipeline(on_hot_keys("TOUCH"))));
    let uses =
        |client: &mut Client| Vec::from_iter(client.pipeline(on_hot_keys("OBJECT FREQ")).iter().map(Value::integer));
    let before = uses(&mut client);
    assert!(before[0] > client.run("OBJECT FREQ cold:1").integer());
    let payload = client.run("DUMP cold:1");
    client.call([&b"RESTORE"[..], b"old", b"0", payload.as_bytes().unwrap(), b"IDLETIME", b"5000"]);

    let replica = replica_of(&primary, &format!("--shards 3 {FLAGS}"));
    let mut client = replica.client();
    // A key that the sample of hot keys has met shows a higher count, and that sample is each server's own.
    let copied = uses(&mut client);
    assert!((0..1000).filter(|&key| copied[key] == before[key]).count() > 800, "{copied:?}");
    assert!((4900..5200).contains(&client.run("OBJECT IDLETIME old").integer()));
    client.check("REPLICAOF NO ONE", "+OK");
    client.check("CONFIG SET maxmemory 14mb", "+OK");
    wait_until("half of the keys have gone", || client.run("DBSIZE").integer() < 12_000);
    let kept: i64 = client.pipeline(on_hot_keys("EXISTS")).iter().map(Value::integer).sum();
    assert!(kept >= 990, "{kept}");
}
