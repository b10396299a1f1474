//! EVAL and SCRIPT, and as much of FUNCTION as a server without functions has.

use script::{Digest, Retention};

use super::prelude::*;
use crate::call::Call;
use crate::reach::Reach;
use crate::scripts::{self, Naming};
use crate::server::Server;

declare! { Scripting:
    /// Runs a Lua script.
    "eval" -3 [NOSCRIPT MAY_WRITE] [READ_UPDATE.counted(2, 1)] => Session(eval), reach: Some(reach_of_eval),
        only_reads: Some(|server, call| declares_no_writes(server, call, Naming::Source));
    /// Runs a Lua script that does not write.
    "eval_ro" -3 [NOSCRIPT READONLY] [READ.counted(2, 1)] => Session(eval), reach: Some(reach_of_eval);
    /// Runs a cached script by its SHA-1.
    "evalsha" -3 [NOSCRIPT MAY_WRITE] [READ_UPDATE.counted(2, 1)] => Session(evalsha), reach: Some(reach_of_evalsha),
        only_reads: Some(|server, call| declares_no_writes(server, call, Naming::Digest));
    /// Runs a cached script that does not write.
    "evalsha_ro" -3 [NOSCRIPT READONLY] [READ.counted(2, 1)] => Session(evalsha), reach: Some(reach_of_evalsha);

    /// Commands for the script cache.
    "script" -2 [] [] => Data(container);
    /// Compiles a script, keeps it and returns its SHA-1.
    "script|load" 3 [NOSCRIPT] [] => Session(load);
    /// Tells which scripts are cached.
    "script|exists" -3 [NOSCRIPT] [] => Data(exists);
    /// Empties the script cache.
    "script|flush" -2 [NOSCRIPT] [] => Session(flush);
    /// Stops a script that runs long, unless it has written.
    "script|kill" 2 [NOSCRIPT ALLOW_BUSY] [] => Data(kill);
    /// Lists the subcommands.
    "script|help" 2 [LOADING] [] => Data(help);

    /// Commands for functions, of which there are never any.
    "function" -2 [] [] => Data(container);
    /// Returns an empty list.
    "function|list" -2 [NOSCRIPT] [] => Data(list_functions);
    /// Does nothing.
    "function|flush" -2 [NOSCRIPT WRITE] [] => Data(flush_functions);
    /// Fails: functions are not supported.
    "function|load" -3 [NOSCRIPT WRITE] [] => Data(no_functions);
    /// Lists the subcommands.
    "function|help" 2 [LOADING] [] => Data(help);
    /// Fails: functions are not supported.
    "fcall" -3 [NOSCRIPT] [READ_UPDATE.counted(2, 1)] => Data(no_functions);
    /// Fails: functions are not supported.
    "fcall_ro" -3 [NOSCRIPT READONLY] [READ.counted(2, 1)] => Data(no_functions);
}

fn eval(cx: &mut Context, session: &mut Session, args: Args) -> Result<()> {
    evaluate(cx, session, args, Naming::Source)
}

fn evalsha(cx: &mut Context, session: &mut Session, args: Args) -> Result<()> {
    evaluate(cx, session, args, Naming::Digest)
}

fn evaluate(cx: &mut Context, session: &mut Session, mut args: Args, naming: Naming) -> Result<()> {
    let name = args.bytes()?;
    let key_count = usize::try_from(args.integer()?).map_err(|_| Error::Message("Number of keys can't be negative"))?;
    if key_count > args.len() {
        return Err(Error::Message("Number of keys can't be greater than number of args"));
    }
    let script = cx.server.scripts.find(naming, name)?;
    if !cx.server.scripts.cache.touch(&script) {
        scripts::admit(cx, session, &script, Retention::Evaluated)?;
    }
    scripts::run(cx, session, &script, args, key_count)
}

fn reach_of_eval(reach: &mut Reach, _: &Session, call: Call) {
    reach_of_script(reach, call, Naming::Source);
}

fn reach_of_evalsha(reach: &mut Reach, _: &Session, call: Call) {
    reach_of_script(reach, call, Naming::Digest);
}

/// A script that is not found now may have been loaded by the time that the call runs.
fn reach_of_script(reach: &mut Reach, call: Call, naming: Naming) {
    let script = reach.server.scripts.find(naming, call.words.get(1).unwrap_or_default());
    if !script.is_ok_and(|script| script.is_confined) {
        reach.add_everything();
    }
}

fn declares_no_writes(server: &Server, call: Call, naming: Naming) -> bool {
    let script = server.scripts.find(naming, call.words.get(1).unwrap_or_default());
    script.is_ok_and(|script| script.flags.as_ref().is_some_and(|flags| flags.no_writes))
}

fn load(cx: &mut Context, session: &mut Session, mut args: Args) -> Result<()> {
    let script = cx.server.scripts.find(Naming::Source, args.bytes()?)?;
    scripts::admit(cx, session, &script, Retention::Loaded)?;
    cx.reply.bulk(script.digest.as_bytes());
    Ok(())
}

fn exists(cx: &mut Context, args: Args) -> Result<()> {
    let cache = &cx.server.scripts.cache;
    cx.reply.array(args.len());
    args.for_each(|text| cx.reply.flag(Digest::from_text(text).is_some_and(|digest| cache.get(&digest).is_some())));
    Ok(())
}

fn is_flush_mode(mut args: Args) -> bool {
    args.is_empty() || ((args.accept("SYNC") || args.accept("ASYNC")) && args.is_empty())
}

fn flush(cx: &mut Context, session: &mut Session, args: Args) -> Result<()> {
    if !is_flush_mode(args) {
        return Err(Error::Message("SCRIPT FLUSH only support SYNC|ASYNC option"));
    }
    cx.server.scripts.flush(session.client.home.id);
    cx.reply.ok();
    Ok(())
}

fn kill(cx: &mut Context, _: Args) -> Result<()> {
    cx.server.scripts.supervisor.kill()?;
    cx.reply.ok();
    Ok(())
}

fn list_functions(cx: &mut Context, _: Args) -> Result<()> {
    cx.reply.array(0);
    Ok(())
}

fn flush_functions(cx: &mut Context, args: Args) -> Result<()> {
    if !is_flush_mode(args) {
        return Err(Error::Message("FUNCTION FLUSH only supports SYNC|ASYNC option"));
    }
    cx.reply.ok();
    Ok(())
}

fn no_functions(_: &mut Context, _: Args) -> Result<()> {
    Err(Error::Message("ebbcache does not support functions; use EVAL or EVALSHA"))
}
