//! The subcommands of CLIENT for client-side caching.

use std::sync::Arc;

use super::prelude::*;
use crate::client_info::redirect_id;
use services::clients::ClientId;
use services::error::quoted;
use services::tracking::{Mode, Redirect, Tracker, TrackingFlags};

declare! { Connection:
    /// Turns invalidation messages for client-side caching on or off.
    "client|tracking" -3 [NOSCRIPT LOADING ALL_SHARDS BRIEF] [] => Session(tracking);
    /// Says whether to track the keys of the next command.
    "client|caching" 3 [NOSCRIPT LOADING BRIEF] [] => Session(caching);
    /// Returns the connection's tracking options.
    "client|trackinginfo" 2 [NOSCRIPT LOADING BRIEF] [] => Session(trackinginfo);
    /// Returns the client that takes this connection's invalidations.
    "client|getredir" 2 [NOSCRIPT LOADING BRIEF] [] => Session(getredir);
}

const MAX_PREFIXES: usize = 1024;

#[derive(Default)]
struct Options<'a> {
    redirect: Option<Redirect>,
    prefixes: Vec<&'a [u8]>,
    broadcast: bool,
    opt_in: bool,
    opt_out: bool,
    no_loop: bool,
}

impl<'a> Options<'a> {
    fn parse(cx: &Context, mut args: Args<'a>) -> Result<Self> {
        let mut options = Self::default();
        while let Some(word) = args.option() {
            match &*word {
                b"REDIRECT" if options.redirect.is_some() && !args.is_empty() => {
                    return Err(Error::Message("A client can only redirect to a single other client"));
                }
                b"REDIRECT" => {
                    let target = cx.services().clients.get(ClientId(args.integer()? as u64));
                    let target = target.ok_or(Error::Message("The client ID you want redirect to does not exist"))?;
                    options.redirect = Some(Redirect::to(&target));
                }
                b"PREFIX" => options.prefixes.push(args.bytes()?),
                b"BCAST" => options.broadcast = true,
                b"OPTIN" => options.opt_in = true,
                b"OPTOUT" => options.opt_out = true,
                b"NOLOOP" => options.no_loop = true,
                _ => return Err(Error::Syntax),
            }
        }
        Ok(options)
    }

    /// The mode that they ask for, if it can follow `current`.
    fn mode(&self, current: Option<Mode>) -> Result<Mode> {
        let refusal = match (self.broadcast, self.opt_in, self.opt_out, current) {
            (false, ..) if !self.prefixes.is_empty() => "PREFIX option requires BCAST mode to be enabled",
            (broadcast, .., Some(mode)) if broadcast != (mode == Mode::Broadcast) => {
                "You can't switch BCAST mode on/off before disabling tracking for this client, and then re-enabling \
                 it with a different mode."
            }
            (true, false, false, _) => return Ok(Mode::Broadcast),
            (true, ..) => "OPTIN and OPTOUT are not compatible with BCAST",
            (_, true, true, _) => "You can't specify both OPTIN mode and OPTOUT mode",
            (_, true, _, Some(Mode::OptOut)) | (_, _, true, Some(Mode::OptIn)) => {
                "You can't switch OPTIN/OPTOUT mode before disabling tracking for this client, and then re-enabling \
                 it with a different mode."
            }
            (_, true, ..) => return Ok(Mode::OptIn),
            (_, _, true, _) => return Ok(Mode::OptOut),
            _ => return Ok(Mode::AllReads),
        };
        Err(Error::Message(refusal))
    }

    /// The prefixes that the client will have, with those that it has.
    fn join_prefixes(&self, existing: &[Arc<[u8]>]) -> Result<Vec<Arc<[u8]>>> {
        if existing.len() + self.prefixes.len() > MAX_PREFIXES {
            return Err(Error::text(format!("ERR A client can track at most {MAX_PREFIXES} prefixes")));
        }
        for (index, prefix) in self.prefixes.iter().enumerate() {
            let existing = existing.iter().map(|other| ("an existing", &**other));
            let mut others =
                existing.chain(self.prefixes[index + 1..].iter().map(|&other| ("another provided", other)));
            if let Some((which, other)) =
                others.find(|(_, other)| other.starts_with(prefix) || prefix.starts_with(other))
            {
                let (prefix, other, rule) =
                    (quoted(prefix), quoted(other), "Prefixes for a single client must not overlap");
                return Err(Error::text(format!(
                    "ERR Prefix '{prefix}' overlaps with {which} prefix '{other}'. {rule}."
                )));
            }
        }
        let mut prefixes: Vec<_> = existing.iter().cloned().chain(self.prefixes.iter().map(|&it| it.into())).collect();
        if self.broadcast && self.prefixes.is_empty() {
            prefixes = vec![Arc::default()];
        }
        prefixes.sort();
        Ok(prefixes)
    }
}

