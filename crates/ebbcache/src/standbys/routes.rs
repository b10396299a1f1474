//! Keeps the Services pointed at this pod while it is the primary.

use std::time::Duration;

use kubernetes::Api;
use tokio::time::timeout;

use super::driver::Complaints;
use super::{Door, Standbys, View};

/// Finds a selector that someone else has changed.
const CHECK_INTERVAL: Duration = Duration::from_secs(5);
const RETRY: Duration = Duration::from_millis(200);

/// kube-proxy follows the first change at once and further ones a second later, so the order of `services` matters.
pub async fn keep_routed(standbys: &Standbys, api: Api, services: Vec<String>) {
    let (mut views, mut complaints) = (standbys.view.subscribe(), Complaints::default());
    let serves = |view: &View| view.door == Door::Open;
    while views.wait_for(serves).await.is_ok() {
        let mut failure = None;
        for service in &services {
            match kubernetes::route(&api, service, &standbys.me.pod, |_| serves(&standbys.view())).await {
                Ok(true) => log::info!("The Service {service} now leads to this pod"),
                Ok(false) => {}
                Err(error) => failure = Some(format!("Cannot set the selector of the Service {service}: {error}")),
            }
        }
        let pause = if failure.is_some() { RETRY } else { CHECK_INTERVAL };
        complaints.note(failure);
        _ = timeout(pause, views.wait_for(|view| !serves(view))).await;
    }
}
