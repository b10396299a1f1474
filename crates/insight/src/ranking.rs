//! The heaviest of any number of names, in a table of fixed size.
//!
//! This is Space-Saving, with its evictions done in bulk: a full table drops its lighter half. A name that arrives
//! later starts at the weight of the heaviest that was dropped, so it can catch up with those that have long been
//! there. A name with more than 2/capacity of all the weight is never dropped.

use indexmap::IndexMap;

#[derive(Clone)]
pub struct Ranking<V> {
    entries: IndexMap<Box<[u8]>, (f64, V), ahash::RandomState>,
    capacity: usize,
    /// The weight that a new name starts at.
    floor: f64,
}

impl<V: Default> Ranking<V> {
    pub fn new(capacity: usize) -> Self {
        Self { entries: IndexMap::default(), capacity, floor: 0.0 }
    }

    /// Adds to a name's weight, and changes its value. Returns whether it was there before.
    pub fn add(&mut self, name: &[u8], weight: f64, change: impl FnOnce(&mut V)) -> bool {
        if let Some((total, value)) = self.entries.get_mut(name) {
            *total += weight;
            change(value);
            return true;
        }
        if self.entries.len() >= self.capacity {
            self.drop_lighter_half();
        }
        let mut value = V::default();
        change(&mut value);
        self.entries.insert(name.into(), (self.floor + weight, value));
        false
    }

    fn drop_lighter_half(&mut self) {
        let mut weights: Vec<_> = self.entries.values().map(|(weight, _)| *weight).collect();
        self.floor = *weights.select_nth_unstable_by(self.capacity / 2, f64::total_cmp).1;
        self.entries.retain(|_, (weight, _)| *weight > self.floor);
    }

    /// Whether every name that was ever added is still there.
    pub fn is_complete(&self) -> bool {
        self.floor == 0.0
    }

    /// Scales all weights, and keeps the names for which `keep` holds.
    pub fn fade(&mut self, factor: f64, mut keep: impl FnMut(&mut V) -> bool) {
        self.floor *= factor;
        self.entries.retain(|_, (weight, value)| {
            *weight *= factor;
            keep(value)
        });
    }

    pub fn get(&self, name: &[u8]) -> Option<&V> {
        self.entries.get(name).map(|(_, value)| value)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&[u8], &V)> {
        self.entries.iter().map(|(name, (_, value))| (&**name, value))
    }

    pub fn memory(&self) -> usize {
        let names: usize = self.entries.keys().map(|name| store::allocation_size(name.len())).sum();
        // The map keeps a hash and an index beside each entry.
        names + self.entries.capacity() * (size_of::<(Box<[u8]>, f64, V)>() + 18)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_late_name_catches_up_with_old_ones_amid_names_that_come_once() {
        let mut ranking = Ranking::<u32>::new(256);
        let mut add = |number: u32| ranking.add(&number.to_le_bytes(), 1.0, |count| *count += 1);
        (0..200_000).for_each(|step| _ = add(step % 250));
        (1000..101_000).for_each(|step| _ = add(if step % 50 == 0 { 999 } else { step }));
        assert!(ranking.get(&999_u32.to_le_bytes()).is_some_and(|count| *count > 1900));
        assert!(ranking.iter().count() <= 256);
    }
}
