//! What data costs in resident memory, and whether `maxmemory` holds.

use std::thread::sleep;
use std::time::Duration;

use anyhow::{Result, ensure};
use bench::catalog::{HASH, LIST, SET, SORTED_SET, STREAM, base_data, full_cache};
use bench::{Bench, Cell, Dataset, MB, Metric, Pace, Running, Sample, Setup};
use testkit::encode;

const PEAK: Metric = Metric::lower("peak/limit", 2);

/// Numbers of keys, with the sizes of key and value.
const STRINGS: [(usize, usize, usize); 6] = [
    (1_300_000, 16, 32),
    (200_000, 16, 32),
    (2_100_000, 16, 32),
    (1_000_000, 21, 8),
    (700_000, 30, 100),
    (400_000, 45, 500),
];

fn main() -> Result<()> {
    Bench::main("memory", Pace { seconds: 1.0, rounds: 1 }, |bench| {
        strings(bench)?;
        collections(bench)?;
        let limit = bench.scaled(256 * MB).max(32 * MB);
        bench.case("limit/shifting-sizes", &Setup::evicting_at(limit), |running| shifting_sizes(running, limit))?;
        bench.case("limit/deaf-clients", &Setup::evicting_at(limit), |running| deaf_clients(running, limit))?;
        let (data, traffic) = full_cache(base_data(bench));
        bench.cells(&data, [Cell::new("limit/set", traffic)]).map(drop)
    })
}

fn rss(running: &Running) -> (Metric, f64) {
    (Metric::lower("RSS MB", 1), running.server.whole_rss() as f64 / MB as f64)
}

fn strings(bench: &Bench) -> Result<()> {
    for (kind, options) in [("no-ttl", ""), ("ttl", "EX 3600")] {
        for (keys, key_size, value_size) in STRINGS {
            let data = Dataset::strings(bench.scaled(keys), key_size, value_size).with_options(options);
            bench.case(&format!("strings/{}x{key_size}+{value_size}/{kind}", data.keys), &data.setup, |running| {
                let overhead = data.resident_growth(running)? / data.keys as f64 - (key_size + value_size) as f64;
                Ok(vec![(Metric::lower("extra B/key", 1), overhead), rss(running)])
            })?;
        }
    }
    Ok(())
}

fn collections(bench: &Bench) -> Result<()> {
    let million = bench.scaled(1_000_000);
    let small_hashes = Dataset {
        add: "HSET {key} user {value} visits {ttl} theme dark language en plan free".into(),
        ..HASH.data(million, 1)
    };
    let large = [HASH, LIST, SET, SORTED_SET, STREAM].map(|family| (family.name, family.data(1, million)));
    for (name, data) in [("small-hashes", small_hashes)].into_iter().chain(large) {
        bench.case(&format!("collections/{name}"), &data.setup, |running| {
            Ok(vec![(Metric::lower("B each", 1), data.resident_growth(running)? / million as f64), rss(running)])
        })?;
    }
    Ok(())
}

/// Each phase writes more than the cache holds, in values of a new size, so the holes that eviction leaves never fit.
fn shifting_sizes(running: &Running, limit: usize) -> Result<Sample> {
    let mut emptiest = f64::INFINITY;
    for (phase, value_size) in [100, 1000, 250, 10_000, 60_000, 500].into_iter().enumerate() {
        // A new length of key makes the keys new too.
        Dataset::strings(limit * 5 / 4 / (value_size + 16), 16 + phase, value_size).load(running)?;
        emptiest = emptiest.min(running.server.client().info("used_memory"));
    }
    Ok(vec![
        (PEAK, running.server.whole_peak_rss() as f64 / limit as f64),
        (Metric::context("least used %", 0), 100.0 * emptiest / limit as f64),
        (Metric::higher("keys at end", 0), running.keys() as f64),
    ])
}

/// Forty clients ask for eight times the limit between them, and read none of it.
fn deaf_clients(running: &Running, limit: usize) -> Result<Sample> {
    const CLIENTS: usize = 40;
    const VALUE_SIZE: usize = 4000;
    let data = Dataset::strings(limit * 6 / 10 / VALUE_SIZE, 16, VALUE_SIZE);
    data.load(running)?;
    ensure!(running.keys() == data.keys, "the keys did not fit to begin with");
    let mut observer = running.server.client();
    let keys = observer.pipeline(std::iter::repeat_n(["RANDOMKEY"], 8 * limit / CLIENTS / VALUE_SIZE));
    let requests: Vec<u8> = keys.iter().flat_map(|key| encode(["GET", &key.text()])).collect();
    let mut clients: Vec<_> = (0..CLIENTS).map(|_| running.server.client()).collect();
    for client in &mut clients {
        client.set_timeout(Duration::from_millis(100))?;
        // To stop reading from such a client, or to close it, is a fair defence.
        let _ = client.try_send_raw(&requests);
    }
    sleep(Duration::from_secs(1));
    running.settle()?;
    Ok(vec![
        (Metric::higher("keys kept %", 1), 100.0 * running.keys() as f64 / data.keys as f64),
        (PEAK, running.server.whole_peak_rss() as f64 / limit as f64),
    ])
}
