//! Logs a call for the replicas. One that has changed something goes as it came, unless its handler has said otherwise.

use keyspace::{EffectLog, Key, Keyspace};
use services::Position;
use services::error::Result;
use services::replicas::Role;
use services::spec::Flags;
use store::types::Element;
use store::types::Type;
use store::types::hash::Hash;

use crate::call::Call;

const LOGGED: Flags = Flags::WRITE.union(Flags::PAUSES);

/// Whether a call must be [prepared](prepare) and [logged](log). A replica wants to know of its own clients' writes.
#[inline(always)]
pub fn are_wanted(keys: &Keyspace, call: Call) -> bool {
    let role = keys.env.services.replicas.role();
    !role.is_empty() && (role.contains(Role::LOGS) || (!keys.caller.is_primary && call.command.is(Flags::WRITE)))
}

#[inline]
pub fn prepare(keys: &Keyspace, call: Call) -> Result<()> {
    keys.env.local.has_changed.set(false);
    keys.env.local.is_rewritten.set(false);
    if call.command.is(LOGGED) { keys.env.reserve(call.words.size()) } else { Ok(()) }
}

#[inline(never)]
pub fn log(keys: &mut Keyspace, call: Call, is_outermost: bool) {
    let local = keys.env.local;
    if local.has_changed.get() && call.command.is(LOGGED) {
        if keys.env.services.replicas.role() & (Role::REPLICA | Role::LOGS) == Role::REPLICA {
            return note_own_writes(keys, call);
        }
        let goes_as_it_came = !local.is_rewritten.get() && !keys.caller.skips_replicas;
        if let Some(log) = EffectLog::open(&keys.env, keys.caller.db).filter(|_| goes_as_it_came) {
            // The first word of a split command's share only stands for its name.
            let name = if call.command.merge.is_some() {
                call.command.name.as_bytes()
            } else {
                call.words.get(0).unwrap_or_default()
            };
            log.begin().word(name).words(call.words.iter().skip(1));
        }
        if !call.command.has_one_key {
            preserve_sources(keys, call);
        }
    }
    if is_outermost {
        let outbox = &mut *local.outbox.borrow_mut();
        outbox.effects.end_unit(outbox.rank, call.command.merge.is_some() && outbox.rank != Position::AFTER);
    }
}

#[cold]
fn note_own_writes(keys: &mut Keyspace, call: Call) {
    let (env, db) = (keys.env, keys.caller.db);
    call.for_each_key(&env.services.hasher, |key| keys.shard(key.hash).note_own_write(&env, db, key));
}

/// Where the stream is woven into a snapshot, a replica applies an effect before it has all keys. Those that the effect
/// changes have been recorded by now, and so must those be that it only reads.
fn preserve_sources(keys: &mut Keyspace, call: Call) {
    let services = keys.env.services;
    if call.command.is(Flags::ALL_SHARDS) {
        services.replicas.with_feed(&services.budget, replication::Feed::stop_weaving);
    } else if call.command.merge.is_none() && keys.shards.iter().any(|shard| shard.store.is_snapshotting()) {
        for name in call.key_positions().into_iter().filter_map(|position| call.words.get(position)) {
            keys.preserve(keys.key(name));
        }
    }
}

/// Logs all that a key holds now, for a result that a replica might not arrive at by itself.
pub fn log_value(keys: &mut Keyspace, key: Key) {
    let Some(log) = keys.rewrite() else { return };
    keys.settled(key).map_or_else(|| log.delete(key.name), |entry| log_entry(log, key, &entry));
}

pub fn log_entry(log: EffectLog, key: Key, entry: &store::Entry) {
    if !entry.field_deadline.is_set() {
        let time = entry.deadline.time().map_or(0, |time| time.0);
        log.command("RESTORE", key.name).integer(time).word(rdb::dump(entry)).words(["REPLACE", "ABSTTL"]);
        return;
    }
    // Redis and Valkey cannot read each other's payloads of such a hash.
    log.delete(key.name);
    Hash::view(entry.value).iter().for_each(|field| log_field(log, key.name, field));
    entry.deadline.time().into_iter().for_each(|time| log.expire_at(key.name, time));
}

/// Logs a field's value and its deadline.
pub fn log_field(log: EffectLog, key: &[u8], field: Element) {
    log.command("HSET", key).word(field.key).word(field.value);
    if let Some(time) = field.deadline.time() {
        log.command("HPEXPIREAT", key).integer(time.0).word("FIELDS").word("1").word(field.key);
    }
}
