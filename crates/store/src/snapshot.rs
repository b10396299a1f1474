//! A snapshot of one instant, taken while the store goes on changing, and without `fork`.
//!
//! Every entry has a parity bit, and between snapshots all agree with the store's. A snapshot begins by flipping the
//! store's, which in O(1) makes every entry *unsaved*; entries made later are born with the new parity. An unsaved
//! entry is recorded, and its bit flipped, by whichever comes first: the walk through the tables, or a write that is
//! about to change or remove it. So each entry of that instant is recorded exactly once, as it was.
//!
//! A large value is not encoded on the spot but [frozen](crate::frozen), and the recorder reads it at its leisure.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use crate::frozen::Link;
use crate::layout::PARITY;
use crate::shared::take_left_behind;
use crate::table::{Position, Table};
use crate::{Db, Entry, Frozen, KeyHash, Location, OldValues, Pacer, Policy, Store, Value};

/// A step of the walk ends once it has recorded this much.
const STEP_BYTES: usize = 64 << 10;
/// Values that hold more memory than this are frozen.
const LARGEST_WHOLE: usize = 128 << 10;
const PREFETCH_DISTANCE: usize = 16;

/// What the eviction policy knows of a key.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct History {
    pub idle_seconds: Option<u64>,
    pub frequency: Option<u8>,
}

/// A key as it was when the snapshot began. It may have been due to expire.
#[derive(Clone, Copy)]
pub struct Saved<'a> {
    pub db: Db,
    pub entry: Entry<'a>,
    pub history: History,
}

/// Receives a snapshot. It is called in the midst of writes, so it may wait, but neither fail nor refuse.
pub trait Recorder: Send {
    /// Returns about how many bytes that took.
    fn record(&mut self, saved: &Saved) -> usize;

    fn record_frozen(&mut self, frozen: Frozen);

    /// Passes on whatever it has gathered.
    fn flush(&mut self) {}

    /// Every key has been recorded.
    fn finish(self: Box<Self>);
}

/// What is left to walk of a table.
#[derive(Clone, Copy)]
pub(crate) struct Unsaved {
    /// The database that the table was when the snapshot began.
    db: Db,
    place: u32,
}

pub(crate) struct Snapshot {
    recorder: Box<dyn Recorder>,
    policy: Policy,
    positions: Vec<Position>,
}

#[inline]
fn is_large(value: Value) -> bool {
    value.size() > LARGEST_WHOLE
}

impl Store {
    /// Fixes the instant. No other snapshot may be under way. Keys come with the history that `policy` uses.
    pub fn begin_snapshot(&mut self, recorder: Box<dyn Recorder>, pacer: Arc<dyn Pacer>, policy: Policy) {
        assert!(self.snapshot.is_none(), "one snapshot at a time");
        self.entries.parity ^= PARITY;
        for (db, table) in self.databases().zip(&mut self.tables) {
            table.unsaved = (table.len > 0).then_some(Unsaved { db, place: 0 });
        }
        self.snapshot = Some(Box::new(Snapshot { recorder, policy, positions: Vec::new() }));
        self.pacer = Some(pacer);
    }

    #[inline]
    pub fn is_snapshotting(&self) -> bool {
        self.snapshot.is_some()
    }

    /// Takes one step of some tens of microseconds. Returns false once every key has been recorded.
    pub fn advance_snapshot(&mut self) -> bool {
        let Some(mut snapshot) = self.snapshot.take() else { return false };
        if !self.walk(&mut snapshot) {
            snapshot.recorder.finish();
            return false;
        }
        self.snapshot = Some(snapshot);
        true
    }

    /// Has all that has been recorded so far passed on.
    pub fn flush_snapshot(&mut self) {
        self.snapshot.iter_mut().for_each(|snapshot| snapshot.recorder.flush());
    }

    /// Whether a write to this key had better wait for the disk: it would displace an old value that has not been
    /// saved, and too many of that kind are waiting already.
    pub fn write_must_wait(&self, db: Db, hash: KeyHash, key: &[u8]) -> bool {
        let Some((pacer, at)) = self.pacer.as_ref().zip(self.find(db, hash, key)) else { return false };
        if self.is_unsaved(at.position) {
            pacer.is_behind(if is_large(self.entry(at).value) { OldValues::Frozen } else { OldValues::Encoded })
        } else {
            self.entries.link(at.position.handle).is_some_and(Link::is_behind)
        }
    }

    /// Whether memory that no key holds any more is waiting for the snapshot to advance.
    #[inline]
    pub fn snapshot_holds_garbage(&self) -> bool {
        self.has_unsaved_flushed() || self.entries.kept.load(Relaxed) > 0
    }

