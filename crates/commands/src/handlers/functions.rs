//! FCALL and FUNCTION.

use rdb::Fault;
use resp::Reply;
use script::{Library, Policy};

use super::help::subcommand_syntax;
use super::prelude::*;
use super::scripts::{is_flush_mode, key_count};
use crate::call::Call;
use crate::reach::Reach;
use crate::scripts::{self, Kind, Program};

// A change of libraries holds every shard, so that it has one place among calls, and in a snapshot.
declare! { Scripting:
    /// Calls a function.
    "fcall" -3 [NOSCRIPT MAY_WRITE] [READ_UPDATE.counted(2, 1)] => Session(fcall), reach: Some(reach_of_fcall),
        only_reads: Some(|server, call| server.scripts.function(name_in(call)).is_some_and(|it| it.flags.no_writes));
    /// Calls a function that does not write.
    "fcall_ro" -3 [NOSCRIPT READONLY] [READ.counted(2, 1)] => Session(fcall), reach: Some(reach_of_fcall);

    /// Commands for libraries of functions.
    "function" -2 [] [] => Data(container);
    /// Adds or replaces a library, and returns its name.
    "function|load" -3 [NOSCRIPT WRITE DENYOOM ALL_SHARDS] [] => Data(load);
    /// Removes a library.
    "function|delete" 3 [NOSCRIPT WRITE ALL_SHARDS] [] => Data(delete);
    /// Removes all libraries.
    "function|flush" -2 [NOSCRIPT WRITE ALL_SHARDS] [] => Data(flush);
    /// Describes the libraries and their functions.
    "function|list" -2 [NOSCRIPT] [] => Data(list);
    /// Returns all libraries as one payload.
    "function|dump" 2 [NOSCRIPT] [] => Data(dump);
    /// Adds the libraries of a payload.
    "function|restore" -3 [NOSCRIPT WRITE DENYOOM ALL_SHARDS] [] => Data(restore);
    /// Tells which function runs long, and how many there are.
    "function|stats" 2 [NOSCRIPT ALLOW_BUSY BRIEF] [] => Data(stats);
    /// Stops a function that runs long, unless it has written.
    "function|kill" 2 [NOSCRIPT ALLOW_BUSY] [] => Data(kill);
    /// Lists the subcommands.
    "function|help" 2 [LOADING BRIEF] [] => Data(help);
}

const ENGINE: &str = "LUA";

fn name_in<'a>(call: Call<'a>) -> &'a [u8] {
    call.words.get(1).unwrap_or_default()
}

/// The answer holds only while a shard is held, since until then the function may be replaced.
fn reach_of_fcall(reach: &mut Reach, session: &Session, call: Call) {
    if !reach.server.scripts.function(name_in(call)).is_some_and(|function| function.is_confined) {
        reach.add_everything();
    } else if reach.shards.is_empty() {
        reach.shards.insert(session.client.home.id);
    }
}

fn fcall(cx: &mut Context, session: &mut Session, mut args: Args) -> Result<()> {
    let request = args.words();
    let function = cx.server.scripts.function(args.bytes()?).ok_or(Error::Message("Function not found"))?;
    let announced = args.integer().map_err(|_| Error::Message("Bad number of keys provided"))?;
    let key_count = key_count(announced, &args)?;
    scripts::admit_library(cx.server, function.library())?;
    let outcome = scripts::run(cx, session, Program::Function(&function, request), args, key_count);
    scripts::recount_libraries(cx.server);
    outcome
}

fn load(cx: &mut Context, mut args: Args) -> Result<()> {
    let mut policy = Policy::Append;
    while args.len() > 1 {
        if !args.accept("REPLACE") {
            return Err(Error::text(format!("ERR Unknown option given: {}", script::quote(args.bytes()?))));
        }
        policy = Policy::Replace;
    }
    let library = scripts::prepare_library(cx.server, args.bytes()?, policy, patience(cx, scripts::LOAD_TIMEOUT))?;
    cx.reply.bulk(&library.name);
    add(cx, vec![library], policy)
}

/// What has loaded in time on a primary must load on its replica.
fn patience(cx: &Context, timeout: std::time::Duration) -> Option<std::time::Duration> {
    (!cx.keys.caller.is_primary).then_some(timeout)
}

fn add(cx: &mut Context, libraries: Vec<Library>, policy: Policy) -> Result<()> {
    scripts::add_libraries(cx.server, libraries, policy)?;
    count_change(cx);
    Ok(())
}

/// So that a snapshot falls due, and replicas get the command.
fn count_change(cx: &mut Context) {
    cx.keys.shards[0].observers.changes += 1;
    cx.keys.replicate();
}

fn delete(cx: &mut Context, mut args: Args) -> Result<()> {
    if !cx.server.scripts.catalog.remove(args.bytes()?) {
        return Err(Error::Message("Library not found"));
    }
    scripts::recount_libraries(cx.server);
    count_change(cx);
    cx.reply.ok();
    Ok(())
}

