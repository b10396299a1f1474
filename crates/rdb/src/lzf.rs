//! LZF decompression. The `lzf` crate is deprecated, and allocates whatever length is announced.

use crate::error::{Result, ensure};
use crate::source::{Source, grow_toward};

const WRONG_LENGTH: &str = "compressed data has the wrong length";

/// Reads `stored` bytes, which must unfold to `announced`. Copies reach back into the output, so none of the input is
/// kept.
pub(crate) fn decompress<'a>(input: &mut impl Source<'a>, mut stored: usize, announced: usize) -> Result<Vec<u8>> {
    let mut output = Vec::new();
    while stored > 0 {
        let control = usize::from(input.byte()?);
        let (len, step_len) = match control >> 5 {
            0 => (control + 1, control + 2),
            7 => (9 + usize::from(input.byte()?), 3),
            short => (2 + short, 2),
        };
        ensure(step_len <= stored && len <= announced - output.len(), WRONG_LENGTH)?;
        stored -= step_len;
        grow_toward(announced, &mut output, len);
        if control >> 5 == 0 {
            input.pass(len, |literal| output.extend_from_slice(literal))?;
            continue;
        }
        let distance = ((control & 0x1f) << 8) + usize::from(input.byte()?) + 1;
        ensure(distance <= output.len(), "compressed data is malformed")?;
        // A copy that overlaps its own output repeats a pattern, of which each round has twice as much.
        let (start, end) = (output.len() - distance, output.len() + len);
        while output.len() < end {
            output.extend_from_within(start..output.len().min(start + end - output.len()));
        }
    }
    ensure(output.len() == announced, WRONG_LENGTH).map(|()| output)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::input::Input;

    fn decompress(bytes: &[u8], announced: usize) -> Result<Vec<u8>> {
        super::decompress(&mut Input(bytes), bytes.len(), announced)
    }

    #[test]
    fn overlapping_copies_repeat_a_pattern() {
        assert_eq!(decompress(b"\x02abc\xe0\x02\x02\x00!", 15).unwrap(), b"abcabcabcabcab!");
    }

    #[test]
    fn lies_are_refused() {
        assert!(decompress(b"\x02abc", usize::MAX).is_err());
        assert!(decompress(b"\x02abc\x20\x03", 6).is_err());
        assert!(decompress(b"\x05abc", 6).is_err());
    }
}
