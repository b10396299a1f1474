//! Background work. Each call is one step of some tens of microseconds; the caller decides how many to take.

use crate::entries::Counted;
use crate::frozen::Link;
use crate::{Db, Deadline, Location, Store, UnixMillis};

/// An object up to this size is defragmented by copying it whole, which leaves none of its allocations behind.
const LARGEST_TO_COPY: usize = 32 << 10;

/// How far the defragmentation of the heap has come.
#[derive(Clone, Copy, Default)]
pub(crate) struct DefragCursor {
    object: usize,
    within_object: usize,
    long_key: usize,
}

impl Store {
    /// Nothing is due before this, though nothing need be due then.
    #[inline]
    pub fn next_deadline(&self) -> Deadline {
        self.earliest
    }

    /// Adds some of the keys that are due, or have fields that are, to `due`. The caller must remove each or pass it
    /// to [`Self::keep_scheduled`], before it inserts any key. Returns false when nothing more is due.
    pub fn take_due(&mut self, now: UnixMillis, due: &mut Vec<Location>) -> bool {
        if !self.earliest.has_passed(now) {
            return false;
        }
        let earliest = self.databases().map(|db| (self.tables[db.index()].earliest(), db)).min();
        let (deadline, db) = earliest.unwrap_or((Deadline::NEVER, Db(0)));
        self.earliest = deadline;
        if deadline.has_passed(now) {
            self.change_table(db, |table, entries| {
                table.take_due(now, entries, |position| due.push(Location { db, position }));
            });
        }
        deadline.has_passed(now)
    }

    /// Puts a key from [`Self::take_due`] back in the expires table, under its present deadlines.
    pub fn keep_scheduled(&mut self, at: Location) {
        self.change_table(at.db, |table, entries| table.keep_scheduled(at.position, entries));
    }

    /// Whether flushed databases or large values are waiting to be freed. Those that a snapshot needs do not count.
    #[inline]
    pub fn has_garbage(&self) -> bool {
        self.flushed.iter().any(|table| table.unsaved.is_none()) || self.entries.has_dying()
    }

    /// The number of values that are waiting to be freed.
    pub fn garbage_count(&self) -> usize {
        self.flushed.iter().map(|table| table.len).sum::<usize>() + self.entries.dying_count()
    }

    /// A value that is removed while a reply holds it stays in the accounts. This looks at up to `count` such values,
    /// frees those that have been sent, and returns the bytes of the others.
    pub fn free_sent_values(&mut self, count: usize) -> usize {
        self.entries.free_returned(count)
    }

    #[inline]
    pub fn has_unsent_values(&self) -> bool {
        !self.entries.lent.is_empty()
    }

    /// Returns false if there was nothing to free.
    pub fn free_garbage(&mut self) -> bool {
        if self.entries.has_dying() {
            self.entries.free_some_dying();
            return true;
        }
        let saved = self.flushed.iter().rposition(|table| table.unsaved.is_none());
        saved.map(|index| self.free_flushed_segment(index)).is_some()
    }

    /// Frees the last segment of a flushed table, or the table once it has none.
    pub(crate) fn free_flushed_segment(&mut self, index: usize) {
        let table = &mut self.flushed[index];
        self.table_bytes -= table.bytes();
        let Some(handles) = table.dismantle_segment() else { return drop(self.flushed.remove(index)) };
        self.table_bytes += table.bytes();
        for group in handles.chunks(32) {
            group.iter().for_each(|&handle| self.entries.arena.prefetch(handle));
            group.iter().for_each(|&handle| self.entries.free(handle));
        }
    }

    /// Gives a database's table the segments for `keys` keys, while there are few to move. It starts at cursor 0 and
    /// returns the next, or `None` when done. [`Self::shrink_tables`] undoes it.
    pub fn grow_table(&mut self, db: Db, keys: usize, cursor: u32) -> Option<u32> {
        self.change_table(db, |table, entries| table.grow_toward(keys, cursor, entries))
    }

    /// Returns false if no table can shrink.
    pub fn shrink_tables(&mut self) -> bool {
        self.databases().any(|db| {
            self.tables[db.index()].is_sparse() && self.change_table(db, |table, entries| table.shrink(entries))
        }) || self.evictor.shrink(self.len())
            || self.entries.shrink_object_list()
    }

    /// Releases one page by moving its entries into holes. Returns false if none can be released.
    pub fn compact(&mut self) -> bool {
        let mut moves = Vec::new();
        // An entry of a flushed database could not be found again to tell its table of the move.
        if !self.flushed.is_empty() || !self.entries.arena.compact(&mut moves) {
            return false;
        }
        let mut tables: Vec<_> = self.tables.iter_mut().filter(|table| table.len > 0).collect();
        tables.sort_unstable_by_key(|table| std::cmp::Reverse(table.len));
        for group in moves.chunks(32) {
            let mut hashes = [Default::default(); 32];
            for (hash, &(_, new)) in hashes.iter_mut().zip(group) {
                *hash = self.entries.hash(new);
                self.entries.note_owner(new);
                tables[0].prefetch_bucket(*hash);
            }
            for (&hash, &(old, new)) in hashes.iter().zip(group) {
                let found =
                    tables.iter_mut().find_map(|table| Some((table.find(hash, |handle| handle == old)?, table)));
                let (mut position, table) = found.expect("every entry is in a table");
                table.repoint(&mut position, new);
            }
        }
        true
    }

    /// Reallocates a part of the values on the general heap. Returns false once it has been through them all, and
    /// then starts over.
    pub fn defragment_heap(&mut self) -> bool {
        let DefragCursor { object: index, within_object, long_key } = self.defrag_cursor;
        // Moving what a frozen version or a reply shares would only make a second copy.
        let is_movable = |it: &Counted| !it.link.as_ref().is_some_and(Link::is_open) && !it.object.is_lent();
        let end = self.entries.objects.capacity();
        if let Some(found) = (index..end).find(|&index| self.entries.objects.get(index).is_some_and(is_movable)) {
            let next = self.defragment_object(found, if found == index { within_object } else { 0 });
            let (object, within_object) = next.map_or((found + 1, 0), |cursor| (found, cursor));
            self.defrag_cursor = DefragCursor { object, within_object, long_key };
            return true;
        }
        let next = |moved| DefragCursor { object: end, within_object: 0, long_key: moved + 1 };
        let moved = self.entries.move_long_key(long_key);
        self.defrag_cursor = moved.map(next).unwrap_or_default();
        moved.is_some()
    }

    /// Returns where to go on within the object.
    fn defragment_object(&mut self, index: usize, cursor: usize) -> Option<usize> {
        let object = &mut self.entries.objects[index].object;
        let next = if object.heap_bytes() <= LARGEST_TO_COPY {
            *object = object.duplicate();
            None
        } else {
            object.defragment(cursor)
        };
        self.entries.recount(index);
        next
    }
}
