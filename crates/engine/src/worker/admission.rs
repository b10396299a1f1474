//! Whatever can refuse a command as a whole. It is decided once, before the command is split or run.

use resp::{Parser, Reply};

use super::Runner;
use super::connection::Connection;
use commands::Call;
use commands::Session;
use commands::{Command, TABLE};
use services::Conditions;
use services::Env;
use services::error::{Error, Result};
use services::spec::{Flags, Group};
use services::words::Words;

/// A request larger than this makes room for itself beforehand.
const LARGE_REQUEST: usize = 64 << 10;

#[inline]
pub fn is_small(call: Call) -> bool {
    call.words.size() <= LARGE_REQUEST
}

impl Runner<'_> {
    /// Whether this connection's commands need only the check for memory: no rule, mode or server state is in their way.
    #[inline]
    pub(super) fn is_ordinary(&self, session: &Session) -> bool {
        session.is_plain()
            && !session.is_restricted
            && self.engine().services().conditions().is_empty()
            && !self.is_nested
    }

    #[inline]
    pub(super) fn admit(&mut self, session: &mut Session, call: Call) -> Result<()> {
        if !self.is_ordinary(session) {
            return self.admit_in_special_state(session, call);
        }
        self.admit_memory(session, call.command.flags, call)
    }

    #[inline]
    fn admit_memory(&mut self, session: &mut Session, flags: Flags, call: Call) -> Result<()> {
        if !flags.intersects(Flags::DENYOOM | Flags::MAY_WRITE) {
            return Ok(());
        }
        let outcome = self.make_room(if is_small(call) { 0 } else { call.words.size() });
        session.lacks_memory = outcome.is_err();
        if flags.contains(Flags::DENYOOM) { outcome } else { Ok(()) }
    }

    /// One request too large to count among the connections' buffers is a value on its way in, and counts as data.
    /// If there can be no room for it, it is refused at once and dropped as it arrives.
    #[inline]
    pub(super) fn admit_large_request(&mut self, connection: &mut Connection) {
        let (budget, held) = (&self.engine().services().budget, connection.input.unread().len());
        let is_unfinished = !connection.has_requests;
        let is_large = held > budget.client_limit() / 4 && (is_unfinished || connection.lent > 0);
        let has_grown = held > connection.lent;
        connection.borrow(budget, if is_large { held } else { 0 });
        if is_large
            && is_unfinished
            && has_grown
            && let Some(remainder) = connection.parser.remainder(connection.input.unread())
            && !(budget.could_ever_hold(remainder.bytes) && self.make_room(0).is_ok())
        {
            (connection.unwanted, connection.parser) = (remainder, Parser::default());
            let _ = connection.skip_unwanted();
            connection.borrow(budget, 0);
            refuse(&self.env(), &mut connection.session, &mut connection.reply, None, &Error::OUT_OF_MEMORY);
        }
    }

    #[inline(never)]
    fn admit_in_special_state(&mut self, session: &mut Session, call: Call) -> Result<()> {
        let (command, conditions) = (call.command, self.engine().services().conditions());
        session.is_authenticated |= !self.engine().services().access.needs_password();
        if !session.is_authenticated && !command.is(Flags::NO_AUTH) {
            return Err(Error::NoAuth);
        }
        session.permit(&self.env(), call, session.scene())?;
        if session.transaction.is_some() && command.is(Flags::NO_MULTI) {
            return Err(Error::Message("Command not allowed inside a transaction"));
        } else if session.is_resp2_subscriber() && !command.is(Flags::SUBSCRIBER) {
            let allowed = "only (P|S)SUBSCRIBE / (P|S)UNSUBSCRIBE / PING / QUIT / RESET are allowed in this context";
            return Err(Error::text(format!("ERR Can't execute '{}': {allowed}", command.name)));
        } else if conditions.contains(Conditions::LOADING) && !command.is(Flags::LOADING) {
            return Err(Error::Loading);
        } else if (self.is_nested || conditions.contains(Conditions::BUSY)) && !command.is(Flags::ALLOW_BUSY) {
            return Err(self.engine().server.scripts.supervisor.busy());
        }
        let queued = session.transaction.as_ref().filter(|_| runs_transaction(command));
        let flags = queued.map_or(command.flags, |transaction| transaction.flags);
        if conditions.contains(Conditions::PAUSED) {
            let waits = |call: Call| {
                call.command.is(Flags::WRITE | Flags::MAY_WRITE | Flags::PAUSES)
                    && !call.command.only_reads.is_some_and(|only_reads| only_reads(&self.engine().server, call))
            };
            let may_write = queued.map_or_else(|| waits(call), |transaction| transaction.calls.iter().any(waits));
            if self.engine().services().pause.hold(&session.client, may_write) {
                session.suspension = Some(Default::default());
                return Err(Error::Paused);
            }
        }
        if conditions.contains(Conditions::AT_CAPACITY) {
            session.lacks_memory = true;
            return if flags.contains(Flags::DENYOOM) { Err(Error::OUT_OF_MEMORY) } else { Ok(()) };
        }
        self.admit_memory(session, flags, call)
    }
}

/// Whether it is EXEC, the one command of its group that needs the shards of others.
fn runs_transaction(command: &Command) -> bool {
    command.group == Group::Transactions && command.reach.is_some()
}

/// Answers a command that will not run. A transaction that it was meant for will not run either.
#[cold]
pub fn refuse(env: &Env, session: &mut Session, reply: &mut Reply, command: Option<&Command>, error: &Error) {
    let mut text = command.map_or_else(|| error.to_string(), |command| error.describe(command));
    if command.is_some_and(runs_transaction) {
        session.end_transaction();
        text = format!("EXECABORT Transaction discarded because of: {}", text.trim_start_matches("ERR "));
    } else if let Some(transaction) = &mut session.transaction {
        transaction.is_spoiled = true;
    }
    session.end_caching_exception();
    env.refuse(reply, command.map(|it| &it.spec), &text);
}

/// Answers words that are no call.
#[cold]
pub fn refuse_words(env: &Env, session: &mut Session, reply: &mut Reply, words: Words) {
    // A web page can make a browser send these to a server on loopback, with commands in the body that follows.
    let is_http = |word: &[u8]| word.eq_ignore_ascii_case(b"post") || word.eq_ignore_ascii_case(b"host:");
    if words.get(0).is_some_and(is_http) {
        session.is_closing = true;
        return;
    }
    let rejection = TABLE.reject(words);
    session.last_command = rejection.command;
    refuse(env, session, reply, rejection.command, &rejection.error);
}
