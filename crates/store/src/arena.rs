//! Slots for entries, in size classes fine enough to waste about 1%, named by 32-bit handles.
//!
//! Fine classes would leave a small shard with hundreds of nearly empty pages. So a size uses its coarse class (steps
//! of 12%) until that class is large, and only then its fine one (steps of 3%, and of 2 bytes up to 128).

use crate::pages::{CACHE_LINE, Page, PageSize, SYSTEM_PAGE, prefetch};

pub(crate) const MAX_SLOT: usize = 18 << 10;
const MIN_SLOT: usize = 16;
const SLOT_BITS: u32 = 11;
pub(crate) const MAX_SLABS: usize = 1 << (32 - SLOT_BITS);
const LARGEST_IN_SMALL_PAGE: usize = 512;
/// A coarse class hands over to its fine classes once it has this many pages.
const COARSE_PAGES: usize = 24;
/// A class with this many pages has its next made resident at once. The unwritten part of one is then a small share.
const POPULATED_PAGES: usize = 128;
/// Up to this size, a page's worth of holes in each class would be too much of an arena.
const SMALL_ARENA: usize = 32 << 20;
/// The first byte of a free slot. No entry begins with it.
const FREE: u8 = 0xff;
const NO_SLOT: u16 = u16::MAX;

#[derive(Clone, Copy, Debug, PartialEq, Eq, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(transparent)]
pub(crate) struct Handle(u32);

impl Handle {
    fn new(slab: usize, slot: u16) -> Self {
        Self((slab as u32) << SLOT_BITS | u32::from(slot))
    }

    #[inline]
    fn slab(self) -> usize {
        (self.0 >> SLOT_BITS) as usize
    }

    #[inline]
    fn slot(self) -> u16 {
        (self.0 & ((1 << SLOT_BITS) - 1)) as u16
    }
}

/// A page cut into slots of one size.
#[derive(Default)]
struct Slab {
    page: Page,
    slot_size: u16,
    capacity: u16,
    used: u16,
    /// Slots from here on have never been written, so their memory is not resident.
    fresh: u16,
    first_free: u16,
    class: u16,
    /// Its index in its class's `open` list, while it is there.
    open_index: u32,
}

impl Slab {
    #[inline]
    fn range(&self, slot: u16) -> std::ops::Range<usize> {
        let start = usize::from(slot) * usize::from(self.slot_size);
        start..start + usize::from(self.slot_size)
    }

    #[inline]
    fn mark_free(&mut self, slot: u16) {
        let (range, [low, high]) = (self.range(slot), self.first_free.to_le_bytes());
        self.page[range][..3].copy_from_slice(&[FREE, low, high]);
        self.first_free = slot;
    }

    fn is_free(&self, slot: u16) -> bool {
        self.page[self.range(slot).start] == FREE
    }

    fn resident(&self) -> usize {
        let mask = *SYSTEM_PAGE - 1;
        ((self.range(self.fresh).start + mask) & !mask).min(self.page.len())
    }
}

#[derive(Default)]
struct Class {
    /// Slabs with a free slot. The last is filled first, and only the first can have fresh slots.
    open: Vec<u32>,
    slabs: usize,
    free_slots: usize,
}

#[derive(Default)]
pub(crate) struct Arena {
    slabs: Vec<Slab>,
    vacant_slabs: Vec<u32>,
    classes: Vec<Class>,
    resident: usize,
    holes: usize,
}

/// Rounds `size` up to one of `1 << step_bits` steps per doubling.
#[inline]
fn round_up(size: usize, step_bits: u32) -> usize {
    let step = 1 << ((size - 1) | 64).ilog2() >> step_bits;
    (size + step - 1) & !(step - 1)
}

#[inline]
fn class_of(slot_size: usize) -> usize {
    let shift = ((slot_size - 1) | 64).ilog2() - 5;
    (shift as usize - 1) * 32 + ((slot_size - 1) >> shift)
}

