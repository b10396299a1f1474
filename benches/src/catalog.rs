//! The workloads that more than one benchmark uses.

use crate::{Bench, Cell, Dataset, MB, Popularity, Setup, Traffic};

/// A million keys of 16 bytes with values of 32.
pub fn base_data(bench: &Bench) -> Dataset {
    Dataset::strings(bench.scaled(1_000_000), 16, 32)
}

pub fn base_traffic() -> Traffic {
    Traffic::sets_to_gets(1, 10)
}

/// Far more keys than fit, so that the cache is full and every SET of a fresh key evicts.
pub fn full_cache(data: Dataset) -> (Dataset, Traffic) {
    let setup = Setup::evicting_at(full_limit(&data));
    (Dataset { setup, ..data }, Traffic::of("SET {key} {value}").over(Popularity::Fresh))
}

pub fn full_limit(data: &Dataset) -> usize {
    (data.keys * (data.key_size + data.value_size) * 2 / 3).max(16 * MB)
}

pub fn mget(keys: usize) -> Traffic {
    Traffic::of(&format!("MGET{}", " {any-key}".repeat(keys)))
}

/// MULTI and EXEC around `commands` GETs and SETs of unrelated keys.
pub fn transaction(commands: usize) -> Traffic {
    let queued: String = ["SET {any-key} {value};", "GET {any-key};"].into_iter().cycle().take(commands).collect();
    Traffic::of(&format!("MULTI; {queued} EXEC"))
}

/// A fixed-window rate limiter, called for each of `clients`.
pub fn rate_limiter(clients: usize) -> (Dataset, Traffic) {
    const SCRIPT: &str = "
        local used = redis.call('INCR', KEYS[1])
        if used == 1 then redis.call('PEXPIRE', KEYS[1], ARGV[2]) end
        if used > tonumber(ARGV[1]) then return {0, redis.call('PTTL', KEYS[1])} end
        return {1, ARGV[1] - used}";
    let call = format!("EVALSHA {} 1 {{key}} 100 60000", sha1_smol::Sha1::from(SCRIPT).digest());
    let traffic = Traffic::of(&call);
    (Dataset { add: call, script: Some(SCRIPT), ..Dataset::strings(clients, 16, 0) }, traffic)
}

/// A type of value with its common commands. Commands come in pairs where that keeps the collection's size steady, and
/// those that replace its elements come last.
pub struct Family {
    pub name: &'static str,
    add: &'static str,
    finish: Option<&'static str>,
    /// Names and templates, in which `SIZE` stands for the number of elements.
    commands: &'static [(&'static str, &'static str)],
}

impl Family {
    pub fn data(&self, keys: usize, elements: usize) -> Dataset {
        Dataset { elements, add: self.add.into(), finish: self.finish, ..Dataset::strings(keys, 16, 16) }
    }

    pub fn cells(&self, elements: usize) -> impl Iterator<Item = Cell> {
        self.commands.iter().map(move |(name, template)| {
            let traffic = Traffic::of(&template.replace("SIZE", &elements.to_string()));
            Cell::new(format!("{}/{elements}/{name}", self.name), traffic)
        })
    }
}

pub const STRING: Family = Family {
    name: "string",
    add: "SET {key} 1000",
    finish: None,
    commands: &[
        ("incr", "INCR {key}"),
        ("exists", "EXISTS {key}"),
        ("expire+ttl", "EXPIRE {key} 3600; TTL {key}"),
        ("setex", "SET {key} {value} EX 3600"),
        ("del+setnx", "DEL {key}; SET {key} {value} NX"),
    ],
};

pub const HASH: Family = Family {
    name: "hash",
    add: "HSET {key} {member} {n}",
    finish: None,
    commands: &[
        ("hget", "HGET {key} {member}"),
        ("hincrby", "HINCRBY {key} {member} 1"),
        ("hset", "HSET {key} {member} {value}"),
        ("hdel+hset", "HDEL {key} {member}; HSET {key} {member} {value}"),
        ("hscan", "HSCAN {key} 0"),
    ],
};

pub const LIST: Family = Family {
    name: "list",
    add: "RPUSH {key} {member}",
    finish: None,
    commands: &[
        ("lrange", "LRANGE {key} 0 9"),
        ("lindex", "LINDEX {key} {n}"),
        ("lpush+rpop", "LPUSH {key} {member}; RPOP {key}"),
        ("lmove", "LMOVE {key} {key} LEFT RIGHT"),
    ],
};

pub const SET: Family = Family {
    name: "set",
    add: "SADD {key} {member}",
    finish: None,
    commands: &[
        ("sismember", "SISMEMBER {key} {member}"),
        ("srandmember", "SRANDMEMBER {key}"),
        ("srem+sadd", "SREM {key} {member}; SADD {key} {member}"),
    ],
};

pub const SORTED_SET: Family = Family {
    name: "zset",
    add: "ZADD {key} {any-n} {member}",
    finish: None,
    commands: &[
        ("zscore", "ZSCORE {key} {member}"),
        ("zrank", "ZRANK {key} {member}"),
        ("zrange", "ZRANGE {key} {n} {n+9} WITHSCORES"),
        ("zrangebyscore", "ZRANGEBYSCORE {key} {n} +inf LIMIT 0 10"),
        ("zadd", "ZADD {key} {any-n} {member}"),
        ("zincrby", "ZINCRBY {key} 1 {member}"),
        ("zrem+zadd", "ZREM {key} {member}; ZADD {key} {any-n} {member}"),
    ],
};

pub const STREAM: Family = Family {
    name: "stream",
    add: "XADD {key} {id} field {value}",
    finish: Some("XGROUP CREATE {key} group $"),
    commands: &[
        ("xrange", "XRANGE {key} {id} + COUNT 10"),
        (
            "xadd+xreadgroup",
            "XADD {key} MAXLEN ~ SIZE * field {value}; XREADGROUP GROUP group reader COUNT 1 NOACK STREAMS {key} >",
        ),
        ("xadd", "XADD {key} MAXLEN ~ SIZE * field {value}"),
    ],
};

pub const BITMAP: Family = Family {
    name: "bitmap",
    add: "SETBIT {key} {n} 1",
    finish: None,
    commands: &[
        ("getbit", "GETBIT {key} {n}"),
        ("setbit", "SETBIT {key} {n} 1"),
        ("bitcount", "BITCOUNT {key}"),
        ("bitfield", "BITFIELD {key} INCRBY u8 {n} 1"),
    ],
};

pub const HYPERLOGLOG: Family = Family {
    name: "hll",
    add: "PFADD {key} {member}",
    finish: None,
    commands: &[("pfadd", "PFADD {key} {member}"), ("pfcount", "PFCOUNT {key}")],
};

pub const GEO: Family = Family {
    name: "geo",
    add: "GEOADD {key} {longitude} {latitude} {member}",
    finish: None,
    commands: &[
        ("geopos", "GEOPOS {key} {member}"),
        ("geosearch", "GEOSEARCH {key} FROMLONLAT {longitude} {latitude} BYRADIUS 2 km ASC"),
        ("geoadd", "GEOADD {key} {longitude} {latitude} {member}"),
    ],
};

pub const COLLECTIONS: [Family; 8] = [HASH, LIST, SET, SORTED_SET, STREAM, BITMAP, HYPERLOGLOG, GEO];
