//! Users and their rights.
//!
//! A [`User`] never changes: an edit replaces it and raises a version. Each connection holds its user, and compares
//! that version once a turn, after reading its requests. So a check takes no lock, and a command sent after an edit
//! has been answered is judged by it.

mod absent;
mod command_rules;
mod databases;
mod files;
mod journal;
mod selector;
mod user;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};

pub use files::Requirement;
pub use journal::{Journal, Reason, Scene};
use parking_lot::{Mutex, RwLock, RwLockReadGuard};
pub use selector::{Denial, Selector};
use settings::Settings;
pub use user::{Password, User};

use crate::spec::Specs;

pub const DEFAULT_USER: &str = "default";

/// By name. The default user is always among them.
pub type Users = BTreeMap<Arc<str>, Arc<User>>;

pub struct Access {
    pub specs: Specs,
    users: RwLock<Users>,
    version: AtomicU64,
    needs_password: AtomicBool,
    /// Locked before `users`.
    requirement: Mutex<Requirement>,
    pub journal: Mutex<Journal>,
}

impl Access {
    /// Only the default user. [`Self::load_at_start`] reads the rest, and any file.
    pub fn new(specs: Specs, settings: &Settings) -> Self {
        let (requirement, mut user) = (Requirement::without_file(settings), User::initial(specs));
        user.require(&requirement.passwords);
        Self {
            specs,
            needs_password: AtomicBool::new(!user.is_open()),
            users: RwLock::new([(user.name.clone(), user.into())].into()),
            version: AtomicU64::new(1),
            requirement: Mutex::new(requirement),
            journal: Mutex::default(),
        }
    }

    /// Whether a new connection must authenticate.
    pub fn needs_password(&self) -> bool {
        self.needs_password.load(Acquire)
    }

    /// Rises with each edit.
    #[inline]
    pub fn version(&self) -> u64 {
        self.version.load(Acquire)
    }

    pub fn users(&self) -> RwLockReadGuard<'_, Users> {
        self.users.read()
    }

    pub fn user(&self, name: &[u8]) -> Option<Arc<User>> {
        self.users().get(str::from_utf8(name).ok()?).cloned()
    }

    pub fn default_user(&self) -> Arc<User> {
        self.users()[DEFAULT_USER].clone()
    }

    /// Changes the users in one step. `change` must change nothing if it fails.
    pub fn edit<T>(&self, change: impl FnOnce(&mut Users) -> T) -> T {
        let mut users = self.users.write();
        let outcome = change(&mut users);
        self.needs_password.store(!users[DEFAULT_USER].is_open(), Release);
        self.version.fetch_add(1, Release);
        outcome
    }

    /// The present form of a user, unless it was deleted, even if another has its name now.
    pub fn successor(&self, user: &User) -> Option<Arc<User>> {
        self.users().get(&user.name).filter(|present| present.is_same_account(user)).cloned()
    }
}
