//! What the program does besides serving. `ping` and `top` are clients of a running server.

mod link;
mod password;
mod top;

use std::ffi::OsString;

use link::{Link, Target};

use crate::{cluster, pinning};

pub const HELP: &str = "
Tools:
  ebbcache ping [OPTIONS]   Exits with 0 if the server answers PING, or else with 1
  ebbcache top [OPTIONS]    Shows a running server's traffic, memory and keys, live; q quits
  ebbcache create-password <secret> <key>   In a Kubernetes pod: creates that Secret, unless it exists
  ebbcache shrink-cluster <map> <caches>    Empties a cluster's other caches, or says why it cannot

The options:
  -h, --host <name>         [default: 127.0.0.1]
  -p, --port <number>       [default: 6379]
  -s, --socket <path>       A Unix socket, instead of host and port
  --user <name>             [default: default]
  -a, --pass <password>     Other users of the machine can see this
  --password-file <path>    Without either, the password is in EBBCACHE_PASSWORD or REDISCLI_AUTH
  --timeout <seconds>       For connecting and for each reply [default: 3]
  --cacert <path>           Use TLS, and trust these authorities
  --cert <path>, --key <path>   The client's certificate and key
  --sni <name>              The name in the server's certificate [default: the host]
";

/// Runs the tool that the first argument names, if it names one.
pub fn run(mut args: impl Iterator<Item = OsString>) -> Option<anyhow::Result<()>> {
    let tool: fn(Vec<OsString>) -> anyhow::Result<()> = match args.next()?.to_str()? {
        "ping" => |args| ping(&Target::from_args(args)?),
        "top" => |args| top::run(&Target::from_args(args)?),
        "create-password" => password::run,
        "shrink-cluster" => cluster::shrink::run,
        pinning::TRIAL => pinning::trial(),
        _ => return None,
    };
    let args: Vec<_> = args.collect();
    if args.iter().any(|arg| arg == "--help") {
        print!("{}", HELP.trim_start());
        return Some(Ok(()));
    }
    Some(tool(args))
}

fn ping(target: &Target) -> anyhow::Result<()> {
    let reply = Link::open(target)?.text(&["PING"])?;
    anyhow::ensure!(reply == "PONG", "the answer to PING was {reply:?}");
    println!("{reply}");
    Ok(())
}
