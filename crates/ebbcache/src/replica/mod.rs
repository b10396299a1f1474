//! The thread that follows a primary: it connects, loads a snapshot if need be, and applies the stream.

mod connection;

use std::io::{BufRead, BufReader, ErrorKind, Read};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
pub use connection::Connection;
use engine::{Assignment, Engine, Halt, Link, LinkState, LoadError, Loader};
use replication::{Answer, Framing, Handshake, HandshakeError, Introduction, Payload};
use settings::Settings;

use crate::snapshots;

pub const MAX_LINE: u64 = 4 << 10;
/// Before the next attempt: after a failure of the network, after a refusal, and at least and at most after a failure
/// that each attempt may repeat at the primary's cost.
const SHORT_REST: Duration = Duration::from_millis(100);
const REST_AFTER_REFUSAL: Duration = Duration::from_millis(500);
const LONG_RESTS: [Duration; 2] = [Duration::from_secs(1), Duration::from_secs(32)];

pub type Source<'e> = BufReader<Connection<'e>>;

/// Returns once the server is stopping.
pub fn follow_primaries(engine: &Engine) {
    let (replication, mut long_rest) = (engine.replication(), LONG_RESTS[0]);
    while !replication.is_stopping() {
        let Some(assignment) = replication.assignment(Duration::from_secs(60)) else { continue };
        let start = Instant::now();
        let error = match follow(engine, &assignment) {
            Err(error) if replication.is_current(&assignment) => error,
            _ => continue,
        };
        let halt = match error.downcast_ref() {
            Some(LoadError::Memory { .. } | LoadError::File(rdb::Error { fault: rdb::Fault::TooLarge, .. })) => {
                Some(Halt::lack_of_memory())
            }
            Some(LoadError::File(rdb::Error { fault: rdb::Fault::Io(_), .. })) => None,
            Some(error) => Some(Halt::new(format!("its snapshot cannot be loaded: {error}"))),
            None => error.downcast_ref::<Halt>().cloned(),
        };
        let reason = halt.as_ref().map_or_else(|| format!("{error:#}"), Halt::to_string);
        replication.note_broken(&assignment, reason, halt.as_ref());
        let rest = match halt {
            Some(_) => long_rest,
            None if error.is::<HandshakeError>() => REST_AFTER_REFUSAL,
            None => SHORT_REST.saturating_sub(start.elapsed()),
        };
        long_rest = if halt.is_some() { (2 * long_rest).min(LONG_RESTS[1]) } else { LONG_RESTS[0] };
        replication.rest(&assignment, rest);
    }
}

pub fn password(settings: &Settings) -> Result<Option<Vec<u8>>> {
    let Some(path) = &settings.masterauth_file else { return Ok(settings.masterauth.clone().map(Vec::from)) };
    let text =
        settings::read_file(&settings.dir.join(path)).with_context(|| format!("cannot read {}", path.display()))?;
    Ok(settings::lines(&text).find(|line| !line.is_empty()).map(Vec::from))
}

/// It succeeds only if the link is no longer wanted.
fn follow(engine: &Engine, assignment: &Assignment) -> Result<()> {
    engine.replication().note_link(assignment, |link| link.state = LinkState::Connecting);
    let mut source = BufReader::new(Connection::open(
        engine,
        &assignment.primary,
        Box::new(|| engine.replication().is_current(assignment)),
    )?);
    let answer = shake_hands(engine.introduction(assignment, password(&engine.settings())?), &mut source, || {
        engine.replication().note_accepted(assignment);
        engine.replication().note_link(assignment, |link| link.state = LinkState::Sync);
    })?;
    let mut link = Link::new(engine, assignment.clone(), source.get_ref().peer.clone());
    match answer {
        Answer::Resume(id) if link.resume(id) => log::info!("Resuming the stream of {}", assignment.primary),
        Answer::Snapshot { id, offset, framing } => {
            let start = Instant::now();
            let Some(db) = load(engine, &mut link, &mut source, framing)? else { return Ok(()) };
            if !link.end_load(id, offset, db) {
                return Ok(());
            }
            let (keys, seconds) = (engine.persistence().load.keys_loaded, start.elapsed().as_secs_f64());
            log::info!("Loaded {keys} keys from {} in {seconds:.3} seconds", assignment.primary);
        }
        _ => return Ok(()),
    }
    source.get_mut().is_impatient = true;
    while link.is_wanted() {
        if let Some(ack) = link.attend() {
            source.get_mut().send(&ack)?;
        }
        match link.receive(&mut source) {
            Ok(0) => bail!("it has closed the connection"),
            Ok(_) => link.apply()?,
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            Err(error) => return Err(error.into()),
        }
    }
    bail!("a client has closed the connection")
}

/// `await_snapshot` is called once the other end has agreed to send one.
pub fn shake_hands(introduction: Introduction, source: &mut Source, await_snapshot: impl Fn()) -> Result<Answer> {
    let (mut handshake, greeting) = Handshake::new(introduction);
    source.get_mut().send(&greeting)?;
    loop {
        let mut line = Vec::new();
        source.take(MAX_LINE).read_until(b'\n', &mut line)?;
        ensure!(line.ends_with(b"\n"), "it has closed the connection, or does not speak this protocol");
        match handshake.hear(&line)? {
            Answer::Pending if handshake.awaits_snapshot() => await_snapshot(),
            Answer::Pending => {}
            Answer::Send(request) => source.get_mut().send(&request)?,
            answer => return Ok(answer),
        }
    }
}

/// Returns the database that the stream has selected, unless the link is no longer wanted.
fn load(engine: &Engine, link: &mut Link, source: &mut Source, framing: Framing) -> Result<Option<u16>> {
    source.get_mut().signed_at = Some(Instant::now());
    let mut payload = Payload::new(&mut *source, framing);
    // The old data stays until the header has shown that this is a snapshot which can be read.
    let mut loader = Loader::new(engine, &mut payload as &mut dyn Read)?;
    if !link.begin_load(if let Framing::Length(len) = framing { len } else { 0 }) {
        return Ok(None);
    }
    while !link.has_made_way() && link.is_wanted() {
        std::thread::sleep(Duration::from_millis(1));
    }
    let is_whole = snapshots::fill(engine, &mut loader, |woven| {
        link.weave(woven)?;
        link.attend();
        Ok(link.is_wanted())
    })?;
    let db = is_whole.then(|| loader.position().map_or(0, |position| position.db));
    drop(loader);
    if is_whole {
        // The mark may come in a read of its own.
        std::io::copy(&mut payload, &mut std::io::sink())?;
    }
    source.get_mut().signed_at = None;
    Ok(db)
}
