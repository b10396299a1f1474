//! What a connection's commands remember between them.

use std::sync::Arc;
use std::time::Duration;

use keyspace::{Caller, OwnedKey, Waiter, Watch};
use replication::Wishes;
use resp::{Mark, Protocol, Reply};
use services::clients::{Activity, Client, Party};
use services::error::{Error, Result};
use services::pubsub::Subscriptions;
use services::spec::{Flags, Topic};
use services::tracking::TrackingFlags;
use services::users::{Access, Password, Reason, Scene, User};
use services::{Conditions, Env, Map, Services};
use store::{Db, KeyHash};

use crate::call::{Call, Calls};
use crate::permissions::{note_refusal, permit};
use crate::table::Command;

/// The commands queued since MULTI.
#[derive(Default)]
pub struct Transaction {
    pub calls: Calls,
    /// Of all those commands together.
    pub flags: Flags,
    /// The bytes of those requests that may add data.
    pub growth: usize,
    /// One was refused, so EXEC will run none.
    pub is_spoiled: bool,
    is_abandoned: bool,
}

impl Transaction {
    pub fn queue(&mut self, call: Call) -> Result<()> {
        if self.calls.text_len() > Calls::MAX_BYTES {
            return Err(Error::Message("the transaction is larger than 1 GiB"));
        } else if !self.is_abandoned {
            self.calls.push(call);
            self.flags |= call.command.flags;
            self.growth += if call.command.is(Flags::DENYOOM) { call.words.size() } else { 0 };
        }
        Ok(())
    }

    /// For one that there is no memory for.
    pub fn abandon(&mut self) {
        *self = Self { is_spoiled: true, is_abandoned: true, ..Self::default() };
    }
}

/// A command whose reply comes later, through [`Client::resume`]. The connection runs no other meanwhile.
#[derive(Default)]
pub struct Suspension {
    /// If it waits for keys.
    pub waiter: Option<Arc<Waiter>>,
    /// The uptime at which it gives up.
    pub until: Option<Duration>,
    /// Its reply will come whatever happens, so CLIENT UNBLOCK must not give another.
    pub is_firm: bool,
    /// It is in WAIT.
    pub awaits_acks: bool,
}

impl Suspension {
    /// The uptime at which its connection needs a turn, even without news.
    pub fn next_turn(&self) -> Option<Duration> {
        self.until.into_iter().chain(self.waiter.as_ref().and_then(|waiter| *waiter.recheck_at.lock())).min()
    }
}

/// Set by CLIENT REPLY.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Replies {
    On,
    Off,
    SkipOne,
    /// That of CLIENT REPLY SKIP itself, and the next.
    SkipTwo,
}

pub struct Session {
    pub client: Arc<Client>,
    pub party: Party,
    /// What it has said with REPLCONF, before it becomes a replica.
    pub wishes: Option<Box<Wishes>>,
    /// It is the primary, and has asked for an ACK.
    pub wants_ack: bool,
    pub db: Db,
    pub protocol: Protocol,
    pub is_authenticated: bool,
    pub user: Arc<User>,
    /// Its user lacks some right, so its commands must be checked.
    pub is_restricted: bool,
    /// The edit of the users that `user` is up to date with.
    pub users_version: u64,
    pub no_touch: bool,
    /// Set by READONLY.
    pub reads_standbys: bool,
    /// The view of the cluster that its subscriptions are up to date with.
    pub view_version: u64,
    pub replies: Replies,
    pub is_monitor: bool,
    pub tracking: TrackingFlags,
    /// The memory of the prefixes that it tracks.
    pub prefix_bytes: usize,
    /// It runs no more commands, and closes once its replies are sent.
    pub is_closing: bool,
    /// No room could be made before its last command that might need some.
    pub lacks_memory: bool,
    /// How many of its requests have been dealt with.
    pub requests: u64,
    /// Its next command waits for the messages up to this ticket.
    pub awaited_ticket: Option<u64>,
    /// The same, for the effects before its WAIT.
    pub wait_ticket: Option<u64>,
    pub last_command: Option<&'static Command>,
    pub transaction: Option<Transaction>,
    pub watches: Map<OwnedKey, (KeyHash, Watch)>,
    pub subscriptions: Subscriptions,
    pub suspension: Option<Suspension>,
}

