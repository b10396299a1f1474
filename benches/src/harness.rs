//! One run of one benchmark: its options, its servers, and the rounds in which they take turns.

use std::cell::Cell;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::json;

use crate::machine::Machine;
use crate::options::Options;
use crate::report::Report;
use crate::sample::{Row, median};
use crate::servers::build;
use crate::{Contender, Outcome, Peers, Program, Running, Sample, Setup, Variant};

/// How long one timed run lasts, and how often it is repeated. The command line overrides both.
#[derive(Clone, Copy)]
pub struct Pace {
    pub seconds: f64,
    pub rounds: usize,
}

pub struct Bench {
    options: Options,
    machine: Machine,
    installed: Vec<(Program, PathBuf)>,
    /// The path of the result files, without an extension.
    output: PathBuf,
    /// Absent when the cases are only listed.
    report: Option<Report>,
    cases: Cell<usize>,
    failures: Cell<usize>,
}

impl Bench {
    pub fn main(name: &str, pace: Pace, cases: impl FnOnce(&Self) -> Result<()>) -> Result<()> {
        let bench = Self::new(name, Options::parse(pace)?)?;
        cases(&bench)?;
        if !bench.options.list {
            ensure!(bench.cases.get() > 0, "no case matches; --list names them");
            println!("\nResults are in {}", bench.output("jsonl").display());
        }
        ensure!(bench.failures.get() == 0, "ebbcache failed {} times", bench.failures.get());
        Ok(())
    }

    fn new(name: &str, options: Options) -> Result<Self> {
        let executable = std::env::current_exe()?;
        let target_dir = executable.ancestors().nth(3).context("the benchmark is not in Cargo's target directory")?;
        let (mut installed, mut versions) = (Vec::new(), Vec::new());
        for &program in options.programs.iter().filter(|_| !options.list) {
            let is_ours = program == Program::Ebbcache;
            let binary = if is_ours { build(target_dir, &["ebbcache"])? } else { program.executable().into() };
            match version(&binary) {
                Ok(version) => {
                    println!("{version}");
                    versions.push(version);
                    installed.push((program, binary));
                }
                Err(error) if is_ours => return Err(error.context(format!("cannot run {}", binary.display()))),
                Err(_) => println!("{} is not on PATH", binary.display()),
            }
        }
        let (machine, output) = (Machine::claim()?, target_dir.join("bench").join(name));
        let mut report = None;
        if !options.list {
            let Options { pace: Pace { seconds, rounds }, scale, seed, shards, is_full, has_replica, .. } = options;
            let cores = machine.cores();
            println!("{cores} cores. Medians of {rounds}. 2.00x is twice as good as the better of Redis and Valkey.");
            let conditions = json!({
                "versions": versions, "cores": cores, "seconds": seconds, "rounds": rounds, "scale": scale, "seed": seed,
                "shards": shards, "full": is_full, "replica": has_replica,
            });
            std::fs::create_dir_all(target_dir.join("bench"))?;
            report = Some(Report::create(&output.with_extension("jsonl"), conditions)?);
        }
        Ok(Self { options, machine, installed, output, report, cases: Cell::new(0), failures: Cell::new(0) })
    }

    /// Whether the case of this name is to run.
    pub fn selects(&self, name: &str) -> bool {
        let filters = &self.options.filters;
        let matches = filters.is_empty() || filters.iter().any(|filter| name.contains(filter));
        if matches && self.options.list {
            println!("{name}");
        }
        matches && !self.options.list
    }

    pub fn run_length(&self) -> Duration {
        Duration::from_secs_f64(self.options.pace.seconds)
    }

    pub fn scaled(&self, count: usize) -> usize {
        (count as f64 * self.options.scale).ceil() as usize
    }

    pub fn seed(&self) -> u64 {
        self.options.seed
    }

    pub fn output(&self, extension: &str) -> PathBuf {
        self.output.with_extension(extension)
    }

    /// These variants of ebbcache, and those of `peers` that are installed.
    pub fn contenders(&self, ours: &[Variant], peers: Peers) -> Vec<Contender> {
        let mut contenders = Vec::new();
        for (program, binary) in &self.installed {
            let variants = if *program == Program::Ebbcache { ours } else { &[Variant::ONE_SHARD] };
            let is_plain = !self.options.is_full && !self.options.has_replica;
            if program.is_like_redis() || (is_plain && matches!(peers, Peers::All)) {
                let contender = |&variant| {
                    let is_usual = *program == Program::Ebbcache && variant == Variant::ONE_SHARD;
                    let variant = if is_usual { self.usual_variant() } else { variant };
                    Contender { program: *program, variant, binary: binary.clone() }
                };
                contenders.extend(variants.iter().map(contender));
            }
        }
        contenders
    }

