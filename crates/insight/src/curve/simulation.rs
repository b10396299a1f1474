//! Plays what happens to the sampled keys on a miniature of each size.
//!
//! Clients answer the real cache, not the miniatures, so two things must be made up. Where a miniature misses and the
//! real cache hits, the client would have written the key again. Where a miniature hits and the real cache misses, the
//! write that follows would not have come. Both hold only for clients that refill what they miss, which is measured.

use hashbrown::HashTable;
use store::{Access, Db, Deadline, KeyHash, Miniature, Row, UnixMillis};

use super::{Conditions, PRESENT, SCALES};
use crate::event::{Action, Contents};

/// What the work costs, in nanoseconds. Most of an event is cache misses.
const EVENT_PRICE: f64 = 300.0;
const INSERT_PRICE: f64 = 30.0;
const STEP_PRICE: f64 = 14.0;
/// A miniature that has been made smaller gets there bit by bit.
const MAX_EVICTIONS: usize = 64;
const MAX_ROWS: usize = 60_000;
/// One key may take this share of the smallest miniature. A larger one would stand for many that do not exist.
const MAX_KEY_SHARE: usize = 4;

/// How the real cache answered the last access to a key, if that was a read.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Answer {
    Hit,
    Miss,
}

/// A key that some miniature holds.
#[derive(Clone, Copy)]
struct Known {
    hash: KeyHash,
    /// The low bits of its real deadline, to tell whether a write has changed that.
    deadline: u32,
    /// The TTL that it was last given, in milliseconds, or 0.
    ttl: u32,
    db: Db,
    answer: Option<Answer>,
}

impl Known {
    /// Returns whether it is new.
    fn set_deadline(&mut self, deadline: Deadline, now: UnixMillis) -> bool {
        let bits = deadline.time().map_or(0, |time| time.0 as u32);
        let is_new = std::mem::replace(&mut self.deadline, bits) != bits;
        if is_new {
            self.ttl = deadline.time().map_or(0, |time| (time.0 - now.0).clamp(1, u32::MAX.into()) as u32);
        }
        is_new
    }

    fn fresh_deadline(&self, now: UnixMillis) -> Deadline {
        if self.ttl == 0 { Deadline::NEVER } else { Deadline::at(UnixMillis(now.0 + i64::from(self.ttl))) }
    }
}

/// Whether clients write a key because they have missed it: by how much more often a write follows a miss than a hit.
#[derive(Default)]
struct Habit {
    /// By [`Answer`].
    reads: [u32; 2],
    writes_after: [u32; 2],
}

impl Habit {
    const MIN_MISSES: u32 = 64;
    const MEMORY: u32 = 4096;

    fn note_read(&mut self, answer: Answer) {
        let index = answer as usize;
        self.reads[index] += 1;
        if self.reads[index] == Self::MEMORY {
            (self.reads[index], self.writes_after[index]) = (Self::MEMORY / 2, self.writes_after[index] / 2);
        }
    }

    /// Without evidence it is taken that they do, as most do. If only some do, the hash says for which keys.
    fn refills(&self, hash: KeyHash) -> bool {
        let share =
            |answer: Answer| self.writes_after[answer as usize] as f32 / self.reads[answer as usize].max(1) as f32;
        let odds = (share(Answer::Miss) - share(Answer::Hit)) / (1.0 - share(Answer::Hit)).max(0.01);
        // Pipelines miss a key twice before they write it, so the odds never quite reach either end.
        self.reads[Answer::Miss as usize] < Self::MIN_MISSES
            || f32::from(hash.bits() as u8) < (2.0 * odds - 0.5) * 256.0
    }
}

pub(super) struct Simulation {
    miniatures: [Miniature; SCALES.len()],
    rooms: [usize; SCALES.len()],
    rows: Vec<Known>,
    free_rows: Vec<Row>,
    index: HashTable<Row>,
    habit: Habit,
    real_cache_refuses: bool,
    now: UnixMillis,
    price: f64,
}

impl Simulation {
    pub fn new(seed: u64, now: UnixMillis) -> Self {
        Self {
            miniatures: std::array::from_fn(|_| Miniature::new(seed, now)),
            rooms: [usize::MAX; _],
            rows: Vec::new(),
            free_rows: Vec::new(),
            index: HashTable::new(),
            habit: Habit::default(),
            real_cache_refuses: false,
            now,
            price: 0.0,
        }
    }

