//! What each panel of a figure shows: its scales, its labels and its notes.

use std::collections::BTreeSet;

use super::cell::{Cell, Runs};
use super::colors::Look;
use super::crowd::MOST_SHAPES;
use super::frame::Datum;
use super::grid::Grid;
use super::marks::SMALL;
use super::markup::{tick, wrapped};
use super::panel::{Across, Panel};
use super::scale::Scale;
use super::spec::{Draw, Figure, ReferenceLine, Values, Wording};
use super::words::worded;

/// The least room for one name along x.
const ROOM_PER_NAME: f64 = 14.0;
const ROOM_PER_BAR: f64 = 6.0;

pub struct Drawing<'a> {
    pub spec: &'a Figure,
    pub grid: &'a Grid,
    pub wording: &'a Wording,
    /// For each colour.
    pub looks: Vec<Look>,
    /// For each colour, its name.
    pub series: Vec<String>,
    /// What stands along x, unless that is a scale of numbers.
    pub names: Option<Vec<String>>,
    pub panel_width: f64,
    pub panel_height: f64,
}

impl<'a> Drawing<'a> {
    pub fn new(spec: &'a Figure, grid: &'a Grid, wording: &'a Wording, looks: Vec<Look>) -> Self {
        let is_name = |x: &Vec<Datum>| matches!(x[0], Datum::Text(_) | Datum::Flag(_));
        let has_names = spec.draw == Draw::Bars || grid.xs.values.iter().any(is_name);
        let names = (0..grid.xs.len()).map(|level| grid.xs.words(level, wording).concat());
        let series = (0..grid.colors.len()).map(|level| grid.colors.heading(level, wording, true));
        let (usual_width, panel_height) = match grid.columns.len() {
            1 => (400.0, 220.0),
            2 => (300.0, 180.0),
            _ => (190.0, 140.0),
        };
        let room_per_name = match spec.draw {
            Draw::Lines => ROOM_PER_NAME,
            Draw::Bars | Draw::Points => (ROOM_PER_BAR * looks.len() as f64).max(ROOM_PER_NAME),
        };
        let name_count = if has_names { grid.xs.len() } else { 0 };
        Self {
            spec,
            grid,
            wording,
            looks,
            series: series.collect(),
            names: has_names.then(|| names.collect()),
            panel_width: (room_per_name * name_count as f64).max(usual_width),
            panel_height,
        }
    }

    pub fn is_crowded(&self) -> bool {
        self.spec.draw == Draw::Points && self.grid.cells.len() > MOST_SHAPES
    }

