//! Which keys each eviction policy keeps.

use std::ops::Range;

use ebbcache_store::types::string::Str;
use ebbcache_store::{Access, Db, Deadline, EvictionSettings, KeyHasher, Location, Policy, Store, UnixMillis};
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

/// Keys are numbers. Every seventh is in a second database, so that each test covers the choice between them.
struct Cache {
    store: Store,
    hasher: KeyHasher,
}

fn db_of(key: u32) -> Db {
    Db(key.is_multiple_of(7).into())
}

impl Cache {
    fn new(policy: Policy) -> Self {
        let hasher = KeyHasher::new([1, 2, 3, 4]);
        let mut cache = Self { store: Store::new(2, hasher.clone(), 5, UnixMillis(0)), hasher };
        cache.set_policy(policy);
        cache
    }

    fn set_policy(&mut self, policy: Policy) {
        self.store.configure_eviction(EvictionSettings { policy, ..Default::default() });
    }

    fn find(&self, key: u32) -> Option<Location> {
        self.store.find(db_of(key), self.hasher.hash(&key.to_le_bytes()), &key.to_le_bytes())
    }

    fn add(&mut self, key: u32, size: usize, deadline: Deadline) {
        let (bytes, value) = (key.to_le_bytes(), vec![0; size]);
        self.store.insert(db_of(key), self.hasher.hash(&bytes), &bytes, Str::record(&value).expiring(deadline));
    }

    /// Each key has a TTL, and the higher ones live longer.
    fn fill(&mut self, keys: Range<u32>) {
        keys.for_each(|key| self.add(key, 8, Deadline::at(UnixMillis(1_000_000 + i64::from(key)))));
    }

    fn touch(&mut self, keys: Range<u32>, access: Access) {
        keys.for_each(|key| self.store.touch(self.find(key).unwrap(), access));
    }

    fn evict_down_to(&mut self, keys: usize) {
        while self.store.len() > keys
            && let Some(victim) = self.store.victim()
        {
            self.store.remove(victim);
        }
    }

    fn kept(&self, keys: Range<u32>) -> usize {
        keys.filter(|&key| self.find(key).is_some()).count()
    }

    /// Reads each key and writes it if it is missing, with room for `room` keys. Returns the misses.
    fn serve(&mut self, room: usize, keys: impl IntoIterator<Item = u32>) -> usize {
        let mut misses = 0;
        for key in keys {
            if let Some(at) = self.find(key) {
                self.store.touch(at, Access::Read);
            } else {
                misses += 1;
                self.add(key, 8, Deadline::NEVER);
                self.evict_down_to(room);
            }
        }
        misses
    }
}

fn random_keys(count: usize, keys: Range<u32>) -> impl Iterator<Item = u32> {
    let mut rng = SmallRng::seed_from_u64(6);
    (0..count).map(move |_| rng.random_range(keys.clone()))
}

#[test]
fn noeviction_offers_no_victim() {
    let mut cache = Cache::new(Policy::NoEviction);
    cache.fill(0..100);
    assert_eq!((cache.store.victim(), cache.store.evictable()), (None, 0));
}

#[test]
fn recency_is_told_apart_within_one_millisecond() {
    for policy in [Policy::AllKeysLru, Policy::VolatileLru, Policy::AllKeysAdaptive, Policy::VolatileAdaptive] {
        let mut cache = Cache::new(policy);
        cache.fill(0..4000);
        cache.touch(0..1000, Access::Read);
        cache.evict_down_to(2000);
        assert!(cache.kept(0..1000) >= 980 && cache.kept(1000..2000) < 150, "{policy:?}");
    }
}

#[test]
fn lrm_counts_writes_and_not_reads() {
    for policy in [Policy::AllKeysLrm, Policy::VolatileLrm] {
        let mut cache = Cache::new(policy);
        cache.fill(0..4000);
        cache.touch(0..500, Access::Write);
        cache.touch(500..1000, Access::Read);
        cache.evict_down_to(2000);
        assert!(cache.kept(0..500) >= 490 && cache.kept(500..1000) < 50, "{policy:?}");
    }
}

