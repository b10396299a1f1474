//! Makes a hash, set or sorted set of many elements at once, several times faster than inserting them.
//!
//! The elements are written down as they come, sorted by their hashes in one counting pass, and cut into leaves.

use super::block::{self, Block, Tag};
use super::order::{Boundary, Order, Score, precedes};
use super::outside::Outside;
use super::record::Stored;
use super::tree::{Builder, RECORDS_PER_LEAF, Tree};
use super::{Draft, Element, Holder, Limits, Table};
use crate::{Deadline, KeyHasher, Kind, MAX_PACKED};

/// The average number of elements in one of the runs that the counting sort makes.
const RUN_LEN: usize = 4;

/// Where an element's record is.
#[derive(Clone, Copy, Default)]
struct Staged {
    start: usize,
    /// Only filled in for a tree.
    place: u32,
    len: u16,
    tag: Tag,
}

/// What an element takes in the lists, which may have as much again to spare, and in one sorted copy.
const LISTED: usize = 2 * size_of::<Staged>() + size_of::<(Score, Staged)>() + size_of::<usize>() / RUN_LEN;

pub struct Batch {
    kind: Kind,
    seed: u64,
    records: Vec<u8>,
    staged: Vec<Staged>,
    outside: Outside,
    /// The size of one block that holds them all.
    packed_size: usize,
}

impl Batch {
    /// Clients must not be able to guess `seed`.
    pub fn new(kind: Kind, seed: u64) -> Self {
        let (records, staged) = (Vec::with_capacity(512), Vec::with_capacity(16));
        Self { kind, seed, records, staged, outside: Outside::default(), packed_size: block::COUNT_SIZE }
    }

    /// The most memory that it will have taken by the end of [`Self::finish`].
    #[inline]
    pub fn peak_bytes(&self) -> usize {
        Self::peak(self.kind, self.staged.len(), self.records.len()) + self.outside.heap_bytes()
    }

    /// The same for a set or a sorted set that is yet to be staged, whose members have `bytes` between them.
    pub fn peak_bytes_for(kind: Kind, members: usize, bytes: usize) -> usize {
        const BESIDE_MEMBER: usize = 10;
        let inline = bytes.min(members * Table::longest_inline_key(kind));
        Self::peak(kind, members, inline + members * BESIDE_MEMBER) + (bytes - inline) * 5 / 4
    }

    #[inline]
    fn peak(kind: Kind, count: usize, record_bytes: usize) -> usize {
        let trees = if kind == Kind::SortedSet { 2 } else { 1 };
        count * LISTED + 2 * record_bytes + (record_bytes + 5 * count) * 5 / 4 * trees
    }

    #[inline]
    pub(in crate::types) fn push(&mut self, key: &[u8], value: &[u8]) {
        self.packed_size += block::DIRECTORY_ENTRY + Stored::inline(Element::new(key, value)).size();
        let record = Stored {
            key: self.outside.part(key, Table::longest_inline_key(self.kind)),
            value: self.outside.part(value, Table::LONGEST_INLINE),
            deadline: Deadline::NEVER,
        };
        let start = self.records.len();
        record.append_to(&mut self.records);
        self.staged.push(Staged { start, place: 0, len: (self.records.len() - start) as u16, tag: Tag::of(key) });
    }

    pub(in crate::types) fn keys(&self) -> impl ExactSizeIterator<Item = &[u8]> {
        self.staged.iter().map(|&staged| self.element(staged).key)
    }

    pub(in crate::types) fn packed_draft(&self, bytes: Vec<u8>) -> Draft {
        Draft::packed(self.kind, self.seed, bytes)
    }

    #[inline]
    fn record(&self, Staged { start, len, tag, .. }: Staged) -> (Tag, &[u8]) {
        (tag, &self.records[start..start + usize::from(len)])
    }

