//! Promises that are checked on their own, since a single-threaded run of the same engine could break them too.

use std::collections::BTreeSet;

use ebbcache_engine::{Engine, ShardReport};
use testkit::Value;

use crate::client::{Client, Request};
use crate::scheduler::Contents;
use crate::workload::{FIRST, QUEUES, Role, UNTIL};
use crate::world::{Event, Report, State};
use crate::{Checked, ensure};

fn requests(clients: &[Client]) -> impl Iterator<Item = &Request> {
    clients.iter().flat_map(|client| &client.history)
}

fn anyone_sent(clients: &[Client], names: &[&str], before: u64) -> bool {
    requests(clients).any(|it| it.sent.is_some_and(|sent| sent < before) && names.contains(&&*it.command.name()))
}

fn strings(value: &Value) -> Vec<&[u8]> {
    match value {
        Value::Bulk(bytes) => vec![bytes],
        other => other.as_items().into_iter().flatten().flat_map(strings).collect(),
    }
}

/// While all loops sleep. Their timers would hide a lost wake-up.
pub fn nobody_is_forgotten(clients: &[Client], world: &State) -> Checked {
    for client in clients.iter().filter(|client| client.left.is_none()) {
        let wire = &world.wires[client.wire];
        ensure!(!wire.is_closed, Responsive, "client {} was closed", client.wire);
        if let Some(Request { command, sent: Some(_), .. }) = client.waiting_for() {
            let is_excused = command.blocks || !wire.replies.is_empty();
            ensure!(is_excused, Responsive, "all loops sleep, and {command} of client {} has no reply", client.wire);
        }
    }
    Ok(())
}

/// `clock` has the wall time at each step.
pub fn no_expired_value(clients: &[Client], clock: &[i64]) -> Checked {
    for request in requests(clients) {
        let Request { command, sent: Some(sent), answered: Some(answered), reply: Some(reply) } = request else {
            continue;
        };
        for deadline in strings(reply).into_iter().filter_map(|value| value.strip_prefix(UNTIL.as_bytes())) {
            let deadline = resp::number::parse_integer(deadline).expect("a deadline");
            let was_alive = clock[*sent as usize..=*answered as usize].iter().any(|&time| time <= deadline);
            ensure!(was_alive, NoExpiredValue, "{command}, sent at {}, got {reply}", clock[*sent as usize]);
        }
    }
    Ok(())
}

/// The second runs of requests, with their clients.
pub fn served_waiters(reports: &[Report]) -> impl Iterator<Item = (usize, &Report)> {
    let mut seen = BTreeSet::new();
    reports.iter().filter_map(move |report| match report.event {
        Event::Run { client, request } if !seen.insert((client, request)) => Some((client, report)),
        _ => None,
    })
}

pub fn elements_are_delivered_once(clients: &[Client], reports: &[Report], contents: &Contents) -> Checked {
    for (client, report) in served_waiters(reports) {
        let was_there = clients[client].left.is_none_or(|left| left >= report.step);
        ensure!(was_there, ElementsDeliveredOnce, "client {client} was given an element after it had hung up");
    }
    let (mut pushed, mut found, mut counted) = (Vec::new(), Vec::new(), BTreeSet::new());
    for report in reports.iter().filter(|report| report.step < contents.step) {
        let Event::Run { client, request } = report.event else { continue };
        let Request { command, reply, .. } = &clients[client].history[request];
        if matches!(clients[client].role, Role::Queues) && counted.insert((client, request)) {
            match &*command.name() {
                "RPUSH" => pushed.extend(command.words[2..].iter().map(|word| &word[..])),
                "LPOP" | "BLPOP" => found.extend(reply.iter().flat_map(strings).next_back()),
                _ => {}
            }
        }
    }
    found.extend(QUEUES.iter().flat_map(|queue| strings(&contents.values[queue.as_bytes()])));
    for element in &found {
        let (name, count) = (element.escape_ascii(), found.iter().filter(|other| *other == element).count());
        ensure!(count == 1 && pushed.contains(element), ElementsDeliveredOnce, "{name} was found {count} times");
    }
    let may_be_dropped = anyone_sent(clients, &["FLUSHALL", "FLUSHDB", "SWAPDB"], contents.step)
        || reports.iter().any(|report| matches!(report.event, Event::Lapse { is_evicted: true, .. }));
    for element in pushed.iter().filter(|_| !may_be_dropped) {
        ensure!(found.contains(element), ElementsDeliveredOnce, "{} was lost", element.escape_ascii());
    }
    Ok(())
}

/// A client's messages, each with the request that published it, unless that was refused.
fn publications(client: &Client) -> Vec<(&[u8], &Request)> {
    let (mut published, mut queued) = (Vec::new(), None);
    for request in &client.history {
        let is_refused = request.reply.as_ref().is_some_and(Value::is_error);
        match (&*request.command.name(), &mut queued) {
            ("MULTI", _) => queued = Some(Vec::new()),
            ("PUBLISH", Some(queued)) => queued.push(&request.command.words[2][..]),
            ("PUBLISH", None) if !is_refused => published.push((&request.command.words[2][..], request)),
            ("EXEC", _) => {
                published.extend(queued.take().into_iter().flatten().filter(|_| !is_refused).map(|it| (it, request)))
            }
            _ => {}
        }
    }
    published
}

