//! Background work. Each call is one step of some tens of microseconds; the caller decides how many to take.

use crate::entries::Counted;
use crate::frozen::Link;
use crate::{Db, Deadline, Location, Store, UnixMillis};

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

    /// Returns false if no table can shrink.
    pub fn shrink_tables(&mut self) -> bool {
        self.databases().any(|db| {
            self.tables[db.index()].is_sparse() && self.change_table(db, |table, entries| table.shrink(entries))
        }) || self.evictor.shrink(self.len())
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
        let (index, cursor) = self.defrag_cursor;
        let end = self.entries.objects.capacity();
        // Moving what a frozen version shares would only make a second copy.
        let is_movable = |counted: &Counted| !counted.link.as_ref().is_some_and(Link::is_open);
        let Some(found) = (index..end).find(|&index| self.entries.objects.get(index).is_some_and(is_movable)) else {
            self.defrag_cursor = (0, 0);
            return false;
        };
        let next = self.entries.objects[found].object.defragment(if found == index { cursor } else { 0 });
        self.entries.recount(found);
        self.defrag_cursor = next.map_or((found + 1, 0), |cursor| (found, cursor));
        true
    }
}
