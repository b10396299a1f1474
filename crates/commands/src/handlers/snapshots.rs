//! Commands that save a snapshot, and SHUTDOWN, which may.

use super::prelude::*;
use crate::report::Report;
use crate::session::Suspension;
use keyspace::snapshots::Purpose;
use services::Conditions;

declare! { Server:
    /// Saves a snapshot, and replies once it is on disk. Other clients are served meanwhile.
    "save" 1 [ADMIN NOSCRIPT NO_MULTI ALL_SHARDS] [] => Session(save);
    /// Begins a snapshot.
    "bgsave" -1 [ADMIN NOSCRIPT ALL_SHARDS] [] => Data(bgsave);
    /// Returns the Unix time of the last snapshot that succeeded.
    "lastsave" 1 [FAST LOADING DANGEROUS] [] => Data(lastsave), subject: Some(Categories::ADMIN);
    /// Stops the server, first saving a snapshot if told to or if `save` is set.
    "shutdown" -1 [ADMIN NOSCRIPT LOADING NO_MULTI ALLOW_BUSY] [] => Session(shutdown);
}

fn save(cx: &mut Context, session: &mut Session, _: Args) -> Result<()> {
    cx.server.journal.flush(&cx.keys.env);
    cx.server.snapshots.begin(cx.keys.shards, &cx.keys.env, Purpose::Reply(session.client.clone()))?;
    session.suspension = Some(Suspension { is_firm: true, ..Suspension::default() });
    Ok(())
}

fn bgsave(cx: &mut Context, mut args: Args) -> Result<()> {
    // SCHEDULE only says what to do while an append-only file is being rewritten.
    args.accept("SCHEDULE");
    args.finish()?;
    if cx.is_atomic {
        cx.server.snapshots.schedule(Purpose::Background)?;
        cx.reply.status("Background saving scheduled");
    } else {
        cx.server.journal.flush(&cx.keys.env);
        cx.server.snapshots.begin(cx.keys.shards, &cx.keys.env, Purpose::Background)?;
        cx.reply.status("Background saving started");
    }
    Ok(())
}

fn lastsave(cx: &mut Context, _: Args) -> Result<()> {
    cx.reply.integer(Report::new(cx.server).persistence().last_save.0 / 1000);
    Ok(())
}

fn shutdown(cx: &mut Context, session: &mut Session, mut args: Args) -> Result<()> {
    let (services, count) = (cx.services(), args.len());
    let (mut saves, mut is_forced) = (None, false);
    while let Some(word) = args.option() {
        match &*word {
            b"SAVE" if saves != Some(false) => saves = Some(true),
            b"NOSAVE" if saves != Some(true) => saves = Some(false),
            b"FORCE" => is_forced = true,
            b"NOW" => {}
            b"ABORT" if count == 1 => return Err(Error::Message("No shutdown in progress.")),
            _ => return Err(Error::Syntax),
        }
    }
    if services.conditions().contains(Conditions::BUSY) && saves != Some(false) {
        return Err(cx.server.scripts.supervisor.busy());
    }
    let saves = saves.unwrap_or(!cx.settings().save.is_empty()) && !services.conditions().contains(Conditions::LOADING);
    if saves && !is_forced {
        cx.server.snapshots.schedule(Purpose::Shutdown(session.client.clone()))?;
        session.suspension = Some(Suspension { is_firm: true, ..Suspension::default() });
    } else {
        cx.server.snapshots.set_saves_at_shutdown(saves);
        session.is_closing = true;
        services.host.request_shutdown();
    }
    Ok(())
}
