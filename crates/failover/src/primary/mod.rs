//! The process that the record names.

mod follower;

use std::time::Duration;

use follower::Follower;

use crate::message::{Beat, Report};
use crate::node::Context;
use crate::standby::{Bequest, Claim};
use crate::{BEAT, Duty, LAPSE, Member, Message, Orders, RENEWAL, Record, RunId, trusted};

/// Writes are held for no longer than this.
const HANDOVER_LIMIT: Duration = Duration::from_millis(1500);
const HANDOVER_RETRY: Duration = Duration::from_secs(3);
/// A dismissal is repeated with this many beats, since it may be lost.
const DISMISSALS: u32 = 10;

enum Term {
    /// Its predecessor may still rely on its promise.
    Pending(Bequest),
    Begun {
        keeps_data: bool,
    },
    Released,
}

struct Handover {
    heir: RunId,
    began: Duration,
    /// The heir has all of the stream, and is asked to take over.
    has_resigned: bool,
}

pub struct Primary {
    term: Term,
    followers: Vec<Follower>,
    /// The standbys of writes that may yet take effect, and the serial of the record that those would replace.
    doubted: (Vec<Member>, u64),
    /// With whether it said that this process serves.
    last_beat: Option<(Duration, bool)>,
    handover: Option<Handover>,
    next_handover: Duration,
    predecessor: Option<Member>,
    dismissals: u32,
}

fn record(cx: &Context) -> &Record {
    cx.store.record().expect("a record has named the primary")
}

impl Primary {
    pub fn new(cx: &Context, bequest: Bequest) -> Self {
        let followers = bequest.peers.iter().map(|peer| Follower::new(peer.clone(), cx.now)).collect();
        let (predecessor, term) = (bequest.peers.first().cloned(), Term::Pending(bequest));
        let (doubted, last_beat, handover, next_handover, dismissals) = Default::default();
        Self { term, followers, doubted, last_beat, handover, next_handover, predecessor, dismissals }
    }

    /// Of the cache's data, if this process knows it.
    pub fn history(&self, cx: &Context) -> Option<u64> {
        match &self.term {
            Term::Pending(bequest) => bequest.history,
            _ => cx.facts.position.map(|position| position.history),
        }
    }

    fn leads(&self, cx: &Context) -> bool {
        matches!(self.term, Term::Begun { .. }) && cx.facts.is_promoted
    }

    pub fn is_settled(&self, cx: &Context) -> bool {
        self.leads(cx) && self.handover.is_none()
    }

    pub fn release(&mut self) {
        (self.term, self.handover) = (Term::Released, None);
    }

    /// Those who are on the stored record, or could be.
    fn bound_to<'a>(&'a self, cx: &'a Context) -> impl Iterator<Item = &'a Member> {
        let (record, (doubted, serial)) = (record(cx), &self.doubted);
        record.standbys.iter().chain(doubted.iter().filter(|_| *serial == record.serial))
    }

    fn follower(&self, run: RunId) -> Option<&Follower> {
        self.followers.iter().find(|follower| follower.member.run == run)
    }

    fn serves_until(&self, cx: &Context) -> Duration {
        let promised = |member: &Member| self.follower(member.run).map_or(Duration::ZERO, |it| it.promised_until);
        let lease = cx.store.last_written.map_or(Duration::ZERO, |sent| sent + trusted(LAPSE));
        let limits = self.bound_to(cx).map(promised).chain(record(cx).standbys.is_empty().then_some(lease));
        limits.min().filter(|_| self.leads(cx)).unwrap_or_default()
    }

    pub fn receive(&mut self, cx: &mut Context, report: Report) {
        if self.follower(report.from.run).is_none() {
            self.followers.push(Follower::new(report.from.clone(), cx.now));
        }
        let sender = self.followers.iter_mut().filter(|follower| follower.member == report.from);
        sender.for_each(|follower| follower.note_report(cx.now, &report));
    }

    pub fn advance(&mut self, cx: &mut Context) {
        self.begin_term(cx);
        let bound: Vec<_> = self.bound_to(cx).map(|member| member.run).collect();
        self.followers.retain(|follower| !follower.is_forgotten(cx.now) || bound.contains(&follower.member.run));
        self.hand_over(cx);
        if cx.store.is_ready()
            && let Some(next) = self.next_record(cx)
        {
            let still_doubted = self.bound_to(cx).filter(|member| !next.standbys.contains(member));
            self.doubted = (still_doubted.chain(&next.standbys).cloned().collect(), record(cx).serial);
            cx.store.write(cx.now, next);
        }
        cx.store.refresh(cx.now, 2 * RENEWAL);
        let interval = if self.handover.is_some() { BEAT / 50 } else { BEAT };
        // Others hold up their new connections until they hear that it serves.
        let is_serving = cx.now < self.serves_until(cx) && self.handover.is_none();
        let is_due =
            |(last, said): (Duration, bool)| cx.now >= last + interval || (said != is_serving && cx.now > last);
        if self.last_beat.is_none_or(is_due) && !matches!(self.term, Term::Released) {
            self.beat(cx, is_serving);
        }
    }

