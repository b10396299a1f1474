//! Calls that wait for another server: MIGRATE, and a transaction that has it.
//!
//! A loop should not wait for a socket. So the loop suspends the connection and queues the call for a thread of the host's. That
//! thread holds the call's shards from start to end, which keeps it atomic, and mails the reply.
//!
//! A script cannot be handed over halfway, and that thread has only a copy of the session. So a script, and a transaction
//! that needs the real session, wait on their loop, as they would in Redis.

use std::collections::VecDeque;
use std::time::Duration;

use keyspace::{Keyspace, Lease, ShardSet};
use parking_lot::{Condvar, Mutex};
use resp::{Reply, Reservation, Urgency};
use services::error::{Error, Result};
use services::spec::Flags;
use services::words::OwnedWords;
use services::{Conditions, Env, Services};
use settings::Address;

use crate::admission;
use crate::args::Args;
use crate::call::Call;
use crate::context::Context;
use crate::reach::Reach;
use crate::server::Server;
use crate::session::{Session, Suspension, Transaction};
use crate::table::{Command, Handler};

/// Another server, and what a new connection says to it first.
#[derive(Clone, PartialEq, Eq)]
pub struct Target {
    pub address: Address,
    /// Commands that must each get `+OK`.
    pub greeting: Vec<Vec<Vec<u8>>>,
}

pub enum ExchangeError {
    Connecting,
    Writing,
    Reading,
    /// The reply to a command of the greeting.
    Refused(Vec<u8>),
}

/// The host's connections to other servers.
pub trait Dialer {
    /// Sends `count` requests, and gives `hear` the line that answers each. The target may stall for `timeout` at a time.
    fn exchange(
        &mut self,
        target: &Target,
        timeout: Duration,
        requests: (&Reply, usize),
        hear: &mut dyn FnMut(&[u8]),
    ) -> std::result::Result<(), ExchangeError>;

    /// Closes those that have not been used for a while.
    fn close_idle(&mut self);
}

pub struct OutboundCall {
    /// A copy of its connection's, with the transaction and the watches.
    session: Session,
    command: &'static Command,
    words: OwnedWords,
    _memory: Reservation,
}

#[derive(Default)]
pub struct OutboundQueue {
    calls: Mutex<VecDeque<OutboundCall>>,
    news: Condvar,
}

impl OutboundQueue {
    /// Waits for up to `wait`, unless the server is stopping.
    pub fn next(&self, services: &Services, wait: Duration) -> Option<OutboundCall> {
        let mut calls = self.calls.lock();
        if calls.is_empty() && !services.conditions().contains(Conditions::STOPPING) {
            self.news.wait_for(&mut calls, wait);
        }
        calls.pop_front()
    }

    pub fn wake(&self) {
        let _calls = self.calls.lock();
        self.news.notify_all();
    }
}

/// Whether a transaction has a command that waits, and none that could change the session.
pub fn takes(transaction: &Transaction) -> bool {
    let needs_session = |it: &Command| matches!(it.handler, Handler::Session(_)) && !it.is(Flags::OUTBOUND);
    transaction.flags.contains(Flags::OUTBOUND) && !transaction.calls.iter().any(|call| needs_session(call.command))
}

/// Queues the running command, which has changed nothing, to run again on that thread.
pub fn hand_over(cx: &mut Context, session: &mut Session, args: Args) -> Result<()> {
    let (mut words, mut memory) = (OwnedWords::default(), cx.keys.env.local.reservation());
    words.extend([cx.command.name.as_bytes()].into_iter().chain(args));
    memory.set(words.size() + session.queued_bytes());
    let copy = Session {
        user: session.user.clone(),
        is_restricted: session.is_restricted,
        db: session.db,
        protocol: session.protocol,
        no_touch: session.no_touch,
        replies: session.replies,
        tracking: session.tracking,
        transaction: session.transaction.take(),
        watches: std::mem::take(&mut session.watches),
        ..Session::new(session.client.clone())
    };
    session.suspension = Some(Suspension { is_firm: true, ..Suspension::default() });
    let call = OutboundCall { session: copy, command: cx.command, words, _memory: memory };
    cx.server.outbound.calls.lock().push_back(call);
    cx.server.outbound.wake();
    Ok(())
}

impl OutboundCall {
    pub fn shards(&self, server: &Server) -> ShardSet {
        Reach::of(server, &self.session, Call::new(self.command, self.words.all(), &server.services.hasher))
    }

    /// Returns its reply, or `None` if it must be tried again shortly.
    pub fn run(&mut self, server: &Server, shards: &mut [Lease], env: Env, dialer: &mut dyn Dialer) -> Option<Reply> {
        let (session, host) = (&mut self.session, &env.services.host);
        let call = Call::new(self.command, self.words.all(), &env.services.hasher);
        let mut reply = Reply::metered(session.protocol, env.local.reservation());
        match admission::confirm_outbound(&env, session, call) {
            Err(Error::Deferred(_)) => return None,
            Err(error) => admission::refuse(&env, session, &mut reply, Some(call.command), &error),
            Ok(()) => {
                let keys = Keyspace::new(shards, env, session.caller());
                let (mut cx, start) = (Context::new(server, keys, &mut reply, call.command), host.uptime());
                cx.dialer = Some(dialer);
                cx.is_outbound = true;
                cx.set_urgency(Urgency::Committed);
                cx.handle(Some(session), call).unwrap_or_else(|error| cx.fail(call.command, &error));
                cx.record(call, host.uptime() - start, 1);
            }
        }
        Some(reply)
    }

    pub fn answer(self, reply: Reply) {
        let is_muted = self.session.caller().is_muted;
        self.session.client.resume(|mailbox| {
            if !is_muted {
                mailbox.append(reply);
            }
        });
    }
}
