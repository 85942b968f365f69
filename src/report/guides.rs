//! The reference lines of a panel.

use super::crowd::Point;
use super::marks::{INK, SMALL, path};
use super::markup::{put, width, xml};
use super::panel::{Across, Panel};
use super::spec::ReferenceLine;

/// Between a linear scale and a logarithmic one, the diagonal is a curve.
const DIAGONAL_PIECES: u32 = 32;
/// The room that a label wants around it.
const CLEARANCE: f64 = 4.0;

pub fn reference_lines(panel: &Panel) -> String {
    let mut svg = String::new();
    for line in &panel.reference_lines {
        let points = course(panel, line);
        if points.is_empty() {
            continue;
        }
        put!(
            svg,
            "<polyline class=\"reference\" points=\"{}\" fill=\"none\" stroke=\"{INK}\" stroke-dasharray=\"6 3\"/>",
            path(points.iter().copied())
        );
        if let Some(label) = &line.label {
            let (left, base) = label_place(panel, &points, width(label, SMALL));
            put!(
                svg,
                "<text x=\"{left:.1}\" y=\"{base:.1}\" stroke=\"white\" stroke-width=\"3\" paint-order=\"stroke\">{}</text>",
                xml(label)
            );
        }
    }
    svg
}

/// The start of a label's baseline: beside the line and inside the panel, where it hides the fewest marks.
fn label_place(panel: &Panel, line: &[Point], length: f64) -> Point {
    let first = line[0];
    let last = line[line.len() - 1];
    let mut places = Vec::new();
    for share in [1.0, 0.0, 0.5, 0.75, 0.25] {
        let x = first.0 + share * (last.0 - first.0);
        let y = first.1 + share * (last.1 - first.1);
        for (left, base) in [
            (x - length - 3.0, y - 4.0),
            (x + 3.0, y + 12.0),
            (x - length - 3.0, y + 12.0),
        ] {
            let left = left.min(panel.width - length).max(3.0);
            places.push((left, base.clamp(SMALL, panel.height - 3.0)));
        }
    }
    let marks: Vec<_> = panel
        .cells
        .iter()
        .filter_map(|cell| panel.place(cell))
        .collect();
    let hidden = |&(left, base): &Point| {
        let across = left - CLEARANCE..left + length + CLEARANCE;
        let up = base - SMALL - CLEARANCE..base + CLEARANCE;
        marks
            .iter()
            .filter(|(x, y)| across.contains(x) && up.contains(y))
            .count()
    };
    places.into_iter().min_by_key(hidden).unwrap_or(last)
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
