//! A large string as it was, while the live one goes on changing in place.
//!
//! Commands need a string in one piece, so it cannot be shared block by block. The two versions share the one buffer
//! instead, and a write first sets aside the old bytes of the pages that it touches.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;

use crate::Object;
use crate::shared::leave_behind;

const PAGE: usize = 4 << 10;
/// What a page's place in the list of old pages costs, roughly.
const PAGE_OVERHEAD: usize = 48;
/// This much is read each time that the lock is taken.
const PIECE: usize = 8 * PAGE;

#[derive(Default)]
pub(super) struct Past {
    /// The live string's buffer. Whoever holds the lock may let go of it, to write to it, and must then put it back.
    pub bytes: Bytes,
    /// What has yet to be read. Its start is that of a page.
    unread: Range<usize>,
    /// By their offsets.
    old_pages: BTreeMap<usize, Box<[u8]>>,
}

impl Past {
    pub fn is_needed(&self) -> bool {
        !self.unread.is_empty()
    }

    /// Must come before any write to `span`.
    pub fn preserve(&mut self, span: Range<usize>) {
        let Range { start, end } = self.unread;
        if span.start >= end {
            return;
        }
        for offset in (start.max(span.start / PAGE * PAGE)..end.min(span.end)).step_by(PAGE) {
            self.old_pages.entry(offset).or_insert_with(|| {
                leave_behind(PAGE + PAGE_OVERHEAD);
                self.bytes[offset..end.min(offset + PAGE)].into()
            });
        }
    }

    /// Replaces `piece` with the next one, which is empty at the end.
    fn read(&mut self, piece: &mut Vec<u8>) {
        let span = self.unread.start..self.unread.end.min(self.unread.start + PIECE);
        piece.clear();
        piece.extend_from_slice(&self.bytes[span.clone()]);
        while let Some(page) = self.old_pages.first_entry().filter(|page| *page.key() < span.end) {
            let (offset, page) = page.remove_entry();
            piece[offset - span.start..][..page.len()].copy_from_slice(&page);
        }
        self.unread.start = span.end;
        if !self.is_needed() {
            *self = Self::default();
        }
    }
}

pub struct FrozenStr {
    pub(super) past: Arc<Mutex<Past>>,
    len: usize,
    heap_bytes: usize,
}

impl FrozenStr {
    pub(super) fn new(bytes: Bytes, heap_bytes: usize) -> Self {
        let len = bytes.len();
        Self { past: Arc::new(Mutex::new(Past { bytes, unread: 0..len, old_pages: BTreeMap::new() })), len, heap_bytes }
    }

    pub fn size(&self) -> usize {
        self.len
    }

    /// Hands over its bytes in order. It can be read only once. Writes to the live string never wait for `take`.
    pub fn read(&self, mut take: impl FnMut(&[u8])) {
        let mut piece = Vec::with_capacity(PIECE);
        for _ in 0..self.len.div_ceil(PIECE) {
            self.past.lock().read(&mut piece);
            take(&piece);
        }
    }
}

impl Drop for FrozenStr {
    fn drop(&mut self) {
        let _freed_after_the_lock = std::mem::take(&mut *self.past.lock());
    }
}

/// No key ever holds one.
impl Object for FrozenStr {
    fn heap_bytes(&self) -> usize {
        self.heap_bytes
    }

    fn encoding(&self) -> &'static str {
        "raw"
    }

    fn is_empty(&self) -> bool {
        false
    }

    fn duplicate(&self) -> Box<dyn Object> {
        unreachable!("a frozen string is only read")
    }

    fn freeze(&mut self) -> Box<dyn Object> {
        unreachable!("a frozen string is only read")
    }

    fn free_some(&mut self) -> bool {
        true
    }

    fn defragment(&mut self, _cursor: usize) -> Option<usize> {
        None
    }
}
