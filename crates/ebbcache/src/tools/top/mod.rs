//! `ebbcache top`.

mod charts;
mod history;
mod sample;
mod tables;
mod units;

use std::io::IsTerminal;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use history::History;
use ratatui::crossterm::event::{self, KeyCode, KeyModifiers};
use ratatui::layout::Constraint::{Fill, Length, Max, Min};
use ratatui::layout::{Layout, Rect};
use ratatui::style::{Color, Style, Stylize};
use ratatui::text::{Line, Text};
use ratatui::widgets::{Block, BorderType, Paragraph, Wrap};
use ratatui::{DefaultTerminal, Frame};
use sample::Sample;
use units::{count, size};

use super::link::{Link, Target};

const INTERVAL: Duration = Duration::from_secs(1);
const ACCENT: Color = Color::Cyan;
/// From this height on, both pages are shown together.
const TALL: u16 = 38;

struct Top<'t> {
    target: &'t Target,
    /// Or why it was lost.
    link: Result<Link>,
    history: History,
    shows_details: bool,
    first_shard: usize,
}

pub fn run(target: &Target) -> Result<()> {
    ensure!(std::io::stdout().is_terminal(), "top needs a terminal");
    let mut link = Link::open(target)?;
    let history = History::new(Sample::take(&mut link)?);
    let mut top = Top { target, link: Ok(link), history, shows_details: false, first_shard: 0 };
    let outcome = top.watch(&mut ratatui::try_init()?);
    ratatui::restore();
    outcome
}

/// Draws a panel's frame, and returns the area within.
fn panel(frame: &mut Frame, area: Rect, title: &str) -> Rect {
    let title = format!(" {title} ").fg(ACCENT).bold();
    let block = Block::bordered().border_type(BorderType::Rounded).border_style(Style::new().dark_gray()).title(title);
    frame.render_widget(&block, area);
    block.inner(area)
}

/// Says why a panel is empty.
fn note(frame: &mut Frame, area: Rect, reason: &str) {
    frame.render_widget(Paragraph::new(reason.trim_start_matches("ERR ")).dim().wrap(Wrap { trim: true }), area);
}

impl Top<'_> {
    fn watch(&mut self, terminal: &mut DefaultTerminal) -> Result<()> {
        let mut refresh_at = Instant::now() + INTERVAL;
        loop {
            terminal.draw(|frame| self.draw(frame))?;
            if !event::poll(refresh_at.saturating_duration_since(Instant::now()))? {
                refresh_at = Instant::now() + INTERVAL;
                self.refresh();
            } else if let Some(key) = event::read()?.as_key_press_event() {
                match key.code {
                    KeyCode::Char('q') | KeyCode::Esc => return Ok(()),
                    KeyCode::Char('c') if key.modifiers == KeyModifiers::CONTROL => return Ok(()),
                    KeyCode::Tab => self.shows_details = !self.shows_details,
                    KeyCode::Up => self.first_shard = self.first_shard.saturating_sub(1),
                    KeyCode::Down if self.first_shard + 1 < self.history.shards() => self.first_shard += 1,
                    _ => {}
                }
            }
        }
    }

    fn refresh(&mut self) {
        if self.link.is_err() {
            self.link = Link::open(self.target);
        }
        match self.link.as_mut().map(Sample::take) {
            Ok(Ok(sample)) => self.history.add(sample),
            Ok(Err(error)) => self.link = Err(error),
            Err(_) => {}
        }
    }

    fn draw(&self, frame: &mut Frame) {
        let [head, body, foot] = frame.area().layout(&Layout::vertical([Length(3), Fill(1), Length(1)]));
        frame.render_widget(self.summary(head.width), head);
        frame.render_widget(self.status(), foot);
        if self.shows_details {
            let [shards, rest] = body.layout(&Layout::vertical([Max(self.history.shards() as u16 + 3), Min(9)]));
            self.draw_details(frame, shards, rest);
        } else if frame.area().height < TALL {
            self.draw_overview(frame, body);
        } else {
            let [overview, details] = body.layout(&Layout::vertical([Fill(1), Length(9)]));
            let [shards, rest] = details.layout(&Layout::horizontal([Fill(2), Fill(3)]));
            self.draw_overview(frame, overview);
            self.draw_details(frame, shards, rest);
        }
    }

    fn draw_overview(&self, frame: &mut Frame, area: Rect) {
        let [upper, middle, lower] = area.layout(&Layout::vertical([Fill(8), Fill(7), Fill(5)]));
        let [throughput, latency, curve] = upper.layout(&Layout::horizontal([Fill(23), Fill(26), Fill(31)]));
        let [prefixes, hot_keys] = middle.layout(&Layout::horizontal([Fill(49), Fill(31)]));
        let [commands, clients, replication] = lower.layout(&Layout::horizontal([Fill(28), Fill(26), Fill(26)]));
        charts::throughput(frame, throughput, &self.history);
        charts::latency(frame, latency, &self.history);
        charts::curve(frame, curve, &self.history);
        tables::prefixes(frame, prefixes, &self.history);
        tables::hot_keys(frame, hot_keys, &self.history);
        tables::commands(frame, commands, &self.history);
        tables::clients(frame, clients, &self.history);
        tables::replication(frame, replication, &self.history);
    }

    fn draw_details(&self, frame: &mut Frame, shards: Rect, rest: Rect) {
        let [expiring, doctor] = rest.layout(&Layout::horizontal([Length(18), Fill(1)]));
        tables::shards(frame, shards, &self.history, self.first_shard);
        tables::expiring(frame, expiring, &self.history);
        tables::doctor(frame, doctor, &self.history);
    }

    fn summary(&self, width: u16) -> Text<'static> {
        let (history, info) = (&self.history, &self.history.latest.info);
        let title = format!("ebbcache {} at {}", info.text("ebbcache_version"), self.target.name());
        let limit = if info.number("maxmemory") > 0.0 { size(info.number("maxmemory")) } else { "no limit".into() };
        let figures = [
            ("hits", history.hit_ratio("keyspace_")),
            ("memory", format!("{} of {limit}", size(info.number("used_memory")))),
            ("evicted", count(history.rate("evicted_keys")) + "/s"),
            ("CPU", format!("{:.0}%", 100.0 * (history.rate("used_cpu_user") + history.rate("used_cpu_sys")))),
            ("resident", size(info.number("used_memory_rss"))),
        ];
        let figures =
            figures.into_iter().flat_map(|(name, figure)| [format!("{name} ").into(), (figure + "  ").bold()]);
        let setup = format!("  {}  {}", units::several(history.shards(), "shard"), info.text("maxmemory_policy"));
        Text::from(vec![
            Line::from(vec![title.fg(ACCENT).bold(), setup.into()]),
            figures.collect(),
            charts::misses(history, width),
        ])
    }

    fn status(&self) -> Line<'static> {
        if let Err(error) = &self.link {
            return format!("These figures are old: {error:#}").red().into();
        }
        let findings =
            self.history.latest.advice.lines().filter_map(|line| line.strip_prefix(" * ")?.split(':').next());
        let keys = if self.shows_details {
            "q quits  Tab: overview  arrows scroll  "
        } else {
            "q quits  Tab: shards and doctor  "
        };
        Line::from(vec![keys.dim(), findings.collect::<Vec<_>>().join(", ").yellow()])
    }
}

