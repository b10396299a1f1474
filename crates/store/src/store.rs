//! The databases of one shard.

use std::sync::Arc;

use arrayvec::ArrayVec;
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

use crate::arena::MAX_SLABS;
use crate::entries::Entries;
use crate::eviction::Evictor;
use crate::layout::Shape;
use crate::maintenance::DefragCursor;
use crate::snapshot::Snapshot;
use crate::table::{Position, Table};
use crate::tally::Tally;
use crate::{Cursor, Deadline, Entry, KeyHash, KeyHasher, Kind, Pacer, Record, Slot, UnixMillis, Value};

/// What the table spends on a key, in bytes.
pub const TABLE_SHARE: usize = 9;

/// A database's number.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Db(pub u16);

impl Db {
    #[inline]
    pub fn index(self) -> usize {
        self.0.into()
    }
}

/// Where a key is. Removing or changing other keys leaves it valid; inserting one, or maintenance, does not.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Location {
    pub db: Db,
    pub(crate) position: Position,
}

/// A key's location, with what finding it has shown of its value. Changing the key makes it invalid.
#[derive(Clone, Copy)]
pub struct Found {
    pub at: Location,
    pub(crate) shape: Shape,
}

impl Found {
    #[inline(always)]
    pub fn kind(self) -> Kind {
        self.shape.kind
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct DbStats {
    pub keys: usize,
    pub expiring: usize,
    pub with_field_deadline: usize,
    /// The sum of the expiring keys' deadlines, in Unix milliseconds.
    pub deadline_sum: i128,
}

/// A shard's memory, in bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    /// Resident pages of entries, holes included.
    pub pages: usize,
    /// Free slots in those pages.
    pub holes: usize,
    /// Large values and long keys, on the general heap, with what a snapshot keeps of their old versions.
    pub heap: usize,
    /// Hash tables, expires tables and the eviction policy's records.
    pub tables: usize,
}

impl Usage {
    /// What counts against `maxmemory`. A few holes are free of charge, since the next writes will fill them; without
    /// that, evicting a key would gain nothing until a whole page was empty.
    #[inline]
    pub fn charged(&self) -> usize {
        self.resident() - self.holes.min(self.tolerated_holes())
    }

    #[inline]
    pub fn resident(&self) -> usize {
        self.pages + self.heap + self.tables
    }

    #[inline]
    pub fn tolerated_holes(&self) -> usize {
        (192 << 10) + self.pages / 64
    }
}

pub struct Store {
    /// Only for a store that is empty, and has one database.
    pub tally: Option<Box<Tally>>,
    pub(crate) entries: Entries,
    pub(crate) tables: Vec<Table>,
    /// Flushed databases that are still being freed.
    pub(crate) flushed: Vec<Table>,
    pub(crate) evictor: Evictor<Location>,
    pub(crate) defrag_cursor: DefragCursor,
    pub(crate) rng: SmallRng,
    len: usize,
    /// The sum of `Table::bytes`, flushed tables included.
    pub(crate) table_bytes: usize,
    /// Nothing in any database is due before this.
    pub(crate) earliest: Deadline,
    pub(crate) snapshot: Option<Box<Snapshot>>,
    /// That of the latest snapshot, whose frozen values may outlast the walk.
    pub(crate) pacer: Option<Arc<dyn Pacer>>,
}

impl Store {
    pub fn new(databases: usize, hasher: KeyHasher, seed: u64, now: UnixMillis) -> Self {
        let mut entries = Entries::new(hasher);
        entries.eras.now = now;
        Self {
            tally: None,
            entries,
            tables: (0..databases).map(|_| Table::default()).collect(),
            flushed: Vec::new(),
            evictor: Evictor::new(now),
            defrag_cursor: DefragCursor::default(),
            rng: SmallRng::seed_from_u64(seed),
            len: 0,
            table_bytes: 0,
            earliest: Deadline::NEVER,
            snapshot: None,
            pacer: None,
        }
    }

    /// Finds a key whether or not it has expired.
    #[inline(always)]
    pub fn find(&self, db: Db, hash: KeyHash, key: &[u8]) -> Option<Location> {
        self.find_with_due(db, hash, key).map(|(found, _)| found.at)
    }

    /// Also returns the earlier of the key's deadline and its fields'.
    #[inline(always)]
    pub fn find_with_due(&self, db: Db, hash: KeyHash, key: &[u8]) -> Option<(Found, Deadline)> {
        let mut position = self.tables[db.index()].find_likely(hash)?;
        // The rare path only redirects the usual one, so that the answer can stay in registers.
        loop {
            if let Some((shape, due)) = self.entries.if_named(position.handle, key) {
                return Some((Found { at: Location { db, position }, shape }, due));
            }
            position = self.find_among_equal_tags(db, hash, key)?;
        }
    }

    #[cold]
    #[inline(never)]
    fn find_among_equal_tags(&self, db: Db, hash: KeyHash, key: &[u8]) -> Option<Position> {
        self.tables[db.index()].find(hash, |handle| self.entries.key(handle) == key)
    }

    #[inline(always)]
    pub fn found_at(&self, at: Location) -> Found {
        Found { at, shape: self.entries.shape(at.position.handle) }
    }

    #[inline(always)]
    pub fn value(&self, found: Found) -> Value<'_> {
        self.entries.value(found.at.position.handle, found.shape)
    }

