//! Keyspace events.

use settings::EventClasses;
use store::Db;

use services::Env;
use services::spec::Topic;

#[derive(Clone, Copy, Debug)]
pub struct Event {
    class: EventClasses,
    name: &'static str,
}

impl Event {
    pub const DEL: Self = Self::generic("del");
    pub const EXPIRE: Self = Self::generic("expire");
    pub const PERSIST: Self = Self::generic("persist");
    pub const EXPIRED: Self = Self::new(EventClasses::EXPIRED, "expired");
    pub const FIELDS_EXPIRED: Self = Self::new(EventClasses::HASH, "hexpired");
    pub const EVICTED: Self = Self::new(EventClasses::EVICTED, "evicted");
    pub const NEW: Self = Self::new(EventClasses::NEW, "new");
    pub(crate) const KEY_MISS: Self = Self::new(EventClasses::KEY_MISS, "keymiss");
    pub(crate) const OVERWRITTEN: Self = Self::new(EventClasses::OVERWRITTEN, "overwritten");
    pub(crate) const TYPE_CHANGED: Self = Self::new(EventClasses::TYPE_CHANGED, "type_changed");

    pub const fn new(class: EventClasses, name: &'static str) -> Self {
        Self { class, name }
    }

    pub const fn generic(name: &'static str) -> Self {
        Self::new(EventClasses::GENERIC, name)
    }

    pub const fn string(name: &'static str) -> Self {
        Self::new(EventClasses::STRING, name)
    }

    #[inline]
    pub fn publish(self, env: &Env, db: Db, key: &[u8]) {
        if env.settings.notify_keyspace_events.intersects(self.class) && env.services.pubsub.hears_events() {
            self.deliver(env, db, key);
        }
    }

    #[cold]
    fn deliver(self, env: &Env, db: Db, key: &[u8]) {
        let name = self.name.as_bytes();
        let channels = [(EventClasses::KEYSPACE, "space", key, name), (EventClasses::KEYEVENT, "event", name, key)];
        for (class, kind, subject, message) in channels {
            if env.settings.notify_keyspace_events.contains(class) {
                let mut number = itoa::Buffer::new();
                let channel = [b"__key", kind.as_bytes(), b"@", number.format(db.0).as_bytes(), b"__:", subject];
                env.local.outbox.borrow_mut().add(Topic::Channel, &channel, message);
            }
        }
    }

    /// Whether someone hears of keys that expire.
    pub fn is_expiry_heard(env: &Env) -> bool {
        env.settings.notify_keyspace_events.contains(EventClasses::EXPIRED) && env.services.pubsub.hears_events()
    }

    /// Whether someone hears the events that commands cause, and so could tell in which order they ran.
    #[inline]
    pub fn reveals_order(env: &Env) -> bool {
        let unordered = EventClasses::KEYSPACE | EventClasses::KEYEVENT | EventClasses::EXPIRED | EventClasses::EVICTED;
        !unordered.contains(env.settings.notify_keyspace_events) && env.services.pubsub.hears_events()
    }
}
