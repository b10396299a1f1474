//! What clients and operators see of a load.

use std::io::Write;

use rustix::fs::{CWD, Mode, mkfifoat};

use super::*;

fn file_of(keys: usize, size: usize) -> Vec<u8> {
    let server = start("--shards 2");
    fill(&mut server.client(), "key", keys, size);
    save(&server)
}

#[track_caller]
fn assert_refused(flags: &str, file: &[u8], cause: &str) {
    let mut server = spawn_with(BINARY, &format!("--shards 2 --save 1 0 {flags}"), file);
    assert_eq!(server.wait_exit().code(), Some(1));
    assert!(server.log().contains("dump.rdb: at offset ") && server.log().contains(cause), "{}", server.log());
    assert!(fs::read(dump_path(&server)).unwrap() == file);
}

#[test]
fn a_bad_file_stops_the_start_and_is_left_alone() {
    let sound = file_of(5000, 100);
    let mut changed = sound.clone();
    changed[sound.len() - 20] ^= 1;
    assert_refused("", &changed, "the checksum does not match");
    assert_refused("", &sound[..sound.len() / 2], "the data ends too early");
    assert_refused("", b"", "at offset 0");
    let file = |records: &[u8]| [b"REDIS0011", records, b"\xff\0\0\0\0\0\0\0\0"].concat();
    assert_refused("", &file(b"\x07\x01k\x81\x45\xe2\x52\x38\xdf\x91\x2c\x03"), "module type ReJSON-RL");
    assert_refused("", &file(b"\0\x01k\0\0\x01k\0"), "at offset 13: the data is damaged: a key comes twice");
    assert_refused("--databases 2", &file(b"\xfe\x02\0\x01k\0"), "database 2 is beyond");
}

#[test]
fn a_file_larger_than_maxmemory_is_evicted_from_or_refused() {
    let file = file_of(20_000, 4000);
    assert_refused("--maxmemory 40mb --maxmemory-policy noeviction", &file, "does not fit in `maxmemory`");
    assert_refused("--maxmemory 40mb --maxmemory-policy volatile-lru", &file, "does not fit in `maxmemory`");
    let server = start_with(BINARY, "--shards 2 --maxmemory 40mb --maxmemory-policy allkeys-lru", &file);
    let (keys, evicted) = (server.client().run("DBSIZE").integer(), server.client().info("evicted_keys"));
    assert!((5000..10_500).contains(&keys) && keys + evicted as i64 == 20_000, "{keys} kept, {evicted} evicted");
    assert!(server.log().contains(&format!("0 had expired, and {evicted} were evicted")), "{}", server.log());
    let empty = start("--shards 2").rss();
    // The limit and its overdraft. While the sample of keys thins out, the allocator keeps a few MiB until the load ends.
    assert!(server.peak_rss() < empty + (53 << 20), "{} against {empty} when empty", server.peak_rss());
}

#[test]
fn a_full_cache_that_may_not_evict_loads_again() {
    let mut server = start("--shards 2 --maxmemory 16mb --maxmemory-policy noeviction");
    let (mut client, value) = (server.client(), "x".repeat(500));
    let mut set = |round| client.pipeline((0..500).map(|index| words(format!("SET {round}:{index} {value}"))));
    assert!((0..100).any(|round| set(round).iter().any(Value::is_error)));
    let keys = strings_in(&save(&server)).len();
    assert_eq!(restart(&mut server).run("DBSIZE").integer(), keys as i64);
}

#[test]
fn clients_get_loading_and_a_stop_meanwhile_saves_nothing() {
    let file = file_of(10_000, 100);
    let (first_half, second_half) = file.split_at(file.len() / 2);
    for is_stopped in [false, true] {
        // A pipe in the file's place lets the test set the pace.
        let mut server = start("--shards 2 --save 3600 1");
        mkfifoat(CWD, dump_path(&server), Mode::RWXU).unwrap();
        server.respawn();
        let mut pipe = fs::File::options().write(true).open(dump_path(&server)).unwrap();
        pipe.write_all(first_half).unwrap();

        let mut client = server.client();
        assert!(client.run("GET key:1").text().starts_with("LOADING"));
        assert_eq!(client.info("loading"), 1.0);
        wait_until("it shows progress", || client.info("loading_loaded_bytes") > 0.0);
        if is_stopped {
            client.send(["SHUTDOWN", "SAVE"]);
            wait_until("it stops", || {
                server.log().contains("Shutting down") && Client::connect(server.address()).is_err()
            });
            // It may stop reading before it has all of this.
            let _ = pipe.write_all(second_half);
            drop(pipe);
            assert!(server.wait_exit().success() && !dump_path(&server).is_file());
        } else {
            pipe.write_all(second_half).unwrap();
            drop(pipe);
            server.wait_ready();
            client.check("DBSIZE", ":10000");
        }
    }
}

#[test]
fn one_compact_value_of_much_of_maxmemory_loads_again() {
    let name = "n".repeat(100);
    for (write, times, length) in [
        (format!("RPUSH key{}", " 7".repeat(10_000)), 150, "LLEN key"),
        (format!("XADD key *{}", format!(" {name} 1").repeat(10)), 20_000, "XLEN key"),
    ] {
        let mut server = start("--shards 1 --maxmemory 16mb");
        let mut client = server.client();
        assert!(!client.pipeline(vec![words(write); times]).iter().any(Value::is_error));
        let before = client.run(length);
        save(&server);
        assert_eq!(restart(&mut server).run(length), before);
    }
}

#[test]
fn a_restart_into_a_third_of_the_memory_keeps_the_hot_set() {
    let flags = "--shards 2 --maxmemory-policy allkeys-adaptive --maxmemory";
    let hot_keys = || (0..3000).map(|key| words(format!("TOUCH hot:{key}")));
    let server = start(&format!("{flags} 48mb"));
    let mut client = server.client();
    fill(&mut client, "hot", 3000, 1000);
    fill(&mut client, "cold", 30_000, 1000);
    (0..5).for_each(|_| drop(client.pipeline(hot_keys())));
    assert!(client.run("OBJECT FREQ hot:1").integer() > client.run("OBJECT FREQ cold:1").integer());
    let server = start_with(BINARY, &format!("{flags} 16mb"), &save(&server));
    let mut client = server.client();
    let kept: i64 = client.pipeline(hot_keys()).iter().map(|reply| reply.integer()).sum();
    assert!(kept >= 2970 && client.run("DBSIZE").integer() < 16_000, "{kept}");
}
