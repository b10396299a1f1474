//! How long saving and loading take, and what a snapshot costs clients that write meanwhile.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use bench::load::Dialect;
use bench::{
    Bench, Cell, Dataset, MB, Metric, Pace, Peers, Running, Sample, Setup, THROUGHPUT, Traffic, Variant, percentile,
};
use testkit::{PATIENCE, Value};

const SAVE: Metric = Metric::lower("save ms", 0);
const CPU: Metric = Metric::lower("CPU ms", 0);
const BETWEEN_POLLS: Duration = Duration::from_millis(50);

fn main() -> Result<()> {
    Bench::main("snapshots", Pace { seconds: 2.0, rounds: 3 }, |bench| {
        let data = Dataset::strings(bench.scaled(5_000_000), 16, 32);
        let large_values = Dataset::strings(bench.scaled(250_000), 16, 2000);
        if bench.selects("save-and-load") {
            let contenders = bench.contenders(&[Variant::TWO_SHARDS, Variant::ONE_SHARD], Peers::RedisAndValkey);
            bench.compare("save-and-load", &contenders, |index| {
                save_and_load(bench, &data, &mut bench.start(&contenders[index], &Setup::default())?)
            })?;
        }
        if bench.selects("cost") {
            let contenders = bench.contenders(&[Variant::ONE_SHARD, Variant::WITHOUT_IO_URING], Peers::RedisAndValkey);
            for (name, data) in [("cost/small-values", &data), ("cost/large-values", &large_values)] {
                let outcome = bench.compare(name, &contenders, |index| {
                    cost(data, &bench.start(&contenders[index], &Setup::default())?)
                })?;
                let [direct, plain] = [Variant::ONE_SHARD, Variant::WITHOUT_IO_URING].map(|it| outcome.ours(it, CPU));
                if let Some((direct, plain)) = direct.zip(plain) {
                    bench.figure("CPU of a save with io_uring, over that without", direct / plain)?;
                }
            }
        }
        let writes = |name, rate| Cell { rate, ..Cell::new(name, Traffic::of("SET {key} {value}")) };
        for cell in [writes("under-writes/full", None), writes("under-writes/50k", Some(50_000))] {
            bench.case(&cell.name, &Setup::default(), |running| under_writes(bench, &data, &cell, running))?;
        }
        Ok(())
    })
}

fn milliseconds_since(start: Instant) -> f64 {
    start.elapsed().as_secs_f64() * 1e3
}

/// Loading counts from the start of the process to its first PONG, with the file in the page cache.
fn save_and_load(bench: &Bench, data: &Dataset, running: &mut Running) -> Result<Sample> {
    data.load(running)?;
    running.settle()?;
    let start = Instant::now();
    ensure!(running.server.client().run("SAVE") == Value::ok(), "SAVE failed");
    let save = milliseconds_since(start);
    let file = running.server.dir().join("dump.rdb");
    let file_bytes = std::io::copy(&mut std::fs::File::open(file)?, &mut std::io::sink())?;

    bench.restart(running)?;
    let start = Instant::now();
    running.server.wait_ready();
    let load = milliseconds_since(start);
    ensure!(running.keys() == data.keys, "keys were lost");
    let file_size = (Metric::context("file MB", 0), file_bytes as f64 / MB as f64);
    Ok(vec![(SAVE, save), (Metric::lower("load ms", 0), load), file_size])
}

/// What one save takes of the CPU, and leaves in the page cache.
fn cost(data: &Dataset, running: &Running) -> Result<Sample> {
    data.load(running)?;
    // ebbcache does not compress.
    running.server.client().run("CONFIG SET rdbcompression no");
    running.settle()?;
    let before = running.cpu_time_at_rest()?;
    ensure!(running.server.client().run("SAVE") == Value::ok(), "SAVE failed");
    let spent = running.cpu_time_at_rest()? - before;
    let cached = testkit::cached_bytes(&running.server.dir().join("dump.rdb"));
    Ok(vec![(CPU, spent.as_secs_f64() * 1e3), (Metric::lower("cached MB", 1), cached as f64 / MB as f64)])
}

/// The same traffic without a snapshot, and then for as long as one takes.
fn under_writes(bench: &Bench, data: &Dataset, cell: &Cell, running: &Running) -> Result<Sample> {
    data.load(running)?;
    running.settle()?;
    let tape = cell.traffic.record(data, Dialect::Resp, bench.seed());
    let (mut driver, mut client) = (cell.connect(running, &tape)?, running.server.client());
    let mut run = |length| match cell.rate {
        Some(rate) => driver.open_loop(rate, length),
        None => driver.closed_loop(cell.depth, length),
    };
    run(bench.run_length() / 5)?;
    let usual_p99 = percentile(&mut run(bench.run_length())?.latencies, 99.0);
    let usual_rss = running.server.whole_rss();

    let (start, mut latencies, mut commands, mut rss) = (Instant::now(), Vec::new(), 0, usual_rss);
    ensure!(!client.run("BGSAVE").is_error(), "BGSAVE failed");
    while client.info("rdb_bgsave_in_progress") != 0.0 {
        ensure!(start.elapsed() < 4 * PATIENCE, "the snapshot does not end");
        let mut tally = run(BETWEEN_POLLS)?;
        latencies.append(&mut tally.latencies);
        commands += tally.commands;
        rss = rss.max(running.server.whole_rss());
    }
    let (save, p99) = (milliseconds_since(start), percentile(&mut latencies, 99.0));
    ensure!(running.server.dir().join("dump.rdb").exists(), "the snapshot failed");
    // The pages that a forked child came to have for itself are not in its parent's RSS.
    let added = (rss - usual_rss) as f64 + client.info("rdb_last_cow_size");
    Ok(vec![
        (Metric::lower("added RSS %", 1), 100.0 * added / usual_rss as f64),
        (Metric::lower("p99 µs", 0), p99),
        (Metric::context("x usual p99", 2), p99 / usual_p99),
        (THROUGHPUT, commands as f64 / save),
        (SAVE, save),
    ])
}