impl Session {
    pub fn new(client: Arc<Client>) -> Self {
        let user = client.user();
        Self {
            client,
            party: Party::Client,
            wishes: None,
            wants_ack: false,
            db: Db(0),
            protocol: Protocol::Resp2,
            is_authenticated: user.is_open(),
            is_restricted: !user.has_all_rights(),
            user,
            users_version: 0,
            no_touch: false,
            reads_standbys: false,
            view_version: 0,
            replies: Replies::On,
            is_monitor: false,
            tracking: TrackingFlags::empty(),
            prefix_bytes: 0,
            is_closing: false,
            lacks_memory: false,
            requests: 0,
            awaited_ticket: None,
            wait_ticket: None,
            last_command: None,
            transaction: None,
            watches: Map::default(),
            subscriptions: Subscriptions::default(),
            suspension: None,
        }
    }

    #[inline]
    pub fn caller(&self) -> Caller {
        Caller {
            client: self.client.id,
            db: self.db,
            protocol: self.protocol,
            no_touch: self.no_touch,
            is_muted: self.replies != Replies::On,
            is_primary: self.party == Party::Primary,
            skips_replicas: false,
            tracking: self.tracking,
        }
    }

    /// Whether its data commands need no more than a [`Caller`], and so may run on another thread.
    #[inline]
    pub fn is_plain(&self) -> bool {
        self.is_authenticated
            && self.transaction.is_none()
            && self.subscriptions.is_empty()
            && !self.tracking.contains(TrackingFlags::EXCEPTION)
            && self.replies == Replies::On
    }

    #[inline]
    pub fn can_run(&self) -> bool {
        !self.is_closing && self.suspension.is_none()
    }

    /// In RESP2 a subscriber's replies could not be told from messages, so it may run only a few commands.
    #[inline]
    pub fn is_resp2_subscriber(&self) -> bool {
        !self.subscriptions.is_empty() && self.protocol == Protocol::Resp2
    }

    /// Whether it is sent messages that it did not ask for one by one.
    #[inline]
    pub fn is_listening(&self) -> bool {
        !self.subscriptions.is_empty() || self.is_monitor
    }

    /// Drops what its last command wrote since `start`. The confirmations of subscriptions are messages, and stay.
    #[cold]
    pub fn mute(&mut self, reply: &mut Reply, start: Mark) {
        if !self.last_command.is_some_and(|command| command.flags.contains(Flags::PUBSUB | Flags::SUBSCRIBER)) {
            reply.rewind(start);
        }
        self.replies = match self.replies {
            Replies::SkipTwo => Replies::SkipOne,
            Replies::SkipOne => Replies::On,
            lasting => lasting,
        };
    }

    /// Gives up all that it holds elsewhere in the server.
    pub fn leave(&mut self, services: &Services) {
        for topic in Topic::ALL {
            for name in self.subscriptions.names(topic) {
                services.pubsub.unsubscribe(&mut self.subscriptions, &self.client, topic, &name);
            }
        }
        self.stop_tracking(services);
        self.set_monitor(services, false);
        if self.suspension.as_ref().is_some_and(|suspension| suspension.awaits_acks) {
            services.replicas.withdraw_wait(self.client.id);
        }
        if self.party == Party::Replica {
            services.replicas.with_feed(&services.budget, |feed| feed.detach(self.client.id.0));
            services.replicas.review(&services.settings(), services.host.uptime());
        }
        self.end_transaction();
    }

    pub fn stop_tracking(&mut self, services: &Services) {
        if !std::mem::take(&mut self.tracking).is_empty() {
            services.tracking.set(self.client.id, None);
            self.prefix_bytes = 0;
        }
    }

    /// A command has run or was refused, which uses up CLIENT CACHING unless a transaction is open.
    pub fn end_caching_exception(&mut self) {
        if self.transaction.is_none() {
            self.tracking.set_exception(false);
        }
    }

    pub fn set_monitor(&mut self, services: &Services, is_monitor: bool) {
        if std::mem::replace(&mut self.is_monitor, is_monitor) != is_monitor {
            services.monitors.set(&self.client, is_monitor, |any| services.set_condition(Conditions::MONITORED, any));
        }
    }

