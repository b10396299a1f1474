//! A node's dealings with the store, one request at a time.

use std::time::Duration;

use crate::{BEAT, Record, Stored};

#[derive(Clone, Debug)]
pub enum Request {
    Read,
    /// It must fail unless the store's version is the one named.
    Write(Stored),
}

#[derive(Clone, Debug)]
pub enum Reply {
    Read(Option<Stored>),
    /// With the new version.
    Written(String),
    Conflict,
    /// A write may have taken effect, or may yet.
    Failed,
}

#[derive(Default)]
pub struct Store {
    /// The newest that this node knows of.
    pub known: Option<Stored>,
    /// Since when the store has given no other answer than `known`.
    pub unchanged_since: Option<Duration>,
    /// When the last write that succeeded was sent.
    pub last_written: Option<Duration>,
    pub last_asked: Duration,
    unsent: Option<Request>,
    /// With the record that was known when it was made.
    in_flight: Option<(Request, Option<Stored>)>,
    is_stale: bool,
    retry_at: Duration,
}

impl Store {
    pub fn new() -> Self {
        Self { is_stale: true, ..Self::default() }
    }

    pub fn record(&self) -> Option<&Record> {
        self.known.as_ref().map(|stored| &stored.record)
    }

    /// Whether a write could be sent now, and would have a chance.
    pub fn is_ready(&self) -> bool {
        self.in_flight.is_none() && !self.is_stale
    }

    /// Nothing is written until the next reply.
    pub fn doubt(&mut self) {
        self.is_stale = true;
    }

    pub fn write(&mut self, now: Duration, record: Record) {
        let version = self.known.as_ref().and_then(|stored| stored.version.clone());
        self.ask(now, Request::Write(Stored { version, record }));
    }

    /// Reads if a request has gone wrong, or none has been made for `interval`.
    pub fn refresh(&mut self, now: Duration, interval: Duration) {
        if self.in_flight.is_none() && now >= if self.is_stale { self.retry_at } else { self.last_asked + interval } {
            self.ask(now, Request::Read);
        }
    }

    fn ask(&mut self, now: Duration, request: Request) {
        (self.last_asked, self.unsent) = (now, Some(request.clone()));
        self.in_flight = Some((request, self.known.clone()));
    }

    pub fn take_request(&mut self) -> Option<Request> {
        self.unsent.take()
    }

    pub fn receive(&mut self, now: Duration, reply: Reply) {
        let Some((request, known_then)) = self.in_flight.take() else { return };
        let found = match (reply, request) {
            (Reply::Read(found), _) => found,
            (Reply::Written(version), Request::Write(stored)) => {
                self.last_written = Some(self.last_asked);
                Some(Stored { version: Some(version), ..stored })
            }
            (Reply::Conflict, _) => return self.is_stale = true,
            _ => return (self.is_stale, self.retry_at, self.unchanged_since) = (true, now + 2 * BEAT, None),
        };
        self.is_stale = false;
        match found {
            // A heartbeat has come meanwhile, which may be the newer.
            Some(found) if self.known != known_then => self.hear(now, &found),
            // A record that was deleted still binds those who knew it, and their next write brings it back.
            found => self.learn(now, found.or_else(|| self.known.clone().map(|it| Stored { version: None, ..it }))),
        }
        self.unchanged_since.get_or_insert(now);
    }

    /// Takes in a record from another copy.
    pub fn hear(&mut self, now: Duration, stored: &Stored) {
        if self.record().is_none_or(|known| known.serial < stored.record.serial) {
            self.learn(now, Some(stored.clone()));
        }
    }

    fn learn(&mut self, now: Duration, stored: Option<Stored>) {
        if self.known != stored {
            (self.known, self.unchanged_since) = (stored, Some(now));
        }
    }
}
