//! A user, and the rules that make one.

use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;

use settings::Settings;
use sha2::{Digest, Sha256};
use store::Db;
use subtle::{Choice, ConstantTimeEq};

use super::selector::is_word;
use super::{DEFAULT_USER, Denial, Selector};
use crate::error::quoted;
use crate::spec::Request;
use crate::spec::{Specs, Topic};
use crate::words::Word;

/// Of passwords, patterns, command rules and selectors together. A check may look at each.
const MAX_RULES: usize = 16 << 10;
const MAX_NAME: usize = 1024;

/// Only the SHA-256 is kept.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Password([u8; 32]);

impl Password {
    pub fn hash(text: &[u8]) -> Self {
        Self(Sha256::digest(text).into())
    }

    fn from_hex(text: &[u8]) -> Result<Self, &'static str> {
        let mut hash = [0; 32];
        (!text.iter().any(u8::is_ascii_uppercase) && hex::decode_to_slice(text, &mut hash).is_ok())
            .then_some(Self(hash))
            .ok_or("The password hash must be exactly 64 characters and contain only lowercase hexadecimal characters")
    }
}

impl fmt::Display for Password {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(&hex::encode(self.0))
    }
}

/// Why rules were refused. It never holds a password.
#[derive(Debug, thiserror::Error)]
pub enum RuleError {
    #[error("Usernames can't contain spaces or null characters")]
    NameWithSpaces,
    #[error("Usernames must be UTF-8 text of 1 to {MAX_NAME} bytes")]
    BadName,
    #[error("Unmatched parenthesis in acl selector starting at '{0}'.")]
    Unmatched(String),
    #[error("Error in ACL SETUSER modifier '{rule}': {cause}")]
    Rule { rule: String, number: usize, cause: &'static str },
}

#[derive(Clone)]
pub struct User {
    /// All forms of one account share this allocation.
    pub name: Arc<str>,
    is_enabled: bool,
    takes_any_password: bool,
    /// Only shown again: payloads are always checked.
    skips_sanitizing: bool,
    pub passwords: Vec<Password>,
    pub root: Selector,
    pub selectors: Vec<Selector>,
}

impl User {
    /// One without rights.
    pub fn new(name: &[u8], specs: Specs, settings: &Settings) -> Result<Self, RuleError> {
        if !is_word(name) {
            return Err(RuleError::NameWithSpaces);
        }
        let name = str::from_utf8(name).ok().filter(|name| (1..=MAX_NAME).contains(&name.len()));
        Ok(Self::blank(name.ok_or(RuleError::BadName)?.into(), Selector::new(specs, settings)))
    }

    fn blank(name: Arc<str>, root: Selector) -> Self {
        let (passwords, selectors) = Default::default();
        Self { name, is_enabled: false, takes_any_password: false, skips_sanitizing: false, passwords, root, selectors }
    }

    /// The default user, until something says otherwise.
    pub fn initial(specs: Specs) -> Self {
        Self {
            is_enabled: true,
            takes_any_password: true,
            ..Self::blank(DEFAULT_USER.into(), Selector::everything(specs))
        }
    }

    pub fn is_same_account(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.name, &other.name)
    }

    /// Makes these its only passwords. Without one, any will do.
    pub fn require(&mut self, passwords: &[Password]) {
        (self.takes_any_password, self.passwords) = (passwords.is_empty(), passwords.into());
    }

    pub fn takes_any_password(&self) -> bool {
        self.takes_any_password
    }

    pub fn is_open(&self) -> bool {
        self.is_enabled && self.takes_any_password
    }

    pub fn accepts(&self, password: &Password) -> bool {
        let matches = self.passwords.iter().fold(Choice::from(0), |found, own| found | own.0.ct_eq(&password.0));
        self.is_enabled && (self.takes_any_password || matches.into())
    }

    pub fn has_all_rights(&self) -> bool {
        self.all_selectors().any(Selector::allows_everything)
    }

    pub fn check(&self, call: Request, db: Db) -> Result<(), Denial> {
        let mut denial = None;
        for selector in self.all_selectors() {
            let Err(reason) = selector.check(call, db) else { return Ok(()) };
            denial = denial.max(Some(reason));
        }
        Err(denial.expect("there is a root selector"))
    }

    pub fn may_use_channel(&self, topic: Topic, name: &[u8]) -> bool {
        self.all_selectors().any(|selector| selector.may_use_channel(topic, name))
    }

