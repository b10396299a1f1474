//! CLIENT PAUSE. A command that it holds stays in its connection's input, and is parsed again afterwards.

use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;

use super::Client;
use crate::Engine;
use crate::call::Call;
use crate::engine::Conditions;
use crate::session::{Session, Suspension};
use crate::table::Flags;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Held {
    Writes,
    Everything,
}

#[derive(Default)]
struct State {
    /// With the uptime at which it ends.
    held: Option<(Held, Duration)>,
    waiting: Vec<Weak<Client>>,
}

#[derive(Default)]
pub struct Pause(Mutex<State>);

impl Call<'_> {
    pub fn waits_as_a_write(self, engine: &Engine) -> bool {
        self.command.is(Flags::WRITE | Flags::MAY_WRITE | Flags::PAUSES)
            && !self.command.only_reads.is_some_and(|only_reads| only_reads(engine, self))
    }
}

impl Pause {
    /// A pause under way can only become stricter and longer.
    pub fn begin(&self, engine: &Engine, held: Held, until: Duration) {
        let mut state = self.0.lock();
        state.held = Some(state.held.map_or((held, until), |earlier| (held.max(earlier.0), until.max(earlier.1))));
        engine.order.between_batches(|| engine.set_condition(Conditions::PAUSED, true));
    }

    /// Ends the pause if it is over at `uptime`, or else returns when it will be.
    pub fn end_by(&self, engine: &Engine, uptime: Duration) -> Option<Duration> {
        let mut state = self.0.lock();
        let (_, until) = state.held?;
        if until > uptime {
            return Some(until);
        }
        engine.set_condition(Conditions::PAUSED, false);
        let waiting = std::mem::take(&mut *state).waiting;
        waiting.iter().filter_map(Weak::upgrade).for_each(|client| client.resume(engine, |_| {}));
        engine.ring_all();
        None
    }

    /// Suspends the session if its next command has to wait, and returns whether it did.
    pub fn hold(&self, session: &mut Session, may_write: bool) -> bool {
        let mut state = self.0.lock();
        let must_wait = state.held.is_some_and(|(held, _)| may_write || held == Held::Everything);
        if must_wait {
            if state.waiting.len() == state.waiting.capacity() {
                state.waiting.retain(|client| client.strong_count() > 0);
            }
            state.waiting.push(Arc::downgrade(&session.client));
            session.suspension = Some(Suspension::default());
        }
        must_wait
    }

    pub fn held(&self) -> Option<(Held, Duration)> {
        self.0.lock().held
    }

    pub fn waiting(&self) -> usize {
        self.0.lock().waiting.iter().filter(|client| client.strong_count() > 0).count()
    }
}