    fn reference_lines(&self, cells: &[Cell]) -> Vec<&'a ReferenceLine> {
        let is_shown = |column: &String| cells.iter().any(|cell| cell.metric == *column);
        let lines = self.spec.reference_lines.iter();
        lines
            .filter(|line| line.of.as_ref().is_none_or(is_shown))
            .collect()
    }

    pub fn panel(&'a self, cells: &'a [Cell]) -> Panel<'a> {
        let clipped = cells.iter().filter(|cell| cell.clipped > 0);
        let y_limits = clipped.flat_map(|cell| self.spec.layout.limits(&cell.metric));
        let y_limits = distinct(y_limits.filter(|limit| limit.is_finite()));
        let (across, x_limits) = self.across(cells);
        Panel {
            draw: self.spec.draw,
            cells,
            looks: &self.looks,
            series: &self.series,
            across,
            up: self.up(cells, &y_limits),
            x_limits,
            y_limits,
            reference_lines: self.reference_lines(cells),
            is_crowded: self.is_crowded(),
            width: self.panel_width,
            height: self.panel_height,
        }
    }

    /// Also gives the limits at which some x was clipped.
    fn across(&self, cells: &[Cell]) -> (Across<'_>, Vec<f64>) {
        if let Some(names) = &self.names {
            return (Across::Names(names), Vec::new());
        }
        let [low, high] = self.spec.layout.limits(&self.spec.x);
        let raw: Vec<_> = self.grid.xs.values.iter().map(|x| x[0].number()).collect();
        let shown: Vec<_> = raw.iter().map(|x| x.map(|x| x.clamp(low, high))).collect();
        let levels = || cells.iter().map(|cell| cell.at.x);
        let clipped = levels().filter(|&level| raw[level] != shown[level]);
        let limits = distinct(clipped.filter_map(|level| shown[level]));
        let is_log = self.spec.log.has(&self.spec.x);
        let mut values: Vec<_> = levels().filter_map(|level| shown[level]).collect();
        values.extend(self.reference_lines(cells).iter().filter_map(|line| line.x));
        let scale = Scale::new(values.into_iter(), is_log, 0.04);
        (Across::Numbers(scale, shown), limits)
    }

    fn up(&self, cells: &[Cell], limits: &[f64]) -> Scale {
        let is_log = self.spec.log.has(&cells[0].metric);
        let peers = if self.spec.share_y {
            &self.grid.cells
        } else {
            cells
        };
        let mut values = limits.to_vec();
        values.extend(self.reference_lines(cells).iter().filter_map(|line| line.y));
        let metrics: BTreeSet<_> = cells.iter().map(|cell| &cell.metric).collect();
        for peer in peers {
            if metrics.contains(&peer.metric) {
                values.extend(self.reach(peer, is_log));
            }
        }
        let padding = if limits.is_empty() { 0.05 } else { 0.1 };
        Scale::new(values.into_iter(), is_log, padding)
    }

    /// The values that a y scale must hold to show a cell.
    fn reach(&self, cell: &Cell, is_log: bool) -> Vec<f64> {
        let [low, high] = self.spec.layout.limits(&cell.metric);
        // On a log scale, a band that comes close to zero would squeeze all else. It runs off the bottom.
        let floor = if is_log {
            cell.mean.unwrap_or(0.0) / 3.0
        } else {
            f64::NEG_INFINITY
        };
        let mut values = Vec::from_iter(cell.mean);
        for end in cell.band.into_iter().flatten() {
            values.push(end.max(floor).clamp(low, high));
        }
        // A bar needs room below its top.
        if let (Draw::Bars, Some(mean)) = (self.spec.draw, cell.mean) {
            values.push(if is_log { mean / 2.0 } else { 0.0 });
        }
        values
    }

    /// What the marks alone would not tell, in lines that fit above the panel.
    pub fn notes(&self, panel: &Panel) -> Vec<String> {
        let mut notes = Vec::new();
        for cells in panel.cells.chunk_by(|a, b| a.at.color == b.at.color) {
            let mut parts = Runs::behind(cells).fates();
            let is_hidden = |cell: &&Cell| cell.mean.is_some() && panel.place(cell).is_none();
            let hidden = cells.iter().filter(is_hidden).count();
            if hidden > 0 {
                parts.push(format!("{hidden} off the scale"));
            }
            match self.series[cells[0].at.color].as_str() {
                _ if parts.is_empty() => {}
                "" => notes.push(parts.join(", ")),
                series => notes.push(format!("{series}: {}", parts.join(", "))),
            }
        }
        let first = &panel.cells[0];
        if self.spec.log.has(&first.metric) && self.only_metric(first.at.row).is_none() {
            notes.push("log scale".into());
        }
        let limits = panel.y_limits.iter().chain(&panel.x_limits);
        let limits: Vec<_> = limits.map(|&limit| tick(limit)).collect();
        if !limits.is_empty() {
            notes.push(format!("△ clipped at {}", limits.join(" and ")));
        }
        notes
            .iter()
            .flat_map(|note| wrapped(note, SMALL, panel.width))
            .collect()
    }

    /// The column that a row of panels shows, if it is just one.
    fn only_metric(&self, row: usize) -> Option<&str> {
        let cells = || self.grid.cells.iter().filter(|cell| cell.at.row == row);
        let first = &cells().next()?.metric;
        let is_only =
            cells().all(|cell| cell.metric == *first) && !matches!(self.spec.y, Values::ByColor(_));
        is_only.then_some(first)
    }

    pub fn y_label(&self, row: usize) -> String {
        let metric = self.only_metric(row);
        let usual = metric.map_or(String::new(), |metric| worded(metric, self.wording));
        let label = self.spec.y_label.as_deref().unwrap_or(&usual);
        with_scale(
            label,
            metric.is_some_and(|metric| self.spec.log.has(metric)),
        )
    }

    pub fn x_label(&self) -> String {
        with_scale(
            &worded(&self.spec.x, self.wording),
            self.spec.log.has(&self.spec.x),
        )
    }
}

fn with_scale(label: &str, is_log: bool) -> String {
    if is_log {
        format!("{label} (log)")
    } else {
        label.to_owned()
    }
}

/// In ascending order.
fn distinct(values: impl Iterator<Item = f64>) -> Vec<f64> {
    let mut values: Vec<_> = values.collect();
    values.sort_by(f64::total_cmp);
    values.dedup();
    values
}
