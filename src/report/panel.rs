//! One panel of a figure: its scales and its marks.

use std::collections::HashSet;

use super::cell::Cell;
use super::colors::Look;
use super::crowd::{Point, dots, thinned};
use super::marks::{GRID, INK, SMALL, bar_paint, marker, path, stroke};
use super::markup::{number, put, tick, width, xml};
use super::scale::Scale;
use super::spec::{Draw, ReferenceLine};

/// A curve has no more markers than about this.
const MARKERS_ON_A_CURVE: usize = 8;

/// What runs across a panel.
pub enum Across<'a> {
    /// With each level's value.
    Numbers(Scale, Vec<Option<f64>>),
    Names(&'a [String]),
}

pub struct Panel<'a> {
    pub draw: Draw,
    pub cells: &'a [Cell],
    pub looks: &'a [Look],
    pub series: &'a [String],
    pub across: Across<'a>,
    pub up: Scale,
    /// Where values were clipped.
    pub x_limits: Vec<f64>,
    pub y_limits: Vec<f64>,
    pub reference_lines: Vec<&'a ReferenceLine>,
    /// The figure has too many points to give each a shape of its own.
    pub is_crowded: bool,
    pub width: f64,
    pub height: f64,
}

/// Whether names must lean to fit below a panel.
pub fn names_lean(names: &[String], room: f64) -> bool {
    names
        .iter()
        .any(|name| width(name, SMALL) > room / names.len() as f64)
}

