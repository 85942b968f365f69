//! Colours that readers with any common colour blindness can tell apart, backed up by shapes and dashes.

use std::collections::HashMap;

use super::frame::Datum;
use super::levels::Levels;

/// Okabe and Ito's palette, without its yellow, which vanishes on white.
const DISTINCT: [Rgb; 7] = [
    [0, 114, 178],
    [213, 94, 0],
    [0, 158, 115],
    [204, 121, 167],
    [230, 159, 0],
    [86, 180, 233],
    [0, 0, 0],
];
/// Stops along viridis, short of its palest end.
const ORDERED: [Rgb; 6] = [
    [68, 1, 84],
    [65, 68, 135],
    [42, 120, 142],
    [34, 168, 132],
    [122, 209, 81],
    [189, 223, 38],
];
/// Blue through white to orange, all light enough for black text.
const DIVERGING: [Rgb; 3] = [[103, 169, 222], [255, 255, 255], [240, 145, 75]];
const DASHES: [&str; 4] = ["", "6 3", "2 2", "7 2 2 2"];

type Rgb = [u8; 3];

pub const MOST_SERIES: usize = DISTINCT.len() * DASHES.len();

fn hex([red, green, blue]: Rgb) -> String {
    format!("#{red:02X}{green:02X}{blue:02X}")
}

fn blend(stops: &[Rgb], share: f64) -> String {
    let place = share.clamp(0.0, 1.0) * (stops.len() - 1) as f64;
    let below = stops[place as usize].map(f64::from);
    let above = stops[place.ceil() as usize].map(f64::from);
    let mix = |channel: usize| below[channel] + place.fract() * (above[channel] - below[channel]);
    hex(std::array::from_fn(|channel| mix(channel).round() as u8))
}

/// For a value from −1 to 1.
pub fn shade(value: f64) -> String {
    blend(&DIVERGING, (value + 1.0) / 2.0)
}

pub struct Look {
    pub color: String,
    pub dashes: &'static str,
    pub shape: usize,
}

/// Gives a series the same look in every figure of a report.
#[derive(Default)]
pub struct Palette {
    /// By the names that colours tell apart, the values of each series so far.
    known: HashMap<Vec<String>, Vec<Vec<String>>>,
}

impl Palette {
    pub(super) fn looks(&mut self, series: &Levels) -> Vec<Look> {
        let is_number =
            |values: &Vec<Datum>| matches!(&values[..], [only] if only.number().is_some());
        if series.len() > 2 && series.values.iter().all(is_number) {
            let look = |index| Look {
                color: blend(&ORDERED, index as f64 / (series.len() - 1) as f64),
                dashes: "",
                shape: index,
            };
            return (0..series.len()).map(look).collect();
        }
        let known = self.known.entry(series.names.clone()).or_default();
        if series.has_metric() || known.len() + series.len() > MOST_SERIES {
            known.clear();
        }
        let mut looks = Vec::new();
        for values in &series.values {
            let texts: Vec<_> = values.iter().map(Datum::text).collect();
            let index = known
                .iter()
                .position(|other| *other == texts)
                .unwrap_or(known.len());
            if index == known.len() {
                known.push(texts);
            }
            looks.push(Look {
                color: hex(DISTINCT[index % DISTINCT.len()]),
                dashes: DASHES[index / DISTINCT.len()],
                shape: index,
            });
        }
        looks
    }
}
