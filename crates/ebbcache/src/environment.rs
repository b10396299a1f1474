//! Derives the settings that the user has left open from what the process really has.

use std::path::Path;

use parking_lot::Mutex;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use settings::{Named, SavePoint, Settings};

use crate::{cgroup, metrics, snapshots, standbys, tls};

/// What a derived `maxmemory` leaves of the container's limit: a share for connections and sockets, and a fixed part
/// for the program's code. `tests/pressure` measures how much of it is used.
const HEADROOM_PERCENT: usize = 20;
const FIXED_HEADROOM: usize = 16 << 20;
/// The kernel charges the container about 4 KiB for an idle connection. This keeps that to a sixteenth of the limit.
const MEMORY_PER_CLIENT: usize = 64 << 10;
/// Fewer shards are started than would each have less memory than this.
const MEMORY_PER_SHARD: usize = 8 << 20;
/// An empty server takes about half of this.
const LEAST_USEFUL_MEMORY: usize = 4 << 20;
/// Descriptors that are not clients': a few for each loop, and a few for listeners and files.
const DESCRIPTORS_PER_SHARD: usize = 8;
const SPARE_DESCRIPTORS: usize = 32;
/// Redis's, in seconds and changes.
const DEFAULT_SCHEDULE: [(u64, u64); 3] = [(3600, 1), (300, 100), (60, 10_000)];

pub struct Environment {
    cgroup_limit: Mutex<Option<usize>>,
    /// What the smallest standby can hold.
    ceiling: Mutex<Option<usize>>,
    shards: usize,
    /// How many clients the limit on open files leaves room for.
    descriptors: usize,
    /// The server began by deriving `maxmemory`. Setting that later makes no room for more clients.
    began_without_maxmemory: bool,
    /// A snapshot that is never written again would bring back the same old data at every start.
    began_with_snapshot: bool,
    /// What the log has been told.
    last_report: Mutex<Vec<(log::Level, String)>>,
}

impl Environment {
    /// Also raises the limit on open files as far as allowed.
    pub fn discover(settings: &Settings) -> Self {
        let limit = cgroup::memory_limit(Path::new("/")).ok().flatten();
        // The standard library follows both the cpuset and the quota of cgroup v1 and v2.
        let cpus = std::thread::available_parallelism().map_or(1, usize::from);
        let shards = match settings.shards {
            0 => cpus.min(limit.unwrap_or(usize::MAX) / MEMORY_PER_SHARD).clamp(1, 1024),
            given => given,
        };
        let Rlimit { maximum, .. } = getrlimit(Resource::Nofile);
        let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
        let open_files = getrlimit(Resource::Nofile).current.map_or(usize::MAX, |limit| limit as usize);
        let reserved = SPARE_DESCRIPTORS
            + DESCRIPTORS_PER_SHARD * shards
            + metrics::descriptors(settings)
            + standbys::descriptors(settings);
        Self {
            cgroup_limit: Mutex::new(limit),
            ceiling: Mutex::default(),
            shards,
            descriptors: open_files.saturating_sub(reserved + tls::descriptors(shards)).max(1),
            began_without_maxmemory: settings.maxmemory == 0,
            began_with_snapshot: snapshots::path(settings).exists(),
            last_report: Mutex::default(),
        }
    }

    /// Looks at the cgroup again, and returns whether its limit has changed.
    pub fn refresh(&self) -> bool {
        let limit = cgroup::memory_limit(Path::new("/"));
        limit.is_ok_and(|limit| std::mem::replace(&mut *self.cgroup_limit.lock(), limit) != limit)
    }

    /// Returns whether it has changed.
    pub fn set_ceiling(&self, ceiling: Option<usize>) -> bool {
        std::mem::replace(&mut *self.ceiling.lock(), ceiling) != ceiling
    }

