//! Byte strings laid end to end, each after its length: seven bits to a byte, lowest first.
//!
//! These bytes are only ever written by the store itself, so readers may trust them.

/// The bytes that `number` takes.
#[inline]
pub fn number_size(number: u64) -> usize {
    if number < 0x80 { 1 } else { number.ilog2() as usize / 7 + 1 }
}

/// Writes at the start of `out`, and returns the rest of it.
#[inline]
pub fn write_number(out: &mut [u8], mut number: u64) -> &mut [u8] {
    let mut at = 0;
    while number >= 0x80 {
        out[at] = number as u8 | 0x80;
        number >>= 7;
        at += 1;
    }
    out[at] = number as u8;
    &mut out[at + 1..]
}

/// Returns the number at the start of `bytes`, and what follows it.
#[inline]
pub fn read_number(bytes: &[u8]) -> (u64, &[u8]) {
    match bytes {
        [first @ ..0x80, rest @ ..] => (u64::from(*first), rest),
        _ => read_long_number(bytes),
    }
}

fn read_long_number(bytes: &[u8]) -> (u64, &[u8]) {
    let last = bytes.iter().position(|&byte| byte < 0x80).expect("a packed number ends");
    let (digits, rest) = bytes.split_at(last + 1);
    (digits.iter().rfold(0, |number, &byte| number << 7 | u64::from(byte & 0x7f)), rest)
}

/// The bytes that `item` takes, with its length.
#[inline]
pub fn size(item: &[u8]) -> usize {
    number_size(item.len() as u64) + item.len()
}

/// Writes at the start of `out`, and returns the rest of it.
#[inline]
pub fn write<'a>(out: &'a mut [u8], item: &[u8]) -> &'a mut [u8] {
    let (body, rest) = write_number(out, item.len() as u64).split_at_mut(item.len());
    body.copy_from_slice(item);
    rest
}

/// Returns the item at the start of `bytes`, and what follows it.
#[inline]
pub fn read(bytes: &[u8]) -> (&[u8], &[u8]) {
    let (len, rest) = read_number(bytes);
    rest.split_at(len as usize)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_read_back() {
        for number in (0..64).flat_map(|bits| [(1 << bits) - 1, 1 << bits]).chain([u64::MAX]) {
            let mut bytes = [0; 12];
            let spare = write_number(&mut bytes, number).len();
            assert_eq!(spare, 12 - number_size(number));
            assert_eq!(read_number(&bytes), (number, &[0; 12][..spare]));
        }
    }

    #[test]
    fn items_read_back() {
        for item in [0, 1, 127, 128, 20_000].map(|len| vec![0xff; len]) {
            let mut bytes = vec![0; size(&item) + 1];
            write(&mut bytes, &item)[0] = 7;
            assert_eq!(read(&bytes), (&item[..], &[7][..]));
        }
    }
}
