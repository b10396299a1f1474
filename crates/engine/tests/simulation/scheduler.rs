//! One seed's run. Each loop is a coroutine that can be set aside wherever the engine reports a pause, with its leases
//! held or not, while other loops, the clients, the clock and the snapshot's writer go on.

use std::collections::BTreeMap;
use std::time::Duration;

use coroutine::{Generator, Gn};
use ebbcache_engine::{Position, ShardId, Stat};
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use testkit::Value;

use crate::client::Client;
use crate::lockstep::Saving;
use crate::workload::{Hardship, KEYS, QUEUES, Role, parse};
use crate::world::{Event, Fault, Random, Server, give_way};
use crate::{Checked, ensure, invariants, replay};

/// How often each thing worth simulating happened.
pub type Coverage = BTreeMap<&'static str, usize>;

const MAX_STEPS: u64 = 1_000_000;
/// Enough for the seconds after which waiters that hold up each other are refused.
const MAX_NAPS: usize = 20_000;
const FOR_EVER: Duration = Duration::from_secs(1 << 30);
pub const STACK_WORDS: usize = 1 << 18;
/// This client stays to the end.
const OPERATOR: usize = 0;

pub fn simulate(seed: u64, fault: Option<Fault>) -> Checked<Coverage> {
    let mut random = Random::seed_from_u64(!seed);
    let (shards, hardship) = (
        [1, 2, 2, 3, 4, 7][random.random_range(0..6)],
        if fault.is_some() { Hardship::None } else { Hardship::choose(&mut random) },
    );
    let server = Server::new(&format!("shards {shards}\n{}", hardship.config(&mut random)), seed);
    if std::env::var_os("SIMULATION_SEED").is_some() {
        println!("seed {seed}: {shards} shards, {hardship:?}");
    }
    let mut world = server.world.lock();
    (world.fault, world.reports) = (fault, Some(Vec::new()));
    world.pause_chance = Some([0.02, 0.2, 0.6][random.random_range(0..3)]);
    world.costs.look_at_clock = Duration::from_micros([1, 1, 10, 60][random.random_range(0..4)]);
    drop(world);

    let mut run = Run::new(&server, random, hardship);
    let outcome = run.play();
    run.end_loops();
    let ending = outcome?;
    let reports = server.world.lock().reports.take().expect("they were asked for");
    let Run { mut clients, clock, files, .. } = run;
    invariants::no_expired_value(&clients, &clock)?;
    invariants::one_order_of_messages(&clients)?;
    if let Some((_, info)) = &ending {
        invariants::accounts_return_to_zero(info, &server.engine)?;
    } else {
        invariants::what_has_run_is_answered(&clients, &reports)?;
    }
    let replies = || clients.iter().flat_map(|client| &client.history).filter_map(|request| request.reply.as_ref());
    let [refused, busy] =
        ["OOM", "BUSY "].map(|code| replies().filter(|it| it.is_error() && it.text().starts_with(code)).count());
    replay::check(&mut clients, &reports, &files, hardship)?;
    let end = ending.as_ref().map_or(0, |(contents, _)| contents.step);
    if let Some((contents, _)) = &ending {
        invariants::elements_are_delivered_once(&clients, &reports, contents)?;
        invariants::messages_are_delivered_once(&clients, end)?;
    }

    let count = |is_it: &dyn Fn(&Event, bool) -> bool| {
        reports.iter().filter(|it| is_it(&it.event, it.at.rank == Position::AFTER)).count()
    };
    let (report, undone) = (server.engine.report(), server.world.lock().undone);
    Ok(Coverage::from([
        ("steps", server.world.lock().step as usize),
        ("joint requests", count(&|event, is_joint| is_joint && matches!(event, Event::Run { .. }))),
        ("split requests", count(&|_, is_joint| !is_joint)),
        ("evictions", count(&|event, _| matches!(event, Event::Lapse { is_evicted: true, .. }))),
        ("active expiries", count(&|event, _| matches!(event, Event::Lapse { is_evicted: false, .. }))),
        ("served waiters", invariants::served_waiters(&reports).count()),
        ("hang-ups", clients.iter().filter(|client| client.left.is_some_and(|step| step < end)).count()),
        ("barriers", report.total(Stat::Barriers) as usize),
        ("waits for memory", report.total(Stat::MemoryWaits) as usize),
        ("requests run again", undone),
        ("OOM replies", refused),
        ("BUSY replies", busy),
        ("pauses", clients[OPERATOR].history.iter().filter(|it| it.command.words.contains(&b"PAUSE".into())).count()),
        ("shutdowns", ending.is_none().into()),
        ("messages", clients.iter().map(|client| client.messages.len()).sum()),
        ("snapshots", files.iter().flatten().count()),
    ]))
}

