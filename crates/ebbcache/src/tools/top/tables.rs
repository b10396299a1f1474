//! The panels that list.

use std::collections::BTreeMap;

use ratatui::Frame;
use ratatui::layout::{Constraint, Rect};
use ratatui::style::Stylize;
use ratatui::text::{Line, Text};
use ratatui::widgets::{Paragraph, Row, Table, Wrap};

use super::history::History;
use super::sample::{Answer, Fields};
use super::units::{count, percent, several, size, time};
use super::{note, panel};

/// The least that the first column gets, before others are left out.
const NAME_WIDTH: usize = 10;
const FORECAST: [&str; 6] = ["1s", "10s", "1m", "10m", "1h", "1d"];

/// The first column is a name. The others are figures, of which the last go first where there is no room.
fn table<const N: usize>(
    frame: &mut Frame,
    area: Rect,
    title: &str,
    header: [&str; N],
    rows: Answer<Vec<[String; N]>>,
) {
    let area = panel(frame, area, title);
    let rows = match rows {
        Ok(rows) if rows.is_empty() => return note(frame, area, "none"),
        Ok(rows) => rows,
        Err(reason) => return note(frame, area, &reason),
    };
    let width = |column: usize| {
        rows.iter().map(|row| row[column].chars().count()).fold(header[column].len().max(5), usize::max)
    };
    let mut left = usize::from(area.width).saturating_sub(NAME_WIDTH);
    let widths = (1..N).map(width).map_while(|width| {
        left = left.checked_sub(width + 1)?;
        Some(Constraint::Length(width as u16))
    });
    let widths: Vec<_> = std::iter::once(Constraint::Fill(1)).chain(widths).collect();
    let shown = widths.len();
    let row = |cells: [String; N]| {
        let cells = cells.into_iter().take(shown).map(Line::from).enumerate();
        Row::new(cells.map(|(column, cell)| if column == 0 { cell } else { cell.right_aligned() }))
    };
    frame.render_widget(Table::new(rows.into_iter().map(row), widths).header(row(header.map(Into::into)).dim()), area);
}

fn rows_of<T>(answer: &Answer<Vec<Fields>>, row: impl FnMut(&Fields) -> T) -> Answer<Vec<T>> {
    answer.as_ref().map(|items| items.iter().map(row).collect()).map_err(Clone::clone)
}

pub fn prefixes(frame: &mut Frame, area: Rect, history: &History) {
    let data = history.latest.info.number("used_memory_dataset") + history.latest.info.number("used_memory_tables");
    let rows = rows_of(&history.latest.prefixes, |it| {
        let (bytes, hits) = (it.number("bytes"), it.number("hits"));
        [
            it.text("prefix").into(),
            size(bytes),
            count(it.number("keys")),
            percent(hits, hits + it.number("misses")),
            percent(it.number("share-without-ttl"), 1.0),
            count(it.number("evictions")),
            percent(bytes.min(data), data),
        ]
    });
    table(frame, area, "Prefixes", ["prefix", "size", "keys", "hits", "no TTL", "evicted", "of data"], rows);
}

pub fn hot_keys(frame: &mut Frame, area: Rect, history: &History) {
    let rows = rows_of(&history.latest.hot_keys, |it| {
        let db = if it.number("db") == 0.0 { String::new() } else { format!("[{}] ", it.text("db")) };
        [db + it.text("key"), percent(it.number("share"), 1.0)]
    });
    table(frame, area, "Hot keys", ["key", "share"], rows);
}

pub fn commands(frame: &mut Frame, area: Rect, history: &History) {
    let rate = |name: &str, figure: &str| history.rate(&format!("cmdstat_{name}.{figure}"));
    let mut calls: Vec<_> =
        history.latest.info.names_after("cmdstat_").map(|name| (rate(name, "calls"), name)).collect();
    calls.sort_by(|a, b| b.0.round().total_cmp(&a.0.round()).then(a.1.cmp(b.1)));
    let rows = calls.into_iter().filter(|it| it.0 > 0.0).map(|(calls, name)| {
        let errors = rate(name, "failed_calls") + rate(name, "rejected_calls");
        [name.replace('|', " "), count(calls), time(rate(name, "usec") / calls), count(errors)]
    });
    table(frame, area, "Commands", ["command", "calls/s", "each", "errors/s"], Ok(rows.collect()));
}

