//! Passes what is published here on to every other node. A node gets a connection and a thread with its first message.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Read};
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::time::Duration;

use anyhow::{Result, ensure};
use bytes::Bytes;
use engine::{Engine, Membership};
use settings::Address;

use crate::replica::{Connection, MAX_LINE, Source, password};

/// Messages keep their memory until every node has them, so one that is silent for this long loses its share.
const PATIENCE: Duration = Duration::from_secs(2);

/// Whole commands, and their number.
struct Batch(Vec<Bytes>, usize);

impl Batch {
    fn len(&self) -> usize {
        self.0.iter().map(Bytes::len).sum()
    }
}

struct Outlet {
    batches: Sender<Arc<Batch>>,
    queued: Arc<AtomicUsize>,
    is_overflowing: bool,
}

pub async fn serve(engine: &'static Engine, membership: Membership<'static>) {
    let mut outlets = HashMap::<(String, u16), Outlet>::new();
    loop {
        let (mut commands, count) = std::future::poll_fn(|cx| membership.shared.relay.poll_take(cx)).await;
        let mut batch = Batch(Vec::new(), count);
        commands.take_pieces(|piece| batch.0.push(piece));
        let (batch, view, mut known) = (Arc::new(batch), membership.shared.view(), std::mem::take(&mut outlets));
        let most = Some(engine.settings().client_output_buffer_limit.replica.hard).filter(|&most| most > 0);
        for peer in view.peers().map(|peer| (peer.ip.clone(), peer.port)) {
            let address = || Address { host: peer.0.clone(), port: peer.1 };
            let Some(mut outlet) = known.remove(&peer).or_else(|| open(engine, address())) else { continue };
            let overflows = most.is_some_and(|most| outlet.queued.load(Relaxed) > most);
            if !overflows {
                outlet.queued.fetch_add(batch.len(), Relaxed);
                _ = outlet.batches.send(batch.clone());
            } else if !outlet.is_overflowing {
                log::warn!("Node {} misses messages: it has passed client-output-buffer-limit", address());
            }
            outlet.is_overflowing = overflows;
            outlets.insert(peer, outlet);
        }
        tokio::task::yield_now().await;
    }
}

fn open(engine: &'static Engine, address: Address) -> Option<Outlet> {
    let ((batches, receiver), queued) = (channel(), Arc::<AtomicUsize>::default());
    let outlet = Outlet { batches, queued: queued.clone(), is_overflowing: false };
    let thread = std::thread::Builder::new().name("relay".into());
    let started = thread.spawn(move || forward(engine, &address, &receiver, &queued));
    started.inspect_err(|error| log::warn!("Cannot pass messages on to a node: {error}")).ok().map(|_| outlet)
}

fn forward(engine: &Engine, address: &Address, receiver: &Receiver<Arc<Batch>>, queued: &AtomicUsize) {
    let (mut link, mut last_failure) = (None, None);
    while let Ok(first) = receiver.recv() {
        let batches: Vec<_> = std::iter::once(first).chain(receiver.try_iter()).collect();
        // The node may have closed a connection that was idle, or have been restarted.
        link.take_if(|link: &mut Source| !link.get_mut().resume());
        let outcome = link.take().map_or_else(|| connect(engine, address), Ok).and_then(|mut source| {
            batches.iter().flat_map(|batch| &batch.0).try_for_each(|piece| source.get_mut().send(piece))?;
            (0..batches.iter().map(|batch| batch.1).sum()).try_for_each(|_| hear(&mut source)).map(|()| source)
        });
        queued.fetch_sub(batches.iter().map(|batch| batch.len()).sum(), Relaxed);
        let failure = outcome.map(|source| link = Some(source)).err().map(|error| format!("{error:#}"));
        if let Some(failure) = failure.as_ref().filter(|_| failure != last_failure) {
            log::warn!("Node {address} misses messages: {failure}");
        }
        last_failure = failure;
    }
}

fn connect<'e>(engine: &'e Engine, address: &Address) -> Result<Source<'e>> {
    let (settings, mut connection) = (engine.settings(), Connection::open(engine, address, Box::new(|| true))?);
    connection.patience = Some(PATIENCE);
    let mut source = BufReader::with_capacity(1 << 10, connection);
    if let Some(password) = password(&settings)? {
        let words = ["AUTH"].into_iter().chain(settings.masteruser.as_deref()).map(str::as_bytes).chain([&*password]);
        source.get_mut().send(&replication::encode(&words.collect::<Vec<_>>()))?;
        hear(&mut source)?;
    }
    Ok(source)
}

fn hear(source: &mut Source) -> Result<()> {
    let mut line = Vec::new();
    source.take(MAX_LINE).read_until(b'\n', &mut line)?;
    ensure!(!line.is_empty(), "it has closed the connection");
    ensure!(matches!(line[0], b':' | b'+'), "it answers {}", line.trim_ascii_end().escape_ascii());
    Ok(())
}
