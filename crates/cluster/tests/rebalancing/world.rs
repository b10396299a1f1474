//! Caches, a store and the links between them, in virtual time. Some slots have one key each: a counter.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use ebbcache_cluster::*;
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

const TICK: Duration = Duration::from_millis(10);

type Data = BTreeMap<HashSlot, u64>;

/// A target's link to its source.
struct Import {
    offer: Move,
    source: Reign,
    /// What the source has sent and the target has yet to apply, with the time of its arrival.
    in_transit: Vec<(Duration, Data)>,
    has_copy: bool,
    is_over: bool,
}

pub struct Process {
    id: CacheId,
    reign: Reign,
    node: Node,
    orders: Orders,
    data: Data,
    import: Option<Import>,
    /// A standby has taken over, but it has not noticed.
    is_deposed: bool,
    frozen_until: Duration,
}

enum Event {
    Arrives(Reign, Request),
    Answer(Reign, Reply),
    Notice(Reign, String),
}

pub struct World {
    pub rng: SmallRng,
    pub now: Duration,
    pub stored: Stored,
    /// The chance that a request or its reply is lost or late.
    pub trouble: f64,
    pub store_down_until: Duration,
    pub slots_moved: usize,
    /// Of each cache. A key takes 100 bytes, and none is evicted.
    pub capacity: u64,
    /// The counters that started again, each time because their cache had died.
    pub losses: usize,
    processes: Vec<Process>,
    events: BTreeMap<(Duration, u64), Event>,
    keys: Vec<HashSlot>,
    acknowledged: Data,
    /// Those whose cache has died with them.
    excused: Data,
    /// The reigns that ended with their data.
    wiped: BTreeMap<CacheId, Reign>,
    counter: u64,
}

impl World {
    pub fn new(seed: u64, caches: u16) -> Self {
        let mut world = Self {
            rng: SmallRng::seed_from_u64(seed),
            now: Duration::ZERO,
            stored: Stored { version: "0".into(), goal: None, map: Arc::default() },
            trouble: 0.0,
            store_down_until: Duration::ZERO,
            slots_moved: 0,
            capacity: 30_000,
            losses: 0,
            processes: Vec::new(),
            events: BTreeMap::new(),
            keys: Slots::all().iter().step_by(61).collect(),
            acknowledged: Data::new(),
            excused: Data::new(),
            wiped: BTreeMap::new(),
            counter: 0,
        };
        world.resize(caches, "");
        world
    }

    fn next_number(&mut self) -> u64 {
        self.counter += 1;
        self.counter
    }

    fn start(&mut self, id: CacheId, data: Data) {
        let (reign, node, frozen_until) = (Reign(self.next_number()), Node::new(id), Duration::ZERO);
        let orders = Orders::default();
        self.processes.push(Process { id, reign, node, orders, data, import: None, is_deposed: false, frozen_until });
    }

    fn primary(&self, id: CacheId) -> Option<usize> {
        self.processes.iter().position(|it| it.id == id && !it.is_deposed)
    }

    /// As the chart's hook would, which stops no process.
    pub fn set_goal(&mut self, caches: u16, pinned: &str) {
        self.stored.goal = Some(Goal::parse(&caches.to_string(), pinned).unwrap());
        self.change_version();
    }

    /// As `helm upgrade` would.
    pub fn resize(&mut self, caches: u16, pinned: &str) {
        self.set_goal(caches, pinned);
        self.processes.iter_mut().filter(|it| it.id.0 >= caches).for_each(|it| it.node.leave(self.now));
    }

    pub fn wipe_store(&mut self) {
        self.stored.map = Arc::default();
        self.change_version();
    }

    pub fn running(&self) -> usize {
        self.processes.len()
    }

    /// A cache that takes part in a move, or else any.
    pub fn victim(&mut self) -> CacheId {
        let mut ids: Vec<_> = self.stored.map.moves.iter().flat_map(|it| [it.from, it.to]).collect();
        ids.push(self.processes[self.rng.random_range(0..self.processes.len())].id);
        ids[self.rng.random_range(0..ids.len())]
    }

    pub fn kill(&mut self, id: CacheId) {
        if let Some(index) = self.primary(id) {
            let process = self.processes.remove(index);
            self.wiped.insert(id, process.reign);
            self.excuse();
        }
    }

    /// Whatever the map gives to a dead cache is lost, until its successor has written itself in.
    fn excuse(&mut self) {
        let map = &self.stored.map;
        self.wiped.retain(|id, reign| map.caches.get(id).is_some_and(|cache| cache.reign.0 <= reign.0));
        for slots in self.wiped.keys().map(|&id| map.slots_of(id)) {
            self.excused.extend(self.acknowledged.iter().filter(|(key, _)| slots.contains(**key)));
        }
    }

