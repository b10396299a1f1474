//! The rules in a simulated cluster. At every step it checks that there is at most one primary, and that this has every
//! write that WAIT confirmed. `SEEDS=n` runs more cases, and a failure names its seed.

mod data;
mod world;

use std::time::Duration;

use ebbcache_failover::{Duty, LAPSE};
use rand::RngExt;
use world::{API, STEP, World};

fn seconds(count: f64) -> Duration {
    Duration::from_secs_f64(count)
}

/// Runs a case on healthy caches of two and three copies. It gets the pod of the primary and that of a standby.
fn simulate(case: impl Fn(&mut World, usize, usize)) {
    struct Seed(u64);
    impl Drop for Seed {
        fn drop(&mut self) {
            if std::thread::panicking() {
                eprintln!("The seed was {}.", self.0);
            }
        }
    }
    for seed in (0..std::env::var("SEEDS").map_or(60, |count| count.parse().unwrap())).map(Seed) {
        let mut world = World::new(seed.0, 2 + seed.0 as usize % 2);
        world.run_until(seconds(3.0), World::is_healthy);
        let settling = seconds(world.rng.random_range(0.5..2.5));
        world.run(settling);
        assert!(world.has_confirmed());
        world.longest_pause = Duration::ZERO;
        case(&mut world, 0, 1);
    }
}

fn isolate(world: &mut World, pod: usize) {
    for other in (0..world.pods.len()).chain([API]) {
        world.cuts.extend([(pod, other), (other, pod)]);
    }
}

fn heal(world: &mut World) {
    world.cuts.clear();
    (world.is_api_down, world.api_delay, world.network_delay) = (false, STEP, STEP);
    (world.loss, world.overflow) = (0.0, 0.0);
    world.pods.iter_mut().flatten().for_each(|process| process.is_frozen = false);
    world.run_until(seconds(90.0), |world| world.is_healthy() || world.pods.iter().any(Option::is_none));
    while let Some(pod) = world.pods.iter().position(Option::is_none) {
        world.start(pod, true);
        world.run_until(seconds(90.0), |world| world.is_healthy() || world.pods.iter().any(Option::is_none));
    }
}

const LOSSES: [fn(&mut World, usize); 4] = [
    |world, pod| world.pods[pod] = None,
    |world, pod| world.start(pod, false),
    |world, pod| world.process(pod).is_frozen = true,
    isolate,
];

#[test]
fn a_standby_takes_over_from_a_primary_that_is_killed_restarted_frozen_or_cut_off() {
    for lose in LOSSES {
        simulate(|world, primary, _| {
            lose(world, primary);
            world.run(seconds(1.4));
            assert!(world.primary().is_some_and(|new| new != primary));
            heal(world);
            assert!(world.longest_pause < seconds(1.4), "{:?}", world.longest_pause);
            assert_eq!(world.wipes, 0);
        });
    }
}

#[test]
fn a_standby_that_has_seen_its_primary_end_does_not_wait_out_its_promise() {
    for lose in &LOSSES[..2] {
        simulate(|world, primary, _| {
            lose(world, primary);
            world.run_until(seconds(0.25), |world| world.primary().is_some_and(|new| new != primary));
        });
    }
}

#[test]
fn a_primary_is_dismissed_only_if_it_is_frozen_and_has_been_replaced() {
    simulate(|world, primary, _| {
        world.is_api_down = true;
        world.process(primary).is_frozen = true;
        world.run(seconds(5.0));
        assert_eq!(world.dismissed, 0);
        world.is_api_down = false;
        world.run_until(seconds(5.0), |world| world.pods[primary].is_none());
        heal(world);

        let primary = world.primary().unwrap();
        world.cuts.extend((0..world.pods.len()).chain([API]).map(|other| (primary, other)));
        world.run(seconds(5.0));
        heal(world);
        assert_ne!(world.primary(), Some(primary));
        assert_eq!((world.dismissed, world.wipes), (1, 0));
    });
}

#[test]
fn a_stall_of_all_copies_changes_no_role() {
    simulate(|world, primary, _| {
        for stall in [0.6, 0.95, 3.0] {
            world.pods.iter_mut().flatten().for_each(|process| process.is_frozen = true);
            world.run(seconds(stall));
            heal(world);
            world.run(seconds(2.0));
            assert_eq!((world.primary(), world.dismissed), (Some(primary), 0));
        }
    });
}

#[test]
fn losing_a_standby_holds_up_no_write() {
    for lose in LOSSES {
        simulate(|world, primary, standby| {
            lose(world, standby);
            world.run(2 * LAPSE + seconds(2.0));
            heal(world);
            assert_eq!((world.primary(), world.longest_pause), (Some(primary), STEP));
        });
    }
}

#[test]
fn a_healthy_cache_needs_no_api_server() {
    simulate(|world, primary, standby| {
        world.api_delay = seconds(8.0);
        world.run(2 * LAPSE);
        world.is_api_down = true;
        world.run(2 * LAPSE);
        assert_eq!(world.longest_pause, STEP);
        // Either end now tries a write, and never learns what became of it.
        for pod in [standby, primary] {
            world.process(pod).is_frozen = true;
            world.run(seconds(1.5));
            world.process(pod).is_frozen = false;
            world.run(2 * LAPSE);
        }
        assert!(world.longest_pause < seconds(1.8), "{:?}", world.longest_pause);
    });
}

