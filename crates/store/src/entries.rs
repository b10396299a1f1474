//! Creates, reads, reshapes and frees entries, with whatever they keep on the heap.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use bytemuck::Zeroable;
use slab::Slab;

use crate::arena::{Arena, Handle};
use crate::eras::Eras;
use crate::frozen::{Link, Moving};
use crate::layout::{Header, INDEX_LEN, Shape, Stamp};
use crate::{Deadline, KeyHash, KeyHasher, Kind, MAX_PACKED, Object, Payload, Record, Value, allocation_size};

const MAX_INLINE_KEY: usize = 1024;

/// A view of what is stored under a key.
#[derive(Clone, Copy)]
pub struct Entry<'a> {
    pub key: &'a [u8],
    pub kind: Kind,
    pub value: Value<'a>,
    pub deadline: Deadline,
    /// No part of the value, such as a hash field, expires before this.
    pub field_deadline: Deadline,
}

impl Entry<'_> {
    pub fn duplicate(&self) -> Record<'static> {
        let Self { kind, deadline, field_deadline, .. } = *self;
        Record { kind, payload: self.value.duplicate(), deadline, field_deadline }
    }
}

/// An object, and the size at which it was last counted.
pub(crate) struct Counted {
    pub object: Box<dyn Object>,
    bytes: usize,
    /// The entry that holds its index.
    owner: Handle,
    /// To its frozen version, which may have been dropped since.
    pub link: Option<Link>,
}

pub(crate) struct Entries {
    pub arena: Arena,
    pub hasher: KeyHasher,
    pub eras: Eras,
    pub objects: Slab<Counted>,
    long_keys: Slab<Box<[u8]>>,
    /// Objects that belong to no key any more and are freed a slice at a time.
    dying: Vec<Counted>,
    /// Objects that belong to no key any more, but are still being sent.
    pub lent: VecDeque<Counted>,
    heap_bytes: usize,
    /// The parity of new entries, and of all that no snapshot needs.
    pub parity: u8,
    /// The bytes that only frozen values hold.
    pub kept: Arc<AtomicUsize>,
}

fn index_in(bytes: &[u8]) -> usize {
    u32::from_le_bytes(bytes.try_into().expect("an index is four bytes")) as usize
}

/// Keys are mostly short, and for those a call to `memcmp` costs more than the comparison.
#[inline(always)]
pub(crate) fn are_equal(a: &[u8], b: &[u8]) -> bool {
    fn ends<const N: usize>(bytes: &[u8]) -> Option<(&[u8; N], &[u8; N])> {
        bytes.first_chunk().zip(bytes.last_chunk())
    }
    match a.len() {
        len if len != b.len() => false,
        16..=32 => ends::<16>(a) == ends(b),
        8..16 => ends::<8>(a) == ends(b),
        4..8 => ends::<4>(a) == ends(b),
        _ => a == b,
    }
}

fn index_bytes(index: usize) -> [u8; INDEX_LEN] {
    (index as u32).to_le_bytes()
}

impl Entries {
    pub fn new(hasher: KeyHasher) -> Self {
        let (objects, long_keys) = (Slab::new(), Slab::new());
        Self {
            arena: Arena::default(),
            hasher,
            eras: Eras::default(),
            objects,
            long_keys,
            dying: Vec::new(),
            lent: VecDeque::new(),
            heap_bytes: 0,
            parity: 0,
            kept: Arc::default(),
        }
    }

    #[inline(always)]
    pub fn header(&self, handle: Handle) -> Header {
        Header::read(self.arena.get(handle), &self.eras).0
    }

