//! Lays a figure out: a legend above a grid of panels.

use super::cell::Cell;
use super::colors::Look;
use super::drawing::Drawing;
use super::guides::reference_lines;
use super::marks::{SMALL, bar_paint, marker, stroke};
use super::markup::{put, width, wrapped, xml};
use super::panel::names_lean;
use super::spec::Draw;

/// The size of labels and headings.
const LARGE: f64 = 12.0;
/// The height of a line of those.
const LINE: f64 = 14.0;
/// That of a line of notes.
const NOTE_LINE: f64 = 12.0;
/// The room for a y scale's numbers.
const GUTTER: f64 = 50.0;
const BOLD: &str = " font-weight=\"bold\"";

/// A figure that has been laid out.
pub struct Picture {
    /// The elements of its SVG.
    pub body: String,
    /// Its width and height.
    pub size: [f64; 2],
}

pub fn lay_out(drawing: &Drawing) -> Picture {
    Canvas::new(drawing).picture()
}

/// Text that has been broken into lines.
type Lines = Vec<String>;

/// Lays a drawing out, from the top down.
struct Canvas<'a> {
    drawing: &'a Drawing<'a>,
    /// For each row of panels.
    y_labels: Vec<Lines>,
    row_headings: Vec<Lines>,
    body: String,
    /// Where the next thing goes.
    top: f64,
}

impl<'a> Canvas<'a> {
    fn new(drawing: &'a Drawing<'a>) -> Self {
        let rows = &drawing.grid.rows;
        let upright = |text: String| wrapped(&text, LARGE, drawing.panel_height + 20.0);
        Self {
            drawing,
            y_labels: (0..rows.len())
                .map(|row| upright(drawing.y_label(row)))
                .collect(),
            row_headings: (0..rows.len())
                .map(|row| upright(rows.heading(row, drawing.wording, false)))
                .collect(),
            body: String::new(),
            top: 4.0,
        }
    }

    fn left_of(&self, column: usize) -> f64 {
        let stride = self.drawing.panel_width + GUTTER + 8.0;
        6.0 + tallest(&self.y_labels) + GUTTER + column as f64 * stride
    }

    /// Of the last panel.
    fn right(&self) -> f64 {
        self.left_of(self.drawing.grid.columns.len() - 1) + self.drawing.panel_width
    }

    fn width(&self) -> f64 {
        let panels = self.right() + 18.0 + tallest(&self.row_headings);
        let legend = self.left_of(0) + 32.0 + widest(&self.drawing.series, LARGE);
        panels.max(legend).ceil()
    }

    /// The length of the longest name along x, if they have to lean.
    fn leaning_length(&self) -> Option<f64> {
        let names = self.drawing.names.as_ref()?;
        names_lean(names, self.drawing.panel_width).then(|| widest(names, SMALL))
    }

    fn picture(mut self) -> Picture {
        let drawing = self.drawing;
        self.legend();
        self.column_headings();
        for cells in drawing.grid.cells.chunk_by(|a, b| a.at.row == b.at.row) {
            self.row_of_panels(cells);
        }
        let left = self.left_of(0);
        let x_label = wrapped(&drawing.x_label(), LARGE, self.right() - left);
        let place = format!("translate({},{:.1})", (left + self.right()) / 2.0, self.top);
        self.body += &centred(&x_label, &place, "");

        // A leaning name reaches to the left of its panel.
        let overhang = self
            .leaning_length()
            .map_or(0.0, |length| (0.77 * length - left).max(0.0).ceil());
        let width = self.width() + overhang;
        let height = (self.top + x_label.len() as f64 * LINE + 8.0).ceil();
        Picture {
            body: format!(
                "<g transform=\"translate({overhang},0)\">\n{}</g>\n",
                self.body
            ),
            size: [width, height],
        }
    }

    fn legend(&mut self) {
        let drawing = self.drawing;
        if drawing.grid.colors.names.is_empty() {
            return;
        }
        let left = self.left_of(0);
        let mut x = left;
        let mut y = 14.0;
        for (look, name) in drawing.looks.iter().zip(&drawing.series) {
            if x > left && x + 26.0 + width(name, LARGE) > self.width() {
                x = left;
                y += 18.0;
            }
            put!(
                self.body,
                "{}<text x=\"{:.1}\" y=\"{}\" font-size=\"{LARGE}\">{}</text>",
                legend_key(drawing.spec.draw, look, x, y),
                x + 26.0,
                y + 4.0,
                xml(name)
            );
            x += 40.0 + width(name, LARGE);
        }
        self.top += y + 8.0;
    }

