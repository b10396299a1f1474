//! Passes connections on to the primary, for as long as kube-proxy still brings them here. TLS passes unopened.

use std::io;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::io::{AsyncWriteExt, copy, sink};
use tokio::net::TcpStream;
use tokio::runtime::Handle;
use tokio::sync::Semaphore;
use tokio::time::timeout;

/// Then the client is made to connect again, by when the Service should lead straight to the primary.
const LIFETIME: Duration = Duration::from_millis(1500);
/// For the connection to the primary, and for the last replies.
const PATIENCE: Duration = Duration::from_millis(500);

pub struct Relay {
    runtime: Handle,
    places: Arc<Semaphore>,
    last_needed: Mutex<Option<Instant>>,
}

impl Relay {
    pub fn new(runtime: Handle, maxclients: usize) -> Self {
        // Each takes two descriptors.
        Self { runtime, places: Semaphore::new(maxclients.div_ceil(2)).into(), last_needed: Mutex::default() }
    }

    /// Connections have come here just now, or are about to.
    pub fn note_need(&self) {
        *self.last_needed.lock() = Some(Instant::now());
    }

    /// The last client has been sent back to the Service, and has not come here again.
    pub fn is_needless(&self) -> bool {
        self.last_needed.lock().is_none_or(|last| last.elapsed() > LIFETIME + 2 * PATIENCE)
    }

    pub fn pass_on(&self, client: std::net::TcpStream, primary: IpAddr) {
        self.note_need();
        if let Ok(place) = self.places.clone().try_acquire_owned() {
            self.runtime.spawn(async move { (relay(client, primary).await, drop(place)) });
        }
    }
}

async fn relay(client: std::net::TcpStream, primary: IpAddr) -> io::Result<()> {
    let server = timeout(PATIENCE, TcpStream::connect((primary, client.local_addr()?.port()))).await??;
    server.set_nodelay(true)?;
    let (mut requests, mut to_client) = TcpStream::from_std(client)?.into_split();
    let (mut replies, mut to_server) = server.into_split();
    let forward = tokio::spawn(async move {
        _ = timeout(LIFETIME, copy(&mut requests, &mut to_server)).await;
        // The primary answers the whole requests that it has and then closes, so the client is cut between replies.
        to_server.shutdown().await?;
        // Closing with bytes unread would reset the connection, and could overtake those replies.
        timeout(PATIENCE, copy(&mut requests, &mut sink())).await?
    });
    _ = timeout(LIFETIME + PATIENCE, copy(&mut replies, &mut to_client)).await;
    drop(to_client);
    forward.await?.map(drop)
}
