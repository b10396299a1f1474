//! Pods, a network and an API server in virtual time, with a client that writes at every step and then calls WAIT.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::time::Duration;

use ebbcache_failover::*;
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

use crate::data::{Copy, Write, Writes};

pub const STEP: Duration = Duration::from_millis(10);
/// The API server, as one end of a link.
pub const API: usize = usize::MAX;
const API_TIMEOUT: Duration = Duration::from_secs(3);
const GRACE: Duration = Duration::from_secs(30);

pub struct Process {
    pub member: Member,
    node: Node,
    /// Of its clock.
    rate: f64,
    started: Duration,
    pub orders: Orders,
    /// None in the middle of a full sync.
    pub copy: Option<Copy>,
    source: Option<IpAddr>,
    synced_at: Duration,
    pub is_frozen: bool,
    leaves_by: Option<Duration>,
    /// With the time at which it arrives.
    reply: Option<(Duration, Reply)>,
    request_number: u64,
    /// The primary to which it has a lifeline, and the last whose end that has shown.
    lifeline: Option<Member>,
    ended: Option<RunId>,
}

impl Process {
    fn clock(&self, now: Duration) -> Duration {
        (now - self.started).mul_f64(self.rate)
    }

    fn leads(&self) -> bool {
        matches!(self.orders.duty, Duty::Lead { .. })
    }
}

pub struct World {
    pub now: Duration,
    pub rng: SmallRng,
    pub pods: Vec<Option<Process>>,
    addresses: Vec<IpAddr>,
    /// From one end to the other.
    pub cuts: BTreeSet<(usize, usize)>,
    pub network_delay: Duration,
    pub loss: f64,
    /// The most, each way.
    pub api_delay: Duration,
    pub is_api_down: bool,
    /// Of a replica's needing a full sync where a partial one could have done, at each step.
    pub overflow: f64,
    pub stored: Option<Stored>,
    written_at: Duration,
    /// By the last write to the record, a standby on it took over.
    was_succession: bool,
    messages: Vec<(Duration, Envelope)>,
    requests: Vec<(Duration, RunId, u64, Request)>,
    pub writes: Writes,
    pub acknowledged: Write,
    confirmed: Write,
    /// Since when every process has been running and able to reach the others.
    calm_since: Duration,
    /// How often all copies on record were lost.
    pub wipes: usize,
    /// How many processes a dismissal has killed.
    pub dismissed: usize,
    last_write: Duration,
    pub longest_pause: Duration,
}

impl World {
    pub fn new(seed: u64, pods: usize) -> Self {
        let mut world = Self {
            now: Duration::ZERO,
            rng: SmallRng::seed_from_u64(seed),
            pods: (0..pods).map(|_| None).collect(),
            addresses: vec![[0; 4].into(); pods],
            cuts: BTreeSet::new(),
            network_delay: STEP,
            loss: 0.0,
            api_delay: STEP,
            is_api_down: false,
            overflow: 0.0,
            stored: None,
            written_at: Duration::ZERO,
            was_succession: false,
            messages: Vec::new(),
            requests: Vec::new(),
            writes: Writes::new(),
            acknowledged: Write::default(),
            confirmed: Write::default(),
            calm_since: Duration::ZERO,
            wipes: 0,
            dismissed: 0,
            last_write: Duration::ZERO,
            longest_pause: Duration::ZERO,
        };
        (0..pods).for_each(|pod| world.start(pod, true));
        world
    }

    /// Replaces any process of that pod with an empty one.
    pub fn start(&mut self, pod: usize, is_new_pod: bool) {
        if is_new_pod {
            self.addresses[pod] = self.rng.random::<[u8; 4]>().into();
        }
        let member = Member { pod: pod.to_string(), address: self.addresses[pod], run: RunId(self.rng.random()) };
        let origin = if pod == 0 { Origin::Founder } else { Origin::Joiner };
        self.pods[pod] = Some(Process {
            node: Node::new(member.clone(), origin, Duration::ZERO),
            member,
            rate: self.rng.random_range(0.96..1.04),
            started: self.now,
            orders: Orders::default(),
            copy: Some(Copy { history: self.rng.random(), last: Write::default() }),
            source: None,
            synced_at: Duration::ZERO,
            is_frozen: false,
            leaves_by: None,
            reply: None,
            request_number: 0,
            lifeline: None,
            ended: None,
        });
    }

