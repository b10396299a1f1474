//! The map, in the shapes in which clients of Redis Cluster read it.

use std::sync::Arc;

use cluster::{Cache, HashSlot, Member};
use resp::Reply;
use services::cluster::{View, announced};
use services::error::quoted;
use settings::{EndpointType, Settings};
use sha2::{Digest, Sha256};

use super::enabled;
use crate::handlers::prelude::*;
use crate::report::ClusterReport;
use crate::routing::endpoint;

fn id_of(name: &str) -> String {
    hex::encode(&Sha256::digest(name)[..20])
}

/// A server that is alone, and has been given no address, announces the one at which this client has reached it.
fn view(cx: &Context, session: &Session) -> Result<Arc<View>> {
    let view = enabled(cx)?.view();
    if cx.settings().cluster_map.is_some() {
        return Ok(view);
    }
    let mut member = Member { name: view.name.clone(), ..announced(cx.settings()) };
    if let (Ok(local), true) = (session.client.peer.local_address.parse::<std::net::SocketAddr>(), member.ip.is_empty())
    {
        member.ip = local.ip().to_canonical().to_string();
    }
    Ok(View::alone(member).into())
}

pub fn info(cx: &mut Context, _: Args) -> Result<()> {
    let report = ClusterReport::new(enabled(cx)?);
    let View { map, cache, .. } = &*report.view;
    let (state, assigned) = if map.is_founded() { ("ok", HashSlot::COUNT) } else { ("fail", 0) };
    let figures = [
        ("cluster_slots_assigned", assigned as u64),
        ("cluster_slots_ok", assigned as u64),
        ("cluster_slots_pfail", 0),
        ("cluster_slots_fail", 0),
        ("cluster_known_nodes", map.caches.values().flat_map(Cache::members).count() as u64),
        ("cluster_size", map.caches.values().filter(|cache| !cache.slots.is_empty()).count() as u64),
        ("cluster_current_epoch", map.serial),
        ("cluster_my_epoch", map.caches.get(cache).map_or(0, |cache| cache.epoch)),
        ("cluster_stats_messages_sent", 0),
        ("cluster_stats_messages_received", 0),
        ("total_cluster_links_buffer_limit_exceeded", 0),
    ];
    let fields = figures.into_iter().map(|(name, figure)| (name, figure.to_string())).chain(report.fields());
    let lines: String = fields.map(|(name, value)| format!("{name}:{value}\r\n")).collect();
    cx.reply.text(format!("cluster_state:{state}\r\n{lines}"));
    Ok(())
}

fn write_address(reply: &mut Reply, settings: &Settings, member: &Member) {
    reply.array(4);
    reply.optional_bulk(endpoint(settings, member));
    reply.count(member.port.into());
    reply.bulk(id_of(&member.name));
    let others =
        [("ip", Some(&member.ip), EndpointType::Ip), ("hostname", member.hostname.as_ref(), EndpointType::Hostname)];
    let others = others.into_iter().filter(|(.., kind)| *kind != settings.cluster_preferred_endpoint_type);
    let others: Vec<_> = others.filter_map(|(name, value, _)| Some([name, value?])).collect();
    reply.map(others.len());
    others.into_iter().flatten().for_each(|word| reply.bulk(word));
}

pub fn slots(cx: &mut Context, session: &mut Session, _: Args) -> Result<()> {
    let (view, settings) = (view(cx, session)?, cx.settings());
    let ranges = view.map.ranges();
    cx.reply.array(ranges.len());
    for ((first, last), cache) in ranges {
        cx.reply.array(3 + cache.standbys.len());
        [first, last].into_iter().for_each(|slot| cx.reply.count(slot.index()));
        cache.members().for_each(|member| write_address(cx.reply, settings, member));
    }
    Ok(())
}

pub fn shards(cx: &mut Context, session: &mut Session, _: Args) -> Result<()> {
    let (view, settings) = (view(cx, session)?, cx.settings());
    let is_tls = settings.tls_port != 0 && (settings.tls_cluster || settings.port == 0);
    let reply = &mut *cx.reply;
    reply.array(view.map.caches.len());
    for cache in view.map.caches.values() {
        reply.map(2);
        reply.bulk("slots");
        reply.array(2 * cache.slots.ranges().len());
        cache.slots.ranges().flat_map(<[_; 2]>::from).for_each(|slot| reply.count(slot.index()));
        reply.bulk("nodes");
        reply.array(1 + cache.standbys.len());
        for member in cache.members() {
            reply.map(7 + usize::from(member.hostname.is_some()));
            ["id", &id_of(&member.name), if is_tls { "tls-port" } else { "port" }].iter().for_each(|it| reply.bulk(it));
            reply.count(member.port.into());
            let place = ["ip", &member.ip, "endpoint", endpoint(settings, member).unwrap_or_default()];
            let hostname = member.hostname.iter().flat_map(|name| ["hostname", name]);
            let role = ["role", if *member == cache.primary { "master" } else { "replica" }, "replication-offset"];
            place.into_iter().chain(hostname).chain(role).for_each(|word| reply.bulk(word));
            reply.count(0);
            ["health", "online"].into_iter().for_each(|word| reply.bulk(word));
        }
    }
    Ok(())
}

fn line(view: &View, cache: &Cache, member: &Member) -> String {
    let Member { name, ip, port, hostname } = member;
    let hostname = hostname.as_ref().map_or(String::new(), |hostname| format!(",{hostname}"));
    let (myself, epoch) = (if *name == view.name { "myself," } else { "" }, cache.epoch);
    let rest = match *member == cache.primary {
        true => format!("master - 0 0 {epoch} connected {}", cache.slots),
        false => format!("slave {} 0 0 {epoch} connected", id_of(&cache.primary.name)),
    };
    format!("{} {ip}:{port}@{port}{hostname} {myself}{}", id_of(name), rest.trim_end())
}

pub fn nodes(cx: &mut Context, session: &mut Session, _: Args) -> Result<()> {
    let view = &*view(cx, session)?;
    let lines = view.map.caches.values().flat_map(|cache| cache.members().map(move |it| line(view, cache, it) + "\n"));
    cx.reply.text(lines.collect::<String>());
    Ok(())
}

fn find<'v>(view: &'v View, id: &[u8]) -> Result<(&'v Cache, &'v Member)> {
    let mut members = view.map.caches.values().flat_map(|cache| cache.members().map(move |member| (cache, member)));
    let found = members.find(|(_, member)| id_of(&member.name).as_bytes() == id);
    found.ok_or_else(|| Error::text(format!("ERR Unknown node {}", quoted(id))))
}

pub fn replicas(cx: &mut Context, session: &mut Session, mut args: Args) -> Result<()> {
    let view = view(cx, session)?;
    let (cache, member) = find(&view, args.bytes()?)?;
    if *member != cache.primary {
        return Err(Error::Message("The specified node is not a master"));
    }
    cx.reply.bulks(cache.standbys.iter().map(|standby| line(&view, cache, standby)));
    Ok(())
}

pub fn count_failure_reports(cx: &mut Context, session: &mut Session, mut args: Args) -> Result<()> {
    find(&*view(cx, session)?, args.bytes()?)?;
    cx.reply.count(0);
    Ok(())
}

pub fn myid(cx: &mut Context, _: Args) -> Result<()> {
    cx.reply.bulk(id_of(&enabled(cx)?.view().name));
    Ok(())
}

pub fn myshardid(cx: &mut Context, _: Args) -> Result<()> {
    cx.reply.bulk(id_of(&format!("cache {}", enabled(cx)?.view().cache.0)));
    Ok(())
}
