//! LCS.

mod table;

use resp::Reply;
use store::types::Type;
use store::types::string::Str;
use table::Match;

use crate::handlers::prelude::*;

declare! { String:
    /// Finds the longest common subsequence of two strings.
    "lcs" -3 [READONLY] [READ.range(1, 2, 1)] => Data(lcs);
}

#[derive(Default)]
struct Options {
    only_len: bool,
    indexes: bool,
    with_match_len: bool,
    min_match_len: usize,
}

impl Options {
    fn parse(mut args: Args) -> Result<Self> {
        let mut options = Self::default();
        while let Some(word) = args.option() {
            match &*word {
                b"LEN" => options.only_len = true,
                b"IDX" => options.indexes = true,
                b"WITHMATCHLEN" => options.with_match_len = true,
                b"MINMATCHLEN" => options.min_match_len = args.integer()?.max(0) as usize,
                _ => return Err(Error::Syntax),
            }
        }
        if options.only_len && options.indexes {
            return Err(Error::Message("If you want both the length and indexes, please just use IDX."));
        }
        Ok(options)
    }
}

fn lcs(cx: &mut Context, mut args: Args) -> Result<()> {
    let (keys, limit) = ([args.key()?, args.key()?], cx.settings().proto_max_bulk_len);
    // Both are looked up before either is refused.
    if keys.map(|key| cx.keys.read::<Str>(key).is_err()).contains(&true) {
        return Err(Error::Message("The specified keys must contain string values"));
    }
    let [a, b] = keys.map(|key| cx.keys.settled(key).map_or(&[][..], |entry| Str::view(entry.value).bytes()));
    let options = Options::parse(args)?;
    // This is the size of Redis's table. Ours takes a sixteenth of it at most, but the limit also bounds the time.
    if (a.len() + 1).saturating_mul(b.len() + 1).saturating_mul(4) > limit {
        return Err(Error::Message("Insufficient memory, transient memory for LCS exceeds proto-max-bulk-len"));
    }
    cx.keys.env.reserve(table::memory(a.len(), b.len(), !options.only_len))?;
    if options.only_len {
        cx.reply.count(table::length(a, b));
    } else if options.indexes {
        reply_with_indexes(cx.reply, table::matches(a, b), &options);
    } else {
        let mut common = Vec::with_capacity(a.len().min(b.len()));
        table::matches(a, b).iter().rev().for_each(|found| common.extend_from_slice(&a[found.a..][..found.len]));
        cx.reply.bulk(common);
    }
    Ok(())
}

fn reply_with_indexes(reply: &mut Reply, mut matches: Vec<Match>, options: &Options) {
    let total = matches.iter().map(|found| found.len).sum();
    matches.retain(|found| found.len >= options.min_match_len);
    reply.map(2);
    reply.bulk("matches");
    reply.array(matches.len());
    for Match { a, b, len } in matches {
        reply.array(2 + usize::from(options.with_match_len));
        for start in [a, b] {
            reply.array(2);
            reply.count(start);
            reply.count(start + len - 1);
        }
        if options.with_match_len {
            reply.count(len);
        }
    }
    reply.bulk("len");
    reply.count(total);
}
