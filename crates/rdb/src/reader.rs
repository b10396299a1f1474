//! Cuts a file into blocks of whole records, which any thread can then decode. A record that is too long for that is
//! decoded on the spot, as it is read.

use std::borrow::Cow;
use std::io::Read;
use std::ops::Range;

use store::{Deadline, History, Record, UnixMillis};

use crate::budget::{Budget, MakeRoom};
use crate::decode::Decoder;
use crate::error::{Error, Fault, Result};
use crate::format::{Encoding, HEADER_LEN, Version, WOVEN_FIELD, module_fault, opcode};
use crate::input::Input;
use crate::skip;
use crate::source::Source;
use crate::window::{BLOCK_LEN, Window};

const MAX_FIELDS: usize = 32;
const MAX_FIELD_LEN: usize = 128;

/// What the file says about a key, besides its name and its value.
#[derive(Clone, Copy)]
pub struct Heading {
    pub db: u64,
    pub deadline: Deadline,
    pub history: History,
}

/// Where a key lies in its [`Block`].
pub struct Frame {
    pub heading: Heading,
    encoding: Encoding,
    /// The key and the value.
    range: Range<usize>,
}

/// A part of a file.
pub struct Block {
    bytes: Vec<u8>,
    offset: u64,
    limit: usize,
}

impl Block {
    #[inline]
    pub fn key(&self, frame: &Frame) -> Result<Cow<'_, [u8]>, Error> {
        let key = Input(&self.bytes[frame.range.clone()]).string(&Budget::new(self.limit));
        key.map_err(|fault| self.error(frame, fault))
    }

    /// The key and the value, where both are short strings that need no decoding.
    #[inline(always)]
    pub fn plain_pair(&self, frame: &Frame) -> Option<(&[u8], &[u8])> {
        let mut input = Input(&self.bytes[frame.range.clone()]);
        if frame.encoding == Encoding::String { Some((input.short_string()?, input.short_string()?)) } else { None }
    }

    /// The value with its deadlines, or `None` for a collection that holds nothing unexpired.
    #[inline]
    pub fn record(&self, frame: &Frame, decoder: &Decoder) -> Result<Option<Record<'_>>, Error> {
        let mut input = Input(&self.bytes[frame.range.clone()]);
        match input.skip_string().and_then(|()| decoder.value(&mut input, frame.encoding, &Budget::new(self.limit))) {
            Ok(record) => Ok(record.map(|record| record.expiring(frame.heading.deadline))),
            Err(fault) => Err(self.error(frame, fault)),
        }
    }

    /// The offset of a record's type byte in the file.
    pub fn offset_of(&self, frame: &Frame) -> u64 {
        self.offset + frame.range.start as u64 - 1
    }

    fn error(&self, frame: &Frame, fault: Fault) -> Error {
        Error { offset: self.offset_of(frame), fault }
    }
}

/// A key whose value is yet to be read. It must be decoded or skipped before the reader goes on.
#[must_use]
pub struct LongRecord<'r, R> {
    pub heading: Heading,
    pub key: Vec<u8>,
    /// Of its type byte.
    pub offset: u64,
    encoding: Encoding,
    reader: &'r mut Reader<R>,
}

impl<R: Read> LongRecord<'_, R> {
    /// Like [`Block::record`]. Apart from the value, it holds only a block of the file and the element being read.
    pub fn decode(&mut self, decoder: &Decoder, make_room: MakeRoom) -> Result<Option<Record<'static>>, Error> {
        match decoder.value(&mut self.reader.window, self.encoding, &Budget::asking(self.reader.limit, make_room)) {
            Ok(record) => Ok(record.map(|record| record.expiring(self.heading.deadline))),
            Err(fault) => Err(Error { offset: self.offset, fault }),
        }
    }

    pub fn skip(self) -> Result<(), Error> {
        skip::value(&mut self.reader.window, self.encoding).map_err(|fault| Error { offset: self.offset, fault })
    }
}

/// The next part of a file.
pub enum Section<'r, R> {
    Block(Block),
    Long(LongRecord<'r, R>),
}

/// The source of a function library.
pub struct Library {
    pub source: Vec<u8>,
    pub offset: u64,
}

