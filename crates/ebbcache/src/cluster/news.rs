//! Tells the operator what the cluster is doing, in the log and in the figures.

use std::time::Instant;

use cluster::{CacheId, Move, Orders};
use engine::Progress;

use super::mover::Done;

pub struct News {
    cache: CacheId,
    move_began: Instant,
    /// Of the last read, and of the last write.
    store_errors: [Option<String>; 2],
    move_error: Option<String>,
}

fn own_move(orders: &Orders) -> Option<&Move> {
    orders.export.as_ref().or(orders.import.as_ref())
}

impl News {
    pub fn new(cache: CacheId) -> Self {
        Self { cache, move_began: Instant::now(), store_errors: Default::default(), move_error: None }
    }

    pub fn note_store(&mut self, is_write: bool, complaint: Option<String>) {
        let last = &mut self.store_errors[usize::from(is_write)];
        if let Some(complaint) = complaint.as_ref().filter(|_| complaint != *last) {
            log::warn!("Cluster: {complaint}");
        }
        *last = complaint;
    }

    pub fn tell(&mut self, old: &Orders, new: &Orders, done: &Done, progress: &mut Progress) {
        let serves = |orders: &Orders| orders.is_primary && orders.map.is_founded();
        let own = new.map.slots_of(self.cache);
        if serves(new) && !serves(old) {
            log::info!("Serving {} slots as the primary of cache {}", own.len(), self.cache.0);
        } else if new.is_primary && !old.is_primary {
            log::info!("Waiting for the other caches of the cluster to start");
        }
        for (id, cache) in old.map.caches.iter().filter(|(id, _)| !new.map.caches.contains_key(id)) {
            match cache.slots.len() {
                0 => log::info!("Cache {} has left the cluster", id.0),
                count => log::warn!("Cache {} has gone with the keys of {count} slots, which now start empty", id.0),
            }
        }
        if own_move(old) != own_move(new) {
            own_move(old).into_iter().for_each(|it| self.tell_end(it, new, done, progress));
            if let Some(Move { from, to, slots, bytes, .. }) = own_move(new) {
                let (count, mib) = (slots.len(), *bytes as f64 / f64::from(1 << 20));
                log::info!("Moving {count} slots, about {mib:.1} MiB, from cache {} to cache {}", from.0, to.0);
                self.move_began = Instant::now();
            }
        }
        self.move_error.take_if(|_| new.slots_to_move == 0);
        if let Some(shortfall) = new.shortfall.filter(|_| old.shortfall.is_none()) {
            log::warn!("Cluster: {shortfall}");
        }
        let shortfall = new.shortfall.map(|it| it.to_string());
        progress.slots_to_move = new.slots_to_move;
        progress.error = self.store_errors.iter().chain([&shortfall, &self.move_error]).find_map(Clone::clone);
    }

    fn tell_end(&mut self, ended: &Move, new: &Orders, done: &Done, progress: &mut Progress) {
        let (Move { id, from, to, slots, .. }, seconds) = (ended, self.move_began.elapsed().as_secs_f64());
        let what = format!("{} slots from cache {} to cache {}", slots.len(), from.0, to.0);
        if (slots - &new.map.slots_of(*to)).is_empty() {
            log::info!("Moved {what} in {seconds:.3} seconds; {} are left to move", new.slots_to_move);
            let total = if *to == self.cache { &mut progress.slots_imported } else { &mut progress.slots_exported };
            (*total, self.move_error) = (*total + slots.len() as u64, None);
            return;
        }
        let reason = match &done.ended {
            Some((of, reason)) if of == id => reason,
            _ if *to == self.cache => "its source has given it up, or been replaced",
            _ => "its target has failed, and says why in its own log",
        };
        let error = format!("the move of {what} is cancelled: {reason}");
        log::warn!("Cluster: {error}");
        (progress.moves_cancelled, self.move_error) = (progress.moves_cancelled + 1, Some(error));
    }
}
