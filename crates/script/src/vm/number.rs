//! Numbers as Lua 5.1 prints them: `%.14g`.

use std::ffi::c_int;

pub const LUA_PRECISION: u8 = 14;

/// Lua's `LUAI_MAXNUMBER2STR`.
pub type Digits = [u8; 32];

/// Prints as `%.{precision}g`, for a precision of up to 17.
pub fn print(number: f64, precision: u8, digits: &mut Digits) -> &[u8] {
    let integer = number as i64;
    let is_short_integer = integer.unsigned_abs() < 1e14 as u64 && (integer as f64).to_bits() == number.to_bits();
    if is_short_integer && precision >= LUA_PRECISION {
        let mut buffer = itoa::Buffer::new();
        let text = buffer.format(integer).as_bytes();
        digits[..text.len()].copy_from_slice(text);
        return &digits[..text.len()];
    }
    let (start, precision) = (digits.as_mut_ptr().cast(), c_int::from(precision));
    // SAFETY: the arguments match the format, and at most the buffer's length is written.
    let len = unsafe { libc::snprintf(start, digits.len(), c"%.*g".as_ptr(), precision, number) };
    &digits[..len as usize]
}

/// Writes a C string.
#[unsafe(no_mangle)]
unsafe extern "C" fn ebb_print_number(start: *mut Digits, number: f64) {
    let mut digits = [0; _];
    print(number, LUA_PRECISION, &mut digits);
    // SAFETY: Lua passes a buffer of that size.
    unsafe { start.write(digits) };
}

/// C's cast to `long long` as x86 does it: whatever does not fit becomes the least integer.
pub fn truncate(number: f64) -> i64 {
    if number < -(i64::MIN as f64) { number as i64 } else { i64::MIN }
}

/// C's cast to `unsigned long long`, likewise. It goes through the signed one.
pub fn truncate_unsigned(number: f64) -> u64 {
    const TOP_BIT: u64 = 1 << 63;
    if number >= TOP_BIT as f64 { truncate(number - TOP_BIT as f64) as u64 ^ TOP_BIT } else { truncate(number) as u64 }
}
