//! Ordinary file I/O that keeps little in the page cache, which a container is charged for.

use std::borrow::Borrow;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::num::NonZeroU64;

use rustix::fs::{Advice, fadvise};

/// The kernel is advised after each this many bytes.
const STEP: usize = 1 << 20;
/// No more than this is ever dirty. The kernel cannot drop such pages, however short of memory the container is.
const MAX_DIRTY: u64 = 8 << 20;

/// Has the kernel drop the clean pages from `start` to `end`, or to the file's end, and begin writing the dirty ones.
pub fn uncache(file: &File, start: u64, end: Option<u64>) {
    let _ = fadvise(file, start, end.and_then(|end| NonZeroU64::new(end - start)), Advice::DontNeed);
}

/// A file that is read or written from its start.
pub struct Uncached<F> {
    file: F,
    offset: u64,
    /// The cache holds nothing before this.
    dropped: u64,
    since_advice: usize,
}

impl<F: Borrow<File>> Uncached<F> {
    pub fn new(file: F) -> Self {
        Self { file, offset: 0, dropped: 0, since_advice: 0 }
    }

    fn advance(&mut self, len: usize, sync: impl FnOnce(&File) -> io::Result<()>) -> io::Result<usize> {
        self.offset += len as u64;
        self.since_advice += len;
        if self.since_advice >= STEP {
            self.since_advice = 0;
            let start = self.dropped;
            if self.offset - start >= MAX_DIRTY {
                sync(self.file.borrow())?;
                // The kernel drops only whole runs of pages, and those are aligned to at most this.
                self.dropped = self.offset & !((2 << 20) - 1);
            }
            uncache(self.file.borrow(), start, Some(self.offset));
        }
        Ok(len)
    }
}

impl<F: Borrow<File>> Read for Uncached<F> {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        let len = self.file.borrow().read(bytes)?;
        self.advance(len, |_| Ok(()))
    }
}

impl<F: Borrow<File>> Write for Uncached<F> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let len = self.file.borrow().write(bytes)?;
        self.advance(len, File::sync_data)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl<F: Borrow<File>> Seek for Uncached<F> {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        self.offset = self.file.borrow().seek(to)?;
        self.dropped = self.offset;
        Ok(self.offset)
    }
}
