//! The command table. Dispatch, routing, permissions, COMMAND, statistics and the reference all derive from it.

mod command;
mod descriptions;
mod reference;
mod syntax;
mod tips;

use std::fmt::Write;
use std::sync::LazyLock;

pub(crate) use command::declare;
pub use command::{Command, Handler, Merge};
pub use descriptions::Descriptions;
pub use reference::{flag_names, group_name};
use services::error::{Error, MAX_QUOTED, quoted};
use services::spec::{Flags, KeySpec, KeyUse, Place, Spec, Specs};
use services::words::Words;
pub use syntax::write_arguments;
pub use tips::tips;

use crate::handlers::FAMILIES;

/// With more words than this, no command counts as quick.
const FEW_WORDS: u8 = 16;
const SLOTS: usize = 2048;
const NO_PARENT: u16 = u16::MAX;

pub static TABLE: LazyLock<Table> = LazyLock::new(Table::new);

/// Every command and subcommand, by name.
pub fn commands() -> &'static [Command] {
    &TABLE.commands
}

/// The subcommands of the command that is called `parent`.
pub fn subcommands(parent: &str) -> &'static [Command] {
    let prefix = [parent, "|"].concat();
    let rest = &commands()[commands().partition_point(|command| command.name < prefix.as_str())..];
    &rest[..rest.partition_point(|command| command.name.starts_with(&prefix))]
}

pub fn specs() -> Specs {
    static SPECS: LazyLock<Vec<&Spec>> = LazyLock::new(|| commands().iter().map(|command| &command.spec).collect());
    &SPECS
}

pub struct Table {
    commands: Vec<Command>,
    /// Open addressing, by the last word of the name and the index of the parent.
    slots: Box<[Slot; SLOTS]>,
}

#[derive(Clone, Copy, Default)]
struct Slot {
    print: u64,
    /// 0 in an empty slot.
    len: u8,
    /// The print tells this name from all others: it is short, and only letters.
    is_exact: bool,
    parent: u16,
    index: u16,
}

/// Why words are not a call.
pub struct Rejection {
    /// The command that they named, if any.
    pub command: Option<&'static Command>,
    pub error: Error,
}

/// Up to eight bytes of a name, the same in any letter case.
#[inline]
fn print(name: &[u8]) -> u64 {
    let bits = match (name.first_chunk(), name.last_chunk(), name) {
        (Some(&head), Some(&tail), _) => {
            u64::from(u32::from_le_bytes(head)) << 32 | u64::from(u32::from_le_bytes(tail))
        }
        (.., &[first, .., last]) => u64::from(u32::from_le_bytes([first, name[1], last, 0])),
        _ => 0,
    };
    bits | 0x2020_2020_2020_2020
}

#[inline]
fn home(print: u64) -> usize {
    (print.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - SLOTS.ilog2())) as usize
}

#[inline(never)]
fn is_spelled(command: &Command, name: &[u8]) -> bool {
    command.name.as_bytes()[command.name.len() - name.len()..].eq_ignore_ascii_case(name)
}

fn last_word(name: &str) -> &[u8] {
    name.rsplit('|').next().unwrap_or(name).as_bytes()
}

impl Table {
    fn new() -> Self {
        let mut commands: Vec<Command> = FAMILIES.iter().flat_map(|family| family.iter().copied()).collect();
        commands.sort_by_key(|command| command.name);
        let mut slots = Box::new([Slot::default(); SLOTS]);
        for index in 0..commands.len() {
            let parent = commands[index].parent().map(|name| commands.binary_search_by_key(&name, |it| it.name));
            let parent = parent.map(|found| found.expect("a subcommand has its command"));
            if let Some(parent) = parent {
                commands[parent].spec.has_subcommands = true;
            }
            derive_fields(&mut commands[index], index);
            let name = last_word(commands[index].name);
            let free = (home(print(name))..)
                .map(|place| place % SLOTS)
                .find(|&place| slots[place].len == 0)
                .expect("probing goes on");
            slots[free] = Slot {
                print: print(name),
                len: name.len() as u8,
                is_exact: name.len() <= 8 && name.iter().all(u8::is_ascii_lowercase),
                parent: parent.map_or(NO_PARENT, |parent| parent as u16),
                index: index as u16,
            };
        }
        Self { commands, slots }
    }

    /// A command, or a subcommand of `parent`.
    #[inline(always)]
    pub fn find(&self, parent: Option<&Command>, name: &[u8]) -> Option<&Command> {
        let (print, parent) = (print(name), parent.map_or(NO_PARENT, |parent| parent.index as u16));
        let mut place = home(print);
        while let slot @ Slot { len: 1.., .. } = &self.slots[place % SLOTS] {
            if slot.print == print && usize::from(slot.len) == name.len() && slot.parent == parent {
                let command = &self.commands[usize::from(slot.index)];
                if slot.is_exact || is_spelled(command, name) {
                    return Some(command);
                }
            }
            place += 1;
        }
        None
    }

