//! Saving, loading, and what happens when either goes wrong.

mod faults;
mod loading;
mod memory;
mod peers;

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;
use std::process::Command;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use store::types::Type;
use store::types::string::Str;
use testkit::{Client, Server, Signal, Value, wait_until};

use crate::{BINARY, fill, start, words};

fn dump_path(server: &Server) -> PathBuf {
    server.dir().join("dump.rdb")
}

/// Runs a server with `file` as its snapshot, without waiting for it.
fn spawn_with(binary: &str, flags: &str, file: &[u8]) -> Server {
    Server::spawn(|port, dir| {
        fs::write(dir.join("dump.rdb"), file).unwrap();
        let mut command = Command::new(binary);
        command.args(["--port", &port.to_string(), "--bind", "127.0.0.1"]).args(flags.split_whitespace());
        command
    })
}

fn start_with(binary: &str, flags: &str, file: &[u8]) -> Server {
    let mut server = spawn_with(binary, flags, file);
    server.wait_ready();
    server
}

#[track_caller]
fn save(server: &Server) -> Vec<u8> {
    server.client().check("SAVE", "+OK");
    fs::read(dump_path(server)).unwrap()
}

fn restart(server: &mut Server) -> Client {
    server.respawn();
    server.wait_ready();
    server.client()
}

fn persistence(client: &mut Client, name: &str) -> String {
    client.run("INFO persistence").field(name).unwrap()
}

/// The keys and values of a file that holds only strings.
fn strings_in(file: &[u8]) -> BTreeMap<Vec<u8>, Vec<u8>> {
    let decoder = engine::decoder(&settings::Settings::default(), 0);
    let (mut reader, mut frames) = (rdb::Reader::new(file, usize::MAX, usize::MAX).unwrap(), Vec::new());
    let mut strings = BTreeMap::new();
    while let Some(rdb::Section::Block(block)) = reader.next_section(&mut frames).unwrap() {
        for frame in frames.drain(..) {
            let record = block.record(&frame, &decoder).unwrap().unwrap();
            let value = Str::view(record.payload.as_value()).bytes().to_vec();
            assert!(strings.insert(block.key(&frame).unwrap().into(), value).is_none());
        }
    }
    strings
}

#[test]
fn a_file_loads_on_any_number_of_shards() {
    let server = start("--shards 3");
    let mut client = server.client();
    fill(&mut client, "small", 20_000, 20);
    fill(&mut client, "large", 3, 300_000);
    client.call(words("SADD members").into_iter().chain((0..40_000).map(|number| format!("member:{number}"))));
    client.pipeline(["SET brief x PX 300", "SELECT 9", "SET lasting x PXAT 4000000000000"].map(words));
    let file = save(&server);
    client.check("SELECT 0", "+OK");
    wait_until("the key expires", || client.run("EXISTS brief").integer() == 0);

    for shards in [1, 5] {
        let server = start_with(BINARY, &format!("--shards {shards}"), &file);
        let mut client = server.client();
        client.check("DBSIZE", ":20004");
        client.check("STRLEN large:2", ":300000");
        client.check("SCARD members", ":40000");
        client.check("SELECT 9", "+OK");
        client.check("PEXPIRETIME lasting", ":4000000000000");
        assert_eq!(client.info("rdb_changes_since_last_save"), 0.0);
    }
}

#[test]
fn a_snapshot_is_one_instant_across_shards() {
    let (server, is_done) = (start("--shards 4"), AtomicBool::new(false));
    fill(&mut server.client(), "ballast", 30_000, 10);
    let keys = |group: &'static str| (0..16).map(move |index| format!("{group}:{index}"));
    let mset = |round: u64| vec![words(keys("mset").fold("MSET".into(), |line, key| format!("{line} {key} {round}")))];
    let transaction = |_| {
        let increments = keys("multi").map(|key| format!("INCR {key}"));
        ["MULTI".into()].into_iter().chain(increments).chain(["EXEC".into()]).map(words).collect()
    };
    let write = |commands: &(dyn Fn(u64) -> Vec<Vec<String>> + Sync)| {
        let mut client = server.client();
        for round in (0..200_000).take_while(|_| !is_done.load(Relaxed)) {
            client.pipeline((0..4).flat_map(|step| commands(4 * round + step)));
        }
    };
    let files = std::thread::scope(|scope| {
        scope.spawn(|| write(&mset));
        scope.spawn(|| write(&transaction));
        wait_until("both write", || server.client().run("EXISTS mset:0 multi:0").integer() == 2);
        let files: Vec<_> = (0..8).map(|_| save(&server)).collect();
        is_done.store(true, Relaxed);
        files
    });
    let snapshots: Vec<_> = files.iter().map(|file| strings_in(file)).collect();
    for group in ["mset", "multi"] {
        let values = |strings: &BTreeMap<_, Vec<u8>>| keys(group).map(|key| strings[key.as_bytes()].clone()).collect();
        let values: Vec<Vec<_>> = snapshots.iter().map(values).collect();
        assert!(values.iter().all(|values| values.iter().all(|value| *value == values[0])), "{values:?}");
        assert_ne!(values[0], values[7]);
    }
    assert!(snapshots.iter().all(|strings| strings.len() == 30_032));
}

