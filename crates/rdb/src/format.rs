//! The numbers of the format: versions, type bytes and opcodes.

use crc_fast::{CrcAlgorithm, Digest};

use crate::error::{Fault, Result};

/// Redis 8.8 writes this.
const NEWEST_REDIS: u16 = 14;
const VALKEY_9: u16 = 80;
pub(crate) const HEADER_LEN: usize = 9;
/// The auxiliary field that holds a piece of a replication stream.
pub(crate) const WOVEN_FIELD: &[u8] = b"ebbcache-stream";

pub(crate) fn new_checksum() -> Digest {
    Digest::new(CrcAlgorithm::Crc64Redis)
}

/// A version that we can read. Redis and Valkey agree up to 11, and give later type bytes different meanings.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Version(u16);

impl Version {
    /// The oldest that can hold the data, so that as many servers as possible load it.
    pub fn needed(has_field_deadlines: bool) -> Self {
        Self(if has_field_deadlines { 12 } else { 11 })
    }

    /// The same, for Valkey 9, which reads none of Redis's versions past 11.
    pub fn needed_by_valkey(has_field_deadlines: bool) -> Self {
        Self(if has_field_deadlines { VALKEY_9 } else { 11 })
    }

    pub(crate) fn header(self) -> String {
        if self.is_valkey() { format!("VALKEY{:03}", self.0) } else { format!("REDIS{:04}", self.0) }
    }

    pub(crate) fn new(number: u16) -> Result<Self> {
        match number {
            ..=NEWEST_REDIS | VALKEY_9 => Ok(Self(number)),
            _ => Err(Fault::Version(number)),
        }
    }

    pub(crate) fn from_header(header: &[u8]) -> Result<Self> {
        let digits = header.strip_prefix(b"REDIS").or(header.strip_prefix(b"VALKEY"));
        Self::new(digits.and_then(|digits| str::from_utf8(digits).ok()?.parse().ok()).ok_or(Fault::NotRdb)?)
    }

    pub fn number(self) -> u16 {
        self.0
    }

    pub(crate) fn is_valkey(self) -> bool {
        self.0 == VALKEY_9
    }

    pub(crate) fn has_checksum(self) -> bool {
        self.0 >= 5
    }
}

pub(crate) mod opcode {
    /// A module's key metadata in Redis; a slot migration under way in Valkey.
    pub const KEY_META: u8 = 243;
    pub const SLOT_INFO: u8 = 244;
    pub const FUNCTION: u8 = 245;
    pub const FUNCTION_PRERELEASE: u8 = 246;
    pub const MODULE_AUX: u8 = 247;
    pub const IDLE: u8 = 248;
    pub const FREQUENCY: u8 = 249;
    pub const AUX: u8 = 250;
    pub const RESIZE_DB: u8 = 251;
    pub const EXPIRE_MILLIS: u8 = 252;
    pub const EXPIRE_SECONDS: u8 = 253;
    pub const SELECT_DB: u8 = 254;
    pub const END: u8 = 255;
}

/// The type bytes that we write.
pub(crate) mod type_byte {
    pub const STRING: u8 = 0;
    pub const LIST: u8 = 1;
    pub const SET: u8 = 2;
    pub const HASH: u8 = 4;
    pub const SORTED_SET: u8 = 5;
    pub const STREAM: u8 = 21;
    pub const VALKEY_HASH_WITH_DEADLINES: u8 = 22;
    pub const HASH_WITH_DEADLINES: u8 = 24;
}

/// The first byte of a length or a string, where it is not itself a short length.
pub(crate) mod prefix {
    pub const LENGTH_14: u8 = 0x40;
    pub const LENGTH_32: u8 = 0x80;
    pub const LENGTH_64: u8 = 0x81;
    pub const INT_8: u8 = 0xc0;
    pub const INT_16: u8 = 0xc1;
    pub const INT_32: u8 = 0xc2;
    pub const LZF: u8 = 0xc3;
}

