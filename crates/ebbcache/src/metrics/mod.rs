//! `metrics-port`: Prometheus series and probes, on one thread of their own.

mod series;

use std::collections::VecDeque;
use std::convert::Infallible;
use std::time::Duration;

use anyhow::Context;
use engine::Engine;
use hyper::header::{CONTENT_TYPE, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Response, StatusCode};
use hyper_util::rt::TokioIo;
use settings::Settings;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::{JoinHandle, JoinSet};

use crate::listeners;
use crate::standbys::Standbys;

/// On each address. A new connection displaces the oldest, so slow clients cannot keep a probe out.
const MAX_CONNECTIONS: usize = 16;
const MAX_CONNECTION_TIME: Duration = Duration::from_secs(10);
const MAX_REQUEST_BYTES: usize = 16 << 10;
/// After a failure to accept, as when descriptors have run out.
const RETRY: Duration = Duration::from_millis(100);

#[derive(Clone, Copy)]
struct Subject {
    engine: &'static Engine,
    standbys: Option<&'static Standbys>,
}

/// The most descriptors that it holds.
pub fn descriptors(settings: &Settings) -> usize {
    if settings.metrics_port == 0 { 0 } else { (MAX_CONNECTIONS + 2) * settings.bind.len() }
}

/// Serves until the process ends, so that the probes are still answered during a shutdown.
pub fn start(engine: &'static Engine, standbys: Option<&'static Standbys>, settings: &Settings) -> anyhow::Result<()> {
    let listeners = listeners::open_tcp(settings, settings.metrics_port)?;
    if listeners.is_empty() {
        return Ok(());
    }
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let (mut tasks, _entered) = (JoinSet::new(), runtime.enter());
    for listener in listeners {
        tasks.spawn(accept(TcpListener::from_std(listener.socket.try_clone()?.into())?, Subject { engine, standbys }));
        log::info!("Serving metrics on {}", listener.name);
    }
    let thread = std::thread::Builder::new().name("metrics".into());
    thread.spawn(move || runtime.block_on(tasks.join_all())).context("cannot start the metrics thread")?;
    Ok(())
}

async fn accept(listener: TcpListener, subject: Subject) {
    let mut connections = VecDeque::<JoinHandle<()>>::new();
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            tokio::time::sleep(RETRY).await;
            continue;
        };
        connections.retain(|connection| !connection.is_finished());
        if connections.len() >= MAX_CONNECTIONS
            && let Some(oldest) = connections.pop_front()
        {
            oldest.abort();
        }
        connections.push_back(tokio::spawn(serve(stream, subject)));
        // Lets a request that has arrived be answered before a burst of connections can displace it.
        tokio::task::yield_now().await;
    }
}

async fn serve(stream: TcpStream, subject: Subject) {
    let service = service_fn(|request| {
        std::future::ready(Ok::<_, Infallible>(respond(subject, request.method(), request.uri().path())))
    });
    let mut http = http1::Builder::new();
    http.keep_alive(false).half_close(true).max_buf_size(MAX_REQUEST_BYTES);
    let _ = tokio::time::timeout(MAX_CONNECTION_TIME, http.serve_connection(TokioIo::new(stream), service)).await;
}

fn respond(Subject { engine, standbys }: Subject, method: &Method, path: &str) -> Response<String> {
    let (status, body) = match path {
        _ if !matches!(*method, Method::GET | Method::HEAD) => (StatusCode::METHOD_NOT_ALLOWED, "use GET\n".into()),
        "/metrics" => (StatusCode::OK, series::render(engine, standbys)),
        "/livez" => (StatusCode::OK, "alive\n".into()),
        "/readyz" => match engine.unready_reason() {
            None => (StatusCode::OK, "ready\n".into()),
            Some(reason) => (StatusCode::SERVICE_UNAVAILABLE, format!("not ready: {reason}\n")),
        },
        _ => (StatusCode::NOT_FOUND, "try /metrics, /livez or /readyz\n".into()),
    };
    let mut response = Response::new(body);
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(prometheus::TEXT_FORMAT));
    response
}
