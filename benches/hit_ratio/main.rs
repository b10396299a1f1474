//! Misses of each eviction policy, as a multiple of exact LRU's in a cache of the same size.

mod curve;
mod replay;
mod workloads;

use std::path::PathBuf;

use anyhow::{Result, anyhow, ensure};
use lexopt::prelude::*;
use store::Policy;
use workloads::Workload;

const USAGE: &str = "\
Usage: cargo bench --bench hit-ratio -- [FILTER ...] [OPTION ...]

Replays the workloads whose names contain any FILTER, or all of them.

  --traces DIR      Replay the *.trace and *.trace.xz files in DIR instead of the synthetic workloads.
                    Each holds a big-endian 32-bit key for every access
  --accesses N      Stop each trace after N accesses (900000)
  --policy NAME     Only this of adaptive, lru, lfu, random; may be repeated
  --server BINARY   Also replay on this server, such as redis-server, under lru and lfu; may be repeated
  --curve BINARY    Instead, compare MEMORY CURVE of this ebbcache with real servers of each size
  --seed N          Other hashes, samples and synthetic accesses";

const POLICIES: [(&str, Policy); 4] = [
    ("adaptive", Policy::AllKeysAdaptive),
    ("lru", Policy::AllKeysLru),
    ("lfu", Policy::AllKeysLfu),
    ("random", Policy::AllKeysRandom),
];

#[derive(Default)]
struct Options {
    filters: Vec<String>,
    traces: Option<PathBuf>,
    accesses: usize,
    policies: Vec<(&'static str, Policy)>,
    servers: Vec<String>,
    curve: Option<String>,
    seed: u64,
}

impl Options {
    fn parse() -> Result<Self> {
        let mut options = Self { accesses: 900_000, ..Self::default() };
        let mut parser = lexopt::Parser::from_env();
        while let Some(argument) = parser.next()? {
            match argument {
                Value(filter) => options.filters.push(filter.string()?),
                Long("traces") => options.traces = Some(parser.value()?.into()),
                Long("accesses") => options.accesses = parser.value()?.parse()?,
                Long("policy") => {
                    let name = parser.value()?.string()?;
                    let policy = POLICIES.into_iter().find(|policy| policy.0 == name);
                    options.policies.push(policy.ok_or_else(|| anyhow!("no policy is called {name}"))?);
                }
                Long("server") => options.servers.push(parser.value()?.string()?),
                Long("curve") => options.curve = Some(parser.value()?.string()?),
                Long("seed") => options.seed = parser.value()?.parse()?,
                // Cargo passes this to every benchmark.
                Long("bench") => {}
                Long("help") | Short('h') => {
                    println!("{USAGE}");
                    std::process::exit(0);
                }
                _ => return Err(anyhow!("{}\n\n{USAGE}", argument.unexpected())),
            }
        }
        ensure!(options.accesses > 0, "--accesses must be at least 1");
        if options.policies.is_empty() {
            options.policies = POLICIES.into();
        }
        Ok(options)
    }
}

fn main() -> Result<()> {
    let options = Options::parse()?;
    let mut workloads = match &options.traces {
        Some(directory) => workloads::traces(directory, options.accesses)?,
        None => workloads::synthetic(options.seed)?,
    };
    if !options.filters.is_empty() {
        workloads.retain(|workload| options.filters.iter().any(|filter| workload.name.contains(filter)));
    }
    ensure!(!workloads.is_empty(), "no workload matches");

    if let Some(binary) = &options.curve {
        return options
            .policies
            .iter()
            .try_for_each(|it| curve::report(&workloads, binary, &format!("allkeys-{}", it.0)));
    }

    println!("Misses as a multiple of exact LRU's, from the smallest cache to the largest.");
    for &(name, policy) in &options.policies {
        report(&format!("allkeys-{name}"), workloads.iter(), |workload, capacity| {
            Ok((replay::on_store(workload, capacity, policy, options.seed), capacity))
        })?;
    }
    for binary in &options.servers {
        for policy in ["allkeys-lru", "allkeys-lfu"] {
            let of_one_size = workloads.iter().filter(|workload| workload.sizes.windows(2).all(|two| two[0] == two[1]));
            report(&format!("{binary} {policy}"), of_one_size, |workload, capacity| {
                replay::on_server(workload, capacity, binary, policy)
            })?;
        }
    }
    Ok(())
}

/// `replay` returns the misses, and the capacity that the cache really had.
fn report<'a>(
    title: &str,
    workloads: impl Iterator<Item = &'a Workload>,
    replay: impl Fn(&Workload, usize) -> Result<(usize, usize)>,
) -> Result<()> {
    println!("\n{title}");
    let mut ratios = Vec::new();
    for workload in workloads {
        print!("  {:<16}", workload.name);
        for &capacity in &workload.capacities {
            let (misses, capacity) = replay(workload, capacity)?;
            let ratio = misses as f64 / replay::exact_lru(workload, capacity) as f64;
            print!("{ratio:7.3}");
            ratios.push(ratio);
        }
        println!();
    }
    let mean = ratios.iter().sum::<f64>() / ratios.len() as f64;
    println!("  mean {mean:.3}, worst {:.3}", ratios.into_iter().fold(0.0, f64::max));
    Ok(())
}
