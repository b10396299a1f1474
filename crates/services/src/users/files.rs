//! Users and passwords in files: `user` lines, `aclfile` and `requirepass-file`.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use settings::{LoadError, Settings, UserLine};

use super::user::RuleError;
use super::{Access, DEFAULT_USER, Password, User, Users};
use crate::spec::Specs;

/// What `requirepass` or `requirepass-file` asks of the default user.
pub struct Requirement {
    /// None leaves the default user as it is.
    pub(super) passwords: Vec<Password>,
    file: Option<PathBuf>,
    /// Why the file was no good at the last look.
    complaint: Option<LoadError>,
}

impl Requirement {
    pub(super) fn without_file(settings: &Settings) -> Self {
        let password = settings.requirepass.as_ref().map(|text| Password::hash(text.as_bytes()));
        Self { passwords: Vec::from_iter(password), file: None, complaint: None }
    }

    fn read(settings: &Settings) -> Result<Self, LoadError> {
        let Some(path) = &settings.requirepass_file else { return Ok(Self::without_file(settings)) };
        let path = settings.dir.join(path);
        Ok(Self { passwords: read_passwords(&path)?, file: Some(path), complaint: None })
    }

    /// A saved `nopass` must not switch a password off, nor a saved hash outlive a secret that has been rotated.
    fn apply_to(&self, default: &mut User) {
        if !self.passwords.is_empty() && (default.passwords.is_empty() || self.file.is_some()) {
            default.require(&self.passwords);
        }
    }

    /// The new one, if CONFIG SET changes it.
    pub fn changed(old: &Settings, new: &Settings) -> Result<Option<Self>, LoadError> {
        let differs = old.requirepass != new.requirepass || old.requirepass_file != new.requirepass_file;
        differs.then(|| Self::read(new)).transpose()
    }
}

fn failure(place: impl ToString, cause: impl ToString) -> LoadError {
    LoadError { place: place.to_string(), cause: cause.to_string() }
}

fn read_text(path: &Path) -> Result<Vec<u8>, LoadError> {
    match settings::read_file(path) {
        Ok(text) if text.contains(&0) => {
            Err(failure(path.display(), "holds NUL bytes, as UTF-16 does; save it as UTF-8"))
        }
        read => read.map_err(|error| failure(path.display(), error)),
    }
}

/// One to a line. Neither an empty file, nor a blank line or a comment, may let a stranger in.
fn read_passwords(path: &Path) -> Result<Vec<Password>, LoadError> {
    const MOST: usize = 16;
    let text = read_text(path)?;
    let lines: crate::Map<_, ()> =
        settings::lines(&text).filter(|it| !it.trim_ascii().is_empty()).map(|it| (it, ())).collect();
    if !(1..=MOST).contains(&lines.len()) {
        Err(failure(path.display(), format!("must hold 1 to {MOST} lines, each a password")))
    } else if lines.len() > 1
        && lines.keys().any(|line| line.split(u8::is_ascii_whitespace).find(|it| !it.is_empty()) == Some(b"#"))
    {
        Err(failure(path.display(), "cannot have comments, since each line is a password"))
    } else {
        Ok(lines.into_keys().map(Password::hash).collect())
    }
}

/// As in Redis, an ACL file has no quoting.
fn read_acl_file(path: &Path) -> Result<Vec<UserLine>, LoadError> {
    let mut users = Vec::new();
    for (line, number) in settings::lines(&read_text(path)?).zip(1..) {
        let place = format!("{}:{number}", path.display());
        let words: Vec<_> =
            line.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty()).map(Vec::from).collect();
        match &words[..] {
            [] => {}
            [first, ..] if first.starts_with(b"#") => {}
            [first, words @ ..] if first.eq_ignore_ascii_case(b"user") && !words.is_empty() => {
                users.push(UserLine { place, words: words.to_vec() });
            }
            _ => return Err(failure(place, "should start with user keyword followed by the username")),
        }
    }
    Ok(users)
}

