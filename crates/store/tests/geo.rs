//! Searches of a map, checked against measuring the distance to every member.

use std::ops::ControlFlow;

use ebbcache_store::Kind;
use ebbcache_store::types::geo::{Area, Point, Shape};
use ebbcache_store::types::sorted_set::SortedSet;
use ebbcache_store::types::{Draft, Holder, Limits, Score, Type};
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

/// Within about `spread` degrees of `centre`, and often on the very edge of the map.
fn point_near(centre: (f64, f64), spread: f64, rng: &mut SmallRng) -> Point {
    let longitude = (centre.0 + rng.random_range(-spread..spread) + 180.0).rem_euclid(360.0) - 180.0;
    let latitude = (centre.1 + rng.random_range(-spread..spread)).clamp(-85.051_128_78, 85.051_128_78);
    let is_on_edge = longitude.abs() > 179.0 && rng.random_ratio(1, 10);
    Point::new(if is_on_edge { 180.0 * longitude.signum() } else { longitude }, latitude).unwrap()
}

#[test]
fn a_search_finds_each_member_in_its_area_once() {
    let mut rng = SmallRng::seed_from_u64(1);
    let places = [(0.0, 0.0), (13.4, 52.5), (180.0, -20.0), (-180.0, 85.0), (45.0, -80.0)];
    for (centre, spread) in places.into_iter().flat_map(|centre| [1e-4, 0.5, 20.0, 180.0].map(|by| (centre, by))) {
        let (mut draft, limits) = (Draft::new(Kind::SortedSet, 0), Limits { entries: 128 });
        for member in 0..1000u32 {
            let score = Score::new(point_near(centre, spread, &mut rng).score()).unwrap();
            SortedSet::insert(&mut draft, &member.to_le_bytes(), score, limits);
        }
        let (set, mut total) = (SortedSet::view(draft.value()), 0);
        for round in 0..40 {
            let mut length = || rng.random::<f64>().powi(2) * spread * 250_000.0;
            let shape = match round % 2 {
                0 => Shape::Circle { radius: length() },
                _ => Shape::Box { width: length(), height: length() },
            };
            let (area, mut found) = (Area { centre: point_near(centre, spread, &mut rng), shape }, Vec::new());
            area.search(set, |member, _| {
                found.push(member);
                ControlFlow::Continue(())
            });
            found.sort_unstable();
            let expected =
                set.iter().filter(|member| area.distance_to(Point::from_score(member.score.get())).is_some());
            assert!(found.iter().copied().eq(expected), "{area:?}");
            total += found.len();
        }
        assert!(total > 1000);
    }
}
