//! INFO.

mod activity;
mod fields;
mod keys;
mod memory;
mod replication;
mod server;

use fields::{Decimal, Fields, hundredths};

use super::prelude::*;
use crate::report::Report;

declare! { Server:
    /// Returns figures about the server.
    "info" -1 [LOADING DANGEROUS] [] => Data(info);
}

const USUAL_LEN: usize = 8 << 10;

struct Section {
    name: &'static str,
    is_default: bool,
    fill: fn(&Context, &Report, &mut Fields),
}

const SECTIONS: &[Section] = &[
    Section { name: "Server", is_default: true, fill: server::server },
    Section { name: "Clients", is_default: true, fill: server::clients },
    Section { name: "Memory", is_default: true, fill: memory::memory },
    Section { name: "Persistence", is_default: true, fill: server::persistence },
    Section { name: "Stats", is_default: true, fill: activity::stats },
    Section { name: "Replication", is_default: true, fill: replication::replication },
    Section { name: "CPU", is_default: true, fill: server::cpu },
    Section { name: "Hotkeys", is_default: true, fill: keys::hotkeys },
    Section { name: "Commandstats", is_default: false, fill: activity::commandstats },
    Section { name: "Errorstats", is_default: true, fill: activity::errorstats },
    Section { name: "Unknowncommands", is_default: true, fill: activity::unknown_commands },
    Section { name: "Latencystats", is_default: false, fill: activity::latencystats },
    Section { name: "Cluster", is_default: true, fill: server::cluster },
    Section { name: "Shards", is_default: true, fill: activity::shards },
    Section { name: "Keyspace", is_default: true, fill: activity::keyspace },
    Section { name: "Keysizes", is_default: true, fill: keys::keysizes },
];

/// Text from outside, such as a path, made fit for one field.
fn one_line(text: impl ToString) -> String {
    let text = text.to_string();
    if text.contains(char::is_control) { text.replace(char::is_control, " ") } else { text }
}

fn info(cx: &mut Context, args: Args) -> Result<()> {
    let is_named = |name: &str| args.clone().any(|word| word.eq_ignore_ascii_case(name.as_bytes()));
    let (all, defaults) = (is_named("all") || is_named("everything"), args.is_empty() || is_named("default"));
    let wanted: Vec<_> = SECTIONS.iter().filter(|it| all || (defaults && it.is_default) || is_named(it.name)).collect();
    let report = Report::exact(cx.server, &cx.keys);
    let mut fields = Fields { text: String::with_capacity(USUAL_LEN), is_alone: wanted.len() == 1 };
    for (index, section) in wanted.iter().enumerate() {
        fields.text.extend([if index == 0 { "# " } else { "\r\n# " }, section.name, "\r\n"]);
        (section.fill)(cx, &report, &mut fields);
    }
    cx.reply.text(fields.text);
    Ok(())
}
