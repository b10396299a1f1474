//! One run of a script, and the commands that it sends.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use cluster::HashSlot;
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use resp::{Reply, Reservation, Urgency};
use script::{FunctionHandle, Invocation, Loading, Outcome, Retention, Script};
use settings::Settings;

use super::memory::{Memory, await_room, note_need};
use super::supervisor::{Progress, Request};
use crate::admission::{self, Origin};
use crate::args::Args;
use crate::call::Call;
use crate::context::{Context, LongRunHook};
use crate::outbound::Dialer;
use crate::routing::{self, CommonSlot};
use crate::server::Server;
use crate::session::Session;
use crate::table::TABLE;
use keyspace::Caller;
use keyspace::Keyspace;
use services::error::{Error, Result};
use services::spec::Flags;
use services::words::Words;

#[derive(Clone, Copy)]
pub enum Program<'a> {
    Script(&'a Arc<Script>),
    /// With the words of its request after the first.
    Function(&'a FunctionHandle, Words<'a>),
}

/// Compiles a script and caches it.
pub fn admit(cx: &mut Context, session: &Session, script: &Arc<Script>, retention: Retention) -> Result<()> {
    let (scripts, settings) = (&cx.server.scripts, cx.settings());
    if !scripts.cache.touch(script) {
        let mut memory = Memory::new(cx.server, cx.keys.env.local.reservation());
        let loading = Loading {
            memory_limit: memory_limit(settings),
            reserve: &mut |bytes| memory.reserve(bytes),
            must_stop: &mut || false,
        };
        scripts
            .with_interpreter(session.client.home.id, |interpreter| interpreter.load(script, loading))
            .map_err(super::rejection)?;
        if retention == Retention::Loaded && !scripts.can_keep(&cx.services().budget, script.size()) {
            return Err(Error::OutOfMemory);
        }
    }
    scripts.cache.insert(script, retention);
    scripts.recount(&cx.services().budget);
    Ok(())
}

/// `words` are the keys, then the other arguments. The script's own errors are written as its reply.
pub fn run(cx: &mut Context, session: &mut Session, program: Program, words: Args, key_count: usize) -> Result<()> {
    let (declared, request) = match program {
        Program::Script(script) => (script.flags, None),
        Program::Function(function, words) => {
            (Some(function.flags), Some(Request { command: cx.command.name, name: &function.name, words }))
        }
    };
    let (env, flags) = (cx.keys.env, declared.unwrap_or_default());
    let declares_writes = declared.is_some() && !flags.no_writes;
    if flags.no_cluster {
        routing::forbid(env.services, "Can not run script on cluster, 'no-cluster' flag is set.")?;
    }
    let keeps_to_one_slot = env.services.cluster.is_some() && declared.is_some() && !flags.allow_cross_slot_keys;
    let slot = keeps_to_one_slot.then(|| CommonSlot(words.peek().filter(|_| key_count > 0).map(HashSlot::of)));
    if declares_writes && cx.command.is(Flags::READONLY) {
        return Err(Error::Message("Can not execute a script with write flag using *_ro command."));
    } else if declares_writes && session.lacks_memory && !flags.allow_oom {
        return Err(Error::OutOfMemory);
    } else if declares_writes && !cx.keys.caller.is_primary {
        admission::check_writable(&env)?;
    }
    let last_need = match program {
        Program::Script(script) => &script.last_need,
        Program::Function(function, _) => &function.last_need,
    };
    await_room(&env, last_need)?;
    let (start, db, memory_limit) = (cx.reply.mark(), session.db, memory_limit(env.settings));
    env.services.host.collate_on_this_thread();
    let urgency = cx.set_urgency(Urgency::Committed);
    let mut bridge = Bridge {
        server: cx.server,
        keys: cx.keys.in_db(db),
        long_run_hook: cx.long_run_hook.as_mut().map(|hook| hook as _),
        dialer: cx.dialer.as_mut().map(|dialer| &mut **dialer as _),
        told_time: &mut cx.told_time,
        is_read_only: flags.no_writes || cx.command.is(Flags::READONLY),
        lacks_memory: session.lacks_memory && !flags.allow_oom,
        memory: Memory::new(cx.server, env.local.reservation()),
        reply_memory: env.local.reservation(),
        progress: Progress::new(request),
        slot,
        skips_replicas: false,
        session,
    };
    let (scripts, invocation) = (&cx.server.scripts, Invocation { words, key_count, memory_limit });
    let home = bridge.session.client.home.id;
    let outcome = match program {
        Program::Script(script) => {
            scripts.with_interpreter(home, |it| it.run(&scripts.cache, script, invocation, &mut bridge, cx.reply))
        }
        Program::Function(function, _) => function.call(home.index(), invocation, &mut bridge, cx.reply),
    };
    note_need(last_need, bridge.memory.peak() + cx.reply.between(start, cx.reply.mark()).len());
    let progress = { bridge }.progress;
    progress.finish(cx.server);
    cx.set_urgency(urgency);
    session.db = db;
    if let [b'-', text @ ..] = cx.reply.between(start, cx.reply.mark()) {
        env.counters.commands[cx.command.index].failed.add(1);
        if outcome != Outcome::PassedOnError {
            env.counters.count_error(String::from_utf8_lossy(text).trim_end());
        }
    }
    Ok(())
}

