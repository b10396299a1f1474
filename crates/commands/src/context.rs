//! What a handler works with, and the one place that calls handlers.

use std::time::Duration;

use bytes::Bytes;
use keyspace::{Due, Keyspace, Wait};
use resp::{Mark, Reply, Urgency};
use services::clients::ClientId;
use services::error::{Error, Result};
use services::spec::{Flags, Group};
use services::tracking::TrackingFlags;
use services::{Conditions, Env, Services};
use settings::Settings;
use store::UnixMillis;

use crate::call::Call;
use crate::outbound::Dialer;
use crate::replication::effects;
use crate::server::Server;
use crate::session::Session;
use crate::table::{Command, Handler};

/// Reading the clock twice costs as much as a GET, so past its first calls one in this many of a quick command is timed.
const SAMPLING: u64 = 32;
/// A `slowlog-log-slower-than` in this range could catch quick commands, so all are timed.
const FINE_THRESHOLDS: std::ops::Range<i64> = 0..1000;

/// Called every millisecond or so by a command that runs long, with whether other clients must now be told BUSY.
pub type LongRunHook<'a> = &'a mut dyn FnMut(bool);

pub struct Context<'a> {
    pub server: &'a Server,
    pub keys: Keyspace<'a>,
    pub reply: &'a mut Reply,
    /// The command that is running.
    pub command: &'static Command,
    /// Inside a transaction or a script, where nothing may wait.
    pub is_atomic: bool,
    pub is_scripted: bool,
    /// Inside a transaction that watched keys.
    pub is_conditional: bool,
    /// What TIME has said in this transaction or script, and must go on saying.
    pub told_time: Option<Duration>,
    /// Set by a command that found nothing and wants to be run again.
    pub wait: Option<Box<Wait>>,
    pub long_run_hook: Option<LongRunHook<'a>>,
    pub dialer: Option<&'a mut dyn Dialer>,
    /// It runs on the thread that is there to [wait for other servers](crate::outbound).
    pub is_outbound: bool,
    /// The buffer that holds the request, if it is very large.
    pub request: Option<&'a Bytes>,
    /// About how long the commands run with this context took.
    pub elapsed: Duration,
    /// The uptime at which the last call ended, if it was timed. It spares the next a look at the clock.
    last_end: Option<Duration>,
    /// What calls that write nothing do about what is due, and what the others do.
    due_for_reads: Due,
    due_for_writes: Due,
    /// Nobody needs to see every call.
    may_sample: bool,
}

impl<'a> Context<'a> {
    #[inline]
    pub fn new(server: &'a Server, keys: Keyspace<'a>, reply: &'a mut Reply, command: &'static Command) -> Self {
        let Env { services, settings, .. } = keys.env;
        reply.urgency = keys.env.local.urgency.get();
        Self {
            may_sample: !FINE_THRESHOLDS.contains(&settings.slowlog_log_slower_than)
                && !services.conditions().contains(Conditions::MONITORED)
                && !services.hot_keys.is_active(),
            due_for_reads: keys.due,
            due_for_writes: if keys.caller.is_primary { Due::Ignore } else { Due::Remove },
            server,
            keys,
            reply,
            command,
            is_atomic: false,
            is_scripted: false,
            is_conditional: false,
            told_time: None,
            wait: None,
            long_run_hook: None,
            dialer: None,
            is_outbound: false,
            request: None,
            elapsed: Duration::ZERO,
            last_end: None,
        }
    }

