//! The clients that wait for memory, first come first served.
//!
//! A waiter goes ahead as soon as what it wants is free. That alone could deadlock, since waiters hold memory too, and
//! some want more than will ever be free. So the oldest gets a *loan*: the pool grows by all that this client holds and
//! wants, until it has finished. A loan comes out of the overdraft, and past that out of the room for data.
//!
//! Others may borrow what the overdraft has left. Should all borrowers come to wait for more, the one with the oldest
//! loan goes on as if it were alone.
//!
//! Waiters may hold long requests that they began to read while the cache had room. Each that goes ahead leaves its bytes
//! as data, and so uses up the overdraft. Data then *makes way* for the rest, as it would have to once they were stored.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Waker;
use std::time::Duration;

use parking_lot::Mutex;
use resp::{Reservation, Urgency};

use super::pool::{Pool, SMALL};

/// Half of the overdraft is lent to several at once, and the rest to those who have waited this long.
const PATIENCE: Duration = Duration::from_millis(100);
/// Once the oldest has waited this long, no new loan is made to another, so that those which are out come back.
const STARVING: Duration = Duration::from_secs(1);
/// A client in the middle of a request may need this many times what it has, before it gives anything back.
const GROWTH: isize = 3;
/// If nobody has been able to go ahead for this long, waiters hold what the oldest needs, and it is refused.
const DEADLOCK: Duration = Duration::from_secs(8);
/// How many waiters that cannot go ahead are looked past.
const LOOKAHEAD: usize = 32;

#[derive(Clone, Copy, Debug, Default)]
pub struct Need {
    /// What the client has reserved already.
    pub held: usize,
    /// That is for requests, which are likely to become data, and not for unread replies.
    pub holds_requests: bool,
    pub wanted: usize,
    /// It will need more before it gives any back.
    pub is_partial: bool,
    pub way: Way,
}

/// What has come of [`Answer::MakeWay`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Way {
    #[default]
    Open,
    /// There is no data left, but what the client stores can make way in its turn.
    Emptied,
    /// The policy spares too much of the data.
    Blocked,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Answer {
    Granted,
    /// The client is woken when it should ask again.
    Wait,
    /// It is the client's turn, and it can go ahead once data has this much room.
    MakeRoom(usize),
    /// The same, but the room is for the requests of all waiters.
    MakeWay(usize),
    Refused,
}

/// One client's dealings with the queue.
#[derive(Default)]
pub struct Standing {
    place: Option<u64>,
    loan: Loan,
}

impl Standing {
    pub fn is_waiting(&self) -> bool {
        self.place.is_some()
    }

    /// What its loan has taken of the room for data.
    pub fn claim(&self) -> usize {
        self.loan.claim as usize
    }

    #[inline]
    pub fn has_loan(&self) -> bool {
        self.loan.bytes > 0
    }
}

#[derive(Clone, Copy, Default)]
struct Loan {
    bytes: isize,
    /// The part that counts as data.
    claim: isize,
    /// The client's place in the queue when the loan began.
    place: u64,
}

struct Waiter {
    need: Need,
    loan: Loan,
    since: Duration,
    waker: Waker,
    is_called: bool,
}

enum Verdict {
    Fits,
    Lend(Loan),
    Other(Answer),
}

#[derive(Default)]
struct State {
    waiters: BTreeMap<u64, Waiter>,
    next_place: u64,
    /// The uptime at which a large need was last met.
    moved_at: Duration,
    /// The loans of those who are waiting for more.
    idle_loans: isize,
    /// By [`Loan::place`], whether each borrower is waiting for more.
    borrowers: BTreeMap<u64, bool>,
}

impl State {
    fn in_requests(&self) -> usize {
        self.waiters.values().filter(|it| it.need.holds_requests).map(|it| it.need.held).sum()
    }

    fn set_idle(&mut self, loan: Loan, is_idle: bool) {
        if loan.bytes > 0 {
            self.idle_loans += if is_idle { loan.bytes } else { -loan.bytes };
            self.borrowers.insert(loan.place, is_idle);
        }
    }
}