#[test]
fn a_flush_in_mid_snapshot_takes_nothing_from_it() {
    let server = start("--shards 2");
    let mut client = server.client();
    fill(&mut client, "key", 20_000, 10);
    let replies = client.pipeline(["BGSAVE", "BGSAVE", "SWAPDB 0 1", "FLUSHALL", "SET later x"].map(words));
    assert_eq!(replies[0].text(), "Background saving started");
    wait_until("it is saved", || client.info("rdb_bgsave_in_progress") == 0.0);
    assert_eq!(strings_in(&fs::read(dump_path(&server)).unwrap()).len(), 20_000);
}

#[test]
fn the_schedule_saves_after_enough_changes() {
    let server = start("--shards 2 --save 1 3");
    let mut client = server.client();
    fill(&mut client, "key", 2, 1);
    assert!(!testkit::holds_within(std::time::Duration::from_millis(1300), || dump_path(&server).exists()));
    fill(&mut client, "more", 1, 1);
    wait_until("it is saved", || client.info("rdb_changes_since_last_save") == 0.0);
    assert_eq!(strings_in(&fs::read(dump_path(&server)).unwrap()).len(), 3);
}

#[test]
fn stopping_saves_exactly_when_asked_to() {
    const SCHEDULE: &str = "--save 3600 1";
    let cases = [
        ("", None, false),
        ("", Some("SHUTDOWN"), false),
        ("", Some("SHUTDOWN SAVE"), true),
        ("", Some("SHUTDOWN SAVE FORCE"), true),
        (SCHEDULE, None, true),
        (SCHEDULE, Some("SHUTDOWN"), true),
        (SCHEDULE, Some("SHUTDOWN NOSAVE"), false),
    ];
    for (flags, command, saves) in cases {
        let mut server = start(&format!("--shards 3 {flags}"));
        let mut client = server.client();
        client.check("SET key value", "+OK");
        match command {
            Some(command) => client.send(words(command)),
            None => server.signal(Signal::TERM),
        }
        assert!(server.wait_exit().success());
        assert_eq!(restart(&mut server).run("EXISTS key").integer() == 1, saves, "{flags} {command:?}");
    }
}

#[test]
fn the_last_snapshot_holds_every_acknowledged_write() {
    for command in [None, Some("SHUTDOWN")] {
        let mut server = start("--shards 2 --save 3600 1");
        let (mut admin, mut writer) = (server.client(), server.client());
        fill(&mut admin, "ballast", 20_000, 10);
        let writing = std::thread::spawn(move || {
            let replies =
                (0..2_000_000).map(|_| writer.try_send_raw("INCR count\r\n").and_then(|()| writer.try_read()));
            replies.take_while(|reply| matches!(reply, Ok(Value::Integer(_)))).count()
        });
        wait_until("it writes", || admin.run("EXISTS count").integer() == 1);
        admin.run("BGSAVE");
        match command {
            Some(command) => admin.send([command]),
            None => server.signal(Signal::TERM),
        }
        assert!(server.wait_exit().success());
        let acknowledged = writing.join().unwrap() as i64;
        assert!(crate::integer(&restart(&mut server).run("GET count")) >= acknowledged);
    }
}

#[test]
fn a_payload_cannot_unfold_past_the_memory_limit() {
    let server = start("--shards 1 --maxmemory 32mb --maxmemory-policy noeviction");
    // One literal byte, then 400,000 copies of 264 bytes.
    let compressed = [&b"\0x"[..], &b"\xe0\xff\0".repeat(400_000)].concat();
    let lengths = [compressed.len() as u32, 1 + 264 * 400_000].map(|len| [&[0x80][..], &len.to_be_bytes()].concat());
    let mut payload = [&b"\0\xc3"[..], &lengths.concat(), &compressed, b"\x0b\0"].concat();
    payload.extend(crc_fast::checksum(crc_fast::CrcAlgorithm::Crc64Redis, &payload).to_le_bytes());
    assert!(server.client().call([&b"RESTORE"[..], b"bomb", b"0", &payload]).text().starts_with("OOM"));
    assert!(server.peak_rss() < 64 << 20);
}

#[test]
fn a_cache_flushed_in_mid_snapshot_takes_writes_at_once() {
    let server = start("--shards 2 --maxmemory 32mb --maxmemory-policy noeviction");
    let (mut client, value) = (server.client(), "x".repeat(4000));
    let sets = |round| (0..100).map(|index| words(format!("SET {round}:{index} {value}"))).collect::<Vec<_>>();
    assert!((0..100).any(|round| client.pipeline(sets(round)).iter().any(Value::is_error)));
    let keys = client.run("DBSIZE").integer();
    let replies = client.pipeline(["BGSAVE", "FLUSHALL ASYNC"].map(words).into_iter().chain(sets(0)));
    assert!(!replies.iter().any(Value::is_error));
    wait_until("it is saved", || client.info("rdb_bgsave_in_progress") == 0.0);
    assert_eq!(strings_in(&fs::read(dump_path(&server)).unwrap()).len() as i64, keys);
}

#[test]
fn neither_a_monitor_nor_a_pause_holds_back_a_snapshot() {
    for command in ["MONITOR", "CLIENT PAUSE 600000 WRITE"] {
        let mut server = start("--shards 2 --save 1 1");
        let (mut client, mut other) = (server.client(), server.client());
        client.check("SET key value", "+OK");
        other.check(command, "+OK");
        wait_until("the schedule has saved", || dump_path(&server).exists());
        client.send(["SHUTDOWN"]);
        assert!(server.wait_exit().success(), "{command}");
    }
}
