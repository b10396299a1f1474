//! The arithmetic of INCRBYFLOAT. Redis adds in the x87's 80 bits and prints 17 decimals, which is why 0.1 + 0.2 gives
//! 0.3 there. A double would not.

use std::fmt;

use resp::number::{MAX_FLOAT_TEXT, parse_hexadecimal, parse_in_range};
use rustc_apfloat::Float;
use rustc_apfloat::ieee::X87DoubleExtended as X87;

const DECIMALS: u32 = 17;
const EXPONENT_BIAS: i32 = 16383;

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

/// Digits with at most 19 decimals, which covers every sum that was printed here. One exact division rounds them.
fn short_decimal(text: &str) -> Option<X87> {
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    if whole.len() > 19 || fraction.len() > 19 || whole.len() + fraction.len() == 0 {
        return None;
    }
    let read = |digits: &str| {
        digits.bytes().try_fold(0, |sum: u64, digit| digit.is_ascii_digit().then(|| sum * 10 + u64::from(digit - b'0')))
    };
    let unit = 10_u64.pow(fraction.len() as u32);
    Some(quotient(u128::from(read(whole)?) * u128::from(unit) + u128::from(read(fraction)?), unit))
}

/// The nearest number, and of two the even one.
fn quotient(dividend: u128, divisor: u64) -> X87 {
    if dividend == 0 {
        return X87::ZERO;
    }
    // With both at their full width, the quotient has the 64 bits of a mantissa, or one more.
    let (up, down) = (dividend.leading_zeros(), divisor.leading_zeros());
    let (dividend, divisor) = (dividend << up, u128::from(divisor << down));
    let extra = u32::from(dividend >> 64 >= divisor);
    let divisor = divisor << extra;
    let (whole, rest) = (dividend / divisor, dividend % divisor);
    let rounded = whole + u128::from(2 * rest + (whole & 1) > divisor);
    let carry = (rounded >> 64) as u32;
    let exponent = EXPONENT_BIAS as u32 + 63 + extra + carry + down - up;
    X87::from_bits(u128::from(exponent) << 64 | rounded >> carry)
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
        let (mantissa, exponent) = (bits as u64, ((bits >> 64) as i32 & 0x7fff) - EXPONENT_BIAS - 63);
        let sign = if self.0.is_negative() { "-" } else { "" };
        if exponent >= 0 {
            return write!(f, "{sign}{}", shifted_digits(mantissa, exponent as u32));
        }
        let (exact, shift) = (u128::from(mantissa) * 10u128.pow(DECIMALS), exponent.unsigned_abs().min(127));
        let (kept, dropped) = (exact >> shift, exact & ((1 << shift) - 1));
        let scaled = kept + u128::from(dropped + (kept & 1) > 1 << (shift - 1));
        let (whole, fraction) = (scaled / 10u128.pow(DECIMALS), (scaled % 10u128.pow(DECIMALS)) as u64);
        f.write_str(if scaled == 0 { "" } else { sign })?;
        f.write_str(itoa::Buffer::new().format(whole))?;
        if fraction == 0 {
            return Ok(());
        }
        // A leading 1 keeps the zeros after the point.
        let mut digits = itoa::Buffer::new();
        f.write_str(".")?;
        f.write_str(digits.format(10_u64.pow(DECIMALS) + fraction)[1..].trim_end_matches('0'))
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

#[cfg(test)]
mod tests {
    use rand::rngs::SmallRng;
    use rand::{RngExt, SeedableRng};

    use super::*;

    #[test]
    fn short_decimals_round_as_a_full_parse_does() {
        let mut rng = SmallRng::seed_from_u64(0);
        let mut digits = |choices: &[u8]| -> String {
            (0..rng.random_range(1..=19)).map(|_| char::from(choices[rng.random_range(0..choices.len())])).collect()
        };
        let choices: [&[u8]; 4] = [b"0123456789", b"9", b"0001", b"05"];
        let random = (0..4000).map(|turn| format!("{}.{}", digits(choices[turn % 4]), digits(choices[turn / 4 % 4])));
        let ties = ["9223372036854775808.5", "9223372036854775809.5", "4611686018427387903.875"].map(String::from);
        for text in random.chain(ties) {
            assert_eq!(short_decimal(&text).unwrap().to_bits(), any_number(&text).unwrap().to_bits(), "{text}");
        }
    }
}
