//! The table in words, for COMMAND and `docs/commands.md`.

use services::spec::{Flags, Group, Spec};

/// Each group with its name in COMMAND DOCS and its title.
const GROUPS: [(Group, &str, &str); 16] = [
    (Group::Connection, "connection", "Connection"),
    (Group::Generic, "generic", "Keys"),
    (Group::String, "string", "Strings"),
    (Group::Bitmap, "bitmap", "Bitmaps"),
    (Group::HyperLogLog, "hyperloglog", "HyperLogLogs"),
    (Group::Hash, "hash", "Hashes"),
    (Group::List, "list", "Lists"),
    (Group::Set, "set", "Sets"),
    (Group::SortedSet, "sorted-set", "Sorted sets"),
    (Group::Geo, "geo", "Geospatial indexes"),
    (Group::Stream, "stream", "Streams"),
    (Group::PubSub, "pubsub", "Pub/sub"),
    (Group::Transactions, "transactions", "Transactions"),
    (Group::Scripting, "scripting", "Scripts"),
    (Group::Server, "server", "Server"),
    (Group::Cluster, "cluster", "Cluster"),
];

#[cfg(test)]
const PREAMBLE: &str = "# Commands

Arguments, replies and error texts are those of Redis 8. `[ ]` is optional, `< >` groups, and `...` repeats. The
categories are the ones that ACL rules name.

This page is generated from the command table: `UPDATE_DOCS=1 cargo test -p ebbcache-commands reference` rewrites it.
";

pub fn group_name(wanted: Group) -> &'static str {
    GROUPS.iter().find(|(group, ..)| *group == wanted).expect("every group is listed").1
}

/// The flags that Redis also has, under its names.
pub fn flag_names(command: &Spec) -> Vec<String> {
    const SHOWN: Flags = Flags::from_bits_truncate(Flags::DANGEROUS.bits() - 1);
    (command.flags & SHOWN).iter_names().map(|(name, _)| name.to_lowercase()).collect()
}

#[cfg(test)]
fn reference() -> String {
    let mut page = PREAMBLE.to_owned();
    for (group, _, title) in GROUPS {
        page += &format!("\n## {title}\n\n| Command | What it does | Categories |\n|---|---|---|\n");
        for command in super::commands().iter().filter(|command| command.group == group && !command.is_container()) {
            let usage = format!("{} {}", command.name.to_uppercase().replace('|', " "), super::syntax::syntax(command));
            let [name, summary] = [usage.trim_end(), command.summary].map(|text| text.replace('|', "\\|"));
            page += &format!("| `{name}` | {summary} | {} |\n", command.categories().names().join(", "));
        }
    }
    page
}

#[test]
fn the_page_is_up_to_date() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/commands.md");
    if std::env::var_os("UPDATE_DOCS").is_some() {
        std::fs::write(path, reference()).unwrap();
    }
    let is_current = std::fs::read_to_string(path).unwrap() == reference();
    assert!(is_current, "run UPDATE_DOCS=1 cargo test -p ebbcache-commands reference");
}
