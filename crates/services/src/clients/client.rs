//! The side of a connection that every loop can see.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::task::Wake;
use std::time::Duration;

use parking_lot::Mutex;
use resp::{Protocol, Reply, Reservation};
use settings::Settings;
use store::Db;

use super::mailbox::Mailbox;
use crate::loops::LoopHandle;
use crate::spec::Spec;
use crate::users::User;
use crate::{Peer, Token};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ClientId(pub u64);

/// Something that a connection's own loop must do to it. A later variant overrides an earlier one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Signal {
    /// Its wait is over, and the reply is in the mailbox.
    Resume,
    /// What it waited for is there, but not the memory for the reply. It must run its command again itself.
    Repeat,
    Close,
    /// It closes because its messages have passed `client-output-buffer-limit`.
    Overflow,
}

/// What other connections have sent to this one.
struct Mail {
    /// In the connection's protocol.
    replies: Reply,
    signal: Option<Signal>,
    /// Messages that wait for a reply which is being made.
    held: Option<Reply>,
}

impl Mail {
    fn release(&mut self) {
        if let Some(held) = self.held.take() {
            self.replies.append(held);
        }
    }

    fn move_replies(&mut self, reply: &mut Reply) {
        let mut empty = self.replies.another();
        empty.protocol = reply.protocol;
        reply.append(std::mem::replace(&mut self.replies, empty));
    }
}

/// What a client has said of itself.
#[derive(Clone, Default)]
pub struct Labels {
    pub name: Option<String>,
    pub library_name: Option<String>,
    pub library_version: Option<String>,
}

/// What is at the other end of a connection.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Party {
    #[default]
    Client,
    Replica,
    Primary,
}

/// A connection's state as of its last turn.
#[derive(Clone, Copy, Default)]
pub struct Activity {
    pub party: Party,
    pub last_active: Duration,
    pub last_command: Option<&'static Spec>,
    pub db: Db,
    pub protocol: Protocol,
    /// By [`Topic`](crate::spec::Topic).
    pub subscriptions: [usize; 3],
    /// The commands queued since MULTI.
    pub queued: Option<usize>,
    pub queued_bytes: usize,
    pub watched: usize,
    pub is_blocked: bool,
    pub is_monitor: bool,
    pub no_touch: bool,
    pub reads_standbys: bool,
    pub input_bytes: usize,
    pub output_bytes: usize,
}

impl Activity {
    pub fn is_subscriber(&self) -> bool {
        self.subscriptions != [0; 3]
    }
}

pub struct Client {
    pub id: ClientId,
    pub home: Arc<LoopHandle>,
    pub token: Token,
    pub peer: Peer,
    /// The uptime at which it connected.
    pub connected_at: Duration,
    pub labels: Mutex<Labels>,
    pub activity: Mutex<Activity>,
    /// What it holds in all.
    pub memory: AtomicUsize,
    /// `maxmemory-clients` does not close it.
    pub no_evict: AtomicBool,
    /// It subscribes to the channel on which RESP2 gets invalidations. Read it while writing a message.
    pub hears_invalidations: AtomicBool,
    user: Mutex<Arc<User>>,
    is_doomed: AtomicBool,
    is_dismissed: AtomicBool,
    mailbox: Mailbox<Mail>,
}

impl Wake for Client {
    fn wake(self: Arc<Self>) {
        self.home.schedule(self.token);
    }
}

impl Client {
    pub fn new(
        id: ClientId,
        home: Arc<LoopHandle>,
        token: Token,
        peer: Peer,
        user: Arc<User>,
        connected_at: Duration,
        mail: Reservation,
    ) -> Self {
        let activity = Mutex::new(Activity { last_active: connected_at, ..Activity::default() });
        let (labels, memory, no_evict, is_doomed) = Default::default();
        let mailbox = Mailbox::new(Mail { replies: Reply::metered(Protocol::Resp2, mail), signal: None, held: None });
        Self {
            id,
            home,
            token,
            peer,
            connected_at,
            labels,
            activity,
            user: Mutex::new(user),
            memory,
            no_evict,
            hears_invalidations: AtomicBool::new(false),
            is_doomed,
            is_dismissed: AtomicBool::new(false),
            mailbox,
        }
    }