    /// A standby takes over with all the data. The old primary lives on for a while.
    pub fn fail_over(&mut self, id: CacheId) {
        if let Some(index) = self.primary(id) {
            self.processes[index].is_deposed = true;
            self.start(id, self.processes[index].data.clone());
            if !self.stored.goal.as_ref().unwrap().includes(id) {
                self.processes.last_mut().unwrap().node.leave(self.now);
            }
        }
    }

    pub fn freeze(&mut self, id: CacheId, time: Duration) {
        if let Some(index) = self.primary(id).filter(|&index| self.processes[index].frozen_until + SILENCE < self.now) {
            self.processes[index].frozen_until = self.now + time;
        }
    }

    pub fn cut_link(&mut self, id: CacheId) {
        self.processes
            .iter_mut()
            .filter(|it| it.id == id)
            .flat_map(|it| &mut it.import)
            .for_each(|it| it.is_over = true);
    }

    fn later(&mut self, delay: Duration, event: Event) {
        let number = self.next_number();
        self.events.insert((self.now + delay, number), event);
    }

    fn change_version(&mut self) {
        self.stored.version = self.next_number().to_string();
        for reign in self.processes.iter().map(|it| it.reign).collect::<Vec<_>>() {
            if !self.rng.random_bool(self.trouble) {
                let delay = TICK * self.rng.random_range(0..3);
                self.later(delay, Event::Notice(reign, self.stored.version.clone()));
            }
        }
    }

    fn serve(&mut self, request: Request) -> Reply {
        match request {
            Request::Read => Reply::Read(self.stored.clone()),
            Request::Write { version, .. } if version != self.stored.version => Reply::Conflict,
            Request::Write { map, .. } => {
                assert!(map.is_sound(), "{map:?}");
                let old = std::mem::replace(&mut self.stored.map, map.clone());
                self.slots_moved +=
                    old.caches.iter().map(|(&id, it)| (&it.slots - &map.slots_of(id)).len()).sum::<usize>();
                self.excuse();
                self.change_version();
                Reply::Written(self.stored.version.clone())
            }
        }
    }

    fn send(&mut self, reign: Reign, request: Request) {
        let is_down = self.now < self.store_down_until;
        if is_down || self.rng.random_bool(self.trouble) {
            // It may take effect long after its sender has given up.
            let (patience, delay) = (TICK * self.rng.random_range(1..100), TICK * self.rng.random_range(0..300));
            self.later(patience, Event::Answer(reign, Reply::Failed));
            if !is_down {
                self.later(delay, Event::Arrives(Reign(0), request));
            }
        } else {
            let delay = TICK * self.rng.random_range(0..2);
            self.later(delay, Event::Arrives(reign, request));
        }
    }

    fn deliver(&mut self, event: Event) {
        let (Event::Arrives(reign, _) | Event::Answer(reign, _) | Event::Notice(reign, _)) = event;
        match (event, self.processes.iter_mut().find(|it| it.reign == reign)) {
            (Event::Arrives(_, request), _) => {
                let (reply, delay) = (self.serve(request), TICK * self.rng.random_range(0..2));
                self.later(delay, Event::Answer(reign, reply));
            }
            (Event::Answer(_, reply), Some(process)) => process.node.receive(self.now, reply),
            (Event::Notice(_, version), Some(process)) => process.node.announce(version),
            (_, None) => {}
        }
    }

    fn link_of(&self, source: &Process) -> Option<(MoveId, Link)> {
        let id = source.orders.export.as_ref()?.id;
        let mut imports = self.processes.iter().flat_map(|it| &it.import);
        let import = imports.find(|it| it.offer.id == id && it.source == source.reign && !it.is_over)?;
        let link = match source.orders.hold {
            _ if !import.has_copy => Link::Behind,
            Some(hold) if import.in_transit.is_empty() => Link::Drained(hold),
            _ => Link::Close,
        };
        Some((id, link))
    }

    fn step(&mut self, index: usize) {
        let process = &self.processes[index];
        let is_kept = |key: &HashSlot| process.orders.kept.as_ref().is_some_and(|kept| kept.contains(*key));
        let facts = Facts {
            member: Member { name: process.reign.0.to_string(), ..Member::default() },
            reign: Some(process.reign),
            is_fenced: process.is_deposed,
            tidy_for: process.orders.kept.clone().filter(|_| process.data.keys().all(is_kept)),
            bytes: 100 * process.data.len() as u64,
            capacity: Some(self.capacity),
            keeps_every_key: true,
            link: self.link_of(process),
            ended_import: process.import.as_ref().filter(|it| it.is_over).map(|it| it.offer.id),
            ..Facts::default()
        };
        let process = &mut self.processes[index];
        process.orders = process.node.step(self.now, &facts);
        process.import.take_if(|import| process.orders.import.as_ref() != Some(&import.offer));
        if let Some(kept) = process.orders.kept.as_ref().filter(|_| process.import.is_none()) {
            process.data.retain(|key, _| kept.contains(*key));
        }
        if let Some(request) = process.node.take_request() {
            self.send(facts.reign.unwrap(), request);
        }
        self.import(index);
    }

