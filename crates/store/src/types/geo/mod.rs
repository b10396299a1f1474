//! Sorted sets as maps: a member's score is the code of the grid cell that it lies in.
//!
//! A search first finds a rectangle of cells that surrounds its area. The codes in a rectangle lie between those of
//! two corners, but so do many others, so a rectangle whose range holds many members is halved until it fits better.

mod point;

use std::f64::consts::FRAC_PI_2;
use std::ops::ControlFlow;

pub use point::Point;
use point::{BITS, CELLS, EARTH_RADIUS, LATITUDE, LONGITUDE, STRIPES, deinterleave, interleave};

use super::sorted_set::{Scored, SortedSetRef};

/// Looking at this many members costs about as much as finding two more ranges.
const MEMBERS_WORTH_HALVING: usize = 48;

/// Lengths are in metres.
#[derive(Clone, Copy, Debug)]
pub enum Shape {
    Circle { radius: f64 },
    Box { width: f64, height: f64 },
}

#[derive(Clone, Copy, Debug)]
pub struct Area {
    pub centre: Point,
    pub shape: Shape,
}

/// Columns and rows, both ends included.
#[derive(Clone, Copy)]
struct Rectangle {
    low: [i64; 2],
    high: [i64; 2],
}

impl Area {
    /// The distance from the centre to `point`, if that is within the area.
    #[inline]
    pub fn distance_to(&self, point: Point) -> Option<f64> {
        match self.shape {
            Shape::Circle { radius } => Some(self.centre.distance(point)).filter(|&distance| distance <= radius),
            Shape::Box { width, height } => {
                let abreast = Point { longitude: self.centre.longitude, ..point };
                let is_within =
                    point.meridian_distance(self.centre) <= height / 2.0 && point.distance(abreast) <= width / 2.0;
                is_within.then(|| self.centre.distance(point))
            }
        }
    }

    /// Calls `found` with each member in the area and its distance, until that breaks.
    pub fn search<'a>(&self, set: SortedSetRef<'a>, mut found: impl FnMut(Scored<'a>, f64) -> ControlFlow<()>) {
        let _ = self.tiles().try_for_each(|tile| self.search_in(tile, set, &mut found));
    }

    fn search_in<'a>(
        &self,
        rectangle: Rectangle,
        set: SortedSetRef<'a>,
        found: &mut impl FnMut(Scored<'a>, f64) -> ControlFlow<()>,
    ) -> ControlFlow<()> {
        let (first, last) = (interleave(rectangle.low), interleave(rectangle.high));
        // Beyond 2^53 a double has no room for the one that is added.
        let ranks = set.ranks_by_score(first as f64..((last + 1) as f64).max((last as f64).next_up()));
        if ranks.len() > MEMBERS_WORTH_HALVING && last - first > 2 * rectangle.cells() {
            let halves = rectangle.halves_at((first ^ last).ilog2());
            return halves.into_iter().try_for_each(|half| self.search_in(half, set, found));
        }
        set.range(ranks).try_for_each(|member| {
            // Each axis's bits keep their order when the other's are masked out.
            let code = member.score.get() as u64;
            let is_within = |mask: u64| (first & mask..=last & mask).contains(&(code & mask));
            let is_in_rectangle = is_within(STRIPES[0]) & is_within(!STRIPES[0]);
            let distance = if is_in_rectangle { self.distance_to(Point::from_cell(deinterleave(code))) } else { None };
            distance.map_or(ControlFlow::Continue(()), |distance| found(member, distance))
        })
    }

