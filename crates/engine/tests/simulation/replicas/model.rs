//! The states that a primary passes through. They are worked out from its clients' requests, in the order that the engine
//! reports, and owe nothing to the replication stream.

use std::collections::BTreeMap;

use rand::RngExt;
use rand::seq::IndexedRandom;
use testkit::Value;
use testkit::generator::Command;

use crate::client::Client;
use crate::workload::parse;
use crate::world::{Event, Random, Report};

pub const KEYS: [&str; 8] = ["k0", "k1", "k2", "k3", "k4", "n0", "n1", "n2"];
const BOTH: &str = "redis.call('INCR',KEYS[1])redis.call('INCR',ARGV[1])";

/// `name` is used by no other call.
pub fn draw(random: &mut Random, name: &str, now: i64) -> Vec<Command> {
    let [a, b, c] = [(); 3].map(|()| *KEYS[..5].choose(random).expect("a key"));
    let [m, n] = [(); 2].map(|()| *KEYS[5..].choose(random).expect("a key"));
    let deadline = now + random.random_range(1..30);
    parse(&match random.random_range(0..100) {
        0..10 => format!("SET {a} {name}; SET {b} {name}"),
        10..20 => format!("SET {a} {name} PXAT {deadline}"),
        20..35 => format!("MSET {a} {name} {b} {name} {c} {name}"),
        35..40 => format!("DEL {a} {b}; GET {c}"),
        40..48 => format!("PEXPIREAT {m} {deadline}; INCR {n}"),
        48..53 => format!("PERSIST {a}; PERSIST {m}"),
        53..58 => format!("RENAME {a} {b}"),
        58..64 => format!("COPY {a} {b} REPLACE"),
        64..74 => format!("MULTI; INCR {m}; MSET {a} {name} {b} {name}; INCR {n}; EXEC"),
        74..80 => format!("EVAL {BOTH} 1 {m} {n}"),
        80 if random.random_bool(0.2) => "FLUSHALL".into(),
        _ => format!("SET ballast{} {}", random.random_range(0..200), "x".repeat(random.random_range(1..12_000))),
    })
}

/// A value with its deadline.
type Held = (String, Option<i64>);

#[derive(Clone, Debug, Default)]
pub struct State {
    pub values: BTreeMap<String, Held>,
    /// The primary's time when it moved on.
    pub until: i64,
}

impl State {
    /// Whether MGET of all keys could give this on a server whose time is at most `now`.
    pub fn may_show(&self, reply: &Value, now: i64) -> bool {
        KEYS.iter().zip(reply.items()).all(|(key, shown)| match self.values.get(*key) {
            Some((_, deadline)) if shown.is_null() => deadline.is_some_and(|deadline| deadline <= now.max(self.until)),
            held => held.map(|(value, _)| value.as_bytes()) == shown.as_bytes(),
        })
    }

    fn take(&mut self, key: &str, now: i64) -> Option<Held> {
        self.values.remove(key).filter(|(_, deadline)| deadline.is_none_or(|deadline| deadline >= now))
    }

    fn apply(&mut self, command: &Command, now: i64) {
        let words: Vec<_> = command.words.iter().map(|word| str::from_utf8(word).expect("text")).collect();
        let mut change = |key: &str, change: &dyn Fn(Option<Held>) -> Option<Held>| {
            let (old, is_watched) = (self.take(key, now), KEYS.contains(&key));
            self.values.extend(change(old.clone()).filter(|_| is_watched).map(|new| (key.to_owned(), new)));
            old
        };
        let increment = |old: Option<Held>| {
            let (value, deadline) = old.unwrap_or(("0".into(), None));
            Some(((value.parse::<i64>().expect("a counter") + 1).to_string(), deadline))
        };
        let expiring = |value, time: &str| time.parse().ok().filter(|&time| time > now).map(|time| (value, Some(time)));
        match *words {
            ["SET", key, value, "PXAT", time] => _ = change(key, &|_| expiring(value.into(), time)),
            ["SET" | "MSET", ref pairs @ ..] => {
                pairs.chunks(2).for_each(|pair| _ = change(pair[0], &|_| Some((pair[1].into(), None))))
            }
            ["DEL", ref keys @ ..] => keys.iter().for_each(|key| _ = change(key, &|_| None)),
            ["PEXPIREAT", key, time] => _ = change(key, &|old| expiring(old?.0, time)),
            ["PERSIST", key] => _ = change(key, &|old| Some((old?.0, None))),
            ["INCR", key] => _ = change(key, &increment),
            ["EVAL", _, _, first, second] => [first, second].into_iter().for_each(|key| _ = change(key, &increment)),
            [name @ ("RENAME" | "COPY"), from, to, ..] => {
                let source = change(from, &|old| old.filter(|_| name == "COPY"));
                change(to, &|old| source.clone().or(old));
            }
            ["FLUSHALL"] => self.values.clear(),
            _ => {}
        }
    }
}

/// `first`, and the state after each thing that a primary has reported. Every request has been answered.
pub fn states(first: State, mut reports: Vec<Report>, writers: &[Client]) -> Vec<State> {
    reports.sort_by_key(|report| (report.at.ticket, report.at.rank));
    let mut states = vec![first];
    for Report { event, at, .. } in reports {
        let (last, now) = (states.last_mut().expect("the first"), at.now.0);
        last.until = last.until.max(now);
        let mut state = last.clone();
        match event {
            Event::Lapse { key, .. } => _ = state.values.remove(&*String::from_utf8_lossy(&key)),
            Event::Run { client, request } => {
                let Some(history) = writers.iter().find(|it| it.wire == client).map(|it| &it.history[..=request])
                else {
                    continue;
                };
                let reply = history[request].reply.as_ref().expect("it was answered");
                let queued = history
                    .iter()
                    .rposition(|it| it.command.name() == "MULTI")
                    .filter(|_| history[request].command.name() == "EXEC");
                if !reply.is_error() && reply.as_bytes() != Some(b"QUEUED") {
                    history[queued.unwrap_or(request)..].iter().for_each(|it| state.apply(&it.command, now));
                }
            }
            _ => {}
        }
        states.push(state);
    }
    states
}