/// All subscribers see the messages that they share in the same order, and those of a transaction together.
pub fn one_order_of_messages(clients: &[Client]) -> Checked {
    for one in clients {
        for pair in one.messages.windows(2) {
            let is_whole = pair[0].text().strip_suffix(FIRST).is_none_or(|second| second == pair[1].text());
            ensure!(is_whole, OneOrderOfMessages, "client {} got {} right after {}", one.wire, pair[1], pair[0]);
        }
        for other in clients {
            let shared = |a: &Client, b: &Client| {
                a.messages.iter().filter(|it| b.messages.contains(it)).cloned().collect::<Vec<_>>()
            };
            ensure!(
                shared(one, other) == shared(other, one),
                OneOrderOfMessages,
                "clients {} and {} disagree",
                one.wire,
                other.wire
            );
        }
    }
    Ok(())
}

/// After a shutdown. Only a command that was blocked is left without a reply.
pub fn what_has_run_is_answered(clients: &[Client], reports: &[Report]) -> Checked {
    for report in reports {
        if let Event::Run { client, request } = report.event {
            let Request { command, reply, .. } = &clients[client].history[request];
            let is_excused = clients[client].left.is_some() || command.blocks;
            ensure!(
                reply.is_some() || is_excused,
                Responsive,
                "{command} of client {client} ran, but was not answered"
            );
        }
    }
    Ok(())
}

/// A subscriber gets a publisher's messages in order and with no gap. If it stays until `end`, it gets all that were
/// published after it had subscribed.
pub fn messages_are_delivered_once(clients: &[Client], end: u64) -> Checked {
    for subscriber in clients.iter().filter(|client| matches!(client.role, Role::Subscriber)) {
        let is_subscribed = subscriber.history[1].reply.as_ref().is_some_and(|reply| !reply.is_error());
        let since = subscriber.history[1].answered.filter(|_| subscriber.left >= Some(end) && is_subscribed);
        for publisher in clients {
            let publications = publications(publisher).into_iter();
            let published: Vec<_> = publications.clone().map(|(message, _)| Value::bulk(message)).collect();
            let received: Vec<_> = subscriber.messages.iter().filter(|it| published.contains(it)).cloned().collect();
            let is_in_order = received.is_empty() || published.windows(received.len()).any(|run| run == received);
            ensure!(is_in_order, MessagesDeliveredOnce, "client {} got {}", subscriber.wire, Value::Array(received));
            for ((_, request), message) in publications.zip(&published) {
                let is_owed = since.is_some() && request.sent > since && request.answered.is_some();
                let wire = subscriber.wire;
                ensure!(
                    !is_owed || received.contains(message),
                    MessagesDeliveredOnce,
                    "client {wire} missed {message}"
                );
            }
        }
    }
    Ok(())
}

pub fn no_stale_copy(clients: &[Client], contents: &Contents) -> Checked {
    // As in Redis, SWAPDB invalidates nothing.
    let is_excused = anyone_sent(clients, &["SWAPDB"], contents.step);
    for client in clients.iter().filter(|client| client.left.is_none() && !is_excused) {
        for (key, copy) in &client.copies {
            let (value, key, wire) = (&contents.values[&key[..]], key.escape_ascii(), client.wire);
            ensure!(
                copy.as_bytes() == value.as_bytes(),
                NoStaleCopy,
                "client {wire} takes {key} for {copy}, not {value}"
            );
        }
    }
    Ok(())
}

/// All keys have been flushed. `info` is from the last client, which has gone too.
pub fn accounts_return_to_zero(info: &Value, engine: &Engine) -> Checked {
    /// What an empty shard may keep of its lists, and of each size class's last page.
    const KEPT: usize = 2 << 10;
    const KEPT_PAGES: usize = 512 << 10;
    /// What a slice may hold beyond its shard's use.
    const SLACK: usize = 512 << 10;
    const FIELDS: &str = "blocked_clients tracking_clients total_watched_keys total_blocking_keys \
        tracking_total_keys tracking_total_items tracking_total_prefixes pubsub_channels pubsub_patterns";
    let (fields, report) = (info.fields(), engine.report());
    for name in FIELDS.split(' ') {
        let (_, left) = fields.iter().find(|field| field.0 == name).expect(name);
        ensure!(left == "0", AccountsReturnToZero, "{name} is {left}");
    }
    let (clients, claimed) = (report.clients().connected, report.memory().used - report.sum(|it| it.usage.charged()));
    ensure!((clients, claimed) == (0, 0), AccountsReturnToZero, "{clients} clients hold {claimed} bytes");
    for &ShardReport { keys, usage, slice, .. } in &report.shards {
        let is_empty = keys == 0 && usage.heap + usage.tables <= KEPT && usage.pages - usage.holes <= KEPT_PAGES;
        let slice_fits = (usage.charged()..=usage.charged() + SLACK).contains(&slice);
        ensure!(
            is_empty && slice_fits,
            AccountsReturnToZero,
            "a shard has {keys} keys, {usage:?} and a slice of {slice}"
        );
    }
    Ok(())
}
