//! Each answer, against the truth.

mod cache;

use cache::Cache;
use ebbcache_insight::{Census, Prefixes, SCALES, TooLittle};
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use store::Policy::{self, *};

const LIMIT: usize = 64 << 20;
const PACE: i64 = 50_000;

/// One step of a workload.
type Step = fn(&mut Cache, &mut SmallRng, u32);

fn run(cache: &mut Cache, steps: std::ops::Range<u32>, step: Step) {
    let mut rng = SmallRng::seed_from_u64(steps.start.into());
    steps.for_each(|number| step(cache, &mut rng, number));
}

fn name(number: u32) -> [u8; 4] {
    number.to_le_bytes()
}

/// The odds of a key fall with its number, roughly as in Zipf's law.
fn popular(rng: &mut SmallRng, keys: u32) -> u32 {
    (rng.random::<f64>().powi(4) * f64::from(keys)) as u32
}

#[track_caller]
fn assert_curve(policy: Policy, step: Step) {
    let measure = |mut cache: Cache| {
        run(&mut cache, 0..100_000, step);
        cache.reset_counts();
        run(&mut cache, 100_000..200_000, step);
        cache
    };
    let cache = measure(Cache::new(LIMIT, policy, PACE, 1));
    let truth =
        SCALES.map(|it| measure(Cache::new((it * LIMIT as f64) as usize, policy, PACE, 2).unwatched()).hit_ratio());
    let curve = cache.curve();
    assert!(curve.iter().zip(truth).all(|(a, b)| (a - b).abs() < 0.03), "{policy:?}: {curve:.3?} for {truth:.3?}");
    assert!(cache.insight.memory() <= LIMIT / 100 * 105 / 100, "{}", cache.insight.memory());
}

#[test]
fn the_curve_follows_the_policy() {
    for policy in [AllKeysAdaptive, AllKeysLru, AllKeysLfu, AllKeysRandom] {
        assert_curve(policy, |cache, rng, step| {
            let key = if step % 20_000 < 4000 { !step } else { popular(rng, 100_000) };
            cache.get_or_set(&name(key), 1000 << (key % 4), 0);
        });
    }
}

#[test]
fn the_curve_tells_apart_two_workloads_that_both_hit_half_the_time() {
    assert_curve(AllKeysLru, |cache, rng, _| cache.get_or_set(&name(rng.random_range(0..28_000)), 4000, 0));
    assert_curve(AllKeysLru, |cache, rng, step| {
        cache.get_or_set(&name(if rng.random() { rng.random_range(0..500) } else { !step }), 4000, 0);
    });
}

#[test]
fn the_curve_knows_of_ttls_and_deletes() {
    for policy in [VolatileAdaptive, VolatileTtl] {
        assert_curve(policy, |cache, rng, _| match popular(rng, 60_000) {
            key if rng.random_ratio(1, 20) => cache.delete(&name(key)),
            key => cache.get_or_set(&name(key), 4000, 500 << (key % 4)),
        });
    }
}

#[test]
fn the_curve_sees_when_clients_do_not_refill() {
    assert_curve(AllKeysLru, |cache, rng, _| {
        cache.get(&name(popular(rng, 50_000)));
        cache.set(&name(rng.random_range(0..50_000)), 4000, 0);
    });
}

#[test]
fn the_curve_says_when_it_has_seen_too_little_and_follows_a_change() {
    let mut cache = Cache::new(LIMIT, AllKeysAdaptive, 2000, 1);
    let wide: Step = |cache, rng, _| cache.get_or_set(&name(rng.random_range(0..28_000)), 4000, 0);
    run(&mut cache, 0..500, wide);
    assert!(matches!(cache.insight.curve(), Err(TooLittle::Reads(490..=500))));
    run(&mut cache, 500..200_000, wide);
    assert!(cache.curve()[1] < 0.35 && cache.curve()[4] > 0.95, "{:?}", cache.curve());
    run(&mut cache, 0..140_000, |cache, rng, _| cache.get_or_set(&name(!rng.random_range(0..2000)), 4000, 0));
    assert!(cache.curve()[1] > 0.97, "{:?}", cache.curve());
}

