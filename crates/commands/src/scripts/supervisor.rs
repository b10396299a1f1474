//! Scripts that run long: the BUSY condition, and SCRIPT KILL. A short script is never known here.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU8};
use std::time::Duration;

use parking_lot::Mutex;

use crate::server::Server;
use services::Conditions;
use services::error::{Error, Result};
use services::{Env, Services};

/// After the first of these a script can be killed, even if others are not told yet that the server is busy.
const INTERVAL: Duration = Duration::from_millis(1);

// A script leaves the first state for good, by its first write or by being killed, whichever comes first.
const READING: u8 = 0;
const WRITING: u8 = 1;
const KILLED: u8 = 2;

struct LongRun {
    state: AtomicU8,
    is_overdue: AtomicBool,
}

impl LongRun {
    /// Returns whether it is now in that state.
    fn enter(&self, state: u8) -> bool {
        self.state.compare_exchange(READING, state, Relaxed, Relaxed).err().is_none_or(|present| present == state)
    }
}

/// Scripts on different shards run side by side, so there may be one long run on each loop.
#[derive(Default)]
pub struct Supervisor {
    runs: Mutex<Vec<Arc<LongRun>>>,
}

impl Supervisor {
    /// Kills every long run that has written nothing.
    pub fn kill(&self) -> Result<()> {
        let runs = self.runs.lock();
        if runs.is_empty() {
            return Err(Error::text("NOTBUSY No scripts in execution right now."));
        } else if runs.iter().filter(|run| run.enter(KILLED)).count() == 0 {
            return Err(Error::text(
                "UNKILLABLE Sorry the script already executed write commands against the dataset. You can either \
                 wait the script termination or kill the server in a hard way using the SHUTDOWN NOSAVE command.",
            ));
        }
        Ok(())
    }

    fn update(&self, services: &Services, change: impl FnOnce(&mut Vec<Arc<LongRun>>)) {
        let mut runs = self.runs.lock();
        change(&mut runs);
        services.set_condition(Conditions::BUSY, runs.iter().any(|run| run.is_overdue.load(Relaxed)));
    }
}

/// One script's side of it.
#[derive(Default)]
pub struct Progress {
    pub has_written: bool,
    /// The uptime of its first poll, which comes within microseconds of its start.
    since: Option<Duration>,
    /// How long it had run at the last full interval.
    last_look: Duration,
    long_run: Option<Arc<LongRun>>,
}

impl Progress {
    /// Returns false if it was killed first.
    #[inline]
    pub fn begin_write(&mut self) -> bool {
        self.has_written = self.has_written || self.long_run.as_ref().is_none_or(|run| run.enter(WRITING));
        self.has_written
    }

    /// Looks at the clock. Once the script is overdue, returns true every so often: its loop's clients need answers.
    pub fn is_turn_of_others(&mut self, server: &Server, env: &Env) -> bool {
        let (services, uptime) = (env.services, env.services.host.uptime());
        let elapsed = uptime - *self.since.get_or_insert(uptime);
        if elapsed < self.last_look + INTERVAL {
            return false;
        }
        self.last_look = elapsed;
        let run = self.long_run.get_or_insert_with(|| {
            let state = AtomicU8::new(if self.has_written { WRITING } else { READING });
            let run = Arc::new(LongRun { state, is_overdue: AtomicBool::new(false) });
            server.scripts.supervisor.update(&server.services, |runs| runs.push(run.clone()));
            run
        });
        let is_overdue = (1..=elapsed.as_millis() as u64).contains(&env.settings.busy_reply_threshold)
            || (is_stopping(services) && elapsed.as_secs() >= env.settings.shutdown_timeout);
        if is_overdue && !run.is_overdue.load(Relaxed) {
            server.scripts.supervisor.update(&server.services, |_| run.is_overdue.store(true, Relaxed));
            log::warn!("A script has run for {} ms. Other clients get BUSY until it ends", elapsed.as_millis());
        }
        is_overdue
    }

    /// The server does not wait for an overdue script before it stops.
    pub fn must_stop(&self, services: &Services) -> bool {
        let is_over = |run: &Arc<LongRun>| {
            run.state.load(Relaxed) == KILLED || (run.is_overdue.load(Relaxed) && is_stopping(services))
        };
        self.long_run.as_ref().is_some_and(is_over)
    }

    #[inline]
    pub fn finish(self, server: &Server) {
        if let Some(run) = self.long_run {
            server.scripts.supervisor.update(&server.services, |runs| runs.retain(|other| !Arc::ptr_eq(other, &run)));
        }
    }
}

fn is_stopping(services: &Services) -> bool {
    services.conditions().contains(Conditions::STOPPING)
}
