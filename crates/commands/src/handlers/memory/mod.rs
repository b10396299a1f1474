//! MEMORY.

mod doctor;
mod insight;

use std::fmt::Write;

use resp::Reply;
use store::{DbStats, UnixMillis, Usage};

use super::prelude::*;
use crate::report::{MemoryReport, Report};
use keyspace::Shard;

declare! { Server:
    /// Reports on memory.
    "memory" -2 [] [] => Data(container);
    /// Returns the bytes that a key and its value take.
    "memory|usage" -3 [READONLY BRIEF] [INSPECT.at(2)] => Data(usage);
    /// Returns where the memory goes, and how many keys are about to expire.
    "memory|stats" 2 [ALL_SHARDS] [] => Data(stats);
    /// Looks for memory problems and says what to do about them.
    "memory|doctor" 2 [ALL_SHARDS] [] => Session(doctor::doctor);
    /// Returns the hit ratio that the cache would have with a quarter to four times its memory.
    "memory|curve" 2 [] [] => Data(insight::curve);
    /// Returns the misses of the last minute, by cause.
    "memory|misses" 2 [] [] => Data(insight::misses);
    /// Returns the keys, bytes and traffic of the largest key prefixes. Other clients are served while it counts.
    "memory|prefixes" -2 [NOSCRIPT NO_MULTI] [] => Session(insight::prefixes);
    /// Returns each shard's pages, tables and heap, as text.
    "memory|malloc-stats" 2 [ALL_SHARDS] [] => Data(malloc_stats);
    /// Has every shard return its free memory to the system.
    "memory|purge" 2 [BRIEF] [] => Data(purge);
    /// Lists the subcommands.
    "memory|help" 2 [LOADING BRIEF] [] => Data(help);
}

/// The fields of the expiry forecast, and how many seconds ahead each looks.
const FORECAST: [(&str, i64); 6] = [
    ("keys.expiring-in.1s", 1),
    ("keys.expiring-in.10s", 10),
    ("keys.expiring-in.1m", 60),
    ("keys.expiring-in.10m", 600),
    ("keys.expiring-in.1h", 3600),
    ("keys.expiring-in.1d", 86_400),
];

/// Every value counts its own memory, so nothing is sampled.
fn usage(cx: &mut Context, mut args: Args) -> Result<()> {
    let key = args.key()?;
    while args.accept("SAMPLES") {
        if args.integer()? < 0 {
            return Err(Error::Syntax);
        }
    }
    args.finish()?;
    // It is neither a hit nor a miss.
    match cx.keys.locate(key) {
        Some((store, at)) => cx.reply.count(store.footprint(at)),
        None => cx.reply.null(),
    }
    Ok(())
}

fn purge(cx: &mut Context, _: Args) -> Result<()> {
    // Each loop does it before it reads another request.
    cx.services().request_purge();
    cx.server.process.forget_memory();
    cx.reply.ok();
    Ok(())
}

fn sum(cx: &Context, figure: impl Fn(&Shard) -> usize) -> usize {
    cx.keys.shards.iter().map(|shard| figure(shard)).sum()
}

fn usage_sum(cx: &Context, figure: impl Fn(Usage) -> usize) -> usize {
    sum(cx, |shard| figure(shard.store.usage()))
}

/// What counts against `maxmemory`.
fn used(cx: &Context) -> usize {
    Report::exact(cx.server, &cx.keys).memory().used
}

/// A figure of every database on every shard, added up.
fn db_sum(cx: &Context, figure: impl Fn(DbStats) -> usize) -> usize {
    sum(cx, |shard| shard.store.databases().map(|db| figure(shard.store.db_stats(db))).sum())
}

/// About how many keys will expire within each number of seconds.
fn expiring_within<const N: usize>(cx: &Context, seconds: [i64; N]) -> [usize; N] {
    let times = seconds.map(|seconds| UnixMillis(cx.now().0 + 1000 * seconds));
    let forecasts = cx.keys.shards.iter().map(|shard| shard.store.expiring_by(times));
    forecasts.fold([0; N], |total, one| std::array::from_fn(|index| total[index] + one[index]))
}

enum Figure {
    Integer(i64),
    Ratio(f64),
}

