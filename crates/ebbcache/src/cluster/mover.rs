//! The thread that brings the keys into line with the map: it removes those of other caches, and imports slots.

use std::io::{BufReader, ErrorKind, Read};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use cluster::{Move, MoveId, Slots};
use engine::{Engine, Import, Loader, Membership, announced};
use parking_lot::{Condvar, Mutex};
use replication::{Answer, Framing, Introduction, Payload};
use settings::Address;

use crate::replica::{Connection, Source, password, shake_hands};

const BETWEEN_LOOKS: Duration = Duration::from_millis(100);

#[derive(Clone, Default, PartialEq, Eq)]
pub struct Task {
    pub kept: Option<Slots>,
    pub import: Option<(Move, Address)>,
}

#[derive(Clone, Default)]
pub struct Done {
    /// It has no keys but in these slots.
    pub tidy_for: Option<Slots>,
    /// An import whose target may have acknowledged all of it.
    pub copied: Option<MoveId>,
    /// With the reason.
    pub ended: Option<(MoveId, String)>,
}

#[derive(Default)]
pub struct Mover {
    task: Mutex<Task>,
    has_task: Condvar,
    done: Mutex<Done>,
}

impl Mover {
    pub fn assign(&self, task: Task) {
        let mut current = self.task.lock();
        if *current != task {
            (*current, self.done.lock().tidy_for) = (task, None);
            self.has_task.notify_one();
        }
    }

    pub fn done(&self) -> Done {
        self.done.lock().clone()
    }

    /// Returns once the server is stopping. It calls `notify` whenever more is done.
    pub fn run(&self, engine: &Engine, membership: Membership, notify: impl Fn()) {
        while !engine.replication().is_stopping() {
            let mut current = self.task.lock();
            let (task, done) = (current.clone(), self.done());
            // An import is made once, and its keys stay until the map says what has become of it.
            let has_ended = task.import.as_ref().is_some_and(|(it, _)| done.ended.is_some_and(|(id, _)| id == it.id));
            let Some(kept) = task.kept.as_ref().filter(|_| done.tidy_for.is_none() && !has_ended) else {
                self.has_task.wait_for(&mut current, BETWEEN_LOOKS);
                continue;
            };
            drop(current);
            let Some(removed) = membership.keep_only(kept, || *self.task.lock() == task) else {
                self.has_task.wait_for(&mut self.task.lock(), BETWEEN_LOOKS / 10);
                continue;
            };
            if removed > 0 {
                log::info!("Removed {removed} keys of slots that other caches own");
            }
            if let Some((offer, source)) = &task.import {
                let outcome = import(engine, membership, offer, source, || {
                    self.done.lock().copied = Some(offer.id);
                    notify();
                });
                let reason = outcome.map_or_else(|error| format!("{error:#}"), |()| "it was interrupted here".into());
                self.done.lock().ended = Some((offer.id, reason));
            } else if let current = self.task.lock()
                && *current == task
            {
                self.done.lock().tidy_for = task.kept;
            }
            notify();
        }
    }
}

/// It succeeds only if the import is no longer wanted.
fn import(
    engine: &Engine,
    membership: Membership,
    offer: &Move,
    address: &Address,
    note_copied: impl Fn(),
) -> Result<()> {
    let (mut import, settings) = (membership.import(offer.clone())?, engine.settings());
    let mut source = BufReader::new(Connection::open(engine, address, Box::new(|| membership.wants(offer)))?);
    let introduction = Introduction {
        user: settings.masteruser.clone(),
        password: password(&settings)?,
        port: announced(&settings).port,
        slot_move: Some(offer.id.0),
        ..Introduction::default()
    };
    let Answer::Snapshot { offset, framing, .. } = shake_hands(introduction, &mut source, || {})? else {
        bail!("its source has sent no snapshot");
    };
    if !load(engine, &mut import, &mut source, framing)? {
        return Ok(());
    }
    note_copied();
    source.get_mut().is_impatient = true;
    while import.is_wanted() {
        if let Some(ack) = import.attend(offset) {
            source.get_mut().send(&ack)?;
        }
        match import.receive(&mut source) {
            Ok(0) => bail!("its source has closed the connection"),
            Ok(_) => import.apply()?,
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            Err(error) => return Err(error.into()),
        }
    }
    Ok(())
}

/// Returns whether it got to the end.
fn load(engine: &Engine, import: &mut Import, source: &mut Source, framing: Framing) -> Result<bool> {
    source.get_mut().signed_at = Some(std::time::Instant::now());
    let mut payload = Payload::new(&mut *source, framing);
    let mut loader = Loader::for_import(engine, &mut payload as &mut dyn Read)?;
    while let Some(parts) = loader.next_parts().context("its snapshot cannot be loaded")? {
        for part in parts {
            if !import.is_wanted() {
                return Ok(false);
            }
            import.make_way()?;
            part.insert(engine)?;
        }
        import.weave(&loader.take_woven())?;
    }
    import.weave(&loader.take_woven())?;
    drop(loader);
    // The mark may come in a read of its own.
    std::io::copy(&mut payload, &mut std::io::sink())?;
    source.get_mut().signed_at = None;
    Ok(true)
}
