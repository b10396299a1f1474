//! The arguments and the reply that SCAN, HSCAN, SSCAN and ZSCAN share.

use resp::{Mark, Reply};
use store::Kind;

use super::prelude::*;
use services::glob;

pub fn parse_cursor(args: &mut Args) -> Result<u64> {
    str::from_utf8(args.bytes()?).ok().and_then(|text| text.parse().ok()).ok_or(Error::Message("invalid cursor"))
}

pub struct ScanOptions<'a> {
    pub count: usize,
    pub with_values: bool,
    pub type_name: Option<&'a [u8]>,
    pattern: Option<&'a [u8]>,
}

impl<'a> ScanOptions<'a> {
    /// `collection` is what is scanned, or `None` for the keys of a database.
    pub fn parse(mut args: Args<'a>, collection: Option<Kind>) -> Result<Self> {
        let mut options = Self { count: 10, with_values: true, type_name: None, pattern: None };
        while let Some(word) = args.option() {
            match &*word {
                b"COUNT" => {
                    options.count =
                        usize::try_from(args.integer()?).ok().filter(|&count| count > 0).ok_or(Error::Syntax)?
                }
                b"MATCH" => options.pattern = Some(args.bytes()?),
                b"TYPE" if collection.is_none() => options.type_name = Some(args.bytes()?),
                b"NOVALUES" if collection == Some(Kind::Hash) => options.with_values = false,
                b"NOVALUES" => return Err(Error::Message("NOVALUES option can only be used in HSCAN")),
                _ => return Err(Error::Syntax),
            }
        }
        Ok(options)
    }

    pub fn matches(&self, name: &[u8]) -> bool {
        self.pattern.is_none_or(|pattern| glob::matches(pattern, name))
    }
}

/// Makes a reply of the `len` elements written since `start`.
pub fn finish_scan(reply: &mut Reply, start: Mark, cursor: u64, len: usize) {
    reply.insert_at(start, |reply| {
        reply.array(2);
        reply.bulk_integer(cursor);
        reply.array(len);
    });
}