    fn column_headings(&mut self) {
        let drawing = self.drawing;
        let columns = &drawing.grid.columns;
        let mut headings = Vec::new();
        for column in 0..columns.len() {
            let heading = columns.heading(column, drawing.wording, true);
            let lines = wrapped(&heading, LARGE, drawing.panel_width);
            let middle = self.left_of(column) + drawing.panel_width / 2.0;
            self.body += &centred(&lines, &format!("translate({middle},{})", self.top), BOLD);
            headings.push(lines);
        }
        self.top += tallest(&headings);
    }

    fn row_of_panels(&mut self, cells: &'a [Cell]) {
        let drawing = self.drawing;
        let by_column = cells.chunk_by(|a, b| a.at.column == b.at.column);
        let panels: Vec<_> = by_column.map(|cells| drawing.panel(cells)).collect();
        let notes: Vec<_> = panels.iter().map(|panel| drawing.notes(panel)).collect();
        self.top += 10.0 + most_lines(&notes) * NOTE_LINE;
        for (panel, notes) in panels.iter().zip(&notes) {
            let left = self.left_of(panel.cells[0].at.column);
            put!(
                self.body,
                "<g class=\"panel\" transform=\"translate({left},{:.1})\">",
                self.top
            );
            for (index, note) in notes.iter().enumerate() {
                let y = 6.0 - NOTE_LINE * (notes.len() - index) as f64;
                put!(
                    self.body,
                    "<text class=\"note\" y=\"{y}\" font-style=\"italic\">{}</text>",
                    xml(note)
                );
            }
            put!(self.body, "{}{}</g>", panel.svg(), reference_lines(panel));
        }

        let row = cells[0].at.row;
        let middle = self.top + drawing.panel_height / 2.0;
        let on_the_left = format!("translate(4,{middle:.1}) rotate(-90)");
        self.body += &centred(&self.y_labels[row], &on_the_left, "");
        let edge = self.right() + 12.0 + tallest(&self.row_headings);
        let on_the_right = format!("translate({edge},{middle:.1}) rotate(90)");
        self.body += &centred(&self.row_headings[row], &on_the_right, BOLD);
        let below = self
            .leaning_length()
            .map_or(22.0, |length| 18.0 + 0.65 * length);
        self.top += drawing.panel_height + below;
    }
}

/// A sample of a series's marks, to the right of a point.
fn legend_key(draw: Draw, look: &Look, x: f64, y: f64) -> String {
    match draw {
        Draw::Bars => format!(
            "<path d=\"M{:.1},{}h12v10h-12z\" {}/>",
            x + 8.0,
            y - 5.0,
            bar_paint(look)
        ),
        Draw::Lines => {
            let marker = marker(look, x + 11.0, y, 2.8, true);
            format!("<path d=\"M{x:.1},{y}h22\" {}/>{marker}", stroke(look))
        }
        Draw::Points => marker(look, x + 15.0, y, 3.2, true),
    }
}

/// Lines of text, centred on the origin's x and going down from it.
fn centred(lines: &[String], transform: &str, style: &str) -> String {
    let mut svg = String::new();
    for (index, line) in lines.iter().enumerate() {
        let y = (index + 1) as f64 * LINE - 3.0;
        put!(
            svg,
            "<text y=\"{y}\" transform=\"{transform}\" text-anchor=\"middle\" font-size=\"{LARGE}\"{style}>{}</text>",
            xml(line)
        );
    }
    svg
}

fn most_lines(texts: &[Lines]) -> f64 {
    texts.iter().map(Vec::len).max().unwrap_or(0) as f64
}

fn tallest(texts: &[Lines]) -> f64 {
    most_lines(texts) * LINE
}

fn widest(texts: &[String], size: f64) -> f64 {
    texts
        .iter()
        .map(|text| width(text, size))
        .fold(0.0, f64::max)
}
