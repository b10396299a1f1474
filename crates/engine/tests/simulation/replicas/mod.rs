//! Three servers with different numbers of shards, through cut links, promotions, failovers, expiry and eviction.
//!
//! A *reign* is the time for which one of them is the primary. Its writers write, while a reader on each of the others
//! looks at all keys at once.

mod link;
mod model;

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use coroutine::{Generator, Gn};
use ebbcache_engine::{Failover, FailoverState, LinkState};
use link::Controls;
use model::{KEYS, State};
use rand::{RngExt, SeedableRng};
use settings::Address;
use testkit::Value;

use crate::client::Client;
use crate::scheduler::{Coverage, STACK_WORDS, run_loop};
use crate::workload::{Role, parse};
use crate::world::{Random, Server};
use crate::{Checked, ensure};

const SERVERS: usize = 3;
const REIGNS: usize = 3;
const MAX_STEPS: usize = 400_000;

fn address(index: usize) -> Address {
    Address { host: "world".into(), port: index as u16 + 1 }
}

struct Actor<'s> {
    server: usize,
    /// A loop runs only when it has news. The others may always run.
    home: Option<usize>,
    coroutine: Generator<'s, (), ()>,
}

struct Run<'s> {
    servers: &'s [Server],
    controls: &'s [Controls],
    random: Random,
    actors: Vec<Actor<'s>>,
    primary: usize,
    writers: Vec<Client>,
    draws: usize,
    /// One on each server, and what they have seen in this reign, with the time there.
    readers: Vec<Client>,
    seen: [Vec<(Value, i64)>; SERVERS],
    /// Of all earlier reigns.
    past: Vec<State>,
    steps: usize,
    coverage: Coverage,
}

fn connect(server: &Server) -> Client {
    let wire = server.connect(64 << 10);
    Client::new(wire, Role::Queues, 0, &mut server.world.lock())
}

impl<'s> Run<'s> {
    fn new(servers: &'s [Server], controls: &'s [Controls], random: Random) -> Self {
        let mut actors = Vec::new();
        for (index, server) in servers.iter().enumerate() {
            let mut add = |home, coroutine| actors.push(Actor { server: index, home, coroutine });
            server
                .engine
                .shard_ids()
                .for_each(|id| add(Some(id.index()), Gn::new_opt(STACK_WORDS, move || run_loop(server, id))));
            add(None, Gn::new_opt(STACK_WORDS, move || link::follow_primaries(server, servers, &controls[index])));
            add(None, Gn::new_opt(STACK_WORDS, move || link::send_snapshots(server)));
        }
        let (readers, (writers, seen, coverage)) = (servers.iter().map(connect).collect(), Default::default());
        Self {
            servers,
            controls,
            random,
            actors,
            primary: 0,
            writers,
            draws: 0,
            readers,
            seen,
            past: Vec::new(),
            steps: 0,
            coverage,
        }
    }

    fn count(&mut self, what: &'static str, count: usize) {
        *self.coverage.entry(what).or_default() += count;
    }

    fn step(&mut self) -> Checked {
        self.steps += 1;
        ensure!(
            self.steps < MAX_STEPS,
            ReplicasConverge,
            "the run does not end: {:?}",
            self.servers.iter().map(|it| it.engine.replication().status()).collect::<Vec<_>>()
        );
        let server = self.random.random_range(0..SERVERS);
        match self.random.random_range(0..100) {
            0..3 => {
                let time = Duration::from_micros(self.random.random_range(0..1500));
                self.servers.iter().for_each(|server| server.world.lock().uptime += time);
            }
            3..9 if !self.writers.is_empty() => {
                let index = self.random.random_range(0..self.writers.len());
                let (writer, world) = (&mut self.writers[index], &mut *self.servers[self.primary].world.lock());
                if self.draws > 0 && writer.waiting_for().is_none() {
                    for _ in 0..self.random.random_range(1..=self.draws.min(6)) {
                        self.draws -= 1;
                        writer.ask(model::draw(
                            &mut self.random,
                            &format!("v{}.{}", self.steps, self.draws),
                            world.wall_millis(),
                        ));
                    }
                }
                writer.act(world)?;
            }
            9..17 => self.read(server)?,
            _ => {
                let can_run = |actor: &&mut Actor| {
                    actor.home.is_none_or(|home| self.servers[actor.server].world.lock().can_run(home))
                };
                let mut ready: Vec<_> = self.actors.iter_mut().filter(can_run).collect();
                let chosen = self.random.random_range(0..ready.len());
                ready[chosen].coroutine.resume();
            }
        }
        Ok(())
    }