/// How the elements of a collection are laid out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Container {
    /// A count, then the elements as strings.
    Plain,
    /// One string that holds them all.
    Blob(Blob),
    /// A count, then that many ziplists.
    Ziplists,
    /// A count, then that many listpacks or single large elements.
    Quicklist,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Blob {
    Intset,
    Ziplist,
    Listpack,
}

/// What a type byte stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Encoding {
    String,
    List(Container),
    Set(Container),
    Hash(Container),
    /// Redis: the earliest deadline, a count, and each field after its deadline's distance from that.
    HashWithOffsets,
    /// Redis: the earliest deadline, and a listpack of fields, values and deadlines.
    HashListpackWithDeadlines,
    /// Valkey: a count, and each value followed by its deadline.
    HashWithDeadlines,
    SortedSet,
    SortedSetWithTextScores,
    SortedSetBlob(Blob),
    /// Revisions 1 to 5.
    Stream(u8),
    Module,
}

impl Encoding {
    #[inline]
    pub fn of(byte: u8, version: Version) -> Result<Self> {
        use Blob::*;
        Ok(match byte {
            type_byte::STRING => Self::String,
            type_byte::LIST => Self::List(Container::Plain),
            type_byte::SET => Self::Set(Container::Plain),
            3 => Self::SortedSetWithTextScores,
            type_byte::HASH => Self::Hash(Container::Plain),
            type_byte::SORTED_SET => Self::SortedSet,
            6 | 7 => Self::Module,
            9 => return Err(Fault::Unsupported("a zipmap, from Redis 2.4; save it with a later Redis first")),
            10 => Self::List(Container::Blob(Ziplist)),
            11 => Self::Set(Container::Blob(Intset)),
            12 => Self::SortedSetBlob(Ziplist),
            13 => Self::Hash(Container::Blob(Ziplist)),
            14 => Self::List(Container::Ziplists),
            15 => Self::Stream(1),
            16 => Self::Hash(Container::Blob(Listpack)),
            17 => Self::SortedSetBlob(Listpack),
            18 => Self::List(Container::Quicklist),
            19 => Self::Stream(2),
            20 => Self::Set(Container::Blob(Listpack)),
            type_byte::STREAM => Self::Stream(3),
            type_byte::VALKEY_HASH_WITH_DEADLINES if version.is_valkey() => Self::HashWithDeadlines,
            _ if version.is_valkey() => return Err(Fault::UnknownType(byte)),
            type_byte::HASH_WITH_DEADLINES => Self::HashWithOffsets,
            25 => Self::HashListpackWithDeadlines,
            26 => Self::Stream(4),
            27 => Self::Stream(5),
            28 => return Err(Fault::Unsupported("an array")),
            _ => return Err(Fault::UnknownType(byte)),
        })
    }
}

/// The fault for a module's data, which begins with an id: nine characters of six bits, then ten bits of version.
pub(crate) fn module_fault(id: u64) -> Fault {
    const ALPHABET: &[u8; 64] = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_";
    Fault::Module((0..9).map(|index| char::from(ALPHABET[(id >> (58 - 6 * index)) as usize % 64])).collect())
}

/// The flags of an entry in a stream's node.
pub(crate) mod entry_flag {
    pub const DELETED: i64 = 1;
    /// Its field names are those at the head of the node, and are left out.
    pub const SAME_NAMES: i64 = 2;
}

/// Stands for a consumer group's count of entries read, where that is not known.
pub(crate) const UNKNOWN_ENTRIES_READ: u64 = u64::MAX;
/// Stands for the time at which a consumer last got entries, if it never did.
pub(crate) const NEVER_ACTIVE: i64 = -1;
/// Versions 11 and 12 know no pending entry without a consumer. So released entries are given one that was last seen at
/// this time and was never active, as no real one is. It lists them in the order of their release.
pub(crate) const NEVER_SEEN: i64 = 0;
/// Nor do they know what a stream remembers for `XADD IDMP`. That follows the stream as this auxiliary field, which other
/// servers pass over, in a file and in a payload alike. The stream announces it by giving its number of groups in 64 bits.
pub(crate) const PRODUCERS_FIELD: &[u8] = b"ebbcache-producers";
