//! The pod's own objects on the API server: a small client, and the requests that failover and the chart make with it.
//!
//! All of it must run inside a tokio runtime.

mod api;
mod cluster_map;
mod lease;
mod secret;
mod service;

pub use api::{Api, Error, Kind, Object};
pub use cluster_map::ClusterMap;
pub use lease::Lease;
pub use secret::create_secret;
pub use service::{route, routed_pod};