enum Item<'a> {
    Key(Frame),
    Field(Cow<'a, [u8]>, Cow<'a, [u8]>),
    Library(Vec<u8>),
    /// How many keys the selected database is said to have.
    Size(u64),
    Other,
    /// With the checksum, unless the writer made none.
    End(Option<u64>),
}

/// It reads ahead, so its file must end where the snapshot does. It need not know where that is.
pub struct Reader<R> {
    window: Window<R>,
    version: Version,
    limit: usize,
    longest_framed: usize,
    is_done: bool,
    /// What has been said about the next key.
    heading: Heading,
    libraries: Vec<Library>,
    fields: Vec<(Vec<u8>, Vec<u8>)>,
    woven: Vec<u8>,
    sizes: Vec<(u64, u64)>,
}

impl<R: Read> Reader<R> {
    /// Reads the header. No value may take more than `limit` bytes of memory. A record of up to `longest_framed` bytes
    /// comes in a block, and so may one that is a quarter or 256 KiB longer.
    pub fn new(file: R, limit: usize, longest_framed: usize) -> Result<Self, Error> {
        let mut window = Window::new(file);
        let version = (window.extend(HEADER_LEN))
            .and_then(|_| Version::from_header(Input(window.unused()).take(HEADER_LEN)?))
            .map_err(|fault| Error { offset: 0, fault })?;
        window.take(HEADER_LEN);
        let heading = Heading { db: 0, deadline: Deadline::NEVER, history: History::default() };
        let (libraries, fields, woven, sizes) = Default::default();
        Ok(Self { window, version, limit, longest_framed, is_done: false, heading, libraries, fields, woven, sizes })
    }

    /// How much of the file has been framed.
    pub fn offset(&self) -> u64 {
        self.window.offset()
    }

    /// The function libraries that have been met since the last call.
    pub fn take_libraries(&mut self) -> Vec<Library> {
        std::mem::take(&mut self.libraries)
    }

    /// The databases whose numbers of keys have been announced since the last call, with those. They may be untrue.
    pub fn take_sizes(&mut self) -> Vec<(u64, u64)> {
        std::mem::take(&mut self.sizes)
    }

    /// A short auxiliary field from the head of the file, once a section has been read.
    pub fn field(&self, name: &str) -> Option<&[u8]> {
        self.fields.iter().find(|(known, _)| known == name.as_bytes()).map(|(_, value)| &value[..])
    }

    /// The pieces of a replication stream that have been met since the last call. They rest only on keys that have come
    /// by now, and no key that is still to come has been changed by them.
    pub fn take_woven(&mut self) -> Vec<u8> {
        std::mem::take(&mut self.woven)
    }

