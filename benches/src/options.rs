//! The command line, which is the same for every benchmark.

use anyhow::{Result, anyhow, ensure};
use lexopt::prelude::*;

use crate::{Pace, Program};

const USAGE: &str = "\
Usage: cargo bench --bench NAME -- [FILTER ...] [OPTION ...]

Runs the cases whose names contain any FILTER, or all of them.

  --list           Name the cases and run nothing
  --servers A,B    Only these of ebbcache, redis, valkey, pogocache, memcached
  --seconds S      The length of one timed run
  --rounds N       The number of runs of each case on each server
  --scale X        Multiply the numbers of keys by X
  --seed N         Draw other requests and, in matrix, commands and density, other sizes
  --shards N       Give ebbcache N shards wherever it would have one
  --full           Keep every server's cache full, so that writes evict
  --replica        Attach a replica to every server

$EBBCACHE names a server binary to use instead of building one.";

pub struct Options {
    pub filters: Vec<String>,
    pub list: bool,
    pub programs: Vec<Program>,
    pub pace: Pace,
    pub scale: f64,
    pub seed: u64,
    pub shards: usize,
    pub is_full: bool,
    pub has_replica: bool,
}

impl Options {
    pub fn parse(pace: Pace) -> Result<Self> {
        let (programs, (filters, list, seed, is_full, has_replica)) = (Program::ALL.into(), Default::default());
        let mut options = Self { filters, list, programs, pace, scale: 1.0, seed, shards: 1, is_full, has_replica };
        let mut parser = lexopt::Parser::from_env();
        while let Some(argument) = parser.next()? {
            match argument {
                Value(filter) => options.filters.push(filter.string()?),
                Long("list") => options.list = true,
                Long("servers") => {
                    options.programs = parser.value()?.string()?.split(',').map(program).collect::<Result<_>>()?
                }
                Long("seconds") => options.pace.seconds = parser.value()?.parse()?,
                Long("rounds") => options.pace.rounds = parser.value()?.parse()?,
                Long("scale") => options.scale = parser.value()?.parse()?,
                Long("seed") => options.seed = parser.value()?.parse()?,
                Long("shards") => options.shards = parser.value()?.parse()?,
                Long("full") => options.is_full = true,
                Long("replica") => options.has_replica = true,
                // Cargo passes this to every benchmark.
                Long("bench") => {}
                Long("help") | Short('h') => {
                    println!("{USAGE}");
                    std::process::exit(0);
                }
                _ => return Err(anyhow!("{}\n\n{USAGE}", argument.unexpected())),
            }
        }
        ensure!((0.001..=3600.0).contains(&options.pace.seconds), "--seconds must be from 0.001 to 3600");
        ensure!((0.0001..=100.0).contains(&options.scale), "--scale must be from 0.0001 to 100");
        ensure!(options.pace.rounds > 0, "--rounds must be at least 1");
        ensure!(options.shards > 0, "--shards must be at least 1");
        Ok(options)
    }
}

fn program(name: &str) -> Result<Program> {
    Program::ALL.into_iter().find(|program| program.name() == name).ok_or_else(|| anyhow!("no server is called {name}"))
}