    /// Visits the call, or those that it would run.
    pub fn for_each_effect(&self, call: Call, mut visit: impl FnMut(Call)) {
        match self.transaction.as_ref().filter(|_| call.command.is(Flags::COMMITS)) {
            Some(transaction) => transaction.calls.iter().for_each(visit),
            None => visit(call),
        }
    }

    pub fn end_transaction(&mut self) {
        self.transaction = None;
        self.watches.clear();
    }

    #[inline]
    pub fn queued_bytes(&self) -> usize {
        self.transaction.as_ref().map_or(0, |transaction| transaction.calls.size())
    }

    /// About how much memory it holds for as long as it likes.
    #[inline]
    pub fn lasting_bytes(&self) -> usize {
        const PER_WATCH: usize = 256;
        self.watches.len() * PER_WATCH + self.subscriptions.heap_bytes() + self.prefix_bytes
    }

    /// Shows its state to other connections, and returns it for more to be filled in.
    #[inline]
    pub fn publish_activity(&self) -> parking_lot::MutexGuard<'_, Activity> {
        let mut activity = self.client.activity.lock();
        *activity = Activity {
            last_command: self.last_command.map(|command| &command.spec),
            party: self.party,
            db: self.db,
            protocol: self.protocol,
            subscriptions: Topic::ALL.map(|topic| self.subscriptions.count(topic)),
            queued: self.transaction.as_ref().map(|transaction| transaction.calls.iter().len()),
            queued_bytes: self.queued_bytes(),
            watched: self.watches.len(),
            is_blocked: self.suspension.as_ref().is_some_and(|suspension| !suspension.is_firm),
            is_monitor: self.is_monitor,
            no_touch: self.no_touch,
            reads_standbys: self.reads_standbys,
            ..*activity
        };
        activity
    }

    /// Whether its user may make this call. It records nothing.
    #[inline]
    pub fn may_run(&self, call: Call) -> bool {
        !self.is_restricted || self.user.check(call.request(), self.db).is_ok()
    }

    #[inline]
    pub fn permit(&self, env: &Env, call: Call, scene: Scene) -> Result<()> {
        if self.may_run(call) {
            return Ok(());
        }
        drop(self.publish_activity());
        permit(env, &self.user, &self.client, self.db, call, scene)
    }

    pub fn scene(&self) -> Scene {
        if self.transaction.is_some() { Scene::Multi } else { Scene::Toplevel }
    }

    pub fn log_in(&mut self, env: &Env, name: &[u8], password: &[u8]) -> Result<()> {
        let (access, password) = (&env.services.access, Password::hash(password));
        let Some(user) = access.user(name).filter(|user| user.accepts(&password)) else {
            drop(self.publish_activity());
            note_refusal(env, &self.client, (Reason::Auth, self.scene()), name, b"AUTH");
            return Err(Error::WrongPassword);
        };
        self.is_authenticated = true;
        self.become_user(user);
        Ok(())
    }

    pub fn log_out(&mut self, access: &Access) {
        let user = access.default_user();
        self.is_authenticated = user.is_open();
        self.become_user(user);
    }

    fn become_user(&mut self, user: Arc<User>) {
        if !Arc::ptr_eq(&user, &self.user) {
            self.is_restricted = !user.has_all_rights();
            self.client.set_user(user.clone());
            self.user = user;
        }
    }

    /// Catches up with edits of its user. Returns false if the connection must close.
    #[inline]
    pub fn refresh_user(&mut self, access: &Access) -> bool {
        let version = access.version();
        std::mem::replace(&mut self.users_version, version) == version || self.follow_edits(access)
    }

    #[cold]
    fn follow_edits(&mut self, access: &Access) -> bool {
        let Some(user) = access.successor(&self.user) else { return false };
        if Arc::ptr_eq(&user, &self.user) {
            return true;
        }
        self.become_user(user);
        let may_hear =
            |topic| self.subscriptions.names(topic).iter().all(|name| self.user.may_use_channel(topic, name));
        Topic::ALL.into_iter().all(may_hear)
    }
}
