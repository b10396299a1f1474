//! The server: shard loops, sockets, signals and container limits around the engine.

mod allocator;
mod container;
mod listeners;
mod logging;
mod metrics;
mod process;
mod server;
mod snapshots;
mod socket;
mod tls;
mod tools;

use std::process::ExitCode;

use settings::Invocation;

fn main() -> ExitCode {
    match run() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("ebbcache: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn run() -> anyhow::Result<()> {
    if let Some(outcome) = tools::run(std::env::args_os().skip(1)) {
        return outcome;
    }
    match Invocation::from_args(std::env::args_os().skip(1))? {
        Invocation::Help => {
            print!("Usage: ebbcache [FILE] [--directive value ...]\n{}{}", tools::HELP, settings::help())
        }
        Invocation::Version => {
            println!("ebbcache {} (compatible with Redis {})", engine::VERSION, engine::REDIS_VERSION)
        }
        Invocation::Serve(settings) => server::run(*settings)?,
    }
    Ok(())
}