/// With every shard leased, each write is clearly before this or after it.
fn tracking(cx: &mut Context, session: &mut Session, mut args: Args) -> Result<()> {
    let (tracking, switch) = (&cx.services().tracking, args.option().ok_or(Error::Syntax)?);
    let (options, current) = (Options::parse(cx, args)?, tracking.tracker(session.client.id));
    cx.keys.env.announce_changed_keys();
    match &*switch {
        b"ON" => {
            let mode = options.mode(current.as_ref().map(|current| current.mode))?;
            let prefixes = options.join_prefixes(current.as_ref().map_or(&[], |current| &current.prefixes))?;
            let Options { redirect, no_loop, .. } = options;
            let tracker = Tracker { client: session.client.clone(), mode, no_loop, redirect, prefixes };
            (session.tracking, session.prefix_bytes) = (tracker.flags(), tracker.heap_bytes());
            tracking.set(session.client.id, Some(tracker));
        }
        b"OFF" => session.stop_tracking(cx.services()),
        _ => return Err(Error::Syntax),
    }
    cx.reply.ok();
    Ok(())
}

fn caching(cx: &mut Context, session: &mut Session, mut args: Args) -> Result<()> {
    let tracker = cx.services().tracking.tracker(session.client.id).ok_or(Error::Message(
        "CLIENT CACHING can be called only when the client is in tracking mode with OPTIN or OPTOUT mode enabled",
    ))?;
    match (&*args.option().ok_or(Error::Syntax)?, tracker.mode) {
        (b"YES", Mode::OptIn) | (b"NO", Mode::OptOut) => session.tracking.set_exception(true),
        (b"YES", _) => {
            return Err(Error::Message("CLIENT CACHING YES is only valid when tracking is enabled in OPTIN mode."));
        }
        (b"NO", _) => {
            return Err(Error::Message("CLIENT CACHING NO is only valid when tracking is enabled in OPTOUT mode."));
        }
        _ => return Err(Error::Syntax),
    }
    cx.reply.ok();
    Ok(())
}

fn getredir(cx: &mut Context, session: &mut Session, _: Args) -> Result<()> {
    cx.reply.integer(redirect_id(cx.services().tracking.tracker(session.client.id).as_deref()));
    Ok(())
}

fn trackinginfo(cx: &mut Context, session: &mut Session, _: Args) -> Result<()> {
    let tracker = cx.services().tracking.tracker(session.client.id);
    let flags = tracker.as_ref().map_or(vec!["off"], |tracker| {
        let has_exception = session.tracking.contains(TrackingFlags::EXCEPTION);
        let flags = [
            ("on", true),
            ("bcast", tracker.mode == Mode::Broadcast),
            ("optin", tracker.mode == Mode::OptIn),
            ("optout", tracker.mode == Mode::OptOut),
            (if tracker.mode == Mode::OptIn { "caching-yes" } else { "caching-no" }, has_exception),
            ("noloop", tracker.no_loop),
            ("broken_redirect", tracker.redirect.as_ref().is_some_and(Redirect::is_broken)),
        ];
        flags.into_iter().filter_map(|(name, is_set)| is_set.then_some(name)).collect()
    });
    cx.reply.map(3);
    cx.reply.bulk("flags");
    cx.reply.set(flags.len());
    flags.into_iter().for_each(|flag| cx.reply.bulk(flag));
    cx.reply.bulk("redirect");
    cx.reply.integer(redirect_id(tracker.as_deref()));
    cx.reply.bulk("prefixes");
    cx.reply.bulks(tracker.as_ref().map_or(&[][..], |tracker| &tracker.prefixes));
    Ok(())
}
