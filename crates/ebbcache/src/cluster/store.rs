//! Where the map is kept: in a ConfigMap, or for the servers of one machine in a directory with the same files.

use std::fs::{self, File};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use cluster::{Goal, GoalError, Map, Reply, Request, Stored};
use kubernetes::{Api, ClusterMap, Kind};

const CACHES: &str = "caches";
const SLOTS: &str = "slots";
const MAP: &str = "map";
const FILES: [&str; 3] = [CACHES, SLOTS, MAP];
const BETWEEN_LOOKS: Duration = Duration::from_millis(10);
const BETWEEN_WATCHES: Duration = Duration::from_millis(500);

#[derive(Clone)]
pub enum Store {
    ConfigMap(ClusterMap),
    Directory(PathBuf),
}

/// With what the operator should hear of it.
pub type Outcome = (Reply, Option<String>);

/// What the store holds, as it is written there.
pub struct Texts {
    version: String,
    pub caches: String,
    pub slots: String,
    map: String,
}

impl Texts {
    pub fn goal(&self) -> Result<Goal, GoalError> {
        Goal::parse(&self.caches, &self.slots)
    }

    /// One that has been damaged is written again by whoever knows it.
    pub fn map(&self) -> Map {
        serde_json::from_str(&self.map).ok().filter(Map::is_sound).unwrap_or_default()
    }
}

impl Store {
    /// `place` is the setting `cluster-map`.
    pub fn is_directory(place: &str) -> bool {
        Path::new(place).is_absolute()
    }

    pub fn open(place: &str) -> Result<Self> {
        if Self::is_directory(place) {
            ensure!(Path::new(place).join(CACHES).is_file(), "{place} has no file `caches` that holds their number");
            return Ok(Self::Directory(place.into()));
        }
        Ok(Self::ConfigMap(ClusterMap { api: Api::in_cluster()?, name: place.into() }))
    }

    pub async fn serve(&self, request: Request) -> Outcome {
        let outcome = match request {
            Request::Read => self.read().await.context("cannot read the cluster's map"),
            Request::Write { version, map } => {
                let text = serde_json::to_string(&*map).expect("a map is plain data");
                let written = self.write(&version, &text).await.context("cannot write the cluster's map");
                written.map(|version| (version.map_or(Reply::Conflict, Reply::Written), None))
            }
        };
        outcome.unwrap_or_else(|error| (Reply::Failed, Some(format!("{error:#}"))))
    }

    async fn texts(&self) -> Result<Texts> {
        let (version, [caches, slots, map]) = match self {
            Self::ConfigMap(config_map) => config_map.read(FILES).await?,
            Self::Directory(path) => read_files(path)?,
        };
        Ok(Texts { version, caches, slots, map })
    }

    /// `None` if there is no such ConfigMap.
    pub async fn find_texts(&self) -> Result<Option<Texts>> {
        match self.texts().await {
            Err(error) if matches!(error.downcast_ref(), Some(kubernetes::Error::Missing(_))) => Ok(None),
            outcome => outcome.map(Some),
        }
    }

    async fn read(&self) -> Result<Outcome> {
        let texts = self.texts().await?;
        let (goal, map) = (texts.goal(), texts.map().into());
        let complaint = goal.as_ref().err().map(|error| format!("no slot will move: {error}"));
        Ok((Reply::Read(Stored { version: texts.version, goal: goal.ok(), map }), complaint))
    }

    pub async fn set_goal(&self, caches: &str, slots: &str) -> Result<()> {
        let texts = [(CACHES, caches), (SLOTS, slots)];
        match self {
            Self::ConfigMap(config_map) => Ok(config_map.preempt(&texts).await?),
            Self::Directory(path) => Ok(texts.iter().try_for_each(|(name, text)| replace_file(path, name, text))?),
        }
    }

    /// `None` if it is at another version.
    async fn write(&self, version: &str, text: &str) -> Result<Option<String>> {
        match self {
            Self::ConfigMap(config_map) => match config_map.write(version, MAP, text).await {
                Err(kubernetes::Error::Conflict) => Ok(None),
                outcome => Ok(Some(outcome?)),
            },
            Self::Directory(path) => Ok(write_file(path, version, text)?),
        }
    }

    /// Announces the versions that it sees. It may miss some.
    pub async fn watch(self, announce: impl Fn(String)) {
        let mut last = None;
        loop {
            match &self {
                Self::ConfigMap(ClusterMap { api, name }) => {
                    let start = tokio::time::Instant::now();
                    let failure = api.watch(Kind::ConfigMap, name, &announce).await.err().map(|it| it.to_string());
                    if let Some(failure) = failure.as_ref().filter(|_| failure != last) {
                        log::warn!("Cluster: cannot watch the map, so it is read twice a second: {failure}");
                    }
                    last = failure;
                    announce(String::new());
                    tokio::time::sleep_until(start + BETWEEN_WATCHES).await;
                }
                Self::Directory(path) => {
                    let version = read_files(path).ok().map(|(version, _)| version);
                    if std::mem::replace(&mut last, version.clone()) != version {
                        announce(version.unwrap_or_default());
                    }
                    tokio::time::sleep(BETWEEN_LOOKS).await;
                }
            }
        }
    }
}

fn version_of(texts: &[String; 3]) -> String {
    BuildHasherDefault::<DefaultHasher>::new().hash_one(texts).to_string()
}

fn read_files(directory: &Path) -> io::Result<(String, [String; 3])> {
    let [caches, slots, map] = FILES.map(|name| match fs::read_to_string(directory.join(name)) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(String::new()),
        text => text,
    });
    let texts = [caches?, slots?, map?];
    Ok((version_of(&texts), texts))
}

fn write_file(directory: &Path, version: &str, text: &str) -> io::Result<Option<String>> {
    let lock = File::open(directory)?;
    lock.lock()?;
    let (current, [caches, slots, _]) = read_files(directory)?;
    if current != version {
        return Ok(None);
    }
    replace_file(directory, MAP, text)?;
    Ok(Some(version_of(&[caches, slots, text.into()])))
}

fn replace_file(directory: &Path, name: &str, text: &str) -> io::Result<()> {
    let draft = directory.join(name).with_extension("new");
    fs::write(&draft, text).and_then(|()| fs::rename(draft, directory.join(name)))
}
