//! GET and SET on one core, what a second shard costs, and what doing nothing costs.

use anyhow::Result;
use bench::catalog::{base_data, base_traffic};
use bench::{Bench, CPU, Cell, Dataset, Metric, Outcome, Pace, Peers, Setup, THROUGHPUT, Variant};

/// Both get the same two cores, so that only the number of shards differs.
const EVERY_VARIANT: &[Variant] = &[Variant::ONE_SHARD.on_two_cores(), Variant::TWO_SHARDS];

fn main() -> Result<()> {
    Bench::main("speed", Pace { seconds: 0.5, rounds: 5 }, |bench| {
        let base = |name: &str| Cell::new(name, base_traffic());
        let ours = &[Variant::ONE_SHARD];
        let depths = [1, 16, 64].map(|depth| Cell { depth, ours, ..base(&format!("depth/{depth}")) });
        let shards = [
            Cell { ours: EVERY_VARIANT, ..base("shards/pipelined") },
            Cell { ours: EVERY_VARIANT, connections: 1, depth: 1, ..base("shards/lone-client") },
        ];
        let outcomes = bench.cells(&base_data(bench), depths.into_iter().chain(shards))?;
        idle(bench)?;
        for (cell, outcome) in outcomes.iter().filter(|(cell, _)| cell.ours == EVERY_VARIANT) {
            let (what, metric) = if cell.depth > 1 { ("CPU per command", CPU) } else { ("Lone client", THROUGHPUT) };
            second_shard(bench, what, outcome, metric)?;
        }
        bench.chart_depths(&outcomes)
    })
}

fn second_shard(bench: &Bench, what: &str, outcome: &Outcome, metric: Metric) -> Result<()> {
    println!();
    if let Some((one, two)) = outcome.ours(EVERY_VARIANT[0], metric).zip(outcome.ours(EVERY_VARIANT[1], metric)) {
        bench.figure(&format!("{what}, two shards over one"), two / one)?;
    }
    Ok(())
}

/// A server with keys that are far from due, and a client that says nothing.
fn idle(bench: &Bench) -> Result<()> {
    if !bench.selects("idle") {
        return Ok(());
    }
    let contenders = bench.contenders(EVERY_VARIANT, Peers::RedisAndValkey);
    let data = Dataset::strings(bench.scaled(10_000), 16, 32).with_options("EX 3600");
    let outcome = bench.compare("idle", &contenders, |index| {
        let running = bench.start(&contenders[index], &Setup::default())?;
        data.load(&running)?;
        let _silent = running.server.client();
        running.settle()?;
        Ok(vec![(Metric::lower("% of a core", 3), 100.0 * running.core_share(bench.run_length())?)])
    });
    outcome.map(drop)
}
