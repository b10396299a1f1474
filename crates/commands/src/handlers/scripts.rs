//! EVAL and SCRIPT.

use script::{Digest, Retention};

use super::prelude::*;
use crate::call::Call;
use crate::reach::Reach;
use crate::scripts::{self, Kind, Naming, Program};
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
    "script|load" 3 [NOSCRIPT GROWS STREAMED] [] => Session(load);
    /// Tells which scripts are cached.
    "script|exists" -3 [NOSCRIPT BRIEF] [] => Data(exists);
    /// Empties the script cache.
    "script|flush" -2 [NOSCRIPT STREAMED] [] => Session(flush);
    /// Stops a script that runs long, unless it has written.
    "script|kill" 2 [NOSCRIPT ALLOW_BUSY] [] => Data(kill);
    /// Lists the subcommands.
    "script|help" 2 [LOADING BRIEF] [] => Data(help);
}

fn eval(cx: &mut Context, session: &mut Session, args: Args) -> Result<()> {
    evaluate(cx, session, args, Naming::Source)
}

fn evalsha(cx: &mut Context, session: &mut Session, args: Args) -> Result<()> {
    evaluate(cx, session, args, Naming::Digest)
}

fn evaluate(cx: &mut Context, session: &mut Session, mut args: Args, naming: Naming) -> Result<()> {
    let name = args.bytes()?;
    let key_count = key_count(args.integer()?, &args)?;
    let script = cx.server.scripts.find(naming, name)?;
    if !cx.server.scripts.cache.touch(&script) {
        scripts::admit(cx, session, &script, Retention::Evaluated)?;
    }
    scripts::run(cx, session, Program::Script(&script), args, key_count)
}

pub fn key_count(announced: i64, words: &Args) -> Result<usize> {
    match usize::try_from(announced) {
        Ok(count) if count <= words.len() => Ok(count),
        Ok(_) => Err(Error::Message("Number of keys can't be greater than number of args")),
        Err(_) => Err(Error::Message("Number of keys can't be negative")),
    }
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

pub fn is_flush_mode(mut args: Args) -> bool {
    args.is_empty() || ((args.accept("SYNC") || args.accept("ASYNC")) && args.is_empty())
}

fn flush(cx: &mut Context, session: &mut Session, args: Args) -> Result<()> {
    if !is_flush_mode(args) {
        return Err(Error::Message("SCRIPT FLUSH only support SYNC|ASYNC option"));
    }
    cx.server.scripts.flush(session.client.home.id);
    cx.server.scripts.recount(&cx.services().budget);
    cx.reply.ok();
    Ok(())
}

fn kill(cx: &mut Context, _: Args) -> Result<()> {
    cx.server.scripts.supervisor.kill(Kind::Script)?;
    cx.reply.ok();
    Ok(())
}