impl Arena {
    /// The caller must overwrite the slot's first byte with something other than 0xff.
    #[inline]
    pub fn allocate(&mut self, size: usize) -> Handle {
        assert!(size <= MAX_SLOT);
        let size = size.max(MIN_SLOT);
        let coarse = round_up(size, 3);
        let is_popular = self.classes.get(class_of(coarse)).is_some_and(|class| class.slabs >= COARSE_PAGES);
        self.allocate_exactly(if is_popular { round_up(size, 5) } else { coarse })
    }

    fn allocate_exactly(&mut self, slot_size: usize) -> Handle {
        let class_index = class_of(slot_size);
        let open = self.classes.get(class_index).and_then(|class| class.open.last().copied());
        let index = open.unwrap_or_else(|| self.add_slab(slot_size)) as usize;
        let (slab, class) = (&mut self.slabs[index], &mut self.classes[class_index]);
        let slot = if slab.first_free == NO_SLOT {
            self.resident -= slab.resident();
            slab.fresh += 1;
            self.resident += slab.resident();
            slab.fresh - 1
        } else {
            let slot = slab.first_free;
            let bytes = &slab.page[slab.range(slot)];
            slab.first_free = u16::from_le_bytes([bytes[1], bytes[2]]);
            if slab.first_free != NO_SLOT {
                prefetch(&slab.page[slab.range(slab.first_free).start]);
            }
            self.holes -= slot_size;
            slot
        };
        slab.used += 1;
        class.free_slots -= 1;
        if slab.used == slab.capacity {
            class.open.pop();
        }
        Handle::new(index, slot)
    }

    #[cold]
    fn add_slab(&mut self, slot_size: usize) -> u32 {
        let index = self.vacant_slabs.pop().unwrap_or_else(|| {
            assert!(self.slabs.len() < MAX_SLABS, "the engine refuses writes before a shard runs out of handles");
            self.slabs.push(Slab::default());
            self.slabs.len() as u32 - 1
        });
        let class_index = class_of(slot_size);
        if self.classes.len() <= class_index {
            self.classes.resize_with(class_index + 1, Class::default);
        }
        let class = &mut self.classes[class_index];
        let page = Page::new(if slot_size <= LARGEST_IN_SMALL_PAGE { PageSize::Small } else { PageSize::Large });
        if class.slabs >= POPULATED_PAGES {
            page.populate();
        }
        let capacity = page.len() / slot_size;
        self.slabs[index as usize] = Slab {
            page,
            slot_size: slot_size as u16,
            capacity: capacity as u16,
            first_free: NO_SLOT,
            class: class_index as u16,
            open_index: class.open.len() as u32,
            ..Slab::default()
        };
        class.open.push(index);
        class.slabs += 1;
        class.free_slots += capacity;
        index
    }

    #[inline]
    pub fn free(&mut self, handle: Handle) {
        let slab = &mut self.slabs[handle.slab()];
        let class = &mut self.classes[usize::from(slab.class)];
        debug_assert!(!slab.is_free(handle.slot()));
        slab.mark_free(handle.slot());
        if slab.used == slab.capacity {
            slab.open_index = class.open.len() as u32;
            class.open.push(handle.slab() as u32);
        }
        slab.used -= 1;
        class.free_slots += 1;
        self.holes += usize::from(slab.slot_size);
        // A class keeps its last open page, or one key set and deleted in turn would cost two system calls each time.
        if slab.used == 0 && class.open.len() > 1 {
            self.close(handle.slab());
            self.release(handle.slab());
        }
    }

    /// Takes a slab off its class's open list.
    fn close(&mut self, index: usize) {
        let Slab { class, open_index, .. } = self.slabs[index];
        let open = &mut self.classes[usize::from(class)].open;
        open.swap_remove(open_index as usize);
        if let Some(&moved) = open.get(open_index as usize) {
            self.slabs[moved as usize].open_index = open_index;
        }
    }

