//! Tests a server from outside: a blocking [`Client`], a [`Server`] guard, and [transcripts](transcript).
//!
//! These are test helpers, so most of them panic with a useful message instead of returning an error.

mod client;
pub mod cluster;
pub mod generator;
pub mod replication;
mod server;
pub mod transcript;
mod value;

use std::time::{Duration, Instant};

pub use client::{Client, encode, take_reply};
pub use resp::Protocol;
pub use rustix::process::Signal;
pub use server::{Port, Server};
pub use value::Value;

/// How long anything may take before a test calls it stuck. Generous, because test machines are busy.
pub const PATIENCE: Duration = Duration::from_secs(30);

/// Polls `condition` until it holds, and panics with `what` if it never does.
#[track_caller]
pub fn wait_until(what: &str, condition: impl FnMut() -> bool) {
    assert!(holds_within(PATIENCE, condition), "timed out waiting until {what}");
}

/// Polls `condition` until it holds or `limit` has passed.
pub fn holds_within(limit: Duration, mut condition: impl FnMut() -> bool) -> bool {
    let start = Instant::now();
    while !condition() {
        if start.elapsed() > limit {
            return false;
        }
        std::thread::sleep(Duration::from_millis(2));
    }
    true
}

/// How much of a file is in the page cache. It needs util-linux's `fincore`.
pub fn cached_bytes(file: &std::path::Path) -> u64 {
    let mut fincore = std::process::Command::new("fincore");
    let output = fincore.args(["--bytes", "--noheadings", "--output=RES"]).arg(file).output().expect("fincore runs");
    String::from_utf8_lossy(&output.stdout).trim().parse().expect("fincore gives a number")
}
