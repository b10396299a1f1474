//! The server's libraries.

use std::collections::BTreeMap;
use std::ops::Deref;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU64, AtomicUsize};

use ahash::{AHashMap, AHashSet};
use parking_lot::RwLock;
use resp::Reply;

use super::library::{Common, Function, Library};
use crate::cache::new_id;
use crate::sandbox::{Invocation, Loading, Outcome};
use crate::source::{self, Judge};
use crate::{Error, Host};

/// What becomes of the libraries that are there when others are added.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Policy {
    /// They stay, and no new one may have the name of one.
    Append,
    /// They stay, unless a new one has their name.
    Replace,
    Flush,
}

#[derive(Clone, Copy, Default)]
pub struct CatalogStatistics {
    pub libraries: usize,
    pub functions: usize,
    pub bytes: usize,
    pub interpreter_bytes: usize,
}

pub struct Catalog {
    contents: RwLock<Contents>,
    /// It is new with every change, and no other catalog ever has it.
    version: AtomicU64,
    /// A copy of the contents' size, which calls read without the lock.
    bytes: AtomicUsize,
    common: Arc<Common>,
}

#[derive(Default)]
struct Contents {
    libraries: BTreeMap<String, Arc<Library>>,
    /// By name in lower case: the library, and the function's number in it.
    functions: AHashMap<Vec<u8>, (Arc<Library>, usize)>,
    bytes: usize,
}

fn key(function: &Function) -> Vec<u8> {
    function.name.to_ascii_lowercase().into()
}

impl Catalog {
    pub fn new(judge: Judge, threads: usize) -> Self {
        let (json, interpreter_bytes, surveying, contents, bytes) = Default::default();
        Self {
            contents,
            bytes,
            version: new_id().into(),
            common: Arc::new(Common { judge, threads, json, interpreter_bytes, surveying }),
        }
    }

    /// Runs a library's own code, to learn its functions. It is in no catalog yet.
    pub fn prepare(&self, source: &[u8], policy: Policy, loading: &mut Loading) -> Result<Library, Error> {
        let (name, _) = source::split_library_shebang(source)?;
        if policy == Policy::Append && self.contents.read().libraries.contains_key(&name) {
            return Err(Error::LibraryExists(name));
        }
        Library::new(source, self.common.clone(), loading)
    }

    /// Adds all of them or none.
    pub fn add(&self, libraries: Vec<Library>, policy: Policy) -> Result<(), Error> {
        let mut contents = self.contents.write();
        contents.check(&libraries, policy)?;
        if policy == Policy::Flush {
            std::mem::take(&mut *contents).libraries.values().for_each(|library| library.close_idle_interpreters());
            self.common.json.reset();
        }
        for library in &libraries {
            contents.remove(&library.name);
        }
        libraries.into_iter().for_each(|library| contents.insert(Arc::new(library)));
        self.note_change(&contents);
        Ok(())
    }

    /// Returns whether it was there.
    pub fn remove(&self, name: &[u8]) -> bool {
        let mut contents = self.contents.write();
        let was_there = str::from_utf8(name).is_ok_and(|name| contents.remove(name));
        self.note_change(&contents);
        was_there
    }

    fn note_change(&self, contents: &Contents) {
        self.bytes.store(contents.bytes, Relaxed);
        self.version.store(new_id(), Release);
    }

    /// What the libraries and their interpreters hold between calls.
    #[inline]
    pub fn used_memory(&self) -> usize {
        self.bytes.load(Relaxed) + self.common.interpreter_bytes.load(Relaxed)
    }

    /// Closes the interpreters that hold nothing that the next call could not build again.
    pub fn shrink(&self) {
        let contents = self.contents.read();
        contents.libraries.values().filter(|it| !it.keeps_state).for_each(|it| it.close_idle_interpreters());
    }

