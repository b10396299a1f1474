//! Numbers as Redis reads and prints them.

use rustc_apfloat::ieee::Double;
use rustc_apfloat::{Float, Round};

/// Texts that are read in software floating point must be shorter than this.
pub const MAX_FLOAT_TEXT: usize = 5 * 1024;

/// Reads the canonical form of an integer only: no sign but `-`, no spaces, no leading zeros.
#[inline]
pub fn parse_integer(text: &[u8]) -> Option<i64> {
    let (negative, digits) = match text {
        b"0" => return Some(0),
        [b'-', digits @ ..] => (true, digits),
        digits => (false, digits),
    };
    if !matches!(digits.first(), Some(b'1'..=b'9')) || digits.len() > 19 {
        return None;
    }
    let mut magnitude = 0u64;
    for &byte in digits {
        let digit = byte.wrapping_sub(b'0');
        if digit > 9 {
            return None;
        }
        magnitude = magnitude * 10 + u64::from(digit);
    }
    if negative { 0i64.checked_sub_unsigned(magnitude) } else { i64::try_from(magnitude).ok() }
}

/// Reads a decimal or hexadecimal number, or an infinity. NaN, and digits that overflow or underflow, are refused.
pub fn parse_double(text: &[u8]) -> Option<f64> {
    if let Some(integer) = parse_integer(text) {
        return Some(integer as f64);
    }
    let Ok(value) = str::from_utf8(text).ok()?.parse::<f64>() else {
        return parse_hexadecimal(text).map(|value: Double| f64::from_bits(value.to_bits() as u64));
    };
    let has_digits = || text.iter().take_while(|byte| !b"eE".contains(byte)).any(|byte| matches!(byte, b'1'..=b'9'));
    let out_of_range = (value.is_infinite() || value == 0.0) && has_digits();
    (!value.is_nan() && !out_of_range).then_some(value)
}

/// Reads C's form, such as `0x1f` or `-0x1.8p3`, in any precision.
#[cold]
pub fn parse_hexadecimal<F: Float>(text: &[u8]) -> Option<F> {
    let text = str::from_utf8(text).ok().filter(|text| text.len() < MAX_FLOAT_TEXT)?;
    text.strip_prefix(['-', '+']).unwrap_or(text).get(..2).filter(|prefix| prefix.eq_ignore_ascii_case("0x"))?;
    parse_in_range(&format!("{text}{}", if text.contains(['p', 'P']) { "" } else { "p0" }))
}

/// Reads a number that neither overflows nor underflows to zero.
pub fn parse_in_range<F: Float>(text: &str) -> Option<F> {
    let parsed = F::from_str_r(text, Round::NearestTiesToEven).ok()?;
    let has_vanished = parsed.value.is_zero() && !parsed.status.is_empty();
    (parsed.value.is_finite() && !has_vanished).then_some(parsed.value)
}

/// The shortest text that reads back as the same double, laid out as Redis does.
pub struct DoubleText {
    bytes: [u8; 40],
    len: usize,
}

impl DoubleText {
    pub fn new(value: f64) -> Self {
        let mut text = Self { bytes: [0; 40], len: 0 };
        if value.is_nan() {
            text.push(b"nan");
            return text;
        }
        if value.is_sign_negative() {
            text.push(b"-");
        }
        let magnitude = value.abs();
        if magnitude.is_infinite() {
            text.push(b"inf");
        } else if magnitude <= (i64::MAX / 2) as f64 && magnitude == (magnitude as i64) as f64 {
            text.push(itoa::Buffer::new().format(magnitude as i64).as_bytes());
        } else {
            text.push_shortest(magnitude);
        }
        text
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.bytes[..self.len]
    }

    fn push(&mut self, bytes: &[u8]) {
        self.bytes[self.len..self.len + bytes.len()].copy_from_slice(bytes);
        self.len += bytes.len();
    }

    fn push_zeros(&mut self, count: i32) {
        (0..count).for_each(|_| self.push(b"0"));
    }

