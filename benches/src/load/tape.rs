//! Requests, encoded ahead of time.

#[derive(Clone, Copy, PartialEq)]
pub enum Dialect {
    Resp,
    /// memcached's text protocol, for `GET key` and `SET key value`.
    Memcached,
}

impl Dialect {
    pub(crate) fn encode(self, command: &[impl AsRef<[u8]>], out: &mut Vec<u8>) {
        let mut put = |parts: &[&[u8]]| parts.iter().for_each(|part| out.extend_from_slice(part));
        let mut digits = itoa::Buffer::new();
        match (self, command) {
            (Self::Resp, _) => {
                put(&[b"*", digits.format(command.len()).as_bytes(), b"\r\n"]);
                for word in command.iter().map(AsRef::as_ref) {
                    put(&[b"$", digits.format(word.len()).as_bytes(), b"\r\n", word, b"\r\n"]);
                }
            }
            (Self::Memcached, [_get, key]) => put(&[b"get ", key.as_ref(), b"\r\n"]),
            (Self::Memcached, [_set, key, value]) => {
                let len = digits.format(value.as_ref().len()).as_bytes();
                put(&[b"set ", key.as_ref(), b" 0 0 ", len, b"\r\n", value.as_ref(), b"\r\n"]);
            }
            (Self::Memcached, _) => unreachable!("memcached is only given GET and SET"),
        }
    }
}

/// A loop of operations. An operation is one command, or a few that belong together.
pub struct Tape {
    bytes: Vec<u8>,
    /// Where each operation starts, and where the last one ends.
    bounds: Vec<u32>,
    /// The number of commands in each operation.
    pub(super) width: usize,
}

impl Tape {
    const MAX_BYTES: usize = 256 * crate::MB;

    /// Calls `append` for each of `operations`, or until the tape is full.
    pub(crate) fn record(operations: usize, width: usize, mut append: impl FnMut(&mut Vec<u8>)) -> Self {
        let mut tape = Self { bytes: Vec::new(), bounds: vec![0], width };
        while tape.operations() < operations && tape.bytes.len() < Self::MAX_BYTES {
            append(&mut tape.bytes);
            tape.bounds.push(tape.bytes.len() as u32);
        }
        tape
    }

    /// The fewest whole operations at `cursor` that hold `commands`, and how many commands that is.
    pub(crate) fn take(&self, cursor: &mut usize, commands: usize) -> (&[u8], usize) {
        let operations = commands.div_ceil(self.width).min(self.operations());
        let first = if *cursor + operations > self.operations() { 0 } else { *cursor };
        *cursor = first + operations;
        (&self.bytes[self.bounds[first] as usize..self.bounds[*cursor] as usize], operations * self.width)
    }

    pub fn operations(&self) -> usize {
        self.bounds.len() - 1
    }
}
