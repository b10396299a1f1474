//! One set of commands, keys and channels. A call is allowed if a single selector of its user allows all of it.

use settings::{AclPubsubDefault, Settings};
use store::Db;

use super::Reason;
use super::command_rules::CommandRules;
use super::databases::Databases;
use crate::error::{Error, quoted};
use crate::spec::Request;
use crate::spec::Topic;
use crate::spec::{Flags, KeyUse, Needs, Specs};
use crate::words::Word;
use crate::{Map, glob};

/// Why a call is refused. Of several selectors' reasons the greatest is given: that one came closest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Denial {
    Database,
    Command,
    /// With the position of the word.
    Key(usize),
    Channel(usize),
    Option(&'static str),
}

impl Denial {
    pub fn subject<'a>(self, call: Request<'a>) -> Option<(Reason, &'a [u8])> {
        match self {
            Self::Database => Some((Reason::Database, call.command.name.as_bytes())),
            Self::Command => Some((Reason::Command, call.command.name.as_bytes())),
            Self::Key(position) => Some((Reason::Key, call.words.get(position)?)),
            Self::Channel(position) => Some((Reason::Channel, call.words.get(position)?)),
            Self::Option(_) => None,
        }
    }

    /// Names the key or channel too.
    pub fn explain(self, user: &str, call: Request) -> String {
        if self == Self::Database {
            return format!(
                "User {user} has no permissions to access a database of the '{}' command",
                call.command.name
            );
        }
        let (reason, object) = self.subject(call).unwrap_or((Reason::Key, b"*"));
        let verb = if self == Self::Command { "run" } else { "access" };
        format!("User {user} has no permissions to {verb} the '{}' {}", quoted(object), reason.name())
    }

    pub fn error(self, user: &str, call: Request) -> Error {
        Error::text(match self {
            Self::Command => format!("NOPERM {}", self.explain(user, call)),
            Self::Database => "NOPERM No permissions to access database".into(),
            Self::Key(_) => "NOPERM No permissions to access a key".into(),
            Self::Channel(_) => "NOPERM No permissions to access a channel".into(),
            Self::Option(option) => {
                let command = call.command.name.trim_end_matches("_ro").to_uppercase();
                format!("ERR {option} option of {command} denied due to insufficient ACL permissions.")
            }
        })
    }
}

bitflags::bitflags! {
    #[derive(Clone, Copy, Default, PartialEq, Eq)]
    struct Rights: u8 {
        const READ = 1;
        const WRITE = 1 << 1;
    }
}

impl Rights {
    #[inline]
    fn for_use(usage: KeyUse) -> Self {
        let mut rights = Self::empty();
        rights.set(Self::READ, usage.contains(KeyUse::ACCESS));
        rights.set(Self::WRITE, usage.intersects(KeyUse::INSERT | KeyUse::UPDATE | KeyUse::DELETE));
        rights
    }
}

#[derive(Clone)]
pub struct Selector {
    commands: CommandRules,
    databases: Databases,
    /// `None` allows all.
    keys: Option<Map<Box<[u8]>, Rights>>,
    channels: Option<Map<Box<[u8]>, ()>>,
}

impl Selector {
    pub fn new(specs: Specs, settings: &Settings) -> Self {
        let channels = (settings.acl_pubsub_default == AclPubsubDefault::ResetChannels).then(Map::default);
        Self {
            commands: CommandRules::all(specs, false),
            databases: Databases::default(),
            keys: Some(Map::default()),
            channels,
        }
    }

    pub fn everything(specs: Specs) -> Self {
        Self { commands: CommandRules::all(specs, true), databases: Databases::default(), keys: None, channels: None }
    }

    pub fn specs(&self) -> Specs {
        self.commands.specs()
    }

    pub fn allows_everything(&self) -> bool {
        self.keys.is_none() && self.channels.is_none() && self.commands.allows_all() && self.databases.allows_all()
    }

    /// The number of rules that it holds.
    pub fn len(&self) -> usize {
        1 + self.commands.len()
            + self.databases.len()
            + self.keys.as_ref().map_or(0, Map::len)
            + self.channels.as_ref().map_or(0, Map::len)
    }

