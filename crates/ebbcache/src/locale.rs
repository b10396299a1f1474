//! `locale-collate`: the C library's order of texts, in which Redis sorts with ALPHA and scripts compare strings.

#![allow(unsafe_code)]

use std::cell::Cell;
use std::ffi::{CString, c_char};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};

use anyhow::{Result, bail};
use engine::Collation;
use parking_lot::Mutex;
use settings::Settings;

thread_local! {
    static ADOPTED_VERSION: Cell<u64> = const { Cell::new(0) };
    static ADOPTED: Cell<Option<Adoption>> = const { Cell::new(None) };
}

/// The locale in force. `None` stands for the order of bytes.
#[derive(Default)]
pub struct CurrentLocale {
    locale: Mutex<Option<Arc<Locale>>>,
    version: AtomicU64,
}

impl CurrentLocale {
    pub fn new(settings: &Settings) -> Result<Self> {
        let current = Self::default();
        current.set(choose(settings)?);
        Ok(current)
    }

    pub fn set(&self, locale: Option<Arc<Locale>>) {
        *self.locale.lock() = locale;
        self.version.fetch_add(1, Release);
    }

    pub fn get(&self) -> Option<Arc<Locale>> {
        self.locale.lock().clone()
    }

    pub fn adopt_on_this_thread(&self) {
        let version = self.version.load(Acquire);
        if ADOPTED_VERSION.replace(version) != version {
            // The old one must end before the new one begins.
            ADOPTED.take();
            ADOPTED.set(self.get().map(Adoption::new));
        }
    }
}

/// While it lives, its thread's calls of the C library follow a locale.
struct Adoption {
    _locale: Arc<Locale>,
    previous: libc::locale_t,
}

impl Adoption {
    fn new(locale: Arc<Locale>) -> Self {
        // SAFETY: the locale is kept alive for as long as the thread uses it.
        Self { previous: unsafe { libc::uselocale(locale.0) }, _locale: locale }
    }
}

impl Drop for Adoption {
    fn drop(&mut self) {
        // SAFETY: a thread has one adoption at a time, so this is the global locale.
        unsafe { libc::uselocale(self.previous) };
    }
}

/// `None` for the order of bytes.
pub fn choose(settings: &Settings) -> Result<Option<Arc<Locale>>> {
    let inherited =
        || ["LC_ALL", "LC_COLLATE", "LANG"].into_iter().flat_map(std::env::var).find(|name| !name.is_empty());
    let name = settings.locale_collate.clone().or_else(inherited).unwrap_or("C".into());
    if matches!(name.split('.').next(), Some("C" | "POSIX")) {
        return Ok(None);
    }
    match Locale::open(&name) {
        Some(locale) => Ok(Some(Arc::new(locale))),
        None if settings.locale_collate.is_some() => {
            bail!("locale-collate: there is no locale {name:?} on this machine")
        }
        // A login often brings along a locale that the machine lacks.
        None => Ok(None),
    }
}

pub struct Locale(libc::locale_t);

unsafe extern "C" {
    fn strxfrm_l(key: *mut c_char, text: *const c_char, room: usize, locale: libc::locale_t) -> usize;
}

// SAFETY: a locale object never changes, and belongs to no thread.
unsafe impl Send for Locale {}
// SAFETY: the same.
unsafe impl Sync for Locale {}

impl Locale {
    fn open(name: &str) -> Option<Self> {
        let name = CString::new(name).ok()?;
        // SAFETY: `name` ends with a NUL, and a null base asks for a new object.
        let locale = unsafe { libc::newlocale(libc::LC_COLLATE_MASK, name.as_ptr(), std::ptr::null_mut()) };
        (!locale.is_null()).then(|| Self(locale))
    }
}

impl Collation for Locale {
    fn sort_key(&self, text: &[u8]) -> Vec<u8> {
        // As in Redis, the text ends at its first NUL.
        let (text, mut key) = ([text, b"\0"].concat(), Vec::<u8>::new());
        loop {
            // SAFETY: `text` ends with a NUL, at most `key.len()` bytes are written, and the locale is live.
            let len = unsafe { strxfrm_l(key.as_mut_ptr().cast(), text.as_ptr().cast(), key.len(), self.0) };
            if len < key.len() {
                key.truncate(len);
                return key;
            }
            key = vec![0; len + 1];
        }
    }
}

impl Drop for Locale {
    fn drop(&mut self) {
        // SAFETY: it came from `newlocale`, and nothing else holds it.
        unsafe { libc::freelocale(self.0) }
    }
}