pub struct Queue {
    pool: Arc<Pool>,
    state: Mutex<State>,
}

impl Queue {
    pub(super) fn new(pool: Arc<Pool>) -> Self {
        Self { pool, state: Mutex::default() }
    }

    #[inline]
    pub fn has_waiters(&self) -> bool {
        self.pool.has_waiters.load(Relaxed)
    }

    pub fn waiters(&self) -> usize {
        self.state.lock().waiters.len()
    }

    /// Unless the answer is [`Answer::Granted`], which fills `grant`, the client keeps its place until it
    /// [leaves](Self::leave).
    pub fn ask(
        &self,
        standing: &mut Standing,
        need: Need,
        waker: Waker,
        now: Duration,
        grant: &mut Reservation,
    ) -> Answer {
        let state = &mut *self.state.lock();
        let place = *standing.place.get_or_insert_with(|| {
            state.next_place += 1;
            state.set_idle(standing.loan, true);
            state.next_place
        });
        let waiter = Waiter { need, loan: standing.loan, since: now, waker, is_called: false };
        let waiter = state.waiters.entry(place).or_insert(waiter);
        let was_called = std::mem::take(&mut waiter.is_called);
        waiter.need = need;
        self.pool.has_waiters.store(true, Relaxed);
        let is_first = state.waiters.keys().next() == Some(&place);
        let may_pass = is_first || was_called || standing.has_loan() || need.held + need.wanted <= SMALL;
        let verdict = match may_pass {
            true => self.judge(state, &state.waiters[&place], is_first, self.pool.free(), now),
            false => Verdict::Other(Answer::Wait),
        };
        let loan = match verdict {
            Verdict::Fits => standing.loan,
            Verdict::Lend(loan) if standing.has_loan() => loan,
            Verdict::Lend(loan) => Loan { place, ..loan },
            Verdict::Other(answer) => return answer,
        };
        if need.held + need.wanted > SMALL {
            state.moved_at = now;
        }
        self.remove(state, standing);
        self.change_loan(state, standing, loan);
        grant.set(need.wanted);
        Answer::Granted
    }

    fn judge(&self, state: &State, waiter: &Waiter, is_first: bool, free: isize, now: Duration) -> Verdict {
        let (Need { held, wanted, way, .. }, before) = (waiter.need, waiter.loan);
        let (total, wanted) = (before.bytes.max((held + wanted) as isize), wanted as isize);
        if free - wanted >= self.pool.floor(held + wanted as usize, Urgency::CanWait) {
            return Verdict::Fits;
        }
        let (loans, waited) = (self.pool.loans.load(Relaxed), now.saturating_sub(waiter.since));
        let others = loans - before.bytes;
        let claim = before.claim.max(others + total - self.lendable());
        let loan = Loan { bytes: total, claim, ..before };
        let may_borrow = self.may_borrow(state, waiter, loan, is_first, now);
        let (more_claim, room) = (claim - before.claim, self.pool.room.load(Relaxed));
        let left = free + (total - before.bytes) - wanted - more_claim.min(room.max(0));
        let overdraft = self.pool.overdraft.load(Relaxed);
        // Memory past this is in buffers that are draining, or with clients that will be closed.
        let least = -overdraft / 2;
        // Unless it is with the waiters, because the room has shrunk since they got it. Then only a loan gets it back,
        // and what loans leave unused of the overdraft covers the excess.
        let held_by_others = || state.waiters.values().map(|it| it.need.held).sum::<usize>() - held;
        let (are_all_idle, unlent) = (loans == state.idle_loans, overdraft - (others + total - claim));
        let is_with_waiters = || are_all_idle && left + held_by_others() as isize >= least;
        let is_sound = left >= least || (may_borrow && left + unlent >= least && is_with_waiters());
        // Past that, data makes way for the waiters' requests, if they are enough to explain the excess.
        let sound_room = room + least - left;
        let is_crowded_out =
            may_borrow && !is_sound && (1..=state.in_requests() as isize + more_claim).contains(&sound_room);
        if is_crowded_out && way == Way::Open {
            return Verdict::Other(Answer::MakeWay(sound_room as usize));
        }
        let is_sound = is_sound || (is_crowded_out && way == Way::Emptied && wanted <= overdraft / 2);
        let is_stuck = is_crowded_out || (are_all_idle && waited.min(now.saturating_sub(state.moved_at)) > DEADLOCK);
        // One that holds nothing could not end a deadlock by being refused, so it goes ahead.
        match may_borrow && (is_sound || (is_stuck && held <= SMALL)) {
            true if more_claim > room.max(0) => Verdict::Other(Answer::MakeRoom(more_claim as usize)),
            true => Verdict::Lend(loan),
            false if is_stuck && held > SMALL => Verdict::Other(Answer::Refused),
            false => Verdict::Other(Answer::Wait),
        }
    }

