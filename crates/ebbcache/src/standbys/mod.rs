//! Failover on Kubernetes. The crate `failover` has the rules; a thread of its own runs them, away from the shards.
//!
//! The server then has two TCP ports. Services for writes lead to the usual one, where only the primary serves and any
//! other copy relays to it. On `failover-port` each copy answers for itself, to readers and to standbys. The heartbeats
//! use that number too, over UDP. The next number is for lifelines over TCP, and for the kill switch over UDP.

mod adoption;
mod driver;
mod kill_switch;
mod lifeline;
mod relay;
mod routes;
mod steering;

use std::net::{IpAddr, Ipv4Addr, SocketAddr, TcpListener, UdpSocket};
use std::sync::OnceLock;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::Context;
use engine::Peer;
use failover::{Member, Record, RunId};
use kill_switch::KillSwitch;
use relay::Relay;
use settings::Settings;
use tokio::sync::watch;

pub use driver::start;

/// What becomes of a connection to the usual port.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Door {
    Open,
    Relay(IpAddr),
    /// It stays in the listener's queue, since a primary is expected at any moment.
    #[default]
    Wait,
    /// It is closed, so that its client asks the Service again.
    Shut,
}

/// How things stand, for other threads.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct View {
    pub door: Door,
    /// It serves as the primary, or is a standby in sync.
    pub is_ready: bool,
    pub record: Option<Record>,
    pub has_left: bool,
}

impl View {
    /// Whoever is inside the pod may always look at this copy. Nobody else may while it is not in sync: to a standby
    /// that came back to a primary which has restarted, it would give an empty cache.
    fn admits_directly(&self, peer: &Peer) -> bool {
        let from = peer.address.parse().map(|address: SocketAddr| address.ip());
        self.is_ready || from == Ok(Ipv4Addr::LOCALHOST.into())
    }
}

pub struct Standbys {
    me: Member,
    lease: String,
    heartbeats: UdpSocket,
    lifelines: TcpListener,
    kill_switch: KillSwitch,
    view: watch::Sender<View>,
    is_leaving: AtomicBool,
    relay: OnceLock<Relay>,
}

/// The most descriptors that it holds, besides those of relayed clients.
pub fn descriptors(settings: &Settings) -> usize {
    if settings.failover_lease.is_some() { lifeline::MAX_LIFELINES + 8 } else { 0 }
}

/// For lifelines and the kill switch.
fn second_port(settings: &Settings) -> u16 {
    settings.failover_port + 1
}

impl Standbys {
    /// None unless the settings name a Lease.
    pub fn new(settings: &Settings) -> anyhow::Result<Option<Self>> {
        let Some(lease) = settings.failover_lease.clone() else { return Ok(None) };
        let address = settings.replica_announce_ip.as_ref().and_then(|text| text.parse().ok());
        let address: IpAddr = address.context("failover-lease needs the pod's IP address in replica-announce-ip")?;
        let heartbeats = UdpSocket::bind((address, settings.failover_port))
            .with_context(|| format!("cannot take heartbeats on {address}, port {}", settings.failover_port))?;
        heartbeats.set_nonblocking(true)?;
        let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
        let me = Member { pod: host.split('.').take(1).collect(), address, run: RunId(rand::random()) };
        let second = SocketAddr::new(address, second_port(settings));
        let failure = || format!("cannot listen on {second}, the port after failover-port");
        let lifelines = TcpListener::bind(second).with_context(failure)?;
        lifelines.set_nonblocking(true)?;
        let kill_switch = KillSwitch::open(second, me.run, libc::SIGKILL).with_context(failure)?;
        let (view, is_leaving, relay) = Default::default();
        Ok(Some(Self { me, lease, heartbeats, lifelines, kill_switch, view, is_leaving, relay }))
    }

    /// The name of the cache.
    pub fn lease(&self) -> &str {
        &self.lease
    }

    pub fn view(&self) -> watch::Ref<'_, View> {
        self.view.borrow()
    }

    pub fn subscribe(&self) -> watch::Receiver<View> {
        self.view.subscribe()
    }

    /// The record, if it names this process as the primary.
    pub fn own_record(&self) -> Option<Record> {
        self.view().record.clone().filter(|record| record.primary == self.me)
    }

    /// Begins to hand over. [`View::has_left`] says when the server may stop.
    pub fn leave(&self) {
        self.is_leaving.store(true, Relaxed);
    }

    /// Gives a new connection back if this server is to serve it.
    pub fn screen(&self, socket: socket2::Socket, peer: &Peer, is_direct: bool) -> Option<socket2::Socket> {
        let view = self.view();
        match view.door {
            _ if is_direct => view.admits_directly(peer).then_some(socket),
            Door::Open => Some(socket),
            Door::Relay(primary) => {
                self.relay.get()?.pass_on(socket.into(), primary);
                None
            }
            Door::Wait | Door::Shut => None,
        }
    }
}
