//! What applications add to plain commands: scripts and TLS.

use anyhow::Result;
use bench::catalog::{base_data, base_traffic, rate_limiter};
use bench::{Bench, Cell, Pace, Transport, Variant};

fn main() -> Result<()> {
    Bench::main("applications", Pace { seconds: 0.5, rounds: 5 }, |bench| {
        let (data, traffic) = rate_limiter(bench.scaled(100_000));
        let ours = &[Variant::ONE_SHARD, Variant::TWO_SHARDS];
        let limiter = |depth| Cell { depth, ours, ..Cell::new(format!("rate-limiter/depth-{depth}"), traffic.clone()) };
        bench.cells(&data, [1, 16].map(limiter))?;

        let (transport, ours) = (Transport::Tls, &[Variant::ONE_SHARD]);
        let tls = |depth| Cell { depth, transport, ours, ..Cell::new(format!("tls/depth-{depth}"), base_traffic()) };
        bench.cells(&base_data(bench), [1, 16].map(tls)).map(drop)
    })
}
