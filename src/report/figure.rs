//! A figure: a legend above a grid of panels.

use anyhow::{Result, ensure};

use super::cells::{Cell, Grid, remarks, worded};
use super::colors::{Look, MOST_SERIES, Palette};
use super::frame::{self, Datum, Member};
use super::markup::{put, tick, width, wrapped, xml};
use super::page::Section;
use super::panel::{Across, INK, Panel, SMALL, marker, names_lean, stroke};
use super::scale::Scale;
use super::spec::{Draw, Figure, Values, Wording};

const MOST_PANELS: usize = 400;
const MOST_MARKS: usize = 100_000;
const MOST_NAMES: usize = 200;
const LARGE: f64 = 12.0;
const LINE: f64 = 14.0;
/// The room for a y scale's numbers.
const GUTTER: f64 = 50.0;

pub fn figure(
    name: &str,
    spec: &Figure,
    members: &[Member],
    wording: &Wording,
    palette: &mut Palette,
) -> Result<Section> {
    let plan = spec.plan();
    let grid = Grid::new(&plan, &frame::read(&plan, members)?)?;
    let is_numeric = spec.draw != Draw::Bars
        && grid
            .xs
            .values
            .iter()
            .all(|it| !matches!(it[0], Datum::Text(_) | Datum::Flag(_)));
    ensure!(
        grid.rows.len() * grid.columns.len() <= MOST_PANELS,
        "it has more than the limit of {MOST_PANELS} panels"
    );
    ensure!(
        grid.colors.len() <= MOST_SERIES,
        "it has more than the limit of {MOST_SERIES} colours"
    );
    ensure!(
        grid.cells.len() <= MOST_MARKS,
        "it has more than the limit of {MOST_MARKS} marks"
    );
    ensure!(
        is_numeric || grid.xs.len() <= MOST_NAMES,
        "its `x` has more than the limit of {MOST_NAMES} names"
    );
    ensure!(
        is_numeric || !spec.log.has(&spec.x),
        "`{}` is drawn as names, which have no logarithm",
        spec.x
    );
    let series: Vec<_> = (0..grid.colors.len())
        .map(|level| grid.colors.heading(level, wording, true))
        .collect();
    let drawing = Drawing {
        spec,
        grid: &grid,
        wording,
        looks: palette.looks(&grid.colors),
        series,
        is_numeric,
    };
    let (title, method) = (
        spec.layout.title.as_deref().unwrap_or(name),
        grid.method(&plan, wording),
    );
    let svg = drawing.svg(title, &method);
    let files = vec![
        (format!("{name}.svg"), svg.clone().into_bytes()),
        (format!("{name}.csv"), grid.csv(&plan)?),
    ];
    Ok(Section {
        name: name.into(),
        title: title.into(),
        caption: spec.layout.caption.clone(),
        method,
        body: svg,
        files,
    })
}

struct Drawing<'a> {
    spec: &'a Figure,
    grid: &'a Grid,
    wording: &'a Wording,
    looks: Vec<Look>,
    series: Vec<String>,
    is_numeric: bool,
}

/// Lines of text, centred on the origin's x and going down from it.
fn centred(lines: &[String], transform: &str, style: &str) -> String {
    let lines = lines.iter().enumerate().map(|(index, line)| {
        let y = (index + 1) as f64 * LINE - 3.0;
        format!(
            "<text y=\"{y}\" transform=\"{transform}\" text-anchor=\"middle\" font-size=\"{LARGE}\"{style}>{}</text>\n",
            xml(line)
        )
    });
    lines.collect()
}

fn tallest(texts: &[Vec<String>]) -> f64 {
    texts.iter().map(Vec::len).max().unwrap_or(0) as f64 * LINE
}