    /// The shards that the command line asks for, on as many cores as the client leaves.
    fn usual_variant(&self) -> Variant {
        let shards = self.options.shards;
        Variant::sharded(shards).on_cores(shards.min(self.machine.cores() - 1).max(1))
    }

    pub fn start(&self, contender: &Contender, setup: &Setup) -> Result<Running> {
        let mut running =
            Running::start(contender, setup, |spawn| self.machine.on_server_cores(contender.variant.cores, spawn))?;
        running.is_kept_full = self.options.is_full && !setup.has_limit();
        if self.options.has_replica {
            running.attach_replica()?;
        }
        Ok(running)
    }

    /// Runs `spawn` on the first `count` cores, so that the thread or process that it starts inherits them.
    pub fn on_server_cores<T>(&self, count: usize, spawn: impl FnOnce() -> T) -> Result<T> {
        self.machine.on_server_cores(count, spawn)
    }

    /// A program in the engine's `examples`, which lies in a directory of that name beside the server.
    pub fn engine_example(&self, name: &str) -> Result<PathBuf> {
        let target_dir = self.output.ancestors().nth(2).expect("the results are in the target directory");
        Ok(build(target_dir, &["ebbcache-engine", "--example", name])?.with_file_name("examples").join(name))
    }

    /// Kills a server and runs it again in the same directory, without waiting for it.
    pub fn restart(&self, running: &mut Running) -> Result<()> {
        self.machine.on_server_cores(running.contender.variant.cores, || running.server.respawn())
    }

    /// A case that has a fresh server for every run: ebbcache with one shard, Redis and Valkey.
    pub fn case(&self, name: &str, setup: &Setup, run: impl Fn(&Running) -> Result<Sample>) -> Result<()> {
        if self.selects(name) {
            let contenders = self.contenders(&[Variant::ONE_SHARD], Peers::RedisAndValkey);
            self.compare(name, &contenders, |index| run(&self.start(&contenders[index], setup)?))?;
        }
        Ok(())
    }

    /// Calls `run` with each contender's index in turn, round after round, so that a noisy spell falls on all alike.
    /// A contender that fails is reported and left out from then on.
    pub fn compare(
        &self,
        name: &str,
        contenders: &[Contender],
        mut run: impl FnMut(usize) -> Result<Sample>,
    ) -> Result<Outcome> {
        let row = |contender: &Contender| Row { contender: contender.clone(), rounds: Vec::new(), failure: None };
        let mut rows: Vec<_> = contenders.iter().map(row).collect();
        for round in 0..self.options.pace.rounds {
            for turn in 0..rows.len() {
                let index = (round + turn) % rows.len();
                if rows[index].failure.is_none() {
                    match run(index) {
                        Ok(sample) => rows[index].rounds.push(sample),
                        Err(error) => rows[index].failure = Some(format!("{error:#}")),
                    }
                }
            }
        }
        self.cases.update(|cases| cases + 1);
        let failed = rows.iter().filter(|row| row.contender.is_ours() && row.failure.is_some()).count();
        self.failures.update(|failures| failures + failed);
        let outcome = Outcome { name: name.into(), rows };
        self.report.iter().try_for_each(|report| report.outcome(&outcome))?;
        Ok(outcome)
    }

    /// The median of each of the values that `run` gives in every round.
    pub fn medians<const N: usize>(&self, run: impl Fn() -> Result<[f64; N]>) -> Result<[f64; N]> {
        let rounds = (0..self.options.pace.rounds).map(|_| run()).collect::<Result<Vec<_>>>()?;
        let column = |index: usize| median(rounds.iter().map(|round| round[index]).collect());
        Ok(std::array::from_fn(|index| column(index).expect("there is a round")))
    }

    /// Reports a figure that is derived from outcomes.
    pub fn figure(&self, name: &str, value: f64) -> Result<()> {
        self.report.iter().try_for_each(|report| report.figure(name, value))
    }
}

fn version(binary: &Path) -> Result<String> {
    let output = Command::new(binary).arg("--version").output()?;
    Ok(String::from_utf8_lossy(&output.stdout).lines().next().unwrap_or_default().into())
}
