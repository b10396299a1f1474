//! A node's dealings with the store, one request at a time.

use std::sync::Arc;
use std::time::Duration;

use crate::{Goal, Map};

/// Between reads, in case news of a change has been lost.
const REFRESH: Duration = Duration::from_secs(5);
const RETRY: Duration = Duration::from_millis(200);

#[derive(Clone, Debug)]
pub struct Stored {
    /// The store's. It changes with the goal and with the map.
    pub version: String,
    /// `None` if it cannot be understood. Nothing moves then.
    pub goal: Option<Goal>,
    pub map: Arc<Map>,
}

#[derive(Clone, Debug)]
pub enum Request {
    Read,
    /// It must fail unless the store's version is the one named.
    Write {
        version: String,
        map: Arc<Map>,
    },
}

#[derive(Clone, Debug)]
pub enum Reply {
    Read(Stored),
    /// With the new version.
    Written(String),
    Conflict,
    /// A write may have taken effect, or may yet.
    Failed,
}

#[derive(Default)]
pub struct Store {
    pub known: Option<Stored>,
    /// The store has lost the map, or has an older one than `known`.
    pub is_behind: bool,
    /// Since when every request has been answered.
    pub healthy_since: Option<Duration>,
    /// When the last request that has ended was made.
    pub settled_from: Option<Duration>,
    /// The version named by a write whose outcome is unknown. It can take effect only as long as that is current.
    doubted: Option<String>,
    unsent: Option<Request>,
    in_flight: Option<Request>,
    asked_at: Duration,
    read_at: Duration,
    is_stale: bool,
    announced: Option<String>,
}

impl Store {
    /// Whether a write could be sent now, and would have a chance.
    pub fn is_ready(&self) -> bool {
        self.in_flight.is_none() && !self.is_stale && self.known.is_some()
    }

    /// Whether the store may have, or may yet get, a write that this node does not know the outcome of.
    pub fn is_in_doubt(&self) -> bool {
        self.doubted.is_some() || matches!(self.in_flight, Some(Request::Write { .. }))
    }

    pub fn write(&mut self, now: Duration, map: Arc<Map>) {
        let version = self.known.as_ref().expect("it is ready").version.clone();
        self.ask(now, Request::Write { version, map });
    }

    /// Someone has seen this version, which may be older or newer than the known one.
    pub fn announce(&mut self, version: String) {
        self.announced = Some(version);
    }

    pub fn read_soon(&mut self) {
        self.announce(String::new());
    }

    /// Reads if there is reason to.
    pub fn refresh(&mut self, now: Duration) {
        if self.in_flight.is_some() {
            return;
        }
        let is_news = |version| self.known.as_ref().is_none_or(|known| known.version != version);
        if self.announced.take().is_some_and(is_news) || now >= self.read_at {
            self.ask(now, Request::Read);
        }
    }

    fn ask(&mut self, now: Duration, request: Request) {
        (self.asked_at, self.unsent, self.in_flight) = (now, Some(request.clone()), Some(request));
    }

    pub fn take_request(&mut self) -> Option<Request> {
        self.unsent.take()
    }

    pub fn receive(&mut self, now: Duration, reply: Reply) {
        let Some(request) = self.in_flight.take() else { return };
        self.settled_from = Some(self.asked_at);
        let mut found = match (reply, request) {
            (Reply::Read(found), _) => found,
            (Reply::Written(version), Request::Write { map, .. }) => {
                Stored { version, map, goal: self.known.as_ref().and_then(|known| known.goal.clone()) }
            }
            (Reply::Conflict, _) => return (self.is_stale, self.read_at) = (true, now),
            (_, request) => {
                if let Request::Write { version, .. } = request {
                    self.doubted = Some(version);
                }
                return (self.is_stale, self.read_at, self.healthy_since) = (true, now + RETRY, None);
            }
        };
        let age = |map: &Map| (map.is_founded(), map.serial);
        let newer = self.known.take().map(|known| known.map).filter(|known| age(known) > age(&found.map));
        self.is_behind = newer.is_some();
        found.map = newer.unwrap_or(found.map);
        self.doubted.take_if(|version| *version != found.version);
        (self.known, self.is_stale, self.read_at) = (Some(found), false, now + REFRESH);
        self.healthy_since.get_or_insert(now);
    }
}
