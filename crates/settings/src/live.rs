//! Reading and changing the settings of a running server.

use std::sync::LazyLock;

use crate::Settings;
use crate::directive::Directive;
use crate::schema::{Setting, Traits};
use crate::table::TABLE;

/// Why CONFIG SET changed nothing. The texts are Redis's, without the leading `ERR`.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum SetError {
    #[error("Unknown option or number of arguments for CONFIG SET - '{0}'")]
    Unknown(String),
    #[error("CONFIG SET failed (possibly related to argument '{name}') - {cause}")]
    Failed { name: String, cause: String },
}

impl Settings {
    /// Every name and alias with its value, as CONFIG GET shows them.
    pub fn entries(&self) -> impl Iterator<Item = (&'static str, String)> {
        self.entries_where(|_| true)
    }

    /// Those whose names are wanted.
    pub fn entries_where(&self, is_wanted: impl Fn(&str) -> bool) -> impl Iterator<Item = (&'static str, String)> {
        Directive::by_name()
            .filter(move |(name, _)| is_wanted(name))
            .map(|(name, directive)| (name, directive.get(self)))
    }

    /// The one that has this name or alias, in any letter case.
    pub fn entry(&self, name: &[u8]) -> Option<(&'static str, String)> {
        Directive::find_with_name(name).map(|(name, directive)| (name, directive.get(self)))
    }

    pub fn get(&self, name: &[u8]) -> Option<String> {
        Directive::find(name).map(|directive| directive.get(self))
    }

    /// Whether a file, a flag or CONFIG SET has named this setting, which the server would otherwise derive.
    pub fn is_given(&self, name: &str) -> bool {
        self.given.contains_key(name)
    }

    /// Takes back every value that the server has derived.
    pub fn forget_derived(&mut self) {
        static DERIVED: LazyLock<Vec<&Setting>> =
            LazyLock::new(|| TABLE.iter().filter(|setting| setting.traits.contains(Traits::DERIVED)).collect());
        for setting in DERIVED.iter() {
            let text = self.given.get(setting.name.as_str()).map_or(setting.default, String::as_str).to_owned();
            (setting.set)(self, &text).expect("it was accepted before");
        }
    }

    /// The directives that were given but mean nothing here.
    pub fn ignored(&self) -> Vec<&'static str> {
        self.inert.keys().copied().collect()
    }

    /// Whether setting this would do nothing at all. To name a TLS file again is to ask for a fresh look at it.
    pub fn has_already(&self, name: &[u8], value: &[u8]) -> bool {
        let is_plain = |it: &Directive| !it.has(Traits::all()) && !it.name().starts_with("tls-");
        Directive::find(name).filter(is_plain).is_some_and(|directive| directive.get(self).as_bytes() == value)
    }

    /// A copy with all of `changes` made. `local` says that the client is on loopback or the Unix socket.
    pub fn changed(&self, changes: &[(&[u8], &[u8])], local: bool) -> Result<Self, SetError> {
        let mut directives: Vec<(Directive, &str)> = Vec::new();
        for (name, _) in changes {
            let typed = || String::from_utf8_lossy(&name[..name.len().min(128)]).into_owned();
            let (known, directive) = Directive::find_with_name(name).ok_or_else(|| SetError::Unknown(typed()))?;
            let cause = if directive.has(Traits::START_ONLY) {
                "can't set immutable config"
            } else if directive.has(Traits::PROTECTED) && !self.enable_protected_configs.allows(local) {
                "can't set protected config"
            } else if directives.iter().any(|(_, earlier)| *earlier == known) {
                "duplicate parameter"
            } else {
                directives.push((directive, known));
                continue;
            };
            return Err(SetError::Failed { name: typed(), cause: cause.into() });
        }
        let mut next = self.clone();
        for ((directive, name), (_, value)) in directives.into_iter().zip(changes) {
            let outcome = directive.set(&mut next, value).and_then(|()| directive.check_promise(&next));
            outcome.map_err(|cause| SetError::Failed { name: name.into(), cause })?;
        }
        next.check_together().map_err(|(name, cause)| SetError::Failed { name: name.into(), cause: cause.into() })?;
        Ok(next)
    }

    /// Finds settings that contradict each other, and blames one.
    pub(crate) fn check_together(&self) -> Result<(), (&'static str, &'static str)> {
        if self.requirepass.is_some() && self.requirepass_file.is_some() {
            Err(("requirepass", "cannot be set together with requirepass-file"))
        } else if self.masterauth.is_some() && self.masterauth_file.is_some() {
            Err(("masterauth", "cannot be set together with masterauth-file"))
        } else if self.aclfile.is_some() && !self.users.is_empty() {
            Err(("aclfile", "cannot be set together with `user` lines; keep all users in one place"))
        } else if self.tls_port != 0 && (self.tls_cert_file.is_none() || self.tls_key_file.is_none()) {
            Err(("tls-port", "needs tls-cert-file and tls-key-file"))
        } else {
            Ok(())
        }
    }
}
