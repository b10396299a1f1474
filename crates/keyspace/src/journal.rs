//! Lets out what commands publish and what they log for replicas, in one serial order of all shards.
//!
//! The parts of a batch run on different threads at different times. So while their order could be seen, a batch is
//! marked in the log, and its messages are handed in together once its last part has run. They go out when those of all
//! earlier batches have. A joint step hands its messages in before it lets go of its shards. Nobody waits for a step
//! that is still running: whatever has finished meanwhile cannot have seen it, and may as well have come first.

use std::collections::VecDeque;

use parking_lot::Mutex;
use services::Env;
use services::outbox::{Message, Outbox};

use crate::order::Cursor;

struct Unit {
    ticket: u64,
    /// `None` for a batch that is still running.
    messages: Option<Outbox>,
}

struct State {
    cursor: Cursor,
    /// In order. The first is still running.
    waiting: VecDeque<Unit>,
}

impl State {
    fn catch_up(&mut self) {
        while let Some(entry) = self.cursor.peek() {
            self.cursor.pass(entry);
            if entry.is_journaled() {
                self.waiting.push_back(Unit { ticket: self.cursor.ticket(), messages: None });
            }
        }
    }

    fn is_out_up_to(&self, ticket: u64) -> bool {
        self.waiting.front().is_none_or(|first| first.ticket > ticket)
    }
}

pub struct Journal(Mutex<State>);

fn deliver(env: &Env, message: Message) -> usize {
    env.services.pubsub.deliver(env.settings, &env.local.working.borrow(), message)
}

fn deliver_all(env: &Env, outbox: &Outbox) {
    env.services.pubsub.deliver_all(env.settings, &env.local.working.borrow(), outbox);
    if !outbox.effects.is_empty() {
        env.services.replicas.with_feed(&env.services.budget, |feed| feed.append(&outbox.effects));
    }
}

impl Journal {
    pub fn new(cursor: Cursor) -> Self {
        Self(Mutex::new(State { cursor, waiting: VecDeque::new() }))
    }

    /// A cursor at the end of the log. Call it every so often, or the journal would keep all of the log.
    pub fn catch_up(&self) -> Cursor {
        let mut state = self.0.lock();
        state.catch_up();
        state.cursor.clone()
    }

    /// Whether the messages of all batches up to that one are in their mailboxes.
    pub fn is_out_up_to(&self, ticket: u64) -> bool {
        let mut state = self.0.lock();
        state.catch_up();
        state.is_out_up_to(ticket)
    }

    /// For the batch with the loop's present ticket, which was marked in the log.
    pub fn finish_batch(&self, env: &Env, mut messages: Outbox) {
        messages.sort();
        let state = &mut *self.0.lock();
        state.catch_up();
        let place = state.waiting.partition_point(|unit| unit.ticket < env.local.ticket.get());
        state.waiting[place].messages = Some(messages);
        while let Some(messages) = state.waiting.front_mut().and_then(|unit| unit.messages.take()) {
            state.waiting.pop_front();
            deliver_all(env, &messages);
        }
    }

    /// Hands in what the loop has published since it last did.
    #[inline]
    pub fn flush(&self, env: &Env) {
        if !env.local.outbox.borrow().is_empty() {
            self.hand_in(env);
        }
    }

    /// The same in the midst of a transaction, whose effects must stay together.
    pub fn flush_messages(&self, env: &Env) {
        let effects = env.local.outbox.borrow_mut().effects.take();
        self.flush(env);
        env.local.outbox.borrow_mut().effects = effects;
    }

    #[inline(never)]
    fn hand_in(&self, env: &Env) {
        let (state, ticket) = (&mut *self.0.lock(), env.local.ticket.get());
        let outbox = &mut *env.local.outbox.borrow_mut();
        state.catch_up();
        if state.is_out_up_to(ticket) {
            deliver_all(env, outbox);
            return outbox.clear();
        }
        let place = state.waiting.partition_point(|unit| unit.ticket <= ticket);
        state.waiting.insert(place, Unit { ticket, messages: Some(outbox.take()) });
    }

    /// Publishes a message, and returns to how many subscribers. One that is part of something larger stays in the
    /// outbox, so that it goes out together with the rest.
    pub fn publish(&self, env: &Env, message: Message, is_alone: bool) -> usize {
        if is_alone && env.local.outbox.borrow().is_empty() {
            let mut state = self.0.lock();
            state.catch_up();
            if state.waiting.is_empty() {
                return deliver(env, message);
            }
        }
        let audience = env.services.pubsub.audience(message.topic, message.channel);
        if audience > 0 {
            env.local.outbox.borrow_mut().add(message.topic, &[message.channel], message.text);
        }
        audience
    }
}