/// What the server holds once the clients are done.
pub struct Contents {
    pub step: u64,
    /// By name, for [`KEYS`] and [`QUEUES`].
    pub values: BTreeMap<&'static [u8], Value>,
}

struct Run<'s> {
    server: &'s Server,
    random: Random,
    hardship: Hardship,
    is_stopping: bool,
    /// How often in a row the loops have only napped while someone was waiting.
    naps: usize,
    /// The roles in this run. With only a few, their rare meetings are less rare.
    kinds: Vec<usize>,
    /// Whether clients come and go, and the wall clock jumps.
    is_stormy: bool,
    loops: Vec<Generator<'s, (), ()>>,
    /// How likely each loop is to be chosen. One may lag far behind the others for a while.
    speeds: Vec<u32>,
    clients: Vec<Client>,
    /// The wall time at the start of each step.
    clock: Vec<i64>,
    saving: Option<Saving<'s>>,
    files: Vec<Option<Vec<u8>>>,
}

pub fn run_loop(server: &Server, home: ShardId) {
    let mut worker = server.worker(home);
    loop {
        worker.poll(Duration::ZERO);
        let Some(wait) = worker.turn() else { return server.world.lock().sleep(home, FOR_EVER) };
        server.world.lock().sleep(home, wait);
        give_way();
        if server.world.lock().pause_chance.is_none() {
            return;
        }
    }
}

impl<'s> Run<'s> {
    fn new(server: &'s Server, mut random: Random, hardship: Hardship) -> Self {
        let start = |home| Gn::new_opt(STACK_WORDS, move || run_loop(server, home));
        let loops: Vec<_> = server.engine.shard_ids().map(start).collect();
        let (speeds, (clients, clock, saving, files)) = (vec![1; loops.len()], Default::default());
        let kinds = (0..random.random_range(1..6)).map(|_| random.random_range(0..Role::KINDS)).collect();
        Self {
            server,
            random,
            hardship,
            is_stopping: false,
            naps: 0,
            kinds,
            is_stormy: false,
            loops,
            speeds,
            clients,
            clock,
            saving,
            files,
        }
    }

    /// Also returns INFO from after the other clients and all keys have gone. `None` if the server was shut down.
    fn play(&mut self) -> Checked<Option<(Contents, Value)>> {
        let draws = self.random.random_range(0..16);
        self.connect(Role::Operator(self.hardship), draws);
        (0..self.random.random_range(3..10)).for_each(|_| self.connect_anyone());
        self.is_stormy = true;
        if self.hardship == Hardship::Shutdown {
            return self.shut_down().map(|()| None);
        }
        self.settle()?;
        self.is_stormy = false;

        self.server.world.lock().set_wall_millis(*self.clock.iter().max().expect("a step"));
        self.pass_seconds(2)?;
        let mut contents = Contents { step: self.server.world.lock().step, values: BTreeMap::new() };
        let reads = KEYS.map(|key| (key, format!("GET {key}")));
        for (key, read) in reads.into_iter().chain(QUEUES.map(|key| (key, format!("LRANGE {key} 0 -1")))) {
            contents.values.insert(key.as_bytes(), self.ask(&read)?);
        }
        invariants::no_stale_copy(&self.clients, &contents)?;

        for client in self.clients.iter_mut().skip(1).filter(|client| client.left.is_none()) {
            client.hang_up(&mut self.server.world.lock())?;
        }
        self.settle()?;
        self.ask("BGSAVE")?;
        self.ask("FLUSHALL; SCRIPT FLUSH")?;
        self.pass_seconds(2)?;
        let info = self.ask("INFO clients stats")?;
        self.clients[OPERATOR].hang_up(&mut self.server.world.lock())?;
        self.settle()?;
        Ok(Some((contents, info)))
    }

    fn shut_down(&mut self) -> Checked {
        for _ in 0..self.random.random_range(0..3000) {
            self.step()?;
        }
        (self.is_stopping, self.is_stormy) = (true, false);
        self.clients.iter_mut().for_each(|client| client.draws = 0);
        self.server.engine.stop();
        self.settle()?;
        self.pass_seconds(1)?;
        ensure!(self.loops.iter().all(Generator::is_done), Responsive, "a loop does not end");
        Ok(())
    }

    fn end_loops(&mut self) {
        self.server.world.lock().pause_chance = None;
        // Loops that have deadlocked never end, and are unwound when they are dropped.
        for _ in 0..100 {
            self.loops.iter_mut().filter(|home| !home.is_done()).for_each(|home| _ = home.resume());
        }
    }

    fn connect(&mut self, role: Role, draws: usize) {
        let least = if matches!(role, Role::Strings { .. } | Role::Queues | Role::Tracker) { 7 } else { 4096 };
        let wire = self.server.connect(if matches!(role, Role::Hoarder) {
            256 << 10
        } else {
            [least, 64 << 10][self.random.random_range(0..2)]
        });
        self.clients.push(Client::new(wire, role, draws, &mut self.server.world.lock()));
    }

