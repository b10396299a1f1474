//! A replica's connection. It is read like any other, and sent what the feed has for it in place of replies.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use replication::{Feed, Next};
use services::{Conditions, Env};

use crate::connection::{Connection, HIGH_WATER};

/// With no more than this unsent, its ACKs are still run.
const PORTION: usize = HIGH_WATER - (4 << 10);
const PORTIONS_PER_TURN: usize = 32;
/// How often a server that is stopping looks whether a replica has caught up.
const STOPPING_RECHECK: Duration = Duration::from_millis(5);

/// Sends as much as the socket takes. Returns the uptime at which the connection needs another turn, unless it is woken.
#[inline(never)]
pub fn feed(env: &Env, connection: &mut Connection, uptime: Duration) -> Option<Duration> {
    let (services, id) = (env.services, connection.session.client.id);
    for _ in 0..PORTIONS_PER_TURN {
        let room = if connection.unsent() == 0 { PORTION } else { 0 };
        let next = services.replicas.fill(&services.budget, id, &mut connection.reply, room, uptime);
        connection.is_dead |= next == Next::Abort;
        connection.session.is_closing |= next == Next::Finish;
        connection.send(env, uptime);
        if next != Next::AskAgain || connection.unsent() > 0 || connection.is_dead {
            let is_stopping = services.conditions().contains(Conditions::STOPPING);
            connection.session.is_closing |= is_stopping && has_all_it_will_get(env, id.0, uptime);
            return is_stopping.then(|| uptime + STOPPING_RECHECK);
        }
    }
    Some(uptime)
}

/// A server that is stopping keeps a replica until no client is left to write, and it has acknowledged the last write.
fn has_all_it_will_get(env: &Env, client: u64, uptime: Duration) -> bool {
    let services = env.services;
    let connections = || services.loops.iter().map(|home| home.connections.load(Relaxed)).sum::<usize>();
    services.replicas.with_feed(&services.budget, |feed: &mut Feed| {
        let replicas = feed.replicas(uptime);
        let Some(replica) = replicas.iter().find(|it| it.client == client && it.is_online) else { return true };
        if connections() > replicas.len() {
            return false;
        }
        feed.request_acks();
        feed.has_sent_all(client) && (replica.is_mute || replica.acked >= feed.offset_to_await())
    })
}
