//! Sorted sets: the commands on single members.

pub mod combine;
pub mod pop;
pub mod range;

use resp::Reply;
use resp::number::DoubleText;
use settings::{EventClasses, Settings};
use smallvec::SmallVec;
use store::types::sorted_set::{Scored, SortedSet, SortedSetRef};
use store::types::{Limits, Score};

use super::collection::{Sample, Scan};
use super::prelude::*;

declare! { SortedSet:
    /// Adds members, or changes their scores.
    "zadd" -4 [WRITE DENYOOM FAST] [UPDATE.at(1)] => Data(zadd), element: Some(3);
    /// Adds to a member's score.
    "zincrby" 4 [WRITE DENYOOM FAST] [READ_UPDATE.at(1)] => Data(zincrby), element: Some(3);
    /// Removes members.
    "zrem" -3 [WRITE FAST] [DELETE.at(1)] => Data(zrem), element: Some(2);
    /// Returns the number of members.
    "zcard" 2 [READONLY FAST] [INSPECT.at(1)] => Data(zcard);
    /// Returns a member's score.
    "zscore" 3 [READONLY FAST] [READ.at(1)] => Data(zscore), element: Some(2);
    /// Returns the scores of several members.
    "zmscore" -3 [READONLY FAST] [READ.at(1)] => Data(zmscore), element: Some(2);
    /// Returns a member's rank, from the lowest score up.
    "zrank" -3 [READONLY FAST] [READ.at(1)]
        => Data(|cx, args| rank(cx, args, Direction::Ascending)), element: Some(2);
    /// Returns a member's rank, from the highest score down.
    "zrevrank" -3 [READONLY FAST] [READ.at(1)]
        => Data(|cx, args| rank(cx, args, Direction::Descending)), element: Some(2);
    /// Returns random members.
    "zrandmember" -2 [READONLY] [READ.at(1)] => Data(zrandmember), quick_words: 2;
    /// Iterates over the members.
    "zscan" -3 [READONLY] [READ.at(1)] => Data(zscan);
}

pub const fn event(name: &'static str) -> Event {
    Event::new(EventClasses::ZSET, name)
}

