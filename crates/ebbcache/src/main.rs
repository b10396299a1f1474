//! The server: shard loops, sockets, signals and container limits around the engine.

mod acceptor;
mod allocator;
mod cgroup;
mod cluster;
mod daemon;
mod dialer;
mod environment;
mod listeners;
mod locale;
mod logging;
mod metrics;
mod pinning;
mod polling;
mod process;
mod replica;
mod server;
mod signals;
mod snapshots;
mod socket;
mod socket_memory;
mod standbys;
mod systemd;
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
    match Invocation::from_args(std::env::args_os().skip(1)) {
        Invocation::Help => {
            print!("Usage: ebbcache [FILE] [--directive value ...]\n{}{}", tools::HELP, settings::help())
        }
        Invocation::Version => {
            println!("ebbcache {} (compatible with Redis {})", engine::VERSION, engine::REDIS_VERSION)
        }
        Invocation::Serve(settings) => server::run(*settings).inspect_err(logging::last_words)?,
        Invocation::Refuse(error, settings) => {
            // The mistake matters more than a log that cannot be written.
            let _ = logging::start(&settings);
            return Err(anyhow::Error::from(error)).inspect_err(logging::last_words);
        }
    }
    Ok(())
}