    fn read(&mut self, server: usize) -> Checked {
        let (reader, world) = (&mut self.readers[server], &mut *self.servers[server].world.lock());
        if reader.waiting_for().is_none() && server != self.primary && self.draws > 0 {
            reader.ask(parse(&format!("MGET {}", KEYS.join(" "))));
        }
        let was_looking = reader.waiting_for().is_some_and(|request| request.command.name() == "MGET");
        reader.act(world)?;
        let reply = reader.history.last().and_then(|request| request.reply.clone());
        self.seen[server]
            .extend(reply.filter(|reply| was_looking && !reply.is_error()).map(|reply| (reply, world.wall_millis())));
        Ok(())
    }

    fn until(&mut self, holds: impl Fn(&Self) -> bool) -> Checked {
        while !holds(self) {
            self.step()?;
        }
        Ok(())
    }

    fn ask(&mut self, server: usize, lines: &str) -> Checked<Value> {
        self.until(|run| run.readers[server].waiting_for().is_none())?;
        self.readers[server].ask(parse(lines));
        self.until(|run| run.readers[server].waiting_for().is_none())?;
        Ok(self.readers[server].history.last().and_then(|request| request.reply.clone()).expect("it was answered"))
    }

    fn state_of(&mut self, server: usize) -> Checked<(Value, State)> {
        let reads: String = KEYS.iter().map(|key| format!("PEXPIRETIME {key}; ")).collect();
        let reply = self.ask(server, &format!("MULTI; {reads}MGET {}; EXEC", KEYS.join(" ")))?;
        let (values, deadlines) = reply.items().split_last().expect("the values");
        let held = KEYS.iter().zip(values.items()).zip(deadlines).filter(|((_, value), _)| !value.is_null());
        let held = held.map(|((key, value), deadline)| {
            (key.to_string(), (value.text(), Some(deadline.integer()).filter(|&it| it > 0)))
        });
        Ok((values.clone(), State { values: held.collect(), until: 0 }))
    }

    fn is_in_sync(&self, replica: usize) -> bool {
        let [own, primary] = [replica, self.primary].map(|index| self.servers[index].engine.replication().status());
        (own.id, own.offset) == (primary.id, primary.offset)
            && own.link.is_some_and(|link| link.state == LinkState::Connected)
    }

    fn write_through_cuts(&mut self, draws_left: usize) -> Checked {
        while self.draws > draws_left {
            if self.random.random_bool(0.001) {
                let is_cut = &self.controls[self.random.random_range(0..SERVERS)].is_cut;
                is_cut.store(!is_cut.load(Relaxed) && self.random.random_bool(0.5), Relaxed);
            }
            self.step()?;
        }
        self.controls.iter().for_each(|controls| controls.is_cut.store(false, Relaxed));
        Ok(())
    }

    /// It ends with the next primary in place, or after the last reign with all in sync.
    fn reign(&mut self, is_last: bool) -> Checked {
        let (old, first) = (self.primary, self.state_of(self.primary)?.1);
        let (server, [next, third]) =
            (&self.servers[old], if self.random.random() { [1, 2] } else { [2, 1] }.map(|step| (old + step) % SERVERS));
        server.world.lock().reports = Some(Vec::new());
        let limit = ["0", "500kb"][self.random.random_range(0..2)];
        self.ask(old, &format!("CONFIG SET maxmemory {limit}"))?;
        self.servers[next].engine.replication().follow(address(old));
        self.servers[third].engine.replication().follow(address(if self.random.random_bool(0.3) { next } else { old }));
        (self.writers, self.draws) = ((0..3).map(|_| connect(server)).collect(), self.random.random_range(100..300));
        self.write_through_cuts(40)?;

        // A server that has never been in sync has nothing to take over with.
        let is_online = |run: &Self| {
            server.engine.replication().status().replicas.iter().any(|it| it.is_online && it.address == address(next))
                && run.is_in_sync(next)
        };
        let draws = std::mem::take(&mut self.draws);
        self.until(is_online)?;
        self.draws = draws;
        self.until(|run| run.draws < 20)?;
        let is_failover = !is_last && self.random.random_bool(0.5);
        if is_failover {
            server
                .engine
                .replication()
                .fail_over(Failover { to: Some(address(next)), ..Failover::default() })
                .expect("it can begin");
        } else if !is_last {
            self.controls[next].is_cut.store(true, Relaxed);
        }
        self.until(|run| {
            run.draws == 0 && run.writers.iter().chain(&run.readers).all(|it| it.waiting_for().is_none())
        })?;
        self.until(|_| server.engine.replication().status().failover == FailoverState::None)?;
        self.ask(old, "CONFIG SET maxmemory 0")?;
        if is_last {
            // All that has a deadline goes now, so that the primary does not move on while its replicas are looked at.
            self.servers.iter().for_each(|server| server.world.lock().uptime += Duration::from_millis(100));
            self.state_of(old)?;
            self.until(|run| run.is_in_sync(next) && run.is_in_sync(third))?;
        } else {
            self.servers[next].engine.replication().promote();
            server.engine.replication().follow(address(next));
            self.controls[next].is_cut.store(false, Relaxed);
            self.until(|_| server.engine.replication().status().is_settled)?;
        }
        self.count(if is_failover { "failovers" } else { "other reigns" }, 1);

        // What the others end with is one more thing that they show, and after a failover it is all there was.
        let mut endings = Vec::new();
        for other in if is_last { vec![next, third] } else { vec![next] } {
            let ending = (self.state_of(other)?.0, self.servers[other].world.lock().wall_millis());
            self.seen[other].push(ending.clone());
            endings.extend((is_last || is_failover).then_some(ending));
        }
        let reports = server.world.lock().reports.take().expect("they were asked for");
        let lapses = |evicted| {
            reports
                .iter()
                .filter(|it| matches!(it.event, crate::world::Event::Lapse { is_evicted, .. } if is_evicted == evicted))
                .count()
        };
        self.count("evictions", lapses(true));
        self.count("expiries", lapses(false));
        let mut states = model::states(first, reports, &std::mem::take(&mut self.writers));
        let last = states.last_mut().expect("the first");
        last.until = server.world.lock().wall_millis();
        for (shown, now) in endings {
            ensure!(
                last.may_show(&shown, now),
                ReplicasConverge,
                "a replica ends with {shown}, and its primary with {last:?}"
            );
        }
        self.check_what_was_seen(&states)?;
        self.past.append(&mut states);
        self.primary = next;
        Ok(())
    }

