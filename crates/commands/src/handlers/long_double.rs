//! The arithmetic of INCRBYFLOAT. Redis adds in the x87's 80 bits and prints 17 decimals, which is why 0.1 + 0.2 gives
//! 0.3 there. A double would not.

use std::fmt;

use resp::number::{MAX_FLOAT_TEXT, parse_hexadecimal, parse_in_range};
use rustc_apfloat::Float;
use rustc_apfloat::ieee::X87DoubleExtended as X87;

const DECIMALS: u32 = 17;

#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub struct LongDouble(X87);

impl LongDouble {
    pub const ZERO: Self = Self(X87::ZERO);

    /// Infinities are numbers here; NaN, and digits that overflow or underflow, are not.
    pub fn parse(text: &[u8]) -> Option<Self> {
        let text = str::from_utf8(text).ok().filter(|text| text.len() < MAX_FLOAT_TEXT)?;
        let unsigned = text.strip_prefix(['-', '+']).unwrap_or(text);
        let magnitude = short_decimal(unsigned).or_else(|| any_number(unsigned))?;
        Some(Self(if text.starts_with('-') { -magnitude } else { magnitude }))
    }

    /// `None` if the sum is not finite.
    pub fn add(self, other: Self) -> Option<Self> {
        Some((self.0 + other.0).value).filter(|sum| sum.is_finite()).map(Self)
    }

    /// `None` if the difference is not finite.
    pub fn subtract(self, other: Self) -> Option<Self> {
        self.add(Self(-other.0))
    }

    /// The least and the greatest finite ones.
    pub fn extremes() -> [Self; 2] {
        [Self(-X87::largest()), Self(X87::largest())]
    }

    pub fn is_finite(self) -> bool {
        self.0.is_finite()
    }
}

/// With up to 19 digits both sides of the division are exact, so it rounds as a full parse would.
fn short_decimal(text: &str) -> Option<X87> {
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    let mut digits = whole.chars().chain(fraction.chars());
    if !(1..=19).contains(&(whole.len() + fraction.len())) {
        return None;
    }
    let value =
        X87::from_u128(digits.try_fold(0, |sum, digit| Some(sum * 10 + u128::from(digit.to_digit(10)?)))?).value;
    Some(if fraction.is_empty() {
        value
    } else {
        (value / X87::from_u128(10u128.pow(fraction.len() as u32)).value).value
    })
}

fn any_number(text: &str) -> Option<X87> {
    if text.starts_with(['-', '+']) {
        return None;
    }
    match text.parse::<f64>() {
        Ok(_) if text.starts_with(['i', 'I']) => Some(X87::INFINITY),
        Ok(number) if number.is_nan() => None,
        Ok(_) => parse_in_range(text),
        Err(_) => parse_hexadecimal(text.as_bytes()),
    }
}

/// A finite number, as `%.17Lf` without trailing zeros.
impl fmt::Display for LongDouble {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let bits = self.0.to_bits();
        let (mantissa, exponent) = (bits as u64, ((bits >> 64) as i32 & 0x7fff) - 16383 - 63);
        let sign = if self.0.is_negative() { "-" } else { "" };
        if exponent >= 0 {
            return write!(f, "{sign}{}", shifted_digits(mantissa, exponent as u32));
        }
        let (exact, shift) = (u128::from(mantissa) * 10u128.pow(DECIMALS), exponent.unsigned_abs().min(127));
        let (kept, dropped) = (exact >> shift, exact & ((1 << shift) - 1));
        let scaled = kept + u128::from(dropped + (kept & 1) > 1 << (shift - 1));
        let (whole, fraction) = (scaled / 10u128.pow(DECIMALS), (scaled % 10u128.pow(DECIMALS)) as u64);
        match (scaled, fraction) {
            (0, _) => f.write_str("0"),
            (_, 0) => write!(f, "{sign}{whole}"),
            _ => write!(f, "{sign}{whole}.{}", format!("{fraction:017}").trim_end_matches('0')),
        }
    }
}

/// The decimal digits of `mantissa * 2^exponent`.
fn shifted_digits(mantissa: u64, mut exponent: u32) -> String {
    const BASE: u128 = 10u128.pow(19);
    let mut limbs = vec![u128::from(mantissa) % BASE, u128::from(mantissa) / BASE];
    while exponent > 0 {
        let (shift, mut carry) = (exponent.min(60), 0);
        for limb in &mut limbs {
            let product = (*limb << shift) + carry;
            (*limb, carry) = (product % BASE, product / BASE);
        }
        limbs.push(carry);
        exponent -= shift;
    }
    let digits: String = limbs.iter().rev().map(|limb| format!("{limb:019}")).collect();
    digits.trim_start_matches('0').into()
}
