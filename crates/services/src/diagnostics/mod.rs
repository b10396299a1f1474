//! What is recorded about commands. Apart from rates it hangs on the timed path, which most quick calls never take.

mod histogram;
mod hot_keys;
mod latency;
mod monitors;
mod rates;
mod slowlog;

pub use histogram::{Distribution, Histogram};
pub use hot_keys::{HotKeySession, HotKeys, Readings};
pub use latency::{LatencyEvents, Spikes};
pub use monitors::Monitors;
pub use rates::{RateSamples, Rates};
pub use slowlog::SlowLog;
