//! What common work costs on several shards, how the cost of a command grows with their number, and from that a model
//! of more cores than there are.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;

use anyhow::{Context, Result};
use bench::catalog::{base_data, base_traffic, full_cache, transaction};
use bench::load::Dialect;
use bench::{Bench, CPU, Cell, Dataset, MB, Metric, Pace, Peers, Running, Setup, Traffic, Variant};

const CORES: [usize; 4] = [2, 8, 32, 64];
const CONNECTIONS_PER_CORE: usize = 10;
/// The model's assumptions, in cache lines that another core wrote last. For a part, one after another: its inbox at
/// both ends, the batch, its steps, its replies, and the count of the batch's parts.
const LINES_PER_PART: f64 = 8.0;
/// For a command on another core: its request, its words, its bytes and its reply, of which four are on their way at once.
const LINES_PER_COMMAND: f64 = 1.0;
/// For a connection's turn: the end of the log, which the loop reads after each of its two system calls.
const LINES_PER_TURN: f64 = 2.0;
/// For a batch, during which no other can be published.
const SERIAL_LINES: f64 = 2.0;

const PARTS: Metric = Metric::context("parts/kcmd", 1);
const LEASES: Metric = Metric::context("leases/kcmd", 1);
const MOVES: Metric = Metric::context("budget moves/kcmd", 1);
const COUNTERS: [(Metric, &str); 3] = [(PARTS, "split_parts"), (LEASES, "shard_leases"), (MOVES, "budget_moves")];

fn main() -> Result<()> {
    Bench::main("scaling", Pace { seconds: 0.5, rounds: 3 }, |bench| {
        common_work(bench)?;
        let (full, evicting) = full_cache(base_data(bench));
        for (name, data, traffic) in [("fits", base_data(bench), base_traffic()), ("full", full, evicting)] {
            for depth in [1, 16] {
                let name = format!("model/{name}/depth-{depth}");
                if bench.selects(&name) {
                    model(
                        bench,
                        &data,
                        &Cell { depth, connections: CONNECTIONS_PER_CORE, ..Cell::new(name, traffic.clone()) },
                    )?;
                }
            }
        }
        Ok(())
    })
}

/// Each case is plain commands with something added, and is compared with the same commands without it.
fn common_work(bench: &Bench) -> Result<()> {
    let data = Dataset::strings(bench.scaled(200_000), 16, 32);
    let with = |setup: Setup| Dataset { setup, ..data.clone() };
    let among = |share, rare| Traffic::mix(&[(share, "GET {key}"), (1, rare)]);
    let (gets, sets) = (|| Traffic::of("GET {key}"), || Traffic::of("SET {key} {value}"));
    let (plain, edits) = (|traffic| Cell::new("", traffic), || Traffic::of("APPEND {key} x; SETBIT {key} 9 1"));
    let (events, expiring) = (Setup::default().with("notify-keyspace-events", "Egx"), Some((1, "PSUBSCRIBE *")));
    let cases = [
        ("info", gets(), data.clone(), plain(among(1000, "INFO")), 0),
        ("dbsize", gets(), data.clone(), plain(among(100, "DBSIZE")), 0),
        ("scan", gets(), data.clone(), plain(among(100, "SCAN 0")), 0),
        ("blocked", sets(), data.clone(), plain(sets()), 100),
        ("events", base_traffic(), with(events), Cell { subscribers: expiring, ..plain(base_traffic()) }, 0),
        ("tracking", gets(), data.clone(), Cell { greeting: Some("CLIENT TRACKING ON"), ..plain(gets()) }, 0),
        ("multi", Traffic::sets_to_gets(1, 1), data.clone(), plain(transaction(6)), 0),
        ("append", edits(), with(Setup::evicting_at(512 * MB)), plain(edits()), 0),
    ];
    for (name, usual, case_data, cell, blocked) in cases {
        let name = format!("common/{name}");
        if bench.selects(&name) {
            let shards = [Variant::sharded(8)];
            let usual = measure(bench, &data, &Cell::new(format!("{name}/plain"), usual), &shards, 0)?;
            let own = measure(bench, &case_data, &Cell { name: name.clone(), ..cell }, &shards, blocked)?;
            bench.figure(&format!("{name} on 8 shards, over plain commands"), own[0].cpu / usual[0].cpu)?;
        }
    }
    Ok(())
}