    fn release(&mut self, index: usize) {
        let slab = std::mem::take(&mut self.slabs[index]);
        let class = &mut self.classes[usize::from(slab.class)];
        class.slabs -= 1;
        class.free_slots -= usize::from(slab.capacity - slab.used);
        self.resident -= slab.resident();
        self.holes -= usize::from(slab.fresh - slab.used) * usize::from(slab.slot_size);
        self.vacant_slabs.push(index as u32);
    }

    /// Whether a slot can hold `size` bytes without wasting much.
    #[inline]
    pub fn suits(slot_size: usize, size: usize) -> bool {
        size <= slot_size && slot_size <= size + size / 8 + MIN_SLOT
    }

    #[inline]
    pub fn get(&self, handle: Handle) -> &[u8] {
        let slab = &self.slabs[handle.slab()];
        &slab.page[slab.range(handle.slot())]
    }

    #[inline]
    pub fn get_mut(&mut self, handle: Handle) -> &mut [u8] {
        let slab = &mut self.slabs[handle.slab()];
        let range = slab.range(handle.slot());
        &mut slab.page[range]
    }

    /// Two different slots, to copy from one to the other.
    pub fn pair(&mut self, from: Handle, to: Handle) -> (&[u8], &mut [u8]) {
        let ranges = [from, to].map(|handle| self.slabs[handle.slab()].range(handle.slot()));
        if from.slab() == to.slab() {
            let [from, to] = self.slabs[to.slab()].page.get_disjoint_mut(ranges).expect("the slots differ");
            return (from, to);
        }
        let [from, to] = self.slabs.get_disjoint_mut([from.slab(), to.slab()]).expect("the slabs differ");
        let [from_range, to_range] = ranges;
        (&from.page[from_range], &mut to.page[to_range])
    }

    /// Starts loading the first two cache lines that the slot touches.
    #[inline]
    pub fn prefetch(&self, handle: Handle) {
        let slot = self.get(handle);
        prefetch(&slot[0]);
        prefetch(&slot[(slot.len() - 1).min(CACHE_LINE)]);
    }

    /// The numbers of all its slabs, and of some vacant ones.
    pub fn slabs(&self) -> std::ops::Range<usize> {
        0..self.slabs.len()
    }

    /// Adds the entries of one slab to `out`, in the order of their addresses.
    pub fn handles_in(&self, index: usize, out: &mut Vec<Handle>) {
        let slab = &self.slabs[index];
        let slots = (0..slab.fresh).map(|slot| Handle::new(index, slot));
        if slab.used == slab.fresh {
            out.extend(slots);
        } else {
            out.extend(slots.filter(|handle| !slab.is_free(handle.slot())));
        }
    }

    /// Empties and releases one page, or in a small arena the end of one, by moving its entries into holes elsewhere.
    /// Each move is reported in `moves` as (old, new). Returns false if no class has enough holes.
    pub fn compact(&mut self, moves: &mut Vec<(Handle, Handle)>) -> bool {
        if let Some(index) = self.sparsest_slab() {
            self.close(index);
            self.move_out(index, 0..self.slabs[index].fresh, moves);
            self.release(index);
            return true;
        }
        self.slab_to_shorten().map(|(index, kept)| self.shorten(index, kept, moves)).is_some()
    }

    fn move_out(&mut self, index: usize, slots: std::ops::Range<u16>, moves: &mut Vec<(Handle, Handle)>) {
        for old in slots.map(|slot| Handle::new(index, slot)) {
            if !self.slabs[index].is_free(old.slot()) {
                let new = self.allocate_exactly(self.slabs[index].slot_size.into());
                let (from, to) = self.pair(old, new);
                to.copy_from_slice(from);
                moves.push((old, new));
            }
        }
    }

    /// The first open slab of the class with the most in holes, and how many of its slots it takes to close them all.
    fn slab_to_shorten(&self) -> Option<(usize, u16)> {
        let candidates = self.classes.iter().filter(|_| self.resident <= SMALL_ARENA).filter_map(|class| {
            let index = *class.open.first()? as usize;
            let slab = &self.slabs[index];
            let kept = slab.capacity - class.free_slots as u16;
            Some((usize::from(slab.fresh - kept) * usize::from(slab.slot_size), index, kept))
        });
        candidates.max().filter(|&(gain, ..)| gain >= 2 * *SYSTEM_PAGE).map(|(_, index, kept)| (index, kept))
    }

