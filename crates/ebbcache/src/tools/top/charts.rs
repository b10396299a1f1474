//! The panels that draw.

use ratatui::Frame;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::style::{Color, Stylize};
use ratatui::text::{Line, Span};
use ratatui::widgets::{Bar, BarChart, RenderDirection, Sparkline};

use super::history::{History, Moment};
use super::units::{count, percent, size, time};
use super::{ACCENT, note, panel};

/// Each cause of misses, with its words and its colour.
const CAUSES: [(&str, &str, Color); 4] = [
    ("evicted", "evicted", Color::Red),
    ("expired", "expired", Color::Yellow),
    ("deleted", "deleted", Color::Magenta),
    ("never_written", "never written", Color::Blue),
];

/// A bar for each second, with the newest on the right, and the scale above.
fn over_time(frame: &mut Frame, area: Rect, history: &History, series: Series) {
    let [heading, bars] = area.layout(&Layout::vertical([Constraint::Length(1), Constraint::Fill(1)]));
    let values: Vec<_> = history.moments.iter().take(area.width.into()).map(series.value).collect();
    let (now, peak) = ((series.value)(&history.now()), values.iter().copied().fold(0.0, f64::max));
    let chart = Sparkline::default().data(values.iter().map(|value| value.ceil() as u64));
    frame.render_widget(chart.direction(RenderDirection::RightToLeft).fg(series.color), bars);
    frame.render_widget(Line::from(format!("peak {}", (series.unit)(peak))).dim().right_aligned(), heading);
    frame.render_widget(Span::from(format!("{}{} ", series.name, (series.unit)(now))).bold().not_dim(), heading);
}

struct Series {
    name: &'static str,
    value: fn(&Moment) -> f64,
    unit: fn(f64) -> String,
    color: Color,
}

pub fn throughput(frame: &mut Frame, area: Rect, history: &History) {
    let area = panel(frame, area, "Commands a second");
    over_time(frame, area, history, Series { name: "", value: |it| it.commands, unit: count, color: Color::Green });
}

pub fn latency(frame: &mut Frame, area: Rect, history: &History) {
    let [upper, lower] = panel(frame, area, "Latency").layout(&Layout::vertical([Constraint::Fill(1); 2]));
    over_time(
        frame,
        upper,
        history,
        Series { name: "ping ", value: |it| it.round_trip, unit: time, color: Color::Yellow },
    );
    over_time(frame, lower, history, Series { name: "p99 ", value: |it| it.p99, unit: time, color: Color::Magenta });
}

pub fn curve(frame: &mut Frame, area: Rect, history: &History) {
    let area = panel(frame, area, "Hit ratio by maxmemory");
    let points = match &history.latest.curve {
        Ok(points) => points,
        Err(reason) => return note(frame, area, reason),
    };
    let width = ((area.width + 1) / points.len().max(1) as u16).saturating_sub(1);
    let bars = points.iter().enumerate().map(|(index, &(limit, ratio))| {
        let color = if index == points.len() / 2 { ACCENT } else { Color::Blue };
        let label = if width < 6 { size(limit).trim_end_matches('B').into() } else { size(limit) };
        Bar::with_label(label, (1000.0 * ratio) as u64).text_value("").fg(color)
    });
    // A low bar has no room for its figure, so the figures stand above the chart.
    let figures = points.iter().map(|(_, ratio)| format!("{:^1$} ", percent(*ratio, 1.0), width.into()));
    let [heading, chart] = area.layout(&Layout::vertical([Constraint::Length(1), Constraint::Fill(1)]));
    frame.render_widget(figures.collect::<String>().bold(), heading);
    frame.render_widget(BarChart::vertical(bars.collect::<Vec<_>>()).bar_width(width).max(1000), chart);
}

/// One line: the shares of the causes as words, and as a bar in what room is left.
pub fn misses(history: &History, width: u16) -> Line<'static> {
    let causes = CAUSES.map(|(field, words, color)| (history.latest.misses.number(field), words, color));
    let total: f64 = causes.iter().map(|it| it.0).sum();
    if total == 0.0 {
        return "no misses to explain".dim().into();
    }
    let mut line = Line::from("misses ");
    let causes = causes.into_iter().filter(|it| it.0 >= total / 1000.0);
    line.extend(causes.clone().map(|(misses, words, color)| format!("{} {words}  ", percent(misses, total)).fg(color)));
    let room = usize::from(width).saturating_sub(line.width() + 1) as f64;
    line.extend(causes.map(|(misses, _, color)| "■".repeat((room * misses / total).round() as usize).fg(color)));
    line
}
