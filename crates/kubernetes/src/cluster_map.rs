//! A ConfigMap as the store of a cluster's map. The chart creates it and sets the goal in it.

use serde_json::{Value, json};

use crate::{Api, Error, Kind};

#[derive(Clone)]
pub struct ClusterMap {
    pub api: Api,
    pub name: String,
}

impl ClusterMap {
    /// The version, and the text under each key.
    pub async fn read<const N: usize>(&self, keys: [&str; N]) -> Result<(String, [String; N]), Error> {
        let object = self.api.get(Kind::ConfigMap, &self.name).await?;
        let texts = keys.map(|key| object.data["data"][key].as_str().unwrap_or_default().to_owned());
        Ok((object.metadata.resource_version.unwrap_or_default(), texts))
    }

    /// Changes keys that are the chart's, and leaves them to it again.
    pub async fn preempt(&self, texts: &[(&str, &str)]) -> Result<(), Error> {
        let data: Value = texts.iter().copied().collect();
        let object = self.api.patch(Kind::ConfigMap, &self.name, json!({"data": data})).await?;
        self.api.disown(Kind::ConfigMap, &self.name, object).await
    }

    /// Changes one key, if the ConfigMap is at that version. Returns the new one.
    pub async fn write(&self, version: &str, key: &str, text: &str) -> Result<String, Error> {
        let patch = json!({"metadata": {"resourceVersion": version}, "data": {key: text}});
        Ok(self.api.patch(Kind::ConfigMap, &self.name, patch).await?.metadata.resource_version.unwrap_or_default())
    }
}