    fn shorten(&mut self, index: usize, kept: u16, moves: &mut Vec<(Handle, Handle)>) {
        let slab = &mut self.slabs[index];
        let (cut, was_resident) = (kept..slab.fresh, slab.resident());
        let leaving = cut.clone().filter(|&slot| !slab.is_free(slot)).count();
        (slab.fresh, slab.used, slab.first_free) = (kept, slab.used - leaving as u16, NO_SLOT);
        for slot in 0..kept {
            if slab.is_free(slot) {
                slab.mark_free(slot);
            }
        }
        self.classes[usize::from(slab.class)].free_slots += leaving;
        self.holes -= (cut.len() - leaving) * usize::from(slab.slot_size);
        let unneeded = slab.resident()..was_resident;
        self.resident -= unneeded.len();
        // The holes that are left are just enough, so none of these lands on a slot that has yet to move.
        self.move_out(index, cut, moves);
        self.slabs[index].page.discard(unneeded);
    }

    fn sparsest_slab(&self) -> Option<usize> {
        const CANDIDATES: usize = 16;
        let spare_pages = |class: &Class| {
            class.open.first().map_or(0, |&slab| class.free_slots / usize::from(self.slabs[slab as usize].capacity))
        };
        let class =
            self.classes.iter().max_by_key(|class| spare_pages(class)).filter(|class| spare_pages(class) > 0)?;
        let candidates = class.open.iter().step_by(class.open.len().div_ceil(CANDIDATES));
        candidates.map(|&slab| slab as usize).min_by_key(|&slab| self.slabs[slab].used)
    }

    /// The bytes of its pages that are resident.
    pub fn resident(&self) -> usize {
        self.resident
    }

    /// The resident bytes in free slots.
    pub fn holes(&self) -> usize {
        self.holes
    }

    pub fn slab_count(&self) -> usize {
        self.slabs.len() - self.vacant_slabs.len()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_slot_size_has_its_own_class() {
        let mut sizes: Vec<usize> =
            (MIN_SLOT..=MAX_SLOT).flat_map(|size| [round_up(size, 3), round_up(size, 5)]).collect();
        sizes.sort_unstable();
        sizes.dedup();
        assert!(sizes.windows(2).all(|pair| class_of(pair[0]) + 1 == class_of(pair[1])));
        assert_eq!((sizes[0], sizes[sizes.len() - 1]), (MIN_SLOT, MAX_SLOT));
        assert!((MIN_SLOT..=MAX_SLOT).all(|size| Arena::suits(round_up(size, 3), size)));
    }

    #[test]
    fn compaction_leaves_few_holes_and_every_entry_whole() {
        let (mut arena, mut live, mut moves) = (Arena::default(), Vec::new(), Vec::new());
        for round in 2..9 {
            for number in 0..300 {
                let (handle, byte) = (arena.allocate([100, 3000, 9000][number % 3]), number as u8 % FREE);
                arena.get_mut(handle).fill(byte);
                live.push((handle, byte));
            }
            let mut turns = 0..;
            live.extract_if(.., |_| turns.next().unwrap() % round == 0).for_each(|(handle, _)| arena.free(handle));
            while arena.compact(&mut moves) {
                for (old, new) in moves.drain(..) {
                    live.iter_mut().find(|(handle, _)| *handle == old).unwrap().0 = new;
                }
            }
            assert!(live.iter().all(|&(handle, byte)| arena.get(handle).iter().all(|&found| found == byte)));
            assert!(arena.holes() < 3 * 2 * *SYSTEM_PAGE);
            assert_eq!(arena.resident(), arena.slabs.iter().map(Slab::resident).sum());
        }
    }
}