#[test]
fn lfu_prefers_frequent_keys_to_recent_ones() {
    for policy in [Policy::AllKeysLfu, Policy::VolatileLfu] {
        let mut cache = Cache::new(policy);
        cache.fill(0..4000);
        (0..100).for_each(|_| cache.touch(0..500, Access::Read));
        cache.touch(500..4000, Access::Read);
        cache.evict_down_to(2000);
        assert!(cache.kept(0..500) >= 495, "{policy:?}");
    }
}

#[test]
fn the_lfu_counter_follows_its_settings() {
    let counter_after = |lfu_log_factor, lfu_decay_minutes, idle_minutes: i64| {
        let (mut cache, policy) = (Cache::new(Policy::AllKeysLfu), Policy::AllKeysLfu);
        cache.store.configure_eviction(EvictionSettings { policy, samples: 5, lfu_log_factor, lfu_decay_minutes });
        cache.fill(0..1);
        (0..100).for_each(|_| cache.touch(0..1, Access::Read));
        cache.store.set_time(UnixMillis(idle_minutes * 60_000));
        cache.store.frequency(cache.find(0).unwrap())
    };
    assert_eq!(counter_after(0, 1, 0), 105);
    assert_eq!(counter_after(0, 2, 10), 100);
    assert_eq!(counter_after(0, 0, 10), 105);
    assert_eq!(counter_after(0, 1, 200), 0);
    assert!((7..=14).contains(&counter_after(10, 1, 0)));
}

#[test]
fn volatile_ttl_takes_the_nearest_deadlines() {
    let mut cache = Cache::new(Policy::VolatileTtl);
    cache.fill(0..4000);
    cache.touch(0..1000, Access::Write);
    cache.evict_down_to(2000);
    assert!(cache.kept(0..1000) < 100 && cache.kept(3000..4000) >= 990);
}

#[test]
fn random_policies_favour_no_key() {
    for policy in [Policy::AllKeysRandom, Policy::VolatileRandom] {
        let mut cache = Cache::new(policy);
        cache.fill(0..4000);
        cache.touch(3000..4000, Access::Write);
        cache.evict_down_to(2000);
        assert!([0..1000, 3000..4000].into_iter().all(|keys| cache.kept(keys).abs_diff(500) < 80), "{policy:?}");
    }
}

#[test]
fn a_policy_can_evict_all_its_keys_and_no_others() {
    use Policy::*;
    let all_keys = [AllKeysAdaptive, AllKeysLru, AllKeysLfu, AllKeysLrm, AllKeysRandom];
    for policy in all_keys.into_iter().chain([
        VolatileAdaptive,
        VolatileLru,
        VolatileLfu,
        VolatileLrm,
        VolatileRandom,
        VolatileTtl,
    ]) {
        let mut cache = Cache::new(policy);
        (0..3000).for_each(|key| cache.add(key, 8, Deadline::NEVER));
        cache.fill(3000..3100);
        cache.evict_down_to(0);
        let spared = if policy.is_volatile() { 3000 } else { 0 };
        assert_eq!((cache.store.len(), cache.kept(0..3000)), (spared, spared), "{policy:?}");
    }
}

#[test]
fn adaptive_keeps_the_working_set_through_a_scan() {
    let kept_by = |policy| {
        let mut cache = Cache::new(policy);
        cache.serve(4000, random_keys(30_000, 0..2000).chain(10_000..50_000));
        cache.kept(0..2000)
    };
    assert!(kept_by(Policy::AllKeysAdaptive) >= 1900, "{}", kept_by(Policy::AllKeysAdaptive));
    assert_eq!(kept_by(Policy::AllKeysLru), 0);
}

#[test]
fn adaptive_lets_go_of_a_working_set_that_is_no_longer_used() {
    let mut cache = Cache::new(Policy::AllKeysAdaptive);
    cache.serve(4000, random_keys(100_000, 0..3000));
    let misses = cache.serve(4000, random_keys(50_000, 10_000..13_000));
    assert!(misses < 3600, "{misses}");
}