    /// A rectangle around the area. Its columns may run off either side of the map, but go round it at most once.
    fn bounds(&self) -> Rectangle {
        let Point { longitude, latitude } = self.centre;
        // A sine of one or more means that every longitude is within reach.
        let arcsine = |sine: f64| if (0.0..1.0).contains(&sine) { sine.asin() } else { f64::INFINITY };
        let angle = |metres: f64| metres / EARTH_RADIUS;
        let sine = |metres: f64| angle(metres).min(FRAC_PI_2).sin();
        let (sideways, upwards) = match self.shape {
            Shape::Circle { radius } => (arcsine(sine(radius) / latitude.to_radians().cos()), angle(radius)),
            Shape::Box { width, height } => {
                let nearest_to_pole = (latitude.abs().to_radians() + angle(height / 2.0)).min(FRAC_PI_2);
                (2.0 * arcsine(sine(width / 4.0) / nearest_to_pole.cos()), angle(height / 2.0))
            }
        };
        // Two cells to spare make up for rounding.
        let columns = LONGITUDE.cell(sideways.to_degrees().min(180.0) - 180.0) + 2;
        let (column, upwards) = (LONGITUDE.cell(longitude), upwards.to_degrees().min(180.0));
        Rectangle {
            low: [column - columns.min(CELLS / 2), (LATITUDE.cell(latitude - upwards) - 2).max(0)],
            high: [column + columns.min(CELLS / 2 - 1), (LATITUDE.cell(latitude + upwards) + 2).min(CELLS - 1)],
        }
    }

    /// The bounds, cut up by the centre's square of a coarse grid and the eight around it. The size and order of the
    /// squares are Redis's, so that unsorted results come in the same order.
    fn tiles(&self) -> impl Iterator<Item = Rectangle> {
        const ORDER: [[i64; 2]; 9] = [[0, 0], [0, 1], [0, -1], [1, 0], [-1, 0], [1, 1], [-1, 1], [1, -1], [-1, -1]];
        let (bounds, centre) = (self.bounds(), self.centre.cell());
        let covers = |&size: &u32| {
            let squares_to = |corner: [i64; 2], axis: usize| (corner[axis] >> size).abs_diff(centre[axis] >> size);
            (0..2).all(|axis| squares_to(bounds.low, axis) <= 1 && squares_to(bounds.high, axis) <= 1)
        };
        let size = (self.least_square_size()..BITS).find(covers).unwrap_or(BITS);
        ORDER.into_iter().filter_map(move |step| {
            let corner = |axis: usize| ((centre[axis] >> size) + step[axis]) << size;
            let low = [0, 1].map(|axis| corner(axis).max(bounds.low[axis]));
            let high = [0, 1].map(|axis| (corner(axis) + (1 << size) - 1).min(bounds.high[axis]));
            let on_map = |cell: i64| cell.rem_euclid(CELLS);
            let with_edge = |cell: i64| if on_map(cell) == CELLS - 1 { CELLS } else { on_map(cell) };
            (low[0] <= high[0] && low[1] <= high[1])
                .then(|| Rectangle { low: low.map(on_map), high: high.map(with_edge) })
        })
    }

    /// In doublings of one cell.
    fn least_square_size(&self) -> u32 {
        const HALF_EQUATOR: f64 = 20_037_726.37;
        let reach = match self.shape {
            Shape::Circle { radius } => radius,
            Shape::Box { width, height } => (width * width + height * height).sqrt() / 2.0,
        };
        let doublings = (0..BITS + 3).take_while(|&count| reach * f64::from(1 << count) < HALF_EQUATOR).count() as u32;
        let polar = [66.0, 80.0].into_iter().filter(|&limit| self.centre.latitude.abs() > limit).count() as u32;
        BITS - doublings.saturating_sub(1 + polar).clamp(1, BITS)
    }
}

impl Rectangle {
    fn cells(&self) -> u64 {
        ((self.high[0] - self.low[0] + 1) * (self.high[1] - self.low[1] + 1)) as u64
    }

    /// The parts in which this bit of the code is 0 and 1. It must be the highest in which the corners differ.
    fn halves_at(self, bit: u32) -> [Self; 2] {
        let axis = 1 - bit as usize % 2;
        let (mut lower, mut upper) = (self, self);
        upper.low[axis] = self.high[axis] >> (bit / 2) << (bit / 2);
        lower.high[axis] = upper.low[axis] - 1;
        [lower, upper]
    }
}
