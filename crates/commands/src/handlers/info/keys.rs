//! The sections about the sizes and the heat of keys.

use insight::SizeCounts;
use store::Kind;

use super::Fields;
use crate::context::Context;
use crate::report::Report;

/// In Redis's order.
const DISTRIBUTIONS: [(Kind, &str); 5] = [
    (Kind::String, "strings_sizes"),
    (Kind::List, "lists_items"),
    (Kind::Set, "sets_items"),
    (Kind::SortedSet, "zsets_items"),
    (Kind::Hash, "hashes_items"),
];

fn bin_name(least: usize) -> String {
    let power = least.checked_ilog(1024).unwrap_or(0);
    format!("{}{}", least >> (10 * power), ["", "K", "M", "G"][power as usize])
}

pub fn keysizes(cx: &Context, _: &Report, fields: &mut Fields) {
    for (db, kinds) in SizeCounts::sum(cx.server.shards.iter().map(|cell| &cell.key_sizes)) {
        for (kind, name) in DISTRIBUTIONS {
            let bins = kinds[kind as usize].iter().map(|(&least, keys)| format!("{}={keys}", bin_name(least)));
            let bins = bins.collect::<Vec<_>>().join(",");
            if !bins.is_empty() {
                fields.add(format_args!("db{}_distrib_{name}", db.0), bins);
            }
        }
    }
}

pub fn hotkeys(cx: &Context, _: &Report, fields: &mut Fields) {
    if let Some(session) = cx.services().hot_keys.session() {
        fields.add("hotkeys-tracking-active", u8::from(session.end.is_none()));
    }
}