fn flush(cx: &mut Context, args: Args) -> Result<()> {
    if args.len() > 1 {
        return Err(subcommand_syntax(cx));
    } else if !is_flush_mode(args) {
        return Err(Error::Message("FUNCTION FLUSH only supports SYNC|ASYNC option"));
    }
    cx.reply.ok();
    add(cx, Vec::new(), Policy::Flush)
}

fn list(cx: &mut Context, mut args: Args) -> Result<()> {
    let (mut with_code, mut pattern) = (false, None);
    while !args.is_empty() {
        if !with_code && args.accept("WITHCODE") {
            with_code = true;
        } else if pattern.is_none() && args.accept("LIBRARYNAME") {
            let given = args.next().ok_or(Error::Message("library name argument was not given"))?;
            pattern = Some(given.to_ascii_lowercase());
        } else {
            return Err(Error::text(format!("ERR Unknown argument {}", script::quote(args.bytes()?))));
        }
    }
    let mut libraries = cx.server.scripts.catalog.libraries();
    if let Some(pattern) = pattern {
        libraries.retain(|library| services::glob::matches(&pattern, library.name.to_ascii_lowercase().as_bytes()));
    }
    cx.reply.array(libraries.len());
    libraries.iter().for_each(|library| describe(cx.reply, library, with_code));
    Ok(())
}

fn describe(reply: &mut Reply, library: &Library, with_code: bool) {
    reply.map(3 + usize::from(with_code));
    ["library_name", &library.name, "engine", ENGINE, "functions"].into_iter().for_each(|word| reply.bulk(word));
    reply.array(library.functions.len());
    for function in &library.functions {
        reply.map(3);
        ["name", &function.name, "description"].into_iter().for_each(|word| reply.bulk(word));
        reply.optional_bulk(function.description.as_ref());
        reply.bulk("flags");
        let flags = function.flags.names();
        reply.set(flags.len());
        flags.into_iter().for_each(|flag| reply.status(flag));
    }
    if with_code {
        reply.bulk("library_code");
        reply.bulk(&library.source);
    }
}

fn dump(cx: &mut Context, _: Args) -> Result<()> {
    let libraries = cx.server.scripts.catalog.libraries();
    cx.reply.bulk(rdb::dump_libraries(&libraries.iter().map(|library| &library.source).collect::<Vec<_>>()));
    Ok(())
}

fn restore(cx: &mut Context, mut args: Args) -> Result<()> {
    let payload = args.bytes()?;
    let policy = match args.len() {
        2.. => return Err(subcommand_syntax(cx)),
        _ if args.is_empty() || args.accept("APPEND") => Policy::Append,
        _ if args.accept("REPLACE") => Policy::Replace,
        _ if args.accept("FLUSH") => Policy::Flush,
        _ => {
            return Err(Error::Message("Wrong restore policy given, value should be either FLUSH, APPEND or REPLACE."));
        }
    };
    let budget = &cx.services().budget;
    let room = payload.len().max(budget.free().max(0) as usize + budget.leeway());
    let sources = rdb::restore_libraries(payload, room).map_err(|fault| match fault {
        Fault::Checksum | Fault::Version(_) => Error::Message("DUMP payload version or checksum are wrong"),
        Fault::TooLarge => Error::OutOfMemory,
        _ => Error::Message("given type is not a function"),
    })?;
    // A payload is refused as a whole, and for its names only after all its code has run.
    let prepare = |source: &Vec<u8>| {
        scripts::prepare_library(cx.server, source, Policy::Replace, patience(cx, scripts::RESTORE_TIMEOUT))
    };
    let libraries = sources.iter().map(prepare).collect::<Result<_>>()?;
    cx.reply.ok();
    add(cx, libraries, policy)
}

fn stats(cx: &mut Context, _: Args) -> Result<()> {
    let (scripts, uptime) = (&cx.server.scripts, cx.services().host.uptime());
    let (running, statistics) = (scripts.supervisor.running_function()?, scripts.catalog.statistics());
    let reply = &mut *cx.reply;
    reply.map(2);
    reply.bulk("running_script");
    if let Some(running) = running {
        reply.map(3);
        ["name", &running.name, "command"].into_iter().for_each(|word| reply.bulk(word));
        reply.bulks(&running.command);
        reply.bulk("duration_ms");
        reply.count(uptime.saturating_sub(running.since).as_millis() as usize);
    } else {
        reply.null();
    }
    reply.bulk("engines");
    reply.map(1);
    reply.bulk(ENGINE);
    reply.map(2);
    for (name, count) in [("libraries_count", statistics.libraries), ("functions_count", statistics.functions)] {
        reply.bulk(name);
        reply.count(count);
    }
    Ok(())
}

fn kill(cx: &mut Context, _: Args) -> Result<()> {
    cx.server.scripts.supervisor.kill(Kind::Function)?;
    cx.reply.ok();
    Ok(())
}