    fn check_what_was_seen(&mut self, states: &[State]) -> Checked {
        for (server, seen) in std::mem::take(&mut self.seen).into_iter().enumerate() {
            let mut reached = 0;
            for (shown, now) in &seen {
                // Until it has synced it shows an earlier reign, and after a sync that broke off nothing.
                if !self.past.iter().chain([&State::default()]).any(|state| state.may_show(shown, *now)) {
                    let later = states[reached..].iter().position(|state| state.may_show(shown, *now));
                    ensure!(
                        later.is_some(),
                        ReplicaShowsPastState,
                        "server {server} shows {shown} after {:?}",
                        states[reached]
                    );
                    reached += later.unwrap_or(0);
                    self.count("states shown", usize::from(later > Some(0)));
                }
            }
        }
        Ok(())
    }
}

fn simulate(seed: u64) -> Checked<Coverage> {
    let mut random = Random::seed_from_u64(seed);
    let servers = [0, 1, 2].map(|index| {
        let (shards, backlog) = ([1, 2, 3, 5][random.random_range(0..4)], ["1", "1mb"][random.random_range(0..2)]);
        let own = format!("replica-announce-ip world\nreplica-announce-port {}", index + 1);
        let config = format!("shards {shards}\nmaxmemory-policy allkeys-random\nrepl-backlog-size {backlog}\n{own}");
        let server = Server::new(&config, 3 * seed + index);
        let mut world = server.world.lock();
        world.pause_chance = Some([0.02, 0.2, 0.6][random.random_range(0..3)]);
        world.epoch += Duration::from_millis(random.random_range(0..10));
        drop(world);
        server
    });
    let controls: [Controls; SERVERS] = Default::default();
    let mut run = Run::new(&servers, &controls, random);
    let outcome = (1..=REIGNS).try_for_each(|reign| run.reign(reign == REIGNS));
    servers.iter().for_each(|server| server.world.lock().pause_chance = None);
    for _ in 0..1000 {
        run.actors.iter_mut().filter(|actor| !actor.coroutine.is_done()).for_each(|actor| _ = actor.coroutine.resume());
    }
    for (server, controls) in servers.iter().zip(&controls) {
        let syncs = server.engine.replication().status().syncs;
        run.count("full syncs", syncs.full as usize);
        run.count("partial syncs", syncs.partial as usize);
        run.count("woven bytes", controls.woven_bytes.load(Relaxed));
    }
    run.count("steps", run.steps);
    outcome.map(|()| std::mem::take(&mut run.coverage))
}

#[test]
fn replicas_show_only_what_their_primary_passed_through() {
    let variable = |name, default| std::env::var(name).map_or(default, |text| text.parse().expect(name));
    let (first, count, mut total) =
        (variable("SIMULATION_SEED", 0), variable("SIMULATION_SEEDS", 25), Coverage::default());
    for seed in first..first + count {
        match std::thread::spawn(move || simulate(seed)).join() {
            Ok(Ok(coverage)) => coverage.into_iter().for_each(|(name, count)| *total.entry(name).or_default() += count),
            Ok(Err((promise, detail))) => panic!("SIMULATION_SEED={seed} breaks {promise:?}: {detail:.3000}"),
            Err(_) => panic!("SIMULATION_SEED={seed} panicked"),
        }
    }
    println!("{count} seeds: {total:?}");
    assert!(count < 25 || total.values().all(|&count| count > 0), "something never happened: {total:?}");
}
