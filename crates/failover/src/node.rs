//! One copy of a cache, in whichever role the record gives it.

use std::time::Duration;

use crate::primary::Primary;
use crate::standby::Standby;
use crate::store::Store;
use crate::{Envelope, Facts, Member, Message, Orders, Record, Reply, Request};

/// What a process does if there has never been a record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    /// It has the cache's data, if any copy has, and becomes the primary at once.
    Founder,
    /// It gives the founder time.
    Joiner,
}

/// What both roles work with.
pub(crate) struct Context {
    pub me: Member,
    pub origin: Origin,
    pub now: Duration,
    pub facts: Facts,
    pub store: Store,
    pub is_leaving: bool,
    pub outbox: Vec<Envelope>,
}

impl Context {
    pub fn send(&mut self, to: &Member, message: Message) {
        self.outbox.push(Envelope::new(to, message));
    }
}

enum Role {
    Primary(Primary),
    Standby(Standby),
}

/// Times are those of one monotonic clock. Call [`Self::advance`] before each input and after it, and at least as often
/// as [`Self::tick`] says. Then carry out the orders, and only then send the messages and the request.
pub struct Node {
    cx: Context,
    role: Role,
}

impl Node {
    pub fn new(me: Member, origin: Origin, now: Duration) -> Self {
        let (facts, outbox) = Default::default();
        let cx = Context { me, origin, now, facts, store: Store::new(), is_leaving: false, outbox };
        Self { cx, role: Role::Standby(Standby::new(now, None)) }
    }

    pub fn advance(&mut self, now: Duration, facts: Facts) {
        let away = now - self.cx.now;
        (self.cx.now, self.cx.facts) = (now, facts);
        match &mut self.role {
            Role::Primary(primary) => primary.advance(&mut self.cx),
            Role::Standby(standby) => standby.advance(&mut self.cx, away),
        }
    }

    pub fn receive(&mut self, envelope: Envelope) {
        if envelope.to != self.cx.me.run {
            return;
        }
        if let Message::Beat(beat) = &envelope.message {
            self.cx.store.hear(self.cx.now, &beat.stored);
            self.take_role();
        }
        match (&mut self.role, envelope.message) {
            (Role::Primary(primary), Message::Report(report)) => primary.receive(&mut self.cx, report),
            (Role::Primary(_), _) => {}
            (Role::Standby(standby), message) => standby.receive(&mut self.cx, message),
        }
    }

    /// Each request must get exactly one.
    pub fn receive_reply(&mut self, reply: Reply) {
        self.cx.store.receive(self.cx.now, reply);
        self.take_role();
    }

    fn take_role(&mut self) {
        let is_named = self.record().is_some_and(|record| record.primary == self.cx.me);
        match &self.role {
            Role::Standby(standby) if is_named => self.role = Role::Primary(Primary::new(&self.cx, standby.bequest())),
            Role::Primary(primary) if !is_named => {
                self.role = Role::Standby(Standby::new(self.cx.now, primary.history(&self.cx)));
            }
            _ => {}
        }
    }

    /// Begins to make this copy needless.
    pub fn leave(&mut self) {
        // Writes are held for a handover only if the store has just shown that it works.
        if !std::mem::replace(&mut self.cx.is_leaving, true) {
            self.cx.store.doubt();
        }
    }

    /// Its time is up: a primary that still has nobody to hand over to stops, and says so in the record.
    pub fn give_up(&mut self) {
        if let Role::Primary(primary) = &mut self.role {
            primary.release();
        }
    }

    pub fn orders(&self) -> Orders {
        match &self.role {
            Role::Primary(primary) => primary.orders(&self.cx),
            Role::Standby(standby) => standby.orders(&self.cx),
        }
    }

    pub fn take_messages(&mut self) -> Vec<Envelope> {
        std::mem::take(&mut self.cx.outbox)
    }

    pub fn take_request(&mut self) -> Option<Request> {
        self.cx.store.take_request()
    }

    pub fn record(&self) -> Option<&Record> {
        self.cx.store.record()
    }

    /// How soon it needs to be advanced again.
    pub fn tick(&self) -> Duration {
        let is_settled = match &self.role {
            Role::Primary(primary) => primary.is_settled(&self.cx),
            Role::Standby(_) => true,
        };
        Duration::from_millis(if is_settled { 25 } else { 2 })
    }
}