    /// The sample has `share` of the keys.
    pub fn configure(&mut self, conditions: &Conditions, share: f64) {
        self.rooms = conditions.rooms.map(|room| (room as f64 * share) as usize);
        self.real_cache_refuses = conditions.refuses_writes;
        self.miniatures.iter_mut().for_each(|miniature| miniature.configure(conditions.eviction));
    }

    pub fn keys(&self) -> usize {
        self.index.len()
    }

    pub fn keys_at(&self, scale: usize) -> usize {
        self.miniatures[scale].keys()
    }

    /// How many keys like those seen so far the miniature of the present size has room for.
    pub fn capacity(&self) -> usize {
        let largest = &self.miniatures[SCALES.len() - 1];
        self.rooms[PRESENT].checked_div(largest.bytes() / largest.keys().max(1)).unwrap_or(usize::MAX)
    }

    /// Whether size matters: the keys do not all fit into the smallest miniature.
    pub fn is_tight(&self) -> bool {
        self.miniatures[SCALES.len() - 1].bytes() > self.rooms[0]
    }

    pub fn is_near_last_row(&self) -> bool {
        self.keys() >= MAX_ROWS
    }

    pub fn memory(&self) -> usize {
        let rows = self.rows.capacity() * size_of::<Known>() + self.free_rows.capacity() * size_of::<Row>();
        rows + self.index.allocation_size() + self.miniatures.iter().map(Miniature::memory).sum::<usize>()
    }

    /// The cost of the work since the last call.
    pub fn take_price(&mut self) -> f64 {
        std::mem::take(&mut self.price)
    }

    fn set_time(&mut self, now: UnixMillis) {
        if now != self.now {
            self.now = now;
            self.miniatures.iter_mut().for_each(|miniature| miniature.set_time(now));
        }
    }

    /// For a read, returns which miniatures missed.
    pub fn play(&mut self, db: Db, hash: KeyHash, action: Action, now: UnixMillis) -> Option<[bool; SCALES.len()]> {
        self.set_time(now);
        self.price += EVENT_PRICE;
        let is_it = |&row: &Row| (self.rows[usize::from(row)].hash, self.rows[usize::from(row)].db) == (hash, db);
        let known = self.index.find(spread(hash), is_it).copied();
        let row = match (known, action) {
            (Some(row), _) => row,
            (None, Action::Delete) => return None,
            (None, Action::Miss) if !self.real_cache_refuses => return Some([true; _]),
            (None, _) => self.add_row(db, hash),
        };
        let missed = match action {
            Action::Hit(contents) if known.is_none() => Some(self.adopt(row, contents)),
            Action::Hit(contents) => Some(self.read(row, Some(contents))),
            Action::Miss => Some(self.read(row, None)),
            Action::Write(contents) => {
                self.write(row, contents);
                None
            }
            Action::Delete => {
                self.miniatures.iter_mut().for_each(|miniature| miniature.remove(row));
                None
            }
        };
        self.release_if_unheld(row);
        missed
    }

    /// A key that is older than its place in the sample. The real cache has it, so a larger one would too.
    fn adopt(&mut self, row: Row, contents: Contents) -> [bool; SCALES.len()] {
        self.write(row, contents);
        std::array::from_fn(|scale| scale < PRESENT && self.miniatures[PRESENT].bytes() > self.rooms[scale])
    }

    fn read(&mut self, row: Row, found: Option<Contents>) -> [bool; SCALES.len()] {
        let (known, answer) =
            (&mut self.rows[usize::from(row)], if found.is_some() { Answer::Hit } else { Answer::Miss });
        known.answer = Some(answer);
        // The write that follows a miss is not seen if it is refused.
        let refill = if self.real_cache_refuses {
            let present = &self.miniatures[PRESENT];
            Some(found.map_or(present.bytes() / present.keys().max(1), |it| it.size))
        } else {
            self.habit.note_read(answer);
            found.filter(|_| self.habit.refills(known.hash)).map(|it| it.size)
        };
        let deadline = known.fresh_deadline(self.now);
        std::array::from_fn(|scale| {
            let missed = !self.miniatures[scale].touch(row, Access::Read);
            if let Some(size) = refill.filter(|_| missed) {
                self.insert(scale, row, Contents { size, deadline });
            }
            missed
        })
    }

