//! Requests for single objects of the pod's namespace, as the pod's service account.

use std::time::Duration;

use futures_lite::StreamExt;
use k8s_openapi::api::{coordination, core};
use kube::api::{ApiResource, Patch, PatchParams, PostParams, WatchEvent, WatchParams};
use serde_json::{Value, json};

/// An API server that is slower than this counts as down.
const TIMEOUT: Duration = Duration::from_secs(3);

/// Typed `metadata`, and all else as JSON in `data`. One type for every kind keeps the program small.
pub type Object = kube::api::DynamicObject;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The object is not at the version that the request named, or exists already.
    #[error("it was changed meanwhile")]
    Conflict,
    #[error("{0}")]
    Missing(String),
    #[error("{0}")]
    Denied(String),
    /// A write may have taken effect, or may yet.
    #[error("{0}")]
    Failed(String),
}

impl Error {
    pub(crate) fn failed(cause: &dyn std::error::Error) -> Self {
        let root = std::iter::successors(Some(cause), |cause| cause.source()).last();
        Self::Failed(root.unwrap_or(cause).to_string())
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Kind {
    ConfigMap,
    Lease,
    Pod,
    Secret,
    Service,
}

impl Kind {
    fn resource(self) -> ApiResource {
        match self {
            Self::ConfigMap => ApiResource::erase::<core::v1::ConfigMap>(&()),
            Self::Lease => ApiResource::erase::<coordination::v1::Lease>(&()),
            Self::Pod => ApiResource::erase::<core::v1::Pod>(&()),
            Self::Secret => ApiResource::erase::<core::v1::Secret>(&()),
            Self::Service => ApiResource::erase::<core::v1::Service>(&()),
        }
    }

    /// One that is not stored yet.
    pub fn object(self, name: &str, data: Value) -> Object {
        Object::new(name, &self.resource()).data(data)
    }
}

/// Clones share their connections. No request is retried.
#[derive(Clone)]
pub struct Api(kube::Client);

impl Api {
    pub fn in_cluster() -> Result<Self, Error> {
        let outside = |error| Error::Failed(format!("this is not a pod with a service account's token: {error}"));
        let mut config = kube::Config::incluster().map_err(outside)?;
        config.default_retry = false;
        config.try_into().map(Self).map_err(|error: kube::Error| Error::failed(&error))
    }

    fn of(&self, kind: Kind) -> kube::Api<Object> {
        kube::Api::default_namespaced_with(self.0.clone(), &kind.resource())
    }

    pub async fn get(&self, kind: Kind, name: &str) -> Result<Object, Error> {
        answer(self.of(kind).get(name)).await
    }

    pub async fn find(&self, kind: Kind, name: &str) -> Result<Option<Object>, Error> {
        match self.get(kind, name).await {
            Err(Error::Missing(_)) => Ok(None),
            outcome => outcome.map(Some),
        }
    }

    /// Announces the object's versions as they come, for a minute at most.
    pub async fn watch(&self, kind: Kind, name: &str, announce: impl Fn(String)) -> Result<(), Error> {
        const SECONDS: u32 = 60;
        // With bookmarks this counts as a streamed list, which an API server on an older etcd refuses.
        let parameters =
            WatchParams::default().disable_bookmarks().fields(&format!("metadata.name={name}")).timeout(SECONDS);
        let follow = async {
            let objects = self.of(kind);
            let mut events = std::pin::pin!(objects.watch(&parameters, "0").await?);
            while let Some(event) = events.try_next().await? {
                match event {
                    WatchEvent::Added(it) | WatchEvent::Modified(it) => {
                        announce(it.metadata.resource_version.unwrap_or_default())
                    }
                    WatchEvent::Error(status) => return Err(kube::Error::Api(status)),
                    _ => {}
                }
            }
            Ok(())
        };
        // A connection that has broken in silence would never end by itself.
        let outcome = tokio::time::timeout(Duration::from_secs(SECONDS.into()) + TIMEOUT, follow).await;
        outcome.map_err(|error| Error::failed(&error))?.map_err(|error| Error::failed(&error))
    }

    /// No role can grant this for one name alone.
    pub async fn create(&self, kind: Kind, object: &Object) -> Result<Object, Error> {
        answer(self.of(kind).create(&PostParams::default(), object)).await
    }

    /// A compare-and-swap on the object's `resource_version`.
    pub async fn replace(&self, kind: Kind, object: &Object) -> Result<Object, Error> {
        let name = object.metadata.name.as_deref().unwrap_or_default();
        answer(self.of(kind).replace(name, &PostParams::default(), object)).await
    }

    /// A JSON merge patch. It is a compare-and-swap if it gives `metadata.resourceVersion`.
    pub async fn patch(&self, kind: Kind, name: &str, patch: Value) -> Result<Object, Error> {
        let parameters = PatchParams { field_manager: Some(MANAGER.into()), ..PatchParams::default() };
        answer(self.of(kind).patch(name, &parameters, &Patch::Merge(patch))).await
    }

    /// Gives up the fields that [`Self::patch`] has set in `object`. Helm's server-side apply fails on a field that
    /// another manager owns.
    pub(crate) async fn disown(&self, kind: Kind, name: &str, object: Object) -> Result<(), Error> {
        let mut managers = object.metadata.managed_fields.unwrap_or_default();
        if managers.extract_if(.., |entry| entry.manager.as_deref() == Some(MANAGER)).count() > 0 {
            // An empty list would be taken for no change, and one empty entry clears it.
            managers.resize_with(managers.len().max(1), Default::default);
            let metadata = json!({"resourceVersion": object.metadata.resource_version, "managedFields": managers});
            self.patch(kind, name, json!({"metadata": metadata})).await?;
        }
        Ok(())
    }
}

/// Who the API server says has set the fields that [`Api::patch`] changes.
const MANAGER: &str = "ebbcache";

async fn answer(request: impl Future<Output = kube::Result<Object>>) -> Result<Object, Error> {
    let late = |_| Error::Failed("the API server did not answer in time".into());
    tokio::time::timeout(TIMEOUT, request).await.map_err(late)?.map_err(|error| match error {
        kube::Error::Api(status) => match status.code {
            401 | 403 => Error::Denied(status.message),
            404 => Error::Missing(status.message),
            409 => Error::Conflict,
            _ => Error::Failed(status.message),
        },
        error => Error::failed(&error),
    })
}
