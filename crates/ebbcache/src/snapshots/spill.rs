//! Keeps on disk what a syncing replica has yet to read of its snapshot or of the stream, when memory is short.

use std::collections::btree_map::{BTreeMap, Entry};
use std::fs::File;
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::time::Duration;

use engine::{Engine, Spool};
use replication::{Errand, Feed};

use super::plain::uncache;

/// Each file holds one such stretch of the stream, and goes when that has been read.
const FILE_LEN: u64 = 16 << 20;
/// Pages that have not been written back count against a container's limit.
const BETWEEN_SYNCS: u64 = 2 << 20;
const BETWEEN_LOOKS: Duration = Duration::from_millis(1);

pub struct Files<'e> {
    engine: &'e Engine,
    by_number: BTreeMap<u64, File>,
}

/// `range` in parts that lie in one file each: its number, the place in it, and the part's place in `range`.
fn parts(range: Range<u64>) -> impl Iterator<Item = (u64, u64, Range<usize>)> {
    (range.start / FILE_LEN..range.end.div_ceil(FILE_LEN)).map(move |number| {
        let (start, end) = (range.start.max(number * FILE_LEN), range.end.min((number + 1) * FILE_LEN));
        (number, start % FILE_LEN, (start - range.start) as usize..(end - range.start) as usize)
    })
}

fn create(engine: &Engine) -> io::Result<File> {
    let file = tempfile::tempfile_in(&engine.settings().dir)?;
    if rustix::fs::fstatfs(&file)?.f_type as u64 == libc::TMPFS_MAGIC as u64 {
        return Err(io::Error::other("`dir` is in memory"));
    }
    Ok(file)
}

impl<'e> Files<'e> {
    pub fn new(engine: &'e Engine) -> Self {
        Self { engine, by_number: BTreeMap::new() }
    }
}

impl Spool for Files<'_> {
    fn write(&mut self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        for (number, at, part) in parts(offset..offset + bytes.len() as u64) {
            let file = match self.by_number.entry(number) {
                Entry::Occupied(entry) => entry.into_mut(),
                Entry::Vacant(entry) => entry.insert(create(self.engine)?),
            };
            file.write_all_at(&bytes[part.clone()], at)?;
            if (at + part.len() as u64) / BETWEEN_SYNCS > at / BETWEEN_SYNCS {
                file.sync_data()?;
                uncache(file, 0, None);
            }
        }
        Ok(())
    }

    fn read(&self, range: Range<u64>) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; (range.end - range.start) as usize];
        for (number, at, part) in parts(range) {
            let file = self.by_number.get(&number).ok_or(ErrorKind::NotFound)?;
            file.read_exact_at(&mut bytes[part], at)?;
            uncache(file, 0, Some(at));
        }
        Ok(bytes)
    }

    fn keep_only(&mut self, kept: Range<u64>) {
        self.by_number.retain(|number, _| !kept.is_empty() && (number + 1) * FILE_LEN > kept.start);
    }
}

/// Returns once no replica needs it. Only one may run at a time.
pub fn serve_spills(engine: &Engine) {
    let (replication, mut files, mut may_write) = (engine.replication(), Files::new(engine), true);
    while replication.with_feed(|feed| feed.may_spill()) {
        let (kept, errand) = replication.with_feed(|feed: &mut Feed| (feed.spilled(), feed.errand(may_write)));
        files.keep_only(kept);
        match errand {
            None => std::thread::sleep(BETWEEN_LOOKS),
            Some(Errand::Restore(client, range)) => {
                let bytes = files.read(range).ok().map(Into::into);
                replication.with_feed(|feed| feed.restore(client, bytes));
            }
            Some(Errand::Spill(from, bytes)) => {
                let range = from..from + bytes.len() as u64;
                match files.write(from, &bytes) {
                    Ok(()) => replication.with_feed(|feed| feed.note_spilled(range)),
                    Err(error) => {
                        log::warn!("Cannot keep the stream for a replica on disk: {error}");
                        may_write = false;
                    }
                }
            }
        }
    }
}