    pub fn terminate(&mut self, pod: usize) {
        if let Some(process) = &mut self.pods[pod] {
            process.node.leave();
            process.leaves_by.get_or_insert(self.now + GRACE);
        }
    }

    pub fn process(&mut self, pod: usize) -> &mut Process {
        self.pods[pod].as_mut().unwrap()
    }

    fn processes(&self) -> impl Iterator<Item = (usize, &Process)> {
        self.pods.iter().enumerate().filter_map(|(pod, process)| Some((pod, process.as_ref()?)))
    }

    fn pod_at(&self, address: IpAddr) -> Option<usize> {
        self.processes().find(|(_, process)| process.member.address == address).map(|(pod, _)| pod)
    }

    /// The one that would answer a client now. A frozen process counts, since it could wake at any moment.
    pub fn primary(&self) -> Option<usize> {
        let mut serving = self.processes().filter(|(_, it)| it.clock(self.now) < it.orders.serves_until);
        let first = serving.next().map(|(pod, _)| pod);
        assert!(serving.next().is_none(), "two primaries at {:?}", self.now);
        first
    }

    pub fn is_healthy(&self) -> bool {
        let is_complete = self.stored.as_ref().is_some_and(|it| it.record.standbys.len() + 1 == self.pods.len());
        let is_ready = |it: &Process| it.orders.is_ready && it.leaves_by.is_none();
        is_complete && self.primary().is_some() && self.pods.iter().all(|it| it.as_ref().is_some_and(is_ready))
    }

    pub fn run(&mut self, time: Duration) {
        let end = self.now + time;
        self.run_until(time + STEP, |world| world.now >= end);
    }

    pub fn run_until(&mut self, most: Duration, is_done: impl Fn(&Self) -> bool) {
        let end = self.now + most;
        while !is_done(self) {
            assert!(self.now < end, "not done at {:?}: {:#?}", self.now, self.stored);
            self.step();
        }
    }

    fn step(&mut self) {
        self.now += STEP;
        if !self.cuts.is_empty() || self.loss > 0.0 || self.processes().any(|(_, process)| process.is_frozen) {
            self.calm_since = self.now;
        }
        self.serve_api();
        for pod in 0..self.pods.len() {
            self.deliver_dismissals(pod);
            if self.pods[pod].as_ref().is_some_and(|process| !process.is_frozen) {
                self.replicate(pod);
                self.watch_lifeline(pod);
                self.drive(pod);
                self.primary();
            }
        }
        self.messages.retain(|(due, _)| *due + GRACE > self.now);
        self.write();
    }

    fn delay(&mut self, most: Duration) -> Duration {
        self.now + most.mul_f64(self.rng.random())
    }

    fn serve_api(&mut self) {
        for (_, run, number, request) in self.requests.extract_if(.., |it| it.0 <= self.now).collect::<Vec<_>>() {
            let reply = match request {
                _ if self.is_api_down => continue,
                Request::Read => Reply::Read(self.stored.clone()),
                Request::Write(new) if new.version != self.stored.as_ref().and_then(|it| it.version.clone()) => {
                    Reply::Conflict
                }
                Request::Write(Stored { record, .. }) => {
                    self.check_succession(&record);
                    self.written_at = self.now;
                    let version = self.rng.random::<u64>().to_string();
                    self.stored = Some(Stored { version: Some(version.clone()), record });
                    Reply::Written(version)
                }
            };
            let due = self.delay(self.api_delay);
            let asker = self.processes().find(|(_, it)| it.member.run == run && it.request_number == number);
            if let Some(pod) = asker.map(|(pod, _)| pod).filter(|&pod| !self.cuts.contains(&(API, pod))) {
                let slot = &mut self.process(pod).reply;
                if slot.as_ref().is_some_and(|(timeout, _)| due < *timeout) {
                    *slot = Some((due, reply));
                }
            }
        }
    }

