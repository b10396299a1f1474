//! What every type costs in resident memory, from 1 to 1,000 elements of 8 bytes to 4 kB.

use anyhow::Result;
use bench::{Bench, Cell, Dataset, Dice, MB, Metric, Pace, Peers, Traffic, Variant};

const PER_KEY: Metric = Metric::lower("B/key", 0);

/// Names, and the commands that add an element of the wanted size.
const TYPES: [(&str, &str); 6] = [
    ("string", "SET {key} {value}"),
    ("hash", "HSET {key} {member} {value}"),
    ("list", "RPUSH {key} {value}"),
    ("set", "SADD {key} {long-member}"),
    ("zset", "ZADD {key} {any-n} {long-member}"),
    ("stream", "XADD {key} {id} field {value}"),
];
const COUNTS: [usize; 6] = [1, 4, 16, 60, 250, 1000];
const SIZES: [usize; 7] = [8, 24, 60, 100, 300, 1000, 4000];

fn main() -> Result<()> {
    Bench::main("density", Pace { seconds: 1.0, rounds: 1 }, |bench| {
        let (mut dice, mut outcomes) = (Dice::new(bench), Vec::new());
        let contenders = bench.contenders(&[Variant::ONE_SHARD], Peers::RedisAndValkey);
        for (kind, add) in TYPES {
            let counts = if kind == "string" { &COUNTS[..1] } else { &COUNTS };
            for (&count, size) in counts.iter().flat_map(|count| SIZES.map(|size| (count, size))) {
                let elements = if count == 1 { 1 } else { dice.near(count).min(1000) };
                let value_size = dice.near(size).clamp(8, 4096);
                let cell = Cell::new(format!("{kind}/{elements}x{value_size}"), Traffic::of(add));
                if bench.selects(&cell.name) {
                    // Enough for a server's fixed costs not to show.
                    let keys = bench.scaled(48 * MB).div_ceil(100 + elements * (value_size + 8));
                    let data = Dataset { elements, add: add.into(), ..Dataset::strings(keys, 16, value_size) };
                    let outcome = bench.compare(&cell.name, &contenders, |index| {
                        let growth = data.resident_growth(&bench.start(&contenders[index], &data.setup)?)?;
                        Ok(vec![(PER_KEY, growth / keys as f64)])
                    })?;
                    outcomes.push((Cell { depth: 1, ..cell }, outcome));
                }
            }
        }
        bench.summarize(&outcomes)
    })
}
