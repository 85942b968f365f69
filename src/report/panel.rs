//! One panel of a figure: its scales and its marks.

use super::cells::Cell;
use super::colors::Look;
use super::markup::{number, put, tick, width, xml};
use super::scale::Scale;
use super::spec::Draw;

pub const SMALL: f64 = 10.0;
const GRID: &str = "#E6E6E6";
pub const INK: &str = "#333333";

/// What runs across a panel.
#[derive(Clone)]
pub enum Across {
    /// With each level's value.
    Numbers(Scale, Vec<Option<f64>>),
    Names(Vec<String>),
}

pub struct Panel<'a> {
    pub draw: Draw,
    pub cells: &'a [Cell],
    pub looks: &'a [Look],
    pub series: &'a [String],
    pub across: Across,
    pub up: Scale,
    pub x_limits: Vec<f64>,
    pub y_limits: Vec<f64>,
    pub width: f64,
    pub height: f64,
}

/// Whether names must lean to fit below a panel.
pub fn names_lean(names: &[String], room: f64) -> bool {
    names
        .iter()
        .any(|name| width(name, SMALL) > room / names.len() as f64)
}

/// A series's shape, centred on a point.
pub fn marker(look: &Look, x: f64, y: f64, size: f64, filled: bool) -> String {
    let (sides, turn) = [
        (16, 0.0),
        (4, 0.5),
        (4, 0.0),
        (3, 0.5),
        (5, 0.0),
        (3, 0.25),
        (3, 0.75),
    ][look.shape % 7];
    let paint = format!(
        "fill=\"{}\" stroke=\"{}\"",
        if filled { &look.color } else { "white" },
        look.color
    );
    if sides == 16 {
        return format!("<circle cx=\"{x:.1}\" cy=\"{y:.1}\" r=\"{size:.1}\" {paint}/>");
    }
    let corners = (0..sides).map(|corner| {
        let (sine, cosine) =
            libm::sincos((f64::from(corner) + turn) * std::f64::consts::TAU / f64::from(sides));
        (x + 1.25 * size * sine, y - 1.25 * size * cosine)
    });
    format!("<polygon points=\"{}\" {paint}/>", path(corners))
}

pub fn stroke(look: &Look) -> String {
    let dashes = if look.dashes.is_empty() {
        String::new()
    } else {
        format!(" stroke-dasharray=\"{}\"", look.dashes)
    };
    format!(
        "fill=\"none\" stroke=\"{}\" stroke-width=\"1.6\" stroke-linejoin=\"round\"{dashes}",
        look.color
    )
}

fn path(points: impl Iterator<Item = (f64, f64)>) -> String {
    points
        .map(|(x, y)| format!("{x:.1},{y:.1}"))
        .collect::<Vec<_>>()
        .join(" ")
}