    /// Confirmed writes may go only when no process on record has them, or none that has could be heard from.
    fn check_succession(&mut self, new: &Record) {
        let Some(old) = self.stored.as_ref().map(|stored| &stored.record) else { return };
        let follows_succession = std::mem::replace(&mut self.was_succession, old.standbys.contains(&new.primary));
        let holds = |member: &Member| {
            let copy = self.processes().find(|(_, it)| it.member == *member).and_then(|(_, it)| it.copy);
            copy.is_some_and(|copy| self.writes.includes(copy.last, self.confirmed))
        };
        let is_given_back = follows_succession && old.struck.contains(&new.primary) && holds(&new.primary);
        if new.primary == old.primary || old.standbys.contains(&new.primary) && holds(&new.primary) || is_given_back {
            return;
        }
        if old.standbys.contains(&new.primary) {
            let heir = self.processes().find(|(_, it)| it.member == new.primary);
            assert!(heir.is_none_or(|(_, it)| it.copy.is_none()), "a standby on record lacks a confirmed write");
            // It must give the record back, unless it has waited in vain for a whole lapse.
            if holds(&old.primary) && self.now < self.written_at + LAPSE {
                return;
            }
        } else if self.confirmed != Write::default() && self.now > self.calm_since + LAPSE + 2 * self.api_delay {
            assert!(!old.standbys.iter().chain([&old.primary]).any(holds), "a good copy was passed over");
        }
        (self.confirmed, self.wipes) = (Write::default(), self.wipes + 1);
    }

    /// The kernel does this, so the process may be frozen. Only one whose term is over may die of it.
    fn deliver_dismissals(&mut self, pod: usize) {
        let is_due = |(due, it): &mut (Duration, Envelope)| {
            *due <= self.now && it.address == self.addresses[pod] && matches!(it.message, Message::Dismissal(_))
        };
        for (_, Envelope { to, message, .. }) in self.messages.extract_if(.., is_due).collect::<Vec<_>>() {
            let Message::Dismissal(epoch) = message else { unreachable!() };
            let is_hit = |it: &mut Process| it.member.run == to && it.orders.dismissible == Some(epoch);
            if let Some(victim) = self.pods[pod].take_if(is_hit) {
                let record = self.stored.as_ref().map(|stored| &stored.record);
                assert!(record.is_none_or(|it| it.primary != victim.member && !it.standbys.contains(&victim.member)));
                self.dismissed += 1;
            }
        }
    }

    /// It shows an end only if it was made before, and only while packets pass both ways.
    fn watch_lifeline(&mut self, pod: usize) {
        let process = self.pods[pod].as_ref().unwrap();
        let Some(primary) = process.node.record().map(|record| record.primary.clone()) else { return };
        let other = primary.pod.parse().unwrap();
        if self.cuts.contains(&(pod, other)) || self.cuts.contains(&(other, pod)) || self.rng.random_bool(self.loss) {
            return;
        }
        let is_running = self.processes().any(|(_, it)| it.member == primary);
        let process = self.process(pod);
        if is_running {
            process.lifeline = Some(primary);
        } else if process.lifeline.as_ref() == Some(&primary) {
            process.ended = Some(primary.run);
        }
    }

    fn drive(&mut self, pod: usize) {
        let (now, address) = (self.now, self.addresses[pod]);
        let mail: Vec<_> = self.messages.extract_if(.., |(due, it)| *due <= now && it.address == address).collect();
        self.advance(pod);
        for (_, envelope) in mail {
            self.process(pod).node.receive(envelope);
            self.advance(pod);
        }
        if let Some((_, reply)) = self.process(pod).reply.take_if(|(due, _)| *due <= now) {
            self.process(pod).node.receive_reply(reply);
            self.advance(pod);
        }
        let process = self.process(pod);
        if process.leaves_by.is_some_and(|end| now >= end) {
            process.node.give_up();
        }
        if process.orders.may_stop || process.leaves_by.is_some_and(|end| now >= end + API_TIMEOUT) {
            self.pods[pod] = None;
        }
    }

