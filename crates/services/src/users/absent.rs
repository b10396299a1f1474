//! Names that Redis or Valkey has and ebbcache may not. Rules may mention them, so that an ACL file carries over.

const COMMANDS: &str = "bgrewriteaof commandlog failover hotkeys migrate module pfdebug pfselftest psync replconf \
    restore-asking sentinel sync trimslots xackdel xcfgset xdelex \
    cluster debug function latency memory script|debug script|show client|capa client|import-source";

const CATEGORIES: &str = "array bloom cms cuckoo json search tdigest timeseries topk vectorset";

/// `name` is in lower case. A command stands for its subcommands too.
pub fn is_command(name: &str) -> bool {
    let parent = name.split_once('|').map_or(name, |(parent, _)| parent);
    COMMANDS.split(' ').any(|known| known == name || known == parent)
}

pub fn is_category(name: &str) -> bool {
    CATEGORIES.split(' ').any(|known| known == name)
}
