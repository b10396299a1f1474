//! A save that fails must leave the previous snapshot whole and the cache at work.

use rustix::fs::{CWD, Mode, mkfifoat};

use super::*;

fn temporary_path(server: &Server) -> PathBuf {
    server.dir().join("dump.rdb.tmp")
}

/// A server whose writes fail once a file is about 100 kB long.
fn start_with_small_disk(flags: &str) -> Server {
    let mut server = Server::spawn(|port, _| {
        let mut command = Command::new("sh");
        command.args(["-c", r#"ulimit -f 200; exec "$@""#, "sh", BINARY]);
        command.args(words(format!("--bind 127.0.0.1 --port {port} {flags}")));
        command
    });
    server.wait_ready();
    server
}

#[test]
fn a_crash_in_mid_save_leaves_the_previous_snapshot() {
    let mut server = start("--shards 2");
    server.client().check("SET first x", "+OK");
    let previous = save(&server);
    let is_caught = (0..20).any(|_| {
        fs::write(dump_path(&server), &previous).unwrap();
        let mut client = restart(&mut server);
        fill(&mut client, "key", 4000, 10_000);
        client.send(["SAVE"]);
        wait_until("it writes", || {
            temporary_path(&server).exists() || client.has_input(std::time::Duration::from_micros(1))
        });
        server.signal(Signal::KILL);
        server.wait_exit();
        temporary_path(&server).exists()
    });
    assert!(is_caught && fs::read(dump_path(&server)).unwrap() == previous);
    restart(&mut server).check("DBSIZE", ":1");
    assert_eq!(strings_in(&save(&server)).len(), 1);
    assert!(!temporary_path(&server).exists());
}

#[test]
fn a_full_disk_shows_and_loses_nothing() {
    let mut server = start_with_small_disk("--shards 2");
    let mut client = server.client();
    client.check("SET first x", "+OK");
    let previous = save(&server);
    fill(&mut client, "key", 20_000, 200);

    assert!(client.run("SAVE").text().contains("cannot write"));
    client.check("SHUTDOWN SAVE", r#"-"ERR Errors trying to SHUTDOWN. Check logs.""#);
    assert_eq!(persistence(&mut client, "rdb_last_bgsave_status"), "err");
    assert!(persistence(&mut client, "rdb_last_bgsave_error").contains("File too large"));
    assert!(server.log().contains("The snapshot failed: cannot write") && server.is_running());
    assert!(fs::read(dump_path(&server)).unwrap() == previous && !temporary_path(&server).exists());

    client.call(["DEL".into()].into_iter().chain((10..20_000).map(|index| format!("key:{index}"))));
    assert_eq!(strings_in(&save(&server)).len(), 11);
    assert_eq!(persistence(&mut client, "rdb_last_bgsave_status"), "ok");
}

#[test]
fn a_failed_last_snapshot_shows_in_the_exit_status() {
    let mut server = start_with_small_disk("--shards 2 --save 3600 1");
    fill(&mut server.client(), "key", 2000, 200);
    server.signal(Signal::TERM);
    assert_eq!(server.wait_exit().code(), Some(1));
}

#[test]
fn a_hung_disk_costs_the_snapshot_but_not_the_cache() {
    with_hung_disk(|client| fill(client, "key", 10_000, 8000));
}

#[test]
fn a_script_does_not_wait_for_ever_for_a_hung_disk() {
    let script = "for n = 0, 9999 do redis.call('EXPIRE', 'key:' .. n, 9000) end";
    with_hung_disk(|client| assert!(client.call(["EVAL", script, "0"]).is_null()));
}

fn with_hung_disk(change_every_key: impl FnOnce(&mut Client)) {
    let server = start("--shards 2");
    let mut client = server.client();
    fill(&mut client, "key", 10_000, 8000);
    let before = server.rss();
    // Opening a pipe to write blocks until someone reads it.
    mkfifoat(CWD, temporary_path(&server), Mode::RWXU).unwrap();
    client.run("BGSAVE");
    change_every_key(&mut client);
    assert!(server.peak_rss() < before + (24 << 20), "{before} grew to {}", server.peak_rss());

    let _reader = fs::File::open(temporary_path(&server)).unwrap();
    wait_until("it fails", || persistence(&mut client, "rdb_last_bgsave_status") == "err");
    fs::remove_file(temporary_path(&server)).unwrap();
    assert_eq!(strings_in(&save(&server)).len(), 10_000);
}

#[test]
fn saving_and_loading_leave_no_file_open() {
    let mut server = start("--shards 2");
    fill(&mut server.client(), "key", 2000, 1000);
    save(&server);
    let mut client = restart(&mut server);
    (0..3).for_each(|_| client.check("SAVE", "+OK"));
    let files = std::fs::read_dir(format!("/proc/{}/fd", server.pid())).unwrap();
    let targets: Vec<_> = files.filter_map(|file| std::fs::read_link(file.ok()?.path()).ok()).collect();
    assert!(!targets.iter().any(|target| target.to_string_lossy().contains("dump.rdb")), "{targets:?}");
}
