//! Tests of the running server, over sockets. They share one binary, which keeps the build short.

mod access;
mod blocking;
mod cluster;
mod collections;
mod density;
mod doctor;
mod expiry;
mod fairness;
mod faults;
mod functions;
mod insight;
mod lifecycle;
mod limits;
mod memory;
mod migrate;
mod monitoring;
mod ordering;
mod replication;
mod scripts;
mod service;
mod snapshots;
mod socket_memory;
mod streams;
mod tls;
mod tracking;
mod transcripts;

use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};
use testkit::Server;

const BINARY: &str = env!("CARGO_BIN_EXE_ebbcache");
/// A script that counts its runs in its key, and keeps that key's shard for so many seconds.
const HOLD_SHARD: &str =
    "redis.call('INCR', KEYS[1]) local start = os.clock() while os.clock() - start < tonumber(ARGV[1]) do end";

/// Starts ebbcache with flags written as on a command line.
fn start(flags: &str) -> Server {
    Server::start(BINARY, flags.split_whitespace())
}

/// Runs `spawn` on a thread whose children meet `action` when they make one of these system calls.
fn confined<T: Send>(calls: &[i64], action: SeccompAction, spawn: impl FnOnce() -> T + Send) -> T {
    let rules = calls.iter().map(|&call| (call, Vec::new())).collect();
    let filter = SeccompFilter::new(rules, SeccompAction::Allow, action, std::env::consts::ARCH.try_into().unwrap());
    let program = BpfProgram::try_from(filter.unwrap()).unwrap();
    let confined = || {
        seccompiler::apply_filter(&program).unwrap();
        spawn()
    };
    std::thread::scope(|scope| scope.spawn(confined).join().unwrap())
}

fn words(line: impl AsRef<str>) -> Vec<String> {
    line.as_ref().split(' ').map(String::from).collect()
}

/// An integer reply, or a string that holds one. A missing key counts as 0.
fn integer(reply: &testkit::Value) -> i64 {
    if reply.is_null() { 0 } else { reply.as_number().unwrap_or_else(|| panic!("{reply} is no number")) as i64 }
}

/// Sets the keys `prefix:0` and on to values of `size` bytes.
#[track_caller]
fn fill(client: &mut testkit::Client, prefix: &str, count: usize, size: usize) {
    let (value, per_pipeline) = ("x".repeat(size), ((1 << 20) / (size + 50)).max(1));
    for first in (0..count).step_by(per_pipeline) {
        let keys: Vec<_> = (first..count.min(first + per_pipeline)).map(|index| format!("{prefix}:{index}")).collect();
        for reply in client.pipeline(keys.iter().map(|key| ["SET", key, &value])) {
            assert_eq!(reply, testkit::Value::ok());
        }
    }
}
