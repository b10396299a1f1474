//! `locale-collate`: the C library's order of texts, in which Redis sorts with ALPHA.

#![allow(unsafe_code)]

use std::ffi::{CString, c_char};
use std::sync::Arc;

use anyhow::{Result, bail};
use engine::Collation;
use settings::Settings;

/// `None` for the order of bytes.
pub fn collation(settings: &Settings) -> Result<Option<Arc<dyn Collation>>> {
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

struct Locale(libc::locale_t);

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
