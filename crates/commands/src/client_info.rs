//! A connection in words, as CLIENT LIST shows it.

use std::sync::atomic::Ordering::Relaxed;

use resp::Protocol;
use services::Services;
use services::clients::{Activity, Client, Party};
use services::tracking::{Mode, Redirect, Tracker};

/// -1 without tracking, and 0 without redirection.
pub fn redirect_id(tracker: Option<&Tracker>) -> i64 {
    tracker.map_or(-1, |tracker| tracker.redirect.as_ref().map_or(0, |redirect| redirect.id.0 as i64))
}

fn flags(client: &Client, activity: &Activity, tracker: Option<&Tracker>) -> String {
    let letters = [
        (activity.is_monitor, 'O'),
        (activity.party == Party::Replica, 'S'),
        (activity.party == Party::Primary, 'M'),
        (activity.is_subscriber(), 'P'),
        (activity.queued.is_some(), 'x'),
        (activity.is_blocked, 'b'),
        (tracker.is_some(), 't'),
        (tracker.and_then(|it| it.redirect.as_ref()).is_some_and(Redirect::is_broken), 'R'),
        (tracker.is_some_and(|it| it.mode == Mode::Broadcast), 'B'),
        (client.peer.is_unix, 'U'),
        (activity.reads_standbys, 'r'),
        (client.no_evict.load(Relaxed), 'e'),
        (activity.no_touch, 'T'),
    ];
    let flags: String = letters.into_iter().filter_map(|(holds, letter)| holds.then_some(letter)).collect();
    if flags.is_empty() { "N".into() } else { flags }
}

/// One line of CLIENT LIST. Libraries insist on all of Redis's fields, so those for buffers that do not exist are 0.
pub fn describe(client: &Client, services: &Services) -> String {
    let (uptime, tracker) = (services.host.uptime(), services.tracking.tracker(client.id));
    let (activity, labels, peer) = (*client.activity.lock(), client.labels.lock().clone(), &client.peer);
    let Activity { subscriptions: [sub, psub, ssub], watched, input_bytes, output_bytes, .. } = activity;
    let [name, library, version] =
        [labels.name, labels.library_name, labels.library_version].map(Option::unwrap_or_default);
    let [age, idle] = [client.connected_at, activity.last_active].map(|since| uptime.saturating_sub(since).as_secs());
    format!(
        "id={id} addr={} laddr={} fd={} name={name} age={age} idle={idle} flags={flags} db={db} sub={sub} psub={psub} \
         ssub={ssub} multi={multi} watch={watched} qbuf={input_bytes} qbuf-free=0 argv-mem=0 multi-mem={multi_bytes} \
         rbs=0 rbp=0 obl=0 oll=0 omem={output_bytes} tot-mem={memory} events={events} cmd={command} user={user} \
         redir={redirect} resp={resp} lib-name={library} lib-ver={version}\n",
        peer.address,
        peer.local_address,
        peer.descriptor,
        id = client.id.0,
        flags = flags(client, &activity, tracker.as_deref()),
        redirect = redirect_id(tracker.as_deref()),
        db = activity.db.0,
        multi = activity.queued.map_or(-1, |queued| queued as i64),
        multi_bytes = activity.queued_bytes,
        memory = client.memory.load(Relaxed),
        events = if output_bytes > 0 { "rw" } else { "r" },
        command = activity.last_command.map_or("NULL", |command| command.name),
        user = client.user().name,
        resp = if activity.protocol == Protocol::Resp3 { 3 } else { 2 },
    )
}
