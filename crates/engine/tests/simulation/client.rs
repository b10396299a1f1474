//! A simulated client, and its history.

use std::collections::{BTreeMap, VecDeque};

use rand::RngExt;
use testkit::generator::Command;
use testkit::{Value, encode, take_reply};

use crate::workload::Role;
use crate::world::{Event, Fault, State};
use crate::{Checked, ensure};

pub struct Request {
    pub command: Command,
    /// The steps at which its last byte was sent and its reply was read.
    pub sent: Option<u64>,
    pub answered: Option<u64>,
    /// As the client read it, or if it hung up first, as the single-threaded run gave it.
    pub reply: Option<Value>,
}

pub struct Client {
    pub wire: usize,
    pub role: Role,
    /// How many more times it draws from its role.
    pub draws: usize,
    pub history: Vec<Request>,
    /// The step at which it hung up.
    pub left: Option<u64>,
    /// What it has read while tracking, and not been told to forget.
    pub copies: BTreeMap<Vec<u8>, Value>,
    pub messages: Vec<Value>,
    depth: usize,
    /// How often it writes or reads only some of the bytes that it could.
    cut_chance: f64,
    read_chance: f64,
    /// The last requests of the history, less what has been sent.
    unsent: VecDeque<Vec<u8>>,
    input: Vec<u8>,
    replies_read: usize,
}

impl Client {
    pub fn new(wire: usize, role: Role, draws: usize, world: &mut State) -> Self {
        let random = &mut world.random;
        let greeting = role.greeting(random);
        let (history, copies, messages, unsent, input) = Default::default();
        let mut client = Self {
            wire,
            role,
            draws,
            history,
            left: None,
            copies,
            messages,
            depth: [1, 4, 12, 32][random.random_range(0..4)],
            cut_chance: [0.0, 0.1, 0.6][random.random_range(0..3)],
            read_chance: [1.0, 1.0, 0.1][random.random_range(0..3)],
            unsent,
            input,
            replies_read: 0,
        };
        client.ask(greeting);
        client
    }

    pub fn ask(&mut self, commands: Vec<Command>) {
        for command in commands {
            self.unsent.push_back(encode(&command.words));
            self.history.push(Request { command, sent: None, answered: None, reply: None });
        }
    }

    /// The first request that has no reply yet.
    pub fn waiting_for(&self) -> Option<&Request> {
        self.history.get(self.replies_read).filter(|_| self.left.is_none())
    }

    /// Only true while all loops sleep.
    pub fn as_waiting(&self, world: &State) -> Option<Event> {
        let is_blocked = matches!(self.role, Role::Queues) && world.wires[self.wire].replies.is_empty();
        let request = self.waiting_for().filter(|request| is_blocked && request.sent.is_some());
        request.map(|_| Event::Waiting { client: self.wire, request: self.replies_read })
    }

    fn may_draw(&self) -> bool {
        self.draws > 0 && self.history.len() - self.replies_read < self.depth
    }

    pub fn can_act(&self, world: &State) -> bool {
        self.left.is_none()
            && (self.may_draw() || !self.unsent.is_empty() || !world.wires[self.wire].replies.is_empty())
    }

    pub fn act(&mut self, world: &mut State) -> Checked {
        while self.may_draw() {
            self.draws -= 1;
            let (name, now) = (format!("c{}.{}", self.wire, self.history.len()), world.wall_millis());
            let commands = self.role.next(&mut world.random, &name, now);
            self.ask(commands);
        }
        self.write(world);
        if world.random.random_bool(self.read_chance) {
            let len = self.cut(world, world.wires[self.wire].replies.len());
            self.read(world, len)?;
        }
        Ok(())
    }

    /// It still reads what is on its way.
    pub fn hang_up(&mut self, world: &mut State) -> Checked {
        self.left = Some(world.step);
        world.hang_up(self.wire);
        self.read(world, world.wires[self.wire].replies.len())
    }

    fn cut(&self, world: &mut State, len: usize) -> usize {
        if world.random.random_bool(self.cut_chance) { world.random.random_range(0..=len) } else { len }
    }

    fn write(&mut self, world: &mut State) {
        while let Some(mut bytes) = self.unsent.pop_front() {
            let rest = bytes.split_off(self.cut(world, bytes.len()));
            world.write(self.wire, &bytes);
            if !rest.is_empty() {
                return self.unsent.push_front(rest);
            }
            let index = self.history.len() - self.unsent.len() - 1;
            self.history[index].sent = Some(world.step);
        }
    }

    fn read(&mut self, world: &mut State, len: usize) -> Checked {
        world.read(self.wire, len, &mut self.input);
        let mut rest = &self.input[..];
        let mut values: Vec<_> = std::iter::from_fn(|| take_reply(&mut rest).expect("a reply")).collect();
        self.input.drain(..self.input.len() - rest.len());
        if world.fault == Some(Fault::SwappedReplies) && matches!(self.role, Role::Anything(_)) {
            values.reverse();
        }
        values.into_iter().try_for_each(|value| self.receive(value, world))
    }

    fn receive(&mut self, value: Value, world: &State) -> Checked {
        let kind = if let Value::Push(items) = &value { items[0].as_bytes() } else { None };
        match kind {
            Some(b"invalidate") if world.fault == Some(Fault::LostInvalidation) => {}
            Some(b"invalidate") => match value.items()[1].as_items() {
                Some(keys) => self.copies.retain(|key, _| !keys.contains(&Value::bulk(key))),
                None => self.copies.clear(),
            },
            Some(b"message") if world.fault == Some(Fault::LostMessage) => {}
            Some(b"message") => self.messages.push(value.items()[2].clone()),
            Some(b"pmessage") => {}
            _ => {
                let is_expected = self.history.get(self.replies_read).is_some_and(|request| request.sent.is_some());
                ensure!(is_expected, Serializable, "client {} got {value} without asking", self.wire);
                let is_tracking = matches!(self.role, Role::Tracker) && self.history[1].reply == Some(Value::ok());
                let request = &mut self.history[self.replies_read];
                if is_tracking && request.command.words[0] == b"GET" && !value.is_error() {
                    self.copies.insert(request.command.words[1].clone(), value.clone());
                }
                (request.answered, request.reply) = (Some(world.step), Some(value));
                self.replies_read += 1;
            }
        }
        Ok(())
    }
}