    fn advance(&mut self, pod: usize) {
        let process = self.pods[pod].as_mut().unwrap();
        let facts = Facts {
            position: process.copy.map(|copy| self.writes.position(copy)),
            is_promoted: process.leads(),
            is_quiet: process.orders.holds_writes,
            capacity: Some(100 + pod as u64),
            ended: process.ended,
        };
        process.node.advance(process.clock(self.now), facts);
        let orders = process.node.orders();
        match orders.duty {
            Duty::Lead { keeps_data } if !process.leads() => {
                let last = if keeps_data { process.copy.expect("it is whole").last } else { Write::default() };
                (process.source, process.copy) = (None, Some(Copy { history: self.rng.random(), last }));
            }
            Duty::Follow(primary) => process.source = Some(primary),
            _ => {}
        }
        process.orders = orders;
        if let Some(request) = process.node.take_request() {
            process.request_number += 1;
            process.reply = Some((self.now + API_TIMEOUT, Reply::Failed));
            let (run, number, due) = (process.member.run, process.request_number, self.delay(self.api_delay));
            self.requests.extend((!self.cuts.contains(&(pod, API))).then_some((due, run, number, request)));
        }
        for envelope in self.process(pod).node.take_messages() {
            let is_open = self.pod_at(envelope.address).is_some_and(|to| !self.cuts.contains(&(pod, to)));
            if is_open && !self.rng.random_bool(self.loss) {
                let due = self.delay(self.network_delay);
                self.messages.push((due, envelope));
            }
        }
    }

    /// The server at the other end of a pod's replication link, if that works.
    fn source_of(&self, pod: usize) -> Option<&Process> {
        let source = self.pod_at(self.pods[pod].as_ref()?.source?)?;
        let is_open = !self.cuts.contains(&(pod, source)) && !self.cuts.contains(&(source, pod));
        self.pods[source].as_ref().filter(|source| is_open && source.leads() && !source.is_frozen)
    }

    fn replicate(&mut self, pod: usize) {
        let Some(original) = self.source_of(pod).and_then(|source| source.copy) else { return };
        let (synced_at, process) = (self.delay(Duration::from_secs(2)), self.pods[pod].as_mut().unwrap());
        match process.copy {
            Some(own) if !self.writes.includes(original.last, own.last) || self.rng.random_bool(self.overflow) => {
                (process.copy, process.synced_at) = (None, synced_at);
            }
            _ if self.now < process.synced_at || self.rng.random_bool(0.3) => {}
            _ => process.copy = Some(original),
        }
    }

    fn write(&mut self) {
        self.longest_pause = self.longest_pause.max(self.now - self.last_write);
        let Some(pod) = self.primary() else { return };
        let primary = self.pods[pod].as_ref().unwrap();
        let copy = primary.copy.expect("a primary is whole");
        if primary.is_frozen {
            return;
        }
        assert!(self.writes.includes(copy.last, self.confirmed), "a confirmed write is lost at {:?}", self.now);
        let has_all = |&address: &IpAddr| {
            let replica = self.pod_at(address).filter(|&replica| self.source_of(replica).is_some());
            replica.and_then(|replica| self.pods[replica].as_ref()?.copy).is_some_and(|own| own.last == copy.last)
        };
        if !primary.orders.required.is_empty() && primary.orders.required.iter().all(has_all) {
            self.confirmed = copy.last;
        }
        if !primary.orders.holds_writes {
            (self.acknowledged, self.last_write) = (self.writes.add(copy.last), self.now);
            self.process(pod).copy = Some(Copy { last: self.acknowledged, ..copy });
        }
    }

    pub fn has_confirmed(&self) -> bool {
        self.confirmed != Write::default()
    }
}
