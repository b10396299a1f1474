//! What a handler works with, and the one place that calls handlers.

use std::time::Duration;

use bytes::Bytes;
use resp::{Protocol, Reply};
use settings::Settings;
use store::types::string::Str;
use store::{Db, Kind, Record, UnixMillis};

use crate::Engine;
use crate::blocking::Wait;
use crate::call::Call;
use crate::clients::ClientId;
use crate::engine::Conditions;
use crate::error::{Error, Result};
use crate::keyspace::Keyspace;
use crate::session::Session;
use crate::stats::Counters;
use crate::table::{Command, Flags, Group, Handler};
use crate::tracking::Duties;

/// Reading the clock twice costs as much as a GET, so past its first calls one in this many of a quick command is timed.
const SAMPLING: u64 = 32;
/// A `slowlog-log-slower-than` in this range could catch quick commands, so all are timed.
const FINE_THRESHOLDS: std::ops::Range<i64> = 0..1000;

/// The server, as one loop sees it at one instant.
#[derive(Clone, Copy)]
pub struct Env<'a> {
    pub engine: &'a Engine,
    pub settings: &'a Settings,
    /// The running thread's own.
    pub counters: &'a Counters,
    pub now: UnixMillis,
}

impl Env<'_> {
    /// The longest reply that a client would be allowed to hold.
    #[inline]
    pub fn longest_reply(&self) -> usize {
        self.engine.budget.client_limit().clamp(128 << 10, 2 << 30)
    }

    /// Refuses a reply of about `bytes` before the work of making it, or before a write that it belongs to.
    #[inline]
    pub fn check_reply(&self, bytes: usize) -> Result<()> {
        if bytes > self.longest_reply() { Err(Error::ReplyTooLarge) } else { Ok(()) }
    }

    /// Answers a command that does not run.
    #[cold]
    pub fn refuse(&self, reply: &mut Reply, command: Option<&Command>, text: &str) {
        if let Some(command) = command {
            self.counters.commands[command.index].rejected.add(1);
        }
        self.counters.count_error(text);
        reply.error(text);
    }

    /// Refuses to subscribe to, watch or wait for more names at once than a client would be allowed to hold.
    pub fn check_names(&self, count: usize) -> Result<()> {
        const PER_NAME: usize = 256;
        if count * PER_NAME > self.engine.budget.client_limit() {
            return Err(Error::Message("so many keys or channels would take more than 'maxmemory-clients'"));
        }
        Ok(())
    }
}

/// As much of a session as a data command needs.
#[derive(Clone, Copy, Debug, Default)]
pub struct Caller {
    pub client: ClientId,
    pub db: Db,
    pub protocol: Protocol,
    /// Its reads leave no trace for the eviction policy.
    pub no_touch: bool,
    /// Its replies are dropped.
    pub is_muted: bool,
    pub tracking: Duties,
}

pub struct Context<'a> {
    pub keys: Keyspace<'a>,
    pub reply: &'a mut Reply,
    /// The command that is running.
    pub command: &'static Command,
    /// Inside a transaction or a script, where nothing may wait.
    pub is_atomic: bool,
    pub is_scripted: bool,
    /// Set by a command that found nothing and wants to be run again.
    pub wait: Option<Box<Wait>>,
    /// Gives the loop's other connections a turn, for a command that runs so long that they must be told BUSY.
    pub bystanders: Option<&'a mut dyn FnMut()>,
    /// The buffer that holds the request, if it is very large.
    pub request: Option<&'a Bytes>,
    /// About how long the commands run with this context took.
    pub elapsed: Duration,
    /// The uptime at which the last call ended, if it was timed. It spares the next a look at the clock.
    last_end: Option<Duration>,
    longest_reply: usize,
    /// Nobody needs to see every call.
    may_sample: bool,
}

impl<'a> Context<'a> {
    #[inline]
    pub fn new(keys: Keyspace<'a>, reply: &'a mut Reply, command: &'static Command) -> Self {
        let Env { engine, settings, .. } = keys.env;
        Self {
            may_sample: !FINE_THRESHOLDS.contains(&settings.slowlog_log_slower_than)
                && !engine.conditions().contains(Conditions::MONITORED),
            longest_reply: keys.env.longest_reply(),
            keys,
            reply,
            command,
            is_atomic: false,
            is_scripted: false,
            wait: None,
            bystanders: None,
            request: None,
            elapsed: Duration::ZERO,
            last_end: None,
        }
    }

    #[inline]
    pub fn engine(&self) -> &'a Engine {
        self.keys.env.engine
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

    /// An argument as a string to store.
    #[inline]
    pub fn string<'v>(&self, value: &'v [u8]) -> Record<'v> {
        let buffer = self.request.filter(|buffer| buffer.as_ptr_range().contains(&value.as_ptr()));
        buffer
            .map_or_else(|| Str::record(value), |buffer| Record::new(Kind::String, Str::payload_within(buffer, value)))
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
        self.engine().conditions().contains(Conditions::MONITORED)
    }

    /// `weight` is the number of calls that this one stands for.
    #[inline(never)]
    fn handle_timed(&mut self, mut session: Option<&mut Session>, call: Call, weight: u32) -> Result<()> {
        let (host, before) = (&self.engine().host, self.elapsed);
        // A script is shown before its commands, and EXEC after.
        let is_shown_first = call.command.group == Group::Scripting;
        self.show_if(is_shown_first, session.as_deref(), call);
        let start = self.last_end.take().unwrap_or_else(|| host.uptime());
        let outcome = self.handle(session.as_deref_mut(), call);
        let took = *self.last_end.insert(host.uptime()) - start;
        self.elapsed = before + took * weight;
        self.record(call, took, weight);
        self.show_if(!is_shown_first, session.as_deref(), call);
        outcome
    }

    #[inline]
    fn show_if(&self, is_due: bool, session: Option<&Session>, call: Call) {
        if let Some(session) = session.filter(|_| is_due && self.is_monitored()) {
            self.engine().monitors.show(self, session, call);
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
    pub fn call_handler(&mut self, session: Option<&mut Session>, call: Call) -> Result<()> {
        let (start, args) = (self.reply.mark(), call.args(&self.engine().hasher));
        self.command = call.command;
        // What a write returns it has mostly removed, and that must not be lost.
        let may_refuse = !call.command.is(Flags::WRITE);
        self.reply.ceiling = if may_refuse { self.reply.own_len() + self.longest_reply } else { usize::MAX };
        let outcome = match call.command.handler {
            Handler::Data(handler) => handler(self, args),
            Handler::Session(handler) => handler(self, session.expect("a session command has its session"), args),
        };
        self.reply.ceiling = usize::MAX;
        if outcome.is_err() || self.reply.is_cut() {
            self.reply.rewind(start);
            return outcome.and(Err(Error::ReplyTooLarge));
        }
        // Passing `outcome` on would copy all its bytes, and wait for the handler's narrower store.
        Ok(())
    }

    /// Answers for a command that was let in earlier, but may not run now.
    #[cold]
    pub fn refuse(&mut self, command: &Command, error: &Error) {
        self.keys.env.refuse(self.reply, Some(command), &error.describe(command));
    }

    #[cold]
    pub fn fail(&mut self, command: &Command, error: &Error) {
        self.keys.env.counters.commands[command.index].failed.add(1);
        let text = error.describe(command);
        self.keys.env.counters.count_error(&text);
        self.reply.error(text);
    }
}
