//! The wide view: from one base cell, each axis is varied on its own.

use anyhow::Result;
use bench::catalog::{COLLECTIONS, STRING, full_cache, mget, rate_limiter, transaction};
use bench::{Bench, Cell, Dataset, Dice, MB, Outcome, Pace, Popularity, Setup, Traffic, Transport, Variant};

fn main() -> Result<()> {
    Bench::main("matrix", Pace { seconds: 0.3, rounds: 3 }, |bench| {
        let mut matrix = Matrix::new(bench);
        matrix.clients()?;
        matrix.sizes()?;
        matrix.pressure()?;
        matrix.messages()?;
        matrix.families()?;
        bench.summarize(&matrix.outcomes)?;
        bench.chart_depths(&matrix.outcomes)
    })
}

struct Matrix<'a> {
    bench: &'a Bench,
    dice: Dice,
    data: Dataset,
    traffic: Traffic,
    outcomes: Vec<(Cell, Outcome)>,
}

impl<'a> Matrix<'a> {
    fn new(bench: &'a Bench) -> Self {
        let mut dice = Dice::new(bench);
        let data = Dataset::strings(bench.scaled(dice.near(1_000_000)), 12 + dice.near(4), dice.near(32));
        let gets = dice.near(10) as u32;
        println!("The base: {} keys of {} + {} bytes, 1 SET to {gets} GET", data.keys, data.key_size, data.value_size);
        Self { bench, dice, data, traffic: Traffic::sets_to_gets(1, gets), outcomes: Vec::new() }
    }

    fn base(&self, name: impl Into<String>) -> Cell {
        Cell::new(name, self.traffic.clone())
    }

    fn run(&mut self, data: Dataset, cells: impl IntoIterator<Item = Cell>) -> Result<()> {
        self.outcomes.extend(self.bench.cells(&data, cells)?);
        Ok(())
    }

    /// All that leaves the data as it is.
    fn clients(&mut self) -> Result<()> {
        let mut cells = Vec::new();
        for depth in [1, self.dice.near(4), 16, 64] {
            cells.push(Cell { depth, ..self.base(format!("depth/{depth}")) });
        }
        for connections in [1, self.dice.near(8), self.dice.near(500), self.dice.below(5000)] {
            cells.push(Cell { connections, ..self.base(format!("connections/{connections}")) });
        }
        cells.push(Cell { connections: 1, depth: 1, ..self.base("connections/1/unpipelined") });
        for rate in [self.dice.near(20_000), self.dice.below(80_000)] {
            cells.push(Cell { rate: Some(rate), ..self.base(format!("rate/{rate}")) });
        }
        let exponent = 0.49 + self.dice.near(50) as f64 / 100.0;
        let (sets, keys, commands) = (self.dice.near(10) as u32, self.dice.near(20), self.dice.near(10));
        cells.extend([
            Cell { greeting: Some("HELLO 3"), ..self.base("protocol/resp3") },
            Cell { transport: Transport::Unix, ..self.base("transport/unix") },
            Cell { transport: Transport::Tls, ..self.base("transport/tls") },
            Cell { ours: &[Variant::TWO_SHARDS], ..self.base("shards/2") },
            Cell::new(format!("popularity/zipf-{exponent:.2}"), self.traffic.clone().over(Popularity::Zipf(exponent))),
            Cell::new("popularity/one-key", self.traffic.clone().over(Popularity::OneKey)),
            Cell::new("mix/get", Traffic::of("GET {key}")),
            Cell::new("mix/set", Traffic::of("SET {key} {value}")),
            Cell::new(format!("mix/{sets}-set-10-get"), Traffic::sets_to_gets(sets, 10)),
            Cell::new("mix/miss", Traffic::of("GET {key}").over(Popularity::Fresh).with_misses()),
            Cell::new(format!("multi-key/mget-{keys}"), mget(keys)),
            Cell::new(format!("multi-key/multi-{commands}"), transaction(commands)),
        ]);
        self.run(self.data.clone(), cells)
    }

    fn sizes(&mut self) -> Result<()> {
        for usual in [8, 256, 4096, 65_536, MB] {
            let value_size = self.dice.near(usual).min(MB);
            let keys = self.data.keys.min(self.bench.scaled(256 * MB / value_size));
            self.run(Dataset { keys, value_size, ..self.data.clone() }, [self.base(format!("value/{value_size}"))])?;
        }
        for usual in [20_000, 150_000, 900_000] {
            let value_size = self.dice.near(usual).clamp(20_000, MB);
            let uses = [
                ("read", "GET {key}"),
                ("overwrite", "SET {key} {value}"),
                ("write+delete", "SET {spare} {value}; DEL {spare}"),
            ];
            let cells = uses.map(|(name, template)| Cell {
                depth: 2,
                ..Cell::new(format!("large/{value_size}/{name}"), Traffic::of(template))
            });
            self.run(
                Dataset { keys: self.bench.scaled(128 * MB / value_size), value_size, ..self.data.clone() },
                cells,
            )?;
        }
        for keys in [self.dice.near(10_000), self.dice.near(100_000), self.dice.below(10_000_000)] {
            let keys = self.bench.scaled(keys);
            self.run(Dataset { keys, ..self.data.clone() }, [self.base(format!("keys/{keys}"))])?;
        }
        Ok(())
    }

    /// Keys that expire, and keys that are evicted.
    fn pressure(&mut self) -> Result<()> {
        let churn = Traffic::mix(&[(1, "SET {key} {value} PX {ttl}"), (1, "GET {key}")]).with_misses();
        let lasting = Traffic::mix(&[(1, "SET {key} {value} EX 3600"), (10, "GET {key}")]);
        let cells = [Cell::new("ttl/lasting", lasting), Cell::new("ttl/churn", churn)];
        self.run(self.data.clone().with_options("EX 3600"), cells)?;

        let (data, fresh_keys) = full_cache(self.data.clone());
        let mixed = Traffic::sets_to_gets(1, 3).over(Popularity::Zipf(0.9)).with_misses();
        self.run(data, [Cell::new("limit/mixed", mixed), Cell::new("limit/set", fresh_keys)])
    }

    fn messages(&mut self) -> Result<()> {
        let data = Dataset { keys: self.bench.scaled(100_000), ..self.data.clone() };
        let fan_out = [1, self.dice.near(50)].map(|count| Cell {
            subscribers: Some((count, "SUBSCRIBE news")),
            ..Cell::new(format!("pubsub/{count}-subscribers"), Traffic::of("PUBLISH news {value}"))
        });
        self.run(data.clone(), fan_out)?;

        let subscribers = Some((1, "PSUBSCRIBE __keyevent@0__:*"));
        let events = Cell { subscribers, ..Cell::new("pubsub/keyspace-events", Traffic::of("SET {key} {value}")) };
        self.run(Dataset { setup: Setup::default().with("notify-keyspace-events", "EA"), ..data }, [events])
    }

    fn families(&mut self) -> Result<()> {
        self.run(STRING.data(self.data.keys, 1), STRING.cells(1))?;
        for family in COLLECTIONS {
            let elements = self.dice.near(100);
            self.run(family.data(self.bench.scaled(2000), elements), family.cells(elements))?;
        }
        let (data, traffic) = rate_limiter(self.bench.scaled(self.dice.near(100_000)));
        self.run(data, [Cell::new("script/rate-limiter", traffic)])
    }
}
