//! Holds calls to their users' rights.

use services::Env;
use services::clients::Client;
use services::error::Result;
use services::users::{Reason, Scene, User};
use store::Db;

use crate::call::Call;
use crate::client_info::describe;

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