    /// Its user, as of its last turn.
    pub fn user(&self) -> Arc<User> {
        self.user.lock().clone()
    }

    pub fn set_user(&self, user: Arc<User>) {
        *self.user.lock() = user;
    }

    /// Sends a message that the client did not ask for. `write` sees the client's protocol.
    pub fn push(&self, settings: &Settings, write: impl FnOnce(&mut Reply)) {
        if self.is_doomed() {
            return;
        }
        let waiting = self.mail(|mailbox| {
            let messages = mailbox.held.as_mut().unwrap_or(&mut mailbox.replies);
            write(messages);
            messages.len()
        });
        // Its own loop applies the limits exactly. This is for when one long command floods it first.
        let hard_limit = Some(settings.client_output_buffer_limit.pubsub.hard).filter(|&hard| hard > 0);
        if waiting > hard_limit.unwrap_or(usize::MAX) {
            self.signal(Signal::Overflow);
        }
    }

    /// Keeps messages back until [`Self::resume`] or [`Self::release_messages`].
    pub fn hold_messages(&self) {
        self.mailbox.rearrange(|mail| mail.held = Some(mail.replies.another()));
    }

    pub fn release_messages(&self) {
        self.mail(Mail::release);
    }

    /// Ends the client's wait with the reply that `write` gives.
    pub fn resume(&self, write: impl FnOnce(&mut Reply)) {
        self.mail(|mailbox| {
            write(&mut mailbox.replies);
            mailbox.release();
            mailbox.signal = mailbox.signal.max(Some(Signal::Resume));
        });
    }

    pub fn signal(&self, signal: Signal) {
        if signal >= Signal::Close {
            self.is_doomed.store(true, Relaxed);
        }
        self.mail(|mailbox| mailbox.signal = mailbox.signal.max(Some(signal)));
    }

    /// Has it close once the commands that have run are answered. It runs no more.
    pub fn dismiss(&self) {
        self.mail(|_| self.is_dismissed.store(true, Relaxed));
    }

    pub fn is_dismissed(&self) -> bool {
        self.is_dismissed.load(Relaxed)
    }

    /// Makes it count as gone while its last replies are still being sent.
    pub fn take_leave(&self) {
        self.is_doomed.store(true, Relaxed);
    }

    /// Whether it has been told to close, and so counts as gone.
    pub fn is_doomed(&self) -> bool {
        self.is_doomed.load(Relaxed)
    }

    fn mail<T>(&self, fill: impl FnOnce(&mut Mail) -> T) -> T {
        self.mailbox.deliver(fill, || self.home.schedule(self.token))
    }

    #[inline]
    pub fn has_mail(&self) -> bool {
        self.mailbox.has_mail()
    }

    /// Empties the mailbox into `reply`, and returns its signal.
    pub fn collect_mail(&self, reply: &mut Reply) -> Option<Signal> {
        self.mailbox.collect(|mail| {
            mail.move_replies(reply);
            mail.signal.take()
        })
    }

    /// Makes a change while no message is being written.
    pub fn between_messages(&self, change: impl FnOnce()) {
        self.mailbox.rearrange(|_| change());
    }

    /// For the messages still to come.
    pub fn set_protocol(&self, protocol: Protocol) {
        self.mailbox.rearrange(|mail| mail.replies.protocol = protocol);
    }

    /// Moves the messages that have arrived to `reply`, whose protocol later ones will use. Signals stay.
    pub fn collect_messages(&self, reply: &mut Reply) {
        self.mailbox.rearrange(|mail| mail.move_replies(reply));
    }
}