    fn push_shortest(&mut self, magnitude: f64) {
        let mut shortest = ryu::Buffer::new();
        let shortest = shortest.format_finite(magnitude);
        // Here Redis's layout is the usual one.
        if (1e-3..1e4).contains(&magnitude) {
            return self.push(shortest.as_bytes());
        }
        let (digits, scale) = split_decimal(shortest);
        let mut buffer = itoa::Buffer::new();
        let digits = buffer.format(digits).as_bytes();
        let count = digits.len() as i32;
        let exponent = scale + count - 1;
        if scale >= 0 && exponent < count + 7 {
            self.push(digits);
            self.push_zeros(scale);
        } else if scale < 0 && (scale > -7 || exponent.abs() < 4) {
            let (whole, fraction) = digits.split_at((count + scale).max(0) as usize);
            self.push(if whole.is_empty() { b"0" } else { whole });
            self.push(b".");
            self.push_zeros(-(count + scale));
            self.push(fraction);
        } else {
            self.push(&digits[..1]);
            if count > 1 {
                self.push(b".");
                self.push(&digits[1..]);
            }
            self.push(if exponent < 0 { b"e-" } else { b"e+" });
            self.push(itoa::Buffer::new().format(exponent.abs()).as_bytes());
        }
    }
}

/// Splits a positive number into digits without trailing zeros and the power of ten that scales them.
fn split_decimal(text: &str) -> (u64, i32) {
    let (mantissa, exponent) = text.split_once('e').unwrap_or((text, "0"));
    let decimals = mantissa.split_once('.').map_or(0, |(_, fraction)| fraction.len());
    let mut digits = mantissa.bytes().filter(u8::is_ascii_digit).fold(0, |sum, byte| sum * 10 + u64::from(byte - b'0'));
    let mut scale = exponent.parse::<i32>().expect("ryu prints an integer exponent") - decimals as i32;
    while digits % 10 == 0 {
        digits /= 10;
        scale += 1;
    }
    (digits, scale)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn integers_must_be_canonical() {
        assert_eq!(parse_integer(b"-9223372036854775808"), Some(i64::MIN));
        assert_eq!(parse_integer(b"9223372036854775807"), Some(i64::MAX));
        for text in ["", "-", "-0", "01", "+1", " 1", "1 ", "9223372036854775808", "99999999999999999999"] {
            assert_eq!(parse_integer(text.as_bytes()), None, "{text:?}");
        }
    }

    #[test]
    fn doubles_out_of_range_are_refused() {
        assert_eq!(parse_double(b"+inf"), Some(f64::INFINITY));
        assert_eq!(parse_double(b"0e5"), Some(0.0));
        for text in ["", "nan", "1e999", "1e-999", " 1"] {
            assert_eq!(parse_double(text.as_bytes()), None, "{text:?}");
        }
    }

    #[test]
    fn hexadecimal_doubles_are_read() {
        for (text, value) in [("0x10", 16.0), ("+0x1.8p1", 3.0), ("-0X.8", -0.5), ("0x0", 0.0), ("0x1P-1074", 5e-324)] {
            assert_eq!(parse_double(text.as_bytes()), Some(value), "{text:?}");
        }
        let huge = "9".repeat(30);
        for text in ["0x", "0x.", "0xp1", "0x1p", "0x-1", "--0x1", "0x1g", "0x1.2.3", "0xé", "0x1p1024", "0x1p-1076"] {
            assert_eq!(parse_double(text.as_bytes()), None, "{text:?}");
        }
        for text in [format!("0x1p{huge}"), format!("0x.01p-{huge}"), format!("0x{}", "f".repeat(100_000))] {
            assert_eq!(parse_double(text.as_bytes()), None);
        }
    }

    #[test]
    fn doubles_print_as_in_redis() {
        for text in ["0", "-0", "1.5", "-inf", "0.001", "1e+30", "1e-7", "1.5e+300", "3.141592653589793", "1000000000"]
        {
            assert_eq!(DoubleText::new(text.parse().unwrap()).as_bytes(), text.as_bytes());
        }
    }
}
