//! What `top` asks a server each second.

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use redis_protocol::resp2::types::OwnedFrame;

use crate::tools::link::Link;

/// With more clients than this, listing them each second would be a load of its own.
const MOST_CLIENTS_LISTED: f64 = 2000.0;

/// An answer, or why the server gives none: it is loading, it has seen too little, or the user lacks the right.
pub type Answer<T> = Result<T, String>;

/// Named figures and texts.
#[derive(Default)]
pub struct Fields(HashMap<String, String>);

impl Fields {
    pub fn text(&self, name: &str) -> &str {
        self.0.get(name).map_or("", String::as_str)
    }

    pub fn number(&self, name: &str) -> f64 {
        self.text(name).parse().unwrap_or(0.0)
    }

    /// What follows `start` in the names that have it, but for the parts of a field.
    pub fn names_after<'a>(&'a self, start: &'a str) -> impl Iterator<Item = &'a str> {
        self.0.keys().filter_map(move |name| name.strip_prefix(start)).filter(|rest| !rest.contains('.'))
    }

    /// The `keys=1` in the field `shard0` becomes `shard0.keys`.
    pub fn of_info(text: &str) -> Self {
        let mut fields = HashMap::new();
        for (name, value) in text.lines().filter_map(|line| line.split_once(':')) {
            let parts = value.split(',').filter_map(|part| part.split_once('='));
            fields.extend(parts.map(|(part, value)| (format!("{name}.{part}"), value.into())));
            fields.insert(name.into(), value.into());
        }
        Self(fields)
    }

    fn of_client(line: &str) -> Self {
        Self(line.split(' ').filter_map(|it| it.split_once('=')).map(|(name, it)| (name.into(), it.into())).collect())
    }

    fn of_map(map: &OwnedFrame) -> Self {
        Self(pairs(map).map(|(name, value)| (text(name), text(value))).collect())
    }
}

pub struct Sample {
    pub at: Instant,
    pub round_trip: Duration,
    pub info: Fields,
    /// MEMORY STATS.
    pub memory: Fields,
    pub misses: Fields,
    /// The calls of all commands, by the power of two of microseconds that they stayed below.
    pub latencies: BTreeMap<u64, f64>,
    /// Limits, each with its hit ratio.
    pub curve: Answer<Vec<(f64, f64)>>,
    pub prefixes: Answer<Vec<Fields>>,
    pub hot_keys: Answer<Vec<Fields>>,
    pub clients: Answer<Vec<Fields>>,
    pub advice: String,
}

impl Sample {
    pub fn take(link: &mut Link) -> Result<Self> {
        let start = Instant::now();
        _ = link.ask(&["PING"])?;
        let round_trip = start.elapsed();
        let (info, at) = (Fields::of_info(&link.text(&["INFO", "default", "commandstats"])?), Instant::now());
        ensure!(!info.text("ebbcache_version").is_empty(), "the server is not ebbcache");
        let maps = |list: OwnedFrame| items(&list).iter().map(Fields::of_map).collect();
        let point = |point: &OwnedFrame| pairs(point).next().map(|(limit, ratio)| (number(limit), number(ratio)));
        Ok(Self {
            at,
            round_trip,
            memory: link.ask(&["MEMORY", "STATS"])?.map(|it| Fields::of_map(&it)).unwrap_or_default(),
            misses: link.ask(&["MEMORY", "MISSES"])?.map(|it| Fields::of_map(&it)).unwrap_or_default(),
            latencies: link.ask(&["LATENCY", "HISTOGRAM"])?.map(|it| latencies(&it)).unwrap_or_default(),
            curve: link.ask(&["MEMORY", "CURVE"])?.map(|it| items(&it).iter().filter_map(point).collect()),
            prefixes: link.ask(&["MEMORY", "PREFIXES"])?.map(maps),
            hot_keys: link.ask(&["HOTKEYS", "TOP", "32"])?.map(maps).map(without_lukewarm),
            clients: if info.number("connected_clients") > MOST_CLIENTS_LISTED {
                Err("too many to list each second".into())
            } else {
                link.ask(&["CLIENT", "LIST"])?.map(|it| lines(&it).lines().map(Fields::of_client).collect())
            },
            advice: link.ask(&["MEMORY", "DOCTOR"])?.map_or_else(|refusal| refusal, |it| lines(&it)),
            info,
        })
    }

    /// How fast a counter of INFO has risen since an earlier sample, each second.
    pub fn rate(&self, earlier: &Self, name: &str) -> f64 {
        let rise = (self.info.number(name) - earlier.info.number(name)).max(0.0);
        rise / (self.at - earlier.at).as_secs_f64().max(0.001)
    }

    /// The microseconds that 99 of 100 calls since an earlier sample have stayed below.
    pub fn p99(&self, earlier: &Self) -> f64 {
        let new_calls = |(bound, calls): (&u64, &f64)| (*bound, calls - earlier.latencies.get(bound).unwrap_or(&0.0));
        let mut left = 0.99 * self.latencies.iter().map(|it| new_calls(it).1).sum::<f64>();
        let reached = self.latencies.iter().map(new_calls).find(|(_, calls)| {
            left -= calls;
            left < 0.0
        });
        reached.map_or(0.0, |(bound, _)| bound as f64)
    }
}

fn without_lukewarm(mut keys: Vec<Fields>) -> Vec<Fields> {
    keys.retain(|key| key.number("share") >= 0.001);
    keys
}

fn items(frame: &OwnedFrame) -> &[OwnedFrame] {
    if let OwnedFrame::Array(items) = frame { items } else { &[] }
}

fn pairs(frame: &OwnedFrame) -> impl Iterator<Item = (&OwnedFrame, &OwnedFrame)> {
    items(frame).as_chunks().0.iter().map(|[first, second]| (first, second))
}

fn lines(frame: &OwnedFrame) -> String {
    match frame {
        OwnedFrame::SimpleString(bytes) | OwnedFrame::BulkString(bytes) => String::from_utf8_lossy(bytes).into(),
        OwnedFrame::Integer(number) => number.to_string(),
        _ => String::new(),
    }
}

/// A key's name may hold anything, and must not drive the terminal.
fn text(frame: &OwnedFrame) -> String {
    lines(frame).replace(char::is_control, "\u{fffd}")
}

fn number(frame: &OwnedFrame) -> f64 {
    lines(frame).parse().unwrap_or(0.0)
}

fn latencies(histograms: &OwnedFrame) -> BTreeMap<u64, f64> {
    let mut latencies = BTreeMap::new();
    for (_, steps) in pairs(histograms).filter_map(|(_, command)| pairs(command).nth(1)) {
        let mut below = 0.0;
        for (bound, calls) in pairs(steps) {
            *latencies.entry(number(bound) as u64).or_default() += number(calls) - below;
            below = number(calls);
        }
    }
    latencies
}
