//! The figure of a verdict: each policy's value and interval on a line of its own, from the best down.

use super::findings::{Estimate, Findings, Policy};
use crate::report::marks::document;
use crate::report::markup::{put, tick, width, wrapped, xml};
use crate::report::scale::Scale;

const TEXT: f64 = 13.0;
const MARGIN: f64 = 16.0;
const ROW_HEIGHT: f64 = 44.0;
/// It then fits a phone, a little shrunk.
const LEAST_WIDTH: f64 = 480.0;
const GOOD: &str = "#0072B2";
const WEAK: &str = "#A15C00";
const GUESS: &str = "#6B6B6B";
const LOGGED: &str = "#222222";
/// The strip under each label, along which the marks lie.
const TRACK: &str = "#F0F2F4";
const TRACK_HEIGHT: f64 = 16.0;

struct Row {
    label: String,
    /// The value and what qualifies it.
    figures: String,
    estimate: Estimate,
    color: &'static str,
    is_guess: bool,
}

impl Row {
    fn of_policy(rank: usize, policy: &Policy) -> Self {
        let (color, qualifier) = match policy.support.as_str() {
            "good" => (GOOD, ""),
            "weak" => (WEAK, ", weak support"),
            _ => (GUESS, ", only a guess"),
        };
        let sampled = if policy.is_sampled { " (sampled)" } else { "" };
        Self {
            label: format!("{rank}. {}{sampled}", policy.name),
            figures: figures(&policy.estimate) + qualifier,
            estimate: policy.estimate,
            color,
            is_guess: policy.is_guess(),
        }
    }

    fn of_logs(estimate: Estimate) -> Self {
        Self {
            label: "What the logs earned".into(),
            figures: figures(&estimate),
            estimate,
            color: LOGGED,
            is_guess: false,
        }
    }

    fn least_width(&self) -> f64 {
        width(&self.label, TEXT) + width(&self.figures, TEXT) + 3.0 * MARGIN
    }
}

fn figures(estimate: &Estimate) -> String {
    match estimate.interval_in_words() {
        Some(interval) => format!("{} ({interval})", estimate.value_in_words()),
        None => estimate.value_in_words(),
    }
}

/// A wild guess must not squeeze the intervals, so guesses count only if there is nothing else.
fn scale_of(rows: &[Row]) -> Scale {
    let mut values = Vec::new();
    for row in rows.iter().filter(|row| !row.is_guess) {
        values.extend(row.estimate.value);
        values.extend(row.estimate.interval.into_iter().flatten());
    }
    let least = values.iter().copied().fold(f64::INFINITY, f64::min);
    let most = values.iter().copied().fold(f64::NEG_INFINITY, f64::max);
    let span = most - least;
    let has_supported_policy = rows.iter().any(|row| matches!(row.color, GOOD | WEAK));
    let is_near = |guess: &f64| (least - span..=most + span).contains(guess);
    let guesses = rows.iter().filter_map(|row| row.estimate.value);
    values.extend(guesses.filter(|guess| !has_supported_policy || is_near(guess)));
    Scale::new(values.into_iter(), false, 0.05)
}

pub struct Chart {
    rows: Vec<Row>,
    scale: Scale,
    pub width: f64,
}

impl Chart {
    pub fn new(findings: &Findings) -> Self {
        let mut rows = Vec::new();
        for (rank, policy) in (1..).zip(&findings.policies) {
            rows.push(Row::of_policy(rank, policy));
        }
        if findings.logged.value.is_some() {
            rows.push(Row::of_logs(findings.logged));
        }
        let widths = rows.iter().map(Row::least_width);
        Self {
            scale: scale_of(&rows),
            width: widths.fold(LEAST_WIDTH, f64::max).ceil(),
            rows,
        }
    }

    fn x(&self, value: f64) -> f64 {
        MARGIN + self.scale.share(value) * (self.width - 2.0 * MARGIN)
    }

    pub fn svg(&self, findings: &Findings, title: &str, description: &str) -> String {
        let mut body = String::new();
        for (index, row) in self.rows.iter().enumerate() {
            let top = (index + 1) as f64 * ROW_HEIGHT - TRACK_HEIGHT;
            body += &self.track(top, findings.logged.value);
            body += &self.row(row, top);
        }
        let bottom = self.rows.len() as f64 * ROW_HEIGHT;
        for &value in &self.scale.ticks {
            put!(
                body,
                "<text x=\"{:.1}\" y=\"{}\" text-anchor=\"middle\" font-size=\"12\">{}</text>",
                self.x(value),
                bottom + 16.0,
                tick(value)
            );
        }
        let mut base = bottom + 22.0;
        for line in wrapped(&findings.quantity(), TEXT, self.width) {
            base += 16.0;
            put!(
                body,
                "<text x=\"{}\" y=\"{base}\" text-anchor=\"middle\">{}</text>",
                self.width / 2.0,
                xml(&line)
            );
        }
        let size = [self.width, base + 10.0];
        let body = format!("<g font-size=\"{TEXT}\">\n{body}</g>\n");
        document(size, size, title, description, &body)
    }

    /// With the scale's ticks, and a dashed line at what the logs earned.
    fn track(&self, top: f64, logged: Option<f64>) -> String {
        let mut svg = String::new();
        put!(
            svg,
            "<rect x=\"{MARGIN}\" y=\"{top}\" width=\"{}\" height=\"{TRACK_HEIGHT}\" fill=\"{TRACK}\"/>",
            self.width - 2.0 * MARGIN
        );
        let upright = |value: f64| format!("d=\"M{:.1},{top}v{TRACK_HEIGHT}\"", self.x(value));
        for &value in &self.scale.ticks {
            put!(
                svg,
                "<path {} stroke=\"white\" stroke-width=\"2\"/>",
                upright(value)
            );
        }
        if let Some(logged) = logged {
            put!(
                svg,
                "<path {} stroke=\"{LOGGED}\" stroke-dasharray=\"4 2\"/>",
                upright(logged)
            );
        }
        svg
    }

    /// The marks on the track that starts at `top`, and the text above it.
    fn row(&self, row: &Row, top: f64) -> String {
        let base = top - 5.0;
        let color = row.color;
        let mut svg = String::new();
        put!(
            svg,
            "<text x=\"{MARGIN}\" y=\"{base}\" font-weight=\"bold\">{}</text>",
            xml(&row.label)
        );
        put!(
            svg,
            "<text x=\"{}\" y=\"{base}\" text-anchor=\"end\" fill=\"{color}\">{}</text>",
            self.width - MARGIN,
            xml(&row.figures)
        );
        let y = top + TRACK_HEIGHT / 2.0;
        if row.is_guess {
            // The truth may lie anywhere.
            put!(
                svg,
                "<path d=\"M{MARGIN},{y}H{}\" stroke=\"{color}\" stroke-dasharray=\"1 4\"/>",
                self.width - MARGIN
            );
        }
        if let Some([low, high]) = row.estimate.interval {
            put!(
                svg,
                "<path d=\"M{:.1},{y}H{:.1}\" stroke=\"{color}\" stroke-width=\"3\" stroke-linecap=\"round\"/>",
                self.x(low),
                self.x(high)
            );
        }
        if let Some(value) = row.estimate.value.filter(|&it| self.scale.holds(it)) {
            let fill = if row.is_guess { "white" } else { color };
            put!(
                svg,
                "<circle cx=\"{:.1}\" cy=\"{y}\" r=\"4\" fill=\"{fill}\" stroke=\"{color}\" stroke-width=\"1.5\"/>",
                self.x(value)
            );
        }
        svg
    }
}
