//! The base workload again, sent by `memtier_benchmark` as a check from outside.

use std::process::Command;

use anyhow::{Context, Result, ensure};
use bench::catalog::base_data;
use bench::load::Dialect;
use bench::{Bench, CPU, MB, Metric, Pace, Peers, Running, Sample, Setup, THROUGHPUT, Variant};
use serde_json::Value;

/// memtier does not pad its numbers, so this makes nine keys in ten 16 bytes long.
const KEY_PREFIX: &str = "memtier-k:";

fn main() -> Result<()> {
    Bench::main("memtier", Pace { seconds: 2.0, rounds: 3 }, |bench| {
        let name = |depth: usize| format!("depth/{depth}");
        let depths: Vec<_> = [1, 16, 64].into_iter().filter(|&depth| bench.selects(&name(depth))).collect();
        if depths.is_empty() {
            return Ok(());
        }
        let contenders = bench.contenders(&[Variant::ONE_SHARD], Peers::All);
        let mut servers = Vec::new();
        for contender in &contenders {
            let running = bench.start(contender, &Setup::default())?;
            memtier(bench, &running, "--clients 1 --pipeline 64 --ratio 1:0 --key-pattern P:P --requests allkeys")?;
            servers.push(running);
        }
        for depth in depths {
            bench.compare(&name(depth), &contenders, |index| measure(bench, &servers[index], depth))?;
        }
        Ok(())
    })
}

fn measure(bench: &Bench, running: &Running, depth: usize) -> Result<Sample> {
    let seconds = bench.run_length().as_secs_f64().ceil();
    let options = format!("--clients 50 --pipeline {depth} --ratio 1:10 --distinct-client-seed --test-time {seconds}");
    let before = running.cpu_time()?;
    let totals = memtier(bench, running, &options)?;
    let cpu = running.cpu_time()? - before;
    let total =
        |path: &str| totals.pointer(path).and_then(Value::as_f64).with_context(|| format!("no {path} in {totals}"));
    let microseconds = |name| total(&format!("/Percentile Latencies/{name}")).map(|milliseconds| milliseconds * 1e3);
    Ok(vec![
        (THROUGHPUT, total("/Ops~1sec")? / 1e3),
        (Metric::lower("p50 µs", 0), microseconds("p50.00")?),
        (Metric::lower("p99 µs", 0), microseconds("p99.00")?),
        (Metric::lower("p99.9 µs", 0), microseconds("p99.90")?),
        (CPU, cpu.as_nanos() as f64 / total("/Count")?),
        (Metric::lower("RSS MB", 0), running.server.whole_rss() as f64 / MB as f64),
    ])
}

/// Runs memtier, which inherits the client's core, and returns its totals.
fn memtier(bench: &Bench, running: &Running, options: &str) -> Result<Value> {
    let (data, port, results) = (base_data(bench), running.server.port(), running.server.dir().join("memtier.json"));
    let protocol = if running.contender.program.dialect() == Dialect::Resp { "redis" } else { "memcache_text" };
    let line = format!(
        "--server 127.0.0.1 --port {port} --protocol {protocol} --threads 1 --hide-histogram --data-size {} \
         --key-prefix {KEY_PREFIX} --key-minimum 1 --key-maximum {} {options} --json-out-file",
        data.value_size, data.keys
    );
    let output = Command::new("memtier_benchmark").args(line.split(' ')).arg(&results).output();
    let output = output.context("cannot run memtier_benchmark from PATH")?;
    let log = String::from_utf8_lossy(&output.stderr);
    let error = log.lines().find(|line| line.contains("error response"));
    ensure!(output.status.success() && error.is_none(), "memtier_benchmark: {}", error.unwrap_or(&log));
    let mut results: Value = serde_json::from_slice(&std::fs::read(results)?)?;
    Ok(results["ALL STATS"]["Totals"].take())
}