#[cfg(test)]
mod tests {
    use ratatui::Terminal;
    use ratatui::backend::TestBackend;

    use super::sample::Fields;
    use super::*;

    fn sample(at: Instant, calls: u32) -> Sample {
        let info = format!(
            "shards:2\nrole:master\nconnected_slaves:1\nslave0:ip=10.0.0.7,port=6379,state=online,offset=1000,lag=0\n\
             master_repl_offset:3048\ntotal_commands_processed:{calls}\ncmdstat_get:calls={calls},usec={calls}"
        );
        Sample {
            at,
            round_trip: Duration::from_micros(250),
            info: Fields::of_info(&info),
            memory: Fields::default(),
            misses: Fields::of_info("evicted:3\nexpired:1"),
            latencies: [(1, f64::from(calls) * 0.9), (8, f64::from(calls) * 0.1)].into(),
            curve: Ok([16, 32, 64, 128, 256].map(|it| (f64::from(it << 20), f64::from(it) / 320.0)).into()),
            prefixes: Ok(vec![Fields::of_info("prefix:user:\nbytes:2048")]),
            hot_keys: Err("NOPERM no keys for you".into()),
            clients: Ok(Vec::new()),
            advice: "Some things need attention.\n\n * Hot shard: shard 1".into(),
        }
    }

    #[test]
    fn every_answer_fits_80_by_24_and_no_size_breaks_the_drawing() {
        let (start, target) = (Instant::now(), Target::default());
        let mut history = History::new(sample(start, 0));
        history.add(sample(start + INTERVAL, 5000));
        let mut top =
            Top { target: &target, link: Err(anyhow::anyhow!("gone")), history, shows_details: false, first_shard: 0 };
        let screen = |top: &Top, width, height| {
            let mut terminal = Terminal::new(TestBackend::new(width, height)).unwrap();
            terminal.draw(|frame| top.draw(frame)).unwrap();
            // The test backend cannot print a screen without columns.
            if width == 0 { String::new() } else { terminal.backend().to_string() }
        };
        let shown = screen(&top, 80, 24);
        for text in
            ["5k", "ping 250µs", "p99 8.0µs", "80%", "256M", "75% evicted", "user:", "NOPERM", "6379 -2KB", "gone"]
        {
            assert!(shown.contains(text), "{text} is not in\n{shown}");
        }
        assert!(!shown.contains("Hot shard") && screen(&top, 130, TALL).contains("Hot shard"));
        for (width, height) in [(0, 0), (1, 1), (9, 50), (300, 5), (30, 12)] {
            top.shows_details = !top.shows_details;
            screen(&top, width, height);
        }
    }
}
