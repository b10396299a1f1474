//! A cluster on one machine, with its map in a directory, and a client that follows redirections.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::path::Path;

use tempfile::TempDir;

use crate::{Client, Server, Value, wait_until};

/// The directory that `cluster-map` names.
pub struct MapDirectory(TempDir);

impl MapDirectory {
    pub fn new(caches: usize) -> Self {
        let map = Self(TempDir::with_prefix("ebbcache-map-").expect("a temporary directory"));
        map.write("caches", &caches.to_string());
        map
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }

    /// Replaces a file in one step.
    pub fn write(&self, name: &str, text: &str) {
        let draft = self.path().join("draft");
        std::fs::write(&draft, text).and_then(|()| std::fs::rename(draft, self.path().join(name))).expect("a file");
    }
}

pub struct Cluster {
    pub caches: Vec<Server>,
    pub map: MapDirectory,
    binary: &'static str,
    flags: String,
}

impl Cluster {
    /// Returns once every slot is served.
    #[track_caller]
    pub fn start(binary: &'static str, caches: usize, flags: &str) -> Self {
        let mut cluster = Self { caches: Vec::new(), map: MapDirectory::new(caches), binary, flags: flags.into() };
        (0..caches).for_each(|_| cluster.add());
        cluster.settle();
        cluster
    }

    /// Starts the next cache, whether or not the map wants it.
    #[track_caller]
    pub fn add(&mut self) {
        let (map, cache) = (self.map.path().display(), self.caches.len());
        let flags = format!("--cluster-enabled yes --cluster-map {map} --cluster-cache {cache} {}", self.flags);
        self.caches.push(Server::start(self.binary, flags.split_whitespace()));
    }

    /// Asks for that many, and starts those that are missing.
    #[track_caller]
    pub fn resize(&mut self, caches: usize) {
        self.map.write("caches", &caches.to_string());
        (self.caches.len()..caches).for_each(|_| self.add());
    }

    /// A connection to one cache, logged in if the flags give a password.
    pub fn direct(&self, cache: usize) -> Client {
        log_in(self.caches[cache].client(), self.password())
    }

    fn password(&self) -> Option<&str> {
        self.flags.split_whitespace().skip_while(|word| *word != "--requirepass").nth(1)
    }

    /// A numeric field of CLUSTER INFO.
    #[track_caller]
    pub fn figure(&self, cache: usize, name: &str) -> usize {
        let field = self.direct(cache).run("CLUSTER INFO").field(&format!("cluster_{name}"));
        field.and_then(|text| text.parse().ok()).unwrap_or_else(|| panic!("CLUSTER INFO has no {name}"))
    }

    /// Waits until the caches that the map asks for have all slots, agree on them, and hold no keys of others.
    #[track_caller]
    pub fn settle(&self) {
        let wanted = std::fs::read_to_string(self.map.path().join("caches")).expect("a file");
        let caches = 0..wanted.parse().expect("a number");
        wait_until("the cluster has settled", || {
            let slots: Vec<_> = caches.clone().map(|cache| self.figure(cache, "my_slots")).collect();
            let is_calm = |cache| {
                let [mut client, mut first] = [cache, 0].map(|cache| self.direct(cache));
                // A transaction sees both counts at one instant.
                let replies = client.pipeline(["MULTI", "INFO keyspace", "DBSIZE", "EXEC"].map(|it| it.split(' ')));
                let Some([info, own]) = replies[3].as_items() else { return false };
                self.figure(cache, "slots_to_move") == 0
                    && client.run("CLUSTER SLOTS") == first.run("CLUSTER SLOTS")
                    && info.field("db0").is_none_or(|stored| stored.starts_with(&format!("keys={},", own.integer())))
            };
            slots.iter().sum::<usize>() == 16_384 && !slots.contains(&0) && caches.clone().all(is_calm)
        });
    }

    pub fn client(&self) -> ClusterClient {
        ClusterClient { password: self.password().map(String::from), ..ClusterClient::new(self.caches[0].address()) }
    }
}

fn log_in(mut client: Client, password: Option<&str>) -> Client {
    password.into_iter().for_each(|password| assert_eq!(client.call(["AUTH", password]), Value::ok()));
    client
}

/// It remembers where each command's first argument has led it.
pub struct ClusterClient {
    first: SocketAddr,
    password: Option<String>,
    links: HashMap<SocketAddr, Client>,
    owners: HashMap<Vec<u8>, SocketAddr>,
}

/// Where a MOVED points.
pub fn redirection(reply: &Value) -> Option<SocketAddr> {
    let text = reply.is_error().then(|| reply.text())?;
    text.strip_prefix("MOVED ")?.split(' ').nth(1)?.parse().ok()
}

impl ClusterClient {
    pub fn new(first: SocketAddr) -> Self {
        Self { first, password: None, links: HashMap::new(), owners: HashMap::new() }
    }

    pub fn owner(&self, key: &[u8]) -> SocketAddr {
        self.owners.get(key).copied().unwrap_or(self.first)
    }

    /// Each command is followed through five redirections at most, which is what real clients allow.
    #[track_caller]
    pub fn pipeline(&mut self, commands: impl IntoIterator<Item: IntoIterator<Item: AsRef<[u8]>>>) -> Vec<Value> {
        let commands: Vec<Vec<Vec<u8>>> =
            commands.into_iter().map(|words| words.into_iter().map(|word| word.as_ref().to_vec()).collect()).collect();
        let (mut replies, mut left) = (vec![Value::Nil; commands.len()], Vec::from_iter(0..commands.len()));
        for _ in 0..=5 {
            let mut by_owner = HashMap::<_, Vec<usize>>::new();
            left.drain(..).for_each(|index| by_owner.entry(self.owner(&commands[index][1])).or_default().push(index));
            for (owner, indexes) in by_owner {
                let connect = || log_in(Client::connect(owner).expect("a node"), self.password.as_deref());
                let answers =
                    self.links.entry(owner).or_insert_with(connect).pipeline(indexes.iter().map(|&it| &commands[it]));
                for (index, reply) in indexes.into_iter().zip(answers) {
                    if let Some(next) = redirection(&reply) {
                        self.owners.insert(commands[index][1].clone(), next);
                        left.push(index);
                    }
                    replies[index] = reply;
                }
            }
        }
        replies
    }

    #[track_caller]
    pub fn run(&mut self, line: &str) -> Value {
        self.pipeline([resp::words::split(line.as_bytes()).expect("a command line")]).remove(0)
    }

    #[track_caller]
    pub fn check(&mut self, line: &str, expected: &str) {
        assert_eq!(self.run(line), expected.parse().expect("an expected reply"), "the reply to {line}");
    }
}