    /// A block's keys are added to `frames`. Returns `None` after the last section; by then the checksum has matched.
    pub fn next_section(&mut self, frames: &mut Vec<Frame>) -> Result<Option<Section<'_, R>>, Error> {
        if self.is_done {
            return Ok(None);
        }
        let (offset, mut framed) = (self.offset(), 0);
        self.fill_and_frame(&mut framed, frames).map_err(|fault| Error { offset: offset + framed as u64, fault })?;
        if framed > 0 || self.is_done {
            return Ok(Some(Section::Block(Block { bytes: self.window.take(framed), offset, limit: self.limit })));
        }
        let mut begin = || {
            let encoding = Encoding::of(self.window.byte()?, self.version)?;
            Ok((encoding, self.window.string(&Budget::new(self.limit))?.into_owned()))
        };
        let (encoding, key) = begin().map_err(|fault| Error { offset, fault })?;
        Ok(Some(Section::Long(LongRecord { heading: self.heading.take(), key, offset, encoding, reader: self })))
    }

    /// Reads until at least one item is whole, or a key has proved too long. The buffer grows only with bytes that have
    /// really arrived, and by a fixed ratio, so framing a record again after each read takes linear time in all.
    fn fill_and_frame(&mut self, framed: &mut usize, frames: &mut Vec<Frame>) -> Result<()> {
        loop {
            let wanted = BLOCK_LEN.max(self.window.unused().len() / 4);
            let has_ended = self.window.extend(wanted)? < wanted;
            match self.frame(framed, frames) {
                Err(Fault::Truncated) if *framed > 0 => return Ok(()),
                Err(Fault::Truncated) if !has_ended => {}
                outcome => return outcome,
            }
            match self.window.unused() {
                unused @ [..opcode::KEY_META, ..] if unused.len() > self.longest_framed => return Ok(()),
                unused if unused.len() > self.limit => return Err(Fault::TooLarge),
                _ => {}
            }
        }
    }

    fn frame(&mut self, framed: &mut usize, frames: &mut Vec<Frame>) -> Result<()> {
        let bytes = self.window.unused();
        let (mut input, budget) = (Input(bytes), Budget::new(self.limit));
        loop {
            match item(&mut input, bytes.len(), self.version, &mut self.heading, &budget)? {
                Item::Key(frame) => frames.push(frame),
                Item::Library(source) => {
                    budget.spend(size_of::<Library>() + source.len())?;
                    self.libraries.push(Library { source, offset: self.window.offset() + *framed as u64 });
                }
                Item::Field(name, value) if *name == *WOVEN_FIELD => {
                    budget.spend(value.len())?;
                    self.woven.extend_from_slice(&value);
                }
                Item::Field(name, value)
                    if name.len() + value.len() <= MAX_FIELD_LEN && self.fields.len() < MAX_FIELDS =>
                {
                    self.fields.push((name.into(), value.into()));
                }
                Item::Size(keys) => self.sizes.push((self.heading.db, keys)),
                Item::Field(..) | Item::Other => {}
                Item::End(expected) => {
                    self.is_done = expected.is_none_or(|expected| expected == self.window.checksum(*framed + 1));
                    return if self.is_done { Ok(()) } else { Err(Fault::Checksum) };
                }
            }
            *framed = bytes.len() - input.0.len();
        }
    }
}

impl Heading {
    /// Only the database holds for later keys too.
    #[inline]
    fn take(&mut self) -> Self {
        std::mem::replace(self, Self { db: self.db, deadline: Deadline::NEVER, history: History::default() })
    }
}

/// Changes nothing unless the item is whole.
#[inline(always)]
fn item<'a>(
    input: &mut Input<'a>,
    block_len: usize,
    version: Version,
    next: &mut Heading,
    budget: &Budget,
) -> Result<Item<'a>> {
    match input.byte()? {
        byte @ ..opcode::KEY_META => {
            let (encoding, start) = (Encoding::of(byte, version)?, block_len - input.0.len());
            input.skip_string()?;
            skip::value(input, encoding)?;
            return Ok(Item::Key(Frame { heading: next.take(), encoding, range: start..block_len - input.0.len() }));
        }
        opcode::EXPIRE_MILLIS => next.deadline = Deadline::at(UnixMillis(input.millis()?)),
        opcode::EXPIRE_SECONDS => next.deadline = Deadline::at(UnixMillis(input.signed(4)? * 1000)),
        opcode::IDLE => next.history.idle_seconds = Some(input.length()?),
        opcode::FREQUENCY => next.history.frequency = Some(input.byte()?),
        opcode::SELECT_DB => next.db = input.length()?,
        opcode::RESIZE_DB => return input.length().and_then(|keys| input.length().map(|_| Item::Size(keys))),
        opcode::SLOT_INFO => input.skip_lengths(3)?,
        opcode::AUX => return Ok(Item::Field(input.string(budget)?, input.string(budget)?)),
        opcode::END if !version.has_checksum() => return Ok(Item::End(None)),
        opcode::END => return Ok(Item::End(Some(u64::from_le_bytes(input.array()?)).filter(|&sum| sum != 0))),
        opcode::FUNCTION => return Ok(Item::Library(input.string(budget)?.into_owned())),
        opcode::FUNCTION_PRERELEASE => return Err(Fault::Unsupported("a function library of a Redis 7.0 pre-release")),
        opcode::MODULE_AUX => return Err(module_fault(input.length()?)),
        opcode::KEY_META if version.is_valkey() => return Err(Fault::Unsupported("a slot migration")),
        opcode::KEY_META => return Err(Fault::Unsupported("a module's key metadata")),
    }
    Ok(Item::Other)
}