    #[inline(always)]
    pub fn entry(&self, at: Location) -> Entry<'_> {
        self.entries.get(at.position.handle)
    }

    #[inline]
    pub fn slot(&mut self, at: Location) -> Slot<'_> {
        self.open(self.found_at(at))
    }

    #[inline(always)]
    pub fn open(&mut self, found: Found) -> Slot<'_> {
        Slot::new(self, found)
    }

    /// The key must be absent.
    #[inline]
    pub fn insert(&mut self, db: Db, hash: KeyHash, key: &[u8], record: Record) -> Location {
        let stamp = self.evictor.first_stamp(hash, self.len);
        let handle = self.entries.create(key, record, stamp);
        self.len += 1;
        if let Some(tally) = &mut self.tally {
            tally.count(key, 1);
        }
        Location { db, position: self.change_table(db, |table, entries| table.insert(hash, handle, entries)) }
    }

    #[inline]
    pub fn remove(&mut self, at: Location) {
        self.unlink(at);
        self.entries.make_way_for_removal(at.position.handle);
        self.entries.free(at.position.handle);
    }

    /// Removes a key and returns what it held, to be stored under another.
    pub fn take(&mut self, at: Location) -> Record<'static> {
        self.unlink(at);
        self.entries.take(at.position.handle)
    }

    #[inline]
    fn unlink(&mut self, at: Location) {
        self.preserve(at);
        self.tables[at.db.index()].remove(at.position, &self.entries);
        self.len -= 1;
        if let Some(tally) = &mut self.tally {
            tally.count(self.entries.key(at.position.handle), -1);
        }
    }

    /// Runs a change that may resize a table or give it an earlier deadline.
    #[inline(always)]
    pub(crate) fn change_table<T>(&mut self, db: Db, change: impl FnOnce(&mut Table, &Entries) -> T) -> T {
        let table = &mut self.tables[db.index()];
        self.table_bytes -= table.bytes();
        let result = change(table, &self.entries);
        self.table_bytes += table.bytes();
        self.earliest = self.earliest.min(table.earliest());
        result
    }

    /// Empties a database at once. Its memory comes back through [`Self::free_garbage`].
    pub fn flush(&mut self, db: Db) {
        let table = std::mem::take(&mut self.tables[db.index()]);
        self.len -= table.len;
        self.tally.iter_mut().for_each(|tally| tally.clear());
        if table.bytes() > 0 {
            self.flushed.push(table);
        }
    }

    pub fn swap(&mut self, a: Db, b: Db) {
        self.tables.swap(a.index(), b.index());
    }

    /// Visits a few keys, expired ones included. Returns where to go on, or `None` at the end.
    pub fn scan(&self, db: Db, cursor: Cursor, mut visit: impl FnMut(Location)) -> Option<Cursor> {
        self.tables[db.index()].scan(cursor, &self.entries, |position| {
            self.entries.arena.prefetch(position.handle);
            visit(Location { db, position });
        })
    }

    /// Every key of a database, expired ones included.
    pub fn entries(&self, db: Db) -> impl Iterator<Item = Entry<'_>> {
        let mut handles = self.tables[db.index()].positions().map(|position| position.handle);
        let next_group = move || {
            let mut group = ArrayVec::<_, 32>::new();
            handles.by_ref().take(group.capacity()).for_each(|handle| group.push(handle));
            group.iter().for_each(|&handle| self.entries.arena.prefetch(handle));
            (!group.is_empty()).then_some(group)
        };
        std::iter::from_fn(next_group).flatten().map(|handle| self.entries.get(handle))
    }

    /// A random key, which may have expired.
    pub fn random(&mut self, db: Db) -> Option<Location> {
        let mut bucket = Vec::new();
        self.tables[db.index()].sample(false, &mut self.rng, |position| bucket.push(position));
        (!bucket.is_empty()).then(|| Location { db, position: bucket[self.rng.random_range(0..bucket.len())] })
    }

    /// The shard's random numbers.
    pub fn rng(&mut self) -> &mut SmallRng {
        &mut self.rng
    }

    pub fn databases(&self) -> impl Iterator<Item = Db> + use<> {
        (0..self.tables.len() as u16).map(Db)
    }

    /// The number of keys in all databases.
    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub fn db_stats(&self, db: Db) -> DbStats {
        let Table { len, expiring, with_field_deadline, deadline_sum, .. } = self.tables[db.index()];
        DbStats { keys: len, expiring, with_field_deadline, deadline_sum }
    }

    #[inline]
    pub fn usage(&self) -> Usage {
        let arena = &self.entries.arena;
        let tables = self.table_bytes + self.evictor.bytes();
        Usage { pages: arena.resident(), holes: arena.holes(), heap: self.entries.heap_bytes(), tables }
    }

    /// The memory that one key costs, with its share of the table.
    pub fn footprint(&self, at: Location) -> usize {
        self.entries.footprint(at.position.handle) + TABLE_SHARE
    }

    /// Whether handles are running out, which takes at least 60 GiB of small entries. Writes must then stop.
    #[inline]
    pub fn is_at_capacity(&self) -> bool {
        self.entries.arena.slab_count() > MAX_SLABS - MAX_SLABS / 16
    }
}
