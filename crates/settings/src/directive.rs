//! A name that can be read and set, whether or not it has an effect.

use std::collections::HashMap;
use std::sync::LazyLock;

use crate::Settings;
use crate::inert::{INERT, Inert};
use crate::kinds::Parsed;
use crate::schema::{Setting, Traits};
use crate::table::TABLE;

#[derive(Clone, Copy)]
pub(crate) enum Directive {
    Setting(&'static Setting),
    Inert(&'static Inert),
}

/// Whether the value of this setting must stay out of logs, MONITOR and SLOWLOG.
pub fn is_secret(name: &[u8]) -> bool {
    Directive::find(name).is_some_and(|directive| directive.has(Traits::SECRET))
}

impl Directive {
    pub fn all() -> impl Iterator<Item = Self> {
        TABLE.iter().map(Self::Setting).chain(INERT.iter().map(Self::Inert))
    }

    pub fn find(name: &[u8]) -> Option<Self> {
        Self::find_with_name(name).map(|(_, directive)| directive)
    }

    /// Also returns the name or alias that matched, in its own spelling.
    pub fn find_with_name(name: &[u8]) -> Option<(&'static str, Self)> {
        static INDEX: LazyLock<HashMap<&[u8], (&str, Directive)>> =
            LazyLock::new(|| Directive::by_name().map(|entry| (entry.0.as_bytes(), entry)).collect());
        INDEX.get(name).or_else(|| INDEX.get(&*name.to_ascii_lowercase())).copied()
    }

    /// Each under its name and under each alias.
    pub fn by_name() -> impl Iterator<Item = (&'static str, Self)> {
        Self::all().flat_map(|directive| directive.names().map(move |name| (name, directive)))
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Setting(setting) => &setting.name,
            Self::Inert(inert) => inert.name,
        }
    }

    /// The name, then the aliases.
    pub fn names(self) -> impl Iterator<Item = &'static str> {
        let aliases = if let Self::Setting(setting) = self { setting.aliases } else { &[] };
        std::iter::once(self.name()).chain(aliases.iter().copied())
    }

    /// Whether it has any of these.
    pub fn has(self, wanted: Traits) -> bool {
        match self {
            Self::Setting(setting) => setting.traits.intersects(wanted),
            Self::Inert(_) => false,
        }
    }

    /// Whether a file may give it several words.
    pub fn is_list(self) -> bool {
        if let Self::Setting(setting) = self { setting.is_list } else { true }
    }

    pub fn get(self, settings: &Settings) -> String {
        match self {
            Self::Setting(setting) => (setting.get)(settings),
            Self::Inert(inert) => settings.inert.get(inert.name).map_or(inert.default, String::as_str).into(),
        }
    }

    pub fn set(self, settings: &mut Settings, value: &[u8]) -> Parsed<()> {
        let text = str::from_utf8(value).or(Err("argument must be UTF-8 text"))?;
        match self {
            Self::Setting(setting) => {
                (setting.set)(settings, text)?;
                if self.has(Traits::DERIVED) {
                    settings.given.insert(self.name(), self.get(settings));
                }
                Ok(())
            }
            Self::Inert(inert) => (inert.normalize)(text).map(|value| _ = settings.inert.insert(inert.name, value)),
        }
    }

    /// Refuses a value that promises what the server does not do.
    pub fn check_promise(self, settings: &Settings) -> Parsed<()> {
        match self {
            Self::Inert(Inert { refusal: Some(why), default, .. }) if self.get(settings) != *default => {
                Err(format!("not supported: {why}"))
            }
            _ => Ok(()),
        }
    }
}
