//! Tells the rules how the server stands, and makes the server do as they order.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use engine::{Engine, LinkState, Peer};
use failover::{Duty, Facts, Orders, Position, RunId};
use settings::{Address, Settings};
use store::Policy;

use super::{Door, View};
use crate::process::Process;

/// A primary that has had to stop keeps its clients this long, in case it can go on.
const SUSPENSE: Duration = Duration::from_millis(300);
/// A process that has just started may be in the pod of a primary that has crashed, and so still get its clients. By this
/// time a standby has taken over.
const FIRST_SUSPENSE: Duration = Duration::from_secs(2);
/// A connection that was let in may reach its loop this much later, after a slow TLS handshake.
const STRAGGLERS: Duration = Duration::from_secs(11);
const BETWEEN_SWEEPS: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Promotion {
    #[default]
    None,
    Discarding,
    Promoting,
    Done,
}

pub struct Steering {
    engine: &'static Engine,
    process: &'static Process,
    obeyed: Orders,
    promotion: Promotion,
    holds_writes: bool,
    /// Until then connections wait for a primary.
    suspense_ends: Duration,
    last_change: Duration,
    last_sweep: Duration,
}

pub fn client_port(settings: &Settings) -> u16 {
    if settings.tls_replication { settings.tls_port } else { settings.port }
}

pub fn follow(engine: &Engine, primary: IpAddr, port: u16) {
    let address = Address { host: primary.to_string(), port };
    // Following waits for the commands that are being applied, and heartbeats must not.
    if engine.replication().primary().as_ref() != Some(&address) {
        engine.replication().follow(address);
    }
}

impl Steering {
    /// The server acts as no primary until it is told to.
    pub fn new(engine: &'static Engine, process: &'static Process) -> Self {
        let (obeyed, promotion, holds_writes, last_change, last_sweep) = Default::default();
        let suspense_ends = engine.uptime() + FIRST_SUSPENSE;
        engine.replication().serve_until(Some(Duration::ZERO));
        engine.replication().require_acks_of(Some(Vec::new()));
        Self { engine, process, obeyed, promotion, holds_writes, suspense_ends, last_change, last_sweep }
    }

    pub fn facts(&mut self, ended: Option<RunId>) -> Facts {
        let (status, settings) = (self.engine.replication().status(), self.engine.settings());
        if self.promotion == Promotion::Promoting && status.is_settled {
            self.promotion = Promotion::Done;
        }
        let history = status.id.as_bytes().iter().fold(0, |sum: u64, &digit| sum.rotate_left(5) ^ u64::from(digit));
        let position = Position { history, offset: status.offset };
        Facts {
            // The link stays up until all that came over it is applied.
            ended: ended.filter(|_| status.link.as_ref().is_none_or(|link| link.state != LinkState::Connected)),
            position: status.link.is_none_or(|link| link.has_synced).then_some(position),
            is_promoted: self.promotion == Promotion::Done,
            is_quiet: status.is_quiet,
            capacity: Some(settings.maxmemory as u64).filter(|&bytes| bytes > 0),
        }
    }

    /// The gate shuts before anything else changes, and opens only after all has.
    pub fn obey(&mut self, now: Duration, orders: Orders, before: &View) -> View {
        let replication = self.engine.replication();
        if orders.serves_until < self.obeyed.serves_until {
            replication.serve_until(Some(orders.serves_until));
        }
        let view = View { door: self.door(now, &orders), is_ready: orders.is_ready, ..before.clone() };
        if view != *before {
            self.last_change = now;
        }
        if view != *before || (self.last_sweep + BETWEEN_SWEEPS..self.last_change + STRAGGLERS).contains(&now) {
            self.last_sweep = now;
            self.close_misplaced_clients(&view, matches!(orders.duty, Duty::Lead { .. }));
        }
        if orders.required != self.obeyed.required {
            replication.require_acks_of(Some(orders.required.iter().map(IpAddr::to_string).collect()));
        }
        self.take_duty(orders.duty);
        // An expiry on a primary that has been replaced would take its replicas off the new primary's history.
        let is_idle_primary = orders.duty == Duty::Wait && replication.primary().is_none();
        let holds_writes = orders.holds_writes || is_idle_primary;
        if std::mem::replace(&mut self.holds_writes, holds_writes) != holds_writes {
            replication.hold_writes(holds_writes);
        }
        // Without eviction a lower limit would only refuse writes.
        let evicts = self.engine.settings().maxmemory_policy != Policy::NoEviction;
        if self.process.environment.set_ceiling(orders.capacity.filter(|_| evicts).map(|bytes| bytes as usize)) {
            self.engine.rederive_settings();
        }
        if orders.serves_until > self.obeyed.serves_until {
            replication.serve_until(Some(orders.serves_until));
        }
        self.obeyed = orders;
        view
    }

    fn door(&mut self, now: Duration, orders: &Orders) -> Door {
        let door = match (orders.duty, orders.primary) {
            (Duty::Lead { .. }, _) if orders.is_ready => Door::Open,
            (_, Some(primary)) => Door::Relay(primary),
            _ if now < self.suspense_ends => return Door::Wait,
            _ => return Door::Shut,
        };
        self.suspense_ends = now + SUSPENSE;
        door
    }

    fn close_misplaced_clients(&self, view: &View, leads: bool) {
        if view.door == Door::Open || (leads && view.door == Door::Wait) {
            return;
        }
        let direct_port = self.engine.settings().failover_port;
        let is_direct = |peer: &Peer| peer.local_address.parse().is_ok_and(|it: SocketAddr| it.port() == direct_port);
        let may_stay = |peer: &Peer| peer.is_unix || (is_direct(peer) && view.admits_directly(peer));
        self.engine.replication().close_clients(|peer| !may_stay(peer));
    }

    fn take_duty(&mut self, duty: Duty) {
        let replication = self.engine.replication();
        self.promotion = match (duty, self.promotion) {
            (Duty::Wait, _) => Promotion::None,
            // This also undoes a REPLICAOF that was sent to a standby.
            (Duty::Follow(primary), _) => {
                follow(self.engine, primary, self.engine.settings().failover_port);
                Promotion::None
            }
            (Duty::Lead { keeps_data: false }, Promotion::None) => {
                let is_reading_file = replication.primary().is_none() && self.engine.persistence().is_loading;
                if is_reading_file {
                    return;
                }
                log::warn!("No copy that was in sync is left, and this one is behind: the cache starts empty");
                replication.discard_data();
                Promotion::Discarding
            }
            (_, Promotion::Discarding) if !replication.status().is_settled => Promotion::Discarding,
            (_, Promotion::None | Promotion::Discarding) => {
                replication.promote();
                Promotion::Promoting
            }
            (_, promotion) => promotion,
        };
    }
}
