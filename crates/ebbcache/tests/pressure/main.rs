//! Large values of every type, herds, stalled clients, scripts and snapshots at once, inside a real memory cgroup.
//! `docs/testing.md` says how to run it.

mod clients;

use std::path::PathBuf;
use std::process::Command;
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use clients::Crowd;
use testkit::{Server, wait_until};

const MIB: usize = 1 << 20;

/// A memory cgroup below this process's own, in either version.
struct Group {
    path: PathBuf,
    is_v1: bool,
}

impl Group {
    fn new(name: &str, limit: usize) -> Self {
        let own = fs::read_to_string("/proc/self/cgroup").unwrap();
        let v1 = own.lines().find_map(|line| Some(format!("memory{}", line.split_once(":memory:")?.1)));
        let (is_v1, parent) = (v1.is_some(), v1.unwrap_or_default());
        let path = PathBuf::from(format!("/sys/fs/cgroup/{parent}/ebbcache-{}-{name}", std::process::id()));
        fs::create_dir(&path).expect("the right to make a cgroup");
        fs::write(path.join(if is_v1 { "memory.limit_in_bytes" } else { "memory.max" }), limit.to_string()).unwrap();
        Self { path, is_v1 }
    }

    /// What the kernel could not reclaim.
    fn anonymous(&self) -> usize {
        let (stat, field) =
            (fs::read_to_string(self.path.join("memory.stat")).unwrap(), if self.is_v1 { "rss " } else { "anon " });
        stat.lines().find_map(|line| line.strip_prefix(field)?.parse().ok()).unwrap()
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        wait_until("the cgroup is empty", || fs::remove_dir(&self.path).is_ok());
    }
}

#[test]
#[ignore = "it needs the right to make cgroups"]
fn no_kill_no_lost_job_and_no_reading_client_closed() {
    let variable = |name, default| env::var(name).map_or(default, |text| text.parse().expect(name));
    let (length, seed) = (Duration::from_secs(variable("PRESSURE_SECONDS", 6)), variable("PRESSURE_SEED", 0));
    thread::scope(|scope| {
        for (mib, shards) in [(64, 1), (64, 4), (256, 1), (256, 4)] {
            scope.spawn(move || press(mib, shards, length, seed));
        }
    });
}

fn press(mib: usize, shards: usize, length: Duration, seed: u64) {
    let binary = env::var("EBBCACHE").unwrap_or(env!("CARGO_BIN_EXE_ebbcache").into());
    let group = Group::new(&format!("{mib}-{shards}"), mib * MIB);
    let mut server = Server::spawn(|port, _| {
        let mut command = Command::new("sh");
        command.args(["-c", r#"echo $$ > "$0/cgroup.procs" && exec "$@""#]).arg(&group.path).arg(binary);
        // On a crowded machine a hungry script can take seconds.
        command.args(["--busy-reply-threshold", "0"]);
        // Jobs have no TTL, and so are never evicted.
        command.args(
            format!("--port {port} --bind 127.0.0.1 --shards {shards} --maxmemory-policy volatile-lru").split(' '),
        );
        command
    });
    server.wait_ready();
    let mut client = server.client();
    client.set_timeout(Duration::from_secs(60)).unwrap();
    let limit = client.info("maxmemory") as usize;
    let (tally, peak) = thread::scope(|scope| {
        let (crowd, mut peak) = (scope.spawn(|| Crowd::new(&server, limit, Instant::now() + length).run(seed)), 0);
        while !crowd.is_finished() {
            peak = group.anonymous().max(peak);
            thread::sleep(Duration::from_millis(5));
        }
        (crowd.join().unwrap_or_else(|_| panic!("{mib} MiB, {shards} shards: a peak of {} MiB", peak / MIB)), peak)
    });

    assert!(server.is_running(), "{mib} MiB, {shards} shards: it was killed");
    let [evicted, waits, closed, saves] =
        ["evicted_keys", "memory_waits", "evicted_clients", "rdb_saves"].map(|name| client.info(name));
    println!(
        "{mib} MiB, {shards} shards: a peak of {} MiB; {tally:?}; {evicted} evicted, {waits} waits, \
         {closed} closed, {saves} snapshots",
        peak / MIB
    );
    assert!(closed <= tally.stalled as f64 && evicted > 0.0);
}
