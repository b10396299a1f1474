//! Files that bypass the page cache: glommio's direct I/O through io_uring, behind `Read` and `Write`.
//!
//! Each has an executor of its own, which runs only within these calls. The disk works on in between.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::Path;
use std::rc::Rc;

use futures_lite::AsyncReadExt;
use futures_lite::future::yield_now;
use glommio::io::{DmaBuffer, DmaFile, DmaStreamReader, DmaStreamReaderBuilder, OpenOptions};
use glommio::{LocalExecutor, LocalExecutorBuilder, Task};

const BUFFER_LEN: usize = 256 << 10;
/// Each write costs two wake-ups and a call to the device, so a cache that can spare the memory makes longer ones.
const LONGEST_WRITE: usize = 1 << 20;
const MEMORY_PER_BUFFER: usize = 512;
/// How many buffers the disk may be working on.
const IN_FLIGHT: usize = 4;
/// glommio locks this much, the least that it can. Larger buffers come from the heap, whatever `ulimit -l` says.
const LOCKED_MEMORY: usize = 64 << 10;
const RING_DEPTH: usize = 16;

/// Fails where io_uring is refused.
pub fn executor() -> io::Result<LocalExecutor> {
    Ok(LocalExecutorBuilder::default().io_memory(LOCKED_MEMORY).ring_depth(RING_DEPTH).make()?)
}

pub struct DirectReader {
    /// Until it is dropped.
    stream: Option<DmaStreamReader>,
    executor: LocalExecutor,
}

impl DirectReader {
    pub fn open(path: &Path) -> io::Result<Self> {
        let executor = executor()?;
        let stream = executor.run(async {
            let builder = DmaStreamReaderBuilder::new(DmaFile::open(path).await?);
            io::Result::Ok(builder.with_buffer_size(BUFFER_LEN).with_read_ahead(IN_FLIGHT).build())
        })?;
        Ok(Self { stream: Some(stream), executor })
    }
}

impl Read for DirectReader {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        self.executor.run(self.stream.as_mut().expect("it is open").read(bytes))
    }
}

impl Drop for DirectReader {
    fn drop(&mut self) {
        let _ = self.stream.take().map(|stream| self.executor.run(stream.close()));
    }
}

/// Writes an empty file from its start.
///
/// glommio's own stream would take a short write, which a disk that is filling up gives, for a whole one.
pub struct DirectWriter<'f> {
    /// Until it is dropped.
    direct: Option<Rc<DmaFile>>,
    /// The same file. It takes the last bytes, which are not a whole block, and any that the direct way did not.
    plain: &'f File,
    /// The buffer being filled, and its offset in the file.
    buffer: DmaBuffer,
    filled: usize,
    offset: u64,
    /// The oldest first.
    writes: VecDeque<Writing>,
    executor: LocalExecutor,
}

struct Writing {
    buffer: Rc<DmaBuffer>,
    offset: u64,
    is_whole: Task<bool>,
}

impl<'f> DirectWriter<'f> {
    /// `maxmemory` is 0 if there is none.
    pub fn open(path: &Path, plain: &'f File, maxmemory: usize) -> io::Result<Self> {
        let executor = executor()?;
        let direct = Rc::new(executor.run(OpenOptions::new().write(true).dma_open(path))?);
        let share = if maxmemory == 0 { LONGEST_WRITE } else { maxmemory / MEMORY_PER_BUFFER };
        let buffer = direct.alloc_dma_buffer(share.clamp(BUFFER_LEN, LONGEST_WRITE) / BUFFER_LEN * BUFFER_LEN);
        Ok(Self { direct: Some(direct), plain, buffer, filled: 0, offset: 0, writes: VecDeque::new(), executor })
    }

    fn write_plainly(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        let mut file = self.plain;
        file.seek(SeekFrom::Start(offset))?;
        file.write_all(bytes)
    }

    /// Waits for the oldest write, and returns its buffer.
    fn complete(&mut self) -> io::Result<Option<DmaBuffer>> {
        let Some(Writing { buffer, offset, is_whole }) = self.writes.pop_front() else { return Ok(None) };
        if !self.executor.run(is_whole) {
            // This either mends it or names the cause.
            self.write_plainly(buffer.as_bytes(), offset)?;
        }
        Ok(Rc::into_inner(buffer))
    }

    fn submit(&mut self) -> io::Result<()> {
        let spare = if self.writes.len() >= IN_FLIGHT { self.complete()? } else { None };
        let (file, len) = (self.direct.clone().expect("it is open"), self.buffer.len());
        let next = spare.unwrap_or_else(|| file.alloc_dma_buffer(len));
        let (buffer, offset) = (Rc::new(std::mem::replace(&mut self.buffer, next)), self.offset);
        let bytes = buffer.clone();
        let write = async move { file.write_rc_at(bytes, offset).await.is_ok_and(|written| written == len) };
        self.executor.run(async {
            self.writes.push_back(Writing { buffer, offset, is_whole: glommio::spawn_local(write) });
            yield_now().await;
        });
        (self.filled, self.offset) = (0, offset + len as u64);
        Ok(())
    }
}

/// glommio closes a dropped file only while its executor runs, and an open one would keep its space on the disk.
impl Drop for DirectWriter<'_> {
    fn drop(&mut self) {
        // The kernel must be done with the buffers, and with a file whose name the next snapshot will use.
        self.writes.drain(..).for_each(|writing| _ = self.executor.run(writing.is_whole));
        let _ = self.direct.take().map(|file| self.executor.run(file.close_rc()));
    }
}

impl Write for DirectWriter<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.filled == self.buffer.len() {
            self.submit()?;
        }
        let len = bytes.len().min(self.buffer.len() - self.filled);
        self.buffer.as_bytes_mut()[self.filled..][..len].copy_from_slice(&bytes[..len]);
        self.filled += len;
        Ok(len)
    }

    fn flush(&mut self) -> io::Result<()> {
        while !self.writes.is_empty() {
            self.complete()?;
        }
        self.write_plainly(&self.buffer.as_bytes()[..self.filled], self.offset)
    }
}