impl Panel<'_> {
    pub fn y(&self, value: f64) -> f64 {
        (1.0 - self.up.share(value)) * self.height
    }

    /// Where a cell's mean is drawn, if it can be.
    pub fn place(&self, cell: &Cell) -> Option<Point> {
        let share = match &self.across {
            Across::Numbers(scale, values) => {
                scale.share(values[cell.at.x].filter(|&value| scale.can_show(value))?)
            }
            Across::Names(names) => {
                // Bars and points of one name stand side by side.
                let offset = (cell.at.color as f64 + 0.5) / self.looks.len() as f64 - 0.5;
                let shift = if self.draw == Draw::Lines {
                    0.0
                } else {
                    0.8 * offset
                };
                (cell.at.x as f64 + 0.5 + shift) / names.len() as f64
            }
        };
        let mean = cell.mean.filter(|&mean| self.up.can_show(mean))?;
        Some((share * self.width, self.y(mean)))
    }

    fn is_clipped(&self, cell: &Cell) -> bool {
        let x = match &self.across {
            Across::Numbers(_, values) => values[cell.at.x],
            Across::Names(_) => None,
        };
        cell.clipped > 0 || x.is_some_and(|x| self.x_limits.contains(&x))
    }

    /// With its top left corner at the origin.
    pub fn svg(&self) -> String {
        let mut svg = String::new();
        self.y_ticks(&mut svg);
        self.x_ticks(&mut svg);
        self.limits_and_frame(&mut svg);
        for cells in self.cells.chunk_by(|a, b| a.at.color == b.at.color) {
            if self.draw == Draw::Lines {
                self.curve(cells, &mut svg);
            } else if self.is_crowded {
                self.crowd(cells, &mut svg);
            } else {
                for cell in cells {
                    self.mark(cell, &mut svg);
                }
            }
        }
        self.clipping_marks(&mut svg);
        svg
    }

    fn clipping_marks(&self, svg: &mut String) {
        let mut taken = HashSet::new();
        for cell in self.cells.iter().filter(|cell| self.is_clipped(cell)) {
            if let Some((x, y)) = self.place(cell)
                && taken.insert((cell.at.color, x as i64, y as i64))
            {
                let triangle =
                    path([(x - 3.5, y - 4.0), (x + 3.5, y - 4.0), (x, y - 10.0)].into_iter());
                let color = &self.looks[cell.at.color].color;
                put!(
                    svg,
                    "<polygon class=\"clipped\" points=\"{triangle}\" fill=\"white\" stroke=\"{color}\"/>"
                );
            }
        }
    }

    /// The points of one colour. Those that diverged are hollow, as their shapes would be.
    fn crowd(&self, cells: &[Cell], svg: &mut String) {
        let color = &self.looks[cells[0].at.color].color;
        let diverged = cells.iter().filter(|cell| !cell.diverged_runs.is_empty());
        *svg += &dots(cells.iter().filter_map(|it| self.place(it)), color, 2.4);
        *svg += &dots(diverged.filter_map(|it| self.place(it)), "white", 1.2);
    }

    fn y_ticks(&self, svg: &mut String) {
        for &value in &self.up.ticks {
            let y = self.y(value);
            put!(
                svg,
                "<path d=\"M0,{y:.1}H{}\" stroke=\"{GRID}\"/>",
                self.width
            );
            put!(
                svg,
                "<text x=\"-5\" y=\"{:.1}\" text-anchor=\"end\">{}</text>",
                y + 3.5,
                tick(value)
            );
        }
    }

    fn x_ticks(&self, svg: &mut String) {
        match &self.across {
            Across::Numbers(scale, _) => {
                for &value in &scale.ticks {
                    self.x_tick(scale.share(value), &tick(value), false, svg);
                }
            }
            Across::Names(names) => {
                let leans = names_lean(names, self.width);
                for (index, name) in names.iter().enumerate() {
                    self.x_tick((index as f64 + 0.5) / names.len() as f64, name, leans, svg);
                }
            }
        }
    }

    fn x_tick(&self, share: f64, text: &str, leans: bool, svg: &mut String) {
        let x = share * self.width;
        let pose = if leans {
            "rotate(-40)"
        } else {
            "translate(0,3)"
        };
        let anchor = if leans { "end" } else { "middle" };
        put!(
            svg,
            "<path d=\"M{x:.1},{}v3\" stroke=\"{INK}\"/>",
            self.height
        );
        put!(
            svg,
            "<text transform=\"translate({x:.1},{}) {pose}\" text-anchor=\"{anchor}\">{}</text>",
            self.height + 11.0,
            xml(text)
        );
    }

    fn limits_and_frame(&self, svg: &mut String) {
        let Self { width, height, .. } = self;
        let dashed = format!("stroke=\"{INK}\" stroke-width=\"0.7\" stroke-dasharray=\"3 3\"");
        for &limit in &self.y_limits {
            let y = self.y(limit);
            put!(svg, "<path d=\"M0,{y:.1}H{width}\" {dashed}/>");
        }
        if let Across::Numbers(scale, _) = &self.across {
            for &limit in &self.x_limits {
                let x = scale.share(limit) * width;
                put!(svg, "<path d=\"M{x:.1},0V{height}\" {dashed}/>");
            }
        }
        put!(
            svg,
            "<path d=\"M0,0V{height}H{width}\" fill=\"none\" stroke=\"{INK}\"/>"
        );
    }

    fn curve(&self, cells: &[Cell], svg: &mut String) {
        let color = cells[0].at.color;
        let look = &self.looks[color];
        let marker_spacing = cells.len().div_ceil(MARKERS_ON_A_CURVE);
        // A value that cannot be drawn leaves a gap.
        let stretches = cells.split(|cell| self.place(cell).is_none());
        for stretch in stretches.filter(|stretch| !stretch.is_empty()) {
            let places: Vec<_> = stretch.iter().filter_map(|cell| self.place(cell)).collect();
            if stretch.iter().any(|cell| cell.band.is_some()) {
                let outline = self.band_outline(stretch, &places);
                put!(
                    svg,
                    "<polygon points=\"{outline}\" fill=\"{}\" fill-opacity=\"0.18\"/>",
                    look.color
                );
            }
            put!(
                svg,
                "<polyline points=\"{}\" {}/>",
                path(thinned(&places).into_iter()),
                stroke(look)
            );
            let stands_alone = stretch.len() == 1;
            for (index, (cell, &(x, y))) in stretch.iter().zip(&places).enumerate() {
                if stands_alone {
                    self.whisker(cell, x, &look.color, svg);
                }
                // Staggered by colour, so that curves that coincide still show their markers.
                if stands_alone || (index + color).is_multiple_of(marker_spacing) {
                    put!(
                        svg,
                        "<g>{}{}</g>",
                        self.tooltip(cell),
                        marker(look, x, y, 2.2, true)
                    );
                }
            }
        }
    }

    /// Along the lower edge, and back along the upper one.
    fn band_outline(&self, cells: &[Cell], places: &[Point]) -> String {
        let mut lower = Vec::new();
        let mut upper = Vec::new();
        for (cell, &(x, y)) in cells.iter().zip(places) {
            let [low, high] = cell.band.map_or([y, y], |ends| ends.map(|end| self.y(end)));
            lower.push((x, low));
            upper.push((x, high));
        }
        let back = thinned(&upper).into_iter().rev();
        path(thinned(&lower).into_iter().chain(back))
    }

    fn mark(&self, cell: &Cell, svg: &mut String) {
        let Some((x, y)) = self.place(cell) else {
            return;
        };
        let look = &self.looks[cell.at.color];
        if let (Draw::Bars, Across::Names(names)) = (self.draw, &self.across) {
            let thickness = 0.74 * self.width / (names.len() * self.looks.len()) as f64;
            let base = self.y(0.0);
            let left = x - thickness / 2.0;
            let top = y.min(base);
            let length = (y - base).abs().max(0.8);
            let size = format!(
                "x=\"{left:.1}\" y=\"{top:.1}\" width=\"{thickness:.1}\" height=\"{length:.1}\""
            );
            put!(
                svg,
                "<rect {size} {}>{}</rect>",
                bar_paint(look),
                self.tooltip(cell)
            );
            self.whisker(cell, x, INK, svg);
        } else {
            self.whisker(cell, x, &look.color, svg);
            let shape = marker(look, x, y, 2.6, cell.diverged_runs.is_empty());
            put!(svg, "<g opacity=\"0.85\">{}{shape}</g>", self.tooltip(cell));
        }
    }

    fn whisker(&self, cell: &Cell, x: f64, color: &str, svg: &mut String) {
        if let Some([low, high]) = cell.band.map(|band| band.map(|end| self.y(end))) {
            let left = x - 2.0;
            put!(
                svg,
                "<path d=\"M{x:.1},{low:.1}V{high:.1}M{left:.1},{low:.1}h4M{left:.1},{high:.1}h4\" stroke=\"{color}\"/>"
            );
        }
    }

    fn tooltip(&self, cell: &Cell) -> String {
        let show = |value: f64| number(value, None);
        let x = match &self.across {
            Across::Numbers(_, values) => values[cell.at.x].map(show).unwrap_or_default(),
            Across::Names(names) => names[cell.at.x].clone(),
        };
        let mean = cell.mean.map(show).unwrap_or_default();
        let mut text = format!("{} at {x}: {mean}", self.series[cell.at.color]);
        if let Some([low, high]) = cell.band {
            text += &format!(" ({} to {})", show(low), show(high));
        }
        format!("<title>{}</title>", xml(text.trim()))
    }
}
