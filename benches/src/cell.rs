//! Cases that the load generator drives.

use std::cell::LazyCell;
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};

use crate::load::{Dialect, Driver, Tape};
use crate::machine::cpu_time;
use crate::{
    Bench, Contender, Dataset, MB, Metric, Outcome, Peers, Running, Sample, Traffic, Transport, Variant, percentile,
};

pub const THROUGHPUT: Metric = Metric::higher("kcmd/s", 1);
pub const CPU: Metric = Metric::lower("CPU ns/cmd", 0);

#[derive(Clone)]
pub struct Cell {
    pub name: String,
    pub traffic: Traffic,
    pub connections: usize,
    pub depth: usize,
    /// Commands a second in an open loop. Without it the loop is closed.
    pub rate: Option<usize>,
    pub transport: Transport,
    /// What each connection sends first.
    pub greeting: Option<&'static str>,
    /// The number of further connections that only listen, and the command that subscribes each.
    pub subscribers: Option<(usize, &'static str)>,
    pub ours: &'static [Variant],
}

impl Cell {
    pub fn new(name: impl Into<String>, traffic: Traffic) -> Self {
        Self {
            name: name.into(),
            traffic,
            connections: 50,
            depth: 16,
            rate: None,
            transport: Transport::Tcp,
            greeting: None,
            subscribers: None,
            ours: &[Variant::ONE_SHARD],
        }
    }

    pub fn connect<'a>(&self, running: &Running, tape: &'a Tape) -> Result<Driver<'a>> {
        let links = |count, greeting| (0..count).map(move |_| running.connect(self.transport, greeting));
        let senders = links(self.connections, self.greeting);
        let subscribers = self.subscribers.into_iter().flat_map(|(count, command)| links(count, Some(command)));
        Driver::new(tape, senders.collect::<Result<_>>()?, subscribers.collect::<Result<_>>()?)
    }

    fn peers(&self, data: &Dataset) -> Peers {
        let is_plain = data.is_plain() && self.traffic.is_plain() && self.subscribers.is_none();
        let is_plain = is_plain && self.transport == Transport::Tcp && self.greeting.is_none();
        if is_plain { Peers::All } else { Peers::RedisAndValkey }
    }

    pub fn measure(&self, running: &Running, driver: &mut Driver, length: Duration) -> Result<Sample> {
        let mut run = |length| match self.rate {
            Some(rate) => driver.open_loop(rate, length),
            None => driver.closed_loop(self.depth, length),
        };
        // The other servers have had the core, and its caches, since this one last ran.
        run(length / 5)?;
        let (server_before, client_before) = clocks(running)?;
        let mut tally = run(length)?;
        let (server_after, client_after) = clocks(running)?;
        let (server, client) = (server_after - server_before, client_after - client_before);
        ensure!(self.traffic.may_miss || tally.misses == 0, "{} replies were null", tally.misses);

        let throughput = tally.commands as f64 / tally.elapsed.as_secs_f64() / 1e3;
        let cpu = (CPU, server.as_nanos() as f64 / tally.commands as f64);
        let rss = (Metric::lower("RSS MB", 0), running.server.whole_rss() as f64 / MB as f64);
        if self.rate.is_none() {
            let busy = |name, time: Duration| (Metric::context(name, 0), 100.0 * time.div_duration_f64(tally.elapsed));
            return Ok(vec![(THROUGHPUT, throughput), cpu, rss, busy("server %", server), busy("client %", client)]);
        }
        let mut latency = |name, percent| (Metric::lower(name, 0), percentile(&mut tally.latencies, percent));
        let achieved = (Metric::context("kcmd/s", 1), throughput);
        Ok(vec![latency("p99 µs", 99.0), latency("p99.9 µs", 99.9), latency("p50 µs", 50.0), cpu, achieved])
    }
}

/// The CPU time of the server and of this client.
fn clocks(running: &Running) -> Result<(Duration, Duration)> {
    // The clock of a thread that is still running lags by up to a scheduler tick.
    std::thread::sleep(Duration::from_millis(1));
    Ok((running.cpu_time()?, cpu_time(std::process::id())?))
}

impl Bench {
    /// Runs the selected `cells` in order, on servers that are loaded with `data` once.
    pub fn cells(&self, data: &Dataset, cells: impl IntoIterator<Item = Cell>) -> Result<Vec<(Cell, Outcome)>> {
        let cells: Vec<_> = cells.into_iter().filter(|cell| self.selects(&cell.name)).collect();
        let mut setup = data.setup.clone();
        setup.transports = cells.iter().map(|cell| cell.transport).collect();
        let prepare = |contender: &Contender| {
            let running = self.start(contender, &setup)?;
            data.load(&running)?;
            running.fill()?;
            running.settle()?;
            Ok(running)
        };
        let mut fleet: Vec<(Contender, Result<Running>)> = Vec::new();
        let mut outcomes = Vec::new();
        for cell in cells {
            let contenders = self.contenders(cell.ours, cell.peers(data));
            for contender in &contenders {
                if fleet.iter().all(|(started, _)| started != contender) {
                    fleet.push((contender.clone(), prepare(contender)));
                }
            }
            let servers = contenders.iter().flat_map(|wanted| fleet.iter().find(|(started, _)| started == wanted));
            let outcome = self.cell(data, &cell, &contenders, servers.map(|(_, running)| running))?;
            outcomes.push((cell, outcome));
        }
        Ok(outcomes)
    }

    fn cell<'a>(
        &self,
        data: &Dataset,
        cell: &Cell,
        contenders: &[Contender],
        servers: impl Iterator<Item = &'a Result<Running>>,
    ) -> Result<Outcome> {
        let tape = |dialect| LazyCell::new(move || cell.traffic.record(data, dialect, self.seed()));
        let (resp, memcached) = (tape(Dialect::Resp), tape(Dialect::Memcached));
        let mut players: Vec<_> = servers.map(|running| (running, 0)).collect();
        self.compare(&cell.name, contenders, |index| {
            let (running, cursor) = &mut players[index];
            let running = running.as_ref().map_err(|error| anyhow!("{error:#}"))?;
            let tape = if running.contender.program.dialect() == Dialect::Resp { &*resp } else { &*memcached };
            // Connections last for one run only: thousands for every server at once would pass the limit on files.
            let mut driver = cell.connect(running, tape)?;
            driver.cursor = *cursor;
            let sample = cell.measure(running, &mut driver, self.run_length());
            *cursor = driver.cursor;
            drop(driver);
            running.settle()?;
            sample
        })
    }
}
