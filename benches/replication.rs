//! How long a full sync takes, what a replicated write costs, how far a replica lags, and what a sync costs a full cache.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::{scope, sleep};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use bench::catalog::base_data;
use bench::load::Dialect;
use bench::{
    Bench, CPU, Cell, Dataset, MB, Metric, Pace, Popularity, Running, Sample, Setup, THROUGHPUT, Traffic, percentile,
};
use testkit::PATIENCE;
use testkit::replication::{catch_up, field, follow};

const SYNC: Metric = Metric::lower("sync ms", 0);
/// What ebbcache derives from a limit of 256 MiB.
const CONTAINED: usize = 189 * MB;

/// The peers at their best: no wait for more replicas, and no file at either end.
fn diskless(setup: Setup) -> Setup {
    setup.with("repl-diskless-sync-delay", 0).with("repl-diskless-load", "on-empty-db").with("rdbcompression", "no")
}

fn main() -> Result<()> {
    Bench::main("replication", Pace { seconds: 3.0, rounds: 3 }, |bench| {
        let (plain, full) = (diskless(Setup::default()), diskless(Setup::evicting_at(CONTAINED)));
        bench.case("full-sync", &plain, |primary| full_sync(bench, primary, &primary.start_another(&plain)?))?;
        bench.case("set", &plain, |primary| set(bench, primary, &primary.start_another(&plain)?))?;
        // The load generator spins here, so the replica shares its primary's core.
        bench.case("lag", &plain, |primary| lag(bench, primary, &bench.start(&primary.contender, &plain)?))?;
        bench.case("full-container", &full, |primary| full_container(bench, primary, &primary.start_another(&full)?))
    })
}

fn is_up(replica: &Running) -> bool {
    replica.server.client().run("INFO replication").field("master_link_status").is_some_and(|link| link == "up")
}

fn link(replica: &Running, primary: &Running) {
    follow(&replica.server, &primary.server);
    catch_up(&replica.server, &primary.server);
}

fn cpu_of_both(servers: [&Running; 2]) -> Result<Duration> {
    servers.into_iter().map(Running::cpu_time_at_rest).sum()
}

/// From REPLICAOF until the link is up. The CPU includes that of a forked child.
fn full_sync(bench: &Bench, primary: &Running, replica: &Running) -> Result<Sample> {
    let data = Dataset::strings(bench.scaled(2_000_000), 16, 32);
    data.load(primary)?;
    primary.settle()?;
    let (before, start) = (cpu_of_both([primary, replica])?, Instant::now());
    follow(&replica.server, &primary.server);
    while !is_up(replica) {
        ensure!(start.elapsed() < 4 * PATIENCE, "the sync does not end");
        sleep(Duration::from_millis(5));
    }
    let (took, mut client) = (start.elapsed(), primary.server.client());
    ensure!(replica.keys() == data.keys, "keys were lost");
    testkit::wait_until("the child has ended", || client.info("rdb_bgsave_in_progress") == 0.0);
    let child = client.info("used_cpu_user_children") + client.info("used_cpu_sys_children");
    let spent = (cpu_of_both([primary, replica])? - before).as_secs_f64() + child;
    Ok(vec![(SYNC, took.as_secs_f64() * 1e3), (Metric::lower("CPU ms", 0), spent * 1e3)])
}

/// The CPU of both ends together.
fn set(bench: &Bench, primary: &Running, replica: &Running) -> Result<Sample> {
    let (data, cell) =
        (base_data(bench).with_options("EX 3600"), Cell::new("set", Traffic::of("SET {key} {value} EX 3600")));
    data.load(primary)?;
    link(replica, primary);
    let tape = cell.traffic.record(&data, Dialect::Resp, bench.seed());
    let mut driver = cell.connect(primary, &tape)?;
    driver.closed_loop(cell.depth, bench.run_length() / 5)?;
    catch_up(&replica.server, &primary.server);
    let before = [primary.cpu_time_at_rest()?, replica.cpu_time_at_rest()?];
    let tally = driver.closed_loop(cell.depth, bench.run_length())?;
    catch_up(&replica.server, &primary.server);
    ensure!(field(&primary.server, "sync_full") == "1", "the replica was dropped");
    let spent = [primary.cpu_time_at_rest()? - before[0], replica.cpu_time_at_rest()? - before[1]];
    let [of_primary, of_replica] = spent.map(|spent| spent.as_nanos() as f64 / tally.commands as f64);
    Ok(vec![
        (CPU, of_primary + of_replica),
        (Metric::lower("primary", 0), of_primary),
        (Metric::lower("replica", 0), of_replica),
        (THROUGHPUT, tally.commands as f64 / tally.elapsed.as_secs_f64() / 1e3),
    ])
}

