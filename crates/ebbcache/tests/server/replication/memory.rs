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

/// The directory for temporary files may be in memory.
fn dir_on_disk() -> tempfile::TempDir {
    tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap()
}

/// A replica whose sync has begun, and which is sent nothing more until `go_on` is called.
fn held_back_replica(primary: &Server) -> (Server, impl FnOnce()) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let replica = start(&format!("--shards 2 --replicaof 127.0.0.1 {}", listener.local_addr().unwrap().port()));
    let (mut down, mut up) = (listener.accept().unwrap().0, TcpStream::connect(primary.address()).unwrap());
    let (mut requests, mut forwarded) = (down.try_clone().unwrap(), up.try_clone().unwrap());
    std::thread::spawn(move || std::io::copy(&mut requests, &mut forwarded));
    let mut byte = [0];
    while byte != *b"$" {
        up.read_exact(&mut byte).and_then(|()| down.write_all(&byte)).unwrap();
    }
    (replica, move || drop(std::thread::spawn(move || std::io::copy(&mut up, &mut down))))
}

#[test]
fn a_replica_that_pauses_in_its_snapshot_holds_up_no_write_and_syncs_the_first_time() {
    let dir = dir_on_disk();
    let primary =
        start(&format!("--shards 2 --maxmemory 48mb --maxmemory-policy allkeys-lru --dir {}", dir.path().display()));
    let mut client = primary.client();
    fill(&mut client, "key", 4000, 10_000);
    let (replica, go_on) = held_back_replica(&primary);
    for first in (0..2000).step_by(50) {
        client.pipeline((first..first + 50).map(|key| ["SET".into(), format!("key:{key}"), "y".repeat(10_000)]));
        await_disk(&mut client, 7e6);
    }
    go_on();
    assert_copy(&replica, &primary);
    assert_eq!(field(&primary, "sync_full"), "1");
}

#[test]
fn without_a_disk_a_replica_that_stops_reading_its_snapshot_is_dropped() {
    let primary = start("--shards 2 --maxmemory 48mb --maxmemory-policy allkeys-lru --dir /proc");
    let mut client = primary.client();
    fill(&mut client, "key", 4000, 10_000);
    let _replica = held_back_replica(&primary);
    client.pipeline((0..4000).map(|key| words(format!("APPEND key:{key} y"))));
    await_field(&primary, "connected_slaves", "0");
    assert!(primary.log().contains("it has stopped reading its snapshot"));
    assert_eq!(field(&primary, "rdb_last_bgsave_status"), "ok");
}

#[test]
fn a_snapshot_goes_out_while_its_replicas_loop_waits_for_it() {
    let primary = start("--shards 1 --maxmemory 48mb --busy-reply-threshold 0");
    let mut client = primary.client();
    fill(&mut client, "key", 3000, 10_000);
    let (replica, go_on) = held_back_replica(&primary);
    client.send(["EVAL", "for key = 0, 2999 do redis.call('APPEND', 'key:' .. key, 'y') end return 1", "0"]);
    go_on();
    assert_eq!(client.read().integer(), 1);
    assert_copy(&replica, &primary);
    assert_eq!(field(&primary, "sync_full"), "1");
}

/// Waits until the buffers of replication hold no more than `most`, besides a share of what is free.
fn await_disk(client: &mut Client, most: f64) {
    wait_until("the disk has caught up", || {
        let free = client.info("maxmemory") - client.info("used_memory_dataset");
        client.info("mem_total_replication_buffers") < most + free / 4.0
    });
}

#[test]
fn a_full_cache_under_heavy_writes_syncs_the_first_time_within_its_limit() {
    const FLAGS: &str = "--maxmemory 48mb --maxmemory-policy allkeys-lru";
    let dir = dir_on_disk();
    let primary = start(&format!("--shards 2 {FLAGS} --dir {}", dir.path().display()));
    let mut client = primary.client();
    fill(&mut client, "old", 50_000, 1000);
    let write = |round| {
        fill(&mut client, &format!("new:{round}"), 100, 1000);
        // Once it has synced, a replica that gets less of the processor than this writer is rightly dropped.
        if !client.run("ROLE").items()[2].items().is_empty() {
            client.check("WAIT 1 0", ":1");
        }
    };
    let replica = while_writing(write, || replica_of(&primary, &format!("--shards 3 {FLAGS}")));
    assert_copy(&replica, &primary);
    assert_eq!([field(&primary, "sync_full"), field(&replica, "evicted_keys")], ["1", "0"]);
    let code = start("--shards 2").rss();
    assert!([&primary, &replica].iter().all(|server| server.peak_rss() < code + 64 * MB), "{}", primary.peak_rss());
}

#[test]
fn large_writes_to_a_full_primary_take_turns_for_the_memory_of_their_effects() {
    for shards in [1, 2] {
        let primary = start(&format!("--shards {shards} --maxmemory 35mb --maxmemory-policy allkeys-lru"));
        drop(listen_to(&primary));
        fill(&mut primary.client(), "old", 400, 100_000);
        let value = "x".repeat(900_000);
        std::thread::scope(|scope| {
            for writer in 0..40 {
                let (mut client, value) = (primary.client(), &value);
                scope.spawn(move || {
                    (0..4).for_each(|key| {
                        assert_eq!(client.call(["SET", &format!("{writer}:{key}"), value]), Value::ok())
                    })
                });
            }
        });
    }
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
    let dir = dir_on_disk();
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
        await_disk(&mut client, 3e6);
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
