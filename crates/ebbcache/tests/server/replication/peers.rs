//! With the real servers and their tools.

use std::process::Command;

use super::roles::{count_on_either, fail_over};
use super::*;

/// The steps of `docs/moving-from-redis.md`.
fn move_in_and_back(binary: &str, flags: &str) {
    let old = Server::start(
        binary,
        ["--save", "", "--repl-diskless-sync-delay", "0"].into_iter().chain(flags.split_whitespace()),
    );
    let new = start("--shards 3");
    fill(&mut old.client(), "key", 5000, 100);
    let count = count_on_either([&old, &new], || {
        follow(&new, &old);
        await_field(&new, "master_link_status", "up");
        wait_until("the counts agree", || new.client().run("DBSIZE") == old.client().run("DBSIZE"));
        fail_over(&old, &new);
        new.client().pipeline(["HSETEX h EX 1000 FIELDS 1 f v", "MSETEX 2 a 1 b 2 EX 1000"].map(words));
        fail_over(&new, &old);
    });
    assert_copy(&new, &old);
    assert_eq!(integer(&old.client().run("GET count")), count);
    assert_eq!([field(&old, "sync_full"), field(&new, "sync_full")], ["1", "0"]);
}

#[test]
#[ignore = "needs redis-server"]
fn moving_in_from_redis_and_back_loses_no_write() {
    move_in_and_back("redis-server", "");
}

#[test]
#[ignore = "needs valkey-server"]
fn moving_in_from_valkey_and_back_loses_no_write() {
    move_in_and_back("valkey-server", "--repl-diskless-sync no");
}

#[test]
#[ignore = "needs redis-cli"]
fn redis_cli_takes_a_backup() {
    let (server, mut restored) = (start("--shards 3"), start("--shards 2"));
    fill(&mut server.client(), "key", 20_000, 100);
    let mut cli = Command::new("redis-cli");
    let output =
        cli.args(["-p", &server.port().to_string(), "--rdb"]).arg(restored.dir().join("dump.rdb")).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    restored.respawn();
    restored.wait_ready();
    assert_eq!(testkit::replication::difference(&server, &restored), None);
    // A backup is no reason to keep a stream.
    assert_eq!(field(&server, "repl_backlog_active"), "0");
}
