//! A replica's side of the talk before the stream.

use std::collections::VecDeque;

use crate::effects::encode;
use crate::history::{ReplicationId, parse_offset};
use crate::payload::Framing;

#[derive(Clone, Debug, Default)]
pub struct Introduction {
    pub user: Option<String>,
    pub password: Option<Vec<u8>>,
    /// Where this server can be reached, if not at the address that it connects from.
    pub host: Option<String>,
    pub port: u16,
    /// The id and the offset of the data that it holds.
    pub held: Option<(ReplicationId, u64)>,
    /// The other server is one of its replicas, and is to take over.
    pub is_failover: bool,
    /// It wants only the keys of this move of slots.
    pub slot_move: Option<u64>,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Answer {
    /// Read the next line.
    Pending,
    /// Send this first.
    Send(Vec<u8>),
    /// The stream follows, under this id if it has a new one.
    Resume(Option<ReplicationId>),
    /// A snapshot follows, and then the stream from that offset on.
    Snapshot { id: ReplicationId, offset: u64, framing: Framing },
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum HandshakeError {
    #[error("it refused {0}: {1}")]
    Refused(&'static str, String),
    #[error("it answered {0} with \"{1}\"")]
    Unexpected(&'static str, String),
}

#[derive(Clone, Copy)]
enum Awaited {
    Auth,
    Ping,
    /// A server that does not know an option says so, and goes on without.
    Option,
    Psync,
    Framing(ReplicationId, u64),
}

pub struct Handshake {
    awaited: VecDeque<Awaited>,
    psync: Vec<u8>,
    may_resume: bool,
}

impl Handshake {
    /// Also returns what to send first.
    pub fn new(
        Introduction { user, password, host, port, held, is_failover, slot_move }: Introduction,
    ) -> (Self, Vec<u8>) {
        let mut steps = Vec::new();
        if let Some(password) = &password {
            let words = ["AUTH"].into_iter().chain(user.as_deref()).map(str::as_bytes).chain([&password[..]]);
            steps.push((Awaited::Auth, encode(&words.collect::<Vec<_>>())));
        }
        steps.push((Awaited::Ping, encode(&["PING"])));
        let port = port.to_string();
        // Valkey sends the TTLs of fields only to a replica that claims to be as new as they are.
        let options =
            [("listening-port", &*port), ("capa", "eof"), ("capa", "psync2"), ("capa", "woven"), ("version", "9.0.0")];
        for (name, value) in options.into_iter().chain(host.as_deref().map(|host| ("ip-address", host))) {
            steps.push((Awaited::Option, encode(&["REPLCONF", name, value])));
        }
        let (id, next) =
            held.map_or(("?".into(), "-1".into()), |(id, offset)| (id.to_string(), (offset + 1).to_string()));
        let psync = match slot_move {
            Some(number) => encode(&["PSYNC", &id, &next, "MOVE", &number.to_string()]),
            None => encode(&["PSYNC", &id, &next, "FAILOVER"][..3 + usize::from(is_failover)]),
        };
        let (awaited, requests): (_, Vec<_>) = steps.into_iter().unzip();
        (Self { awaited, psync, may_resume: held.is_some() }, requests.concat())
    }

    /// Takes the next line from the primary, with or without its end.
    pub fn hear(&mut self, line: &[u8]) -> Result<Answer, HandshakeError> {
        let line = line.trim_ascii_end();
        // A primary sends blank lines while it prepares a snapshot.
        let Some(awaited) = (!line.is_empty()).then(|| self.awaited.pop_front()).flatten() else {
            return Ok(Answer::Pending);
        };
        let failure = |step| {
            let text =
                |bytes: &[u8]| String::from_utf8_lossy(&bytes[..bytes.len().min(200)]).replace(char::is_control, " ");
            match line {
                [b'-', error @ ..] => HandshakeError::Refused(step, text(error)),
                _ => HandshakeError::Unexpected(step, text(line)),
            }
        };
        match (awaited, line) {
            (Awaited::Auth | Awaited::Ping, [b'+', ..]) | (Awaited::Option, [b'+' | b'-', ..]) => {}
            // A replica that is to take over may hold no data of its own to answer with, and a user may lack the right.
            (Awaited::Ping, _) if line.starts_with(b"-NOPERM") || line.starts_with(b"-MASTERDOWN") => {}
            (Awaited::Auth, _) => return Err(failure("AUTH")),
            (Awaited::Ping, _) => return Err(failure("PING")),
            (Awaited::Option, _) => return Err(failure("REPLCONF")),
            (Awaited::Psync, _) => return self.hear_verdict(line).ok_or_else(|| failure("PSYNC")),
            (Awaited::Framing(id, offset), _) => {
                let framing = Framing::parse(line).ok_or_else(|| failure("PSYNC"))?;
                return Ok(Answer::Snapshot { id, offset, framing });
            }
        }
        if !self.awaited.is_empty() {
            return Ok(Answer::Pending);
        }
        // Redis refuses PSYNC while it has replies to send, so it goes alone.
        self.awaited.push_back(Awaited::Psync);
        Ok(Answer::Send(std::mem::take(&mut self.psync)))
    }

    fn hear_verdict(&mut self, line: &[u8]) -> Option<Answer> {
        match *str::from_utf8(line).ok()?.split(' ').collect::<Vec<_>>() {
            ["+CONTINUE"] if self.may_resume => Some(Answer::Resume(None)),
            ["+CONTINUE", id] if self.may_resume => Some(Answer::Resume(Some(ReplicationId::parse(id.as_bytes())?))),
            ["+FULLRESYNC", id, offset] => {
                self.awaited.push_back(Awaited::Framing(ReplicationId::parse(id.as_bytes())?, parse_offset(offset)?));
                Some(Answer::Pending)
            }
            _ => None,
        }
    }

    /// Whether the primary has agreed to send a snapshot, and is preparing it.
    pub fn awaits_snapshot(&self) -> bool {
        matches!(self.awaited.front(), Some(Awaited::Framing(..)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn after(introduction: Introduction, lines: &[&str]) -> Result<Answer, HandshakeError> {
        let mut handshake = Handshake::new(introduction).0;
        lines.iter().try_fold(Answer::Pending, |_, line| handshake.hear(line.as_bytes()))
    }

    #[test]
    fn it_follows_what_the_primary_decides() {
        let id = ReplicationId::new([7; 20]);
        let known = || Introduction { held: Some((id, 99)), ..Introduction::default() };
        let greeting = ["+PONG\r\n", "+OK", "+OK", "+OK", "+OK", "-ERR Unrecognized REPLCONF option: version"];
        let then = |lines: &[&str]| after(known(), &[&greeting[..], lines].concat());
        assert_eq!(then(&[]), Ok(Answer::Send(encode(&["PSYNC", &id.to_string(), "100"]))));
        assert_eq!(then(&[&format!("+CONTINUE {id}")]), Ok(Answer::Resume(Some(id))));
        let full = then(&["\n", &format!("+FULLRESYNC {id} 5"), "\n", "$88\r\n"]);
        assert_eq!(full, Ok(Answer::Snapshot { id, offset: 5, framing: Framing::Length(88) }));
        assert_eq!(then(&["-LOADING wait"]), Err(HandshakeError::Refused("PSYNC", "LOADING wait".into())));
        assert!(then(&["+FULLRESYNC short 5"]).is_err());
        assert!(after(Introduction::default(), &[&greeting[..], &["+CONTINUE"]].concat()).is_err());
        assert_eq!(after(known(), &["-NOAUTH no"]), Err(HandshakeError::Refused("PING", "NOAUTH no".into())));
    }
}