    /// Derives afresh all that was not given, and logs what is new about it.
    pub fn fit(&self, settings: &mut Settings) {
        settings.forget_derived();
        settings.shards = self.shards;
        if settings.cluster_enabled {
            settings.databases = 1;
        }
        let limit = *self.cgroup_limit.lock();
        let mut report = fit_memory(settings, limit);
        if let Some(ceiling) = self.ceiling.lock().filter(|&ceiling| !(1..=ceiling).contains(&settings.maxmemory)) {
            settings.maxmemory = ceiling;
            report.push((log::Level::Info, format!("maxmemory is lowered to {}, to fit a standby", shown(ceiling))));
        }
        crate::allocator::fit(settings);
        let mut lower_maxclients = |settings: &mut Settings, most: usize, level, why: &str| {
            if most < settings.maxclients {
                settings.maxclients = most;
                report.push((level, format!("maxclients is lowered to {most}, to fit {why}")));
            }
        };
        if let Some(limit) = limit.filter(|_| self.began_without_maxmemory && !settings.is_given("maxclients")) {
            lower_maxclients(settings, (limit / MEMORY_PER_CLIENT).max(1), log::Level::Info, "the cgroup's limit");
        }
        lower_maxclients(settings, self.descriptors, log::Level::Warn, "the limit on open files");
        if self.began_with_snapshot && !settings.is_given("save") {
            settings.save = DEFAULT_SCHEDULE.map(|(seconds, changes)| SavePoint { seconds, changes }).into();
            report.push((log::Level::Info, "There is a snapshot and no `save`, so Redis's schedule applies".into()));
        }

        let mut last_report = self.last_report.lock();
        report.iter().filter(|line| !last_report.contains(line)).for_each(|(level, text)| log::log!(*level, "{text}"));
        *last_report = report;
    }
}

/// Returns what to say of it.
fn fit_memory(settings: &mut Settings, limit: Option<usize>) -> Vec<(log::Level, String)> {
    let (given, machine) = (settings.maxmemory, machine_memory());
    let summary = match limit {
        // The kernel would end the process before it got there.
        _ if given > 0 && limit.is_none_or(|limit| given <= limit) => shown(given),
        None => "unlimited".into(),
        Some(limit) => {
            settings.maxmemory = maxmemory_within(limit.min(machine));
            format!("{}, derived from the cgroup's limit of {}", shown(settings.maxmemory), shown(limit))
        }
    };
    let warning = match limit {
        _ if (1..LEAST_USEFUL_MEMORY).contains(&given) => {
            Some("leaves almost no room for data; a number without a unit such as mb is bytes".into())
        }
        _ if given > machine => Some(format!("is more than the machine's memory of {}", shown(machine))),
        Some(limit) if given > limit => Some(format!("is more than the cgroup's limit of {}", shown(limit))),
        Some(limit) if given > maxmemory_within(limit) => {
            Some(format!("leaves little headroom under the cgroup's limit of {}", shown(limit)))
        }
        _ => None,
    };
    let policy = settings.maxmemory_policy.name();
    let mut report = vec![(log::Level::Info, format!("maxmemory is {summary}; maxmemory-policy is {policy}"))];
    report.extend(warning.map(|warning| (log::Level::Warn, format!("A maxmemory of {} {warning}", shown(given)))));
    report
}

fn maxmemory_within(limit: usize) -> usize {
    limit - (limit / 100 * HEADROOM_PERCENT + FIXED_HEADROOM).min(limit / 2)
}

/// In bytes.
pub fn machine_memory() -> usize {
    let machine = rustix::system::sysinfo();
    machine.totalram as usize * machine.mem_unit as usize
}

fn shown(bytes: usize) -> String {
    if bytes < 1 << 20 { format!("{bytes} bytes") } else { format!("{:.1} MiB", bytes as f64 / f64::from(1 << 20)) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn derives_only_what_was_not_given() {
        let fitted = |given: &str, mebibytes: usize| {
            let mut settings = Settings::parse(given.as_bytes(), "test").unwrap();
            let cgroup_limit = Mutex::new(Some(mebibytes << 20));
            Environment { cgroup_limit, descriptors: 20_000, ..Environment::discover(&settings) }.fit(&mut settings);
            (settings.maxmemory >> 20, settings.maxclients)
        };
        assert_eq!(fitted("", 32), (16, 512));
        assert_eq!(fitted("", 64), (35, 1024));
        assert_eq!(fitted("", 1024), (803, 10_000));
        assert_eq!(fitted("maxclients 10000", 64), (35, 10_000));
        assert_eq!(fitted("maxclients 30000", 64), (35, 20_000));
        assert_eq!(fitted("maxmemory 10mb", 64), (10, 10_000));
        assert_eq!(fitted("maxmemory 400mb", 64), (35, 10_000));
    }
}