    #[inline]
    fn stored(&self, staged: Staged) -> Stored<'_> {
        Stored::read(self.record(staged).1)
    }

    #[inline]
    fn element(&self, staged: Staged) -> Element<'_> {
        self.stored(staged).resolve(&self.outside)
    }

    fn block(&self, staged: &[Staged]) -> Vec<u8> {
        block::build(staged.iter().map(|&staged| self.record(staged)))
    }

    /// `None` if a key came twice.
    pub fn finish(mut self, limits: Limits) -> Option<Draft> {
        if self.staged.len() <= limits.entries && self.packed_size <= MAX_PACKED {
            let bytes = self.packed();
            return (!Block::new(&bytes).has_duplicate()).then(|| self.packed_draft(bytes));
        }
        let (by_place, ends) = self.sort_by_place();
        let mut runs = std::iter::once(&0).chain(&ends).zip(&ends).map(|(&start, &end)| &by_place[start..end]);
        if runs.any(|run| self.has_duplicate(run)) {
            return None;
        }
        let (mut draft, by_hash) = (Draft::new(self.kind, self.seed), self.tree_by_hash(by_place, &ends));
        let order = if self.kind == Kind::SortedSet { self.order() } else { Order::default() };
        draft.set_object(Table::of_parts(self.kind, self.seed, by_hash, order, self.outside));
        Some(draft)
    }

    /// Returns the elements in short runs, each with higher hashes than the one before, and where each run ends.
    fn sort_by_place(&mut self) -> (Vec<Staged>, Vec<usize>) {
        let hasher = KeyHasher::from_seed(self.seed);
        for index in 0..self.staged.len() {
            self.staged[index].place = hasher.hash(self.element(self.staged[index]).key).place();
        }
        let mut ends = vec![0; self.staged.len().div_ceil(RUN_LEN)];
        let runs = ends.len() as u128;
        let run_of = |staged: &Staged| ((u128::from(staged.place) * runs) >> 32) as usize;
        self.staged.iter().for_each(|staged| ends[run_of(staged)] += 1);
        ends.iter_mut().fold(0, |start, count| start + std::mem::replace(count, start));
        let mut sorted = vec![Staged::default(); self.staged.len()];
        for staged in &self.staged {
            let end = &mut ends[run_of(staged)];
            sorted[*end] = *staged;
            *end += 1;
        }
        (sorted, ends)
    }

    #[inline]
    fn has_duplicate(&self, run: &[Staged]) -> bool {
        let are_same = |a: Staged, b: Staged| a.place == b.place && self.element(a).key == self.element(b).key;
        (1..run.len()).any(|index| run[..index].iter().any(|&earlier| are_same(earlier, run[index])))
    }

    fn sort_by_score(&mut self) {
        let score = |staged| Score::decode(self.element(staged).value);
        if self.staged.is_sorted_by(|&a, &b| precedes((score(a), self.element(a).key), (score(b), self.element(b).key)))
        {
            return;
        }
        let mut scored: Vec<_> = self.staged.iter().map(|&staged| (score(staged), staged)).collect();
        let by_key = |a, b| self.element(a).key.cmp(self.element(b).key);
        scored.sort_unstable_by(|a, b| if a.0 == b.0 { by_key(a.1, b.1) } else { a.0.get().total_cmp(&b.0.get()) });
        self.staged.clear();
        self.staged.extend(scored.into_iter().map(|(_, staged)| staged));
    }

    /// One block, with nothing outside it.
    fn packed(&mut self) -> Vec<u8> {
        if self.kind == Kind::SortedSet {
            self.sort_by_score();
        }
        if self.outside.heap_bytes() > 0 {
            let mut records = Vec::with_capacity(self.packed_size);
            for index in 0..self.staged.len() {
                let (staged, start) = (self.staged[index], records.len());
                Stored::inline(self.element(staged)).append_to(&mut records);
                self.staged[index] = Staged { start, len: (records.len() - start) as u16, ..staged };
            }
            self.records = records;
        }
        self.block(&self.staged)
    }

    fn tree_by_hash(&self, by_place: Vec<Staged>, ends: &[usize]) -> Tree<u32> {
        let (mut builder, mut start) = (Builder::default(), 0);
        for (index, &end) in ends.iter().enumerate() {
            if end > start && ends.get(index + 1).is_none_or(|next| next - start > RECORDS_PER_LEAF) {
                let leaf = &by_place[start..end];
                builder.push(leaf.iter().map(|staged| staged.place).min().filter(|_| start > 0), self.block(leaf));
                start = end;
            }
        }
        builder.finish()
    }

    fn order(&mut self) -> Order {
        self.sort_by_score();
        let (mut builder, mut last) = (Builder::default(), None);
        for leaf in self.staged.chunks(RECORDS_PER_LEAF) {
            let boundary = last.map(|last| Boundary::between(self.stored(last), self.stored(leaf[0]), &self.outside));
            builder.push(boundary, self.block(leaf));
            last = leaf.last().copied();
        }
        builder.finish()
    }
}
