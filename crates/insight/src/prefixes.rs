//! Figures by key prefix. A prefix counts every key that begins with it, as a directory does in `du`.

use std::ops::AddAssign;

use crate::ranking::Ranking;

const CAPACITY: usize = 224;
const MAX_DEPTH: usize = 6;
const MAX_LEN: usize = 96;
/// A prefix is worth a row with this share of any figure.
const NOTABLE_SHARE: f64 = 0.01;
/// A prefix needs no row if a longer one has this share of all its figures.
const SAME_SHARE: f64 = 0.99;

#[derive(Clone, Copy, Debug, Default)]
pub struct Figures {
    pub keys: f64,
    pub bytes: f64,
    pub bytes_without_ttl: f64,
    pub hits: f64,
    pub misses: f64,
    pub evictions: f64,
}

impl AddAssign for Figures {
    fn add_assign(&mut self, other: Self) {
        self.keys += other.keys;
        self.bytes += other.bytes;
        self.bytes_without_ttl += other.bytes_without_ttl;
        self.hits += other.hits;
        self.misses += other.misses;
        self.evictions += other.evictions;
    }
}

impl Figures {
    /// Those by which a prefix can stand out.
    fn measures(&self) -> [f64; 4] {
        [self.bytes, self.keys, self.hits + self.misses, self.evictions]
    }

    pub fn share_without_ttl(&self) -> f64 {
        self.bytes_without_ttl / self.bytes.max(1.0)
    }
}

/// The lengths of a key's prefixes: up to each separator, or else the word that a number follows, as in `user42`.
fn prefix_lens(key: &[u8]) -> impl Iterator<Item = usize> {
    let key = &key[..key.len().min(MAX_LEN)];
    let is_separator = |byte: u8| matches!(byte, b':' | b'/' | b'|' | b'.' | b'_' | b'-' | b'#' | b'=');
    let mut ends = (1..=key.len()).filter(move |&len| is_separator(key[len - 1])).take(MAX_DEPTH).peekable();
    let word = key.iter().take_while(|byte| byte.is_ascii_alphabetic()).count();
    let is_numbered = ends.peek().is_none() && word >= 2 && key.get(word).is_some_and(u8::is_ascii_digit);
    is_numbered.then_some(word).into_iter().chain(ends)
}

#[derive(Clone)]
pub struct Prefixes {
    pub total: Figures,
    /// Those that a setting names, which may end anywhere.
    pub named: Vec<(Box<[u8]>, Figures)>,
    found: Ranking<Figures>,
}

impl Prefixes {
    pub fn new(names: &[String]) -> Self {
        let mut prefixes = Self { total: Figures::default(), named: Vec::new(), found: Ranking::new(CAPACITY) };
        prefixes.rename(names);
        prefixes
    }

    /// With room for all that is merged into it.
    pub fn for_merging(names: &[String]) -> Self {
        Self { found: Ranking::new(usize::MAX), ..Self::new(names) }
    }

    pub(crate) fn rename(&mut self, names: &[String]) {
        let old = std::mem::take(&mut self.named);
        for name in names.iter().map(String::as_bytes) {
            if self.named.iter().all(|it| *it.0 != *name) {
                self.named
                    .push(old.iter().find(|it| *it.0 == *name).cloned().unwrap_or((name.into(), Figures::default())));
            }
        }
    }

    /// `weight` says how much the key should count in the choice of prefixes to keep.
    pub(crate) fn add(&mut self, key: &[u8], weight: f64, figures: Figures) {
        self.total += figures;
        self.named.iter_mut().filter(|(name, _)| key.starts_with(name)).for_each(|(_, total)| *total += figures);
        for len in prefix_lens(key) {
            // Most new prefixes end in an ID, and nothing below them will come twice.
            if !self.found.add(&key[..len], weight, |total| *total += figures) && !self.found.is_complete() {
                break;
            }
        }
    }

    pub fn merge(&mut self, other: &Self) {
        self.total += other.total;
        for (name, total) in &mut self.named {
            other.named.iter().filter(|it| it.0 == *name).for_each(|(_, figures)| *total += *figures);
        }
        other.found.iter().for_each(|(name, figures)| _ = self.found.add(name, 0.0, |total| *total += *figures));
    }

    /// Forgets the prefixes that are too small ever to stand out by their keys.
    pub fn drop_trifles(&mut self) {
        let (total, share) = (self.total, NOTABLE_SHARE / 20.0);
        let is_few = self.found.iter().count() <= CAPACITY;
        self.found.fade(1.0, |it| is_few || it.keys >= share * total.keys || it.bytes >= share * total.bytes);
    }

    /// The named ones and those that stand out, with the most bytes first.
    pub fn notable(&self) -> Vec<(&[u8], Figures)> {
        let has_share = |part: &Figures, whole: &Figures, share: f64| {
            part.measures().into_iter().zip(whole.measures()).map(move |(part, whole)| (part >= share * whole, part))
        };
        let is_notable = |it: &Figures| has_share(it, &self.total, NOTABLE_SHARE).any(|(has, part)| has && part > 0.0);
        // What ends in the ID of a single key is that key, and no prefix.
        let is_one_key = |name: &[u8], it: &Figures| it.keys < 2.0 && prefix_lens(name).nth(1).is_some();
        let found: Vec<_> = self.found.iter().filter(|(name, it)| is_notable(it) && !is_one_key(name, it)).collect();
        let is_shadowed = |name: &[u8], figures: &Figures| {
            let mut longer = found.iter().filter(|(other, _)| other.len() > name.len() && other.starts_with(name));
            longer.any(|(_, other)| has_share(other, figures, SAME_SHARE).all(|(has, _)| has))
        };
        let is_named = |name: &[u8]| self.named.iter().any(|it| *it.0 == *name);
        let found = found.iter().filter(|(name, it)| !is_shadowed(name, it) && !is_named(name));
        let named = self.named.iter().map(|(name, it)| (&**name, *it));
        let mut rows: Vec<_> = found.map(|(name, it)| (*name, **it)).chain(named).collect();
        rows.sort_by(|a, b| b.1.bytes.total_cmp(&a.1.bytes).then(a.0.cmp(b.0)));
        rows
    }

    pub fn memory(&self) -> usize {
        self.found.memory()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn prefixes_are_found_in_the_names_that_frameworks_give() {
        let mut prefixes = Prefixes::new(&[]);
        for id in 0..20_000_u64 {
            let token = id.wrapping_mul(0x9e37_79b9_7f4a_7c15);
            let key = match id % 6 {
                0 => format!("shop:user:{id}:cart"),
                1 => format!("shop:page:{token:x}"),
                2 => format!("laravel_cache_{token:x}"),
                3 => format!("img/{token:x}.png"),
                4 => format!("visitor{id}"),
                _ => format!("{:08x}-{:04x}", token >> 32, token as u16),
            };
            prefixes.add(key.as_bytes(), 1.0, Figures { keys: 1.0, bytes: 1.0, ..Figures::default() });
        }
        let mut names: Vec<_> = prefixes.notable().iter().map(|(name, _)| name.escape_ascii().to_string()).collect();
        names.sort();
        assert_eq!(names, ["img/", "laravel_cache_", "shop:", "shop:page:", "shop:user:", "visitor"]);
    }
}