    /// Whether it is the waiter's turn to have this loan, beside those that are out.
    fn may_borrow(&self, state: &State, waiter: &Waiter, loan: Loan, is_first: bool, now: Duration) -> bool {
        let (before, loans) = (waiter.loan, self.pool.loans.load(Relaxed));
        let growth = if waiter.need.is_partial { GROWTH } else { 1 };
        let fits_beside = || loans - before.bytes + loan.bytes * growth <= self.lendable() + before.claim;
        match state.borrowers.first_key_value() {
            None => is_first,
            Some((&oldest, _)) if oldest == before.place => loan.claim == before.claim || loans == state.idle_loans,
            Some(_) if before.bytes > 0 => fits_beside(),
            // The oldest borrower is waiting for more.
            Some((_, true)) => false,
            Some((_, false)) => {
                let is_starving =
                    |first: &Waiter| now.saturating_sub(first.since) > STARVING && !self.may_share(first, now);
                (is_first || !state.waiters.values().next().is_some_and(is_starving)) && self.may_share(waiter, now)
            }
        }
    }

    /// Whether a new loan for the waiter fits beside those that are out.
    fn may_share(&self, waiter: &Waiter, now: Duration) -> bool {
        let Need { held, wanted, is_partial, .. } = waiter.need;
        let total = (held + wanted) as isize * if is_partial || held > SMALL { GROWTH } else { 1 };
        let shared = self.lendable() / if now.saturating_sub(waiter.since) < PATIENCE { 2 } else { 1 };
        self.pool.loans.load(Relaxed) + total <= shared
    }

    /// Data that has passed its limit has used some of the overdraft. Enough is always left to delete it.
    fn lendable(&self) -> isize {
        let overdraft = self.pool.overdraft.load(Relaxed);
        (overdraft + self.pool.room.load(Relaxed).min(0)).max(overdraft / 2)
    }

    /// The most that the client could be lent on top of `held` without evicting anything.
    pub fn most_without_eviction(&self, standing: &Standing, held: usize) -> usize {
        ((self.lendable() + standing.loan.claim + self.pool.room.load(Relaxed).max(0)) as usize).saturating_sub(held)
    }

    /// Wakes those that could go ahead now.
    pub fn call_waiters(&self, now: Duration) {
        let Some(mut state) = self.state.try_lock() else { return };
        let (mut free, mut passed, mut called) = (self.pool.free(), 0, Vec::new());
        let mut may_lend = true;
        for (index, (&place, waiter)) in state.waiters.iter().enumerate() {
            match self.judge(&state, waiter, index == 0, free, now) {
                Verdict::Fits => free -= waiter.need.wanted as isize,
                // The next is judged once this one has taken its loan.
                Verdict::Lend(_) | Verdict::Other(Answer::MakeRoom(_) | Answer::MakeWay(_) | Answer::Refused)
                    if may_lend =>
                {
                    may_lend = false
                }
                // A borrower that wants more may be anywhere in the queue.
                _ if passed >= LOOKAHEAD && state.idle_loans == 0 => break,
                _ => {
                    passed += 1;
                    continue;
                }
            }
            called.push(place);
        }
        for place in called {
            let waiter = state.waiters.get_mut(&place).expect("it was just seen");
            if !std::mem::replace(&mut waiter.is_called, true) {
                waiter.waker.wake_by_ref();
            }
        }
    }

