//! The reference lines of a panel.

use super::crowd::Point;
use super::marks::{INK, SMALL, path};
use super::markup::{put, width, xml};
use super::panel::{Across, Panel};
use super::spec::ReferenceLine;

/// Between a linear scale and a logarithmic one, the diagonal is a curve.
const DIAGONAL_PIECES: u32 = 32;

pub fn reference_lines(panel: &Panel) -> String {
    let mut svg = String::new();
    for line in &panel.reference_lines {
        let points = course(panel, line);
        let Some(&(x, y)) = points.last() else {
            continue;
        };
        put!(
            svg,
            "<polyline class=\"reference\" points=\"{}\" fill=\"none\" stroke=\"{INK}\" stroke-dasharray=\"6 3\"/>",
            path(points.iter().copied())
        );
        if let Some(label) = &line.label {
            // The label stands at the line's end, on whichever side is inside the panel.
            let left = (x - width(label, SMALL) - 3.0).max(3.0);
            let base = if y < 14.0 { y + 12.0 } else { y - 4.0 };
            put!(
                svg,
                "<text x=\"{left:.1}\" y=\"{base:.1}\" stroke=\"white\" stroke-width=\"3\" paint-order=\"stroke\">{}</text>",
                xml(label)
            );
        }
    }
    svg
}

/// From the left or the bottom. It is empty if the line misses the panel.
fn course(panel: &Panel, line: &ReferenceLine) -> Vec<Point> {
    if let Some(value) = line.y {
        return vec![(0.0, panel.y(value)), (panel.width, panel.y(value))];
    }
    let Across::Numbers(across, _) = &panel.across else {
        return Vec::new();
    };
    if let Some(value) = line.x {
        let x = across.share(value) * panel.width;
        return vec![(x, panel.height), (x, 0.0)];
    }
    let low = across.value_at(0.0).max(panel.up.value_at(0.0));
    let high = across.value_at(1.0).min(panel.up.value_at(1.0));
    if low >= high {
        return Vec::new();
    }
    let first = across.share(low);
    let last = across.share(high);
    let mut points = Vec::new();
    for piece in 0..=DIAGONAL_PIECES {
        let share = first + (last - first) * f64::from(piece) / f64::from(DIAGONAL_PIECES);
        points.push((share * panel.width, panel.y(across.value_at(share))));
    }
    points
}
