//! A cache that holds nothing but what its policy needs, for trying out other sizes on a sample of the keys.

use rand::SeedableRng;
use rand::rngs::SmallRng;

use super::evictor::{Candidate, Evictor, Population, Traits};
use super::{Access, EvictionSettings, worth};
use crate::layout::Stamp;
use crate::{Deadline, KeyHash, Policy, UnixMillis};

/// The number that stands for a key. Those in use should be small, and must be below the largest.
pub type Row = u16;

const ABSENT: u16 = u16::MAX;
/// Residents lie roughly in the order of their arrival, so the hand steps by a prime that is larger than their number.
const STRIDE: usize = 1_000_003;
/// Deadlines are kept in 32 bits, which must not wrap within a TTL.
const LONGEST_TTL: i64 = 1 << 30;

#[derive(Clone, Copy)]
struct Resident {
    stamp: Stamp,
    /// The low bits of the deadline, or 0 for none.
    deadline: u32,
    size: u32,
    row: Row,
}

impl Resident {
    fn deadline(self, now: UnixMillis) -> Deadline {
        let left = self.deadline.wrapping_sub(now.0 as u32) as i32;
        if self.deadline == 0 { Deadline::NEVER } else { Deadline::at(UnixMillis(now.0 + i64::from(left))) }
    }
}

pub struct Miniature {
    evictor: Evictor<Row>,
    residents: Vec<Resident>,
    /// Where each row is among the residents.
    places: Vec<u16>,
    hand: usize,
    steps: usize,
    bytes: usize,
    expiring: usize,
    now: UnixMillis,
    rng: SmallRng,
}

/// Grows by an eighth, where doubling would waste much of a small allowance.
pub fn push_frugally<T>(items: &mut Vec<T>, item: T) {
    if items.len() == items.capacity() {
        items.reserve_exact(items.len() / 8 + 16);
    }
    items.push(item);
}

impl Miniature {
    pub fn new(seed: u64, now: UnixMillis) -> Self {
        let (evictor, rng) = (Evictor::new(now), SmallRng::seed_from_u64(seed));
        let (residents, places, hand, steps, bytes, expiring) = Default::default();
        Self { evictor, residents, places, hand, steps, bytes, expiring, now, rng }
    }

    pub fn configure(&mut self, settings: EvictionSettings) {
        self.evictor.configure(settings);
    }

    pub fn set_time(&mut self, now: UnixMillis) {
        self.now = now;
        self.evictor.set_time(now);
    }

    pub fn keys(&self) -> usize {
        self.residents.len()
    }

    /// The sum of its keys' sizes.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// The memory that it really takes.
    pub fn memory(&self) -> usize {
        let lists = self.residents.capacity() * size_of::<Resident>() + self.places.capacity() * size_of::<u16>();
        lists + self.evictor.bytes() + size_of::<worth::Worth>()
    }

    /// Gives each row the number that it has in `renumbered`, or removes it, and gives memory back.
    pub fn renumber(&mut self, renumbered: &[Option<Row>]) {
        self.residents.retain_mut(|it| renumbered[usize::from(it.row)].map(|row| it.row = row).is_some());
        self.residents.shrink_to_fit();
        self.places = vec![ABSENT; self.residents.iter().map(|it| usize::from(it.row) + 1).max().unwrap_or(0)];
        self.residents.iter().zip(0..).for_each(|(it, place)| self.places[usize::from(it.row)] = place);
        self.bytes = self.residents.iter().map(|it| it.size as usize).sum();
        self.expiring = self.residents.iter().filter(|it| it.deadline != 0).count();
        self.evictor.candidates = Vec::new();
        self.evictor.shrink(self.keys());
    }

    /// The number of keys that eviction has looked at since the last call.
    pub fn take_steps(&mut self) -> usize {
        std::mem::take(&mut self.steps)
    }

    fn place(&self, row: Row) -> Option<usize> {
        self.places.get(usize::from(row)).filter(|&&place| place != ABSENT).map(|&place| place.into())
    }

    /// Whether the key is here, expired or not.
    pub fn holds(&self, row: Row) -> bool {
        self.place(row).is_some()
    }