    fn import(&mut self, index: usize) {
        let target = &self.processes[index];
        let Some(offer) = target.orders.import.clone() else { return };
        let reign = target.orders.map.caches[&offer.from].reign;
        let source = self.processes.iter().find(|it| it.reign == reign && !it.is_deposed);
        let is_over = source.is_none() || target.is_deposed;
        let copy = source.filter(|_| target.import.is_none()).map(|source| {
            let keys = source.data.iter().filter(|(key, _)| offer.slots.contains(**key));
            (self.now + TICK * self.rng.random_range(1..30), keys.map(|(key, value)| (*key, *value)).collect())
        });
        let target = &mut self.processes[index];
        let new = Import { offer, source: reign, in_transit: copy.into_iter().collect(), has_copy: false, is_over };
        let import = target.import.get_or_insert(new);
        import.is_over |= is_over;
        while !import.is_over && import.in_transit.first().is_some_and(|(at, _)| *at <= self.now) {
            target.data.extend(import.in_transit.remove(0).1);
            import.has_copy = true;
        }
    }

    fn serves(process: &Process, key: HashSlot) -> bool {
        let Orders { is_primary, map, hold, export, .. } = &process.orders;
        let is_held = hold.is_some() && export.as_ref().is_some_and(|it| it.slots.contains(key));
        *is_primary && !process.is_deposed && map.caches[&process.id].slots.contains(key) && !is_held
    }

    /// Checks that one process at most would answer, with the last value, and has it count on. Returns whether one did.
    fn increment(&mut self, key: HashSlot) -> bool {
        let mut servers = self.processes.iter_mut().filter(|it| Self::serves(it, key));
        let Some(server) = servers.next() else { return false };
        assert!(servers.next().is_none(), "two owners of {key} at {:?}", self.now);
        let (found, due) = (server.data.get(&key), self.acknowledged.get(&key));
        if found != due {
            assert!(
                found.is_none() && self.excused.get(&key) == due,
                "{key} is {found:?}, not {due:?} at {:?}",
                self.now
            );
            self.losses += 1;
        }
        self.counter += 1;
        server.data.insert(key, self.counter);
        self.acknowledged.insert(key, self.counter);
        let reign = server.reign;
        for import in self.processes.iter_mut().flat_map(|it| &mut it.import) {
            if import.source == reign && import.offer.slots.contains(key) {
                import.in_transit.push((self.now + TICK * self.rng.random_range(0..4), [(key, self.counter)].into()));
            }
        }
        true
    }

    pub fn tick(&mut self) {
        self.now += TICK;
        while let Some(entry) = self.events.first_entry().filter(|entry| entry.key().0 <= self.now) {
            let event = entry.remove();
            self.deliver(event);
        }
        for index in 0..self.processes.len() {
            if self.processes[index].frozen_until <= self.now {
                self.step(index);
            }
        }
        self.processes.retain(|it| !(it.is_deposed && self.rng.random_bool(0.01)));
        while let Some(id) = self.processes.iter().find(|it| it.orders.may_stop && !it.is_deposed).map(|it| it.id) {
            self.kill(id);
        }
        let goal = self.stored.goal.clone().unwrap();
        for id in (0..).map(CacheId).take_while(|&id| goal.includes(id)) {
            if self.primary(id).is_none() && self.rng.random_bool(0.05) {
                self.start(id, Data::new());
            }
        }
        let offers = self.processes.iter().filter_map(|it| it.orders.export.as_ref());
        let moving: Vec<_> =
            offers.filter_map(|it| self.keys.iter().copied().find(|key| it.slots.contains(*key))).collect();
        let any = self.keys[self.rng.random_range(0..self.keys.len())];
        moving.into_iter().chain([any]).for_each(|key| _ = self.increment(key));
    }

    /// Runs until the goal is met and every key is served.
    pub fn settle(&mut self) {
        let deadline = self.now + 10 * SILENCE;
        loop {
            (0..50).for_each(|_| self.tick());
            let (map, goal) = (self.stored.map.clone(), self.stored.goal.clone().unwrap());
            let is_met = goal.slots_to_move(&map) == 0 && map.caches.keys().all(|&id| goal.includes(id));
            let is_met = is_met && !map.caches.values().any(|cache| cache.is_retiring);
            let is_quiet =
                map.moves.is_empty() && self.processes.iter().all(|it| goal.includes(it.id) && !it.is_deposed);
            if is_met && is_quiet && self.keys.clone().into_iter().all(|key| self.increment(key)) {
                let strays = |it: &Process| it.data.keys().any(|key| !map.slots_of(it.id).contains(*key));
                if !self.processes.iter().any(strays) {
                    return;
                }
            }
            assert!(self.now < deadline, "it never settles: {map:?}");
        }
    }
}
