//! Checks a history for strict serializability.
//!
//! The engine says at which point of the order it ran each request. That claim is not trusted but tested: the order
//! must agree with what the clients saw of real time, and a server with one shard, given one request at a time in that
//! order, must give the same replies and the same snapshots. It removes keys only when the claim says so.

use ebbcache_engine::Loader;
use testkit::Value;
use testkit::generator::{Command, Generator};

use crate::client::{Client, Request};
use crate::lockstep::{Lockstep, Saving};
use crate::workload::{Hardship, awaited};
use crate::world::{Event, Report, Server};
use crate::{Checked, Promise, ensure};

const ALONE: &str = "shards 1\nmaxmemory 0\nenable-debug-command yes";
/// They change no reply but their own, which need only be no error.
const NOT_REPLAYED: [&str; 6] = ["BGSAVE", "CLIENT", "CONFIG", "INFO", "PSUBSCRIBE", "SUBSCRIBE"];
/// Milliseconds after the last request by which the last snapshot has begun.
const AFTER_SHUTDOWN: i64 = 60_000;

/// Whether the reply is a refusal for a hardship that the single-threaded run does not have.
fn is_refusal(reply: &Value) -> bool {
    let text = if reply.is_error() { reply.text() } else { return false };
    let reason = text.strip_prefix("EXECABORT Transaction discarded because of: ").unwrap_or(&text);
    reason.starts_with("OOM ") || reason.starts_with("BUSY ")
}

pub fn check(clients: &mut [Client], reports: &[Report], files: &[Option<Vec<u8>>], hardship: Hardship) -> Checked {
    let mut order: Vec<_> = reports.iter().collect();
    order.sort_by_key(|report| (report.at.ticket, report.at.rank));
    check_real_time(clients, &order)?;

    let server = Server::new(ALONE, 0);
    let (own_wire, replies) = (clients.len(), vec![Vec::new(); clients.len()]);
    let mut replay =
        Replay { server: &server, lockstep: Lockstep::new(&server, own_wire + 1), own_wire, replies, hardship };
    replay.own_call(["DEBUG", "SET-ACTIVE-EXPIRE", "0"]);
    let (mut files, latest) = (files.iter(), order.iter().map(|report| report.at.now.0).max());
    for report in order {
        server.world.lock().set_wall_millis(report.at.now.0);
        match report.event {
            Event::Lapse { db, ref key, is_evicted } => replay.lapse(db.0, key, is_evicted)?,
            Event::Waiting { client, request } => replay.expect_empty(&clients[client].history[request].command)?,
            Event::Run { client, request } => {
                replay.run(&clients[client], request)?;
                let Request { command, reply, .. } = &clients[client].history[request];
                if command.name() == "BGSAVE"
                    && reply.as_ref().is_some_and(|reply| !reply.is_error())
                    && let Some(file) = files.next().expect("each snapshot has ended")
                {
                    compare_snapshots(&replay.snapshot(), file, report.at.now.0)?;
                }
            }
        }
    }
    if let Some(now) = latest.filter(|_| hardship == Hardship::Shutdown) {
        let last = files.last().and_then(Option::as_ref);
        let last = last.ok_or_else(|| (Promise::SnapshotIsOneInstant, "the shutdown left no snapshot".to_owned()))?;
        compare_snapshots(&replay.snapshot(), last, now + AFTER_SHUTDOWN)?;
    }
    clients.iter_mut().try_for_each(|client| replay.compare_replies(client))
}

fn check_real_time(clients: &[Client], order: &[&Report]) -> Checked {
    let (mut last_sent, mut last_run) = (None, vec![0; clients.len()]);
    for report in order {
        let Event::Run { client, request: index } = report.event else { continue };
        let request = clients[client].history.get(index).filter(|request| request.sent.is_some());
        let Request { command, sent, answered, .. } =
            request.ok_or_else(|| (Promise::Strict, format!("client {client} did not send a request {index}")))?;
        ensure!(index >= last_run[client], Strict, "{command} of client {client} ran after its next request");
        let is_in_time = answered.is_none() || *answered >= last_sent;
        ensure!(is_in_time, Strict, "{command} of client {client} ran after a request that was sent after its reply");
        (last_sent, last_run[client]) = (last_sent.max(*sent), index);
    }
    Ok(())
}