#[test]
fn adaptive_evicts_large_values_first_but_not_a_busy_or_new_one() {
    let mut cache = Cache::new(Policy::AllKeysAdaptive);
    (0..4000).for_each(|key| cache.add(key, if key % 4 == 0 { 4000 } else { 8 }, Deadline::NEVER));
    cache.add(5000, 1 << 20, Deadline::NEVER);
    for keys in (3200..4000).rev() {
        cache.evict_down_to(keys);
        cache.touch(5000..5001, Access::Read);
    }
    let small_kept = (0..4000).filter(|&key| key % 4 != 0 && cache.find(key).is_some()).count();
    assert!(small_kept >= 2850, "{small_kept}");
    cache.add(5001, 1 << 20, Deadline::NEVER);
    cache.evict_down_to(100);
    assert_eq!(cache.kept(5000..5002), 2);
}

#[test]
fn adaptive_records_cost_two_bytes_a_key_and_are_given_back() {
    let mut cache = Cache::new(Policy::AllKeysAdaptive);
    cache.serve(50_000, 0..70_000);
    let with_records = cache.store.usage().tables;
    cache.set_policy(Policy::AllKeysLru);
    while cache.store.shrink_tables() {}
    assert!((95_000..=102_000).contains(&(with_records - cache.store.usage().tables)));
}

#[test]
fn idle_time_is_kept_from_adaptive_to_lru() {
    let mut cache = Cache::new(Policy::AllKeysAdaptive);
    cache.fill(0..1);
    (0..100).for_each(|_| cache.touch(0..1, Access::Read));
    cache.store.set_time(UnixMillis(1000));
    cache.touch(0..1, Access::Read);
    cache.store.set_time(UnixMillis(61_000));
    for policy in [Policy::AllKeysAdaptive, Policy::AllKeysLru] {
        cache.set_policy(policy);
        assert!(cache.store.idle_seconds(cache.find(0).unwrap()).abs_diff(60) <= 1);
    }
}

#[test]
fn a_new_large_key_gets_its_chance_at_any_rate_of_reads() {
    const ROOM: usize = 8000;
    for reads_per_write in [0, 10, 200] {
        let mut cache = Cache::new(Policy::AllKeysAdaptive);
        (0..ROOM as u32).for_each(|key| cache.add(key, 300, Deadline::NEVER));
        let (mut reads, mut lost) = (random_keys(usize::MAX, 0..2000), 0);
        for key in 10_000..26_000 {
            cache.serve(ROOM, reads.by_ref().take(reads_per_write));
            cache.add(key, if key % 200 == 0 { 20_000 } else { 300 }, Deadline::NEVER);
            // It is read back, and deleted, when a twentieth of the cache has turned over.
            if key % 200 == 0 && key >= 10_400 {
                cache.find(key - 400).map_or_else(|| lost += 1, |at| cache.store.remove(at));
            }
            cache.evict_down_to(ROOM);
        }
        assert_eq!(lost, 0, "{reads_per_write} reads for each write");
    }
}

#[test]
fn volatile_adaptive_keeps_the_working_set_through_a_scan_beside_keys_that_must_stay() {
    for lasting in [1000, 50_000] {
        let mut cache = Cache::new(Policy::VolatileAdaptive);
        (0..lasting).for_each(|key| cache.add(1_000_000 + key, 8, Deadline::NEVER));
        cache.fill(0..2000);
        random_keys(100_000, 0..2000).for_each(|key| cache.touch(key..key + 1, Access::Read));
        for key in 10_000..40_000 {
            cache.fill(key..key + 1);
            cache.evict_down_to(lasting as usize + 4000);
        }
        assert!(cache.kept(0..2000) >= 1900, "{} beside {lasting}", cache.kept(0..2000));
        assert_eq!(cache.kept(1_000_000..1_000_000 + lasting), lasting as usize);
    }
}