    /// Uses a key, and returns whether it was there. One that has expired is removed.
    pub fn touch(&mut self, row: Row, access: Access) -> bool {
        let Some(place) = self.place(row) else { return false };
        let (resident, keys) = (self.residents[place], self.keys());
        if resident.deadline(self.now).has_passed(self.now) {
            self.remove(row);
            return false;
        }
        self.residents[place].stamp =
            self.evictor.next_stamp(resident.stamp, || resident.deadline != 0, access, keys, &mut self.rng);
        true
    }

    /// Adds a key of no size and with no deadline. It must be absent.
    pub fn insert(&mut self, row: Row, hash: KeyHash) {
        while self.places.len() <= row.into() {
            push_frugally(&mut self.places, ABSENT);
        }
        self.places[usize::from(row)] = self.keys() as u16;
        let stamp = self.evictor.first_stamp(hash, self.keys());
        push_frugally(&mut self.residents, Resident { stamp, deadline: 0, size: 0, row });
    }

    pub fn set_size(&mut self, row: Row, size: u32) {
        if let Some(place) = self.place(row) {
            self.bytes = self.bytes + size as usize - std::mem::replace(&mut self.residents[place].size, size) as usize;
        }
    }

    pub fn set_deadline(&mut self, row: Row, deadline: Deadline) {
        if let Some(place) = self.place(row) {
            let bits = deadline.time().map_or(0, |time| (time.0.min(self.now.0 + LONGEST_TTL) as u32).max(1));
            let old = std::mem::replace(&mut self.residents[place].deadline, bits);
            self.expiring = self.expiring + usize::from(bits != 0) - usize::from(old != 0);
        }
    }

    pub fn remove(&mut self, row: Row) {
        let Some(place) = self.place(row) else { return };
        let gone = self.residents.swap_remove(place);
        if let Some(moved) = self.residents.get(place) {
            self.places[usize::from(moved.row)] = place as u16;
        }
        self.places[usize::from(row)] = ABSENT;
        self.bytes -= gone.size as usize;
        self.expiring -= usize::from(gone.deadline != 0);
    }

    /// Removes the keys that have expired, and adds them to `gone`.
    pub fn expire(&mut self, gone: &mut Vec<Row>) {
        if self.expiring > 0 {
            let (first, now) = (gone.len(), self.now);
            gone.extend(self.residents.iter().filter(|it| it.deadline(now).has_passed(now)).map(|it| it.row));
            gone[first..].iter().for_each(|&row| self.remove(row));
        }
    }

    /// Removes the key that the policy chooses, if it lets any go.
    pub fn evict(&mut self, hash_of: impl Fn(Row) -> KeyHash) -> Option<Row> {
        loop {
            while let Some(candidate) = self.evictor.candidates.pop() {
                if let Some(resident) = self.place(candidate.at).map(|place| self.residents[place])
                    && resident.stamp == candidate.stamp
                    && self.evictor.may_evict(resident.deadline(self.now))
                {
                    self.evictor.note_evicted(&candidate, hash_of(resident.row));
                    self.remove(resident.row);
                    return Some(resident.row);
                }
            }
            let evictable = match self.evictor.settings.policy {
                Policy::NoEviction => 0,
                policy if policy.is_volatile() => self.expiring,
                _ => self.keys(),
            };
            if evictable == 0 {
                return None;
            }
            self.find_candidates(evictable);
        }
    }

    fn find_candidates(&mut self, evictable: usize) {
        let among @ Population { keys, .. } = Population { keys: self.keys(), evictable, bytes: self.bytes };
        let wanted = self.evictor.begin_round(among).min(evictable);
        let (stride, mut hand) = (STRIDE % keys, self.hand % keys);
        self.evictor.candidates.reserve_exact(wanted);
        while self.evictor.candidates.len() < wanted {
            self.steps += 1;
            hand = if hand + stride < keys { hand + stride } else { hand + stride - keys };
            if evictable == keys || self.residents[hand].deadline != 0 {
                self.evictor.candidates.push(Candidate::unscored(self.residents[hand].row));
            }
        }
        self.hand = hand;
        self.evictor.end_round(among, &mut self.rng, |&row| {
            let resident = self.residents[usize::from(self.places[usize::from(row)])];
            Traits { stamp: resident.stamp, deadline: resident.deadline(self.now), size: resident.size as usize }
        });
    }
}
