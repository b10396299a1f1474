//! Every process that the record does not name as the primary.

use std::time::Duration;

use crate::message::{Beat, Report};
use crate::node::Context;
use crate::{BEAT, Duty, LAPSE, Member, Message, Orders, Origin, PROMISE, RENEWAL, Record};

/// Lets the standby with the most of the stream take over first, so that the others can follow it without a new copy.
const STAGGER: Duration = Duration::from_millis(150);
/// Without a beat for this long, a standby no longer counts as in sync.
const OUT_OF_TOUCH: Duration = Duration::from_secs(3);

/// By what right a process has written itself in.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Claim {
    /// It was on record and in sync.
    Succession,
    /// No such process was left.
    Vacancy { keeps_data: bool },
}

/// What a standby takes along when it becomes the primary.
pub struct Bequest {
    pub claim: Option<Claim>,
    pub promised_until: Duration,
    pub history: Option<u64>,
    /// The other copies of the record that it replaced, the primary first.
    pub peers: Vec<Member>,
}

pub struct Standby {
    duty: Duty,
    /// That of the cache's data, as far as this process knows.
    history: Option<u64>,
    /// With the time at which it came.
    last_beat: Option<(Beat, Duration)>,
    promised_until: Duration,
    /// When it last had reason to think that someone else has a better right.
    deferred: Duration,
    next_call: Duration,
    claim: Option<Claim>,
    peers: Vec<Member>,
}

impl Standby {
    pub fn new(now: Duration, history: Option<u64>) -> Self {
        let (duty, last_beat, promised_until, claim, peers) = Default::default();
        Self { duty, history, last_beat, promised_until, deferred: now, next_call: now, claim, peers }
    }

    pub fn bequest(&self) -> Bequest {
        let Self { claim, promised_until, history, .. } = *self;
        Bequest { claim, promised_until, history, peers: self.peers.clone() }
    }

    fn is_on_record(cx: &Context) -> bool {
        cx.store.record().is_some_and(|record| record.standbys.contains(&cx.me))
    }

    fn can_succeed(&self, cx: &Context) -> bool {
        Self::is_on_record(cx) && cx.facts.position.is_some_and(|position| Some(position.history) == self.history)
    }

    /// The last beat, if it came from the primary on record, and within `age`.
    fn beat_within(&self, cx: &Context, age: Duration) -> Option<&Beat> {
        let ((beat, came), record) = self.last_beat.as_ref().zip(cx.store.record())?;
        (beat.stored.record.primary == record.primary && cx.now - *came <= age).then_some(beat)
    }

    pub fn receive(&mut self, cx: &mut Context, message: Message) {
        match message {
            Message::Beat(beat) => self.answer(cx, beat),
            Message::Report(report) if self.can_succeed(cx) => cx.send(&report.from, Message::Objection),
            Message::Report(_) | Message::Dismissal(_) => {}
            Message::Objection => self.deferred = cx.now,
        }
    }

    fn answer(&mut self, cx: &mut Context, beat: Beat) {
        let primary = &beat.stored.record.primary;
        let is_overtaken = self.beat_within(cx, Duration::MAX).is_some_and(|last| last.sent >= beat.sent);
        if is_overtaken || cx.store.record().is_none_or(|record| record.primary != *primary) {
            return;
        }
        // One that is about to stop has no use for a new copy, and would have to drop its own for it.
        if beat.history.is_some() && (!cx.is_leaving || Self::is_on_record(cx)) {
            (self.history, self.duty) = (beat.history, Duty::Follow(primary.address));
        }
        self.promised_until = if beat.resigns { cx.now } else { cx.now + PROMISE };
        cx.send(primary, report(cx, (!beat.resigns).then_some(beat.sent)));
        (self.deferred, self.next_call) = (cx.now, cx.now + 2 * BEAT);
        self.last_beat = Some((beat, cx.now));
    }