impl Drawing<'_> {
    fn panel_size(&self) -> (f64, f64) {
        let (usual, height) = match self.grid.columns.len() {
            1 => (400.0, 220.0),
            2 => (300.0, 180.0),
            _ => (190.0, 140.0),
        };
        let per_name = if self.spec.draw == Draw::Lines {
            14.0
        } else {
            (6.0 * self.looks.len() as f64).max(14.0)
        };
        (
            if self.is_numeric {
                usual
            } else {
                (per_name * self.grid.xs.len() as f64).max(usual)
            },
            height,
        )
    }

    fn names(&self) -> Vec<String> {
        (0..self.grid.xs.len())
            .map(|level| self.grid.xs.words(level, self.wording).concat())
            .collect()
    }

    fn limits(&self, name: &str) -> [f64; 2] {
        self.spec
            .layout
            .clip
            .get(name)
            .map_or([f64::NEG_INFINITY, f64::INFINITY], |clip| clip.limits())
    }

    fn panel<'a>(&'a self, cells: &'a [Cell]) -> Panel<'a> {
        let (spec, metric) = (self.spec, &cells[0].metric);
        let (mut x_limits, mut y_limits) = (Vec::new(), Vec::new());
        let across = if self.is_numeric {
            let [low, high] = self.limits(&spec.x);
            let raw: Vec<_> = self
                .grid
                .xs
                .values
                .iter()
                .map(|value| value[0].number())
                .collect();
            let values: Vec<_> = raw
                .iter()
                .map(|value| value.map(|value| value.clamp(low, high)))
                .collect();
            x_limits.extend(
                cells
                    .iter()
                    .filter(|cell| raw[cell.x] != values[cell.x])
                    .filter_map(|cell| values[cell.x]),
            );
            let scale = Scale::new(
                cells.iter().filter_map(|cell| values[cell.x]),
                spec.log.has(&spec.x),
                0.04,
            );
            Across::Numbers(scale, values)
        } else {
            Across::Names(self.names())
        };
        for cell in cells.iter().filter(|cell| cell.clipped > 0) {
            y_limits.extend(
                self.limits(&cell.metric)
                    .into_iter()
                    .filter(|limit| limit.is_finite()),
            );
        }
        for limits in [&mut x_limits, &mut y_limits] {
            limits.sort_by(f64::total_cmp);
            limits.dedup();
        }
        let is_log = spec.log.has(metric);
        let peers = if spec.share_y {
            &self.grid.cells[..]
        } else {
            cells
        };
        let peers = peers
            .iter()
            .filter(|peer| cells.iter().any(|cell| cell.metric == peer.metric));
        let values = peers.flat_map(|cell| {
            let [low, high] = self.limits(&cell.metric);
            // On a log scale, a band that comes close to zero would squeeze all else. It runs off the bottom.
            let floor = if is_log {
                cell.mean.unwrap_or(0.0) / 3.0
            } else {
                f64::NEG_INFINITY
            };
            let band = cell
                .band
                .into_iter()
                .flatten()
                .map(move |end| end.max(floor).clamp(low, high));
            // A bar needs room below its top.
            let base = cell
                .mean
                .filter(|_| spec.draw == Draw::Bars)
                .map(|mean| if is_log { mean / 2.0 } else { 0.0 });
            cell.mean.into_iter().chain(band).chain(base)
        });
        let up = Scale::new(
            values.chain(y_limits.iter().copied()),
            is_log,
            if y_limits.is_empty() { 0.05 } else { 0.1 },
        );
        let (width, height) = self.panel_size();
        Panel {
            draw: spec.draw,
            cells,
            looks: &self.looks,
            series: &self.series,
            across,
            up,
            x_limits,
            y_limits,
            width,
            height,
        }
    }

    /// What the marks alone would not tell.
    fn notes(&self, panel: &Panel) -> Vec<String> {
        let mut notes = Vec::new();
        for cells in panel.cells.chunk_by(|a, b| a.color == b.color) {
            let mut parts = remarks(cells.iter());
            let hidden = cells
                .iter()
                .filter(|cell| cell.mean.is_some() && panel.place(cell).is_none())
                .count();
            parts.extend((hidden > 0).then(|| format!("{hidden} off the scale")));
            let series = &self.series[cells[0].color];
            let prefix = if series.is_empty() {
                String::new()
            } else {
                format!("{series}: ")
            };
            notes.extend((!parts.is_empty()).then(|| prefix + &parts.join(", ")));
        }
        let Cell { row, metric, .. } = &panel.cells[0];
        notes.extend(
            (self.spec.log.has(metric) && self.only_metric(*row).is_none())
                .then(|| "log scale".into()),
        );
        let limits: Vec<_> = panel
            .y_limits
            .iter()
            .chain(&panel.x_limits)
            .map(|&limit| tick(limit))
            .collect();
        notes
            .extend((!limits.is_empty()).then(|| format!("△ clipped at {}", limits.join(" and "))));
        notes
            .iter()
            .flat_map(|note| wrapped(note, SMALL, panel.width))
            .collect()
    }

    /// The column that a row of panels shows, if it is just one.
    fn only_metric(&self, row: usize) -> Option<&String> {
        let mut metrics = self
            .grid
            .cells
            .iter()
            .filter(|cell| cell.row == row)
            .map(|cell| &cell.metric);
        metrics.next().filter(|first| {
            metrics.all(|it| it == *first) && !matches!(self.spec.y, Values::ByColor(_))
        })
    }

    fn y_label(&self, row: usize) -> String {
        let metric = self.only_metric(row);
        let label = self
            .spec
            .y_label
            .as_deref()
            .unwrap_or(metric.map_or("", |it| worded(it, self.wording)));
        self.with_scale(label, metric.is_some_and(|it| self.spec.log.has(it)))
    }

    fn with_scale(&self, label: &str, is_log: bool) -> String {
        if is_log {
            format!("{label} (log)")
        } else {
            label.to_owned()
        }
    }

    /// Returns its height.
    fn legend(&self, left: f64, right: f64, svg: &mut String) -> f64 {
        if self.grid.colors.names.is_empty() {
            return 0.0;
        }
        let (mut x, mut y) = (left, 14.0);
        for (look, name) in self.looks.iter().zip(&self.series) {
            if x > left && x + 26.0 + width(name, LARGE) > right {
                (x, y) = (left, y + 18.0);
            }
            let key = match self.spec.draw {
                Draw::Bars if look.dashes.is_empty() => {
                    format!(
                        "<path d=\"M{:.1},{}h12v10h-12z\" fill=\"{}\"/>",
                        x + 8.0,
                        y - 5.0,
                        look.color
                    )
                }
                Draw::Bars => format!(
                    "<path d=\"M{:.1},{}h12v10h-12z\" {}/>",
                    x + 8.0,
                    y - 5.0,
                    stroke(look)
                ),
                Draw::Lines => {
                    format!(
                        "<path d=\"M{x:.1},{y}h22\" {}/>{}",
                        stroke(look),
                        marker(look, x + 11.0, y, 2.8, true)
                    )
                }
                Draw::Points => marker(look, x + 15.0, y, 3.2, true),
            };
            put!(
                svg,
                "{key}<text x=\"{:.1}\" y=\"{}\" font-size=\"{LARGE}\">{}</text>",
                x + 26.0,
                y + 4.0,
                xml(name)
            );
            x += 40.0 + width(name, LARGE);
        }
        y + 8.0
    }

    fn svg(&self, title: &str, method: &str) -> String {
        let (grid, (panel_width, panel_height)) = (self.grid, self.panel_size());
        let rows = |text: &dyn Fn(usize) -> String| {
            (0..grid.rows.len())
                .map(|row| wrapped(&text(row), LARGE, panel_height + 20.0))
                .collect::<Vec<_>>()
        };
        let (y_labels, row_headings) = (
            rows(&|row| self.y_label(row)),
            rows(&|row| grid.rows.heading(row, self.wording, false)),
        );
        let column_headings: Vec<_> = (0..grid.columns.len())
            .map(|it| {
                wrapped(
                    &grid.columns.heading(it, self.wording, true),
                    LARGE,
                    panel_width,
                )
            })
            .collect();
        let left_of = |column: usize| {
            6.0 + tallest(&y_labels) + GUTTER + column as f64 * (panel_width + GUTTER + 8.0)
        };
        let right = left_of(grid.columns.len() - 1) + panel_width;
        let widest_key = self
            .series
            .iter()
            .map(|name| left_of(0) + 32.0 + width(name, LARGE))
            .fold(0.0, f64::max);
        let total_width = (right + 18.0 + tallest(&row_headings))
            .max(widest_key)
            .ceil();
        let names = if self.is_numeric {
            Vec::new()
        } else {
            self.names()
        };
        let longest_name = names
            .iter()
            .map(|name| width(name, SMALL))
            .fold(0.0, f64::max);
        let below_panel = if names_lean(&names, panel_width) {
            18.0 + 0.65 * longest_name
        } else {
            22.0
        };
        // A leaning name reaches to the left of its panel.
        let overhang = if below_panel > 22.0 {
            (0.77 * longest_name - left_of(0)).max(0.0).ceil()
        } else {
            0.0
        };

        let mut body = String::new();
        let mut top = 4.0 + self.legend(left_of(0), total_width, &mut body);
        for (column, heading) in column_headings.iter().enumerate() {
            body += &centred(
                heading,
                &format!("translate({},{top})", left_of(column) + panel_width / 2.0),
                " font-weight=\"bold\"",
            );
        }
        top += tallest(&column_headings);
        for cells in grid.cells.chunk_by(|a, b| a.row == b.row) {
            let panels: Vec<_> = cells
                .chunk_by(|a, b| a.column == b.column)
                .map(|cells| self.panel(cells))
                .collect();
            let notes: Vec<_> = panels.iter().map(|panel| self.notes(panel)).collect();
            top += 10.0 + tallest(&notes) / LINE * 12.0;
            for (panel, notes) in panels.iter().zip(&notes) {
                put!(
                    body,
                    "<g class=\"panel\" transform=\"translate({},{top:.1})\">",
                    left_of(panel.cells[0].column)
                );
                for (index, note) in notes.iter().enumerate() {
                    put!(
                        body,
                        "<text class=\"note\" y=\"{}\" font-style=\"italic\">{}</text>",
                        6 - 12 * (notes.len() - index) as i32,
                        xml(note)
                    );
                }
                put!(body, "{}</g>", panel.svg());
            }
            let (row, middle) = (cells[0].row, top + panel_height / 2.0);
            body += &centred(
                &y_labels[row],
                &format!("translate(4,{middle:.1}) rotate(-90)"),
                "",
            );
            let strip = format!(
                "translate({},{middle:.1}) rotate(90)",
                right + 12.0 + tallest(&row_headings)
            );
            body += &centred(&row_headings[row], &strip, " font-weight=\"bold\"");
            top += panel_height + below_panel;
        }
        let x_label = self.with_scale(
            worded(&self.spec.x, self.wording),
            self.spec.log.has(&self.spec.x),
        );
        let x_label = wrapped(&x_label, LARGE, right - left_of(0));
        body += &centred(
            &x_label,
            &format!("translate({},{top:.1})", (left_of(0) + right) / 2.0),
            "",
        );

        let (width, height) = (
            total_width + overhang,
            (top + x_label.len() as f64 * LINE + 8.0).ceil(),
        );
        let (title, method) = (xml(title), xml(method));
        format!(
            "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"{width}\" height=\"{height}\" viewBox=\"0 0 {width} {height}\" \
             role=\"img\" font-family=\"Helvetica, Arial, sans-serif\" font-size=\"{SMALL}\" fill=\"{INK}\">\n\
             <title>{title}</title>\n<desc>{method}</desc>\n<rect width=\"{width}\" height=\"{height}\" fill=\"white\"/>\n\
             <g transform=\"translate({overhang},0)\">\n{body}</g>\n</svg>\n"
        )
    }
}
