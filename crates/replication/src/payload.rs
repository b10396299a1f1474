//! Finds where a snapshot ends in what a primary sends.

use std::io::{self, ErrorKind, Read};

const MARK_LEN: usize = 40;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Framing {
    Length(u64),
    /// These bytes follow it, and then nothing until the replica has answered.
    Mark([u8; MARK_LEN]),
}

impl Framing {
    pub(crate) fn parse(line: &[u8]) -> Option<Self> {
        match line.strip_prefix(b"$EOF:") {
            Some(mark) => mark.try_into().ok().map(Self::Mark),
            None => str::from_utf8(line.strip_prefix(b"$")?).ok()?.parse().ok().map(Self::Length),
        }
    }

    /// What goes before the snapshot, and what after.
    pub fn borders(self) -> (Vec<u8>, Vec<u8>) {
        match self {
            Self::Length(len) => (format!("${len}\r\n").into(), Vec::new()),
            Self::Mark(mark) => ([&b"$EOF:"[..], &mark, b"\r\n"].concat(), mark.into()),
        }
    }
}

/// Reads the snapshot, and nothing past it.
pub struct Payload<R> {
    source: R,
    /// A length counts down.
    framing: Framing,
    /// The last bytes read, while they could be the mark.
    held: Vec<u8>,
}

impl<R: Read> Payload<R> {
    pub fn new(source: R, framing: Framing) -> Self {
        Self { source, framing, held: Vec::new() }
    }

    fn read_some(source: &mut R, buffer: &mut [u8]) -> io::Result<usize> {
        let cut_short = || io::Error::new(ErrorKind::UnexpectedEof, "the primary closed the connection");
        Some(source.read(buffer)?).filter(|&len| len > 0).ok_or_else(cut_short)
    }
}

impl<R: Read> Read for Payload<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match &mut self.framing {
            _ if buffer.is_empty() => Ok(0),
            Framing::Length(0) => Ok(0),
            Framing::Length(left) => {
                let room = buffer.len().min(usize::try_from(*left).unwrap_or(usize::MAX));
                Self::read_some(&mut self.source, &mut buffer[..room]).inspect(|&len| *left -= len as u64)
            }
            Framing::Mark(mark) => {
                while self.held.len() < MARK_LEN {
                    let mut start = [0; MARK_LEN];
                    let len = Self::read_some(&mut self.source, &mut start[self.held.len()..])?;
                    self.held.extend_from_slice(&start[self.held.len()..][..len]);
                }
                if self.held == *mark {
                    return Ok(0);
                }
                // The bytes come out a mark's length late. A large buffer is read into at that distance, to spare a move.
                if buffer.len() > MARK_LEN {
                    let len = Self::read_some(&mut self.source, &mut buffer[MARK_LEN..])?;
                    buffer[..MARK_LEN].copy_from_slice(&self.held);
                    self.held.copy_from_slice(&buffer[len..][..MARK_LEN]);
                    return Ok(len);
                }
                let len = Self::read_some(&mut self.source, buffer)?;
                self.held.extend_from_slice(&buffer[..len]);
                buffer[..len].copy_from_slice(self.held.drain(..len).as_slice());
                Ok(len)
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_gives_the_snapshot_alone_in_pieces_of_any_size() {
        let snapshot: Vec<u8> = (0..200).collect();
        for (framing, following) in [(Framing::Length(200), &b"stream"[..]), (Framing::Mark([b'm'; 40]), b"")] {
            let wire = [&snapshot, &framing.borders().1, following].concat();
            for size in 1..300 {
                let (mut source, mut read, mut buffer) = (&wire[..], Vec::new(), vec![0; size]);
                let mut payload = Payload::new(&mut source, framing);
                while let len @ 1.. = payload.read(&mut buffer).unwrap() {
                    read.extend_from_slice(&buffer[..len]);
                }
                assert_eq!((&read, source), (&snapshot, following));
            }
            assert!(Payload::new(&wire[..150], framing).read_to_end(&mut Vec::new()).is_err());
        }
    }
}
