//! An idle connection holds no buffers. They are lent to it for a turn, with their reservations.

use resp::Reply;
use services::Local;
use services::budget::Budget;

use super::input::{Input, MODEST};

/// The most that one loop keeps of each kind.
const MAX_POOLED: usize = 1 << 20;

#[derive(Default)]
pub struct Pool {
    inputs: Vec<Input>,
    replies: Vec<Reply>,
    input_bytes: usize,
    reply_bytes: usize,
    /// Of each kind, while memory is as free as it is.
    pub capacity: usize,
}

impl Pool {
    /// Kept buffers are reserved like any others, so they give way when memory is short.
    #[inline]
    pub fn follow(&mut self, budget: &Budget, loops: usize) {
        let pooled = self.input_bytes + self.reply_bytes;
        let spare = budget.free() + (pooled + budget.leeway() / 4) as isize;
        self.capacity =
            if budget.queue.has_waiters() { 0 } else { (spare.max(0) as usize / 2 / loops).min(MAX_POOLED) };
        if pooled > 3 * self.capacity {
            self.clear();
        }
    }

    pub fn clear(&mut self) {
        *self = Self { capacity: self.capacity, ..Self::default() };
    }

    #[inline]
    pub fn lend_input(&mut self, input: &mut Input, local: &Local) {
        if !input.is_metered() {
            *input = self.inputs.pop().unwrap_or_else(|| Input::new(local.reservation()));
            self.input_bytes -= input.reserved();
        }
    }

    /// A slow reader would keep a buffer, and so gets an empty one.
    #[inline]
    pub fn lend_reply(&mut self, reply: &mut Reply, local: &Local, is_slow: bool) {
        if !reply.is_metered() {
            let spare = self.replies.pop_if(|_| !is_slow);
            *reply = spare.unwrap_or_else(|| Reply::metered(reply.protocol, local.reservation()));
            self.reply_bytes -= reply.heap_bytes();
        }
    }

    fn takes(&self, size: usize, pooled: usize) -> bool {
        (1..=MODEST / 2).contains(&size) && pooled + size <= self.capacity
    }

    /// Takes it back if it is empty.
    #[inline]
    pub fn collect_input(&mut self, input: &mut Input) {
        if input.unread().is_empty() {
            let spare = std::mem::take(input);
            if self.takes(spare.reserved(), self.input_bytes) {
                self.input_bytes += spare.reserved();
                self.inputs.push(spare);
            }
        }
    }

    #[inline]
    pub fn collect_reply(&mut self, reply: &mut Reply) {
        if reply.is_empty() {
            let spare = std::mem::take(reply);
            if self.takes(spare.heap_bytes(), self.reply_bytes) {
                self.reply_bytes += spare.heap_bytes();
                self.replies.push(spare);
            }
        }
    }
}