pub fn memory_limit(settings: &Settings) -> usize {
    if settings.script_memory_limit == 0 { usize::MAX } else { settings.script_memory_limit }
}

struct Bridge<'a> {
    server: &'a Server,
    keys: Keyspace<'a>,
    session: &'a mut Session,
    long_run_hook: Option<LongRunHook<'a>>,
    dialer: Option<&'a mut dyn Dialer>,
    told_time: &'a mut Option<Duration>,
    is_read_only: bool,
    lacks_memory: bool,
    memory: Memory<'a>,
    /// Bounds a command's reply, until the run has been charged for it.
    reply_memory: Reservation,
    progress: Progress<'a>,
    /// Set if it must keep to one slot of a cluster.
    slot: Option<CommonSlot>,
    skips_replicas: bool,
}

impl Bridge<'_> {
    #[inline]
    fn admit(&mut self, call: Call) -> Result<()> {
        let (is_read_only, lacks_memory, has_written) =
            (self.is_read_only, self.lacks_memory, self.progress.has_written);
        let origin = Origin::Script { session: self.session, is_read_only, lacks_memory, has_written };
        admission::admit(self.server, &mut self.keys, origin, call)?;
        if let Some(cluster) = &self.server.services.cluster {
            routing::check_scripted(cluster, self.slot.as_mut(), call)?;
        }
        if !self.reaches(call) {
            return Err(Error::Message("Script accessed a key that it was known not to"));
        } else if call.command.is(Flags::WRITE) && !self.progress.begin_write() {
            return Err(Error::Message("Script killed by user with SCRIPT KILL..."));
        }
        Ok(())
    }

    /// A second line of defence: a mistake in the proof of confinement must not end the server.
    #[inline]
    fn reaches(&self, call: Call) -> bool {
        let services = self.keys.env.services;
        if self.keys.shards.len() == services.shard_count() {
            return true;
        }
        let mut reaches = !call.command.is(Flags::ALL_SHARDS) && call.command.reach.is_none();
        call.for_each_hash(&services.hasher, |hash| reaches &= self.keys.reaches(hash));
        reaches
    }

    #[cold]
    fn refuse(&mut self, command: Option<&crate::Command>, error: &Error, reply: &mut Reply) {
        self.keys.env.refuse(reply, command.map(|it| &it.spec), &error.to_string());
    }
}

fn words_of(command: script::Command) -> Words {
    Words { buffer: command.bytes, spans: command.spans }
}

impl script::Host for Bridge<'_> {
    fn call(&mut self, command: script::Command, reply: &mut Reply) {
        let (words, env) = (words_of(command), self.keys.env);
        let Some(command) = TABLE.resolve(words) else {
            TABLE.unknown_name(words).inspect(|name| env.counters.count_unknown(name));
            let named = TABLE.reject(words).command;
            let text = named.map_or(
                "Unknown Redis command called from script",
                |_| "Wrong number of args calling Redis command from script",
            );
            return self.refuse(named, &Error::Message(text), reply);
        };
        let call = Call::new(command, words, &env.services.hasher);
        if let Err(error) = self.admit(call) {
            return self.refuse(Some(command), &error, reply);
        }
        let caller = Caller { protocol: reply.protocol, skips_replicas: self.skips_replicas, ..self.session.caller() };
        let mut cx = Context::new(self.server, Keyspace::new(self.keys.shards, env, caller), reply, command);
        cx.reply.swap_reservation(&mut self.reply_memory);
        cx.dialer = self.dialer.as_mut().map(|dialer| &mut **dialer as _);
        (cx.is_atomic, cx.is_scripted, cx.told_time) = (true, true, *self.told_time);
        if let Err(error) = cx.try_run(Some(self.session), call) {
            cx.fail(command, &error);
        }
        *self.told_time = cx.told_time;
        reply.swap_reservation(&mut self.reply_memory);
        self.reply_memory.set(0);
    }

    fn is_permitted(&mut self, command: script::Command) -> std::result::Result<bool, &'static str> {
        let words = words_of(command);
        match TABLE.resolve(words) {
            Some(command) => Ok(self.session.may_run(Call::new(command, words, &self.keys.env.services.hasher))),
            None if TABLE.reject(words).command.is_some() => Err("ERR Wrong number of args for redis.acl_check_cmd()"),
            None => Err("ERR Invalid command passed to redis.acl_check_cmd()"),
        }
    }

    fn set_replicated(&mut self, is_replicated: bool) {
        self.skips_replicas = !is_replicated;
    }

    fn random_seed(&mut self) -> u32 {
        let services = self.keys.env.services;
        SmallRng::seed_from_u64(services.seed ^ self.server.scripts.seeds.fetch_add(1, Relaxed)).random()
    }

    fn reserve(&mut self, bytes: usize) -> bool {
        self.memory.reserve(bytes)
    }

    fn must_stop(&mut self) -> bool {
        let services = self.keys.env.services;
        if let Some(is_overdue) = self.progress.look(self.server, &self.keys.env) {
            // As in Redis, a script that waits for TIME to pass does end.
            self.told_time.take_if(|_| is_overdue);
            self.long_run_hook.iter_mut().for_each(|hook| hook(is_overdue));
        }
        let must_stop = self.progress.must_stop(services);
        if must_stop && self.progress.has_written {
            log::warn!("Stopping in the middle of a script that has written, so without saving");
            self.server.snapshots.set_saves_at_shutdown(false);
        }
        must_stop
    }
}
