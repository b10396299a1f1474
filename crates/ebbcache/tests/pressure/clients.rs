//! The clients. Any of them that reads and is closed, or gets a wrong reply, fails the test.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Mutex;
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use testkit::{Client, Server, Value, encode};

const WORKERS: usize = 6;
const HERD: usize = 24;
const SUBSCRIBERS: usize = 8;
/// Each type's write, with `?` for an element, and the read that gives all of them.
const TYPES: [(&str, &str); 6] = [
    ("RPUSH key ?", "LRANGE key 0 -1"),
    ("SADD key ?", "SMEMBERS key"),
    ("HSET key ? 1", "HKEYS key"),
    ("ZADD key 1 ?", "ZRANGE key 0 -1"),
    ("XADD key * field ?", "XRANGE key - +"),
    ("APPEND key ?", "GET key"),
];
const HUNGRY: &str = "local t = {} for i = 1, ARGV[1] / 1000 do t[i] = i .. string.rep('x', 1000) end \
    redis.call('SET', KEYS[1], t[#t], 'EX', 100) return #t";

#[derive(Debug, Default)]
pub struct Tally {
    pub jobs: usize,
    pub large_reads: usize,
    pub messages: usize,
    pub scripts: usize,
    pub refusals: usize,
    pub stalled: usize,
}

pub struct Crowd<'s> {
    server: &'s Server,
    /// `maxmemory`.
    limit: usize,
    end: Instant,
    tally: Mutex<Tally>,
    /// Pushed, and not yet received.
    jobs: Mutex<BTreeSet<usize>>,
}

impl<'s> Crowd<'s> {
    pub fn new(server: &'s Server, limit: usize, end: Instant) -> Self {
        Self { server, limit, end, tally: Mutex::default(), jobs: Mutex::default() }
    }

    pub fn run(self, seed: u64) -> Tally {
        self.write_small(&mut SmallRng::seed_from_u64(seed), &mut self.connect(), true);
        let roles: [fn(&Self, SmallRng); 8] = [
            Self::churn,
            Self::produce,
            Self::herd,
            Self::herd,
            Self::publish,
            Self::stall,
            Self::script,
            Self::script,
        ];
        thread::scope(|scope| {
            let crowd = &self;
            for (role, number) in roles.into_iter().zip(seed << 8..) {
                scope.spawn(move || role(crowd, SmallRng::seed_from_u64(number)));
            }
            (0..WORKERS).for_each(|kind| _ = scope.spawn(move || crowd.work(kind)));
        });
        let mut client = self.connect();
        while self.take_job(client.run("LPOP jobs")) {}
        assert_eq!(*self.jobs.lock().unwrap(), BTreeSet::new(), "these jobs are lost");
        self.tally.into_inner().unwrap()
    }

    fn connect(&self) -> Client {
        let mut client = self.server.client();
        client.set_timeout(Duration::from_secs(60)).unwrap();
        client
    }

    fn goes_on(&self, random: &mut SmallRng, pause_millis: u64) -> bool {
        sleep(Duration::from_millis(random.random_range(0..2 * pause_millis)));
        Instant::now() < self.end
    }

    fn count(&self, add: impl FnOnce(&mut Tally)) {
        add(&mut self.tally.lock().unwrap());
    }

    /// Returns false for a refusal for lack of memory.
    #[track_caller]
    fn is_served(&self, reply: &Value) -> bool {
        assert!(*reply != Value::Closed, "a client that reads was closed\n{}", self.server.log());
        assert!(!reply.is_error() || ["OOM", "memory"].iter().any(|it| reply.text().contains(it)), "{reply}");
        self.count(|tally| tally.refusals += usize::from(reply.is_error()));
        !reply.is_error()
    }

    /// Writes a megabyte of values of one size, or goes on until the cache is full.
    fn write_small(&self, random: &mut SmallRng, client: &mut Client, fills: bool) {
        let value = "v".repeat(if fills { 10_000 } else { [100, 1000, 20_000, 100_000][random.random_range(0..4)] });
        loop {
            let keys: Vec<_> =
                (0..(1 << 20) / (value.len() + 200)).map(|_| random.random::<u32>().to_string()).collect();
            for reply in client.pipeline(keys.iter().map(|key| ["SET", key, &value, "EX", "1000"])) {
                assert_eq!(reply, Value::ok());
            }
            if !fills || client.info("evicted_keys") > 0.0 {
                return;
            }
        }
    }

    fn churn(&self, mut random: SmallRng) {
        let mut client = self.connect();
        while self.goes_on(&mut random, 100) {
            self.write_small(&mut random, &mut client, false);
            if random.random_bool(0.05) {
                assert_ne!(client.run("BGSAVE"), Value::Closed);
            }
        }
    }

    fn produce(&self, mut random: SmallRng) {
        let (mut client, mut id) = (self.connect(), 0);
        while self.goes_on(&mut random, 30) {
            if self.jobs.lock().unwrap().len() < WORKERS {
                id += 1;
                self.jobs.lock().unwrap().insert(id);
                let job = format!("{id} {}", "j".repeat(random.random_range(0..1 << 20)));
                assert!(matches!(client.call(["RPUSH", "jobs", &job]), Value::Integer(_)));
            }
        }
    }

    fn take_job(&self, job: Value) -> bool {
        if !job.is_null() {
            let id = job.text().split(' ').next().and_then(|id| id.parse().ok()).unwrap_or_else(|| panic!("{job:.99}"));
            assert!(self.jobs.lock().unwrap().remove(&id), "job {id} came twice");
            self.count(|tally| tally.jobs += 1);
        }
        !job.is_null()
    }

