//! The handlers that all commands with subcommands share.

use super::prelude::*;
use crate::table::commands;

/// For a command that is only a name for its subcommands. Its arity keeps this from being called.
pub fn container(_: &mut Context, _: Args) -> Result<()> {
    Err(Error::WrongArity)
}

/// The HELP subcommand of any command.
pub fn help(cx: &mut Context, _: Args) -> Result<()> {
    let parent = cx.command.parent().unwrap_or_default();
    let siblings = commands().iter().filter(|command| command.parent() == Some(parent));
    cx.reply.array(1 + 2 * siblings.clone().count());
    cx.reply.status(format!("{} <subcommand> [<arg> [value] [opt] ...]. Subcommands are:", parent.to_uppercase()));
    for command in siblings {
        cx.reply.status(command.name[parent.len() + 1..].to_uppercase());
        cx.reply.status(format!("    {}", command.summary));
    }
    Ok(())
}

/// The error for a subcommand whose arguments fit its arity but not its syntax.
pub fn subcommand_syntax(cx: &Context) -> Error {
    let name = cx.command.name.to_uppercase();
    let (parent, subcommand) = name.split_once('|').unwrap_or_default();
    Error::text(format!("ERR unknown subcommand or wrong number of arguments for '{subcommand}'. Try {parent} HELP."))
}
