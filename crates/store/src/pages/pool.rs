//! The addresses of unused pages of one size, and what the kernel is told about them.

use std::collections::BTreeSet;
use std::ops::Range;

use parking_lot::Mutex;

use super::PageSize;

/// The size of a huge page, where the system's pages have 4 KiB.
const CHUNK: usize = 2 << 20;
/// Address space is mapped this much at a time, which keeps the number of mappings low.
const REGION: usize = 16 * CHUNK;

pub(super) struct Pool {
    size: PageSize,
    state: Mutex<State>,
}

struct State {
    /// The lowest is reused first, so that chunks fill up.
    free: BTreeSet<usize>,
    /// The part of the newest region that has not been handed out.
    fresh: Range<usize>,
    /// Chunks that became full, oldest first.
    filled: Vec<usize>,
    /// Chunks that may be huge pages.
    collapsed: BTreeSet<usize>,
}

fn around(address: usize, len: usize) -> Range<usize> {
    address / len * len..address / len * len + len
}

impl State {
    fn is_full(&self, chunk: Range<usize>) -> bool {
        (self.fresh.is_empty() || !chunk.contains(&self.fresh.start)) && self.free.range(chunk).next().is_none()
    }

    fn withdraw(&mut self, range: Range<usize>) -> Vec<usize> {
        self.free.extract_if(range, |_| true).collect()
    }
}

impl Pool {
    pub const fn new(size: PageSize) -> Self {
        let state = State { free: BTreeSet::new(), fresh: 0..0, filled: Vec::new(), collapsed: BTreeSet::new() };
        Self { size, state: Mutex::new(state) }
    }

    pub fn take(&self) -> usize {
        let (state, len) = (&mut *self.state.lock(), self.size as usize);
        let address = state.free.pop_first().unwrap_or_else(|| {
            if state.fresh.is_empty() {
                let start = map_region();
                state.fresh = start..start + REGION;
            }
            state.fresh.start += len;
            state.fresh.start - len
        });
        let chunk = around(address, CHUNK);
        // Large pages are often partly untouched, and collapsing would make that part resident.
        let is_wanted = self.size != PageSize::Large && state.is_full(chunk.clone());
        if is_wanted && state.filled.len() < 4096 && !state.filled.contains(&chunk.start) {
            state.filled.push(chunk.start);
        }
        address
    }

    /// Takes back pages, and gives the kernel each system page in which none is in use any more.
    ///
    /// # Safety
    /// The pages must have come from this pool, and nothing may use them any more.
    pub unsafe fn release(&self, pages: &mut [usize], system_page: usize) {
        let (len, unit) = (self.size as usize, system_page.max(self.size as usize));
        let (mut state, mut runs, mut to_split) = (self.state.lock(), Vec::<Range<usize>>::new(), Vec::new());
        pages.sort_unstable();
        for &page in &*pages {
            state.free.insert(page);
            let unit = around(page, unit);
            if state.free.range(unit.clone()).count() < unit.len() / len {
                continue;
            }
            // Nobody may take these while the kernel empties them.
            state.withdraw(unit.clone());
            if state.collapsed.remove(&around(page, CHUNK).start) {
                to_split.push(unit.clone());
            }
            match runs.last_mut() {
                Some(run) if run.end == unit.start => run.end = unit.end,
                _ => runs.push(unit),
            }
        }
        drop(state);
        // What is freed of a huge page leaves the RSS, but stays charged to the container until the page is split.
        // Advice to age a part of it has the kernel do that now.
        to_split.into_iter().for_each(|unit| advise(unit, libc::MADV_COLD));
        for run in &runs {
            // SAFETY: the run is whole system pages that are not in use, and not in the pool either.
            unsafe { libc::madvise(std::ptr::with_exposed_provenance_mut(run.start), run.len(), libc::MADV_DONTNEED) };
        }
        self.state.lock().free.extend(runs.into_iter().flat_map(|run| run.step_by(len)));
    }

    pub fn has_filled_chunks(&self) -> bool {
        !self.state.lock().filled.is_empty()
    }

    /// Makes a huge page of the chunk that filled last, if it is still full.
    pub fn collapse_one(&self, system_page: usize) {
        const MADV_COLLAPSE: libc::c_int = 25;
        let mut state = self.state.lock();
        let filled = state.filled.pop().map(|start| around(start, CHUNK));
        let Some(chunk) = filled.filter(|chunk| state.is_full(chunk.clone())) else { return };
        drop(state);
        // Huge pages are forbidden again afterwards, or the kernel would refill pages that we release.
        for advice in [libc::MADV_HUGEPAGE, MADV_COLLAPSE, libc::MADV_NOHUGEPAGE] {
            advise(chunk.clone(), advice);
        }
        let mut state = self.state.lock();
        state.collapsed.insert(chunk.start);
        let mut refilled = state.withdraw(chunk);
        drop(state);
        // SAFETY: these were released meanwhile, and have just been taken out of the pool.
        unsafe { self.release(&mut refilled, system_page) };
    }
}

fn map_region() -> usize {
    let len = REGION + CHUNK;
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
    // SAFETY: a new anonymous mapping at an address that the kernel chooses aliases nothing.
    let start = unsafe { libc::mmap(std::ptr::null_mut(), len, libc::PROT_READ | libc::PROT_WRITE, flags, -1, 0) };
    if start == libc::MAP_FAILED {
        std::alloc::handle_alloc_error(std::alloc::Layout::new::<[u8; REGION]>());
    }
    let start = start.expose_provenance();
    advise(start..start + len, libc::MADV_NOHUGEPAGE);
    start.next_multiple_of(CHUNK)
}

/// For advice on the size or age of pages. Failure is harmless: the kernel is too old, or has no huge page to spare.
pub(super) fn advise(range: Range<usize>, advice: libc::c_int) {
    // SAFETY: such advice leaves all contents as they are.
    unsafe { libc::madvise(std::ptr::with_exposed_provenance_mut(range.start), range.len(), advice) };
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_system_page_goes_back_with_the_last_of_our_pages_in_it() {
        for size in [PageSize::Segment, PageSize::Small, PageSize::Large] {
            let (pool, system_page) = (Pool::new(size), 64 << 10);
            let per_unit = (system_page / size as usize).max(1);
            let pages: Vec<usize> = (0..2 * per_unit).map(|_| pool.take()).collect();
            let first_byte = std::ptr::with_exposed_provenance_mut::<u8>;
            // SAFETY: the pages stay mapped, and only this test has them.
            let marked = || pages.iter().filter(|&&page| unsafe { first_byte(page).read_volatile() } == 1).count();
            // SAFETY: as above.
            pages.iter().for_each(|&page| unsafe { first_byte(page).write_volatile(1) });
            for (count, &page) in (1..).zip(&pages) {
                // SAFETY: each is released once.
                unsafe { pool.release(&mut [page], system_page) };
                assert_eq!(marked(), pages.len() - count / per_unit * per_unit, "{size:?}");
            }
            assert!(pages.iter().all(|&page| pool.take() == page));
        }
    }
}
