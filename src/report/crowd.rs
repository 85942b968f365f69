//! Drawing more marks than a panel has room for, in a file that stays small.

use std::collections::BTreeSet;

use super::markup::put;

/// With more points than this, a figure draws them as plain dots.
pub const MOST_SHAPES: usize = 2000;

pub type Point = (f64, f64);

/// One path that has a dot on each pixel with a point.
pub fn dots(points: impl Iterator<Item = Point>, color: &str, diameter: f64) -> String {
    let pixels: BTreeSet<_> = points
        .map(|(x, y)| (x.round() as i64, y.round() as i64))
        .collect();
    let mut svg = String::new();
    if pixels.is_empty() {
        return svg;
    }
    // Neighbours follow each other, so the steps between them are short to write.
    let mut steps = String::new();
    let mut previous = (0, 0);
    for (x, y) in pixels {
        steps += &format!("m{},{}h0", x - previous.0, y - previous.1);
        previous = (x, y);
    }
    put!(
        svg,
        "<path d=\"{steps}\" stroke=\"{color}\" stroke-width=\"{diameter}\" stroke-linecap=\"round\"/>"
    );
    svg
}

/// A curve that looks the same: of the points in each column of pixels, it keeps the first, the last, and the
/// two extremes.
pub fn thinned(curve: &[Point]) -> Vec<Point> {
    let mut kept = Vec::new();
    for column in curve.chunk_by(|a, b| a.0.floor() == b.0.floor()) {
        let by_height = |a: &usize, b: &usize| column[*a].1.total_cmp(&column[*b].1);
        let mut indices = BTreeSet::from([0, column.len() - 1]);
        indices.extend((0..column.len()).min_by(by_height));
        indices.extend((0..column.len()).max_by(by_height));
        kept.extend(indices.into_iter().map(|index| column[index]));
    }
    kept
}
