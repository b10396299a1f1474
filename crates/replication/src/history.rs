//! Which data set a server holds, and which it grew out of.

use std::fmt;

/// Names one run of the stream. Two servers with the same id and offset hold the same data.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct ReplicationId([u8; 40]);

impl ReplicationId {
    /// What INFO shows in place of one.
    pub const NONE: Self = Self([b'0'; 40]);

    pub fn new(random: [u8; 20]) -> Self {
        let mut digits = [0; 40];
        hex::encode_to_slice(random, &mut digits).expect("two digits to a byte");
        Self(digits)
    }

    pub fn parse(text: &[u8]) -> Option<Self> {
        let digits: [u8; 40] = text.try_into().ok()?;
        digits.iter().all(u8::is_ascii_hexdigit).then(|| Self(digits.map(|digit| digit.to_ascii_lowercase())))
    }

    pub fn as_bytes(&self) -> &[u8; 40] {
        &self.0
    }
}

impl fmt::Display for ReplicationId {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.0.escape_ascii().fmt(formatter)
    }
}

impl fmt::Debug for ReplicationId {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(self, formatter)
    }
}

/// A point in a stream.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Position {
    pub id: ReplicationId,
    pub offset: u64,
    /// The database that the stream has selected there.
    pub db: u16,
}

impl Position {
    const FIELDS: [&str; 3] = ["repl-id", "repl-offset", "repl-stream-db"];

    /// As a snapshot's auxiliary fields.
    pub fn fields(self) -> impl Iterator<Item = (&'static str, String)> {
        Self::FIELDS.into_iter().zip([self.id.to_string(), self.offset.to_string(), self.db.to_string()])
    }

    pub fn from_fields<'f>(field: impl Fn(&str) -> Option<&'f [u8]>) -> Option<Self> {
        let [id, offset, db] = Self::FIELDS.map(|name| str::from_utf8(field(name)?).ok());
        Some(Self { id: ReplicationId::parse(id?.as_bytes())?, offset: parse_offset(offset?)?, db: db?.parse().ok()? })
    }
}

/// The bound leaves room to count on without overflow.
pub(crate) fn parse_offset(text: &str) -> Option<u64> {
    text.parse().ok().filter(|&offset| offset < 1 << 62)
}

#[derive(Clone, Copy, Debug)]
pub struct History {
    pub id: ReplicationId,
    /// The id before, and the offset up to which the two streams are the same.
    pub previous: Option<(ReplicationId, u64)>,
}

impl History {
    pub fn new(id: ReplicationId) -> Self {
        Self { id, previous: None }
    }

    /// From `offset` on, the stream goes by another id.
    pub fn branch(&mut self, id: ReplicationId, offset: u64) {
        self.previous = Some((std::mem::replace(&mut self.id, id), offset));
    }

    /// Whether a server that has `offset` bytes of the stream `id` has only bytes of this one.
    pub fn includes(&self, id: ReplicationId, offset: u64) -> bool {
        id == self.id || self.previous.is_some_and(|(previous, end)| id == previous && offset <= end)
    }
}