    fn begin_term(&mut self, cx: &mut Context) {
        let Term::Pending(bequest) = &self.term else { return };
        let is_current = cx.facts.position.is_some_and(|position| Some(position.history) == bequest.history);
        let keeps_data = match (bequest.claim, record(cx).struck.first()) {
            _ if cx.now < bequest.promised_until => return,
            // It has dropped its data for a new copy since it wrote itself in, so its predecessor was still there.
            (Some(Claim::Succession), Some(predecessor)) if !is_current => {
                if cx.store.is_ready() {
                    cx.store.write(cx.now, record(cx).passed_to(predecessor));
                }
                return;
            }
            (Some(Claim::Vacancy { keeps_data }), _) => keeps_data && cx.facts.position.is_some(),
            _ => is_current,
        };
        self.term = Term::Begun { keeps_data };
    }

    /// The write that is due, if one is.
    fn next_record(&self, cx: &Context) -> Option<Record> {
        let old = record(cx);
        match self.term {
            Term::Pending(_) => return None,
            // Standbys on record take over by themselves, and with the data.
            Term::Released if old.is_released || !old.standbys.is_empty() => return None,
            Term::Released => return Some(Record { is_released: true, ..old.with_standbys(Vec::new()) }),
            // The heir's write must find the record as the heir knows it.
            Term::Begun { .. } if self.handover.is_some() => return None,
            Term::Begun { .. } => {}
        }
        let belongs = |follower: &&Follower| match old.standbys.contains(&follower.member) {
            true => follower.is_in_sync(cx.now),
            false => follower.may_join(cx.now),
        };
        let next = old.with_standbys(self.followers.iter().filter(belongs).map(|it| it.member.clone()).collect());
        let is_fresh = cx.store.last_written.is_some_and(|sent| cx.now < sent + RENEWAL);
        let is_in_doubt = self.bound_to(cx).any(|member| !old.standbys.contains(member));
        (next.standbys != old.standbys || !old.struck.is_empty() || is_in_doubt || !is_fresh).then_some(next)
    }

    fn hand_over(&mut self, cx: &Context) {
        let Some(handover) = &mut self.handover else {
            if cx.is_leaving && cx.now >= self.next_handover && cx.store.is_ready() && cx.now < self.serves_until(cx) {
                let on_record = record(cx).standbys.iter().filter_map(|member| self.follower(member.run));
                let heir = on_record.filter(|it| it.is_in_sync(cx.now)).max_by_key(|it| offset(it));
                self.handover = heir.map(|heir| Handover { heir: heir.member.run, began: cx.now, has_resigned: false });
            }
            return;
        };
        let heir = self.followers.iter_mut().find(|follower| follower.member.run == handover.heir);
        match heir.filter(|_| cx.now < handover.began + HANDOVER_LIMIT) {
            None => (self.handover, self.next_handover) = (None, cx.now + HANDOVER_RETRY),
            Some(heir) => {
                let is_last = cx.facts.is_quiet && cx.now > handover.began;
                handover.has_resigned |= is_last && cx.facts.position.is_some_and(|end| heir.has_reached(end));
                if handover.has_resigned {
                    heir.free(cx.now);
                }
            }
        }
    }

    fn beat(&mut self, cx: &mut Context, is_serving: bool) {
        let position = cx.facts.position.filter(|_| self.leads(cx));
        self.last_beat = Some((cx.now, is_serving));
        for follower in &self.followers {
            let rivals = record(cx).standbys.iter().filter_map(|member| self.follower(member.run));
            let is_heir = |handover: &Handover| handover.has_resigned && handover.heir == follower.member.run;
            let beat = Beat {
                sent: cx.now,
                stored: cx.store.known.clone().expect("a record has named the primary"),
                history: position.map(|position| position.history),
                is_serving,
                rank: rivals.filter(|rival| offset(rival) > offset(follower)).count() as u32,
                resigns: self.handover.as_ref().is_some_and(is_heir),
            };
            cx.send(&follower.member, Message::Beat(beat));
        }
        self.followers.iter_mut().for_each(|follower| follower.note_beat(cx.now, position));
        // Only now is it certain that the cache has no more use for the predecessor's data.
        if let Some(predecessor) = self.predecessor.as_ref().filter(|_| is_serving && self.dismissals < DISMISSALS) {
            cx.send(predecessor, Message::Dismissal(record(cx).epoch - 1));
            self.dismissals += 1;
        }
    }

    pub fn orders(&self, cx: &Context) -> Orders {
        let (record, serves_until) = (record(cx), self.serves_until(cx));
        let joining = self.followers.iter().filter(|follower| follower.is_in_sync(cx.now)).map(|it| &it.member);
        let mut required: Vec<_> = self.bound_to(cx).chain(joining).map(|member| member.address).collect();
        required.sort();
        required.dedup();
        Orders {
            duty: if let Term::Begun { keeps_data } = self.term { Duty::Lead { keeps_data } } else { Duty::Wait },
            serves_until,
            // One that is running sees its term end before the next begins, and closes its clients by itself.
            dismissible: (cx.now < serves_until).then_some(record.epoch),
            holds_writes: self.handover.is_some(),
            required: if record.standbys.is_empty() { Vec::new() } else { required },
            capacity: self.followers.iter().filter(|it| !it.is_leaving).filter_map(|it| it.capacity).min(),
            is_ready: cx.now < serves_until || self.handover.is_some(),
            primary: None,
            may_stop: matches!(self.term, Term::Released) && (record.is_released || !record.standbys.is_empty()),
        }
    }
}

fn offset(follower: &Follower) -> Option<u64> {
    follower.position.map(|position| position.offset)
}