impl Figure {
    fn count(count: usize) -> Self {
        Self::Integer(count as i64)
    }

    fn excess(of: usize, over: usize) -> Self {
        Self::Integer(of as i64 - over as i64)
    }

    fn ratio(of: usize, to: usize) -> Self {
        Self::Ratio(of as f64 / to.max(1) as f64)
    }

    fn write(&self, reply: &mut Reply) {
        match *self {
            Self::Integer(value) => reply.integer(value),
            Self::Ratio(value) => reply.double(value),
        }
    }
}

fn stats(cx: &mut Context, _: Args) -> Result<()> {
    let MemoryReport {
        replication,
        used,
        peak,
        startup,
        dataset,
        tables,
        clients,
        allocated,
        active,
        anonymous,
        resident,
    } = Report::exact(cx.server, &cx.keys).memory();
    let (keys, net) = (db_sum(cx, |db| db.keys), used.saturating_sub(startup));
    let mut figures = vec![
        ("peak.allocated", Figure::count(peak)),
        ("total.allocated", Figure::count(used)),
        ("startup.allocated", Figure::count(startup)),
        ("replication.backlog", Figure::count(replication.backlog)),
        ("clients.slaves", Figure::count(replication.lag)),
        ("cluster.links", Figure::count(0)),
        ("aof.buffer", Figure::count(0)),
        ("lua.caches", Figure::count(cx.server.scripts.cache.statistics().bytes)),
        ("functions.caches", Figure::count(cx.server.scripts.catalog.statistics().bytes)),
        ("clients.normal", Figure::count(clients)),
        ("overhead.hashtable", Figure::count(tables)),
        ("overhead.total", Figure::excess(used, dataset)),
        ("keys.count", Figure::count(keys)),
        ("keys.bytes-per-key", Figure::count(net.checked_div(keys).unwrap_or(0))),
        ("dataset.bytes", Figure::count(dataset)),
        ("dataset.percentage", Figure::ratio(100 * dataset, net)),
        ("peak.percentage", Figure::ratio(100 * used, peak)),
        ("allocator.allocated", Figure::count(allocated)),
        ("allocator.active", Figure::count(active)),
        ("allocator.resident", Figure::count(anonymous)),
        ("allocator-fragmentation.ratio", Figure::ratio(active, allocated)),
        ("allocator-fragmentation.bytes", Figure::excess(active, allocated)),
        ("allocator-rss.ratio", Figure::ratio(anonymous, active)),
        ("allocator-rss.bytes", Figure::excess(anonymous, active)),
        ("rss-overhead.ratio", Figure::ratio(resident, anonymous)),
        ("rss-overhead.bytes", Figure::excess(resident, anonymous)),
        ("fragmentation", Figure::ratio(resident, used)),
        ("fragmentation.bytes", Figure::excess(resident, used)),
        ("keys.with-ttl", Figure::count(db_sum(cx, |db| db.expiring))),
    ];
    let forecast = expiring_within(cx, FORECAST.map(|(_, seconds)| seconds));
    figures.extend(FORECAST.into_iter().zip(forecast).map(|((name, _), keys)| (name, Figure::count(keys))));
    cx.reply.map(figures.len());
    for (name, figure) in figures {
        cx.reply.bulk(name);
        figure.write(cx.reply);
    }
    Ok(())
}

fn malloc_stats(cx: &mut Context, _: Args) -> Result<()> {
    let mut text = format!("{:>5}{:>14}{:>14}{:>14}{:>14}\n", "shard", "pages", "of which free", "tables", "heap");
    for shard in cx.keys.shards.iter() {
        let Usage { pages, holes, tables, heap } = shard.store.usage();
        let _ = writeln!(text, "{:>5}{pages:>14}{holes:>14}{tables:>14}{heap:>14}", shard.id.0);
    }
    let (services, (overhead, startup)) = (cx.services(), cx.services().budget.overhead());
    let _ = writeln!(text, "\nconnections: {}", services.budget.connections() + services.budget.transient());
    let _ = writeln!(text, "everything else: {overhead} ({startup} at the start)");
    let _ = writeln!(text, "resident: {}", services.host.memory().resident);
    cx.reply.text(text);
    Ok(())
}
