//! COMMAND: the command table, in Redis 7's shapes.

use std::sync::LazyLock;

use resp::Reply;

use super::prelude::*;
use crate::routing::shard_channels;
use crate::table::{
    Command, Descriptions, TABLE, commands, flag_names, group_name, subcommands, tips, write_arguments,
};
use services::glob;
use services::spec::{Categories, KeySpec, Place};
use services::words::Words;

const CONNECTION: Option<Categories> = Some(Categories::CONNECTION);

declare! { Server:
    /// Describes all commands.
    "command" -1 [LOADING] [] => Data(info), subject: CONNECTION;
    /// Returns the number of commands.
    "command|count" 2 [LOADING BRIEF] [] => Data(count), subject: CONNECTION;
    /// Describes some or all commands.
    "command|info" -2 [LOADING] [] => Data(info), subject: CONNECTION;
    /// Returns the summaries of some or all commands.
    "command|docs" -2 [LOADING] [] => Data(docs), subject: CONNECTION;
    /// Returns the names of all commands, or of those in a category or matching a pattern.
    "command|list" -2 [LOADING] [] => Data(list), subject: CONNECTION;
    /// Returns the keys of a call.
    "command|getkeys" -3 [LOADING BRIEF] [] => Data(getkeys), subject: CONNECTION;
    /// Returns the keys of a call, and what it does to each.
    "command|getkeysandflags" -3 [LOADING BRIEF] [] => Data(getkeysandflags), subject: CONNECTION;
    /// Lists the subcommands.
    "command|help" 2 [LOADING BRIEF] [] => Data(help), subject: CONNECTION;
}

static TOP_LEVEL: LazyLock<Vec<&Command>> =
    LazyLock::new(|| commands().iter().filter(|command| command.parent().is_none()).collect());

/// The commands that are named, or all if none is.
fn chosen(names: Args) -> Vec<Option<&'static Command>> {
    let find = |name: &[u8]| {
        let mut parts = name.splitn(2, |&byte| byte == b'|');
        let command = TABLE.find(None, parts.next()?)?;
        parts.next().map_or(Some(command), |subcommand| TABLE.find(Some(command), subcommand))
    };
    if names.is_empty() { TOP_LEVEL.iter().copied().map(Some).collect() } else { names.map(find).collect() }
}

fn count(cx: &mut Context, _: Args) -> Result<()> {
    cx.reply.count(TOP_LEVEL.len());
    Ok(())
}

fn info(cx: &mut Context, names: Args) -> Result<()> {
    static INFO: Descriptions = Descriptions::new(describe);
    let commands = chosen(names);
    cx.reply.array(commands.len());
    for command in commands {
        command.map(|command| INFO.write(cx.reply, command)).unwrap_or_else(|| cx.reply.null());
        cx.keys.env.check_reply(cx.reply.len())?;
    }
    Ok(())
}

fn status_set(reply: &mut Reply, words: Vec<String>) {
    reply.set(words.len());
    words.into_iter().for_each(|word| reply.status(word));
}

fn describe(reply: &mut Reply, command: &Command) {
    let (range, has_movable_keys) = match shard_channels(command) {
        0 => legacy_range(command.keys),
        most => ([1, if most == 1 { 1 } else { -1 }, 1], false),
    };
    let mut flags = flag_names(command);
    flags.extend(has_movable_keys.then(|| "movablekeys".into()));
    reply.array(10);
    reply.bulk(command.name);
    reply.integer(command.arity.into());
    status_set(reply, flags);
    range.into_iter().for_each(|figure| reply.integer(figure));
    status_set(reply, command.categories().names().iter().map(|name| format!("@{name}")).collect());
    let tips = tips(command);
    reply.set(tips.len());
    tips.into_iter().for_each(|tip| reply.bulk(tip));
    reply.set(command.keys.len());
    command.keys.iter().for_each(|spec| describe_keys(reply, spec));
    let subcommands = subcommands(command.name);
    if subcommands.is_empty() {
        reply.set(0)
    } else {
        reply.array(subcommands.len())
    }
    subcommands.iter().for_each(|subcommand| describe(reply, subcommand));
}

/// The first key, the last and the step, as clients before Redis 7 know them, and whether that misses any key.
fn legacy_range(specs: &[KeySpec]) -> ([i64; 3], bool) {
    let (mut range, mut misses_keys) = (None::<[i64; 3]>, false);
    for spec in specs {
        match (range, spec.place) {
            (None, Place::Range { first, last, step }) => range = Some([first as i64, last as i64, step as i64]),
            (Some([start, end, 1]), Place::Range { first, last, step: 1 }) if first as i64 == end + 1 => {
                range = Some([start, last as i64, 1]);
            }
            _ => misses_keys = true,
        }
    }
    (range.unwrap_or_default(), misses_keys)
}