#[test]
fn misses_are_shared_out_among_their_causes() {
    let evenly: Step = |cache, rng, step| match rng.random_range(0..10) {
        0 => _ = cache.get(&name(!step)),
        1 => cache.delete(&name(rng.random_range(0..5000))),
        2 | 3 => cache.get_or_set(&name(rng.random_range(0..5000)), 100, 0),
        4 | 5 => cache.get_or_set(&name(rng.random_range(5000..10_000)), 100, 100),
        _ => cache.get_or_set(&name(rng.random_range(10_000..100_000)), 4000, 0),
    };
    // No sample by hash alone could tell these.
    let by_hot_keys: Step = |cache, rng, step| match step % 8 {
        0 => _ = cache.get(b"absent"),
        1 => cache.delete(b"flag"),
        2 => cache.get_or_set(b"flag", 10, 0),
        _ => cache.get_or_set(&name(rng.random_range(0..60_000)), 4000, 0),
    };
    for (step, pace) in [(evenly, PACE), (evenly, 1_000_000), (by_hot_keys, PACE), (by_hot_keys, 1_000_000)] {
        let mut cache = Cache::new(LIMIT, AllKeysAdaptive, pace, 1);
        run(&mut cache, 0..400_000, step);
        let (told, truth) = (cache.insight.misses().explain(), cache.misses);
        let is_close = told.iter().zip(truth).all(|(a, b)| a.abs_diff(b) < cache.missed() * 3 / 100);
        assert!(is_close, "{told:?} for {truth:?} at {pace} a second");
    }
}

#[test]
fn a_key_with_a_hundredth_of_the_traffic_is_named_within_a_second() {
    let mut cache = Cache::new(LIMIT, AllKeysLru, 1_000_000, 1);
    run(&mut cache, 0..1_000_000, |cache, rng, _| _ = cache.get(&name(rng.random_range(0..1000))));
    run(&mut cache, 0..1_000_000, |cache, rng, step| {
        cache.get(&name(if step % 100 == 0 { 7777 } else { rng.random_range(0..1000) }));
    });
    let hottest = cache.insight.hot_keys(3);
    assert!(hottest.iter().any(|key| *key.name == name(7777)));
    assert!(cache.insight.sample_shares().0 < 0.02 && cache.insight.sample_shares().1 < 0.01);
}

#[test]
fn a_prefix_with_a_twentieth_of_the_data_is_measured_however_few_its_keys() {
    let mut cache = Cache::new(16 << 30, AllKeysLru, PACE, 1);
    (0..200_000).for_each(|id| cache.set(format!("user:{id}:name").as_bytes(), 1600, 0));
    (0..11_000).for_each(|id| cache.set(format!("app:page:{id}").as_bytes(), 1600, (id % 2) * 1_000_000));
    (0..5).for_each(|id| cache.set(format!("app:report:{id}").as_bytes(), 4_800_000, 0));
    (0..22_000).for_each(|id| _ = cache.get(format!("app:page:{id}").as_bytes()));
    let (mut census, mut all) =
        (Census::new(&mut cache.store, &["user:1".into()]), Prefixes::for_merging(&["user:1".into()]));
    while census.advance(&cache.store) {}
    all.merge(&census.prefixes);
    cache.insight.add_traffic_to(&mut all);
    let rows = all.notable();
    let names: Vec<_> = rows.iter().map(|(name, _)| name.escape_ascii().to_string()).collect();
    assert_eq!(names[..3], ["user:", "user:1", "app:"]);
    let row = |name: &str| rows.iter().find(|row| row.0 == name.as_bytes()).unwrap().1;
    let (pages, reports) = (row("app:page:"), row("app:report:"));
    let told = [pages.keys, pages.share_without_ttl(), pages.hits, pages.misses, reports.bytes, row("user:1").keys];
    let truth = [11_000.0, 0.5, 11_000.0, 11_000.0, 1_500_000.0, 111_111.0];
    assert!(told.iter().zip(truth).all(|(a, b)| (a / b - 1.0).abs() < 0.1) && rows.len() == 5, "{told:?} {names:?}");
}
