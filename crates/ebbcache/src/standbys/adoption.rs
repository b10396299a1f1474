//! Turning standbys on. The cache's first pod then still serves, and knows nothing of a Lease. A new pod follows it as a
//! plain replica and reports ready, so that the rollout goes on to replace it, and then takes its place.

use std::net::IpAddr;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use engine::{Engine, LinkState};
use failover::Origin;
use kubernetes::{Error, Kind, Lease, Object};
use tokio::time::sleep;

use super::driver::Complaints;
use super::{Door, Standbys, steering};

/// A first pod that cannot be followed, as one of an old release, must not hold up the rollout for longer.
const PATIENCE: Duration = Duration::from_secs(5);
const BETWEEN_LOOKS: Duration = Duration::from_millis(100);

/// Returns once there is no such pod, or no longer.
pub async fn find_origin(engine: &Engine, standbys: &Standbys, lease: &Lease) -> Origin {
    let first = format!("{}-0", standbys.me.pod.rsplit_once('-').map_or("", |(set, _)| set));
    if first == standbys.me.pod {
        return Origin::Founder;
    }
    let (mut complaints, mut last_hope) = (Complaints::default(), Instant::now());
    let link = || engine.replication().status().link;
    let has_copy = || link().is_some_and(|link| link.has_synced);
    while !standbys.is_leaving.load(Relaxed) {
        let state = link().map(|link| link.state);
        match look(engine, lease, &first, state == Some(LinkState::Connected)).await {
            Ok(None) => break,
            Ok(Some(address)) => {
                steering::follow(engine, address, steering::client_port(&engine.settings()));
                if matches!(state, None | Some(LinkState::Sync)) {
                    last_hope = Instant::now();
                }
                let is_ready = has_copy() || last_hope.elapsed() > PATIENCE;
                standbys.view.send_modify(|view| (view.door, view.is_ready) = (Door::Relay(address), is_ready));
            }
            Err(error) => complaints.note(Some(format!("Cannot ask the API server: {error}"))),
        }
        // While the link holds, the first pod has not stopped.
        for _ in 0..20 {
            sleep(BETWEEN_LOOKS).await;
            if link().is_none_or(|link| link.state != LinkState::Connected) {
                break;
            }
        }
    }
    if has_copy() { Origin::Founder } else { Origin::Joiner }
}

/// The address of the first pod, if it serves without a Lease.
async fn look(engine: &Engine, lease: &Lease, first: &str, is_linked: bool) -> Result<Option<IpAddr>, Error> {
    if lease.read().await?.is_some() {
        return Ok(None);
    }
    let is_unmanaged = |pod: &Object| !pod.data["spec"]["containers"].to_string().contains("--failover-lease");
    let serves = |pod: &Object| is_linked || pod.metadata.deletion_timestamp.is_none();
    let pod = lease.api.find(Kind::Pod, first).await?.filter(is_unmanaged).filter(serves);
    let address = pod.and_then(|pod| pod.data["status"]["podIP"].as_str()?.parse().ok());
    // The upgrade has taken the Services' selectors away.
    for service in engine.settings().failover_services.iter().filter(|_| address.is_some()) {
        kubernetes::route(&lease.api, service, first, |service| kubernetes::routed_pod(service).is_none()).await?;
    }
    Ok(address)
}
