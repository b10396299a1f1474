//! What common work costs on several shards, how the cost of a command grows with their number, and from that a model
//! of more cores than there are.

use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;

use anyhow::{Context, Result};
use bench::catalog::{base_data, base_traffic, full_cache, full_limit, transaction};
use bench::load::Dialect;
use bench::{Bench, CPU, Cell, Dataset, MB, Metric, Pace, Peers, Running, Setup, Traffic, Variant};

const CORES: [usize; 4] = [2, 8, 32, 64];
const CONNECTIONS_PER_CORE: usize = 10;
/// The model's assumptions are in cache lines that another core wrote last, and that two cores cannot show.
/// For a part: the log's end and the count of its batch's parts, which all cores share. Both are asked for early.
const LINES_PER_PART: f64 = 1.0;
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
        let cases = [("fits", 0, base_data(bench), base_traffic()), ("full", full_limit(&full), full, evicting)];
        for (name, maxmemory, data, traffic) in cases {
            for depth in [1, 16] {
                let name = format!("model/{name}/depth-{depth}");
                if bench.selects(&name) {
                    let cell = Cell { depth, connections: CONNECTIONS_PER_CORE, ..Cell::new(name, traffic.clone()) };
                    model(bench, &data, &cell, maxmemory)?;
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
            bench.figure(&format!("{name} on 8 shards, over plain commands"), own[0] / usual[0])?;
        }
    }
    Ok(())
}

/// Runs a cell on each variant, beside so many clients that wait for other keys. Returns the CPU per command.
fn measure(bench: &Bench, data: &Dataset, cell: &Cell, variants: &[Variant], blocked: usize) -> Result<Vec<f64>> {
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
    variants.iter().map(|&variant| outcome.ours(variant, CPU)).collect::<Option<_>>().context("a case failed")
}

/// With a core for each shard and that load on each: throughput as a share of linear.
fn model(bench: &Bench, data: &Dataset, cell: &Cell, maxmemory: usize) -> Result<()> {
    let base = measure(bench, data, cell, &[Variant::ONE_SHARD], 0)?[0];
    let (program, batch) = (bench.engine_example("loops")?, (cell.connections * cell.depth) as f64);
    let engine_alone = |shards: usize, threads: usize| -> Result<f64> {
        let mut command = Command::new(&program);
        command.args([shards, threads, cell.connections, cell.depth, data.keys, maxmemory].map(|it| it.to_string()));
        command.arg(bench.run_length().as_secs_f64().to_string()).stderr(Stdio::inherit());
        Ok(String::from_utf8(bench.on_server_cores(threads, || command.output())??.stdout)?.trim().parse()?)
    };
    println!();
    for cores in CORES {
        let [alone, split, apart, line] = bench.medians(|| {
            Ok([engine_alone(1, 1)?, engine_alone(cores, 1)?, engine_alone(cores, 2)?, line_transfer_nanos(bench)?])
        })?;
        let (name, cores) = (format!("{}, {cores} cores", cell.name), cores as f64);
        let parts = cores * (1.0 - (1.0 - 1.0 / cores).powf(batch)) / batch;
        // On two cores half of the parts cross over. With a core for each shard, all but one would.
        let crossing = (apart - split).max(0.0) * 2.0 * (cores - 1.0) / cores;
        let cost = base + (split - alone) + crossing + parts * LINES_PER_PART * line;
        let serial = cores * SERIAL_LINES * line / batch;
        bench.figure(&format!("{name}: ns to move a cache line"), line)?;
        bench.figure(&format!("{name}: parts per command"), parts)?;
        bench.figure(&format!("{name}: ns per command for splitting"), split - alone)?;
        bench.figure(&format!("{name}: ns per command for crossing between cores"), crossing)?;
        bench.figure(&format!("{name}: share of linear throughput"), base / cost.max(serial))?;
    }
    Ok(())
}

/// Two cores pass a counter back and forth.
fn line_transfer_nanos(bench: &Bench) -> Result<f64> {
    const PASSES: u64 = 100_000;
    let counter = AtomicU64::new(0);
    let play = |first: u64| {
        for turn in (first..PASSES).step_by(2) {
            while counter.load(Ordering::Acquire) != turn {}
            counter.store(turn + 1, Ordering::Release);
        }
    };
    std::thread::scope(|scope| {
        bench.on_server_cores(1, || scope.spawn(|| play(1)))?;
        let start = Instant::now();
        play(0);
        Ok(start.elapsed().as_nanos() as f64 / PASSES as f64)
    })
}