    fn all_selectors(&self) -> impl Iterator<Item = &Selector> {
        std::iter::once(&self.root).chain(&self.selectors)
    }

    /// A selector may span several words, from one that begins with `(` to one that ends with `)`.
    pub fn with_rules<'w>(
        mut self,
        mut words: impl Iterator<Item = &'w [u8]>,
        settings: &Settings,
    ) -> Result<Self, RuleError> {
        let mut number = 0;
        while let Some(first) = words.next() {
            let mut rule = Cow::from(first);
            while rule.starts_with(b"(") && !rule.ends_with(b")") {
                let next = words.next().ok_or_else(|| RuleError::Unmatched(shown(first)))?;
                rule.to_mut().extend([b" ", next].concat());
            }
            number += 1;
            self.apply(&rule, settings).map_err(|cause| RuleError::Rule { rule: shown(&rule), number, cause })?;
        }
        Ok(self)
    }

    fn apply(&mut self, rule: &[u8], settings: &Settings) -> Result<(), &'static str> {
        match (&*Word::new(rule), rule) {
            (_, []) => {}
            (b"ON", _) => self.is_enabled = true,
            (b"OFF", _) => self.is_enabled = false,
            (b"SANITIZE-PAYLOAD", _) => self.skips_sanitizing = false,
            (b"SKIP-SANITIZE-PAYLOAD", _) => self.skips_sanitizing = true,
            (b"NOPASS", _) => self.require(&[]),
            (b"RESETPASS", _) => (self.takes_any_password, self.passwords) = (false, Vec::new()),
            (b"CLEARSELECTORS", _) => self.selectors.clear(),
            (b"RESET", _) => *self = Self::blank(self.name.clone(), Selector::new(self.root.specs(), settings)),
            (_, [b'>', text @ ..]) => self.add_password(Password::hash(text)),
            (_, [b'#', hex @ ..]) => self.add_password(Password::from_hex(hex)?),
            (_, [b'<', text @ ..]) => self.remove_password(Password::hash(text))?,
            (_, [b'!', hex @ ..]) => self.remove_password(Password::from_hex(hex)?)?,
            (_, [b'(', rules @ .., b')']) => {
                let mut selector = Selector::new(self.root.specs(), settings);
                for rule in rules.split(|&byte| byte == b' ').filter(|rule| !rule.is_empty()) {
                    selector.apply(rule)?;
                    check_count(selector.len())?;
                }
                self.selectors.push(selector);
            }
            _ => self.root.apply(rule)?,
        }
        check_count(self.passwords.len() + self.all_selectors().map(Selector::len).sum::<usize>())
    }

    fn add_password(&mut self, password: Password) {
        self.takes_any_password = false;
        if !self.passwords.contains(&password) {
            self.passwords.push(password);
        }
    }

    fn remove_password(&mut self, password: Password) -> Result<(), &'static str> {
        let place = self.passwords.iter().position(|own| *own == password);
        self.passwords.remove(place.ok_or("The password you are trying to remove from the user does not exist")?);
        Ok(())
    }

    pub fn flags(&self) -> Vec<&'static str> {
        let mut flags = vec![if self.is_enabled { "on" } else { "off" }];
        flags.extend(self.takes_any_password.then_some("nopass"));
        flags.push(if self.skips_sanitizing { "skip-sanitize-payload" } else { "sanitize-payload" });
        flags
    }

    /// Its name, then the rules that would make it again.
    pub fn words(&self) -> Vec<Vec<u8>> {
        let mut words: Vec<Vec<u8>> = std::iter::once(&*self.name).chain(self.flags()).map(Vec::from).collect();
        words.extend(self.passwords.iter().map(|password| format!("#{password}").into()));
        words.extend(self.root.words());
        words.extend(self.selectors.iter().map(|selector| [b"(", &*selector.words().join(&b' '), b")"].concat()));
        words
    }

    /// As in ACL LIST and an ACL file.
    pub fn line(&self) -> Vec<u8> {
        [b"user ", &*self.words().join(&b' ')].concat()
    }
}

fn check_count(rules: usize) -> Result<(), &'static str> {
    if rules > MAX_RULES { Err("A user can have at most 16384 rules") } else { Ok(()) }
}

/// A rule for an error text, as far as any password in it.
fn shown(rule: &[u8]) -> String {
    match rule.iter().position(|byte| b"<>".contains(byte)) {
        Some(sign) => format!("{}...", quoted(&rule[..=sign])),
        None => quoted(rule).into(),
    }
}