    fn work(&self, kind: usize) {
        let (mut client, mut random) = (self.connect(), SmallRng::seed_from_u64(kind as u64));
        let last = |reply: &Value| reply.as_items().and_then(<[_]>::last).unwrap_or(reply).clone();
        while self.goes_on(&mut random, 100) {
            let reply = match kind % 3 {
                0 => last(&client.run("BLPOP other jobs 0.5")),
                1 => client.call(["EVAL", "return redis.call('LPOP', KEYS[1])", "1", "jobs"]),
                _ => {
                    let lines = ["MULTI", "LINDEX jobs 0", "LTRIM jobs 1 -1", "EXEC"];
                    let reply = client.pipeline(lines.map(|line| line.split(' '))).remove(3);
                    reply.as_items().map_or(&reply, |replies| &replies[0]).clone()
                }
            };
            if self.is_served(&reply) {
                self.take_job(reply);
            }
        }
    }

    /// Builds a large value of some type, changes it, and has many read it at once.
    fn herd(&self, mut random: SmallRng) {
        let mut readers: Vec<_> = (0..HERD).map(|_| self.connect()).collect();
        while self.goes_on(&mut random, 300) {
            let ((write, read), key) =
                (TYPES[random.random_range(0..TYPES.len())], format!("large{}", random.random::<u32>()));
            let (padding, bytes) =
                ("e".repeat([200, 5000, 100_000][random.random_range(0..3)]), random.random_range(0..self.limit / 25));
            let words = |form: &str, number: usize| -> Vec<String> {
                let word = |word| match word {
                    "key" => key.clone(),
                    "?" => format!("{number:08}{padding}"),
                    _ => word.to_owned(),
                };
                form.split(' ').map(word).collect()
            };
            let count = 1 + bytes / padding.len();
            assert!(!readers[0].pipeline((0..count).map(|number| words(write, number))).iter().any(Value::is_error));
            let herd = &mut readers[..random.random_range(1..=HERD)];
            herd.iter_mut().for_each(|reader| reader.send(words(read, 0)));
            thread::scope(|scope| {
                for reader in herd {
                    scope.spawn(|| {
                        let reply = reader.read();
                        let len = reply
                            .as_items()
                            .map(<[_]>::len)
                            .or(reply.as_bytes().map(|it| it.len() / (8 + padding.len())));
                        assert!(
                            len == Some(count) && !reply.is_error(),
                            "{read}: {len:?} of {count}, {reply:.60}\n{}",
                            self.server.log()
                        );
                        self.count(|tally| tally.large_reads += 1);
                    });
                }
            });
            for derive in ["COPY key copy REPLACE", "DUMP key", "DEL key copy"] {
                self.is_served(&readers[0].call(words(derive, 0)));
            }
        }
    }

    fn publish(&self, mut random: SmallRng) {
        let mut clients: Vec<_> = (0..=SUBSCRIBERS).map(|_| self.connect()).collect();
        let (publisher, subscribers) = clients.split_first_mut().unwrap();
        subscribers.iter_mut().for_each(|subscriber| _ = subscriber.run("SUBSCRIBE news"));
        while self.goes_on(&mut random, 400) {
            let (message, count) =
                ("m".repeat([50, 2000, 50_000][random.random_range(0..3)]), random.random_range(1..100));
            thread::scope(|scope| {
                for subscriber in subscribers.iter_mut() {
                    scope.spawn(|| {
                        (0..count).for_each(|_| assert!(subscriber.read().items()[2] == Value::bulk(&message)))
                    });
                }
                assert!(!publisher.pipeline(vec![["PUBLISH", "news", &message]; count]).iter().any(Value::is_error));
            });
            self.count(|tally| tally.messages += count);
        }
    }

    /// Opens connections that ask for much and read nothing, or send half of a large request.
    fn stall(&self, mut random: SmallRng) {
        let (mut stalled, value) = (VecDeque::new(), "s".repeat(self.limit / 50));
        assert!(matches!(self.connect().call(["RPUSH", "bait", &value]), Value::Integer(_)));
        // Each may keep much of the overdraft for seconds, so at a higher rate the queue would only grow.
        while self.goes_on(&mut random, 2000) {
            let mut client = self.server.client();
            client.set_timeout(Duration::from_millis(200)).unwrap();
            let _ = client.try_send_raw(match random.random_range(0..4) {
                0 => encode(["LRANGE", "bait", "0", "-1"]).repeat(200),
                1 => encode(["SET", "unfinished", &value.repeat(4)])[..2 * value.len()].to_vec(),
                2 => [encode(["MULTI"]), encode(["SET", "uncommitted", &value[..1000]]).repeat(500)].concat(),
                _ => encode(["SUBSCRIBE", "news"]),
            });
            self.count(|tally| tally.stalled += 1);
            stalled.push_back(client);
            stalled.drain(..stalled.len().saturating_sub(30));
        }
    }

    fn script(&self, mut random: SmallRng) {
        let mut client = self.connect();
        while self.goes_on(&mut random, 500) {
            let bytes = random.random_range(1000..self.limit / 8).to_string();
            let is_served =
                self.is_served(&client.call(["EVAL", HUNGRY, "1", &random.random::<u8>().to_string(), &bytes]));
            self.count(|tally| tally.scripts += usize::from(is_served));
        }
    }
}
