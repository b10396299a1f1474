//! Tells the clients that depend on a slot when it has gone to another cache.

use cluster::HashSlot;
use keyspace::Keyspace;
use resp::Reply;
use services::cluster::Cluster;
use services::spec::Topic::ShardChannel;
use services::{Env, Services};

use crate::server::Server;
use crate::session::Session;
use crate::{routing, waking};

/// Every shard must be leased, past all that was admitted under the last view.
pub fn announce(server: &Server, keys: &mut Keyspace) {
    let Env { services, settings, .. } = keys.env;
    let Some(cluster) = services.cluster.as_deref() else { return };
    // A client that was woken before its slot was held must not take its element afterwards.
    waking::serve_ready(server, keys.shards, keys.env, &mut Default::default());
    server.journal.flush(&keys.env);
    if !cluster.take_has_lost_slots() {
        return;
    }
    let (view, is_gone) = (cluster.view(), |name: &[u8]| is_gone(cluster, name));
    for waiter in services.clients.list().iter().filter_map(|client| server.blocked.waiter_of(client.id)) {
        if let Some((name, _)) = waiter.wait.keys.iter().find(|(name, _)| is_gone(name)) {
            let error = routing::redirection(&view, settings, HashSlot::of(name));
            waking::unblock(server, keys, waiter.client.id, Some(&error));
        }
    }
    keys.shards.iter_mut().for_each(|shard| shard.observers.break_watches(is_gone));
    // Those who track a prefix have no keys on record that could be named.
    keys.invalidate_all();
    services.pubsub.for_each_subscription(|client, topic, name| {
        if topic == ShardChannel && is_gone(name) {
            // Only its own loop can end a subscription, and looks when there is mail.
            client.push(settings, |_| {});
        }
    });
}

fn is_gone(cluster: &Cluster, name: &[u8]) -> bool {
    !cluster.owns(HashSlot::of(name))
}

/// Ends a session's subscriptions to the shard channels that have gone, as if it had asked.
#[inline]
pub fn unsubscribe(services: &Services, session: &mut Session, reply: &mut Reply) {
    let Some(cluster) = services.cluster.as_deref().filter(|_| session.subscriptions.count(ShardChannel) > 0) else {
        return;
    };
    if std::mem::replace(&mut session.view_version, cluster.version()) == session.view_version {
        return;
    }
    for name in session.subscriptions.names(ShardChannel).into_iter().filter(|name| is_gone(cluster, name)) {
        services.pubsub.unsubscribe(&mut session.subscriptions, &session.client, ShardChannel, &name);
        session.client.collect_messages(reply);
        reply.push(3);
        reply.bulk("sunsubscribe");
        reply.bulk(&name);
        reply.count(session.subscriptions.count(ShardChannel));
    }
}