impl Panel<'_> {
    fn y(&self, value: f64) -> f64 {
        (1.0 - self.up.share(value)) * self.height
    }

    /// Where a cell's mean is drawn, if it can be.
    pub fn place(&self, cell: &Cell) -> Option<(f64, f64)> {
        let share = match &self.across {
            Across::Numbers(scale, values) => {
                scale.share(values[cell.x].filter(|&value| scale.can_show(value))?)
            }
            Across::Names(names) => {
                let offset = (cell.color as f64 + 0.5) / self.looks.len() as f64 - 0.5;
                (cell.x as f64
                    + 0.5
                    + if self.draw == Draw::Lines {
                        0.0
                    } else {
                        0.8 * offset
                    })
                    / names.len() as f64
            }
        };
        Some((
            share * self.width,
            self.y(cell.mean.filter(|&mean| self.up.can_show(mean))?),
        ))
    }

    fn is_clipped_across(&self, cell: &Cell) -> bool {
        matches!(&self.across, Across::Numbers(_, values) if values[cell.x].is_some_and(|x| self.x_limits.contains(&x)))
    }

    /// With its top left corner at the origin.
    pub fn svg(&self) -> String {
        let mut svg = self.frame();
        for cells in self.cells.chunk_by(|a, b| a.color == b.color) {
            match self.draw {
                Draw::Lines => self.curve(cells, &mut svg),
                Draw::Bars | Draw::Points => {
                    cells.iter().for_each(|cell| self.mark(cell, &mut svg))
                }
            }
        }
        for cell in self
            .cells
            .iter()
            .filter(|cell| cell.clipped > 0 || self.is_clipped_across(cell))
        {
            let Some((x, y)) = self.place(cell) else {
                continue;
            };
            let (corners, color) = (
                [(x - 3.5, y - 4.0), (x + 3.5, y - 4.0), (x, y - 10.0)],
                &self.looks[cell.color].color,
            );
            put!(
                svg,
                "<polygon class=\"clipped\" points=\"{}\" fill=\"white\" stroke=\"{color}\"/>",
                path(corners.into_iter())
            );
        }
        svg
    }

    fn frame(&self) -> String {
        let (mut svg, width, height) = (String::new(), self.width, self.height);
        for &value in &self.up.ticks {
            let y = self.y(value);
            put!(svg, "<path d=\"M0,{y:.1}H{width}\" stroke=\"{GRID}\"/>");
            put!(
                svg,
                "<text x=\"-5\" y=\"{:.1}\" text-anchor=\"end\">{}</text>",
                y + 3.5,
                tick(value)
            );
        }
        let (ticks, leans): (Vec<_>, _) = match &self.across {
            Across::Numbers(scale, _) => (
                scale
                    .ticks
                    .iter()
                    .map(|&it| (scale.share(it), tick(it)))
                    .collect(),
                false,
            ),
            Across::Names(names) => {
                let shares =
                    (0..names.len()).map(|index| (index as f64 + 0.5) / names.len() as f64);
                (
                    shares.zip(names.iter().cloned()).collect(),
                    names_lean(names, width),
                )
            }
        };
        for (share, text) in ticks {
            let (x, text) = (share * width, xml(&text));
            let pose = if leans {
                "rotate(-40)\" text-anchor=\"end"
            } else {
                "translate(0,3)\" text-anchor=\"middle"
            };
            put!(svg, "<path d=\"M{x:.1},{height}v3\" stroke=\"{INK}\"/>");
            put!(
                svg,
                "<text transform=\"translate({x:.1},{}) {pose}\">{text}</text>",
                height + 11.0
            );
        }
        let dashed = format!("stroke=\"{INK}\" stroke-width=\"0.7\" stroke-dasharray=\"3 3\"");
        for &limit in &self.y_limits {
            put!(
                svg,
                "<path d=\"M0,{:.1}H{width}\" {dashed}/>",
                self.y(limit)
            );
        }
        if let Across::Numbers(scale, _) = &self.across {
            self.x_limits.iter().for_each(|&it| {
                put!(
                    svg,
                    "<path d=\"M{:.1},0V{height}\" {dashed}/>",
                    scale.share(it) * width
                )
            });
        }
        put!(
            svg,
            "<path d=\"M0,0V{height}H{width}\" fill=\"none\" stroke=\"{INK}\"/>"
        );
        svg
    }

    fn curve(&self, cells: &[Cell], svg: &mut String) {
        let look = &self.looks[cells[0].color];
        // A value that cannot be drawn leaves a gap.
        for stretch in cells
            .split(|cell| self.place(cell).is_none())
            .filter(|stretch| !stretch.is_empty())
        {
            let places = || {
                stretch
                    .iter()
                    .filter_map(|cell| Some((cell, self.place(cell)?)))
            };
            let edge = |side: usize| {
                places().map(move |(cell, (x, y))| (x, cell.band.map_or(y, |it| self.y(it[side]))))
            };
            if stretch.iter().any(|cell| cell.band.is_some()) {
                let outline = path(edge(0).chain(edge(1).rev()));
                put!(
                    svg,
                    "<polygon points=\"{outline}\" fill=\"{}\" fill-opacity=\"0.18\"/>",
                    look.color
                );
            }
            put!(
                svg,
                "<polyline points=\"{}\" {}/>",
                path(places().map(|(_, place)| place)),
                stroke(look)
            );
            let every = cells.len().div_ceil(8);
            for (index, (cell, (x, y))) in places().enumerate() {
                if stretch.len() == 1 {
                    self.whisker(cell, x, &look.color, svg);
                }
                if (index + cell.color).is_multiple_of(every) || stretch.len() == 1 {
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

    fn mark(&self, cell: &Cell, svg: &mut String) {
        let (Some((x, y)), look) = (self.place(cell), &self.looks[cell.color]) else {
            return;
        };
        if let (Draw::Bars, Across::Names(names)) = (self.draw, &self.across) {
            let (thickness, base) = (
                0.74 * self.width / (names.len() * self.looks.len()) as f64,
                self.y(0.0),
            );
            let (left, top, length) = (x - thickness / 2.0, y.min(base), (y - base).abs().max(0.8));
            // Colours come round again in the series that have dashes.
            let paint = if look.dashes.is_empty() {
                format!("fill=\"{}\"", look.color)
            } else {
                stroke(look)
            };
            let size = format!(
                "x=\"{left:.1}\" y=\"{top:.1}\" width=\"{thickness:.1}\" height=\"{length:.1}\""
            );
            put!(svg, "<rect {size} {paint}>{}</rect>", self.tooltip(cell));
            self.whisker(cell, x, INK, svg);
        } else {
            self.whisker(cell, x, &look.color, svg);
            let shape = marker(
                look,
                x,
                y,
                2.6,
                cell.runs.iter().all(|(_, diverged)| !diverged),
            );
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
        let x = match &self.across {
            Across::Numbers(_, values) => values[cell.x]
                .map(|value| number(value, None))
                .unwrap_or_default(),
            Across::Names(names) => names[cell.x].clone(),
        };
        let mean = cell.mean.map(|mean| number(mean, None)).unwrap_or_default();
        let band = cell
            .band
            .map(|[low, high]| format!(" ({} to {})", number(low, None), number(high, None)));
        format!(
            "<title>{}</title>",
            xml(format!(
                "{} at {x}: {mean}{}",
                self.series[cell.color],
                band.unwrap_or_default()
            )
            .trim())
        )
    }
}
