//! MEMORY CURVE, against real servers of the sizes that it speaks of.

use anyhow::{Result, ensure};
use testkit::{Client, Server};

use crate::workloads::Workload;

const LIMIT: usize = 64 << 20;
const PIPELINE: usize = 32;

/// Reads each key and writes those that are missing, on a new server. Returns its hit ratio and its curve.
fn replay(workload: &Workload, binary: &str, policy: &str, limit: usize) -> Result<(f64, Vec<(usize, f64)>)> {
    let flags = ["--shards", "2", "--maxmemory-policy", policy, "--maxmemory", &limit.to_string()];
    let server = Server::start(binary, flags);
    let mut client = server.client();
    // Values are scaled so that the limit is the workload's third size.
    let size_of = |key: u32| workload.sizes[key as usize] * LIMIT / workload.capacities[2];
    let value = vec![b'v'; (0..workload.sizes.len() as u32).map(size_of).max().unwrap_or(0)];
    let (warm_up, measured) = workload.accesses.split_at(workload.accesses.len() / 2);
    let mut hits = 0;
    for accesses in [warm_up, measured] {
        client.check("CONFIG RESETSTAT", "+OK");
        hits = accesses.chunks(PIPELINE).map(|batch| hits_in(batch, &mut client, |key| &value[..size_of(key)])).sum();
    }
    let curve = client.run("MEMORY CURVE");
    ensure!(!curve.is_error() || limit != LIMIT, "{}: {curve}", workload.name);
    let points = if curve.is_error() { &[] } else { curve.items() };
    let points = points.iter().filter_map(|it| Some((it.items()[0].integer() as usize, it.items()[1].as_number()?)));
    Ok((hits as f64 / measured.len() as f64, points.collect()))
}

fn hits_in<'v>(batch: &[u32], client: &mut Client, value_of: impl Fn(u32) -> &'v [u8]) -> usize {
    let names: Vec<_> = batch.iter().map(|key| format!("{key:010}")).collect();
    let replies = client.pipeline(names.iter().map(|name| ["STRLEN", name]));
    let missing = batch.iter().zip(&names).zip(replies).filter(|(_, reply)| reply.integer() == 0);
    batch.len() - client.pipeline(missing.map(|((&key, name), _)| [b"SET", name.as_bytes(), value_of(key)])).len()
}

pub fn report(workloads: &[Workload], binary: &str, policy: &str) -> Result<()> {
    println!("\n{policy}: the real hit ratio in percent, and the curve's error in points, at 1/4 to 4 times 64 MB");
    for workload in workloads {
        print!("  {:<12}", workload.name);
        let (own_ratio, curve) = replay(workload, binary, policy, LIMIT)?;
        for (limit, told) in curve {
            let truth = if limit == LIMIT { own_ratio } else { replay(workload, binary, policy, limit)?.0 };
            print!("{:8.1} {:+5.1}", 100.0 * truth, 100.0 * (told - truth));
        }
        println!();
    }
    Ok(())
}
