//! How a loop shares out its time, measured in virtual time.

use std::time::Duration;

use testkit::encode;

use crate::lockstep::Lockstep;
use crate::world::{Costs, Event, Report, Server};

const MILLISECOND: Duration = Duration::from_millis(1);

fn micros(count: u64) -> Duration {
    Duration::from_micros(count)
}

/// The percentage of the time that goes to expiry while many keys are due.
fn expiry_share(effort: u32, is_busy: bool) -> f64 {
    const KEYS: usize = 8000;
    let server = Server::new(&format!("shards 1\nactive-expire-effort {effort}"), 0);
    let mut lockstep = Lockstep::new(&server, 1);
    (0..KEYS).for_each(|key| lockstep.send(0, ["SET", &key.to_string(), "value", "PX", "10"]));
    lockstep.settle();
    let costs = Costs { request: micros(5), lapse: micros(5), ..Costs::default() };
    let mut world = server.world.lock();
    (world.costs, world.reports, world.uptime) = (costs, Some(Vec::new()), 20 * MILLISECOND);
    drop(world);
    // Returns how many keys expired, and the uptime after the turn that reached `count`.
    let mut expire = |count: usize| {
        let mut expired = 0;
        while expired < count {
            if is_busy {
                server.world.lock().write(0, &encode(["GET", "missing"]).repeat(8));
            }
            assert!(lockstep.turn(), "the loop sleeps while keys are due");
            let reports = server.world.lock().reports.replace(Vec::new()).expect("they were asked for");
            expired += reports.iter().filter(|report| matches!(report.event, Event::Lapse { .. })).count();
        }
        (expired as u32, server.world.lock().uptime)
    };
    let ((_, start), (expired, end)) = (expire(KEYS / 8), expire(KEYS * 3 / 4));
    100.0 * (costs.lapse * expired).div_duration_f64(end - start)
}

#[test]
fn effort_sets_the_share_of_a_busy_shard_and_an_idle_one_gives_all() {
    for (effort, is_busy, expected) in [(1, true, 25.0), (10, true, 43.0), (1, false, 100.0)] {
        let share = expiry_share(effort, is_busy);
        println!("effort {effort}, busy {is_busy}: {share:.1}%");
        assert!((share - expected).abs() < 2.0, "{share}% at effort {effort}, not {expected}%");
    }
}

#[test]
fn keys_expire_on_time_at_one_cycle_a_second() {
    const KEYS: i64 = 200;
    let server = Server::new("shards 3\nhz 1", 0);
    let mut lockstep = Lockstep::new(&server, 1);
    server.world.lock().reports = Some(Vec::new());
    // Each key is named after its deadline. Most are on shards whose loops sleep when they are written.
    for index in 0..KEYS {
        let deadline = (server.world.lock().wall_millis() + 1 + index * 7919 % 2500).to_string();
        lockstep.call(0, ["SET", &format!("{deadline}:{index}"), "value", "PXAT", &deadline]);
        lockstep.pass(13 * MILLISECOND);
    }
    lockstep.pass(Duration::from_secs(4));
    let reports = server.world.lock().reports.take().expect("they were asked for");
    let delays = reports.iter().filter_map(|report| {
        let Event::Lapse { key, .. } = &report.event else { return None };
        Some(report.at.now.0 - resp::number::parse_integer(key.split(|&byte| byte == b':').next()?)?)
    });
    assert_eq!(delays.collect::<Vec<_>>(), [1; KEYS as usize]);
}

#[test]
fn a_greedy_client_does_not_starve_the_others() {
    let quick = Costs { request: micros(2), ..Costs::default() };
    let slow = Costs { look_at_clock: micros(50), ..Costs::default() };
    for (greed, count, costs) in [(["GET", "key"], 20_000, quick), (["KEYS", "*"], 2000, slow)] {
        for shards in [1, 2] {
            let server = Server::new(&format!("shards {shards}"), 0);
            // These two share a loop.
            let (mut lockstep, greedy, modest) = (Lockstep::new(&server, 3), 0, 2);
            server.world.lock().costs = costs;
            server.world.lock().write(greedy, &encode(greed).repeat(count));
            let (mut served, mut longest) = (0, Duration::ZERO);
            while served < count {
                let start = server.world.lock().uptime;
                lockstep.send(modest, ["GET", "other"]);
                while lockstep.read(modest).is_empty() {
                    lockstep.turn();
                }
                longest = longest.max(server.world.lock().uptime - start);
                served += lockstep.read(greedy).len();
            }
            let total = server.world.lock().uptime;
            println!("{greed:?} on {shards}: waited at most {longest:?} of {total:?}");
            assert!(longest < 6 * MILLISECOND && total > 40 * MILLISECOND, "waited {longest:?} of {total:?}");
        }
    }
}

#[test]
fn slowlog_sees_every_pop_with_a_count() {
    const CALLS: usize = 40;
    let server = Server::new("shards 1\nslowlog-log-slower-than 1000", 0);
    let mut lockstep = Lockstep::new(&server, 1);
    server.world.lock().costs.look_at_clock = MILLISECOND;
    let logged = |lockstep: &mut Lockstep| lockstep.call(0, ["SLOWLOG", "GET", "-1"]).unwrap().to_string();
    for pop in ["LPOP", "RPOP", "SPOP", "ZPOPMIN", "ZPOPMAX"] {
        lockstep.call(0, ["SLOWLOG", "RESET"]);
        (0..CALLS).for_each(|_| _ = lockstep.call(0, [pop, "key", "1000000"]));
        assert_eq!(logged(&mut lockstep).matches(pop).count(), CALLS, "{pop}");
    }
}

#[test]
fn a_waiter_is_reported_under_its_own_place_in_a_pipeline() {
    let server = Server::new("shards 1", 0);
    let mut lockstep = Lockstep::new(&server, 2);
    lockstep.send(0, ["GET", "key"]);
    assert!(lockstep.call(0, ["BLPOP", "jobs", "0"]).unwrap().is_null());
    server.world.lock().reports = Some(Vec::new());
    lockstep.call(1, ["RPUSH", "jobs", "first"]);
    let reports = server.world.lock().reports.take().expect("they were asked for");
    assert!(matches!(reports[..], [_, Report { event: Event::Run { client: 0, request: 1 }, .. }]));
}
