//! `--help`, the reference page and the Helm chart's list of directives, all written from the table.

use crate::directive::Directive;
use crate::inert::{INERT, REFUSED};
use crate::schema::{Setting, Traits};
use crate::table::TABLE;

fn groups() -> impl Iterator<Item = &'static [Setting]> {
    TABLE.chunk_by(|one, next| one.group == next.group)
}

/// The part of `--help` that lists every directive with its default.
pub fn help() -> String {
    let mut text = String::new();
    for group in groups() {
        text += &format!("\n{}:\n", group[0].group);
        for Setting { name, default, syntax, help, .. } in group {
            let default = if default.is_empty() { String::new() } else { format!(" [default: {default}]") };
            text += &format!("  --{name} <{syntax}>{default}\n      {help}\n").replace('`', "");
        }
    }
    text
}

/// The text of `docs/settings.md`.
pub fn reference() -> String {
    let mut page = String::from(include_str!("preamble.md"));
    for group in groups() {
        page += &format!("\n## {}\n\n| Directive | Values | Default | Meaning |\n|---|---|---|---|\n", group[0].group);
        page.extend(group.iter().map(row));
    }
    page += "\n## Refused\n\nThese promise something that ebbcache does not do, so they stop the start and fail in `CONFIG SET`.\n\n";
    page += "| Directive | Accepted value | Why |\n|---|---|---|\n";
    for inert in INERT.iter() {
        page.extend(inert.refusal.map(|why| format!("| `{}` | {} | {why} |\n", inert.name, literal(inert.default))));
    }
    page.extend(REFUSED.map(|(name, why)| format!("| `{name}` | none | {why} |\n")));
    page += "\n## Accepted without effect\n\nOne log line at start names those in use, and `CONFIG` keeps their values. \
        The server notifies a systemd that\nlistens, whatever `supervised` says.\n\n";
    let ignored: Vec<_> =
        INERT.iter().filter(|inert| inert.refusal.is_none()).map(|inert| literal(inert.name)).collect();
    page + &ignored.chunks(4).map(|names| names.join(", ")).collect::<Vec<_>>().join(",\n") + "\n"
}

/// The text of the chart's `files/directives.yaml`: for each name, what its value must match, and what to say if not.
pub fn chart_directives() -> String {
    let line = |name: &str, pattern: &str, hint: &str| format!("{name}: {{pattern: {pattern:?}, hint: {hint:?}}}\n");
    let mut lines = vec![line("include", ".*", ""), line("user", ".*", "")];
    lines.extend(REFUSED.map(|(name, why)| line(name, "$never", why)));
    for directive in Directive::all() {
        let (pattern, hint) = match directive {
            Directive::Setting(setting) => (setting.pattern.as_str(), format!("it takes {}", setting.syntax)),
            Directive::Inert(inert) => inert.refusal.map_or((".*", String::new()), |why| (inert.default, why.into())),
        };
        lines.extend(directive.names().map(|name| line(name, pattern, &hint)));
    }
    lines.sort();
    "# Generated from crates/settings/src. To update: UPDATE_DOCS=1 cargo test -p ebbcache-settings\n".to_owned()
        + &lines.concat()
}

fn literal(value: &str) -> String {
    if value.is_empty() { "`\"\"`".into() } else { format!("`{value}`") }
}

fn row(setting: &Setting) -> String {
    let mut meaning = String::from(setting.help);
    meaning.extend(setting.aliases.iter().map(|alias| format!(" Also `{alias}`.")));
    for (flag, note) in [(Traits::START_ONLY, " *Start only.*"), (Traits::PROTECTED, " *Protected.*")] {
        meaning.extend(setting.traits.contains(flag).then_some(note));
    }
    format!("| `{}` | {} | {} | {meaning} |\n", setting.name, setting.syntax, literal(setting.default))
}
