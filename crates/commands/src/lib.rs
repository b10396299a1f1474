//! The command table, its handlers, scripts, and the one way to admit and run a call. It knows nothing of loops.

pub mod admission;
mod args;
mod call;
mod client_info;
mod context;
pub mod departure;
mod handlers;
pub mod outbound;
mod permissions;
mod reach;
pub mod replication;
pub mod report;
pub mod routing;
mod scripts;
mod server;
mod session;
mod table;
pub mod waking;

pub use args::Args;
pub use call::{Call, Calls};
pub use context::{Context, LongRunHook};
pub use handlers::decoder;
pub use reach::Reach;
pub use scripts::load_library;
pub use server::Server;
pub use session::{Replies, Session, Suspension, Transaction};
pub use table::{Command, Handler, Merge, TABLE, commands, specs};
