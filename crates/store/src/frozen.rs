//! Large values as a snapshot holds them, and the accounts of what they keep alive.
//!
//! A frozen value shares all its memory with the live one, and so costs nothing at first. A write then copies the few
//! blocks that it changes, and a removal leaves the whole. Either is *kept* memory, which the store that froze the value
//! counts until the frozen version is dropped, on whatever thread, and wherever the live one has moved by then.

use std::any::Any;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;

use crate::shared::take_left_behind;
use crate::{Db, Deadline, Entry, History, Kind, Object, Saved, Value};

/// The two ways in which old values wait for the disk.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OldValues {
    /// Small ones, already encoded.
    Encoded,
    /// What is kept of large ones.
    Frozen,
}

/// Keeps the writes of all shards in step with whoever writes the snapshot out.
pub trait Pacer: Send + Sync {
    /// Frozen values keep that many bytes more, or fewer.
    fn count_kept(&self, change: isize);

    /// Whether so many of these wait that writes should add none for now.
    fn is_behind(&self, with: OldValues) -> bool;

    /// Whether a write that cannot be put off must wait before it leaves `bytes` more to be kept.
    fn is_overrun(&self, bytes: usize) -> bool;

    /// Returns once `condition` is false, or the snapshot has been given up.
    fn wait_while(&self, condition: &dyn Fn() -> bool);
}

/// What a live value and its frozen version know of each other.
struct Account {
    /// The size of the frozen version.
    whole: usize,
    /// `None` once it has been dropped.
    kept: Mutex<Option<usize>>,
    store_total: Arc<AtomicUsize>,
    pacer: Arc<dyn Pacer>,
}

impl Account {
    /// Returns what was kept before.
    fn update(&self, change: impl FnOnce(usize) -> Option<usize>) -> Option<usize> {
        let mut kept = self.kept.lock();
        let before = (*kept)?;
        *kept = change(before);
        let difference = kept.unwrap_or(0).wrapping_sub(before);
        self.store_total.fetch_add(difference, Relaxed);
        self.pacer.count_kept(difference as isize);
        Some(before)
    }
}

/// A key with a large value, as it was when the snapshot began. Any thread may read and drop it.
pub struct Frozen {
    db: Db,
    key: Box<[u8]>,
    kind: Kind,
    deadline: Deadline,
    field_deadline: Deadline,
    history: History,
    object: Box<dyn Object>,
    /// Dropped after the object, so that its memory is free by the time that it leaves the accounts.
    account: Closing,
}

struct Closing(Arc<Account>);

impl Drop for Closing {
    fn drop(&mut self) {
        self.0.update(|_| None);
    }
}

impl Frozen {
    pub fn saved(&self) -> Saved<'_> {
        let Self { db, kind, deadline, field_deadline, history, .. } = *self;
        let value = Value::Object(&*self.object);
        Saved { db, entry: Entry { key: &self.key, kind, value, deadline, field_deadline }, history }
    }

    /// The memory that it refers to, shared or not.
    pub fn size(&self) -> usize {
        self.account.0.whole
    }
}

/// A live value's end of the account. Dropping it leaves the whole value to the frozen version.
pub(crate) struct Link(Arc<Account>);

impl Link {
    /// `object` is the frozen version of the value in `saved`.
    pub fn open(
        saved: &Saved,
        object: Box<dyn Object>,
        store_total: Arc<AtomicUsize>,
        pacer: Arc<dyn Pacer>,
    ) -> (Self, Frozen) {
        let Saved { db, entry: Entry { key, kind, deadline, field_deadline, .. }, history } = *saved;
        let account = Arc::new(Account { whole: object.heap_bytes(), kept: Mutex::new(Some(0)), store_total, pacer });
        let (link, account) = (Self(account.clone()), Closing(account));
        (link, Frozen { db, key: key.into(), kind, deadline, field_deadline, history, object, account })
    }

    /// Whether the frozen version still exists.
    pub fn is_open(&self) -> bool {
        self.0.kept.lock().is_some()
    }

    pub fn is_behind(&self) -> bool {
        self.is_open() && self.0.pacer.is_behind(OldValues::Frozen)
    }

    /// Counts what this thread's changes have left behind.
    pub fn charge(&self) {
        let left = take_left_behind();
        if left > 0 {
            self.0.update(|kept| Some(kept.saturating_add(left)));
        }
    }

    /// Waits until a change may leave `bytes` behind.
    pub fn make_way(&self, bytes: usize) {
        let must_wait = || self.0.pacer.is_overrun(bytes) && self.is_open();
        if must_wait() {
            self.0.pacer.wait_while(&must_wait);
        }
    }

    /// The live value is about to be freed. Returns how much of it is shared, and from now on counted as kept.
    pub fn leave(&self) -> usize {
        self.0.update(|kept| Some(kept.max(self.0.whole))).map_or(0, |kept| self.0.whole.saturating_sub(kept))
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        self.leave();
    }
}

/// A value on its way to another key, with its link. The store that takes it in unpacks it.
pub(crate) struct Moving {
    pub object: Box<dyn Object>,
    pub link: Link,
}

impl Moving {
    #[inline]
    pub fn unpack(object: Box<dyn Object>) -> (Box<dyn Object>, Option<Link>) {
        if !(&*object as &dyn Any).is::<Self>() {
            return (object, None);
        }
        let Self { object, link } = *(object as Box<dyn Any>).downcast().expect("its type was checked");
        (object, Some(link))
    }
}

impl Object for Moving {
    fn heap_bytes(&self) -> usize {
        self.object.heap_bytes()
    }

    fn encoding(&self) -> &'static str {
        self.object.encoding()
    }

    fn is_empty(&self) -> bool {
        self.object.is_empty()
    }

    fn duplicate(&self) -> Box<dyn Object> {
        self.object.duplicate()
    }

    fn freeze(&mut self) -> Box<dyn Object> {
        self.object.freeze()
    }

    fn free_some(&mut self) -> bool {
        self.object.free_some()
    }

    fn defragment(&mut self, _cursor: usize) -> Option<usize> {
        None
    }
}