    #[inline]
    pub fn leave(&self, standing: &mut Standing) {
        if standing.place.is_some() {
            self.remove(&mut self.state.lock(), standing);
        }
    }

    fn remove(&self, state: &mut State, standing: &mut Standing) {
        if let Some(waiter) = standing.place.take().and_then(|place| state.waiters.remove(&place)) {
            state.set_idle(waiter.loan, false);
        }
        self.pool.has_waiters.store(!state.waiters.is_empty(), Relaxed);
    }

    /// Whether all that the client still holds would be in nobody's way without its loan.
    pub fn can_spare_loan(&self, standing: &Standing) -> bool {
        self.pool.free() - standing.loan.bytes >= self.pool.floor(0, Urgency::CanWait) / 2
    }

    pub fn repay(&self, standing: &mut Standing) {
        let state = &mut *self.state.lock();
        if let Some(waiter) = standing.place.and_then(|place| state.waiters.get_mut(&place)) {
            let loan = std::mem::take(&mut waiter.loan);
            state.set_idle(loan, false);
        }
        self.change_loan(state, standing, Loan::default());
    }

    fn change_loan(&self, state: &mut State, standing: &mut Standing, loan: Loan) {
        let before = std::mem::replace(&mut standing.loan, loan);
        state.borrowers.remove(&before.place);
        state.borrowers.extend((loan.bytes > 0).then_some((loan.place, false)));
        self.pool.loans.fetch_add(loan.bytes - before.bytes, Relaxed);
        self.pool.room.fetch_sub(loan.claim - before.claim, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MB: usize = 1 << 20;

    /// The answer to the oldest of `waiters`, who each hold 1 MB and want another, once data has taken all the room.
    /// Others hold `draining` MB, and the overdraft is 8 MB.
    fn answer_to_oldest(waiters: usize, draining: usize) -> Answer {
        answer_to(Need::default(), waiters, draining)
    }

    fn answer_to(kind: Need, waiters: usize, draining: usize) -> Answer {
        let pool = Arc::<Pool>::default();
        pool.overdraft.store(8 * MB as isize, Relaxed);
        pool.used.store(((waiters + draining) * MB) as isize, Relaxed);
        let (queue, need) = (Queue::new(pool), Need { held: MB, wanted: MB, is_partial: true, ..kind });
        let ask = |standing: &mut Standing| {
            queue.ask(standing, need, Waker::noop().clone(), Duration::ZERO, &mut Reservation::default())
        };
        let mut standings = Vec::from_iter((0..waiters).map(|_| Standing::default()));
        standings.iter_mut().for_each(|standing| assert_eq!(ask(standing), Answer::Wait));
        let answer = ask(&mut standings[0]);
        queue.call_waiters(Duration::ZERO);
        assert_eq!(ask(&mut standings[1]), Answer::Wait, "only one goes ahead at a time");
        answer
    }

    #[test]
    fn waiters_that_hold_the_excess_themselves_get_a_loan_as_far_as_the_overdraft_covers_it() {
        assert_eq!(answer_to_oldest(7, 0), Answer::Granted);
        assert_eq!(answer_to_oldest(11, 0), Answer::Granted);
        assert_eq!(answer_to_oldest(12, 0), Answer::Wait);
        assert_eq!(answer_to_oldest(2, 5), Answer::Wait, "that memory comes back by itself");
    }

    #[test]
    fn data_makes_way_for_the_requests_of_waiters_and_for_nothing_else() {
        let writer = Need { holds_requests: true, ..Need::default() };
        assert_eq!(answer_to(writer, 30, 0), Answer::MakeWay(25 * MB));
        assert_eq!(answer_to(Need { way: Way::Emptied, ..writer }, 30, 0), Answer::Granted);
        assert_eq!(answer_to(Need { way: Way::Blocked, ..writer }, 30, 0), Answer::Refused);
        assert_eq!(answer_to(writer, 30, 20), Answer::Wait);
        assert_eq!(answer_to_oldest(30, 0), Answer::Wait);
    }
}