#[inline]
pub fn limits(settings: &Settings) -> Limits {
    Limits { entries: settings.zset_max_listpack_entries }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Direction {
    Ascending,
    Descending,
}

impl Direction {
    /// Turns ranks that count in this direction into ones that count upwards, among `len` members.
    fn ascending(self, ranks: std::ops::Range<usize>, len: usize) -> std::ops::Range<usize> {
        match self {
            Self::Ascending => ranks,
            Self::Descending => len - ranks.end..len - ranks.start,
        }
    }

    /// Goes through ascending `members` in this direction.
    #[inline]
    fn walk<I: ExactSizeIterator + DoubleEndedIterator>(
        self,
        mut members: I,
    ) -> impl ExactSizeIterator<Item = I::Item> {
        (0..members.len()).map(move |_| {
            let member = if self == Self::Ascending { members.next() } else { members.next_back() };
            member.expect("the length is exact")
        })
    }
}

#[inline]
fn write_member(reply: &mut Reply, Scored { member, score }: Scored, with_score: bool) {
    reply.bulk(member);
    if with_score {
        reply.double(score.get());
    }
}

#[inline]
fn write_score(reply: &mut Reply, score: Option<Score>) {
    match score {
        Some(score) => reply.double(score.get()),
        None => reply.null(),
    }
}

bitflags::bitflags! {
    #[derive(Clone, Copy)]
    pub struct AddOptions: u8 {
        const NX = 1;
        const XX = 1 << 1;
        const GT = 1 << 2;
        const LT = 1 << 3;
        const CH = 1 << 4;
        const INCR = 1 << 5;
    }
}

impl AddOptions {
    #[inline]
    pub fn read_among(allowed: Self, args: &mut Args) -> Self {
        let mut options = Self::empty();
        // Most calls have no option, and go on with a digit.
        while args.peek().and_then(<[u8]>::first).is_some_and(u8::is_ascii_alphabetic)
            && let Some((_, option)) = allowed.iter_names().find(|(name, _)| args.accept(name))
        {
            options |= option;
        }
        options
    }

    #[inline]
    fn read(args: &mut Args) -> Result<Self> {
        let options = Self::read_among(Self::all(), args);
        if args.len() < 2 || args.len() % 2 == 1 {
            Err(Error::Syntax)
        } else if options.contains(Self::NX | Self::XX) {
            Err(Error::Message("XX and NX options at the same time are not compatible"))
        } else if (options & (Self::NX | Self::GT | Self::LT)).bits().count_ones() > 1 {
            Err(Error::Message("GT, LT, and/or NX options at the same time are not compatible"))
        } else if options.contains(Self::INCR) && args.len() > 2 {
            Err(Error::Message("INCR option supports a single increment-element pair"))
        } else {
            Ok(options)
        }
    }

    /// The score that a member should get, if any. `old` is called only where the options depend on it.
    #[inline]
    fn new_score(self, given: Score, old: impl FnOnce() -> Option<Score>) -> Result<Option<Score>> {
        if Self::CH.contains(self) {
            return Ok(Some(given));
        }
        let Some(old) = old() else { return Ok((!self.contains(Self::XX)).then_some(given)) };
        if self.contains(Self::NX) {
            return Ok(None);
        }
        let new = if self.contains(Self::INCR) { Score::new(old.get() + given.get()) } else { Some(given) };
        let new = new.ok_or(Error::Message("resulting score is not a number (NaN)"))?;
        let is_refused = (self.contains(Self::GT) && new <= old) || (self.contains(Self::LT) && new >= old);
        Ok((!is_refused).then_some(new))
    }
}

fn zadd(cx: &mut Context, mut args: Args) -> Result<()> {
    let (key, options) = (args.key()?, AddOptions::read(&mut args)?);
    add(cx, key, options, args)
}

fn zincrby(cx: &mut Context, mut args: Args) -> Result<()> {
    add(cx, args.key()?, AddOptions::INCR, args)
}

fn add(cx: &mut Context, key: Key, options: AddOptions, mut args: Args) -> Result<()> {
    let mut members = SmallVec::<[Scored; 4]>::new();
    while !args.is_empty() {
        members.push(Scored { score: Score::new(args.double()?).ok_or(Error::NotFloat)?, member: args.bytes()? });
    }
    add_members(cx, key, options, &members)
}

#[inline]
pub fn add_members(cx: &mut Context, key: Key, options: AddOptions, members: &[Scored]) -> Result<()> {
    let limits = limits(cx.settings());
    let mut set = cx.keys.write_or_create::<SortedSet>(key)?;
    let (mut added, mut updated, mut new) = (0, 0, None);
    for &Scored { score, member } in members {
        new = options.new_score(score, || set.view().score(member))?;
        match new.map(|new| SortedSet::insert(&mut *set, member, new, limits)) {
            Some(None) => added += 1,
            Some(old) if old != new => updated += 1,
            _ => {}
        }
    }
    if added + updated > 0 {
        set.changed(event(if options.contains(AddOptions::INCR) { "zincr" } else { "zadd" }));
    }
    if options.contains(AddOptions::INCR) {
        write_score(cx.reply, new);
    } else {
        cx.reply.count(if options.contains(AddOptions::CH) { added + updated } else { added });
    }
    Ok(())
}

fn zrem(cx: &mut Context, mut args: Args) -> Result<()> {
    let mut removed = 0;
    if let Some(mut set) = cx.keys.write::<SortedSet>(args.key()?)? {
        removed = args.filter(|member| SortedSet::remove(&mut *set, member)).count();
        if removed > 0 {
            set.changed(event("zrem"));
        }
    }
    cx.reply.count(removed);
    Ok(())
}

fn zcard(cx: &mut Context, mut args: Args) -> Result<()> {
    cx.reply.count(cx.keys.read::<SortedSet>(args.key()?)?.map_or(0, SortedSetRef::len));
    Ok(())
}

fn zscore(cx: &mut Context, mut args: Args) -> Result<()> {
    let set = cx.keys.read::<SortedSet>(args.key()?)?.unwrap_or_default();
    write_score(cx.reply, set.score(args.bytes()?));
    Ok(())
}

fn zmscore(cx: &mut Context, mut args: Args) -> Result<()> {
    let set = cx.keys.read::<SortedSet>(args.key()?)?.unwrap_or_default();
    cx.reply.array(args.len());
    args.for_each(|member| write_score(cx.reply, set.score(member)));
    Ok(())
}

fn rank(cx: &mut Context, mut args: Args, direction: Direction) -> Result<()> {
    let (key, member) = (args.key()?, args.bytes()?);
    if args.len() > 1 {
        return Err(Error::WrongArity);
    }
    let with_score = args.accept("WITHSCORE");
    args.finish()?;
    let set = cx.keys.read::<SortedSet>(key)?.unwrap_or_default();
    match set.rank(member).map(|(rank, score)| (direction.ascending(rank..rank + 1, set.len()).start, score)) {
        None if with_score => cx.reply.null_array(),
        None => cx.reply.null(),
        Some((rank, score)) if with_score => {
            cx.reply.array(2);
            cx.reply.count(rank);
            cx.reply.double(score.get());
        }
        Some((rank, _)) => cx.reply.count(rank),
    }
    Ok(())
}

fn zrandmember(cx: &mut Context, mut args: Args) -> Result<()> {
    let (key, sample) = (args.key()?, Sample::parse(cx, args, Some("WITHSCORES"))?);
    let (set, with_scores) = (cx.keys.read::<SortedSet>(key)?.unwrap_or_default(), sample.with_values);
    let mut member_at = set.by_rank();
    sample.write(cx.reply, set.len(), |reply, rank| write_member(reply, member_at(rank), with_scores))
}

fn zscan(cx: &mut Context, args: Args) -> Result<()> {
    let Some((scan, set)) = Scan::open::<SortedSet>(&mut cx.keys, cx.reply, args)? else { return Ok(()) };
    let write = |reply: &mut Reply, Scored { member, score }| {
        reply.bulk(member);
        reply.bulk(DoubleText::new(score.get()).as_bytes());
    };
    scan.write(cx.reply, |cursor| set.scan(cursor), |one| one.member, 2, write)
}
