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
    /// Writes are held too, for as long as a failover takes.
    is_handing_over: bool,
    waiting: Vec<Weak<Client>>,
}

impl State {
    /// Those that are still held come back.
    fn resume_all(&mut self) {
        self.waiting.drain(..).filter_map(|client| client.upgrade()).for_each(|client| client.resume(|_| {}));
    }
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
    /// `announce` is told whether anything is still held.
    pub fn end_by(&self, uptime: Duration, announce: impl FnOnce(bool)) -> Option<Duration> {
        let mut state = self.0.lock();
        let (_, until) = state.held?;
        if until > uptime {
            return Some(until);
        }
        state.held = None;
        announce(state.is_handing_over);
        state.resume_all();
        None
    }

    pub fn set_handover(&self, is_handing_over: bool, announce: impl FnOnce(bool)) {
        let mut state = self.0.lock();
        state.is_handing_over = is_handing_over;
        announce(is_handing_over || state.held.is_some());
        state.resume_all();
    }

    /// Returns whether the client's next command has to wait. If so, it is resumed when the pause ends.
    pub fn hold(&self, client: &Arc<Client>, may_write: bool) -> bool {
        let mut state = self.0.lock();
        let must_wait = (may_write && state.is_handing_over)
            || state.held.is_some_and(|(held, _)| may_write || held == Held::Everything);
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
