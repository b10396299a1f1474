//! What replication may cost.

use testkit::Signal;

use super::*;

const MB: u64 = 1 << 20;

#[test]
fn replicas_that_stall_share_one_backlog_and_cost_no_key() {
    let primary = start("--shards 2 --maxmemory 64mb --maxmemory-policy allkeys-lru");
    let (mut replicas, mut client) = ([(); 3].map(|()| replica_of(&primary, "--shards 1")), primary.client());
    fill(&mut client, "kept", 2000, 10_000);
    replicas.iter().for_each(|replica| catch_up(replica, &primary));
    replicas.iter_mut().for_each(|replica| replica.signal(Signal::STOP));
    (0..20).for_each(|_| fill(&mut client, "hot", 100, 10_000));
    let held = client.info("mem_total_replication_buffers") as u64;
    assert!((8 * MB..21 * MB).contains(&held) && client.info("connected_slaves") == 3.0, "{held}");

    (0..60).for_each(|_| fill(&mut client, "hot", 100, 10_000));
    assert_eq!(["connected_slaves", "evicted_keys", "memory_waits"].map(|name| client.info(name)), [0.0; 3]);
    replicas[0].signal(Signal::CONT);
    assert_copy(&replicas[0], &primary);
}

#[test]
fn the_replica_class_of_the_output_limit_applies() {
    let primary = start("--shards 1 --repl-backlog-size 100kb --client-output-buffer-limit replica 2mb 0 0");
    let mut replica = replica_of(&primary, "--shards 1");
    replica.signal(Signal::STOP);
    fill(&mut primary.client(), "key", 2000, 10_000);
    await_field(&primary, "connected_slaves", "0");
    assert!(primary.log().contains("client-output-buffer-limit"));
}

#[test]
fn a_replica_that_stops_reading_its_snapshot_holds_up_nobody_for_long() {
    let primary = start("--shards 2 --maxmemory 48mb --maxmemory-policy allkeys-lru");
    let (mut client, mut stalled) = (primary.client(), primary.client());
    fill(&mut client, "key", 40_000, 1000);
    stalled.check("REPLCONF capa eof", "+OK");
    stalled.send(words("PSYNC ? -1"));
    await_field(&primary, "rdb_bgsave_in_progress", "1");
    fill(&mut client, "key", 40_000, 1000);
    await_field(&primary, "connected_slaves", "0");
    client.check("SET k v", "+OK");
    assert_eq!(field(&primary, "rdb_last_bgsave_status"), "ok");
}

#[test]
fn a_full_cache_under_heavy_writes_syncs_the_first_time_within_its_limit() {
    const FLAGS: &str = "--maxmemory 48mb --maxmemory-policy allkeys-lru";
    let primary = start(&format!("--shards 2 {FLAGS}"));
    let mut client = primary.client();
    fill(&mut client, "old", 50_000, 1000);
    let write = |round| fill(&mut client, &format!("new:{round}"), 100, 1000);
    let replica = while_writing(write, || replica_of(&primary, &format!("--shards 3 {FLAGS}")));
    assert_copy(&replica, &primary);
    assert_eq!([field(&primary, "sync_full"), field(&replica, "evicted_keys")], ["1", "0"]);
    let code = start("--shards 2").rss();
    assert!([&primary, &replica].iter().all(|server| server.peak_rss() < code + 64 * MB), "{}", primary.peak_rss());
}

#[test]
fn a_replica_that_is_too_small_says_so_and_evicts_nothing() {
    let primary = start("--shards 2 --repl-backlog-size 64mb");
    let replica = replica_of(&primary, "--shards 2 --maxmemory 24mb --maxmemory-policy allkeys-lru");
    let says_so = || field(&replica, "master_link_error").contains("does not fit");
    fill(&mut primary.client(), "key", 4000, 10_000);
    wait_until("the stream does not fit", says_so);
    let mut client = replica.client();
    let kept = client.run("DBSIZE").integer();
    assert_eq!(
        client.call(["EXISTS".into()].into_iter().chain((0..kept).map(|index| format!("key:{index}")))).integer(),
        kept
    );

    client.check("REPLICAOF NO ONE", "+OK");
    client.check("FLUSHALL", "+OK");
    follow(&replica, &primary);
    wait_until("the snapshot does not fit", says_so);
    client.check("CONFIG SET maxmemory 128mb", "+OK");
    assert_copy(&replica, &primary);
}

#[test]
fn what_a_loading_replica_has_no_memory_for_waits_on_disk() {
    // The directory for temporary files may be in memory.
    let dir = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let primary =
        start(&format!("--shards 2 --maxmemory 24mb --maxmemory-policy allkeys-lru --dir {}", dir.path().display()));
    let (mut socket, mut client) = (TcpStream::connect(primary.address()).unwrap(), primary.client());
    socket.write_all(b"REPLCONF capa eof\r\nPSYNC ? -1\r\n").unwrap();
    let mut source = BufReader::with_capacity(1, &socket);
    let header = (&mut source).lines().map(Result::unwrap).find(|line| line.starts_with("$EOF:")).unwrap();
    let mut snapshot = Vec::new();
    while !snapshot.ends_with(&header.as_bytes()[5..]) {
        snapshot.extend((&mut source).bytes().next().unwrap());
    }

    for round in 0..50 {
        fill(&mut client, &round.to_string(), 100, 10_000);
        wait_until("the disk has caught up", || {
            let free = client.info("maxmemory") - client.info("used_memory_dataset");
            client.info("mem_total_replication_buffers") < 3e6 + free / 4.0
        });
    }
    let mut stream = Client::over(socket.into()).unwrap();
    stream.send(words("REPLCONF ACK 0"));
    let mut sets = std::iter::repeat_with(|| stream.read()).filter(|effect| effect.items()[0].text() == "SET");
    for (round, index) in (0..50).flat_map(|round| (0..100).map(move |index| (round, index))) {
        assert_eq!(
            sets.next().unwrap().items()[1..],
            [Value::bulk(format!("{round}:{index}")), Value::bulk("x".repeat(10_000))]
        );
    }
    client.check("SET last one", "+OK");
    assert_eq!(sets.next().unwrap().items()[1].text(), "last");
    wait_until("the files are gone", || {
        let links = std::fs::read_dir(format!("/proc/{}/fd", primary.pid())).unwrap().flatten();
        !links.flat_map(|link| link.path().read_link()).any(|target| target.starts_with(dir.path()))
    });
}
