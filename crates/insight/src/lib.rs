//! What a cache can tell its owner: what other sizes would bring, why it misses, who fills it and which keys are hot.
//!
//! Each shard has a [`Probe`], which picks two samples from its traffic: every access to a few keys, chosen by hash,
//! and a few accesses to any key, chosen by chance. It hands them in to the one [`Insight`], which thins both samples
//! out as far as it must to stay within its share of the memory and of the CPU.
//!
//! Nothing here knows of sockets, threads or clocks. Time and random seeds are passed in.

mod allowance;
mod causes;
mod census;
mod curve;
mod event;
mod insight;
mod key_sizes;
mod prefixes;
mod probe;
mod ranking;

pub use causes::{Cause, MissTally};
pub use census::Census;
pub use curve::{Conditions, Point, SCALES, TooLittle};
pub use event::{Contents, Subject};
pub use insight::{HotKey, Insight};
pub use key_sizes::{KeySizes, SizeCounts};
pub use prefixes::{Figures, Prefixes};
pub use probe::Probe;
pub use ranking::Ranking;
