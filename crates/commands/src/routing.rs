//! In a cluster, whether a call is for this server.

use std::sync::atomic::Ordering::Relaxed;

use cluster::{Cache, HashSlot, Member};
use services::cluster::{Cluster, View};
use services::error::{Cause, Error, Result};
use services::spec::{Flags, Group, Needs, Positions, Topic};
use services::words::Words;
use services::{Env, Services};
use settings::{EndpointType, Settings};

use crate::call::Call;
use crate::session::Session;
use crate::table::Command;

/// The one slot that some keys have in common.
#[derive(Clone, Copy, Default)]
pub struct CommonSlot(pub Option<HashSlot>);

impl CommonSlot {
    pub fn of(call: Call) -> Option<HashSlot> {
        let mut common = Self::default();
        common.add(call).then_some(common.0)?
    }

    /// Takes in a call's keys or shard channels. Returns false if one is of another slot.
    pub fn add(&mut self, call: Call) -> bool {
        let mut fits = |name: &[u8]| {
            let slot = HashSlot::of(name);
            *self.0.get_or_insert(slot) == slot
        };
        if call.command.has_one_key {
            return call.words.get(call.command.first_key).is_none_or(fits);
        }
        let positions: Positions = match shard_channels(call.command) {
            0 => call.key_positions(),
            most => (1..call.words.len()).take(most).collect(),
        };
        positions.into_iter().filter_map(|position| call.words.get(position)).all(&mut fits)
    }
}

/// Up to how many of a command's arguments are shard channels, which are routed as keys are.
pub fn shard_channels(command: &Command) -> usize {
    let needs = command.needs.filter(|_| command.group == Group::PubSub);
    match needs.map(|needs| needs(Words { buffer: &[], spans: &[] })) {
        Some(Needs::Channels(Topic::ShardChannel, most)) => most,
        _ => 0,
    }
}

fn takes_standby(session: &Session, flags: Flags) -> bool {
    flags.contains(Flags::SUBSCRIBER) || (session.reads_standbys && !flags.intersects(Flags::WRITE | Flags::PAUSES))
}

/// Whether [`check`] would let in a call that is neither a script nor part of a transaction.
#[inline(always)]
pub fn is_served(services: &Services, session: &Session, call: Call) -> bool {
    services.cluster.as_deref().is_none_or(|cluster| serves(cluster, session, call))
}

#[inline(never)]
fn serves(cluster: &Cluster, session: &Session, call: Call) -> bool {
    let serves = |slot| cluster.serves(slot, || takes_standby(session, call.command.flags));
    if call.command.has_one_key {
        return cluster.serves_all() || call.words.get(call.command.first_key).map(HashSlot::of).is_none_or(serves);
    }
    let mut common = CommonSlot::default();
    common.add(call) && common.0.is_none_or(serves)
}

/// Redirects, refuses or defers a client's call, unless it is for this server.
#[inline]
pub fn check(env: &Env, session: &Session, call: Call) -> Result<()> {
    env.services.cluster.as_deref().map_or(Ok(()), |cluster| check_in(cluster, env.settings, session, call))
}

#[inline(never)]
fn check_in(cluster: &Cluster, settings: &Settings, session: &Session, call: Call) -> Result<()> {
    let (mut common, mut fits, mut flags) = (CommonSlot::default(), true, Flags::empty());
    let mut may_stray = call.command.is(Flags::COMMITS) && !session.watches.is_empty();
    session.for_each_effect(call, |call| {
        (fits, flags) = (fits && common.add(call), flags | call.command.flags);
        may_stray |= call.command.group == Group::Scripting && !call.command.keys.is_empty();
    });
    if !fits {
        return Err(Error::Routing("CROSSSLOT Keys in request don't hash to the same slot".into()));
    } else if may_stray && cluster.is_handing_over() {
        // It may depend on keys of any slot, and cannot wait once it has begun.
        return Err(Error::Deferred(Cause::Handover));
    }
    let Some(slot) = common.0.filter(|&slot| !cluster.serves(slot, || takes_standby(session, flags))) else {
        return Ok(());
    };
    let view = cluster.view();
    // If it is the owner, the view has changed just now.
    let must_wait = view.unsettled.contains(slot) || (view.is_primary && view.slots().contains(slot));
    cluster.redirections.fetch_add((!must_wait).into(), Relaxed);
    Err(if must_wait { Error::Deferred(Cause::Handover) } else { redirection(&view, settings, slot) })
}

pub fn redirection(view: &View, settings: &Settings, slot: HashSlot) -> Error {
    let text = view.map.owner(slot).map(|(_, Cache { primary, .. })| {
        format!("MOVED {slot} {}:{}", endpoint(settings, primary).unwrap_or_default(), primary.port)
    });
    Error::Routing(text.as_deref().unwrap_or("CLUSTERDOWN Hash slot not served").into())
}

/// What clients are told to connect to. Without one they keep to the host that they have asked.
pub fn endpoint<'m>(settings: &Settings, member: &'m Member) -> Option<&'m str> {
    match settings.cluster_preferred_endpoint_type {
        EndpointType::Ip => Some(&member.ip),
        EndpointType::Hostname => Some(member.hostname.as_ref().unwrap_or(&member.ip)),
        EndpointType::Unknown => None,
    }
}

/// For a call that a script makes. `kept_to` is the slot of the script's keys so far, if it may have only one.
pub fn check_scripted(cluster: &Cluster, kept_to: Option<&mut CommonSlot>, call: Call) -> Result<()> {
    let mut common = CommonSlot::default();
    if !common.add(call) {
        let complaint = "in script attempted to access keys that don't hash to the same slot";
        return Err(Error::text(format!("ERR Command '{}' {complaint}", call.command.name)));
    }
    match common.0 {
        // A handover that has begun since the script did waits for its end.
        Some(slot) if !cluster.owns(slot) => {
            Err(Error::Message("Script attempted to access a non local key in a cluster node"))
        }
        Some(slot) if kept_to.is_some_and(|kept_to| *kept_to.0.get_or_insert(slot) != slot) => {
            Err(Error::Message("Script attempted to access keys that do not hash to the same slot"))
        }
        _ => Ok(()),
    }
}

/// Refuses what has no meaning in a cluster.
pub fn forbid(services: &Services, complaint: &'static str) -> Result<()> {
    if services.cluster.is_some() { Err(Error::Message(complaint)) } else { Ok(()) }
}
