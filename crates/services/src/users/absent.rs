//! Names that Redis or Valkey has and ebbcache may not. Rules may mention them, so that an ACL file carries over.

const COMMANDS: &str = "arcount ardel ardelrange arget argetrange argrep arinfo arinsert arlastitems arlen armget armset \
    arnext arop arring arscan arseek arset bgrewriteaof clusterscan commandlog module \
    sentinel trimslots vadd vcard vdim vemb vgetattr vinfo vismember vlinks \
    vrandmember vrange vrem vsetattr vsim \
    cluster|syncslots cluster|migrateslots cluster|getslotmigrations cluster|cancelslotmigrations cluster|flushslot \
    debug latency memory script|debug script|show client|capa client|import-source";

const CATEGORIES: &str = "array bloom cms cuckoo json search tdigest timeseries topk vectorset";

/// `name` is in lower case. A command stands for its subcommands too. A module's commands have a dot, as
/// `json.get` does.
pub fn is_command(name: &str) -> bool {
    let parent = name.split_once('|').map_or(name, |(parent, _)| parent);
    parent.contains('.') || COMMANDS.split(' ').any(|known| known == name || known == parent)
}

pub fn is_category(name: &str) -> bool {
    CATEGORIES.split(' ').any(|known| known == name)
}
