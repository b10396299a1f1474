//! Which core each shard's thread is pinned to.

use std::process::Command;

use core_affinity::CoreId;
use rustix::process::{DumpableBehavior, set_dumpable_behavior};
use rustix::thread::{sched_getaffinity, sched_setaffinity};
use settings::{PinShards, Settings};

/// The argument that has the program run [`trial`].
pub const TRIAL: &str = "try-pinning";

/// The core for each shard, or none. Left to itself it pins only inside a cpuset that is exactly the server's size:
/// on cores that others use too, a pinned thread cannot move away from them.
pub fn cores(settings: &Settings) -> Vec<CoreId> {
    let cores = core_affinity::get_core_ids().unwrap_or_default();
    let online = std::fs::read_to_string("/proc/stat").unwrap_or_default().matches("\ncpu").count();
    let is_wanted = match settings.pin_shards {
        PinShards::Yes => true,
        PinShards::Auto => cores.len() == settings.shards && cores.len() < online,
        PinShards::No => false,
    };
    if is_wanted && is_allowed() { cores } else { Vec::new() }
}

/// systemd's filters answer `sched_setaffinity` by killing the process, and no filter can be asked. So a child tries it.
fn is_allowed() -> bool {
    let is_allowed = Command::new("/proc/self/exe").arg(TRIAL).status().is_ok_and(|status| status.success());
    if !is_allowed {
        log::info!("The shards are not pinned to cores, because sched_setaffinity is forbidden here");
    }
    is_allowed
}

pub fn trial() -> ! {
    // Being killed must leave no core file.
    let _ = set_dumpable_behavior(DumpableBehavior::NotDumpable);
    let outcome = sched_getaffinity(None).and_then(|cores| sched_setaffinity(None, &cores));
    std::process::exit(outcome.is_err().into())
}
