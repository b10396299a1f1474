//! Cuts a file into blocks of whole records, which any thread can then decode.

use std::borrow::Cow;
use std::io::Read;
use std::ops::Range;

use crc_fast::Digest;
use store::{Deadline, History, Record, UnixMillis};

use crate::decode::Decoder;
use crate::error::{Error, Fault, Result};
use crate::format::{Encoding, HEADER_LEN, Version, module_fault, new_checksum, opcode};
use crate::input::{Budget, Input};
use crate::skip;

/// Small enough to stay in the cache between the threads that frame and decode it.
const BLOCK_LEN: usize = 256 << 10;

/// Where a key lies in its [`Block`], and what the file says about it.
pub struct Frame {
    pub db: u64,
    pub deadline: Deadline,
    pub history: History,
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

    /// The value with its deadlines, or `None` for a collection that holds nothing unexpired.
    #[inline]
    pub fn record(&self, frame: &Frame, decoder: &Decoder) -> Result<Option<Record<'_>>, Error> {
        let mut input = Input(&self.bytes[frame.range.clone()]);
        match input.stored().and_then(|_key| decoder.value(&mut input, frame.encoding, self.limit)) {
            Ok(record) => Ok(record.map(|record| record.expiring(frame.deadline))),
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

enum Item {
    Key(Frame),
    Other,
    /// With the checksum, unless the writer made none.
    End(Option<u64>),
}

pub struct Reader<R> {
    source: R,
    version: Version,
    limit: usize,
    /// Read but not yet framed, and where that begins in the file.
    rest: Vec<u8>,
    offset: u64,
    checksum: Digest,
    is_done: bool,
    db: u64,
    /// What has been said about the next key.
    deadline: Deadline,
    history: History,
}

impl<R: Read> Reader<R> {
    /// Reads the header. No value may take more than `limit` bytes, in the file or unfolded.
    pub fn new(mut source: R, limit: usize) -> Result<Self, Error> {
        let mut header = Vec::new();
        let version = read(&mut source, HEADER_LEN, &mut header)
            .and_then(|_| Version::from_header(Input(&header).take(HEADER_LEN)?))
            .map_err(|fault| Error { offset: 0, fault })?;
        let mut checksum = new_checksum();
        checksum.update(&header);
        let (rest, offset, deadline, history) = (Vec::new(), HEADER_LEN as u64, Deadline::NEVER, History::default());
        Ok(Self { source, version, limit, rest, offset, checksum, is_done: false, db: 0, deadline, history })
    }

    /// How much of the file has been framed.
    pub fn offset(&self) -> u64 {
        self.offset
    }

    /// Adds the next block's keys to `frames`. Returns `None` after the last; by then the checksum has matched.
    pub fn next_block(&mut self, frames: &mut Vec<Frame>) -> Result<Option<Block>, Error> {
        if self.is_done {
            return Ok(None);
        }
        let mut bytes = std::mem::take(&mut self.rest);
        let mut framed = 0;
        self.fill_and_frame(&mut bytes, &mut framed, frames)
            .map_err(|fault| Error { offset: self.offset + framed as u64, fault })?;
        self.checksum.update(&bytes[..framed]);
        self.rest = bytes[framed..].to_vec();
        let block = Block { bytes, offset: self.offset, limit: self.limit };
        self.offset += framed as u64;
        Ok(Some(block))
    }

    /// Reads until at least one record is whole. The buffer grows only with bytes that have really arrived, and by a
    /// fixed ratio, so framing a huge record again after each read takes linear time in all.
    fn fill_and_frame(&mut self, bytes: &mut Vec<u8>, framed: &mut usize, frames: &mut Vec<Frame>) -> Result<()> {
        while *framed == 0 && !self.is_done {
            if bytes.len() > self.limit {
                return Err(Fault::TooLarge);
            }
            let arrived = read(&mut self.source, BLOCK_LEN.max(bytes.len() / 4), bytes)?;
            match self.frame(bytes, framed, frames) {
                Err(Fault::Truncated) if arrived > 0 || *framed > 0 => {}
                other => other?,
            }
        }
        Ok(())
    }

    fn frame(&mut self, bytes: &[u8], framed: &mut usize, frames: &mut Vec<Frame>) -> Result<()> {
        let mut input = Input(bytes);
        loop {
            match self.item(&mut input, bytes.len())? {
                Item::Key(frame) => frames.push(frame),
                Item::Other => {}
                Item::End(expected) => {
                    let mut checksum = self.checksum;
                    checksum.update(&bytes[..=*framed]);
                    self.is_done = expected.is_none_or(|expected| expected == checksum.finalize());
                    return if self.is_done { Ok(()) } else { Err(Fault::Checksum) };
                }
            }
            *framed = bytes.len() - input.0.len();
        }
    }

    /// Changes nothing unless the item is whole.
    #[inline(always)]
    fn item(&mut self, input: &mut Input, block_len: usize) -> Result<Item> {
        match input.byte()? {
            byte @ ..opcode::KEY_META => {
                let (encoding, start) = (Encoding::of(byte, self.version)?, block_len - input.0.len());
                input.stored()?;
                skip::value(input, encoding)?;
                let deadline = std::mem::replace(&mut self.deadline, Deadline::NEVER);
                let (history, range) = (std::mem::take(&mut self.history), start..block_len - input.0.len());
                return Ok(Item::Key(Frame { db: self.db, deadline, history, encoding, range }));
            }
            opcode::EXPIRE_MILLIS => self.deadline = Deadline::at(UnixMillis(input.millis()?)),
            opcode::EXPIRE_SECONDS => self.deadline = Deadline::at(UnixMillis(input.signed(4)? * 1000)),
            opcode::IDLE => self.history.idle_seconds = Some(input.length()?),
            opcode::FREQUENCY => self.history.frequency = Some(input.byte()?),
            opcode::SELECT_DB => self.db = input.length()?,
            opcode::RESIZE_DB => input.skip_lengths(2)?,
            opcode::SLOT_INFO => input.skip_lengths(3)?,
            opcode::AUX => drop((input.stored()?, input.stored()?)),
            opcode::END if !self.version.has_checksum() => return Ok(Item::End(None)),
            opcode::END => return Ok(Item::End(Some(u64::from_le_bytes(input.array()?)).filter(|&sum| sum != 0))),
            opcode::FUNCTION | opcode::FUNCTION_PRERELEASE => return Err(Fault::Unsupported("a function library")),
            opcode::MODULE_AUX => return Err(module_fault(input.length()?)),
            opcode::KEY_META if self.version.is_valkey() => return Err(Fault::Unsupported("a slot migration")),
            opcode::KEY_META => return Err(Fault::Unsupported("a module's key metadata")),
        }
        Ok(Item::Other)
    }
}

/// Appends `len` bytes, or all that are left.
fn read(source: &mut impl Read, len: usize, bytes: &mut Vec<u8>) -> Result<usize> {
    bytes.reserve_exact(len);
    source.take(len as u64).read_to_end(bytes).map_err(|error| Fault::Io(error.into()))
}
