//! Carries out a transcript's steps against one server.

use std::collections::{BTreeMap, HashMap};
use std::io::{self, Error};
use std::thread::sleep;
use std::time::Duration;

use super::Start;
use super::step::{Action, Step};
use crate::{Client, PATIENCE, Protocol, Server, Value, encode, holds_within};

/// A connection that is silent for this long has nothing more to say.
const QUIET: Duration = Duration::from_millis(40);
/// How long the recorder lets things settle before an `!eventually` step.
const SETTLING: Duration = Duration::from_millis(400);
const REPLY_TIMEOUT: Duration = Duration::from_secs(10);

pub struct Session<'a> {
    protocol: Protocol,
    start: Start<'a>,
    server: Option<Server>,
    connections: BTreeMap<String, Client>,
    saved: HashMap<String, Vec<u8>>,
}

impl<'a> Session<'a> {
    pub fn new(protocol: Protocol, start: Start<'a>) -> Self {
        Self { protocol, start, server: None, connections: BTreeMap::new(), saved: HashMap::new() }
    }

    /// Carries out a step, and reads as many replies as are expected of it.
    pub fn replay(&mut self, step: &Step, expected: &[Value]) -> io::Result<Vec<Value>> {
        let mut outcome = Ok(Vec::new());
        holds_within(REPLY_TIMEOUT, || {
            outcome = self.replay_once(step, expected.len());
            !step.eventually || !outcome.as_ref().is_ok_and(|replies| !step.comparison.matches(expected, replies))
        });
        outcome
    }

    fn replay_once(&mut self, step: &Step, count: usize) -> io::Result<Vec<Value>> {
        if !self.act(step)? {
            return Ok(Vec::new());
        }
        let unexpected = count == 0 && (step.action == Action::Call || self.client(step)?.has_input(QUIET));
        (0..count + usize::from(unexpected)).map(|_| self.read(step)).collect()
    }

    /// Carries out a step, and reads all the replies that come.
    pub fn record(&mut self, step: &Step) -> io::Result<Vec<Value>> {
        if step.eventually {
            sleep(SETTLING);
        }
        // Redis writes a command's replies together, so only earlier pushes make it necessary to wait for more.
        let is_prompt = step.action == Action::Call && !self.client(step)?.has_input(Duration::ZERO);
        let mut replies = Vec::new();
        if self.act(step)? {
            if step.action == Action::Call {
                replies.push(self.read(step)?);
            }
            let wait = if is_prompt { Duration::ZERO } else { QUIET * 3 };
            while replies.last() != Some(&Value::Closed) && self.client(step)?.has_input(wait) {
                // Whether the end of the connection has arrived yet is a race, so a plain command does not record it.
                if is_prompt && self.client(step)?.is_closed() {
                    break;
                }
                replies.push(self.read(step)?);
            }
        }
        Ok(replies)
    }

    /// The first reply that was left unread on each connection.
    pub fn unread_replies(&mut self) -> Vec<(String, Value)> {
        sleep(QUIET);
        let unread = |(name, client): (&String, &mut Client)| {
            let reply = client.has_input(Duration::ZERO).then(|| client.try_read().ok()).flatten();
            Some((name.clone(), reply.filter(|reply| *reply != Value::Closed)?))
        };
        self.connections.iter_mut().filter_map(unread).collect()
    }

    /// The server's log, if it has exited.
    pub fn last_words(&mut self) -> String {
        let log = self.server.as_mut().and_then(|server| (!server.is_running()).then(|| server.log()));
        log.map(|log| format!("the server exited:\n{log}")).unwrap_or_default()
    }

    /// Does all of a step but read its replies. Returns whether it can have any.
    fn act(&mut self, step: &Step) -> io::Result<bool> {
        let words = self.expand(&step.words)?;
        let texts = || words.iter().map(|word| String::from_utf8_lossy(word).into_owned());
        match step.action {
            Action::Read if words.is_empty() => {}
            Action::Call | Action::Send | Action::Read => self.client(step)?.try_send_raw(encode(&words))?,
            Action::Raw => self.client(step)?.try_send_raw(words.concat())?,
            Action::Block => self.block(step, &words)?,
            Action::Close => drop(self.connections.remove(&step.connection)),
            Action::Sleep => sleep(Duration::from_millis(texts().collect::<String>().parse().map_err(Error::other)?)),
            Action::Server => {
                self.connections.clear();
                self.server = Some((self.start)(&texts().collect::<Vec<_>>()));
            }
        }
        Ok(matches!(step.action, Action::Call | Action::Read | Action::Raw))
    }

    /// Sends a command and waits until the server counts one more blocked client, or answers it.
    fn block(&mut self, step: &Step, command: &[Vec<u8>]) -> io::Result<()> {
        let mut observer = self.connect()?;
        let before = observer.info("blocked_clients");
        let client = self.client(step)?;
        client.try_send_raw(encode(command))?;
        let settled = || client.has_input(Duration::ZERO) || observer.info("blocked_clients") > before;
        if holds_within(PATIENCE, settled) { Ok(()) } else { Err(Error::other("the command did not block")) }
    }

    fn read(&mut self, step: &Step) -> io::Result<Value> {
        let reply = self.client(step)?.try_read()?;
        if reply == Value::Closed {
            self.connections.remove(&step.connection);
        }
        if let Some(name) = &step.save_as {
            let text = match &reply {
                Value::Integer(number) => number.to_string().into_bytes(),
                other => other.as_bytes().ok_or_else(|| Error::other(format!("cannot save {other}")))?.into(),
            };
            self.saved.insert(name.clone(), text);
        }
        Ok(step.comparison.select(reply))
    }

    fn connect(&mut self) -> io::Result<Client> {
        let mut client = Client::connect(self.server.get_or_insert_with(|| (self.start)(&[])).address())?;
        client.set_timeout(REPLY_TIMEOUT)?;
        Ok(client)
    }

    fn client(&mut self, step: &Step) -> io::Result<&mut Client> {
        if !self.connections.contains_key(&step.connection) {
            let mut client = self.connect()?;
            if self.protocol == Protocol::Resp3 {
                // Where a password is required this is refused, and the connection stays on RESP2.
                client.try_send_raw(encode(["HELLO", "3"]))?;
                client.try_read()?;
            }
            self.connections.insert(step.connection.clone(), client);
        }
        Ok(self.connections.get_mut(&step.connection).expect("just connected"))
    }

    /// Replaces `${name}`, `${text*count}` and `${first..last}`.
    fn expand(&self, words: &[Vec<u8>]) -> io::Result<Vec<Vec<u8>>> {
        let mut expanded = Vec::new();
        for word in words {
            let Some((before, (inside, after))) = str::from_utf8(word)
                .ok()
                .and_then(|word| word.split_once("${"))
                .and_then(|(before, rest)| Some((before, rest.split_once('}')?)))
            else {
                expanded.push(word.clone());
                continue;
            };
            let number = |text: &str| text.parse::<usize>().map_err(Error::other);
            let middles = if let Some((text, count)) = inside.rsplit_once('*') {
                vec![text.repeat(number(count)?).into_bytes()]
            } else if let Some((first, last)) = inside.split_once("..") {
                (number(first)?..=number(last)?).map(|index| index.to_string().into_bytes()).collect()
            } else {
                vec![self.saved.get(inside).ok_or_else(|| Error::other(format!("`{inside}` was not saved")))?.clone()]
            };
            for middle in middles {
                let ends = self.expand(&[after.into()])?;
                expanded.extend(ends.iter().map(|end| [before.as_bytes(), &middle, end].concat()));
            }
        }
        Ok(expanded)
    }
}
