//! Measurements, their medians, and how ebbcache's compare with the peers'.

use crate::{Contender, Variant};

#[derive(Clone, Copy, PartialEq)]
enum Better {
    Higher,
    Lower,
}

#[derive(Clone, Copy, PartialEq)]
pub struct Metric {
    pub(crate) name: &'static str,
    pub(crate) decimals: usize,
    better: Option<Better>,
}

impl Metric {
    pub const fn higher(name: &'static str, decimals: usize) -> Self {
        Self { name, decimals, better: Some(Better::Higher) }
    }

    pub const fn lower(name: &'static str, decimals: usize) -> Self {
        Self { name, decimals, better: Some(Better::Lower) }
    }

    /// One that is shown but not compared.
    pub const fn context(name: &'static str, decimals: usize) -> Self {
        Self { name, decimals, better: None }
    }
}

/// What one run measured. The first metric is the one that the case is about.
pub type Sample = Vec<(Metric, f64)>;

/// The value that `percent` of `values` do not exceed.
pub fn percentile(values: &mut [f64], percent: f64) -> f64 {
    values.sort_unstable_by(f64::total_cmp);
    let rank = (values.len() as f64 * percent / 100.0).ceil() as usize;
    values.get(rank.saturating_sub(1)).copied().unwrap_or(f64::NAN)
}

/// One contender's part in a case.
pub(crate) struct Row {
    pub contender: Contender,
    pub rounds: Vec<Sample>,
    pub failure: Option<String>,
}

impl Row {
    pub fn values(&self, metric: Metric) -> Vec<f64> {
        self.rounds.iter().flatten().filter(|(measured, _)| *measured == metric).map(|(_, value)| *value).collect()
    }

    pub fn median(&self, metric: Metric) -> Option<f64> {
        median(self.values(metric)).filter(|_| self.failure.is_none())
    }
}

pub(crate) fn median(mut values: Vec<f64>) -> Option<f64> {
    let len = values.len();
    values.sort_unstable_by(f64::total_cmp);
    (len > 0).then(|| values[(len - 1) / 2].midpoint(values[len / 2]))
}

#[derive(Clone, Copy)]
pub enum Peers {
    RedisAndValkey,
    All,
}

pub struct Outcome {
    pub name: String,
    pub(crate) rows: Vec<Row>,
}

impl Outcome {
    pub fn metrics(&self) -> Vec<Metric> {
        let sample = self.rows.iter().find_map(|row| row.rounds.first());
        sample.into_iter().flatten().map(|(metric, _)| *metric).collect()
    }

    pub fn ours(&self, variant: Variant, metric: Metric) -> Option<f64> {
        self.rows.iter().find(|row| row.contender.is_ours() && row.contender.variant == variant)?.median(metric)
    }

    /// The variants of ebbcache that took part.
    pub fn our_contenders(&self) -> impl Iterator<Item = &Contender> {
        self.rows.iter().map(|row| &row.contender).filter(|contender| contender.is_ours())
    }

    /// How many times better ebbcache did than the best of `peers`. Below 1, it is behind.
    pub fn lead(&self, variant: Variant, metric: Metric, peers: Peers) -> Option<f64> {
        let (ours, better) = (self.ours(variant, metric)?, metric.better?);
        let counts =
            |peer: &Contender| !peer.is_ours() && (peer.program.is_like_redis() || matches!(peers, Peers::All));
        let theirs = self.rows.iter().filter(|row| counts(&row.contender)).filter_map(|row| row.median(metric));
        let leads = theirs.map(|theirs| if better == Better::Higher { ours / theirs } else { theirs / ours });
        leads.reduce(f64::min).filter(|lead| lead.is_finite())
    }
}
