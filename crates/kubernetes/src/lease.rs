//! A Lease as the store of failover's record.

use failover::{Reply, Request, Stored};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{MicroTime, OwnerReference};
use k8s_openapi::jiff::Timestamp;
use serde_json::json;

use crate::{Api, Error, Kind, Object};

/// The annotation that holds the record. The Lease's own fields repeat parts of it for people.
const RECORD: &str = "ebbcache/record";

/// The servers create it, since Argo CD leaves a chart's Leases out.
#[derive(Clone)]
pub struct Lease {
    pub api: Api,
    pub name: String,
    /// The Service with which it is deleted.
    pub owner: String,
}

impl Lease {
    pub async fn serve(&self, request: Request) -> Result<Reply, Error> {
        let outcome = match request {
            Request::Read => self.read().await.map(Reply::Read),
            Request::Write(stored) => self.write(stored).await.map(Reply::Written),
        };
        if let Err(Error::Conflict) = outcome { Ok(Reply::Conflict) } else { outcome }
    }

    pub async fn read(&self) -> Result<Option<Stored>, Error> {
        let Some(Object { metadata, .. }) = self.api.find(Kind::Lease, &self.name).await? else { return Ok(None) };
        let text = metadata.annotations.as_ref().and_then(|annotations| annotations.get(RECORD));
        let record = serde_json::from_str(text.map_or("", String::as_str))
            .map_err(|error| Error::Failed(format!("it holds no record of ebbcache's; delete it ({error})")))?;
        Ok(Some(Stored { version: metadata.resource_version, record }))
    }

    async fn write(&self, Stored { version, record }: Stored) -> Result<String, Error> {
        let spec = json!({
            "holderIdentity": record.primary.pod,
            "leaseDurationSeconds": failover::LAPSE.as_secs(),
            "leaseTransitions": record.epoch - 1,
            "renewTime": MicroTime(Timestamp::now()),
        });
        let text = json!(record).to_string();
        let written = match version {
            Some(version) => {
                let metadata = json!({"resourceVersion": version, "annotations": {RECORD: text}});
                match self.api.patch(Kind::Lease, &self.name, json!({"metadata": metadata, "spec": spec})).await {
                    Err(Error::Missing(_)) => Err(Error::Conflict),
                    outcome => outcome,
                }
            }
            None => {
                let mut lease = Kind::Lease.object(&self.name, json!({"spec": spec}));
                lease.metadata.annotations = Some([(RECORD.into(), text)].into());
                self.create(lease).await
            }
        };
        Ok(written?.metadata.resource_version.unwrap_or_default())
    }

    /// Replacing a Lease that does not exist creates it, and needs the right to create only that name. No stored
    /// Lease has the version 1, so one that exists stays as it is.
    async fn create(&self, mut lease: Object) -> Result<Object, Error> {
        let owner = self.api.get(Kind::Service, &self.owner).await?.metadata;
        lease.metadata.owner_references = Some(vec![OwnerReference {
            api_version: "v1".into(),
            kind: "Service".into(),
            name: self.owner.clone(),
            uid: owner.uid.unwrap_or_default(),
            ..OwnerReference::default()
        }]);
        lease.metadata.resource_version = Some("1".into());
        self.api.replace(Kind::Lease, &lease).await
    }
}
