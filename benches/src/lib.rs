//! What the benchmarks share. `docs/benchmarks.md` describes the method.
//!
//! A benchmark is a function given to [`Bench::main`]. Most of its cases are [`Cell`]s: one kind of [`Traffic`] on one
//! [`Dataset`], sent by the load generator. The others start servers and measure them in their own way.

pub mod catalog;
mod cell;
mod chart;
mod dice;
mod harness;
pub mod load;
mod machine;
mod options;
mod report;
mod sample;
mod servers;
mod summary;
mod template;
mod tls;
mod workload;

pub use cell::{CPU, Cell, THROUGHPUT};
pub use dice::Dice;
pub use harness::{Bench, Pace};
pub use sample::{Metric, Outcome, Peers, Sample, percentile};
pub use servers::{Contender, Program, Running, Setup, Transport, Variant};
pub use workload::{Dataset, Popularity, Traffic};

pub const MB: usize = 1 << 20;
