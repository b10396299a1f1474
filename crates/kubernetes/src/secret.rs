//! The Secret with the password.

use serde_json::json;

use crate::{Api, Error, Kind};

/// Returns false if there is one of that name, which stays as it is. It gets no labels, so that Argo CD does not take
/// it for its own and prune it.
pub async fn create_secret(api: &Api, name: &str, key: &str, value: &str) -> Result<bool, Error> {
    match api.create(Kind::Secret, &Kind::Secret.object(name, json!({"stringData": {key: value}}))).await {
        Err(Error::Conflict) => Ok(false),
        outcome => outcome.map(|_| true),
    }
}
