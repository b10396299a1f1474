//! ACL: managing users.

use std::path::PathBuf;

use resp::Reply;
use services::Services;
use services::clients::Signal;

use super::help::subcommand_syntax;
use super::prelude::*;
use crate::call::Call;
use crate::table::{TABLE, commands};
use services::error::quoted;
use services::spec::Categories;
use services::users::{DEFAULT_USER, Selector, User};

declare! { Server:
    /// Manages users and their rights.
    "acl" -2 [] [] => Data(container);
    /// Creates or changes a user.
    "acl|setuser" -3 [ADMIN NOSCRIPT LOADING] [] => Session(setuser), is_secret: Some(|_, index| index > 1);
    /// Returns a user's rules.
    "acl|getuser" 3 [ADMIN NOSCRIPT LOADING] [] => Data(getuser);
    /// Deletes users and closes their connections.
    "acl|deluser" -3 [ADMIN NOSCRIPT LOADING] [] => Session(deluser);
    /// Returns all users, as lines of an ACL file.
    "acl|list" 2 [ADMIN NOSCRIPT LOADING] [] => Data(list);
    /// Returns the names of all users.
    "acl|users" 2 [ADMIN NOSCRIPT LOADING] [] => Data(users);
    /// Returns the connection's user.
    "acl|whoami" 2 [NOSCRIPT LOADING BRIEF] [] => Session(whoami);
    /// Returns the categories, or the commands in one.
    "acl|cat" -2 [NOSCRIPT LOADING] [] => Data(cat);
    /// Returns the latest refusals, or forgets them.
    "acl|log" -2 [ADMIN NOSCRIPT LOADING] [] => Data(log);
    /// Tells whether a user could run a command.
    "acl|dryrun" -4 [ADMIN NOSCRIPT LOADING BRIEF] [] => Data(dryrun), is_secret: Some(|_, index| index > 3);
    /// Returns a random password.
    "acl|genpass" -2 [NOSCRIPT LOADING] [] => Data(genpass);
    /// Replaces all users with those of the ACL file.
    "acl|load" 2 [ADMIN NOSCRIPT LOADING] [] => Session(load);
    /// Writes all users to the ACL file.
    "acl|save" 2 [ADMIN NOSCRIPT LOADING] [] => Data(save);
    /// Lists the subcommands.
    "acl|help" 2 [LOADING BRIEF] [] => Data(help);
}

fn failure(cause: impl std::fmt::Display) -> Error {
    Error::text(format!("ERR {cause}"))
}

/// After an edit: closes the connections whose user is gone, or may no longer hear what they subscribe to.
/// `editor` closes by itself, after its reply.
fn close_disallowed(services: &Services, editor: &mut Session) {
    let (access, mut closing) = (&services.access, services.clients.list());
    closing.retain(|client| access.successor(&client.user()).is_none());
    services.pubsub.for_each_subscription(|client, topic, name| {
        if access.successor(&client.user()).is_some_and(|user| !user.may_use_channel(topic, name)) {
            closing.push(client.clone());
        }
    });
    closing.iter().filter(|client| client.id != editor.client.id).for_each(|client| client.signal(Signal::Close));
    editor.is_closing |= !editor.refresh_user(access);
}

fn setuser(cx: &mut Context, session: &mut Session, mut rules: Args) -> Result<()> {
    let (access, settings) = (&cx.services().access, cx.settings());
    let blank = User::new(rules.bytes()?, access.specs, settings).map_err(failure)?;
    let edited = access.edit(|users| {
        let user = users.get(&blank.name).map_or(blank, |user| User::clone(user));
        user.with_rules(rules, settings).map(|user| users.insert(user.name.clone(), user.into()))
    });
    if edited.map_err(failure)?.is_some() {
        close_disallowed(cx.services(), session);
    }
    cx.reply.ok();
    Ok(())
}

fn getuser(cx: &mut Context, mut args: Args) -> Result<()> {
    let (user, reply) = (cx.services().access.user(args.bytes()?), &mut *cx.reply);
    let Some(user) = user else {
        reply.null();
        return Ok(());
    };
    reply.map(6);
    reply.bulk("flags");
    reply.set(user.flags().len());
    user.flags().into_iter().for_each(|flag| reply.bulk(flag));
    reply.bulk("passwords");
    reply.bulks(user.passwords.iter().map(ToString::to_string));
    write_selector(reply, &user.root);
    reply.bulk("selectors");
    reply.array(user.selectors.len());
    for selector in &user.selectors {
        reply.map(3);
        write_selector(reply, selector);
    }
    Ok(())
}

fn write_selector(reply: &mut Reply, selector: &Selector) {
    for (field, rules) in selector.describe() {
        reply.bulk(field);
        reply.bulk(rules.join(&b' '));
    }
}

