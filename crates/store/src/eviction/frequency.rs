//! Redis's LFU counter: 8 logarithmic bits that decay, beside the minute of the last access.

use rand::RngExt;
use rand::rngs::SmallRng;

use super::EvictionSettings;

/// New keys start above zero, so that they are not the first to go.
pub(super) const INITIAL: u8 = 5;

pub(super) fn stamp(counter: u8, minute: u16) -> u32 {
    u32::from(minute) << 8 | u32::from(counter)
}

pub(super) fn decayed(stamp: u32, minute: u16, settings: &EvictionSettings) -> u8 {
    let idle_minutes = u32::from(minute.wrapping_sub((stamp >> 8) as u16));
    let periods = idle_minutes.checked_div(settings.lfu_decay_minutes).unwrap_or(0);
    (stamp & 0xff).saturating_sub(periods) as u8
}

pub(super) fn incremented(counter: u8, settings: &EvictionSettings, rng: &mut SmallRng) -> u8 {
    let odds = u64::from(counter.saturating_sub(INITIAL)) * u64::from(settings.lfu_log_factor) + 1;
    counter.saturating_add(u8::from(rng.random_range(0..odds) == 0))
}

/// About how far so many hits raise a new counter, without decay.
pub fn frequency_gain(hits: u64, lfu_log_factor: u32) -> u8 {
    let steps = if lfu_log_factor == 0 { hits } else { (2 * hits / u64::from(lfu_log_factor)).isqrt() };
    steps.try_into().unwrap_or(u8::MAX)
}