    fn write(&mut self, row: Row, contents: Contents) {
        let known = &mut self.rows[usize::from(row)];
        let (answer, has_new_deadline) = (known.answer.take(), known.set_deadline(contents.deadline, self.now));
        answer.into_iter().for_each(|answer| self.habit.writes_after[answer as usize] += 1);
        let is_refill = answer == Some(Answer::Miss) && self.habit.refills(known.hash);
        for scale in 0..SCALES.len() {
            let size = self.bounded(contents.size);
            let miniature = &mut self.miniatures[scale];
            if is_refill && miniature.holds(row) {
                miniature.set_size(row, size);
            } else if miniature.touch(row, Access::Write) {
                miniature.set_size(row, size);
                if has_new_deadline {
                    miniature.set_deadline(row, contents.deadline);
                }
                self.make_room(scale, row);
            } else {
                self.insert(scale, row, contents);
            }
        }
    }

    fn bounded(&self, size: usize) -> u32 {
        size.min(self.rooms[0] / MAX_KEY_SHARE).clamp(1, u32::MAX as usize) as u32
    }

    fn insert(&mut self, scale: usize, row: Row, contents: Contents) {
        self.price += INSERT_PRICE;
        // As in the real cache, room is made first, and a write that finds none is refused.
        if self.make_room(scale, row) {
            let (size, miniature) = (self.bounded(contents.size), &mut self.miniatures[scale]);
            miniature.insert(row, self.rows[usize::from(row)].hash);
            miniature.set_size(row, size);
            miniature.set_deadline(row, contents.deadline);
        }
    }

    /// Returns false if the policy does not let it. The row `in_use` is not released.
    fn make_room(&mut self, scale: usize, in_use: Row) -> bool {
        for _ in 0..MAX_EVICTIONS {
            let miniature = &mut self.miniatures[scale];
            if miniature.bytes() <= self.rooms[scale] {
                break;
            }
            let Some(row) = miniature.evict(|row| self.rows[usize::from(row)].hash) else { return false };
            self.price += STEP_PRICE * miniature.take_steps() as f64;
            if row != in_use {
                self.release_if_unheld(row);
            }
        }
        true
    }

    fn add_row(&mut self, db: Db, hash: KeyHash) -> Row {
        let known = Known { hash, deadline: 0, ttl: 0, db, answer: None };
        let row = self.free_rows.pop().unwrap_or_else(|| {
            store::push_frugally(&mut self.rows, known);
            (self.rows.len() - 1) as Row
        });
        self.rows[usize::from(row)] = known;
        self.index.insert_unique(spread(hash), row, |&row| spread(self.rows[usize::from(row)].hash));
        row
    }

    fn release_if_unheld(&mut self, row: Row) {
        if !self.miniatures.iter().any(|miniature| miniature.holds(row))
            && let Ok(entry) = self.index.find_entry(spread(self.rows[usize::from(row)].hash), |&it| it == row)
        {
            entry.remove();
            store::push_frugally(&mut self.free_rows, row);
        }
    }

    pub fn expire(&mut self, now: UnixMillis) {
        self.set_time(now);
        let mut gone = Vec::new();
        self.miniatures.iter_mut().for_each(|miniature| miniature.expire(&mut gone));
        gone.into_iter().for_each(|row| self.release_if_unheld(row));
    }

    /// Drops the other keys, and gives their memory back.
    pub fn retain(&mut self, is_kept: impl Fn(Db, KeyHash) -> bool) {
        let mut renumbered = vec![None; self.rows.len()];
        let mut rows = Vec::with_capacity(self.keys());
        self.index.iter().for_each(|&row| renumbered[usize::from(row)] = Some(0));
        for (new, known) in renumbered.iter_mut().zip(&self.rows) {
            *new = new.filter(|_| is_kept(known.db, known.hash)).map(|_| rows.len() as Row);
            rows.extend(new.map(|_| *known));
        }
        rows.shrink_to_fit();
        self.miniatures.iter_mut().for_each(|miniature| miniature.renumber(&renumbered));
        (self.index, self.free_rows) = (HashTable::with_capacity(rows.len()), Vec::new());
        for (row, known) in rows.iter().enumerate() {
            self.index.insert_unique(spread(known.hash), row as Row, |&row| spread(rows[usize::from(row)].hash));
        }
        self.rows = rows;
    }
}

/// The index takes bits from both ends, and the high end of a key's hash is skewed.
fn spread(hash: KeyHash) -> u64 {
    hash.bits().rotate_left(32)
}