    /// The command that `words` call. If there is none, [`Self::reject`] says why.
    #[inline(always)]
    pub fn resolve(&self, words: Words) -> Option<&Command> {
        self.named_by(words).filter(|command| command.accepts(words.len()))
    }

    #[inline(always)]
    pub fn named_by(&self, words: Words) -> Option<&Command> {
        let command = self.find(None, words.get(0)?)?;
        if command.has_subcommands && words.len() > 1 { self.find(Some(command), words.get(1)?) } else { Some(command) }
    }

    /// The name of the command or subcommand that `words` call, if there is none such.
    #[cold]
    pub fn unknown_name(&self, words: Words) -> Option<Vec<u8>> {
        let parts = 1 + usize::from(self.find(None, words.get(0)?).is_some());
        let name =
            || words.iter().take(parts).map(|word| &word[..word.len().min(MAX_QUOTED)]).collect::<Vec<_>>().join(&b'|');
        self.named_by(words).is_none().then(name)
    }

    #[cold]
    pub fn reject(&'static self, words: Words) -> Rejection {
        let (command, name) = (self.named_by(words), words.get(0).unwrap_or_default());
        let text = match (command, self.find(None, name)) {
            (Some(command), _) => Error::WrongArity.describe(command),
            (None, Some(parent)) => {
                let (name, parent) = (quoted(words.get(1).unwrap_or_default()), parent.name.to_uppercase());
                format!("ERR unknown subcommand '{name}'. Try {parent} HELP.")
            }
            (None, None) => format!("ERR unknown command '{}'{}", quoted(name), first_arguments(words)),
        };
        Rejection { command, error: Error::text(text) }
    }
}

fn first_arguments(words: Words) -> String {
    let mut listed = String::new();
    for word in words.iter().skip(1) {
        let Some(room @ 1..) = MAX_QUOTED.checked_sub(listed.len()) else { break };
        let _ = write!(listed, "'{}' ", quoted(&word[..word.len().min(room)]));
    }
    if listed.is_empty() { listed } else { format!(", with args beginning with: {listed}") }
}

fn derive_fields(command: &mut Command, index: usize) {
    command.spec.index = index;
    command.depth = command.name.split('|').count();
    if let Some(&KeySpec { place: Place::Range { first, last, .. }, .. }) = command.keys.first() {
        command.first_key = first;
        command.has_one_key = command.keys.len() == 1 && last == first as isize;
    }
    command.separates = matches!(command.handler, Handler::Data(_))
        && (command.has_one_key || (command.merge.is_some() && !command.keys.is_empty()))
        && command.reach.is_none()
        && !command.is(Flags::BLOCKING | Flags::ALL_SHARDS);
    let is_special = command.is(Flags::ADMIN | Flags::ALL_SHARDS | Flags::MAY_WRITE | Flags::GROWS);
    command.is_simple = command.separates || (matches!(command.handler, Handler::Data(_)) && !is_special);
    command.is_repeatable = matches!(command.handler, Handler::Data(_)) && command.is(Flags::READONLY);
    // A write that may add data and removes none returns only a number, or what its request replaces.
    let is_returned = |spec: &KeySpec| {
        spec.usage.contains(KeyUse::ACCESS) && (spec.usage.contains(KeyUse::DELETE) || !command.is(Flags::DENYOOM))
    };
    command.returns_data = command.keys.iter().any(is_returned)
        || (command.is_repeatable && command.keys.is_empty() && command.merge.is_none());
    if command.is(Flags::FAST | Flags::BRIEF) && command.quick_words == 0 {
        command.quick_words = FEW_WORDS;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_benchmark_has_a_case_for_each_command() {
        let cases = concat!(env!("CARGO_MANIFEST_DIR"), "/../../benches/commands/cases.txt");
        let cases = std::fs::read_to_string(cases).unwrap();
        let names: Vec<_> = cases.lines().flat_map(|line| line.split([' ', '/']).next()).collect();
        let has_case = |command: &Command| names.iter().flat_map(|it| it.split('+')).any(|it| it == command.name);
        let untimed = commands().iter().filter(|command| !command.is_container() && !has_case(command));
        assert_eq!(untimed.map(|command| command.name).collect::<Vec<_>>(), [""; 0], "add them to cases.txt");
    }

    #[test]
    fn finds_each_command_in_any_case_and_nothing_near_it() {
        for command in commands() {
            let parent = command.parent().map(|name| TABLE.find(None, name.as_bytes()).unwrap());
            let name = last_word(command.name).to_ascii_uppercase();
            assert_eq!(TABLE.find(parent, &name).map(|found| found.index), Some(command.index), "{}", command.name);
            for position in 0..name.len() {
                let mut near = name.clone();
                near[position] = 0x7f;
                assert!(TABLE.find(parent, &near).is_none(), "{}", command.name);
            }
        }
    }
}
