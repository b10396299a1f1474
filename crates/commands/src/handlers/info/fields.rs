//! The lines of INFO. Most are written without the formatting machinery, which would take most of its time.

use std::fmt::{self, Arguments, Display, Formatter, Write};

pub struct Fields {
    pub text: String,
    /// No other section was asked for.
    pub is_alone: bool,
}

impl Fields {
    /// Figures of things that there are none of here, such as forks, which tools read all the same.
    pub fn add_zeros(&mut self, names: &[&str]) {
        names.iter().for_each(|&name| (name, ":0\r\n").write(&mut self.text));
    }

    #[inline]
    pub fn add(&mut self, name: impl Text, value: impl Text) {
        (name, ':', value, "\r\n").write(&mut self.text);
    }
}

/// A name or a value. A tuple is its parts in a row.
pub trait Text {
    fn write(self, text: &mut String);
}

macro_rules! text {
    ($($type:ty),+ => |$value:ident, $text:ident| $write:expr) => {$(
        impl Text for $type {
            #[inline]
            fn write(self, $text: &mut String) {
                let $value = self;
                $write;
            }
        }
    )+};
}

text!(char => |letter, text| text.push(letter));
text!(&str => |word, text| text.push_str(word));
text!(String => |word, text| text.push_str(&word));
text!(Arguments<'_> => |arguments, text| _ = text.write_fmt(arguments));
text!(u8, u16, u32, u64, u128, usize, i32, i64 => |number, text| text.push_str(itoa::Buffer::new().format(number)));

macro_rules! tuples {
    ($(($($part:ident)+))+) => {$(
        impl<$($part: Text),+> Text for ($($part,)+) {
            #[inline]
            #[allow(non_snake_case)]
            fn write(self, text: &mut String) {
                let ($($part,)+) = self;
                $($part.write(text);)+
            }
        }
    )+};
}

tuples!((A B) (A B C) (A B C D));

/// A whole number of units of the last of `PLACES` decimals.
#[derive(Clone, Copy)]
pub struct Decimal<const PLACES: u32>(pub u64);

pub fn hundredths(number: f64) -> Decimal<2> {
    Decimal((number * 100.0).round_ties_even() as u64)
}

impl<const PLACES: u32> Decimal<PLACES> {
    fn write_to(self, out: &mut impl Write) -> fmt::Result {
        let (one, mut digits) = (10_u64.pow(PLACES), itoa::Buffer::new());
        out.write_str(digits.format(self.0 / one))?;
        out.write_char('.')?;
        // The added one keeps the leading zeros.
        out.write_str(&digits.format(one + self.0 % one)[1..])
    }
}

impl<const PLACES: u32> Text for Decimal<PLACES> {
    fn write(self, text: &mut String) {
        _ = self.write_to(text);
    }
}

impl<const PLACES: u32> Display for Decimal<PLACES> {
    fn fmt(&self, formatter: &mut Formatter) -> fmt::Result {
        self.write_to(formatter)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn decimals_keep_their_zeros() {
        let mut fields = Fields { text: String::new(), is_alone: false };
        fields.add(("a", 1), (hundredths(0.999), ',', Decimal::<6>(12_000_340)));
        assert_eq!(fields.text, "a1:1.00,12.000340\r\n");
    }
}
