//! What replicas get of a change to a stream. They never read for a group, choose an ID or decide how far to trim.
//!
//! Redis 7 and Valkey must be able to apply all of it, so what only Redis 8 has commands for goes in disguise.

use keyspace::{EffectLog, Key, Keyspace};
use store::UnixMillis;
use store::types::stream::{Delivery, End, Group, Log, MessageId, StreamId, Window};

use super::groups::Member;
use super::wire::with_id_text;

/// XACK for a group that does not exist does nothing, whatever follows. For these names, ebbcache runs the command that they
/// stand for with those words.
pub const AS_XCFGSET: &[u8] = b"\0ebbcache-xcfgset";
pub const AS_XIDMPRECORD: &[u8] = b"\0ebbcache-xidmprecord";
/// A released entry is claimed for this consumer, as of 1970, so that any other can claim it at once.
pub const NOBODY: (&[u8], UnixMillis) = (b"", UnixMillis(0));

/// All its methods do nothing while no replica needs them.
#[derive(Clone, Copy)]
pub struct StreamLog<'a> {
    log: Option<EffectLog<'a>>,
    key: &'a [u8],
}

impl<'a> StreamLog<'a> {
    #[inline]
    pub fn new<'k: 'a>(keys: &Keyspace<'k>, key: Key<'a>) -> Self {
        Self { log: keys.rewrite(), key: key.name }
    }

    /// `kept` is the stream's length, if the oldest entries went too.
    #[inline]
    pub fn added<'f>(self, id: StreamId, fields: impl Iterator<Item = &'f [u8]>, kept: Option<usize>) {
        let Some(log) = self.log else { return };
        let mut effect = log.command("XADD", self.key);
        kept.into_iter().for_each(|kept| _ = effect.word("MAXLEN").integer(kept));
        with_id_text(id, |id| _ = effect.word(id));
        effect.words(fields);
    }

    /// The oldest entries are gone.
    pub fn trimmed(self, stream: &Log) {
        let Some(log) = self.log else { return };
        match stream.edge(End::Front) {
            Some(first) => with_id_text(first.id, |id| _ = log.command("XTRIM", self.key).word("MINID").word(id)),
            None => _ = log.command("XTRIM", self.key).words(["MAXLEN", "0"]),
        }
    }

    pub fn deleted(self, id: StreamId) {
        self.log.into_iter().for_each(|log| with_id_text(id, |id| _ = log.command("XDEL", self.key).word(id)));
    }

    pub fn acknowledged(self, group: &[u8], id: StreamId) {
        let Some(log) = self.log else { return };
        with_id_text(id, |id| _ = log.command("XACK", self.key).word(group).word(id));
    }

    pub fn created(self, Member { group, consumer }: Member) {
        let Some(log) = self.log else { return };
        log.begin().words(["XGROUP", "CREATECONSUMER"]).words([self.key, group, consumer]);
    }

    #[inline]
    pub fn assigned(self, Member { group, consumer }: Member, id: StreamId, delivery: Delivery) {
        let Some(log) = self.log else { return };
        let mut effect = log.command("XCLAIM", self.key);
        with_id_text(id, |id| _ = effect.words([group, consumer, b"0", id]));
        effect.word("TIME").integer(delivery.time.0).word("RETRYCOUNT").integer(delivery.count.min(i64::MAX as u64));
        effect.words(["FORCE", "JUSTID"]);
    }

    pub fn released(self, group: &[u8], id: StreamId, count: u64) {
        self.assigned(Member { group, consumer: NOBODY.0 }, id, Delivery { time: NOBODY.1, count });
    }

    pub fn configured(self, window: Window) {
        let Some(log) = self.log else { return };
        let mut effect = log.command("XACK", self.key);
        effect.word(AS_XCFGSET).word("IDMP-DURATION").integer(window.seconds);
        effect.word("IDMP-MAXSIZE").integer(window.messages);
    }

    pub fn remembered(self, MessageId { producer, name }: MessageId, id: StreamId) {
        let Some(log) = self.log else { return };
        with_id_text(id, |id| _ = log.command("XACK", self.key).words([AS_XIDMPRECORD, producer, name, id]));
    }

    #[inline]
    pub fn advanced(self, group: &Group) {
        let Some(log) = self.log else { return };
        let mut effect = log.begin();
        effect.words(["XGROUP", "SETID"]).words([self.key, group.name()]);
        with_id_text(group.last_delivered, |id| _ = effect.word(id));
        effect.word("ENTRIESREAD").integer(group.entries_read.map_or(-1, |read| read as i64));
    }
}
