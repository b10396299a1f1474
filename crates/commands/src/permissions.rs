//! Holds calls to their users' rights.

use services::Env;
use services::clients::Client;
use services::error::{Error, Result};
use services::users::{Reason, Scene, User};
use services::words::OwnedWords;
use store::Db;

use crate::call::Call;
use crate::client_info::describe;
use crate::session::Session;
use crate::table::TABLE;

/// Refuses a call that the user has no right to, and notes that for ACL LOG.
#[inline(never)]
pub fn permit(env: &Env, user: &User, client: &Client, db: Db, call: Call, scene: Scene) -> Result<()> {
    let Err(denial) = user.check(call.request(), db) else { return Ok(()) };
    if let Some((reason, object)) = denial.subject(call.request()) {
        note_refusal(env, client, (reason, scene), user.name.as_bytes(), object);
    }
    Err(denial.error(&user.name, call.request()))
}

pub fn note_refusal(env: &Env, client: &Client, kind: (Reason, Scene), user: &[u8], object: &[u8]) {
    let client = describe(client, env.services);
    env.services.access.journal.lock().note(env.now, env.settings.acllog_max_len, &client, kind, user, object);
}

/// For a reply that names keys of any database: the user must be allowed KEYS or SCAN in each.
pub fn check_may_list_keys(env: &Env, session: &Session) -> Result<()> {
    let may_run = |words: [&str; 2]| {
        let mut owned = OwnedWords::default();
        owned.extend(words.iter());
        let Some(command) = TABLE.resolve(owned.all()) else { return false };
        let request = Call::new(command, owned.all(), &env.services.hasher).request();
        (0..env.settings.databases).all(|db| session.user.check(request, Db(db as u16)).is_ok())
    };
    if !session.is_restricted || may_run(["SCAN", "0"]) || may_run(["KEYS", "*"]) {
        return Ok(());
    }
    Err(Error::text(format!("NOPERM User {} has no permissions to list keys", session.user.name)))
}
