//! What cluster mode costs, and how long it takes to move slots under a client that writes.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use bench::load::Dialect;
use bench::{Bench, CPU, Cell, Contender, Dataset, Metric, Pace, Peers, Program, Running, Sample, Setup};
use bench::{Traffic, Variant};
use testkit::cluster::{ClusterClient, MapDirectory};
use testkit::{PATIENCE, Port, Value, holds_within};

const MODES: [Metric; 3] =
    [Metric::lower("standalone", 0), Metric::lower("all slots", 0), Metric::lower("some slots", 0)];
const MOVE: Metric = Metric::lower("move ms", 0);
const LONGEST_WRITE: Metric = Metric::lower("longest write ms", 1);

fn main() -> Result<()> {
    Bench::main("cluster", Pace { seconds: 0.5, rounds: 3 }, |bench| {
        let contenders = bench.contenders(&[Variant::ONE_SHARD], Peers::RedisAndValkey);
        let ours: Vec<_> = contenders.iter().filter(|it| it.is_ours()).cloned().collect();
        for (name, template) in [("speed/get", "GET {key}"), ("speed/set", "SET {key} {value}")] {
            if bench.selects(name) && !ours.is_empty() {
                let cell = Cell::new(name, Traffic::of(template));
                let outcome = bench.compare(name, &ours, |index| speed(bench, &ours[index], &cell))?;
                if let [Some(standalone), Some(all), Some(some)] = MODES.map(|it| outcome.ours(ours[0].variant, it)) {
                    bench.figure("Speed with all slots, over standalone", standalone / all)?;
                    bench.figure("Speed with some slots, over standalone", standalone / some)?;
                }
            }
        }
        if bench.selects("move") {
            let data = Dataset::strings(bench.scaled(1_000_000), 16, 32);
            bench.compare("move", &contenders, |index| match contenders[index].program {
                Program::Ebbcache => move_ours(bench, &contenders[index], &data),
                _ => move_theirs(bench, &contenders[index], &data),
            })?;
        }
        Ok(())
    })
}

fn await_field(running: &Running, name: &str, value: &str) -> Result<()> {
    let holds = || running.server.client().run("CLUSTER INFO").field(name).is_some_and(|found| found == value);
    ensure!(holds_within(PATIENCE, holds), "{name} never came to be {value}");
    Ok(())
}

/// Two caches, of which the first has all slots and the second is not wanted yet.
fn start_pair(bench: &Bench, contender: &Contender, map: &MapDirectory) -> Result<[Running; 2]> {
    let setup = Setup::default().with("cluster-enabled", "yes").with("cluster-map", map.path().display());
    let pair = [bench.start(contender, &setup)?, bench.start(contender, &setup.with("cluster-cache", 1))?];
    await_field(&pair[0], "cluster_state", "ok").map(|()| pair)
}

fn pin(map: &MapDirectory, slots: &str) {
    map.write("slots", slots);
    map.write("caches", "2");
}

/// CPU nanoseconds for a command. A node that lacks even one slot must work out that of every key.
fn speed(bench: &Bench, contender: &Contender, cell: &Cell) -> Result<Sample> {
    // So few that some slot has none, and that cache misses hide nothing.
    let (data, map) = (Dataset::strings(100_000, 16, 32), MapDirectory::new(1));
    let standalone = bench.start(contender, &Setup::default())?;
    let alone = bench.start(contender, &Setup::default().with("cluster-enabled", "yes"))?;
    let [first, second] = start_pair(bench, contender, &map)?;
    let servers = [&standalone, &alone, &first];
    servers.iter().try_for_each(|running| data.load(running))?;
    let emptiest = first.server.client().run("CLUSTER SLOT-STATS ORDERBY key-count LIMIT 1 ASC");
    let slot = emptiest.items()[0].items()[0].integer();
    let others: Vec<_> = (0..16_384).filter(|&other| other != slot).map(|other| other.to_string()).collect();
    pin(&map, &format!("{}\n{slot}", others.join(" ")));
    await_field(&second, "cluster_my_slots", "1")?;

    let tape = cell.traffic.record(&data, Dialect::Resp, bench.seed());
    let measure = |(running, mode): (&Running, Metric)| {
        running.settle()?;
        let mut driver = cell.connect(running, &tape)?;
        cell.measure(running, &mut driver, bench.run_length() / 5)?;
        let sample = cell.measure(running, &mut driver, bench.run_length())?;
        Ok((mode, sample.into_iter().find(|(metric, _)| *metric == CPU).map_or(f64::NAN, |(_, value)| value)))
    };
    servers.into_iter().zip(MODES).map(measure).collect()
}

/// From the order until a client that writes every millisecond is served by the target.
fn time_move([source, target]: &[Running; 2], data: &Dataset, order: impl FnOnce() -> Result<()>) -> Result<Sample> {
    data.load(source)?;
    source.settle()?;
    let (mut client, mut longest) = (ClusterClient::new(source.server.address()), Duration::ZERO);
    let (keys, start) = (source.keys(), Instant::now());
    order()?;
    for count in 1.. {
        let (sent, reply) = (Instant::now(), client.run("INCR a"));
        longest = longest.max(sent.elapsed());
        ensure!(reply == Value::Integer(count), "write {count} got {reply}");
        if client.owner(b"a") == target.server.address() {
            break;
        }
        ensure!(start.elapsed() < 2 * PATIENCE, "the move does not end");
        std::thread::sleep(Duration::from_millis(1));
    }
    let took = start.elapsed();
    ensure!(target.keys() > keys - keys / 1000, "keys were lost");
    Ok(vec![(MOVE, took.as_secs_f64() * 1e3), (LONGEST_WRITE, longest.as_secs_f64() * 1e3)])
}

fn move_ours(bench: &Bench, contender: &Contender, data: &Dataset) -> Result<Sample> {
    let map = MapDirectory::new(1);
    time_move(&start_pair(bench, contender, &map)?, data, || {
        pin(&map, "0\n1-16383");
        Ok(())
    })
}

fn move_theirs(bench: &Bench, contender: &Contender, data: &Dataset) -> Result<Sample> {
    let buses = [Port::reserve(), Port::reserve()];
    let start = |bus: &Port| {
        let setup = Setup::default().with("cluster-enabled", "yes").with("cluster-port", bus.number());
        bench.start(contender, &setup.with("repl-diskless-sync-delay", 0))
    };
    let pair = [start(&buses[0])?, start(&buses[1])?];
    let [mut source, mut target] = pair.each_ref().map(|running| running.server.client());
    source.run("CLUSTER ADDSLOTSRANGE 0 16383");
    source.run(&format!("CLUSTER MEET 127.0.0.1 {} {}", pair[1].server.port(), buses[1].number()));
    pair.iter().try_for_each(|running| await_field(running, "cluster_state", "ok"))?;
    time_move(&pair, data, || {
        let reply = match contender.program {
            Program::Redis => target.run("CLUSTER MIGRATION IMPORT 1 16383"),
            _ => source
                .run(&format!("CLUSTER MIGRATESLOTS SLOTSRANGE 1 16383 NODE {}", target.run("CLUSTER MYID").text())),
        };
        ensure!(!reply.is_error(), "it replied {reply}");
        Ok(())
    })
}
