//! The containers that Redis packs small collections into: listpacks, ziplists and intsets.
//!
//! They are read from front to back, into values of our own. Only streams are written as listpacks.

use crate::error::{Fault, Result, ensure};
use crate::format::Blob;
use crate::input::{Input, parse};
use crate::output::{Measure, Output};
use crate::source::Source;

const END: u8 = 0xff;
/// Stands in a header for a count that does not fit.
const UNKNOWN_COUNT: u16 = u16::MAX;
const LISTPACK_HEADER_LEN: usize = 6;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Element<'a> {
    Bytes(&'a [u8]),
    Integer(i64),
}

impl<'a> Element<'a> {
    #[inline]
    pub fn bytes<'b>(self, digits: &'b mut itoa::Buffer) -> &'b [u8]
    where
        'a: 'b,
    {
        match self {
            Self::Bytes(bytes) => bytes,
            Self::Integer(integer) => digits.format(integer).as_bytes(),
        }
    }

    pub fn integer(self) -> Result<i64> {
        match self {
            Self::Bytes(text) => parse(text),
            Self::Integer(integer) => Ok(integer),
        }
    }

    pub fn score(self) -> Result<f64> {
        match self {
            Self::Bytes(text) => parse(text),
            Self::Integer(integer) => Ok(integer as f64),
        }
    }
}

pub(crate) struct Elements<'a> {
    blob: Blob,
    /// The elements that are left, without the end mark.
    input: Input<'a>,
    /// How many the header says are left.
    count: Option<usize>,
    /// The width of an intset's integers.
    width: usize,
}

impl<'a> Elements<'a> {
    pub fn new(blob: Blob, bytes: &'a [u8]) -> Result<Self> {
        let mut input = Input(bytes);
        let first = u32::from_le_bytes(input.array()?) as usize;
        if blob == Blob::Intset {
            ensure(matches!(first, 2 | 4 | 8), "an intset has an unknown width")?;
            let count = Some(u32::from_le_bytes(input.array()?) as usize);
            return Ok(Self { blob, input, count, width: first });
        }
        if blob == Blob::Ziplist {
            let _offset_of_last = input.take(4)?;
        }
        let count = Some(u16::from_le_bytes(input.array()?)).filter(|&count| count != UNKNOWN_COUNT).map(usize::from);
        match input.0 {
            [body @ .., END] if first == bytes.len() => Ok(Self { blob, input: Input(body), count, width: 0 }),
            _ => Err(Fault::Damaged("a packed collection has the wrong size")),
        }
    }

    #[inline]
    pub fn next(&mut self) -> Result<Option<Element<'a>>> {
        let is_done = self.input.0.is_empty();
        ensure(self.count.is_none_or(|count| (count == 0) == is_done), "a packed collection has the wrong count")?;
        if is_done {
            return Ok(None);
        }
        self.count = self.count.map(|count| count - 1);
        Ok(Some(match self.blob {
            Blob::Intset => Element::Integer(self.input.signed(self.width)?),
            Blob::Ziplist => ziplist_element(&mut self.input)?,
            Blob::Listpack => listpack_element(&mut self.input)?,
        }))
    }

    #[inline]
    pub fn required(&mut self) -> Result<Element<'a>> {
        self.next()?.ok_or(Fault::Damaged("a packed collection lacks an element"))
    }
}

fn ziplist_element<'a>(input: &mut Input<'a>) -> Result<Element<'a>> {
    // The size of the element before, in one byte or five.
    if input.byte()? == 0xfe {
        input.take(4)?;
    }
    let len = match input.byte()? {
        first @ ..0x40 => first.into(),
        first @ 0x40..0x80 => u16::from_be_bytes([first & 0x3f, input.byte()?]).into(),
        0x80..0xc0 => u32::from_be_bytes(input.array()?) as usize,
        0xc0 => return input.signed(2).map(Element::Integer),
        0xd0 => return input.signed(4).map(Element::Integer),
        0xe0 => return input.signed(8).map(Element::Integer),
        0xf0 => return input.signed(3).map(Element::Integer),
        0xfe => return input.signed(1).map(Element::Integer),
        first @ 0xf1..=0xfd => return Ok(Element::Integer((first - 0xf1).into())),
        _ => return Err(Fault::Damaged("a ziplist element has an unknown form")),
    };
    input.take(len).map(Element::Bytes)
}

#[inline]
fn listpack_element<'a>(input: &mut Input<'a>) -> Result<Element<'a>> {
    let before = input.0.len();
    let element = match input.byte()? {
        first @ ..0x80 => Element::Integer(first.into()),
        first @ 0x80..0xc0 => Element::Bytes(input.take((first & 0x3f).into())?),
        first @ 0xc0..0xe0 => Element::Integer((i16::from_be_bytes([first, input.byte()?]) << 3 >> 3).into()),
        first @ 0xe0..0xf0 => {
            let len = u16::from_be_bytes([first & 0x0f, input.byte()?]);
            Element::Bytes(input.take(len.into())?)
        }
        0xf0 => {
            let len = u32::from_le_bytes(input.array()?);
            Element::Bytes(input.take(len as usize)?)
        }
        first @ 0xf1..=0xf3 => Element::Integer(input.signed(usize::from(first - 0xf1) + 2)?),
        0xf4 => Element::Integer(input.signed(8)?),
        _ => return Err(Fault::Damaged("a listpack element has an unknown form")),
    };
    let len = before - input.0.len();
    // Older servers put a zero before a link whose bits are all ones. No other link begins with one.
    input.0 = input.0.strip_prefix(&[0]).unwrap_or(input.0);
    for expected in back_link(len) {
        ensure(input.byte()? & 0x7f == expected & 0x7f, "a listpack element has the wrong length")?;
    }
    Ok(element)
}

