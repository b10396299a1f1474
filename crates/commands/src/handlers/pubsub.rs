//! Publishing and subscribing.

use super::help::subcommand_syntax;
use super::prelude::*;
use services::glob;
use services::outbox::Message;
use services::spec::Needs;
use services::spec::Topic::{self, Channel, Pattern, ShardChannel};
use smallvec::SmallVec;

declare! { PubSub:
    /// Listens to channels.
    "subscribe" -2 [PUBSUB NOSCRIPT LOADING SUBSCRIBER BRIEF] [] => Session(|cx, session, args| subscribe(cx, session, args, Channel)),
        needs: Some(|_| Needs::Channels(Channel, usize::MAX));
    /// Listens to the channels that match patterns.
    "psubscribe" -2 [PUBSUB NOSCRIPT LOADING SUBSCRIBER BRIEF] [] => Session(|cx, session, args| subscribe(cx, session, args, Pattern)),
        needs: Some(|_| Needs::Channels(Pattern, usize::MAX));
    /// Listens to shard channels.
    "ssubscribe" -2 [PUBSUB NOSCRIPT LOADING SUBSCRIBER BRIEF] []
        => Session(|cx, session, args| subscribe(cx, session, args, ShardChannel)),
        needs: Some(|_| Needs::Channels(ShardChannel, usize::MAX));
    /// Stops listening to some channels, or all.
    "unsubscribe" -1 [PUBSUB NOSCRIPT LOADING SUBSCRIBER] []
        => Session(|cx, session, args| unsubscribe(cx, session, args, Channel));
    /// Stops listening to some patterns, or all.
    "punsubscribe" -1 [PUBSUB NOSCRIPT LOADING SUBSCRIBER] []
        => Session(|cx, session, args| unsubscribe(cx, session, args, Pattern));
    /// Stops listening to some shard channels, or all.
    "sunsubscribe" -1 [PUBSUB NOSCRIPT LOADING SUBSCRIBER] []
        => Session(|cx, session, args| unsubscribe(cx, session, args, ShardChannel));
    /// Sends a message to a channel.
    "publish" 3 [PAUSES PUBSUB LOADING FAST] [] => Data(|cx, args| publish(cx, args, Channel)),
        needs: Some(|_| Needs::Channels(Channel, 1));
    /// Sends a message to a shard channel.
    "spublish" 3 [PAUSES PUBSUB LOADING FAST] [] => Data(|cx, args| publish(cx, args, ShardChannel)),
        needs: Some(|_| Needs::Channels(ShardChannel, 1));
    /// Tells who listens to what.
    "pubsub" -2 [] [] => Data(container);
    /// Returns the channels that have subscribers.
    "pubsub|channels" -2 [PUBSUB LOADING] [] => Data(|cx, args| channels(cx, args, Channel));
    /// Returns the shard channels that have subscribers.
    "pubsub|shardchannels" -2 [PUBSUB LOADING] [] => Data(|cx, args| channels(cx, args, ShardChannel));
    /// Counts the subscribers of channels.
    "pubsub|numsub" -2 [PUBSUB LOADING BRIEF] [] => Data(|cx, args| numsub(cx, args, Channel));
    /// Counts the subscribers of shard channels.
    "pubsub|shardnumsub" -2 [PUBSUB LOADING BRIEF] [] => Data(|cx, args| numsub(cx, args, ShardChannel));
    /// Counts the patterns that have subscribers.
    "pubsub|numpat" 2 [PUBSUB LOADING BRIEF] [] => Data(numpat);
    /// Lists the subcommands.
    "pubsub|help" 2 [LOADING BRIEF] [] => Data(help);
}

fn confirm(cx: &mut Context, session: &Session, topic: Topic, verb: &str, name: Option<&[u8]>) {
    let counted = Topic::ALL.into_iter().filter(|&other| (other == ShardChannel) == (topic == ShardChannel));
    cx.reply.push(3);
    cx.reply.bulk(SmallVec::<[u8; 16]>::from_iter(topic.prefix().bytes().chain(verb.bytes())));
    cx.reply.optional_bulk(name);
    cx.reply.count(counted.map(|topic| session.subscriptions.count(topic)).sum());
}

fn subscribe(cx: &mut Context, session: &mut Session, names: Args, topic: Topic) -> Result<()> {
    cx.keys.env.check_names(names.len())?;
    cx.server.journal.flush_messages(&cx.keys.env);
    for name in names {
        cx.services().pubsub.subscribe(&mut session.subscriptions, &session.client, topic, name);
        confirm(cx, session, topic, "subscribe", Some(name));
    }
    Ok(())
}

fn unsubscribe(cx: &mut Context, session: &mut Session, names: Args, topic: Topic) -> Result<()> {
    cx.server.journal.flush_messages(&cx.keys.env);
    let all = if names.is_empty() { session.subscriptions.names(topic) } else { Vec::new() };
    if names.is_empty() && all.is_empty() {
        confirm(cx, session, topic, "unsubscribe", None);
    }
    for name in names.chain(all.iter().map(|name| &**name)) {
        cx.services().pubsub.unsubscribe(&mut session.subscriptions, &session.client, topic, name);
        // After the confirmation, a message would be taken for the reply to the next command.
        if !cx.is_atomic {
            session.client.collect_messages(cx.reply);
        }
        confirm(cx, session, topic, "unsubscribe", Some(name));
    }
    Ok(())
}

fn publish(cx: &mut Context, mut args: Args, topic: Topic) -> Result<()> {
    let (channel, text) = (args.bytes()?, args.bytes()?);
    publish_here(cx, topic, channel, text)?;
    match cx.services().cluster.as_ref().filter(|_| topic == Channel && cx.settings().cluster_map.is_some()) {
        // Standbys get it that way too. What a primary outside the cluster sends has reached all its nodes already.
        Some(cluster) if !cx.keys.caller.is_primary => cluster.relay.send(cx.keys.env.local, channel, text),
        _ => cx.keys.replicate(),
    }
    Ok(())
}

pub fn publish_here(cx: &mut Context, topic: Topic, channel: &[u8], text: &[u8]) -> Result<()> {
    let message = Message { topic, channel, text };
    cx.keys.env.reserve(message.text.len())?;
    cx.reply.count(cx.server.journal.publish(&cx.keys.env, message, !cx.is_atomic));
    Ok(())
}

fn channels(cx: &mut Context, mut args: Args, topic: Topic) -> Result<()> {
    let pattern = args.next().unwrap_or(b"*");
    args.finish().map_err(|_| subcommand_syntax(cx))?;
    let mut names = cx.services().pubsub.names(topic);
    names.retain(|name| glob::matches(pattern, name));
    cx.reply.bulks(names);
    Ok(())
}

fn numsub(cx: &mut Context, names: Args, topic: Topic) -> Result<()> {
    cx.reply.array(2 * names.len());
    for name in names {
        cx.reply.bulk(name);
        cx.reply.count(cx.services().pubsub.subscribers(topic, name));
    }
    Ok(())
}

fn numpat(cx: &mut Context, _: Args) -> Result<()> {
    cx.reply.count(cx.services().pubsub.count(Pattern));
    Ok(())
}