/// For each command.
#[derive(Clone, Copy)]
struct Cost {
    cpu: f64,
    parts: f64,
}

/// Runs a cell on each variant, beside so many clients that wait for other keys.
fn measure(bench: &Bench, data: &Dataset, cell: &Cell, variants: &[Variant], blocked: usize) -> Result<Vec<Cost>> {
    let mut contenders = bench.contenders(variants, Peers::RedisAndValkey);
    contenders.retain(|contender| contender.is_ours());
    let tape = cell.traffic.record(data, Dialect::Resp, bench.seed());
    let start = |contender| -> Result<Running> {
        let running = bench.start(contender, &data.setup)?;
        data.load(&running)?;
        Ok(running)
    };
    let servers = contenders.iter().map(start).collect::<Result<Vec<_>>>()?;
    let outcome = bench.compare(&cell.name, &contenders, |index| {
        let (running, mut client) = (&servers[index], servers[index].server.client());
        let mut waiters: Vec<_> = (0..blocked).map(|_| running.server.client()).collect();
        waiters.iter_mut().for_each(|waiter| waiter.send("BRPOP a b c d 0".split(' ')));
        running.settle()?;
        client.run("CONFIG RESETSTAT");
        let mut sample = cell.measure(running, &mut cell.connect(running, &tape)?, bench.run_length())?;
        sample.retain(|(metric, _)| *metric == CPU);
        let thousands = client.info("total_commands_processed") / 1e3;
        sample.extend(COUNTERS.map(|(metric, field)| (metric, client.info(field) / thousands)));
        Ok(sample)
    })?;
    let cost = |&variant| Some(Cost { cpu: outcome.ours(variant, CPU)?, parts: outcome.ours(variant, PARTS)? / 1e3 });
    variants.iter().map(cost).collect::<Option<_>>().context("a case failed")
}

/// With a core for each shard and that load on each: throughput as a share of linear.
fn model(bench: &Bench, data: &Dataset, cell: &Cell) -> Result<()> {
    let variants: Vec<_> = [1].into_iter().chain(CORES).map(Variant::sharded).collect();
    let base = measure(bench, data, cell, &variants[..1], 0)?[0].cpu;
    // One connection gives one loop the batches that a core's connections would, without threads that share a core.
    let batch = cell.connections * cell.depth;
    let one_loop = Cell { name: format!("{}/one-loop", cell.name), connections: 1, depth: batch, ..cell.clone() };
    let growth = measure(bench, data, &one_loop, &variants, 0)?;
    let line = line_transfer_nanos(bench)?;
    println!();
    bench.figure("Nanoseconds to move a cache line between cores", line)?;
    for (cores, Cost { cpu, parts }) in CORES.map(|cores| cores as f64).into_iter().zip(&growth[1..]) {
        let remote = (cores - 1.0) / cores * (parts * LINES_PER_PART + LINES_PER_COMMAND);
        let cost = base + cpu - growth[0].cpu + (remote + LINES_PER_TURN / cell.depth as f64) * line;
        let serial = cores * SERIAL_LINES * line / batch as f64;
        bench.figure(&format!("{}, {cores} cores: share of linear throughput", cell.name), base / cost.max(serial))?;
    }
    Ok(())
}

/// Two cores pass a counter back and forth.
fn line_transfer_nanos(bench: &Bench) -> Result<f64> {
    const PASSES: u64 = 1_000_000;
    let counter = AtomicU64::new(0);
    let play = |first: u64| {
        for turn in (first..PASSES).step_by(2) {
            while counter.load(Ordering::Acquire) != turn {}
            counter.store(turn + 1, Ordering::Release);
        }
    };
    std::thread::scope(|scope| {
        bench.on_server_core(|| scope.spawn(|| play(1)))?;
        let start = Instant::now();
        play(0);
        Ok(start.elapsed().as_nanos() as f64 / PASSES as f64)
    })
}