/// Grouped by name, or else by host.
pub fn clients(frame: &mut Frame, area: Rect, history: &History) {
    let rows = history.latest.clients.as_ref().map_err(Clone::clone).map(|clients| {
        let mut groups = BTreeMap::<&str, Vec<&Fields>>::new();
        for client in clients {
            let host = client.text("addr").rsplit_once(':').map_or("", |(host, _)| host);
            groups
                .entry(if client.text("name").is_empty() { host } else { client.text("name") })
                .or_default()
                .push(client);
        }
        let mut groups: Vec<_> = groups.into_iter().collect();
        groups.sort_by_key(|(_, clients)| std::cmp::Reverse(clients.len()));
        let row = |(name, clients): (&str, Vec<&Fields>)| {
            let blocked = clients.iter().filter(|it| it.text("flags").contains('b')).count();
            let memory = clients.iter().map(|it| it.number("tot-mem")).sum();
            [name.into(), clients.len().to_string(), size(memory), blocked.to_string()]
        };
        groups.into_iter().map(row).collect()
    });
    let title = several(history.latest.info.number("connected_clients") as usize, "client");
    table(frame, area, &title, ["from", "conns", "memory", "blocked"], rows);
}

pub fn replication(frame: &mut Frame, area: Rect, history: &History) {
    let info = &history.latest.info;
    let mut lines = Vec::new();
    if info.text("role") == "slave" {
        lines.push(format!("replica of {}:{}", info.text("master_host"), info.text("master_port")).into());
        lines.push(match (info.text("master_link_status"), info.text("master_sync_in_progress")) {
            ("up", _) => "link up".green().into(),
            (_, "1") => "full sync".yellow().into(),
            _ => "link down".red().into(),
        });
    } else {
        lines.push(format!("primary, {}", several(info.number("connected_slaves") as usize, "replica")).into());
    }
    for replica in 0..info.number("connected_slaves") as usize {
        let field = |name| format!("slave{replica}.{name}");
        let behind = (info.number("master_repl_offset") - info.number(&field("offset"))).max(0.0);
        let state = match info.text(&field("state")) {
            "online" if info.number(&field("lag")) <= 1.0 => format!("-{}", size(behind)).green(),
            "online" => format!("-{} {}s", size(behind), info.text(&field("lag"))).red(),
            _ => "syncing".yellow(),
        };
        lines.push(Line::from(vec![
            format!("{}:{} ", info.text(&field("ip")), info.text(&field("port"))).into(),
            state,
        ]));
    }
    if lines.len() > 1 {
        lines.push(format!("stream {}/s", size(history.rate("master_repl_offset"))).dim().into());
    }
    let area = panel(frame, area, "Replication");
    frame.render_widget(Paragraph::new(lines).wrap(Wrap { trim: true }), area);
}

pub fn shards(frame: &mut Frame, area: Rect, history: &History, first: usize) {
    let rows = (first..history.shards()).map(|shard| {
        let number = |name| history.latest.info.number(&format!("shard{shard}.{name}"));
        let rate = |name| count(history.rate(&format!("shard{shard}.{name}")));
        [
            shard.to_string(),
            count(number("keys")),
            rate("commands"),
            history.hit_ratio(&format!("shard{shard}.")),
            size(number("used_memory")),
            rate("evicted_keys"),
            rate("expired_keys"),
            time(1000.0 * number("expiry_lag_ms")),
            size(number("slice")),
        ]
    });
    let header = ["shard", "keys", "cmds/s", "hits", "memory", "evicted/s", "expired/s", "lag", "slice"];
    table(frame, area, "Shards", header, Ok(rows.collect()));
}

pub fn expiring(frame: &mut Frame, area: Rect, history: &History) {
    let row = |span: &str| [span.into(), count(history.latest.memory.number(&format!("keys.expiring-in.{span}")))];
    table(frame, area, "Expiring", ["within", "keys"], Ok(FORECAST.map(row).into()));
}

pub fn doctor(frame: &mut Frame, area: Rect, history: &History) {
    let lines = history.latest.advice.lines().filter(|line| !line.is_empty());
    let area = panel(frame, area, "Memory doctor");
    frame.render_widget(Paragraph::new(Text::from_iter(lines)).wrap(Wrap { trim: true }), area);
}