#[test]
fn a_rollout_loses_no_acknowledged_write() {
    simulate(|world, _, _| {
        for pod in (0..world.pods.len()).rev().cycle().take(6) {
            world.terminate(pod);
            while world.pods[pod].is_some() {
                let acknowledged = world.acknowledged;
                world.run(STEP);
                assert!(world.writes.includes(world.acknowledged, acknowledged));
            }
            heal(world);
        }
        assert!(world.longest_pause < seconds(0.25), "{:?}", world.longest_pause);
        assert_eq!(world.dismissed, 0);
    });
}

#[test]
fn the_last_good_copy_waits_for_another() {
    simulate(|world, _, _| {
        let acknowledged = world.acknowledged;
        (0..world.pods.len()).for_each(|pod| world.terminate(pod));
        world.run(seconds(10.0));
        assert_eq!(world.pods.iter().flatten().count(), 1);
        heal(world);
        assert!(world.writes.includes(world.acknowledged, acknowledged));
    });
}

#[test]
fn a_handover_that_cannot_finish_is_given_up() {
    simulate(|world, primary, _| {
        world.cuts.extend((1..world.pods.len()).map(|standby| (standby, API)));
        world.terminate(primary);
        world.run(seconds(20.0));
        assert_eq!(world.pods.iter().flatten().count(), world.pods.len());
        assert!((seconds(1.0)..seconds(2.0)).contains(&world.longest_pause), "{:?}", world.longest_pause);
    });
}

#[test]
fn no_handover_begins_while_the_api_server_is_down() {
    simulate(|world, primary, _| {
        world.is_api_down = true;
        world.run(3 * STEP);
        world.terminate(primary);
        world.run(seconds(20.0));
        assert_eq!((world.primary(), world.longest_pause), (Some(primary), STEP));
    });
}

#[test]
fn after_all_are_lost_the_pod_of_the_last_primary_leads_with_its_snapshot() {
    simulate(|world, primary, standby| {
        world.terminate(primary);
        heal(world);
        let last = world.primary().unwrap();
        (0..world.pods.len()).for_each(|pod| world.start(pod, pod == standby));
        world.run_until(LAPSE + seconds(4.0), World::is_healthy);
        assert_eq!(world.process(last).orders.duty, Duty::Lead { keeps_data: true });
    });
}

#[test]
fn a_copy_that_is_known_to_be_behind_leads_only_without_its_data() {
    simulate(|world, primary, _| {
        isolate(world, primary);
        world.pods.truncate(2);
        world.run(seconds(3.0));
        world.pods[1] = None;
        world.cuts.clear();
        world.run_until(3 * LAPSE, |world| world.primary().is_some());
        assert_eq!(world.process(primary).orders.duty, Duty::Lead { keeps_data: false });
    });
}

#[test]
fn a_primary_that_stopped_alone_is_replaced_without_a_wait() {
    simulate(|world, primary, _| {
        world.pods.truncate(1);
        world.terminate(primary);
        world.run_until(seconds(35.0), |world| world.pods[primary].is_none());
        world.start(primary, true);
        world.run_until(seconds(0.2), |world| world.primary().is_some());
    });
}

#[test]
fn a_deleted_record_comes_back() {
    simulate(|world, primary, _| {
        world.stored = None;
        world.run_until(seconds(3.0), World::is_healthy);
        assert_eq!((world.primary(), world.longest_pause), (Some(primary), STEP));
    });
}

#[test]
fn the_primary_learns_what_its_smallest_standby_can_hold() {
    simulate(|world, primary, standby| assert_eq!(world.process(primary).orders.capacity, Some(100 + standby as u64)));
}

#[test]
fn faults_on_top_of_each_other_break_no_rule_and_heal() {
    simulate(|world, _, _| {
        for _ in 0..150 {
            let count = world.pods.len();
            let (pod, other) = (world.rng.random_range(0..count), world.rng.random_range(0..=count));
            let other = if other == count { API } else { other };
            match world.rng.random_range(0..20) {
                0 => world.pods[pod] = None,
                1 => world.start(pod, other == API),
                2 => world.terminate(pod),
                3 | 4 => world.pods[pod].iter_mut().for_each(|process| process.is_frozen ^= true),
                5 | 6 => _ = world.cuts.insert((pod, other)),
                7 => _ = world.cuts.insert((other, pod)),
                8 => isolate(world, pod),
                9 => world.is_api_down ^= true,
                10 | 11 => world.api_delay = seconds(world.rng.random_range(0.0..6.0)),
                12 => (world.network_delay, world.loss) = (seconds(world.rng.random_range(0.0..1.0)), 0.2),
                13 => world.overflow = 0.01,
                14 | 15 => world.cuts.clear(),
                _ => heal(world),
            }
            let longest = if world.rng.random_bool(0.1) { 25.0 } else { 2.0 };
            let time = seconds(world.rng.random_range(0.0..longest));
            world.run(time);
        }
        heal(world);
    });
}
