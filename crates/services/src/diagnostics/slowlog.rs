//! The commands that reached `slowlog-log-slower-than`.

use std::collections::VecDeque;
use std::time::Duration;

use parking_lot::Mutex;
use resp::Reply;
use store::UnixMillis;

use crate::spec::Request;

const MAX_WORDS: usize = 32;
const MAX_WORD_LEN: usize = 128;

struct Entry {
    id: i64,
    unix_seconds: i64,
    took: Duration,
    words: Vec<Vec<u8>>,
    address: String,
    name: String,
}

#[derive(Default)]
struct Entries {
    newest_first: VecDeque<Entry>,
    next_id: i64,
}

#[derive(Default)]
pub struct SlowLog(Mutex<Entries>);

fn abridge(call: Request) -> Vec<Vec<u8>> {
    let shorten = |word: &[u8]| match word.split_at_checked(MAX_WORD_LEN) {
        Some((head, rest @ [_, ..])) => [head, format!("... ({} more bytes)", rest.len()).as_bytes()].concat(),
        _ => word.to_vec(),
    };
    let mut words: Vec<_> = call.public_words().take(MAX_WORDS).map(shorten).collect();
    if call.words.len() > MAX_WORDS {
        words[MAX_WORDS - 1] = format!("... ({} more arguments)", call.words.len() - (MAX_WORDS - 1)).into();
    }
    words
}

impl SlowLog {
    /// The client is given by its address and its name.
    #[cold]
    pub fn add(
        &self,
        now: UnixMillis,
        (address, name): (String, String),
        call: Request,
        took: Duration,
        max_len: usize,
    ) {
        let words = abridge(call);
        let Entries { newest_first, next_id } = &mut *self.0.lock();
        newest_first.push_front(Entry { id: *next_id, unix_seconds: now.0 / 1000, took, words, address, name });
        newest_first.truncate(max_len);
        *next_id += 1;
    }

    pub fn len(&self) -> usize {
        self.0.lock().newest_first.len()
    }

    pub fn clear(&self) {
        self.0.lock().newest_first = VecDeque::new();
    }

    pub fn write_newest(&self, count: usize, reply: &mut Reply) {
        let entries = &self.0.lock().newest_first;
        reply.array(count.min(entries.len()));
        for entry in entries.iter().take(count) {
            reply.array(6);
            [entry.id, entry.unix_seconds, entry.took.as_micros() as i64].into_iter().for_each(|it| reply.integer(it));
            reply.bulks(&entry.words);
            reply.bulk(&entry.address);
            reply.bulk(&entry.name);
        }
    }
}