fn parse_user(line: &UserLine, specs: Specs, settings: &Settings) -> Result<User, LoadError> {
    let mut words = line.words.iter().map(Vec::as_slice);
    let user =
        User::new(words.next().unwrap_or_default(), specs, settings).and_then(|user| user.with_rules(words, settings));
    user.map_err(|error| match error {
        RuleError::Rule { rule, cause, .. } if rule.starts_with(['+', '-', '~', '%', '&', '(']) => {
            failure(&line.place, format!("'{rule}': {cause}"))
        }
        // It may be a password that lacks its `>`, and this goes to the log.
        RuleError::Rule { number, cause, .. } => failure(&line.place, format!("rule {number}: {cause}")),
        error => failure(&line.place, error),
    })
}

impl Access {
    /// Replaces all users with those of `aclfile`, or of the `user` lines. A mistake anywhere changes nothing.
    pub fn load(&self, settings: &Settings) -> Result<(), LoadError> {
        let lines = match &settings.aclfile {
            Some(path) => read_acl_file(&settings.dir.join(path))?,
            None => settings.users.clone(),
        };
        let mut loaded = crate::Map::default();
        for line in &lines {
            let user = parse_user(line, self.specs, settings)?;
            if let Some(earlier) = loaded.insert(user.name.clone(), user) {
                return Err(failure(&line.place, format!("Duplicate user '{}' found", earlier.name)));
            }
        }
        let requirement = self.requirement.lock();
        requirement.apply_to(loaded.entry(DEFAULT_USER.into()).or_insert_with(|| User::initial(self.specs)));
        self.edit(|users| {
            let carry_over = |mut user: User| {
                user.name = users.get(&user.name).map_or(user.name, |present| present.name.clone());
                (user.name.clone(), Arc::new(user))
            };
            *users = loaded.into_values().map(carry_over).collect::<Users>();
        });
        Ok(())
    }

    pub fn save(&self, path: &Path) -> std::io::Result<()> {
        let text: Vec<u8> = self.users().values().flat_map(|user| user.line().into_iter().chain([b'\n'])).collect();
        settings::write_file(path, &text)
    }

    /// The `user` lines for CONFIG REWRITE. The default user has one only if the other settings would not make it.
    pub fn config_lines(&self, settings: &Settings) -> Vec<UserLine> {
        let mut implied = User::initial(self.specs);
        implied.require(&self.requirement.lock().passwords);
        let (users, implied) = (self.users(), implied.words());
        let words =
            users.values().map(|user| user.words()).filter(|words| settings.aclfile.is_none() && *words != implied);
        words.map(|words| UserLine { place: String::new(), words }).collect()
    }

    /// Whether a user is as `line` says. The default user's password may come from `requirepass`.
    pub fn has_user_as(&self, line: &UserLine, settings: &Settings) -> bool {
        let Ok(mut user) = parse_user(line, self.specs, settings) else { return false };
        if *user.name == *DEFAULT_USER {
            self.requirement.lock().apply_to(&mut user);
        }
        self.users().get(&user.name).is_some_and(|present| present.words() == user.words())
    }

    pub fn require(&self, requirement: Requirement) {
        let mut current = self.requirement.lock();
        self.set_default_passwords(&requirement.passwords);
        *current = requirement;
    }

    fn set_default_passwords(&self, passwords: &[Password]) {
        self.edit(|users| users.get_mut(DEFAULT_USER).map(|user| Arc::make_mut(user).require(passwords)));
    }

    /// Reads the users and the password that the settings give. Call it before any client is accepted.
    pub fn load_at_start(&self, settings: &Settings) -> Result<(), LoadError> {
        self.require(Requirement::read(settings)?);
        self.load(settings)
    }

    /// Follows a change of `requirepass-file`. Clients that have authenticated stay.
    pub fn reload_password(&self) {
        let mut requirement = self.requirement.lock();
        let Some(read) = requirement.file.as_deref().map(read_passwords) else { return };
        match &read {
            Ok(passwords) if requirement.passwords != *passwords => {
                requirement.passwords.clone_from(passwords);
                self.set_default_passwords(passwords);
                log::info!("Reloaded requirepass-file");
            }
            Err(error) if requirement.complaint.as_ref() != Some(error) => {
                log::warn!("Keeping the old password: {error}")
            }
            _ => {}
        }
        requirement.complaint = read.err();
    }
}
