//! CLIENT PAUSE. A command that it holds stays in its connection's input, and is parsed again afterwards.

use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;

use super::Client;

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

impl Pause {
    /// A pause under way can only become stricter and longer.
    pub fn begin(&self, held: Held, until: Duration, announce: impl FnOnce()) {
        let mut state = self.0.lock();
        state.held = Some(state.held.map_or((held, until), |earlier| (held.max(earlier.0), until.max(earlier.1))));
        announce();
    }

    /// Ends the pause if it is over at `uptime`, or else returns when it will be.
    pub fn end_by(&self, uptime: Duration, announce: impl FnOnce()) -> Option<Duration> {
        let mut state = self.0.lock();
        let (_, until) = state.held?;
        if until > uptime {
            return Some(until);
        }
        announce();
        let waiting = std::mem::take(&mut *state).waiting;
        waiting.iter().filter_map(Weak::upgrade).for_each(|client| client.resume(|_| {}));
        None
    }

    /// Returns whether the client's next command has to wait. If so, it is resumed when the pause ends.
    pub fn hold(&self, client: &Arc<Client>, may_write: bool) -> bool {
        let mut state = self.0.lock();
        let must_wait = state.held.is_some_and(|(held, _)| may_write || held == Held::Everything);
        if must_wait {
            if state.waiting.len() == state.waiting.capacity() {
                state.waiting.retain(|client| client.strong_count() > 0);
            }
            state.waiting.push(Arc::downgrade(client));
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
