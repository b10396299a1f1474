//! What natives can reach while one script runs.

use resp::{Reply, Span};

use crate::libraries::{JsonSettings, Random, Registered};
use crate::limits::Limits;
use crate::vm::Stack;

/// Buffers larger than this are freed as soon as the native that needed them returns.
const KEPT_BYTES: usize = 64 << 10;

pub struct Context<'a, 'host> {
    pub limits: &'a Limits<'host>,
    pub scratch: &'a mut Scratch,
    pub random: Option<Random>,
    pub json: &'a JsonSettings,
    /// Only while a library's own code runs.
    pub registered: Option<&'a mut Registered>,
    /// That code has run before, and has logged what it had to say.
    pub is_quiet: bool,
}

impl<'a, 'host> Context<'a, 'host> {
    #[inline]
    pub fn new(limits: &'a Limits<'host>, scratch: &'a mut Scratch, json: &'a JsonSettings) -> Self {
        Self { limits, scratch, random: None, json, registered: None, is_quiet: false }
    }
}

/// Buffers that natives use and none of them owns. Small ones are kept from one script to the next.
#[derive(Default)]
pub struct Scratch {
    pub bytes: Buffer<u8>,
    pub spans: Buffer<Span>,
    /// The reply to the script's last command. Its protocol is the one chosen with `redis.setresp`.
    pub reply: Reply,
    /// What the run has been charged for that reply.
    pub reply_charge: usize,
}

impl Scratch {
    #[inline]
    pub fn trim(&mut self, stack: &mut Stack) {
        let charge = self.bytes.charge + self.spans.charge + self.reply_charge;
        if charge > KEPT_BYTES {
            *self = Self { reply: Reply::new(self.reply.protocol), ..Self::default() };
            stack.discharge(charge);
        }
    }

    /// Charges end with the run.
    #[inline]
    pub fn end_run(&mut self) {
        (self.bytes.charge, self.spans.charge, self.reply_charge) = (0, 0, 0);
        // The reply may share a value with the store.
        self.reply.clear();
        if self.heap_bytes() > 2 * KEPT_BYTES {
            *self = Self::default();
        }
    }

    #[inline]
    pub fn heap_bytes(&self) -> usize {
        self.bytes.items.capacity() + self.spans.items.capacity() * size_of::<Span>() + self.reply.heap_bytes()
    }
}

/// A vector that the run is charged for before it grows. If there is no room, that raises an error.
pub struct Buffer<T> {
    items: Vec<T>,
    charge: usize,
}

impl<T> Default for Buffer<T> {
    fn default() -> Self {
        Self { items: Vec::new(), charge: 0 }
    }
}

impl<T: Copy> Buffer<T> {
    #[inline]
    pub fn emptied(&mut self) -> &mut Self {
        self.items.clear();
        self
    }

    #[inline]
    pub fn extend(&mut self, stack: &mut Stack, items: &[T]) {
        self.with_room(stack, items.len()).extend_from_slice(items);
    }

    #[inline]
    pub fn push(&mut self, stack: &mut Stack, item: T) {
        self.with_room(stack, 1).push(item);
    }

    /// The vector, to add no more than `count` items to.
    #[inline]
    pub fn with_room(&mut self, stack: &mut Stack, count: usize) -> &mut Vec<T> {
        if count > self.items.capacity() - self.items.len() {
            self.grow(stack, count);
        }
        &mut self.items
    }

    #[cold]
    fn grow(&mut self, stack: &mut Stack, count: usize) {
        let len = self.items.len();
        let added = count.max(len / 2).max(256);
        let charge = (len + added) * size_of::<T>();
        stack.charge(charge);
        self.items.reserve_exact(added);
        stack.discharge(std::mem::replace(&mut self.charge, charge));
    }
}

impl<T> std::ops::Deref for Buffer<T> {
    type Target = [T];

    #[inline]
    fn deref(&self) -> &[T] {
        &self.items
    }
}