/// What follows a listpack element: its length, seven bits to a byte, to be read backwards.
#[inline]
fn back_link(len: usize) -> impl Iterator<Item = u8> {
    let highest = len.ilog2() / 7;
    (0..=highest).rev().map(move |place| (len >> (7 * place)) as u8 & 0x7f | u8::from(place != highest) << 7)
}

/// Writes a listpack, the only form that stream entries have.
pub(crate) struct Listpack<O> {
    out: O,
    count: usize,
}

impl Listpack<Measure> {
    pub fn measure() -> Self {
        Self { out: Measure::default(), count: 0 }
    }

    /// Begins a string that holds the listpack. The elements that were measured must follow.
    pub fn begin<O: Output>(self, out: &mut O) -> Listpack<&mut O> {
        let len = LISTPACK_HEADER_LEN + self.out.0 + 1;
        out.length(len as u64);
        out.raw(&(len as u32).to_le_bytes());
        out.raw(&u16::try_from(self.count).unwrap_or(UNKNOWN_COUNT).to_le_bytes());
        Listpack { out, count: 0 }
    }
}

impl<'b> Listpack<&'b mut Vec<u8>> {
    pub fn buffered(buffer: &'b mut Vec<u8>) -> Self {
        buffer.clear();
        Self { out: buffer, count: 0 }
    }

    /// Writes a string that holds the listpack.
    pub fn write_to(self, out: &mut impl Output) {
        let listpack = Listpack { out: Measure(self.out.len()), count: self.count }.begin(out);
        listpack.out.raw(self.out);
        listpack.end();
    }
}

impl<O: Output> Listpack<O> {
    pub fn integer(&mut self, integer: i64) {
        match integer {
            0..0x80 => self.push(&[integer as u8], &[]),
            -0x1000..0x1000 => self.push(&[0xc0 | (integer >> 8) as u8 & 0x1f, integer as u8], &[]),
            -0x80_0000..0x80_0000 => self.push(&[0xf2], &integer.to_le_bytes()[..3]),
            _ => self.push(&[0xf4], &integer.to_le_bytes()),
        }
    }

    pub fn bytes(&mut self, bytes: &[u8]) {
        let [a, b, c, d] = (bytes.len() as u32).to_le_bytes();
        match bytes.len() {
            ..0x40 => self.push(&[0x80 | a], bytes),
            0x40..0x1000 => self.push(&[0xe0 | b, a], bytes),
            _ => self.push(&[0xf0, a, b, c, d], bytes),
        }
    }

    #[inline(always)]
    fn push(&mut self, head: &[u8], body: &[u8]) {
        self.count += 1;
        self.out.raw(head);
        self.out.raw(body);
        back_link(head.len() + body.len()).for_each(|byte| self.out.byte(byte));
    }

    pub fn end(mut self) {
        self.out.byte(END);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read_all(blob: Blob, bytes: &[u8]) -> Result<Vec<Element<'_>>> {
        let mut elements = Elements::new(blob, bytes)?;
        std::iter::from_fn(|| elements.next().transpose()).collect()
    }

    #[test]
    fn a_listpack_reads_back() {
        let texts = [0, 63, 64, 125, 126, 4095, 4096, 16_377, 16_378, 16_379].map(|len| vec![END; len]);
        let integers = (0..63).flat_map(|bits| [(1 << bits) - 1, 1 << bits, -(1 << bits), -(1 << bits) - 1]);
        let written: Vec<_> =
            integers.map(Element::Integer).chain(texts.iter().map(|text| Element::Bytes(text))).collect();
        fn write<O: Output>(elements: &[Element], mut listpack: Listpack<O>) -> Listpack<O> {
            elements.iter().for_each(|element| match *element {
                Element::Bytes(bytes) => listpack.bytes(bytes),
                Element::Integer(integer) => listpack.integer(integer),
            });
            listpack
        }
        let mut string = Vec::new();
        write(&written, write(&written, Listpack::measure()).begin(&mut string)).end();
        let listpack = Input(&string).string(&crate::budget::Budget::new(0)).unwrap();
        assert_eq!(read_all(Blob::Listpack, &listpack).unwrap(), written);
    }

    #[test]
    fn both_forms_of_a_full_back_link_are_read() {
        let text = [b'x'; 16_378];
        for link in [&b"\x7f\xff"[..], b"\x00\xff\xff"] {
            let rest = [b"\x02\0\xf0\xfa\x3f\0\0", &text[..], link, b"\x81c\x02\xff"].concat();
            let bytes = [&(rest.len() as u32 + 4).to_le_bytes(), &rest[..]].concat();
            assert_eq!(read_all(Blob::Listpack, &bytes).unwrap(), [Element::Bytes(&text), Element::Bytes(b"c")]);
        }
    }

    #[test]
    fn a_wrong_count_is_refused() {
        assert_eq!(read_all(Blob::Intset, b"\x02\0\0\0\x01\0\0\0\xfe\xff").unwrap(), [Element::Integer(-2)]);
        assert!(read_all(Blob::Intset, b"\x02\0\0\0\x02\0\0\0\xfe\xff").is_err());
        assert!(read_all(Blob::Intset, b"\x02\0\0\0\x00\0\0\0\xfe\xff").is_err());
    }
}
