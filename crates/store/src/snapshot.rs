//! A snapshot of one instant, taken while the store goes on changing, and without `fork`.
//!
//! Every entry has a parity bit, and between snapshots all agree with the store's. A snapshot begins by flipping the
//! store's, which in O(1) makes every entry *unsaved*; entries made later are born with the new parity. An unsaved
//! entry is recorded, and its bit flipped, by whichever comes first: the walk, or a write that is about to change or
//! remove it. So each entry of that instant is recorded exactly once, as it was.
//!
//! An entry does not say which database it is in. Where only one has keys, the walk reads the arena's pages from end to
//! end, and misses no cache. It goes through the tables for any others, and for what defragmentation has moved behind it.
//!
//! A large value is not encoded on the spot but [frozen](crate::frozen), and the recorder reads it at its leisure.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use crate::arena::Handle;
use crate::frozen::Link;
use crate::layout::PARITY;
use crate::shared::take_left_behind;
use crate::table::Table;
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
    /// How many entries are unsaved.
    left: usize,
    /// The one database that had keys, and the arena's slabs that are yet to be read.
    slabs: Option<(Db, Range<usize>)>,
    handles: Vec<Handle>,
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
        // The entries of a table that was flushed earlier would pass for unsaved.
        let only = self.databases().find(|db| self.tables[db.index()].len == self.len() && self.flushed.is_empty());
        let slabs = only.map(|db| (db, self.entries.arena.slabs()));
        self.snapshot = Some(Box::new(Snapshot { recorder, policy, left: self.len(), slabs, handles: Vec::new() }));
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
        if self.is_unsaved(at.position.handle) {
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
            // A walk that ends here leaves the rest of the table as plain garbage.
            return self.advance_snapshot() || self.has_garbage();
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
            && self.is_unsaved(at.position.handle)
            && let Some(mut snapshot) = self.snapshot.take()
        {
            self.record(&mut snapshot, db, at.position.handle);
            self.snapshot = Some(snapshot);
        }
    }

    #[inline]
    fn is_unsaved(&self, handle: Handle) -> bool {
        self.entries.arena.get(handle)[0] & PARITY != self.entries.parity
    }

    /// Records part or all of one segment or slab. Returns false if nothing is left.
    fn walk(&mut self, snapshot: &mut Snapshot) -> bool {
        let mut handles = std::mem::take(&mut snapshot.handles);
        let next =
            |tables: &[Table]| tables.iter().enumerate().find_map(|(index, table)| Some((index, table.unsaved?)));
        if snapshot.left == 0 {
            self.tables.iter_mut().chain(&mut self.flushed).for_each(|table| table.unsaved = None);
            return false;
        } else if let Some((index, Unsaved { db, .. })) = next(&self.flushed) {
            // Flushed tables come first, and are freed as they are recorded.
            self.flushed[index].last_segment_handles(&mut handles);
            if self.record_some(snapshot, db, &handles) {
                self.free_flushed_segment(index);
            }
        } else if let Some((db, slabs)) = snapshot.slabs.clone().filter(|(_, slabs)| !slabs.is_empty()) {
            self.entries.arena.handles_in(slabs.start, &mut handles);
            if self.record_some(snapshot, db, &handles) {
                snapshot.slabs = Some((db, slabs.start + 1..slabs.end));
            }
        } else {
            let (index, Unsaved { db, place }) = next(&self.tables).expect("an unsaved entry is in a table");
            let end = self.tables[index].segment_handles(place, &mut handles);
            if self.record_some(snapshot, db, &handles) {
                self.tables[index].unsaved = end.map(|place| Unsaved { db, place });
            }
        }
        handles.clear();
        snapshot.handles = handles;
        true
    }

    /// Returns false if it stopped short.
    fn record_some(&mut self, snapshot: &mut Snapshot, db: Db, handles: &[Handle]) -> bool {
        handles.iter().take(PREFETCH_DISTANCE).for_each(|&handle| self.entries.arena.prefetch(handle));
        let mut bytes = 0;
        for (index, &handle) in handles.iter().enumerate() {
            if let Some(&later) = handles.get(index + PREFETCH_DISTANCE) {
                self.entries.arena.prefetch(later);
            }
            if self.is_unsaved(handle) {
                if bytes >= STEP_BYTES {
                    return false;
                }
                bytes += self.record(snapshot, db, handle);
            }
        }
        true
    }

    /// Records or freezes an unsaved entry, as a key of database `db`.
    #[inline(always)]
    fn record(&mut self, snapshot: &mut Snapshot, db: Db, handle: Handle) -> usize {
        // Before the parity changes: a load of the header cannot be forwarded from a store to one of its bytes.
        let (entry, history) = (self.entries.get(handle), self.history(handle, snapshot.policy));
        let bytes = if is_large(entry.value) {
            snapshot.recorder.record_frozen(self.freeze(db, handle, history));
            STEP_BYTES
        } else {
            snapshot.recorder.record(&Saved { db, entry, history })
        };
        self.entries.arena.get_mut(handle)[0] ^= PARITY;
        snapshot.left -= 1;
        bytes
    }

    #[cold]
    fn freeze(&mut self, db: Db, handle: Handle, history: History) -> Frozen {
        let index = self.entries.object_index(handle).expect("a large value is an object");
        take_left_behind();
        let object = self.entries.objects[index].object.freeze();
        let (saved, pacer) = (Saved { db, entry: self.entries.get(handle), history }, self.pacer.clone());
        let (link, frozen) = Link::open(&saved, object, self.entries.kept.clone(), pacer.expect("a snapshot has one"));
        link.charge();
        self.entries.objects[index].link = Some(link);
        frozen
    }
}