fn usage_names(spec: &KeySpec) -> Vec<String> {
    spec.usage.iter_names().map(|(name, _)| if name.len() == 2 { name.into() } else { name.to_lowercase() }).collect()
}

fn describe_keys(reply: &mut Reply, spec: &KeySpec) {
    reply.map(3);
    reply.bulk("flags");
    status_set(reply, usage_names(spec));
    let mut stage = |name: &str, kind: &str, fields: &[(&str, i64)]| {
        reply.bulk(name);
        reply.map(2);
        ["type", kind, "spec"].into_iter().for_each(|word| reply.bulk(word));
        reply.map(fields.len());
        for &(field, value) in fields {
            reply.bulk(field);
            reply.integer(value);
        }
    };
    match spec.place {
        Place::Range { first, last, step } => {
            let last = if last < 0 { last as i64 } else { last as i64 - first as i64 };
            stage("begin_search", "index", &[("index", first as i64)]);
            stage("find_keys", "range", &[("lastkey", last), ("keystep", step as i64), ("limit", 0)]);
        }
        Place::Counted { at, step } => {
            stage("begin_search", "index", &[("index", at as i64)]);
            stage("find_keys", "keynum", &[("keynumidx", 0), ("firstkey", 1), ("keystep", step as i64)]);
        }
        Place::Parsed(_) => ["begin_search", "find_keys"].into_iter().for_each(|name| stage(name, "unknown", &[])),
    }
}

fn docs(cx: &mut Context, names: Args) -> Result<()> {
    let mut commands: Vec<_> = chosen(names).into_iter().flatten().collect();
    commands.sort_by_key(|command| command.index);
    commands.dedup_by_key(|command| command.index);
    document(cx.reply, &commands);
    Ok(())
}

fn document(reply: &mut Reply, commands: &[&Command]) {
    reply.map(commands.len());
    for command in commands {
        reply.bulk(command.name);
        reply.map(3);
        ["summary", command.summary, "group", group_name(command.group)].into_iter().for_each(|word| reply.bulk(word));
        if command.has_subcommands {
            reply.bulk("subcommands");
            document(reply, &Vec::from_iter(subcommands(command.name)));
        } else {
            reply.bulk("arguments");
            write_arguments(command, reply);
        }
    }
}

fn list(cx: &mut Context, mut args: Args) -> Result<()> {
    let mut found: Vec<_> = commands().iter().collect();
    if args.accept("FILTERBY") {
        let (filter, value) = (args.option().ok_or(Error::Syntax)?, args.bytes()?);
        match &*filter {
            b"MODULE" => found.clear(),
            b"ACLCAT" => {
                let category = Categories::named(value).unwrap_or_default();
                found.retain(|command| command.categories().intersects(category));
            }
            b"PATTERN" => {
                let pattern = value.to_ascii_lowercase();
                found.retain(|command| glob::matches(&pattern, command.name.as_bytes()));
            }
            _ => return Err(Error::Syntax),
        }
    }
    args.finish()?;
    cx.reply.bulks(found.iter().map(|command| command.name));
    Ok(())
}

fn keys_of(words: Words<'_>) -> Result<Vec<(&[u8], &'static KeySpec)>> {
    let command = TABLE.named_by(words).ok_or(Error::Message("Invalid command specified"))?;
    if command.keys.is_empty() {
        return Err(Error::Message("The command has no key arguments"));
    } else if !command.accepts(words.len()) {
        return Err(Error::Message("Invalid number of arguments specified for command"));
    }
    let found =
        |spec: &'static KeySpec| spec.positions(words).into_iter().filter_map(move |at| Some((words.get(at)?, spec)));
    let keys: Vec<_> = command.keys.iter().flat_map(found).collect();
    if keys.is_empty() && command.group != services::spec::Group::Scripting {
        return Err(Error::Message("Invalid arguments specified for command"));
    }
    Ok(keys)
}

fn getkeys(cx: &mut Context, args: Args) -> Result<()> {
    cx.reply.bulks(keys_of(args.words())?.into_iter().map(|(key, _)| key));
    Ok(())
}

fn getkeysandflags(cx: &mut Context, args: Args) -> Result<()> {
    let keys = keys_of(args.words())?;
    cx.reply.array(keys.len());
    for (key, spec) in keys {
        cx.reply.array(2);
        cx.reply.bulk(key);
        status_set(cx.reply, usage_names(spec));
    }
    Ok(())
}
