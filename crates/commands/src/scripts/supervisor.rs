//! Scripts that run long: the BUSY condition, SCRIPT KILL and FUNCTION KILL. A short script is never known here.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU8};
use std::time::Duration;

use parking_lot::Mutex;

use crate::server::Server;
use services::Conditions;
use services::error::{Error, Result};
use services::words::Words;
use services::{Env, Services};

/// After the first of these a script can be killed, even if others are not told yet that the server is busy.
const INTERVAL: Duration = Duration::from_millis(1);

// A script leaves the first state for good, by its first write or by being killed, whichever comes first.
const READING: u8 = 0;
const WRITING: u8 = 1;
const KILLED: u8 = 2;

/// FUNCTION STATS shows no more of a command than this.
const MOST_BYTES_SHOWN: usize = 64 << 10;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Script,
    Function,
}

impl Kind {
    /// It names the command that would help.
    fn busy(self) -> Error {
        if self == Self::Script { Error::Busy } else { Error::BusyWithFunction }
    }
}

/// A call of a function.
#[derive(Clone, Copy)]
pub struct Request<'a> {
    pub command: &'static str,
    pub name: &'a str,
    pub words: Words<'a>,
}

pub struct RunningFunction {
    pub name: String,
    pub command: Vec<Vec<u8>>,
    /// An uptime.
    pub since: Duration,
}

impl RunningFunction {
    fn new(Request { command, name, words }: Request, since: Duration) -> Arc<Self> {
        let mut bytes = 0;
        let shown = words.iter().take_while(|word| {
            bytes += size_of::<Vec<u8>>() + word.len();
            bytes <= MOST_BYTES_SHOWN
        });
        let command = [command.as_bytes()].into_iter().chain(shown).map(<[u8]>::to_vec).collect();
        Arc::new(Self { name: name.into(), command, since })
    }
}

struct LongRun {
    function: Option<Arc<RunningFunction>>,
    state: AtomicU8,
    is_overdue: AtomicBool,
}

impl LongRun {
    fn kind(&self) -> Kind {
        if self.function.is_some() { Kind::Function } else { Kind::Script }
    }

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
    /// Kills every long run of that kind that has written nothing.
    pub fn kill(&self, kind: Kind) -> Result<()> {
        let runs = self.runs.lock();
        if runs.iter().filter(|run| run.kind() == kind && run.enter(KILLED)).count() > 0 {
            return Ok(());
        }
        Err(match runs.iter().find(|run| run.state.load(Relaxed) != WRITING) {
            Some(other) => other.kind().busy(),
            None if runs.is_empty() => Error::text("NOTBUSY No scripts in execution right now."),
            None => Error::text(
                "UNKILLABLE Sorry the script already executed write commands against the dataset. You can either \
                 wait the script termination or kill the server in a hard way using the SHUTDOWN NOSAVE command.",
            ),
        })
    }

    /// What other clients are told while one is overdue.
    pub fn busy(&self) -> Error {
        self.runs.lock().iter().find(|run| run.is_overdue.load(Relaxed)).map_or(Error::Busy, |run| run.kind().busy())
    }

    /// The one that has run longest. If there is none but an overdue script, the answer is BUSY.
    pub fn running_function(&self) -> Result<Option<Arc<RunningFunction>>> {
        let runs = self.runs.lock();
        match runs.iter().find_map(|run| run.function.clone()) {
            None if runs.iter().any(|run| run.is_overdue.load(Relaxed)) => Err(Error::Busy),
            function => Ok(function),
        }
    }

    fn update(&self, services: &Services, change: impl FnOnce(&mut Vec<Arc<LongRun>>)) {
        let mut runs = self.runs.lock();
        change(&mut runs);
        services.set_condition(Conditions::BUSY, runs.iter().any(|run| run.is_overdue.load(Relaxed)));
    }
}

/// One script's side of it.
#[derive(Default)]
pub struct Progress<'a> {
    request: Option<Request<'a>>,
    pub has_written: bool,
    /// The uptime of its first poll, which comes within microseconds of its start.
    since: Option<Duration>,
    /// How long it had run at the last full interval.
    last_look: Duration,
    long_run: Option<Arc<LongRun>>,
}

impl<'a> Progress<'a> {
    /// There is a request only for a function.
    #[inline]
    pub fn new(request: Option<Request<'a>>) -> Self {
        Self { request, ..Self::default() }
    }

    /// Returns false if it was killed first.
    #[inline]
    pub fn begin_write(&mut self) -> bool {
        self.has_written = self.has_written || self.long_run.as_ref().is_none_or(|run| run.enter(WRITING));
        self.has_written
    }

    /// Looks at the clock. Every so often it returns whether the script is overdue.
    pub fn look(&mut self, server: &Server, env: &Env) -> Option<bool> {
        let (services, uptime) = (env.services, env.services.host.uptime());
        let elapsed = uptime - *self.since.get_or_insert(uptime);
        if elapsed < self.last_look + INTERVAL {
            return None;
        }
        self.last_look = elapsed;
        let run = self.long_run.get_or_insert_with(|| {
            let state = AtomicU8::new(if self.has_written { WRITING } else { READING });
            let function = self.request.map(|request| RunningFunction::new(request, uptime - elapsed));
            let run = Arc::new(LongRun { function, state, is_overdue: AtomicBool::new(false) });
            server.scripts.supervisor.update(&server.services, |runs| runs.push(run.clone()));
            run
        });
        let is_overdue = (1..=elapsed.as_millis() as u64).contains(&env.settings.busy_reply_threshold)
            || (is_stopping(services) && elapsed.as_secs() >= env.settings.shutdown_timeout);
        if is_overdue && !run.is_overdue.load(Relaxed) {
            server.scripts.supervisor.update(&server.services, |_| run.is_overdue.store(true, Relaxed));
            log::warn!("A script has run for {} ms. Other clients get BUSY until it ends", elapsed.as_millis());
        }
        Some(is_overdue)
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