    #[inline(always)]
    pub fn get(&self, handle: Handle) -> Entry<'_> {
        let bytes = self.arena.get(handle);
        let (header, len) = Header::read(bytes, &self.eras);
        let (key, value) = header.ranges(len);
        let (key, value) = (&bytes[key], &bytes[value]);
        Entry {
            key: if header.key_is_outside { &self.long_keys[index_in(key)] } else { key },
            kind: header.kind,
            value: self.resolve(value, header.value_is_object),
            deadline: header.deadline,
            field_deadline: header.field_deadline,
        }
    }

    #[inline(always)]
    pub fn key(&self, handle: Handle) -> &[u8] {
        let bytes = self.arena.get(handle);
        let (header, len) = Header::read(bytes, &self.eras);
        let key = &bytes[header.ranges(len).0];
        if header.key_is_outside { &self.long_keys[index_in(key)] } else { key }
    }

    /// The entry's shape and when it is due, if it has this key.
    #[inline(always)]
    pub fn if_named(&self, handle: Handle, key: &[u8]) -> Option<(Shape, Deadline)> {
        let bytes = self.arena.get(handle);
        let (header, len) = Header::read(bytes, &self.eras);
        let own = &bytes[header.ranges(len).0];
        let own = if header.key_is_outside { &self.long_keys[index_in(own)] } else { own };
        are_equal(own, key).then_some((Shape::new(header, len), header.due()))
    }

    #[inline]
    pub fn hash(&self, handle: Handle) -> KeyHash {
        self.hasher.hash(self.key(handle))
    }

    /// Yields `handles` while loading the entries a few steps ahead.
    pub fn prefetched(&self, handles: &[Handle]) -> impl Iterator<Item = Handle> {
        const AHEAD: usize = 16;
        handles.iter().take(AHEAD).for_each(|&handle| self.arena.prefetch(handle));
        handles.iter().enumerate().map(move |(index, &handle)| {
            if let Some(&later) = handles.get(index + AHEAD) {
                self.arena.prefetch(later);
            }
            handle
        })
    }

    #[inline(always)]
    pub fn shape(&self, handle: Handle) -> Shape {
        let (header, len) = Header::read(self.arena.get(handle), &self.eras);
        Shape::new(header, len)
    }

    #[inline(always)]
    pub fn value(&self, handle: Handle, shape: Shape) -> Value<'_> {
        self.resolve(&self.arena.get(handle)[shape.value()], shape.value_is_object)
    }

    #[inline(always)]
    fn resolve<'a>(&'a self, stored: &'a [u8], is_object: bool) -> Value<'a> {
        if is_object { Value::Object(&*self.objects[index_in(stored)].object) } else { Value::Packed(stored) }
    }

    #[inline]
    pub fn object_index(&self, handle: Handle) -> Option<usize> {
        self.object_index_with(handle, self.shape(handle))
    }

    #[inline(always)]
    pub fn object_index_with(&self, handle: Handle, shape: Shape) -> Option<usize> {
        shape.value_is_object.then(|| index_in(&self.arena.get(handle)[shape.value()]))
    }

    /// Must follow whenever an entry gets an object, or moves with one.
    pub fn note_owner(&mut self, handle: Handle) {
        if let Some(index) = self.object_index(handle) {
            self.objects[index].owner = handle;
        }
    }

    /// Closes the gaps in the list of objects, once most of it is gaps. Returns whether it has.
    pub fn shrink_object_list(&mut self) -> bool {
        const SHORTEST_TO_SHRINK: usize = 1024;
        let is_sparse = self.objects.capacity() > SHORTEST_TO_SHRINK.max(4 * self.objects.len());
        if is_sparse {
            self.objects.compact(|counted, _, index| {
                let entry = self.arena.get_mut(counted.owner);
                let (header, len) = Header::read(entry, &self.eras);
                entry[header.ranges(len).1].copy_from_slice(&index_bytes(index));
                true
            });
        }
        is_sparse
    }

    /// Moves the first long key from `index` on to a new allocation. Returns its index.
    pub fn move_long_key(&mut self, index: usize) -> Option<usize> {
        let found = (index..self.long_keys.capacity()).find(|&index| self.long_keys.contains(index))?;
        self.long_keys[found] = self.long_keys[found].clone();
        Some(found)
    }

    pub fn link(&self, handle: Handle) -> Option<&Link> {
        self.objects[self.object_index(handle)?].link.as_ref()
    }

    /// Waits for the disk if the value would only go on to a snapshot that keeps too much already.
    #[inline(always)]
    pub fn make_way_for_removal(&self, handle: Handle) {
        if self.kept.load(Relaxed) > 0
            && let Some(link) = self.link(handle)
        {
            link.make_way(0);
        }
    }

    #[inline]
    pub fn create(&mut self, key: &[u8], record: Record, stamp: Stamp) -> Handle {
        let Record { kind, payload, deadline, field_deadline } = record;
        let key_is_outside = key.len() > MAX_INLINE_KEY;
        let key_index;
        let key = if key_is_outside {
            self.heap_bytes += allocation_size(key.len());
            key_index = index_bytes(self.long_keys.insert(key.into()));
            &key_index
        } else {
            key
        };
        self.with_stored(payload, |entries, value, value_is_object| {
            let (key_len, value_len) = (key.len(), value.len());
            let header = Header {
                kind,
                parity: entries.parity,
                stamp,
                deadline,
                field_deadline,
                is_halved: false,
                key_is_outside,
                value_is_object,
                key_len,
                value_len,
            }
            .enter(&mut entries.eras);
            let (key_range, value_range) = header.ranges(header.len());
            let handle = entries.arena.allocate(value_range.end);
            let bytes = entries.arena.get_mut(handle);
            header.write(bytes);
            bytes[key_range].copy_from_slice(key);
            bytes[value_range].copy_from_slice(value);
            if value_is_object {
                entries.note_owner(handle);
            }
            handle
        })
    }

    /// Replaces all but the key and the stamp of an entry whose header is `old`.
    #[inline(always)]
    pub fn overwrite(&mut self, handle: Handle, old: &Header, record: Record) -> Handle {
        let Record { kind, payload, deadline, field_deadline } = record;
        if old.value_is_object {
            self.make_way_for_removal(handle);
            self.retire(self.object_index(handle).expect("the header says so"));
        }
        self.with_stored(payload, |entries, value, value_is_object| {
            let header = Header { kind, deadline, field_deadline, value_is_object, value_len: value.len(), ..*old };
            let (handle, gap) = entries.reshape(handle, header, 0..old.value_len);
            gap.copy_from_slice(value);
            handle
        })
    }

    /// Calls `write` with the bytes that stand for `payload` in an entry, and whether it is an object.
    #[inline(always)]
    fn with_stored<T>(&mut self, payload: Payload, write: impl FnOnce(&mut Self, &[u8], bool) -> T) -> T {
        let (packed, index);
        let (value, is_object): (&[u8], _) = match payload {
            Payload::Packed(bytes) => {
                packed = bytes;
                (&packed, false)
            }
            Payload::Object(object) => {
                let (object, link) = Moving::unpack(object);
                let bytes = object.heap_bytes();
                self.heap_bytes += bytes;
                index = index_bytes(self.objects.insert(Counted { object, bytes, owner: Handle::zeroed(), link }));
                (&index, true)
            }
        };
        assert!(value.len() <= MAX_PACKED);
        write(self, value, is_object)
    }

    /// Gives the entry a new header, whose `value_len` is reached by resizing the `replaced` part of the value.
    /// Returns the entry, which may have moved, and that part, for the caller to fill.
    #[inline(always)]
    pub fn reshape(&mut self, handle: Handle, header: Header, replaced: Range<usize>) -> (Handle, &mut [u8]) {
        let bytes = self.arena.get(handle);
        let (old, old_len) = Header::read(bytes, &self.eras);
        old.leave(&mut self.eras);
        let header = header.enter(&mut self.eras);
        let (old_value, len) = (old.ranges(old_len).1, header.len());
        let value = header.ranges(len).1;
        let tail = old_value.start + replaced.end..old_value.end;
        let gap = value.start + replaced.start..value.end - tail.len();
        let mut target = handle;
        if len == old_len && Arena::suits(bytes.len(), value.end) {
            if !tail.is_empty() && tail.start != gap.end {
                self.arena.get_mut(handle).copy_within(tail, gap.end);
            }
        } else {
            target = self.arena.allocate(value.end);
            let (from, to) = self.arena.pair(handle, target);
            to[len..gap.start].copy_from_slice(&from[old_len..old_value.start + replaced.start]);
            to[gap.end..value.end].copy_from_slice(&from[tail]);
            self.arena.free(handle);
        }
        let bytes = self.arena.get_mut(target);
        header.write(bytes);
        (target, &mut bytes[gap])
    }

    #[inline]
    pub fn free(&mut self, handle: Handle) {
        if let Some(index) = self.object_index(handle) {
            self.retire(index);
        }
        self.free_slot(handle);
    }

    /// Frees the entry and returns what it held.
    pub fn take(&mut self, handle: Handle) -> Record<'static> {
        let record = match self.object_index(handle) {
            None => self.get(handle).duplicate(),
            Some(index) => {
                let Header { kind, deadline, field_deadline, .. } = self.header(handle);
                let Counted { mut object, bytes, link, .. } = self.remove_object(index);
                self.heap_bytes -= bytes;
                if let Some(link) = link.filter(Link::is_open) {
                    object = Box::new(Moving { object, link });
                }
                Record { kind, payload: Payload::Object(object), deadline, field_deadline }
            }
        };
        self.free_slot(handle);
        record
    }

    #[inline]
    fn free_slot(&mut self, handle: Handle) {
        let bytes = self.arena.get(handle);
        let (header, len) = Header::read(bytes, &self.eras);
        header.leave(&mut self.eras);
        if header.key_is_outside {
            let key = self.long_keys.remove(index_in(&bytes[header.ranges(len).0]));
            self.heap_bytes -= allocation_size(key.len());
            if self.long_keys.is_empty() {
                self.long_keys = Slab::new();
            }
        }
        self.arena.free(handle);
    }

    fn remove_object(&mut self, index: usize) -> Counted {
        let counted = self.objects.remove(index);
        if self.objects.is_empty() {
            self.objects = Slab::new();
        }
        counted
    }

    /// Frees an object at once if it is small, and otherwise its first slice.
    pub fn retire(&mut self, index: usize) {
        let mut counted = self.remove_object(index);
        let shared = counted.link.take().map_or(0, |link| link.leave().min(counted.bytes));
        if counted.object.is_lent() {
            self.free_returned(2);
            self.lent.push_back(counted);
        } else {
            self.heap_bytes -= shared;
            counted.bytes -= shared;
            self.dying.push(counted);
            self.free_some_dying();
        }
    }

    /// Looks at up to `count` of the lent objects in turn, and frees those that have been sent. Returns the bytes of
    /// those that have not.
    pub fn free_returned(&mut self, count: usize) -> usize {
        let mut still_lent = 0;
        for _ in 0..count.min(self.lent.len()) {
            let Some(counted) = self.lent.pop_front() else { break };
            if counted.object.is_lent() {
                still_lent += counted.bytes;
                self.lent.push_back(counted);
            } else {
                self.heap_bytes -= counted.bytes;
            }
        }
        still_lent
    }

    pub fn has_dying(&self) -> bool {
        !self.dying.is_empty()
    }

    pub fn dying_count(&self) -> usize {
        self.dying.len()
    }

    pub fn free_some_dying(&mut self) {
        let Some(mut counted) = self.dying.pop() else { return };
        self.heap_bytes -= counted.bytes;
        if !counted.object.free_some() {
            // The object's own count includes what it shares with a frozen version.
            counted.bytes = counted.bytes.min(counted.object.heap_bytes());
            self.heap_bytes += counted.bytes;
            self.dying.push(counted);
        }
    }

    /// Brings the count up to date after an object has changed.
    #[inline]
    pub fn recount(&mut self, index: usize) {
        let counted = &mut self.objects[index];
        self.heap_bytes -= counted.bytes;
        counted.bytes = counted.object.heap_bytes();
        self.heap_bytes += counted.bytes;
        if let Some(link) = &counted.link {
            link.charge();
        }
    }

    /// The memory that objects, their frozen versions and long keys hold on the general heap.
    #[inline]
    pub fn heap_bytes(&self) -> usize {
        let lists = self.objects.capacity() * size_of::<Counted>() + self.long_keys.capacity() * 24;
        self.heap_bytes + lists + self.kept.load(Relaxed)
    }

    /// The entry's slot and all that it owns outside it.
    pub fn footprint(&self, handle: Handle) -> usize {
        let key = if self.header(handle).key_is_outside { allocation_size(self.key(handle).len()) } else { 0 };
        self.arena.get(handle).len() + key + self.object_index(handle).map_or(0, |index| self.objects[index].bytes)
    }
}
