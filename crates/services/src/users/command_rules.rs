//! The commands that a selector allows: the rules as they were given, and what they add up to.

use super::absent;
use crate::Map;
use crate::spec::Request;
use crate::spec::{Categories, Spec, Specs};

const UNKNOWN: &str = "Unknown command or category name in ACL";

#[derive(Clone)]
pub struct CommandRules {
    specs: Specs,
    /// Whether the rules begin with `+@all` or `-@all`.
    begins_with_all: bool,
    /// In lower case, without their sign, in the order that they took effect.
    rules: Map<String, bool>,
    /// In the order of the command table.
    allowed: Box<[bool]>,
    /// Commands that are allowed only with a certain first argument, as in `+select|0`.
    first_arguments: Vec<(usize, String)>,
}

impl CommandRules {
    pub fn all(specs: Specs, allow: bool) -> Self {
        let allowed = vec![allow; specs.len()].into();
        Self { specs, begins_with_all: allow, rules: Map::default(), allowed, first_arguments: Vec::new() }
    }

    pub fn specs(&self) -> Specs {
        self.specs
    }

    pub fn allows_all(&self) -> bool {
        !self.allowed.contains(&false)
    }

    #[inline]
    pub fn allows(&self, call: Request) -> bool {
        let is_excepted = |(index, argument): &(usize, String)| {
            *index == call.command.index
                && call.words.get(1).is_some_and(|it| it.eq_ignore_ascii_case(argument.as_bytes()))
        };
        self.allowed[call.command.index] || self.first_arguments.iter().any(is_excepted)
    }

    pub fn len(&self) -> usize {
        self.rules.len()
    }

    /// `name` is a rule without its sign.
    pub fn apply(&mut self, allow: bool, name: &[u8]) -> Result<(), &'static str> {
        let name = str::from_utf8(name).ok().filter(|_| name.iter().all(u8::is_ascii_graphic)).ok_or(UNKNOWN)?;
        let name = name.to_ascii_lowercase();
        match name.strip_prefix('@') {
            Some("all") => {
                *self = Self::all(self.specs, allow);
                return Ok(());
            }
            Some(category) => match Categories::named(category.as_bytes()) {
                Some(category) => self.set(allow, |command| command.categories().contains(category)),
                None if absent::is_category(category) => {}
                None => return Err(UNKNOWN),
            },
            None => self.apply_to_command(allow, &name)?,
        }
        // This rule overrides any about the same name or its subcommands.
        self.rules.retain(|earlier, _| {
            !earlier.strip_prefix(&name).is_some_and(|rest| rest.is_empty() || rest.starts_with('|'))
        });
        self.rules.insert(name, allow);
        Ok(())
    }

    fn apply_to_command(&mut self, allow: bool, name: &str) -> Result<(), &'static str> {
        let specs = self.specs;
        let find = |name: &str| specs.iter().find(|command| command.name == name);
        let with_argument = name.rsplit_once('|').filter(|_| allow).and_then(|(name, word)| Some((find(name)?, word)));
        match with_argument {
            _ if find(name).is_some() => {
                self.set(allow, |command| command.name == name || command.parent() == Some(name))
            }
            Some((command, _)) if command.parent().is_some() => {
                return Err("Allowing first-arg of a subcommand is not supported");
            }
            Some((_, "")) => return Err("Syntax error"),
            Some((command, word)) if !command.has_subcommands => {
                let exception = (command.index, word.to_owned());
                self.first_arguments.retain(|earlier| *earlier != exception);
                self.first_arguments.push(exception);
            }
            _ if absent::is_command(name) => {}
            _ => return Err(UNKNOWN),
        }
        Ok(())
    }

    fn set(&mut self, allow: bool, is_meant: impl Fn(&Spec) -> bool) {
        self.specs.iter().filter(|command| is_meant(command)).for_each(|command| self.allowed[command.index] = allow);
        self.first_arguments.retain(|(index, _)| !is_meant(self.specs[*index]));
    }

    pub fn words(&self) -> impl Iterator<Item = Vec<u8>> {
        let rules = self.rules.iter().map(|(name, &allow)| (name.as_str(), allow));
        let rules = std::iter::once(("@all", self.begins_with_all)).chain(rules);
        rules.map(|(name, allow)| [if allow { "+" } else { "-" }, name].concat().into())
    }
}
