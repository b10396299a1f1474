//! Links servers of any make, and compares what they hold.

use std::collections::BTreeMap;

use crate::{Client, Server, Value, wait_until};

/// A field of INFO, or an empty text.
pub fn field(server: &Server, name: &str) -> String {
    server.client().run("INFO").field(name).unwrap_or_default()
}

#[track_caller]
pub fn await_field(server: &Server, name: &str, value: &str) {
    wait_until(&format!("{name} is {value}"), || field(server, name) == value);
}

/// Returns without waiting for the sync.
#[track_caller]
pub fn follow(replica: &Server, primary: &Server) {
    replica.client().check(&format!("REPLICAOF 127.0.0.1 {}", primary.port()), "+OK");
}

/// Waits until the replica has all that the primary had at the call, at least.
#[track_caller]
pub fn catch_up(replica: &Server, primary: &Server) {
    let (mut replica, mut primary) = (replica.client(), primary.client());
    let position = |client: &mut Client| {
        let info = client.run("INFO replication");
        let offset = info.field("master_repl_offset").and_then(|offset| offset.parse::<u64>().ok());
        (info.field("master_replid"), offset, info.field("master_link_status"))
    };
    // Before its first sync a primary has no offset to speak of.
    let mut target = None;
    wait_until("the replica has caught up", || {
        let ((id, offset, link), (wanted_id, end, _)) = (position(&mut replica), position(&mut primary));
        link.is_some_and(|link| link == "up") && id == wanted_id && offset >= *target.get_or_insert(end)
    });
}

/// The values of some names in a flat list of names and values.
fn pick(reply: &Value, names: &[&str]) -> Value {
    let pairs = reply.items().chunks(2).filter(|pair| names.contains(&pair[0].text().as_str()));
    Value::Array(pairs.flatten().cloned().collect())
}

fn stream(client: &mut Client, key: &[u8]) -> Vec<Value> {
    let mut all = vec![client.call([b"XRANGE", key, b"-", b"+"])];
    all.push(pick(&client.call([&b"XINFO"[..], b"STREAM", key]), &["last-generated-id", "entries-added"]));
    for group in client.call([&b"XINFO"[..], b"GROUPS", key]).items() {
        let name = group.items()[1].as_bytes().expect("a name");
        all.push(pick(group, &["name", "pending", "last-delivered-id"]));
        // On a replica of another make, a consumer without a name holds what XNACK has released.
        let consumers = client.call([&b"XINFO"[..], b"CONSUMERS", key, name]);
        all.extend(consumers.items().iter().map(|it| it.items()[1].clone()).filter(|name| *name != Value::bulk("")));
        let pending = client.call([b"XPENDING", key, name, b"-", b"+", b"1000000"]);
        all.extend(pending.items().iter().flat_map(|entry| [0, 1, 3].map(|index| entry.items()[index].clone())));
    }
    all
}

fn hash(client: &mut Client, key: &[u8], pairs: &Value) -> Vec<Value> {
    let fields: Vec<_> = pairs.items().iter().step_by(2).filter_map(Value::as_bytes).collect();
    let count = fields.len().to_string();
    let deadlines = client.call([b"HPEXPIRETIME", key, b"FIELDS", count.as_bytes()].into_iter().chain(fields));
    let with_deadline =
        |(pair, deadline): (&[Value], &Value)| Value::Array([pair, std::slice::from_ref(deadline)].concat());
    pairs.items().chunks(2).zip(deadlines.items()).map(with_deadline).collect()
}

fn value(client: &mut Client, key: &[u8], kind: &str, reply: Value) -> Value {
    let sorted = |mut items: Vec<Value>| (items.sort(), items).1;
    // Servers spell the same score differently.
    let score = |score: &Value| Value::bulk((score.as_number().expect("a score") + 0.0).to_string());
    Value::Array(match kind {
        "set" => sorted(reply.items().into()),
        "hash" => sorted(hash(client, key, &reply)),
        "zset" => reply.items().chunks(2).flat_map(|pair| [pair[0].clone(), score(&pair[1])]).collect(),
        "stream" => stream(client, key),
        _ => vec![reply],
    })
}

/// Every key, by its database and name, with its deadline and value in a form that does not depend on the server.
pub fn contents(server: &Server) -> BTreeMap<(String, Value), (Value, Value)> {
    let (mut client, mut all) = (server.client(), BTreeMap::new());
    for library in client.run("FUNCTION LIST WITHCODE").as_items().unwrap_or_default() {
        all.insert(("functions".into(), library.items()[1].clone()), (Value::Nil, pick(library, &["library_code"])));
    }
    for (db, _) in client.run("INFO keyspace").fields() {
        client.check(&format!("SELECT {}", db.trim_start_matches("db")), "+OK");
        for names in client.run("KEYS *").items().chunks(500) {
            let keys = names.iter().filter_map(Value::as_bytes);
            let kinds: Vec<_> =
                client.pipeline(keys.clone().map(|key| [b"TYPE", key])).iter().map(Value::text).collect();
            let deadlines = client.pipeline(keys.clone().map(|key| [b"PEXPIRETIME", key]));
            let replies = client.pipeline(keys.clone().zip(&kinds).map(|(key, kind)| match kind.as_str() {
                "string" => vec![b"GET", key],
                "list" => vec![b"LRANGE", key, b"0", b"-1"],
                "set" => vec![b"SMEMBERS", key],
                "hash" => vec![b"HGETALL", key],
                "zset" => vec![b"ZRANGE", key, b"0", b"-1", b"WITHSCORES"],
                _ => vec![b"EXISTS", key],
            }));
            for (((key, kind), deadline), reply) in keys.zip(&kinds).zip(deadlines).zip(replies) {
                all.insert((db.clone(), Value::bulk(key)), (deadline, value(&mut client, key, kind, reply)));
            }
        }
    }
    all
}

/// The first key in which two servers differ, in words.
pub fn difference(left: &Server, right: &Server) -> Option<String> {
    let (left, right) = (contents(left), contents(right));
    let key = left.keys().chain(right.keys()).find(|key| left.get(key) != right.get(key))?;
    let texts = [&left, &right].map(|contents| format!("{:?}", contents.get(key)));
    let alike = texts[0].chars().zip(texts[1].chars()).take_while(|(left, right)| left == right).count();
    let [left, right] = texts.map(|text| text.chars().skip(alike.saturating_sub(150)).take(400).collect::<String>());
    Some(format!("{key:?}:\n    {left}\n    {right}"))
}

/// Waits for the replica to catch up, and asserts that it then holds what its primary does.
#[track_caller]
pub fn assert_copy(replica: &Server, primary: &Server) {
    catch_up(replica, primary);
    if let Some(difference) = difference(primary, replica) {
        panic!("a primary and its replica differ in {difference}");
    }
}