    #[inline]
    pub fn services(&self) -> &'a Services {
        self.keys.env.services
    }

    #[inline]
    pub fn settings(&self) -> &'a Settings {
        self.keys.env.settings
    }

    /// The time, which stands still during a transaction or a script.
    #[inline]
    pub fn now(&self) -> UnixMillis {
        self.keys.env.now
    }

    /// Says whether the calls from here on could still wait for memory. It lasts beyond this context.
    #[inline]
    pub fn set_urgency(&mut self, urgency: Urgency) -> Urgency {
        self.reply.urgency = urgency;
        self.keys.env.local.urgency.replace(urgency)
    }

    fn must_repeat(&self, outcome: &Result<()>) -> bool {
        matches!(outcome, Err(Error::NeedsMemory(_) | Error::Deferred(_))) && self.reply.urgency == Urgency::CanWait
    }

    /// Takes back the count of a call that lacked memory, and will be made again.
    #[cold]
    pub fn uncount(&self, call: Call) {
        self.keys.env.counters.commands[call.command.index].calls.take_back();
    }

    /// Runs a call and writes its reply or its error.
    #[inline(always)]
    pub fn run(&mut self, session: Option<&mut Session>, call: Call) {
        if let Err(error) = self.try_run(session, call) {
            self.fail(call.command, &error);
        }
    }

    /// Runs a call, counting and timing it. If it fails, nothing is written.
    #[inline(always)]
    pub fn try_run(&mut self, session: Option<&mut Session>, call: Call) -> Result<()> {
        let calls = self.keys.env.counters.commands[call.command.index].calls.add(1);
        let is_sampled = call.words.len() <= call.command.quick_words.into() && calls > SAMPLING && self.may_sample;
        if is_sampled && !calls.is_multiple_of(SAMPLING) {
            self.last_end = None;
            return self.handle(session, call);
        }
        self.handle_timed(session, call, if is_sampled { SAMPLING as u32 } else { 1 })
    }

    #[inline(always)]
    fn is_monitored(&self) -> bool {
        self.services().conditions().contains(Conditions::MONITORED)
    }

    /// `weight` is the number of calls that this one stands for.
    #[inline(never)]
    fn handle_timed(&mut self, mut session: Option<&mut Session>, call: Call, weight: u32) -> Result<()> {
        let (host, before, written) = (&self.services().host, self.elapsed, self.reply.len());
        // A script is shown before its commands, and EXEC after.
        let is_shown_first = call.command.group == Group::Scripting;
        self.show_if(is_shown_first, session.as_deref(), call);
        let start = self.last_end.take().unwrap_or_else(|| host.uptime());
        let outcome = self.handle(session.as_deref_mut(), call);
        let took = *self.last_end.insert(host.uptime()) - start;
        self.elapsed = before + took * weight;
        if self.must_repeat(&outcome) {
            return outcome;
        }
        self.record(call, took, weight);
        self.charge_hot_keys(call, took, written);
        self.show_if(!is_shown_first, session.as_deref(), call);
        outcome
    }

    /// Runs the piece of a request that falls to one shard. The request is counted once, when the replies are joined.
    #[inline(always)]
    pub fn try_run_piece(&mut self, call: Call) -> Result<()> {
        if self.may_sample { self.handle(None, call) } else { self.handle_piece_timed(call) }
    }

    #[inline(never)]
    fn handle_piece_timed(&mut self, call: Call) -> Result<()> {
        let (host, written) = (&self.services().host, self.reply.len());
        let start = host.uptime();
        self.handle(None, call).inspect(|()| self.charge_hot_keys(call, host.uptime() - start, written))
    }

    /// A session of HOTKEYS has just started, and must see every call.
    pub fn follow_hot_key_session(&mut self) {
        self.may_sample = false;
    }

    /// `written` is where the call's reply began. A script answers for its calls, and a transaction leaves it to them.
    #[inline]
    fn charge_hot_keys(&self, call: Call, took: Duration, written: usize) {
        let hot_keys = &self.services().hot_keys;
        if hot_keys.is_active() && !self.is_scripted && !call.command.is(Flags::COMMITS) {
            let framed = |len: usize| len.checked_ilog10().unwrap_or(0) as usize + "$0\r\n".len();
            let words: usize = call.words.iter().map(|word| framed(word.len()) + word.len() + "\r\n".len()).sum();
            let bytes = framed(call.words.len()) + words + self.reply.len().saturating_sub(written);
            let keys = call.key_positions().into_iter().map(|position| call.words.get(position).unwrap_or_default());
            let shard = self.keys.shards.first().map(|shard| shard.id).unwrap_or_default();
            hot_keys.note(shard, [took.as_nanos() as u64, bytes as u64], keys);
        }
    }

    #[inline]
    fn show_if(&self, is_due: bool, session: Option<&Session>, call: Call) {
        if let Some(session) = session.filter(|_| is_due && self.is_monitored()) {
            let (services, sender) = (self.services(), (!self.is_scripted).then_some(&*session.client));
            services.monitors.show(self.settings(), services.host.wall_time(), session.db, sender, call.request());
        }
    }

    /// Runs a call without counting or timing it.
    #[inline(always)]
    pub fn handle(&mut self, session: Option<&mut Session>, call: Call) -> Result<()> {
        if self.keys.caller.tracking.is_empty() {
            self.call_handler(session, call)
        } else {
            self.handle_tracked(session, call)
        }
    }

    #[inline(always)]
    fn call_handler(&mut self, session: Option<&mut Session>, call: Call) -> Result<()> {
        let (start, args) = (self.reply.mark(), call.args(&self.services().hasher));
        self.command = call.command;
        self.keys.due = if call.command.is(Flags::WRITE) { self.due_for_writes } else { self.due_for_reads };

        let (is_logged, is_outermost) = (effects::are_wanted(&self.keys, call), !self.is_atomic);
        if is_logged {
            effects::prepare(&self.keys, call)?;
        }
        self.reply.may_cut = call.command.is_repeatable;
        let outcome = match call.command.handler {
            Handler::Data(handler) => handler(self, args),
            Handler::Session(handler) => handler(self, session.expect("a session command has its session"), args),
        };
        self.reply.may_cut = false;
        if is_logged {
            effects::log(&mut self.keys, call, is_outermost);
        }
        if outcome.is_err() || self.reply.is_cut() {
            return Err(self.undo(start, outcome));
        }
        self.keys.env.local.working.borrow_mut().set(0);
        // Passing `outcome` on would copy all its bytes, and wait for the handler's narrower store.
        Ok(())
    }

    /// Drops what a call that failed has written. If it lacked memory, says how much it needs in all.
    #[cold]
    fn undo(&mut self, start: Mark, outcome: Result<()>) -> Error {
        let working = self.keys.env.local.working.borrow_mut().split_off().bytes();
        let reply = if self.reply.is_cut() { self.reply.own_len() + self.reply.own_len() / 8 } else { 0 };
        self.reply.rewind(start);
        match outcome {
            Ok(()) => Error::NeedsMemory(working + reply),
            Err(Error::NeedsMemory(wanted)) => Error::NeedsMemory(working.max(wanted).saturating_add(reply)),
            Err(error) => error,
        }
    }

    /// Runs the handler for a tracking client.
    #[inline(never)]
    fn handle_tracked(&mut self, mut session: Option<&mut Session>, call: Call) -> Result<()> {
        let (caller, is_outermost) = (self.keys.caller, !self.is_atomic);
        let author = caller.tracking.contains(TrackingFlags::NOLOOP).then_some(caller.client);
        self.set_author(author);
        let outcome = self.call_handler(session.as_deref_mut(), call);
        self.set_author(author.filter(|_| !is_outermost));
        // What a script reads is remembered command by command.
        let is_read = call.command.is(Flags::READONLY) && call.command.group != Group::Scripting;
        if is_read && caller.tracking.contains(TrackingFlags::REMEMBER_READS) {
            let env = self.keys.env;
            call.for_each_key(&env.services.hasher, |key| {
                self.keys.shard(key.hash).observers.readers.remember(&env, key, caller.client);
            });
        }
        if let Some(session) = session.filter(|_| is_outermost && call.command.parent() != Some("client")) {
            session.end_caching_exception();
        }
        outcome
    }

    fn set_author(&mut self, author: Option<ClientId>) {
        self.keys.shards.iter_mut().for_each(|shard| shard.observers.readers.author = author);
    }

    /// Records a call that was timed. `weight` is the number of calls that it stands for. One that blocks is
    /// recorded when it is served.
    pub fn record(&self, call: Call, took: Duration, weight: u32) {
        let (env, command) = (&self.keys.env, call.command);
        let counters = &env.counters.commands[command.index];
        counters.nanos.add((took * weight).as_nanos() as u64);
        if self.wait.is_some() {
            return;
        }
        // CONFIG SET is judged by the settings that it has made.
        let latest = command.is(Flags::ADMIN).then(|| env.services.settings());
        let settings = latest.as_deref().unwrap_or(env.settings);
        if settings.latency_tracking {
            counters.latency.add(took, weight);
        }
        env.note_latency(if command.is(Flags::FAST) { "fast-command" } else { "command" }, took);
        let is_slow = u128::try_from(settings.slowlog_log_slower_than).is_ok_and(|least| took.as_micros() >= least);
        if is_slow && !command.is(Flags::SKIP_SLOWLOG) {
            let client = env.services.clients.get(self.keys.caller.client);
            let sender = client.map(|it| (it.peer.address.clone(), it.labels.lock().name.clone().unwrap_or_default()));
            env.services.slowlog.add(
                env.now,
                sender.unwrap_or_default(),
                call.request(),
                took,
                settings.slowlog_max_len,
            );
        }
    }

    /// Waits, or where that is not allowed replies as a timeout does. The handler must have written no reply.
    pub fn block(&mut self, wait: Wait) -> Result<()> {
        if self.is_atomic {
            self.reply.null_array();
        } else {
            self.keys.env.check_names(wait.keys.len())?;
            self.wait = Some(Box::new(wait));
        }
        Ok(())
    }

    /// Answers for a command that was let in earlier, but may not run now.
    #[cold]
    pub fn refuse(&mut self, command: &Command, error: &Error) {
        self.keys.env.refuse(self.reply, Some(&command.spec), &error.describe(command));
    }

    #[cold]
    pub fn fail(&mut self, command: &Command, error: &Error) {
        self.keys.env.counters.commands[command.index].failed.add(1);
        let text = error.describe(command);
        self.keys.env.counters.count_error(&text);
        self.reply.error(text);
    }
}