    /// In the order of their names.
    pub fn libraries(&self) -> Vec<Arc<Library>> {
        self.contents.read().libraries.values().cloned().collect()
    }

    pub fn statistics(&self) -> CatalogStatistics {
        let contents = self.contents.read();
        CatalogStatistics {
            libraries: contents.libraries.len(),
            functions: contents.functions.len(),
            bytes: contents.bytes,
            interpreter_bytes: self.common.interpreter_bytes.load(Relaxed),
        }
    }
}

impl Contents {
    fn check(&self, libraries: &[Library], policy: Policy) -> Result<(), Error> {
        let (mut names, mut keys) = (AHashSet::new(), AHashSet::new());
        for Library { name, .. } in libraries {
            if !names.insert(name) {
                return Err(Error::LibraryExists(name.clone()));
            } else if policy == Policy::Append && self.libraries.contains_key(name) {
                return Err(Error::RestoredLibraryExists(name.clone()));
            }
        }
        let stays = |(library, _): &(Arc<Library>, usize)| policy != Policy::Flush && !names.contains(&library.name);
        for library in libraries {
            // As in Redis, names that differ only in case may share a library. One of them is then the one called.
            let is_taken = |key: Vec<u8>| keys.contains(&key) || self.functions.get(&key).is_some_and(stays);
            if let Some(function) = library.functions.iter().find(|function| is_taken(key(function))) {
                return Err(Error::FunctionExists(function.name.clone()));
            }
            keys.extend(library.functions.iter().map(key));
        }
        Ok(())
    }

    fn insert(&mut self, library: Arc<Library>) {
        for (index, function) in library.functions.iter().enumerate() {
            self.functions.entry(key(function)).or_insert_with(|| (library.clone(), index));
        }
        self.bytes += library.size();
        self.libraries.insert(library.name.clone(), library);
    }

    fn remove(&mut self, name: &str) -> bool {
        let Some(library) = self.libraries.remove(name) else { return false };
        for function in &library.functions {
            self.functions.remove(&key(function));
        }
        self.bytes -= library.size();
        library.close_idle_interpreters();
        true
    }
}

/// A function, behind a reference count that is this thread's own.
#[derive(Clone)]
pub struct FunctionHandle(Rc<(Arc<Library>, usize)>);

impl Deref for FunctionHandle {
    type Target = Function;

    fn deref(&self) -> &Function {
        &self.0.0.functions[self.0.1]
    }
}

impl FunctionHandle {
    pub fn library(&self) -> &Library {
        &self.0.0
    }

    /// Runs the function and writes its one reply. `thread` is the caller's own number among the catalog's threads.
    pub fn call<'a>(
        &self,
        thread: usize,
        invocation: Invocation<impl ExactSizeIterator<Item = &'a [u8]>>,
        host: &mut dyn Host,
        reply: &mut Reply,
    ) -> Outcome {
        let (library, index) = &*self.0;
        library.call(*index, thread, invocation, host, reply).unwrap_or_else(|error| {
            reply.error(error.to_string());
            Outcome::Failed
        })
    }
}

/// One thread's way to functions without a lock or a shared reference count.
#[derive(Default)]
pub struct RecentFunctions {
    version: u64,
    by_name: AHashMap<Box<[u8]>, FunctionHandle>,
}

impl RecentFunctions {
    /// A name can be spelled in many ways.
    const MOST: usize = 4096;

    pub fn find(&mut self, catalog: &Catalog, name: &[u8]) -> Option<FunctionHandle> {
        let version = catalog.version.load(Acquire);
        if self.version != version || self.by_name.len() > Self::MOST {
            *self = Self { version, ..Self::default() };
        }
        self.by_name.get(name).cloned().or_else(|| {
            let function = catalog.contents.read().functions.get(&name.to_ascii_lowercase())?.clone();
            Some(self.by_name.entry(name.into()).or_insert(FunctionHandle(Rc::new(function))).clone())
        })
    }
}
