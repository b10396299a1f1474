//! A loop that sleeps with no timeout. If a wake-up can be lost, Loom finds a run that deadlocks.

use std::sync::Arc;

use loom::sync::Condvar;
use loom::thread;

use crate::Token;
use crate::explore;
use crate::mailbox::Mailbox;
use crate::notices::NoticeQueue;
use crate::sync::Mutex;

const TOKEN: Token = Token(7);

struct Loop {
    notices: NoticeQueue,
    mailbox: Mailbox<Vec<u64>>,
    /// With `poller`, what `Host::wake` promises: it ends the current or the next wait.
    is_woken: Mutex<bool>,
    poller: Condvar,
}

impl Loop {
    fn schedule(&self, token: Token) {
        if self.notices.post(|notices| notices.due.push(token)) {
            *self.is_woken.lock() = true;
            self.poller.notify_one();
        }
    }

    fn send(&self, message: u64) {
        self.mailbox.deliver(|mail| mail.push(message), || self.schedule(TOKEN));
    }

    fn sleep(&self) {
        let mut is_woken = self.is_woken.lock();
        while !std::mem::take(&mut *is_woken) {
            is_woken = self.poller.wait(is_woken).unwrap();
        }
    }

    /// Takes turns until it has had `count` messages and other tokens.
    fn serve(&self, count: usize) -> Vec<u64> {
        let mut received = Vec::new();
        loop {
            let due = self.notices.take().unwrap_or_default().due;
            received.extend(due.iter().filter(|&&token| token != TOKEN).map(|token| token.0 as u64));
            if due.contains(&TOKEN) && self.mailbox.has_mail() {
                // As between two replies, and then at the end of the connection's turn.
                self.mailbox.rearrange(|mail| received.append(mail));
                self.mailbox.collect(|mail| received.append(mail));
            }
            if received.len() >= count {
                return received;
            } else if self.notices.doorbell.doze() {
                self.sleep();
            }
        }
    }
}

fn serve_beside(others: &[fn(&Loop)], count: usize) -> Vec<u64> {
    let (notices, is_woken, poller) = Default::default();
    let home = Arc::new(Loop { notices, mailbox: Mailbox::new(Vec::new()), is_woken, poller });
    let spawn = |&other: &fn(&Loop)| {
        let home = home.clone();
        thread::spawn(move || other(&home))
    };
    let threads: Vec<_> = others.iter().map(spawn).collect();
    let received = home.serve(count);
    threads.into_iter().for_each(|thread| thread.join().unwrap());
    received
}

#[test]
fn messages_arrive_once_and_in_order() {
    explore(4, || assert_eq!(serve_beside(&[|home| (1..=3).for_each(|message| home.send(message))], 3), [1, 2, 3]));
}

#[test]
fn two_senders_do_not_leave_the_waking_to_each_other() {
    explore(3, || assert_eq!(serve_beside(&[|home| home.send(1), |home| home.send(2)], 2).iter().sum::<u64>(), 3));
}

#[test]
fn another_notice_beside_a_message_is_not_slept_through() {
    explore(3, || {
        let received = serve_beside(&[|home| home.schedule(Token(1)), |home| home.send(2)], 2);
        assert_eq!(received.iter().sum::<u64>(), 3);
    });
}
