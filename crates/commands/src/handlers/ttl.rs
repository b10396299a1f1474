//! The ways to give a time to live.

use rand::RngExt;
use resp::number::parse_integer;
use store::{Deadline, UnixMillis};

use super::prelude::*;

/// Shorter TTLs are locks and rate limits more often than cached values, so jitter leaves them alone.
const MIN_JITTERED_MILLIS: i64 = 60_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unit {
    Seconds,
    Millis,
    UnixSeconds,
    UnixMillis,
}

impl Unit {
    /// The unit of the option EX, PX, EXAT or PXAT.
    #[inline]
    pub fn of_option(word: &[u8]) -> Option<Self> {
        match word {
            b"EX" => Some(Self::Seconds),
            b"PX" => Some(Self::Millis),
            b"EXAT" => Some(Self::UnixSeconds),
            b"PXAT" => Some(Self::UnixMillis),
            _ => None,
        }
    }

    fn is_relative(self) -> bool {
        matches!(self, Self::Seconds | Self::Millis)
    }

    fn millis(self) -> i64 {
        if matches!(self, Self::Seconds | Self::UnixSeconds) { 1000 } else { 1 }
    }

    /// The time that `amount` of this unit means now. It may be in the past.
    #[inline]
    pub fn time(self, cx: &Context, amount: i64) -> Result<UnixMillis> {
        let start = if self.is_relative() { cx.now().0 } else { 0 };
        let millis = amount.checked_mul(self.millis()).and_then(|millis| millis.checked_add(start));
        millis.map(UnixMillis).ok_or(Error::InvalidExpireTime)
    }

    /// `time` after `ttl-jitter-percent`, for a string that is written whatever the key holds. Any other TTL, and any
    /// that a script or a watching transaction gives, may be a lock's or a rate limit's.
    #[inline]
    pub fn jittered(self, cx: &mut Context, time: UnixMillis) -> UnixMillis {
        let (percent, millis) = (i64::from(cx.settings().ttl_jitter_percent), time.0 - cx.now().0);
        let is_exact = cx.is_scripted || cx.is_conditional || cx.keys.caller.is_primary;
        if percent == 0 || !self.is_relative() || millis < MIN_JITTERED_MILLIS || is_exact {
            return time;
        }
        UnixMillis(time.0 - cx.keys.rng().random_range(0..=millis / 100 * percent))
    }

    /// As [`Self::time`], for the commands that refuse an amount below 1.
    #[inline]
    pub fn positive_time(self, cx: &Context, amount: &[u8]) -> Result<UnixMillis> {
        match parse_integer(amount).ok_or(Error::NotInteger)? {
            ..=0 => Err(Error::InvalidExpireTime),
            amount => self.time(cx, amount),
        }
    }

    /// A deadline in this unit, to the nearest whole one.
    pub fn express(self, deadline: UnixMillis, now: UnixMillis) -> i64 {
        self.millis_to(deadline, now).saturating_add(self.millis() / 2) / self.millis()
    }

    pub fn express_rounded_up(self, deadline: UnixMillis, now: UnixMillis) -> i64 {
        self.millis_to(deadline, now).saturating_add(self.millis() - 1) / self.millis()
    }

    fn millis_to(self, deadline: UnixMillis, now: UnixMillis) -> i64 {
        (deadline.0 - if self.is_relative() { now.0 } else { 0 }).max(0)
    }
}

/// The options NX, XX, GT and LT.
#[derive(Clone, Copy, Debug, Default)]
pub struct Condition {
    pub if_none: bool,
    pub if_some: bool,
    pub if_later: bool,
    pub if_earlier: bool,
}

impl Condition {
    /// Returns false if the word is none of them.
    pub fn add(&mut self, word: &[u8]) -> bool {
        *match word {
            b"NX" => &mut self.if_none,
            b"XX" => &mut self.if_some,
            b"GT" => &mut self.if_later,
            b"LT" => &mut self.if_earlier,
            _ => return false,
        } = true;
        true
    }

    /// No deadline counts as later than any.
    pub fn allows(self, current: Deadline, new: UnixMillis) -> bool {
        match current.time() {
            None => !self.if_some && !self.if_later,
            Some(current) => !self.if_none && (!self.if_later || new > current) && (!self.if_earlier || new < current),
        }
    }
}
