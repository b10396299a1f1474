//! The handlers that all commands with subcommands share.

use resp::Reply;

use super::prelude::*;
use crate::table::{Command, Descriptions, subcommands};

/// For a command that is only a name for its subcommands. Its arity keeps this from being called.
pub fn container(_: &mut Context, _: Args) -> Result<()> {
    Err(Error::WrongArity)
}

/// The HELP subcommand of any command.
pub fn help(cx: &mut Context, _: Args) -> Result<()> {
    static HELP: Descriptions = Descriptions::new(list_siblings);
    HELP.write(cx.reply, cx.command);
    Ok(())
}

fn list_siblings(reply: &mut Reply, help: &Command) {
    let parent = help.parent().unwrap_or_default();
    let siblings = subcommands(parent);
    reply.array(1 + 2 * siblings.len());
    reply.status(format!("{} <subcommand> [<arg> [value] [opt] ...]. Subcommands are:", parent.to_uppercase()));
    for command in siblings {
        reply.status(command.name[parent.len() + 1..].to_uppercase());
        reply.status(format!("    {}", command.summary));
    }
}

/// The error for a subcommand whose arguments fit its arity but not its syntax.
pub fn subcommand_syntax(cx: &Context) -> Error {
    let name = cx.command.name.to_uppercase();
    let (parent, subcommand) = name.split_once('|').unwrap_or_default();
    Error::text(format!("ERR unknown subcommand or wrong number of arguments for '{subcommand}'. Try {parent} HELP."))
}