    /// `away` is the time since the last call.
    pub fn advance(&mut self, cx: &mut Context, away: Duration) {
        // After a freeze, others' silence says nothing of them.
        if away > PROMISE {
            self.deferred = cx.now;
        }
        if away > PROMISE / 2 {
            self.promised_until = self.promised_until.max(cx.now + 3 * BEAT);
        }
        if self.last_beat.as_ref().is_some_and(|(beat, _)| Some(beat.stored.record.primary.run) == cx.facts.ended) {
            self.promised_until = self.promised_until.min(cx.now);
        }
        let is_alone = self.beat_within(cx, PROMISE).is_none();
        if cx.now >= self.next_call {
            self.next_call = cx.now + BEAT;
            let others = cx.store.record().into_iter().flat_map(Record::members).filter(|it| **it != cx.me);
            for member in others.cloned().collect::<Vec<_>>() {
                cx.send(&member, report(cx, None));
            }
        }
        if cx.store.is_ready()
            && let Some(claim) = self.right_to_claim(cx)
        {
            let (old, me) = (cx.store.record(), &cx.me);
            self.claim = Some(claim);
            self.peers = old.into_iter().flat_map(Record::members).filter(|it| *it != me).cloned().collect();
            cx.store.write(cx.now, old.map_or_else(|| Record::first(me), |old| old.passed_to(me)));
        }
        // Reading while all is well keeps the connection open, for the write that cannot wait.
        cx.store.refresh(cx.now, if is_alone { 3 * BEAT } else { RENEWAL });
    }

    fn right_to_claim(&self, cx: &Context) -> Option<Claim> {
        if self.can_succeed(cx) {
            let rank = self.last_beat.as_ref().filter(|(beat, _)| !beat.resigns).map_or(0, |(beat, _)| beat.rank);
            return (cx.now >= self.promised_until + STAGGER * rank).then_some(Claim::Succession);
        }
        let (wait, keeps_data) = match cx.store.record() {
            None if cx.origin == Origin::Founder => (Duration::ZERO, true),
            None => (2 * LAPSE, false),
            Some(record) => wait_for_vacancy(record, &cx.me)?,
        };
        let is_due = cx.now >= cx.store.unchanged_since?.max(self.deferred) + wait;
        (is_due && !cx.is_leaving).then_some(Claim::Vacancy { keeps_data })
    }

    pub fn orders(&self, cx: &Context) -> Orders {
        let serving = self.beat_within(cx, 3 * BEAT).filter(|beat| beat.is_serving);
        Orders {
            duty: self.duty,
            is_ready: self.can_succeed(cx) && self.beat_within(cx, OUT_OF_TOUCH).is_some(),
            primary: serving.map(|beat| beat.stored.record.primary.address),
            may_stop: cx.is_leaving && !Self::is_on_record(cx),
            ..Orders::default()
        }
    }
}

fn report(cx: &Context, promise: Option<Duration>) -> Message {
    let (position, capacity) = (cx.facts.position, cx.facts.capacity);
    Message::Report(Report { from: cx.me.clone(), promise, position, capacity, is_leaving: cx.is_leaving })
}

/// How long `me`, which cannot succeed, waits before it takes over, and whether its snapshot is good enough. The better
/// the snapshot, the shorter the wait.
///
/// Time alone ends only a lone primary's term. One with standbys goes on while they answer, which a process can rule out
/// only if it has taken the pod of one of them.
fn wait_for_vacancy(record: &Record, me: &Member) -> Option<(Duration, bool)> {
    let has_pod_of = |members: &[Member]| members.iter().any(|member| member.pod == me.pod);
    let is_lone = record.standbys.is_empty();
    if record.primary.pod == me.pod {
        // Only a container that was restarted keeps its address, so the old process has surely ended.
        let is_restarted = is_lone && record.primary.address == me.address;
        let wait = if is_restarted { 2 * PROMISE } else { LAPSE };
        Some((if record.is_released { Duration::ZERO } else { wait }, true))
    } else if has_pod_of(&record.standbys) {
        Some((LAPSE + RENEWAL, true))
    } else {
        (is_lone && (record.struck.is_empty() || has_pod_of(&record.struck))).then_some((2 * LAPSE, false))
    }
}