struct Replay<'s> {
    server: &'s Server,
    lockstep: Lockstep<'s>,
    own_wire: usize,
    hardship: Hardship,
    /// For each client's requests so far, unless they are not replayed.
    replies: Vec<Vec<Option<Value>>>,
}

impl Replay<'_> {
    fn own_call(&mut self, words: impl IntoIterator<Item: AsRef<[u8]>>) -> Value {
        self.lockstep.call(self.own_wire, words).expect("it does not block")
    }

    fn lapse(&mut self, db: u16, key: &[u8], is_evicted: bool) -> Checked {
        self.own_call(["SELECT", &db.to_string()]);
        let was_alive = self.own_call([b"DEL", key]) == Value::Integer(1);
        ensure!(is_evicted || !was_alive, Serializable, "{} expired early", key.escape_ascii());
        Ok(())
    }

    fn expect_empty(&mut self, blocked: &Command) -> Checked {
        self.own_call(["SELECT", "0"]);
        for queue in awaited(blocked) {
            let len = self.own_call([&b"LLEN"[..], queue]).integer();
            ensure!(len == 0, Responsive, "all loops sleep, and {blocked} waits beside {len} elements");
        }
        Ok(())
    }

    fn run(&mut self, client: &Client, index: usize) -> Checked {
        if self.replies[client.wire].len() > index {
            let had_blocked = self.replies[client.wire].pop().flatten().is_some_and(|reply| reply.is_null());
            ensure!(had_blocked, Serializable, "{} waited for nothing", client.history[index].command);
        }
        self.catch_up(client, index);
        let Request { command, reply, .. } = &client.history[index];
        let is_replayed = !NOT_REPLAYED.contains(&&*command.name()) && !reply.as_ref().is_some_and(is_refusal);
        let reply = is_replayed.then(|| self.call(client.wire, command));
        self.replies[client.wire].push(reply);
        Ok(())
    }

    /// Requests that were refused have no point in the order, and go just before the next that has.
    fn catch_up(&mut self, client: &Client, end: usize) {
        for Request { command, reply, .. } in client.history.iter().take(end).skip(self.replies[client.wire].len()) {
            let reply = if reply.as_ref().is_none_or(is_refusal) {
                // All that a refusal does is to spoil or end a transaction.
                self.call(client.wire, &Command::new([if command.name() == "EXEC" { "DISCARD" } else { "NONSENSE" }]));
                Some(reply.clone().unwrap_or_else(|| self.own_call(["NONSENSE"])))
            } else {
                Some(self.call(client.wire, command))
            };
            self.replies[client.wire].push(reply);
        }
    }

    /// A command that blocks times out at once. It is run again at the point where it was served.
    fn call(&mut self, wire: usize, command: &Command) -> Value {
        self.lockstep.call(wire, &command.words).unwrap_or_else(|| {
            self.own_call(["CLIENT", "UNBLOCK", &(wire + 1).to_string()]);
            self.lockstep.read(wire).pop().expect("it was blocked")
        })
    }

    fn snapshot(&mut self) -> Vec<u8> {
        self.own_call(["BGSAVE"]);
        let mut saving = Saving::new(self.server.engine.take_save().expect("it has begun"));
        while !saving.advance() {
            self.lockstep.settle();
        }
        saving.finish().expect("nothing disturbs it")
    }

    fn compare_replies(&mut self, client: &mut Client) -> Checked {
        self.catch_up(client, client.history.iter().take_while(|request| request.reply.is_some()).count());
        let (replies, mut queued) = (std::mem::take(&mut self.replies[client.wire]), Vec::new());
        for (index, (Request { command, reply, .. }, expected)) in client.history.iter_mut().zip(replies).enumerate() {
            let place = format_args!("request {index} of client {}, {command},", client.wire);
            match (&*reply, expected) {
                (None, expected) => *reply = expected,
                (Some(actual), None) => {
                    ensure!(
                        !actual.is_error() || is_refusal(actual) || command.name() == "BGSAVE",
                        Serializable,
                        "{place} got {actual}"
                    );
                }
                (Some(actual), Some(expected)) => {
                    let is_right = match (&*command.name(), expected.as_items(), actual.as_items()) {
                        ("EXEC", Some(expected), Some(actual)) if expected.len() == actual.len() => {
                            let mut replies = expected.iter().zip(actual).rev().zip(queued.iter().rev());
                            replies.all(|((expected, actual), command)| agree(command, expected, actual))
                        }
                        // Keys that are due stay during a pause, and a read that is run again may have removed some.
                        ("DBSIZE", ..)
                            if matches!(
                                self.hardship,
                                Hardship::Pauses | Hardship::Scarcity | Hardship::SlowScripts
                            ) =>
                        {
                            true
                        }
                        _ => agree(command, &expected, actual),
                    };
                    ensure!(is_right, Serializable, "{place} got {actual}, not {expected}");
                    if actual.as_bytes() == Some(b"QUEUED") {
                        queued.push(command.clone());
                    }
                }
            }
        }
        Ok(())
    }
}

