//! Services that lead to one pod, which the servers choose.
//!
//! The chart gives them no selector, so neither an upgrade nor a re-render has one to put back.

use serde_json::{Value, json};

use crate::{Api, Error, Kind, Object};

const POD_NAME: &str = "statefulset.kubernetes.io/pod-name";
/// The chart's leave to set the selector. It goes in the same write in which the chart takes the selector back.
const ROUTED: &str = "ebbcache/routed";

pub fn routed_pod(service: &Object) -> Option<&str> {
    service.data["spec"]["selector"][POD_NAME].as_str()
}

/// Has the Service lead to `pod`, if `is_wanted` says so of its present state. That is asked after the Service is read
/// and the write names the version read, so a write that is late cannot undo a newer one. Returns whether it changed.
pub async fn route(api: &Api, name: &str, pod: &str, is_wanted: impl FnOnce(&Object) -> bool) -> Result<bool, Error> {
    let mut service = api.get(Kind::Service, name).await?;
    if !service.metadata.annotations.as_ref().is_some_and(|it| it.contains_key(ROUTED)) || !is_wanted(&service) {
        return Ok(false);
    }
    let (old, new) = (&service.data["spec"]["selector"], json!({POD_NAME: pod}));
    let differs = *old != new;
    if differs {
        let removals = old.as_object().into_iter().flatten().map(|(label, _)| (label.clone(), Value::Null));
        let selector: Value = removals.chain([(POD_NAME.into(), pod.into())]).collect();
        let metadata = json!({"resourceVersion": service.metadata.resource_version});
        service = api.patch(Kind::Service, name, json!({"metadata": metadata, "spec": {"selector": selector}})).await?;
    }
    api.disown(Kind::Service, name, service).await.map(|()| differs)
}