    #[inline]
    fn has_unsaved_flushed(&self) -> bool {
        self.flushed.iter().any(|table| table.unsaved.is_some())
    }

    /// Gets some of that memory back, waiting for the disk if need be. Returns false if there is none, or if
    /// `can_do_without` and frozen values keep no more than their share.
    pub fn free_snapshot_garbage(&mut self, can_do_without: bool) -> bool {
        if self.has_unsaved_flushed() {
            return self.advance_snapshot();
        }
        let (kept, before) = (&self.entries.kept, self.entries.kept.load(Relaxed));
        let is_worth_waiting = |pacer: &&Arc<dyn Pacer>| !can_do_without || pacer.is_behind(OldValues::Frozen);
        if let Some(pacer) = self.pacer.as_ref().filter(|_| before > 0).filter(is_worth_waiting) {
            pacer.wait_while(&|| kept.load(Relaxed) >= before);
        }
        kept.load(Relaxed) < before
    }

    /// Must come before any change to an entry, and before its removal.
    #[inline(always)]
    pub fn preserve(&mut self, at: Location) {
        if self.snapshot.is_some() {
            self.preserve_entry(at);
        }
    }

    #[inline(never)]
    fn preserve_entry(&mut self, at: Location) {
        if let Some(Unsaved { db, .. }) = self.tables[at.db.index()].unsaved
            && self.is_unsaved(at.position)
            && let Some(mut snapshot) = self.snapshot.take()
        {
            self.record(&mut snapshot, Location { db, ..at });
            self.snapshot = Some(snapshot);
        }
    }

    #[inline]
    fn is_unsaved(&self, position: Position) -> bool {
        self.entries.arena.get(position.handle)[0] & PARITY != self.entries.parity
    }

    /// Records part or all of one segment. Returns false if none is left.
    fn walk(&mut self, snapshot: &mut Snapshot) -> bool {
        let mut positions = std::mem::take(&mut snapshot.positions);
        let next =
            |tables: &[Table]| tables.iter().enumerate().find_map(|(index, table)| Some((index, table.unsaved?)));
        // Flushed tables come first, and are freed as they are recorded.
        if let Some((index, Unsaved { db, .. })) = next(&self.flushed) {
            self.flushed[index].last_segment_positions(&mut positions);
            if self.record_some(snapshot, db, &positions) {
                self.free_flushed_segment(index);
            }
        } else if let Some((index, Unsaved { db, place })) = next(&self.tables) {
            let end = self.tables[index].segment_positions(place, &mut positions);
            if self.record_some(snapshot, db, &positions) {
                self.tables[index].unsaved = end.map(|place| Unsaved { db, place });
            }
        } else {
            return false;
        }
        positions.clear();
        snapshot.positions = positions;
        true
    }

    /// Returns false if it stopped short.
    fn record_some(&mut self, snapshot: &mut Snapshot, db: Db, positions: &[Position]) -> bool {
        positions.iter().take(PREFETCH_DISTANCE).for_each(|position| self.entries.arena.prefetch(position.handle));
        let mut bytes = 0;
        for (index, &position) in positions.iter().enumerate() {
            if let Some(later) = positions.get(index + PREFETCH_DISTANCE) {
                self.entries.arena.prefetch(later.handle);
            }
            if self.is_unsaved(position) {
                if bytes >= STEP_BYTES {
                    return false;
                }
                bytes += self.record(snapshot, Location { db, position });
            }
        }
        true
    }

    /// Records or freezes an unsaved entry, as a key of database `at.db`.
    #[inline]
    fn record(&mut self, snapshot: &mut Snapshot, at: Location) -> usize {
        let handle = at.position.handle;
        self.entries.arena.get_mut(handle)[0] ^= PARITY;
        let (db, entry, history) = (at.db, self.entries.get(handle), self.history(at, snapshot.policy));
        if is_large(entry.value) {
            snapshot.recorder.record_frozen(self.freeze(at, history));
            return STEP_BYTES;
        }
        snapshot.recorder.record(&Saved { db, entry, history })
    }

    #[cold]
    fn freeze(&mut self, at: Location, history: History) -> Frozen {
        let index = self.entries.object_index(at.position.handle).expect("a large value is an object");
        take_left_behind();
        let object = self.entries.objects[index].object.freeze();
        let (saved, pacer) = (Saved { db: at.db, entry: self.entry(at), history }, self.pacer.clone());
        let (link, frozen) = Link::open(&saved, object, self.entries.kept.clone(), pacer.expect("a snapshot has one"));
        link.charge();
        self.entries.objects[index].link = Some(link);
        frozen
    }
}