fn agree(command @ Command { comparison, .. }: &Command, expected: &Value, actual: &Value) -> bool {
    // Nobody subscribes in the single-threaded run.
    if command.name() == "PUBLISH" && matches!(actual, Value::Integer(_)) {
        return true;
    }
    let select = |reply: &Value| [comparison.select(reply.clone())];
    expected == actual || comparison.matches(&select(expected), &select(actual))
}

fn compare_snapshots(expected: &[u8], actual: &[u8], now: i64) -> Checked {
    let (expected, actual) = (read_snapshot(expected, now)?, read_snapshot(actual, now)?);
    for ((command, expected), (_, actual)) in expected.iter().zip(&actual) {
        ensure!(agree(command, expected, actual), SnapshotIsOneInstant, "{command} gives {actual}, not {expected}");
    }
    Ok(())
}

/// Loads a file, and reads back all that the databases in use hold.
fn read_snapshot(file: &[u8], now: i64) -> Checked<Vec<(Command, Value)>> {
    let server = Server::new(ALONE, 0);
    server.world.lock().set_wall_millis(now);
    let load = || {
        let mut loader = Loader::new(&server.engine, file)?;
        while let Some(parts) = loader.next_parts()? {
            parts.into_iter().try_for_each(|part| part.insert(&server.engine))?;
        }
        loader.finish();
        Ok(())
    };
    load().map_err(|error: ebbcache_engine::LoadError| (Promise::SnapshotIsOneInstant, error.to_string()))?;
    let (mut lockstep, mut contents) = (Lockstep::new(&server, 1), Vec::new());
    let mut pipeline = |commands: &[Command]| {
        commands.iter().for_each(|command| lockstep.send(0, &command.words));
        lockstep.replies(0)
    };
    for db in ["0", "1"] {
        let list = Command::new(["KEYS", "*"]);
        let mut keys = pipeline(&[Command::new(["SELECT", db]), list.clone()])[1].items().to_vec();
        keys.sort();
        contents.push((list, Value::Array(keys.clone())));
        let keys: Vec<_> = keys.iter().filter_map(Value::as_bytes).collect();
        let kinds = pipeline(&keys.iter().map(|key| Command::new([b"TYPE", *key])).collect::<Vec<_>>());
        let reads: Vec<_> =
            keys.iter().zip(kinds).flat_map(|(key, kind)| Generator::inspect(key, &kind.text())).collect();
        let replies = pipeline(&reads);
        contents.extend(reads.into_iter().zip(replies));
    }
    Ok(contents)
}
