//! The real engine in a virtual world: no sockets, no threads, no clock, and all chance from one seed.
//!
//! The engine reports what a simulator needs only when it is built with debug assertions.
#![cfg(debug_assertions)]

mod allocation;
mod client;
mod invariants;
mod lockstep;
mod ownership;
mod replay;
mod replicas;
mod scheduler;
mod timing;
mod workload;
mod world;

use std::{env, thread};

use scheduler::{Coverage, simulate};
use world::Fault;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Promise {
    /// Replies are those of a single-threaded run.
    Serializable,
    /// That run keeps each connection's order, and the order of requests that did not overlap.
    Strict,
    Responsive,
    NoExpiredValue,
    ElementsDeliveredOnce,
    MessagesDeliveredOnce,
    OneOrderOfMessages,
    NoStaleCopy,
    SnapshotIsOneInstant,
    AccountsReturnToZero,
    /// Every state that a replica shows is one that a primary has passed through.
    ReplicaShowsPastState,
    ReplicasConverge,
}

type Checked<T = ()> = Result<T, (Promise, String)>;

macro_rules! ensure {
    ($holds:expr, $promise:ident, $($detail:tt)+) => {
        let holds: bool = $holds;
        if !holds {
            return Err(($crate::Promise::$promise, format!($($detail)+)));
        }
    };
}
use ensure;

/// On a thread of its own, since script interpreters belong to threads and would carry state from seed to seed.
fn run(seed: u64, fault: Option<Fault>) -> Checked<Coverage> {
    let outcome = thread::spawn(move || simulate(seed, fault)).join();
    outcome.unwrap_or_else(|_| panic!("seed {seed} panicked\n{}", how_to_replay(seed)))
}

fn how_to_replay(seed: u64) -> String {
    format!("SIMULATION_SEED={seed} SIMULATION_SEEDS=1 cargo test -p ebbcache-engine --test simulation every_promise")
}

#[test]
fn every_promise_holds() {
    let variable = |name, default| env::var(name).map_or(default, |text| text.parse().expect(name));
    let (first, count) = (variable("SIMULATION_SEED", 0), variable("SIMULATION_SEEDS", 100));
    let (mut total, mut failures) = (Coverage::default(), 0);
    for seed in first..first + count {
        match run(seed, None) {
            Ok(coverage) => coverage.into_iter().for_each(|(name, count)| *total.entry(name).or_default() += count),
            Err((promise, detail)) => {
                println!("seed {seed} breaks {promise:?}: {detail:.2000}\n{}", how_to_replay(seed));
                failures += 1;
            }
        }
    }
    println!("{count} seeds: {total:?}");
    assert_eq!(failures, 0);
    assert!(count < 100 || total.values().all(|&count| count > 0), "something never happened: {total:?}");
}

#[test]
fn a_seed_repeats_its_run() {
    (0..5).for_each(|seed| assert_eq!(run(seed, None), run(seed, None)));
}

#[test]
fn planted_faults_are_caught() {
    for (fault, promise) in [
        (Fault::SwappedReplies, Promise::Serializable),
        (Fault::RunsAheadOfItsTurn, Promise::Strict),
        (Fault::LostWakeUp, Promise::Responsive),
        (Fault::SlowClock, Promise::NoExpiredValue),
        (Fault::BlindToHangUps, Promise::ElementsDeliveredOnce),
        (Fault::LostMessage, Promise::MessagesDeliveredOnce),
        (Fault::LostInvalidation, Promise::NoStaleCopy),
        (Fault::LostChunk, Promise::SnapshotIsOneInstant),
        (Fault::UnreportedHangUp, Promise::AccountsReturnToZero),
    ] {
        let is_caught = |seed| run(seed, Some(fault)).is_err_and(|(broken, _)| broken == promise);
        let seed = (0..500).find(|&seed| is_caught(seed)).unwrap_or_else(|| panic!("{fault:?} was not caught"));
        println!("{fault:?} is caught by seed {seed}");
    }
}