    pub fn apply(&mut self, rule: &[u8]) -> Result<(), &'static str> {
        match (&*Word::new(rule), rule) {
            (b"ALLKEYS" | b"~*", _) => self.keys = None,
            (b"RESETKEYS", _) => self.keys = Some(Map::default()),
            (b"ALLCHANNELS" | b"&*", _) => self.channels = None,
            (b"RESETCHANNELS", _) => self.channels = Some(Map::default()),
            (b"ALLCOMMANDS", _) => self.commands = CommandRules::all(self.specs(), true),
            (b"NOCOMMANDS", _) => self.commands = CommandRules::all(self.specs(), false),
            (_, [sign @ (b'+' | b'-'), name @ ..]) => self.commands.apply(*sign == b'+', name)?,
            (_, [b'~' | b'%', ..]) => {
                let keys = self.keys.as_mut().ok_or(
                    "Adding a pattern after the * pattern (or the 'allkeys' flag) is not valid and does not have any \
                     effect. Try 'resetkeys' to start with an empty list of patterns",
                )?;
                let (rights, pattern) = parse_key_rule(rule).ok_or("Syntax error")?;
                let held = keys.entry(checked(pattern)?).or_default();
                *held |= rights;
                // It would be written as `~*`, after which no other pattern could be read back.
                if pattern == b"*" && held.is_all() {
                    self.keys = None;
                }
            }
            (_, [b'&', pattern @ ..]) => {
                let channels = self.channels.as_mut().ok_or(
                    "Adding a pattern after the * pattern (or the 'allchannels' flag) is not valid and does not have \
                     any effect. Try 'resetchannels' to start with an empty list of channels",
                )?;
                channels.insert(checked(pattern)?, ());
            }
            _ => self.databases = Databases::parse(rule).unwrap_or(Err("Syntax error"))?,
        }
        Ok(())
    }

    pub fn check(&self, call: Request, db: Db) -> Result<(), Denial> {
        let (command, words) = (call.command, call.words);
        if !self.commands.allows(call) && !command.is(Flags::NO_AUTH) {
            return Err(Denial::Command);
        }
        let needs = command.needs.map_or(Needs::Nothing, |needs| needs(words));
        self.databases.check(call, needs, db)?;
        for spec in command.keys.iter().filter(|_| self.keys.is_some()) {
            let rights = Rights::for_use(if let Needs::KeyUse(usage) = needs { usage } else { spec.usage });
            let is_denied = |&position: &usize| words.get(position).is_some_and(|key| !self.may_use_key(key, rights));
            if let Some(position) = spec.positions(words).into_iter().find(is_denied) {
                return Err(Denial::Key(position));
            }
        }
        match needs {
            Needs::Channels(topic, count) => {
                let denied = words.iter().skip(1).take(count).position(|name| !self.may_use_channel(topic, name));
                denied.map_or(Ok(()), |index| Err(Denial::Channel(1 + index)))
            }
            Needs::AllKeys(option) if !self.may_read_all_keys() => Err(Denial::Option(option)),
            _ => Ok(()),
        }
    }

    #[inline]
    fn may_use_key(&self, key: &[u8], needed: Rights) -> bool {
        self.keys
            .as_ref()
            .is_none_or(|keys| keys.iter().any(|(pattern, held)| held.contains(needed) && glob::matches(pattern, key)))
    }

    fn may_read_all_keys(&self) -> bool {
        self.keys.as_ref().is_none_or(|keys| keys.get(&b"*"[..]).is_some_and(|held| held.contains(Rights::READ)))
    }

    /// A pattern is allowed only if it is one of the selector's own, letter for letter.
    pub fn may_use_channel(&self, topic: Topic, name: &[u8]) -> bool {
        self.channels.as_ref().is_none_or(|channels| match topic {
            Topic::Pattern => channels.contains_key(name),
            _ => channels.keys().any(|pattern| glob::matches(pattern, name)),
        })
    }

    /// Its rules for commands, keys and channels, as ACL GETUSER shows them.
    pub fn describe(&self) -> [(&'static str, Vec<Vec<u8>>); 3] {
        let key_rule = |pattern: &[u8], rights| {
            let prefix = match rights {
                Rights::READ => "%R~",
                Rights::WRITE => "%W~",
                _ => "~",
            };
            [prefix.as_bytes(), pattern].concat()
        };
        let channel_rule = |pattern: &[u8]| [b"&", pattern].concat();
        [
            ("commands", self.commands.words().collect()),
            (
                "keys",
                self.keys
                    .as_ref()
                    .map_or(vec!["~*".into()], |keys| keys.iter().map(|(it, held)| key_rule(it, *held)).collect()),
            ),
            (
                "channels",
                self.channels.as_ref().map_or(vec!["&*".into()], |it| it.keys().map(|it| channel_rule(it)).collect()),
            ),
        ]
    }

    /// The rules that would make it again.
    pub fn words(&self) -> Vec<Vec<u8>> {
        let [(_, commands), (_, keys), (_, channels)] = self.describe();
        [
            keys,
            self.channels.iter().map(|_| "resetchannels".into()).collect(),
            channels,
            Vec::from_iter(self.databases.rule()),
            commands,
        ]
        .concat()
    }
}

fn parse_key_rule(rule: &[u8]) -> Option<(Rights, &[u8])> {
    let tilde = rule.iter().position(|&byte| byte == b'~').unwrap_or(rule.len());
    let rights = match &*Word::new(&rule[..tilde]) {
        b"%R" => Rights::READ,
        b"%W" => Rights::WRITE,
        b"%RW" | b"%WR" => Rights::all(),
        _ if tilde == 0 => Rights::all(),
        _ => return None,
    };
    Some((rights, rule.get(tilde + 1..).unwrap_or_default()))
}

/// Whether it stays one word in an ACL file, which has no quoting.
pub fn is_word(text: &[u8]) -> bool {
    !text.iter().any(|byte| byte.is_ascii_whitespace() || matches!(byte, 0 | 0x0b))
}

fn checked(pattern: &[u8]) -> Result<Box<[u8]>, &'static str> {
    is_word(pattern).then(|| pattern.into()).ok_or("Syntax error")
}