fn deluser(cx: &mut Context, session: &mut Session, names: Args) -> Result<()> {
    if names.clone().any(|name| name == DEFAULT_USER.as_bytes()) {
        return Err(Error::Message("The 'default' user cannot be removed"));
    }
    let (access, names) = (&cx.services().access, names.filter_map(|name| str::from_utf8(name).ok()));
    cx.reply.count(access.edit(|users| names.filter_map(|name| users.remove(name)).count()));
    close_disallowed(cx.services(), session);
    Ok(())
}

fn list(cx: &mut Context, _: Args) -> Result<()> {
    cx.reply.bulks(cx.services().access.users().values().map(|user| user.line()));
    Ok(())
}

fn users(cx: &mut Context, _: Args) -> Result<()> {
    cx.reply.bulks(cx.services().access.users().keys().map(|name| name.as_bytes()));
    Ok(())
}

fn whoami(cx: &mut Context, session: &mut Session, _: Args) -> Result<()> {
    cx.reply.bulk(&*session.user.name);
    Ok(())
}

fn only_argument<'a>(cx: &Context, mut args: Args<'a>) -> Result<Option<&'a [u8]>> {
    if args.len() > 1 { Err(subcommand_syntax(cx)) } else { Ok(args.next()) }
}

fn cat(cx: &mut Context, args: Args) -> Result<()> {
    let Some(name) = only_argument(cx, args)? else {
        cx.reply.bulks(Categories::all().names());
        return Ok(());
    };
    let category = Categories::named(name).ok_or_else(|| failure(format!("Unknown category '{}'", quoted(name))))?;
    let members = commands().iter().filter(|command| command.categories().contains(category));
    cx.reply.bulks(members.map(|command| command.name).collect::<Vec<_>>());
    Ok(())
}

fn log(cx: &mut Context, mut args: Args) -> Result<()> {
    only_argument(cx, args.clone())?;
    let mut journal = cx.services().access.journal.lock();
    if args.accept("RESET") {
        journal.clear();
        cx.reply.ok();
    } else {
        let count = if args.is_empty() { 10 } else { args.integer()?.max(0) as usize };
        journal.write(cx.reply, count, cx.keys.env.now);
    }
    Ok(())
}

fn dryrun(cx: &mut Context, mut args: Args) -> Result<()> {
    let name = args.bytes()?;
    let user = cx.services().access.user(name).ok_or_else(|| failure(format!("User '{}' not found", quoted(name))))?;
    let words = args.words();
    let command = TABLE.resolve(words).ok_or_else(|| match TABLE.reject(words) {
        rejection if rejection.command.is_some() => rejection.error,
        _ => failure(format!("Command '{}' not found", quoted(words.get(0).unwrap_or_default()))),
    })?;
    let call = Call::new(command, words, &cx.services().hasher);
    match user.check(call.request(), cx.keys.caller.db) {
        Ok(()) => cx.reply.ok(),
        Err(denial) => cx.reply.bulk(denial.explain(&user.name, call.request())),
    }
    Ok(())
}

/// The one use of randomness that must not follow from the engine's seed.
fn genpass(cx: &mut Context, mut args: Args) -> Result<()> {
    let bits = if only_argument(cx, args.clone())?.is_some() { args.integer()? } else { 256 };
    if !(1..=4096).contains(&bits) {
        return Err(Error::Message(
            "ACL GENPASS argument must be the number of bits for the output password, a positive number up to 4096",
        ));
    }
    let mut random = vec![0; (bits as usize).div_ceil(8)];
    getrandom::fill(&mut random).map_err(failure)?;
    cx.reply.bulk(&hex::encode(random)[..(bits as usize).div_ceil(4)]);
    Ok(())
}

fn acl_file(cx: &Context) -> Result<PathBuf> {
    cx.settings().aclfile.as_ref().map(|path| cx.settings().dir.join(path)).ok_or(Error::Message(
        "This Redis instance is not configured to use an ACL file. Set 'aclfile', or keep users in the configuration \
         file with CONFIG REWRITE.",
    ))
}

fn load(cx: &mut Context, session: &mut Session, _: Args) -> Result<()> {
    acl_file(cx)?;
    let access = &cx.services().access;
    access.load(cx.settings()).map_err(|error| failure(format!("{error}. The users have not changed.")))?;
    close_disallowed(cx.services(), session);
    cx.reply.ok();
    Ok(())
}

fn save(cx: &mut Context, _: Args) -> Result<()> {
    cx.services().access.save(&acl_file(cx)?).map_err(|error| failure(format!("Saving the ACL file: {error}")))?;
    cx.reply.ok();
    Ok(())
}