/// From sending PUBLISH to the primary until a subscriber of the replica has it, at half of what the pair can take.
fn lag(bench: &Bench, primary: &Running, replica: &Running) -> Result<Sample> {
    let (data, cell) = (base_data(bench), Cell::new("lag", Traffic::of("SET {key} {value}")));
    data.load(primary)?;
    link(replica, primary);
    let tape = cell.traffic.record(&data, Dialect::Resp, bench.seed());
    let mut driver = cell.connect(primary, &tape)?;
    let most = driver.closed_loop(1, bench.run_length() / 3)?;
    let rate = most.commands as f64 / most.elapsed.as_secs_f64() / 2.0;
    let (mut publisher, mut subscriber, is_over) =
        (primary.server.client(), replica.server.client(), AtomicBool::new(false));
    subscriber.run("SUBSCRIBE probe");
    let probe = || {
        sleep(Duration::from_millis(2));
        let start = Instant::now();
        publisher.send(["PUBLISH", "probe", ""]);
        subscriber.read();
        let lag = start.elapsed().as_secs_f64() * 1e3;
        publisher.read();
        lag
    };
    let (tally, mut lags) = scope(|scope| {
        let prober =
            scope.spawn(|| Vec::from_iter(std::iter::repeat_with(probe).take_while(|_| !is_over.load(Relaxed))));
        let tally = driver.open_loop(rate as usize, bench.run_length());
        is_over.store(true, Relaxed);
        (tally, prober.join().expect("the probe"))
    });
    tally?;
    Ok(vec![
        (Metric::lower("p99 lag ms", 2), percentile(&mut lags, 99.0)),
        (Metric::lower("p50 lag ms", 2), percentile(&mut lags, 50.0)),
        (Metric::context("at kcmd/s", 0), rate / 1e3),
    ])
}

/// A full cache takes new keys as fast as it can, without a replica and then until one has caught up with it.
fn full_container(bench: &Bench, primary: &Running, replica: &Running) -> Result<Sample> {
    const BETWEEN_POLLS: Duration = Duration::from_millis(50);
    let data = Dataset::strings(CONTAINED / 200, 16, 200);
    data.load(primary)?;
    let cell = Cell::new("full", Traffic::of("SET {key} {value}").over(Popularity::Fresh));
    let tape = cell.traffic.record(&data, Dialect::Resp, bench.seed());
    let (mut driver, mut client) = (cell.connect(primary, &tape)?, primary.server.client());
    let usual_p99 = percentile(&mut driver.closed_loop(cell.depth, bench.run_length())?.latencies, 99.0);
    let (start, mut latencies, mut commands) = (Instant::now(), Vec::new(), 0);
    follow(&replica.server, &primary.server);
    while !is_up(replica) || !field(&primary.server, "slave0").contains("state=online") {
        ensure!(start.elapsed() < PATIENCE, "the sync does not end, after {} attempts", client.info("sync_full"));
        let mut tally = driver.closed_loop(cell.depth, BETWEEN_POLLS)?;
        latencies.append(&mut tally.latencies);
        commands += tally.commands;
    }
    let took = start.elapsed().as_secs_f64() * 1e3;
    catch_up(&replica.server, &primary.server);
    // The pages that a forked child came to have for itself are not in its parent's RSS.
    let peak = primary.server.whole_peak_rss() as f64 + client.info("rdb_last_cow_size");
    Ok(vec![
        (Metric::lower("peak MiB", 0), peak / MB as f64),
        (Metric::lower("replica MiB", 0), replica.server.whole_peak_rss() as f64 / MB as f64),
        (Metric::context("x usual p99", 2), percentile(&mut latencies, 99.0) / usual_p99),
        (Metric::context("full syncs", 0), client.info("sync_full")),
        (THROUGHPUT, commands as f64 / took),
        (SYNC, took),
    ])
}
