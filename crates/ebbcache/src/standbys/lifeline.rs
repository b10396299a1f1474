//! Tells a standby at once that its primary's process has ended, so that it need not wait out its promise.
//!
//! The standby keeps a silent TCP connection to the primary, which only the end of that process closes. A mistake would
//! make two primaries, so it takes two signs: that connection ends in order, and the port of the heartbeats is closed.
//! A firewall can feign the second, but resets connections. A proxy can feign the first, but passes no datagrams.

use std::io::{self, ErrorKind};
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use failover::RunId;
use socket2::{SockRef, TcpKeepalive};
use tokio::io::{AsyncReadExt, AsyncWriteExt, Interest};
use tokio::net::{TcpListener, TcpStream, UdpSocket};
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};

/// More than a cache has standbys.
pub const MAX_LIFELINES: usize = 8;
/// For the connection and its greeting.
const PATIENCE: Duration = Duration::from_secs(1);
const RETRY: Duration = Duration::from_millis(100);
/// A process that ends closes its sockets one by one, so the port is tried more than once.
const KNOCKS: [Duration; 3] = [Duration::from_millis(5), Duration::from_millis(25), Duration::from_millis(200)];

/// Where a process holds lifelines, and where it takes heartbeats.
#[derive(Clone, Copy)]
pub struct Ports {
    pub lifelines: SocketAddr,
    pub heartbeats: SocketAddr,
}

/// Keeps the connections of those who name this process, for as long as they do.
pub async fn hold(listener: TcpListener, me: RunId) {
    let places = Arc::new(Semaphore::new(MAX_LIFELINES));
    while let Ok(place) = places.clone().acquire_owned().await {
        match listener.accept().await {
            Ok((stream, _)) => drop(tokio::spawn(async move { (hold_one(stream, me).await, drop(place)) })),
            Err(_) => sleep(RETRY).await,
        }
    }
}

async fn hold_one(mut stream: TcpStream, me: RunId) -> io::Result<()> {
    if timeout(PATIENCE, stream.read_u64()).await?? == me.0 {
        stream.write_u8(0).await?;
        await_close(&mut stream).await?;
    }
    Ok(())
}

/// Returns only once that process has surely ended.
pub async fn await_end(run: RunId, ports: Ports, own_address: IpAddr) {
    while !matches!(watch(run, ports, own_address).await, Ok(true)) {
        sleep(RETRY).await;
    }
}

async fn watch(run: RunId, ports: Ports, own_address: IpAddr) -> io::Result<bool> {
    let greet = async {
        let mut stream = TcpStream::connect(ports.lifelines).await?;
        stream.write_u64(run.0).await?;
        stream.read_u8().await.map(|_| stream)
    };
    await_close(&mut timeout(PATIENCE, greet).await??).await?;
    let socket = UdpSocket::bind((own_address, 0)).await?;
    socket.connect(ports.heartbeats).await?;
    for wait in KNOCKS {
        let knock = async {
            socket.send(&[]).await?;
            socket.ready(Interest::ERROR).await?;
            socket.take_error()?.map_or(Ok(()), Err)
        };
        if let Ok(Err(error)) = timeout(wait, knock).await {
            return Ok(error.kind() == ErrorKind::ConnectionRefused);
        }
    }
    Ok(false)
}

/// It succeeds only if the other end closes in order.
async fn await_close(stream: &mut TcpStream) -> io::Result<()> {
    let interval = Duration::from_secs(5);
    SockRef::from(&*stream).set_tcp_keepalive(&TcpKeepalive::new().with_time(interval).with_interval(interval))?;
    match stream.read(&mut [0]).await? {
        0 => Ok(()),
        _ => Err(ErrorKind::InvalidData.into()),
    }
}

#[cfg(test)]
mod tests {
    use std::io::{Read, Write};
    use std::net::Ipv4Addr;

    use super::*;

    const LOCAL: IpAddr = IpAddr::V4(Ipv4Addr::LOCALHOST);
    const RUN: RunId = RunId(7);

    fn runtime() -> tokio::runtime::Runtime {
        tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap()
    }

    /// What a standby concludes from a primary that greets it or not, and then closes its sockets in this way.
    fn seems_ended(greets: bool, resets: bool, closes_heartbeats: bool) -> bool {
        let (listener, beats) = (std::net::TcpListener::bind((LOCAL, 0)), std::net::UdpSocket::bind((LOCAL, 0)));
        let (listener, beats) = (listener.unwrap(), beats.unwrap());
        let ports = Ports { lifelines: listener.local_addr().unwrap(), heartbeats: beats.local_addr().unwrap() };
        let _beats = (!closes_heartbeats).then_some(beats);
        std::thread::spawn(move || {
            let (mut stream, _) = listener.accept().unwrap();
            stream.read_exact(&mut [0; 8]).unwrap();
            stream.write_all(if greets { &[0] } else { &[] }).unwrap();
            SockRef::from(&stream).set_linger(resets.then_some(Duration::ZERO)).unwrap();
        });
        matches!(runtime().block_on(watch(RUN, ports, LOCAL)), Ok(true))
    }

    #[test]
    fn only_both_signs_together_show_an_end() {
        testkit::wait_until("the end is seen", || seems_ended(true, false, true));
        assert!(!seems_ended(true, false, false), "a proxy has closed the connection");
        assert!(!seems_ended(true, true, true), "a firewall rejects everything");
        assert!(!seems_ended(false, false, true), "it was another process");
    }

    #[test]
    fn a_process_holds_only_the_lifelines_that_name_it() {
        runtime().block_on(async {
            let listener = TcpListener::bind((LOCAL, 0)).await.unwrap();
            let address = listener.local_addr().unwrap();
            tokio::spawn(hold(listener, RUN));
            for run in [RUN.0, 8].repeat(2 * MAX_LIFELINES) {
                let mut stream = TcpStream::connect(address).await.unwrap();
                stream.write_u64(run).await.unwrap();
                assert_eq!(stream.read_u8().await.is_ok(), run == RUN.0);
            }
        });
    }
}