    fn connect_anyone(&mut self) {
        let kind = *self.kinds.choose(&mut self.random).expect("a kind");
        let role = Role::new(kind, &mut self.random, self.hardship);
        let draws = self.random.random_range(if matches!(role, Role::Hoarder) { 3..12 } else { 5..40 });
        self.connect(role, draws);
    }

    fn ask(&mut self, line: &str) -> Checked<Value> {
        self.clients[OPERATOR].ask(parse(line));
        self.settle()?;
        Ok(self.clients[OPERATOR].history.last().and_then(|request| request.reply.clone()).expect("it has settled"))
    }

    /// Each loop gets at least one cycle in each second.
    fn pass_seconds(&mut self, seconds: usize) -> Checked {
        (0..seconds).try_for_each(|_| {
            self.server.world.lock().uptime += Duration::from_secs(1);
            self.settle()
        })
    }

    /// Runs until nothing more can happen.
    fn settle(&mut self) -> Checked {
        while self.step()? {}
        Ok(())
    }

    fn step(&mut self) -> Checked<bool> {
        let mut world = self.server.world.lock();
        self.clock.push(world.wall_millis());
        world.step = self.clock.len() as u64 - 1;
        ensure!(world.step < MAX_STEPS, Responsive, "the run does not end");
        let loops: Vec<_> =
            (0..self.loops.len()).filter(|&home| world.can_run(home) && !self.loops[home].is_done()).collect();
        let clients: Vec<_> = (0..self.clients.len()).filter(|&it| self.clients[it].can_act(&world)).collect();
        if loops.is_empty() && !(self.is_stopping && self.loops.iter().all(Generator::is_done)) {
            let is_fine =
                if self.is_stopping { Ok(()) } else { invariants::nobody_is_forgotten(&self.clients, &world) };
            if (is_fine.is_err() || self.is_stopping) && world.is_napping() && self.naps < MAX_NAPS {
                self.naps += 1;
                // While the clients can act, time passes only slowly.
                if clients.is_empty() || self.random.random_bool(0.1) {
                    world.uptime = world.next_wake_up();
                    return Ok(true);
                }
                self.naps -= 1;
            } else {
                is_fine?;
                self.naps = 0;
                let waiting: Vec<_> = self.clients.iter().filter_map(|client| client.as_waiting(&world)).collect();
                if !waiting.is_empty() && !world.is_napping() && !self.is_stopping {
                    world.append(waiting.into_iter());
                }
            }
        }
        self.saving = self.saving.take().or_else(|| self.server.engine.take_save().map(Saving::new));
        if loops.is_empty() && clients.is_empty() && self.saving.is_none() {
            let mut waiting = self.clients.iter().filter_map(Client::waiting_for);
            let has_timeout = !self.is_stopping
                && waiting.any(|request| request.command.words.last().is_some_and(|timeout| timeout != b"0"));
            if has_timeout {
                world.uptime = world.next_wake_up();
            }
            return Ok(has_timeout);
        }
        drop(world);
        match self.random.random_range(0..100) {
            0..3 if self.is_stormy => self.disturb()?,
            3..10 if self.saving.is_some() => self.write_snapshot(),
            10..40 if !clients.is_empty() => {
                let client = *clients.choose(&mut self.random).expect("a client");
                self.clients[client].act(&mut self.server.world.lock())?;
            }
            _ => {
                if let Ok(&home) = loops.choose_weighted(&mut self.random, |&home| self.speeds[home]) {
                    self.loops[home].resume();
                }
            }
        }
        Ok(true)
    }

    fn disturb(&mut self) -> Checked {
        let (mut world, random) = (self.server.world.lock(), &mut self.random);
        match random.random_range(0..100) {
            0..4 => {
                let millis = world.wall_millis() + [-2000, -10, -1, 10, 2000][random.random_range(0..5)];
                world.set_wall_millis(millis);
            }
            4..8 => {
                let client = random.random_range(1..self.clients.len());
                if self.clients[client].left.is_none() {
                    self.clients[client].hang_up(&mut world)?;
                }
            }
            8..10 if self.clients.len() < 12 => {
                drop(world);
                self.connect_anyone();
            }
            10..20 => self.speeds.fill_with(|| 1 << random.random_range(0..6)),
            _ => world.uptime += Duration::from_micros(random.random_range(0..1500)),
        }
        Ok(())
    }

    fn write_snapshot(&mut self) {
        let saving = self.saving.as_mut().expect("a snapshot is under way");
        if self.server.world.lock().fault == Some(Fault::LostChunk) {
            let _ = saving.save.poll();
        }
        if saving.advance() {
            self.files.extend(self.saving.take().map(Saving::finish));
        }
    }
}
