//! What saving and loading take beside the data.

use super::*;

const MB: u64 = 1 << 20;
const ELEMENTS: usize = 20_000;

/// For each type: how to add element `#` with value `V`, a small write, and a question about all of the value.
const TYPES: [[&str; 3]; 6] = [
    ["RPUSH big V", "LSET big 9000 x", "LRANGE big 8999 9001"],
    ["HSET big # V", "HSET big 9000 x", "HGET big 9000"],
    ["SADD big #V", "SPOP big", "SCARD big"],
    ["ZADD big # #V", "ZPOPMIN big", "ZRANGE big 0 0"],
    ["XADD big #-1 field V", "XDEL big 9000-1", "XRANGE big 9000 9001"],
    ["APPEND big V", "SETBIT big 80000000 1", "BITCOUNT big"],
];

/// About 40 MB.
fn build(client: &mut Client, add: &str) {
    let value = "v".repeat(2000);
    let command = |number: usize| words(add.replace('#', &number.to_string()).replace('V', &value));
    for first in (0..ELEMENTS).step_by(250) {
        assert!(!client.pipeline((first..first + 250).map(command)).iter().any(Value::is_error));
    }
}

fn wait_saved(client: &mut Client) {
    wait_until("it is saved", || client.info("rdb_bgsave_in_progress") == 0.0);
    assert_eq!(persistence(client, "rdb_last_bgsave_error"), "");
}

#[test]
fn a_large_value_is_changed_saved_and_loaded_in_little_more_than_its_size() {
    for (round, [add, write, question]) in TYPES.into_iter().enumerate() {
        let (shards, backend) = [(1, "auto"), (4, "epoll"), (4, "auto")][round % 3];
        let flags = format!("--shards {shards} --io-backend {backend} --maxmemory 64mb --maxmemory-policy allkeys-lru");
        let mut server = start(&flags);
        let mut client = server.client();
        build(&mut client, add);
        let (answer, most) = (client.run(question), server.peak_rss() + 8 * MB);
        let moves = ["RENAME big a", "RENAME a b", "RENAME b big"];
        let commands = ["BGSAVE", write].into_iter().chain(moves).chain([write, "DEL big"]);
        assert!(!client.pipeline(commands.map(words)).iter().any(Value::is_error));
        wait_saved(&mut client);
        assert!(server.peak_rss() < most, "{add}: saving took {} of {most}", server.peak_rss());

        assert!(restart(&mut server).run(question) == answer, "{add}");
        assert!(server.peak_rss() < most, "{add}: loading took {} of {most}", server.peak_rss());
    }
}

#[test]
fn one_script_that_displaces_everything_waits_for_the_file() {
    let cases = [
        ("SET key:# V", "for n = 0, 19999 do redis.call('SETRANGE', 'key:' .. n, 0, 'x') end", "GET key:19999"),
        ("RPUSH big V", "for n = 0, 19999 do redis.call('LSET', 'big', n, ARGV[1]) end", "LINDEX big -1"),
        ("APPEND big V", "for n = 0, 19999 do redis.call('SETRANGE', 'big', n * 2000, 'x') end", "BITCOUNT big"),
    ];
    for (add, script, question) in cases {
        let mut server = start("--shards 1 --maxmemory 56mb --maxmemory-policy noeviction");
        let mut client = server.client();
        build(&mut client, add);
        let (answer, most) = (client.run(question), server.peak_rss() + 16 * MB);
        let eval = ["EVAL", script, "0", &"w".repeat(2000)].map(String::from).to_vec();
        assert!(!client.pipeline([words("BGSAVE"), eval]).iter().any(Value::is_error));
        wait_saved(&mut client);
        assert!(server.peak_rss() < most, "{script} took {} of {most}", server.peak_rss());
        assert!(client.run(question) != answer && restart(&mut server).run(question) == answer, "{script}");
    }
}

#[test]
fn a_full_cache_loads_whole_under_a_policy_that_evicts() {
    for shards in [1, 4] {
        let mut server = start(&format!("--shards {shards} --maxmemory 64mb --maxmemory-policy volatile-lru"));
        let mut client = server.client();
        build(&mut client, "RPUSH big V");
        build(&mut client, "SET key:# V EX 9000");
        assert!(client.info("evicted_keys") > 0.0);
        save(&server);
        // Eviction for the last writes may go on past the snapshot's instant, so DBSIZE would be too low.
        let log = server.log();
        let keys = log.split_whitespace().skip_while(|&word| word != "Saving").nth(1).unwrap();
        assert!(keys.parse::<i64>().unwrap() >= client.run("DBSIZE").integer());
        restart(&mut server);
        assert!(server.log().contains(&format!("Loaded {keys} keys")), "{}", server.log());
        assert!(server.log().contains("0 had expired, and 0 were evicted"));
    }
}

#[test]
fn a_long_record_that_has_expired_is_passed_over() {
    let server = start("--shards 2");
    let mut client = server.client();
    build(&mut client, "RPUSH big V");
    client.pipeline(["SET other x", "MULTI", "PEXPIRE big 1500", "BGSAVE", "EXEC"].map(words));
    wait_until("it has expired", || client.run("EXISTS big").integer() == 0 && dump_path(&server).exists());
    let loaded = start_with(BINARY, "--shards 2 --maxmemory 20mb", &fs::read(dump_path(&server)).unwrap());
    assert!(loaded.log().contains("Loaded 1 keys") && loaded.log().contains("1 had expired"), "{}", loaded.log());
}

#[test]
#[ignore = "needs fincore"]
fn a_save_leaves_nothing_in_the_page_cache() {
    for backend in ["auto", "epoll"] {
        let server = start(&format!("--shards 2 --io-backend {backend}"));
        fill(&mut server.client(), "key", 10_000, 2001);
        server.client().check("SAVE", "+OK");
        let file = fs::File::open(dump_path(&server)).unwrap();
        let is_in_memory = rustix::fs::fstatfs(&file).unwrap().f_type == libc::TMPFS_MAGIC;
        assert!(is_in_memory || testkit::cached_bytes(&dump_path(&server)) == 0, "{backend}");
    }
}
