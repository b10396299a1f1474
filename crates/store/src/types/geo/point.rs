//! Places on the Earth, and the scores that stand for them. The arithmetic is Redis's, so that results are equal.

/// Bits of precision on each axis.
pub(super) const BITS: u32 = 26;
pub(super) const CELLS: i64 = 1 << BITS;
/// In metres.
pub(super) const EARTH_RADIUS: f64 = 6_372_797.560_856;

/// Degrees from minus to plus this many, cut into [`CELLS`] cells.
#[derive(Clone, Copy)]
pub(super) struct Axis(f64);

pub(super) const LONGITUDE: Axis = Axis(180.0);
/// The Web Mercator map ends here.
pub(super) const LATITUDE: Axis = Axis(85.051_128_78);
const STANDARD_LATITUDE: Axis = Axis(90.0);

impl Axis {
    /// The upper end of the axis falls in a cell of its own, one past the last.
    #[inline]
    pub fn cell(self, degrees: f64) -> i64 {
        ((degrees + self.0) / (2.0 * self.0) * CELLS as f64) as i64
    }

    #[inline]
    fn middle(self, cell: i64) -> f64 {
        let edge = |cell: i64| cell as f64 / CELLS as f64 * (2.0 * self.0) - self.0;
        ((edge(cell) + edge(cell + 1)) / 2.0).clamp(-self.0, self.0)
    }
}

/// Column and row, with their bits interleaved. Cells that are near each other mostly have codes that are.
#[inline]
pub(super) fn interleave([column, row]: [i64; 2]) -> u64 {
    let spread = |cell: i64| (0..5).rfold(cell as u64, |bits, step| (bits | bits << (1 << step)) & STRIPES[step]);
    spread(column) << 1 | spread(row)
}

#[inline]
pub(super) fn deinterleave(code: u64) -> [i64; 2] {
    let gather =
        |bits: u64| (0..5).fold(bits & STRIPES[0], |bits, step| (bits | bits >> (1 << step)) & STRIPES[step + 1]);
    [gather(code >> 1) as i64, gather(code) as i64]
}

/// Alternating runs of 1, 2, 4, ... ones and zeros.
pub(super) const STRIPES: [u64; 6] =
    [u64::MAX / 3, u64::MAX / 5, u64::MAX / 0x11, u64::MAX / 0x101, u64::MAX / 0x1_0001, u64::MAX / 0x1_0000_0001];

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Point {
    pub longitude: f64,
    pub latitude: f64,
}

impl Point {
    /// `None` if it is off the map.
    pub fn new(longitude: f64, latitude: f64) -> Option<Self> {
        (longitude.abs() <= LONGITUDE.0 && latitude.abs() <= LATITUDE.0).then_some(Self { longitude, latitude })
    }

    #[inline]
    pub fn from_score(score: f64) -> Self {
        Self::from_cell(deinterleave(score as u64))
    }

    #[inline]
    pub(super) fn from_cell([column, row]: [i64; 2]) -> Self {
        Self { longitude: LONGITUDE.middle(column), latitude: LATITUDE.middle(row) }
    }

    #[inline]
    pub(super) fn cell(self) -> [i64; 2] {
        [LONGITUDE.cell(self.longitude), LATITUDE.cell(self.latitude)]
    }

    #[inline]
    pub fn score(self) -> f64 {
        interleave(self.cell()) as f64
    }

    /// The standard geohash. A score has the bits for ten characters, so the eleventh is always `0`.
    pub fn geohash(self) -> [u8; 11] {
        let code = interleave([LONGITUDE.cell(self.longitude), STANDARD_LATITUDE.cell(self.latitude)]);
        let digit = |index: usize| if index < 10 { (code >> (47 - 5 * index)) as usize % 32 } else { 0 };
        std::array::from_fn(|index| b"0123456789bcdefghjkmnpqrstuvwxyz"[digit(index)])
    }

    /// In metres along the surface, by the haversine formula.
    #[inline]
    pub fn distance(self, to: Self) -> f64 {
        let across = ((to.longitude.to_radians() - self.longitude.to_radians()) / 2.0).sin();
        if across == 0.0 {
            return self.meridian_distance(to);
        }
        let (from, to) = (self.latitude.to_radians(), to.latitude.to_radians());
        let along = ((to - from) / 2.0).sin();
        2.0 * EARTH_RADIUS * (along * along + from.cos() * to.cos() * across * across).sqrt().min(1.0).asin()
    }

    /// The distance due north or south to the other's latitude.
    #[inline]
    pub(super) fn meridian_distance(self, to: Self) -> f64 {
        EARTH_RADIUS * (to.latitude.to_radians() - self.latitude.to_radians()).abs()
    }
}
