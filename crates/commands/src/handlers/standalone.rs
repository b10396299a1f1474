//! What a server without a cluster, an append-only file or modules answers to the commands about them.

use super::collection::MUST_BE_POSITIVE;
use super::prelude::*;
use keyspace::Timeout;
use services::VERSION;

declare! { Server:
    /// Returns at once that no append-only file has the writes.
    "waitaof" 4 [BLOCKING] [] => Data(waitaof), subject: Some(Categories::CONNECTION);
    /// Commands for modules, of which there are never any.
    "module" -2 [] [] => Data(container);
    /// Returns an empty list.
    "module|list" 2 [ADMIN NOSCRIPT] [] => Data(list_modules);
    /// Lists the subcommands.
    "module|help" 2 [LOADING BRIEF] [] => Data(help);
    /// Returns the server's version.
    "lolwut" -1 [READONLY FAST] [] => Data(lolwut);
}

fn waitaof(cx: &mut Context, mut args: Args) -> Result<()> {
    let local = args.integer_in(0..=1)?;
    args.at_least(0, MUST_BE_POSITIVE)?;
    Timeout::from_millis(args.bytes()?, cx.now())?;
    if local > 0 {
        return Err(Error::Message("WAITAOF cannot be used when numlocal is set but appendonly is disabled."));
    }
    cx.reply.array(2);
    cx.reply.integer(0);
    cx.reply.integer(0);
    Ok(())
}

fn list_modules(cx: &mut Context, _: Args) -> Result<()> {
    cx.reply.array(0);
    Ok(())
}

fn lolwut(cx: &mut Context, _: Args) -> Result<()> {
    cx.reply.text(format!("ebbcache ver. {VERSION}, for clients of Redis ver. {}\n", services::REDIS_VERSION));
    Ok(())
}
