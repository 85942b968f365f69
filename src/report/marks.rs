//! The shapes and strokes that stand for a series.

use super::colors::Look;
use super::markup::xml;

/// The size of ticks and notes.
pub const SMALL: f64 = 10.0;
pub const GRID: &str = "#E6E6E6";
pub const INK: &str = "#333333";

/// A whole SVG file. `drawn` is the width and height that `body` takes, and it is scaled to `shown`.
pub fn document(
    drawn: [f64; 2],
    shown: [f64; 2],
    title: &str,
    description: &str,
    body: &str,
) -> String {
    let [width, height] = drawn;
    let [shown_width, shown_height] = shown;
    let title = xml(title);
    let description = xml(description);
    format!(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"{shown_width}\" height=\"{shown_height}\" \
         viewBox=\"0 0 {width} {height}\" preserveAspectRatio=\"none\" role=\"img\" \
         font-family=\"Helvetica, Arial, sans-serif\" font-size=\"{SMALL}\" fill=\"{INK}\">\n\
         <title>{title}</title>\n<desc>{description}</desc>\n\
         <rect width=\"{width}\" height=\"{height}\" fill=\"white\"/>\n{body}</svg>\n"
    )
}

#[derive(Clone, Copy)]
enum Shape {
    Circle,
    /// With a corner at the top, and then turned clockwise by so many sides.
    Polygon {
        sides: u32,
        turn: f64,
    },
}

const SHAPES: [Shape; 7] = [
    Shape::Circle,
    Shape::Polygon {
        sides: 4,
        turn: 0.5,
    },
    Shape::Polygon {
        sides: 4,
        turn: 0.0,
    },
    Shape::Polygon {
        sides: 3,
        turn: 0.5,
    },
    Shape::Polygon {
        sides: 5,
        turn: 0.0,
    },
    Shape::Polygon {
        sides: 3,
        turn: 0.25,
    },
    Shape::Polygon {
        sides: 3,
        turn: 0.75,
    },
];

/// A series's shape, centred on a point.
pub fn marker(look: &Look, x: f64, y: f64, size: f64, filled: bool) -> String {
    let fill = if filled { &look.color } else { "white" };
    let paint = format!("fill=\"{fill}\" stroke=\"{}\"", look.color);
    let Shape::Polygon { sides, turn } = SHAPES[look.shape % SHAPES.len()] else {
        return format!("<circle cx=\"{x:.1}\" cy=\"{y:.1}\" r=\"{size:.1}\" {paint}/>");
    };
    let corners = (0..sides).map(|corner| {
        let angle = (f64::from(corner) + turn) * std::f64::consts::TAU / f64::from(sides);
        let (sine, cosine) = libm::sincos(angle);
        (x + 1.25 * size * sine, y - 1.25 * size * cosine)
    });
    format!("<polygon points=\"{}\" {paint}/>", path(corners))
}

/// Colours come round again in the series that have dashes, so their bars are outlines.
pub fn bar_paint(look: &Look) -> String {
    if look.dashes.is_empty() {
        format!("fill=\"{}\"", look.color)
    } else {
        stroke(look)
    }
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

pub fn path(points: impl Iterator<Item = (f64, f64)>) -> String {
    points
        .map(|(x, y)| format!("{x:.1},{y:.1}"))
        .collect::<Vec<_>>()
        .join(" ")
}
