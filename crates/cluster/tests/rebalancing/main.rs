//! The map's rules under every kind of trouble. `SEEDS=1000` runs more cases.

mod world;

use std::time::Duration;

use ebbcache_cluster::{CacheId, HashSlot};
use rand::RngExt;
use world::World;

fn counts(world: &World) -> Vec<usize> {
    world.stored.map.caches.values().map(|cache| cache.slots.len()).collect()
}

fn assert_even(world: &World, caches: u16) {
    let (counts, least) = (counts(world), HashSlot::COUNT / usize::from(caches));
    assert_eq!((counts.len(), world.running()), (caches.into(), caches.into()));
    assert!(counts.iter().all(|count| (least..=least + 1).contains(count)), "{counts:?}");
}

#[test]
fn resizing_moves_the_fewest_slots_and_loses_nothing() {
    let mut world = World::new(0, 2);
    world.settle();
    for caches in [4, 3, 64, 63, 7, 1, 5] {
        let (before, moved) = (counts(&world), world.slots_moved);
        world.resize(caches, "");
        world.settle();
        assert_even(&world, caches);
        let (share, odd) = (HashSlot::COUNT / usize::from(caches), HashSlot::COUNT % usize::from(caches));
        let staying = before.iter().take(caches.into());
        let most_kept = staying.clone().map(|&it| it.min(share)).sum::<usize>();
        let most_kept = most_kept + staying.filter(|&&it| it > share).count().min(odd);
        assert_eq!((world.slots_moved - moved, world.losses), (HashSlot::COUNT - most_kept, 0), "to {caches}");
    }
}

#[test]
fn a_removal_that_is_taken_back_loses_nothing() {
    for ticks in [10, 30, 100, 400] {
        let mut world = World::new(ticks, 6);
        world.settle();
        world.resize(2, "");
        (0..ticks).for_each(|_| world.tick());
        world.resize(6, "");
        world.settle();
        assert_even(&world, 6);
        assert_eq!(world.losses, 0);
    }
}

#[test]
fn no_slot_leaves_for_good_until_all_can() {
    let goal_of = |world: &World| world.stored.goal.clone().unwrap();
    let run = |world: &mut World| (0..1500).for_each(|_| world.tick());
    for (before, after) in [(3, 2), (8, 2)] {
        let mut world = World::new(0, before);
        world.settle();
        world.capacity = 12_000;
        world.set_goal(after, "");
        run(&mut world);
        let shortfall = goal_of(&world).fit(&world.stored.map).unwrap().unwrap_err();
        assert_eq!((shortfall.cache, world.slots_moved), (CacheId(0), 0));

        world.capacity = 20_000;
        run(&mut world);
        assert_eq!(goal_of(&world).givers(&world.stored.map).count(), 0);
        world.resize(after, "");
        world.settle();
        assert_even(&world, after);
        assert!(world.losses == 0 && world.stored.map.caches.values().all(|cache| cache.load.is_none()));
    }
}

#[test]
fn pinned_slots_go_where_they_are_told() {
    let mut world = World::new(0, 2);
    world.settle();
    world.resize(3, "16000-16383\n0-99 200-15999\n100-199");
    world.settle();
    assert_eq!((world.stored.map.slots_of(CacheId(1)).to_string(), world.losses), ("0-99 200-15999".into(), 0));
}

#[test]
fn a_wiped_map_is_written_back() {
    let mut world = World::new(0, 3);
    world.settle();
    world.resize(5, "");
    world.settle();
    let map = world.stored.map.clone();
    world.wipe_store();
    world.settle();
    assert_eq!((&world.stored.map, world.losses), (&map, 0));
}

#[test]
fn the_slots_of_a_cache_that_dies_while_it_is_removed_are_served_again() {
    let mut world = World::new(0, 4);
    world.settle();
    world.kill(CacheId(3));
    world.resize(3, "");
    world.settle();
    assert_even(&world, 3);
    assert!(world.losses > 0);
}

/// Every tick checks that a slot has one owner at most, which has its last value.
fn weather(seed: u64, most: u16, has_standbys: bool) {
    let (mut world, mut caches) = (World::new(seed, most), most);
    world.settle();
    world.trouble = world.rng.random_range(0.0..0.15);
    for round in 0..6 {
        caches = if round % 2 == 0 { world.rng.random_range(1..most) } else { most };
        world.resize(caches, "");
        for _ in 0..600 {
            world.tick();
            if world.running() == 0 || !world.rng.random_bool(0.03) {
                continue;
            }
            let (victim, time) = (world.victim(), Duration::from_millis(world.rng.random_range(0..3000)));
            match world.rng.random_range(0..10) {
                0 => world.store_down_until = world.now + time / 2,
                1 | 2 => world.freeze(victim, time),
                3 | 4 => world.cut_link(victim),
                _ if has_standbys => world.fail_over(victim),
                _ => world.kill(victim),
            }
        }
    }
    world.trouble = 0.0;
    world.settle();
    assert_even(&world, caches);
}

fn seeds(usual: u64) -> std::ops::Range<u64> {
    0..std::env::var("SEEDS").map_or(usual, |count| count.parse().unwrap())
}

#[test]
fn a_slot_has_one_owner_with_all_its_keys_whoever_dies() {
    for seed in seeds(40) {
        println!("seed {seed}");
        weather(seed, 2 + seed as u16 % 5, seed % 2 == 0);
    }
}

#[test]
fn the_same_with_64_caches() {
    for seed in seeds(20).step_by(10) {
        println!("seed {seed}");
        weather(seed, 64, seed % 20 == 0);
    }
}
