//! A connection while it is in a batch.

use std::ops::Range;

use resp::Limits;
use services::Env;

use crate::batch::{Batch, Intake, Parsed, Share};
use crate::connection::Connection;

/// A lane with more input than this does not leave a batch that is still in use, since that would copy it.
const MAX_COPIED: usize = 1 << 20;

pub struct Lane {
    pub connection: Box<Connection>,
    /// Its requests are `first..end`, of which those before `next` have run.
    first: usize,
    pub next: usize,
    pub end: usize,
    /// Its requests in the split under way.
    pub share: Share,
    /// Its next request has been cut, or could not be planned.
    pub must_run_directly: bool,
    /// It runs nothing more in this batch.
    pub is_paused: bool,
    /// Its place among the batch's sources.
    source: usize,
    parsed: Parsed,
    load_before: usize,
}

impl Lane {
    /// Moves a connection's input into the batch, and parses it.
    #[inline]
    pub fn enter(batch: &mut Batch, mut connection: Box<Connection>, env: &Env) -> Self {
        let (first, source, skipped) = (batch.requests.len(), batch.sources.len(), connection.skip_unwanted());
        let (window, had_requests) = (connection.window(), connection.has_requests && connection.unwanted.is_empty());
        let Connection { input, parser, session, .. } = &mut *connection;
        let limits = Limits { max_bulk_len: env.settings.proto_max_bulk_len, authenticated: session.is_authenticated };
        let intake = Intake { parser, limits, window, caller: session.caller() };
        let parsed = batch.add(std::mem::take(input), intake, &env.services.hasher);
        let mut parsed = skipped.and(parsed).unwrap_or_else(|error| {
            env.counters.count_error("ERR");
            connection.reply.error(format!("ERR Protocol error: {error}"));
            connection.session.is_closing = true;
            Parsed::default()
        });
        parsed.has_more &= had_requests;
        if let Some(request) = batch.requests.get(first) {
            connection.large_request = batch.sources[source].input.share_if_mostly(request.end as usize);
        }
        let (end, load_before) = (batch.requests.len(), connection.load());
        let must_run_directly = connection.account.want.is_some() || connection.large_request.is_some();
        let share = Share::default();
        Self {
            connection,
            first,
            next: first,
            end,
            share,
            must_run_directly,
            is_paused: false,
            source,
            parsed,
            load_before,
        }
    }

    #[inline]
    pub fn has_next(&self) -> bool {
        self.next < self.end && !self.is_paused && self.connection.can_run()
    }

    #[inline]
    pub fn rest(&self) -> Range<usize> {
        self.next..self.end
    }

    pub fn parsed_bytes(&self) -> usize {
        self.parsed.len
    }

    /// The memory of its input.
    pub fn input_bytes(&self, batch: &Batch) -> usize {
        batch.sources[self.source].input.reserved()
    }

    /// Notes that the requests before `next` have been answered.
    #[inline]
    pub fn advance_to(&mut self, next: usize, batch: &Batch) {
        if next > self.next {
            let session = &mut self.connection.session;
            session.requests += (next - self.next) as u64;
            session.last_command = batch.requests[next - 1].command;
            (self.next, self.connection.deferral) = (next, None);
        }
    }

    /// The bytes of the requests that have run.
    #[inline]
    fn consumed(&self, batch: &Batch) -> usize {
        match self.next {
            next if next == self.end => self.parsed.len,
            next if next == self.first => 0,
            next => batch.requests[next - 1].end as usize,
        }
    }

    #[inline]
    fn finish(mut self, consumed: usize) -> Box<Connection> {
        let connection = &mut self.connection;
        connection.has_requests = self.parsed.has_more || self.next < self.end;
        connection.note_run(self.next - self.first, consumed, connection.load().saturating_sub(self.load_before));
        self.connection
    }

    /// Gives the connection its input back. What has not run is parsed again in its next turn.
    #[inline]
    pub fn leave(mut self, batch: &mut Batch) -> Box<Connection> {
        let (consumed, connection) = (self.consumed(batch), &mut self.connection);
        connection.large_request = None;
        connection.input = std::mem::take(&mut batch.sources[self.source].input);
        connection.input.consume(consumed);
        self.finish(consumed)
    }

    pub fn may_leave_early(&self, batch: &Batch) -> bool {
        batch.sources[self.source].input.unread().len() <= MAX_COPIED
    }

    /// The same, while others still use the batch.
    pub fn leave_early(mut self, batch: &Batch) -> Box<Connection> {
        let consumed = self.consumed(batch);
        self.connection.large_request = None;
        self.connection.input = batch.sources[self.source].input.copy(consumed);
        self.finish(consumed)
    }
}
