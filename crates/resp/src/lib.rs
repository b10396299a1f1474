//! The wire protocol: a resumable parser for untrusted requests, and the one writer of RESP2 and RESP3 replies.

pub mod number;
mod parser;
mod reply;
mod reservation;
pub mod words;

pub use parser::{Limits, Parsed, Parser, ProtocolError, Remainder, Span};
pub use reply::{Mark, Protocol, Reply};
pub use reservation::{Meter, Reservation, Urgency};
