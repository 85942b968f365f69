//! The numbers of a figure or a table: a line for each cell, at full precision.

use anyhow::Result;

use super::cell::{Cell, Runs};
use super::frame::Datum;
use super::grid::Grid;
use super::spec::{Arrangement, METRIC};
use crate::formats::table::spreadsheet_text;

const OWN_COLUMNS: [&str; 10] = [
    METRIC, "value", "low", "high", "count", "clipped", "missing", "runs", "diverged", "trimmed",
];

pub fn csv(grid: &Grid, arrangement: &Arrangement) -> Result<Vec<u8>> {
    let first = places(grid, arrangement, &grid.cells[0]);
    let mut header: Vec<_> = first
        .iter()
        .map(|(name, _)| spreadsheet_text(name))
        .collect();
    for own in OWN_COLUMNS {
        let is_taken = header.iter().any(|name| name == own);
        header.push(if is_taken {
            format!("{own}_")
        } else {
            own.into()
        });
    }
    let mut writer = ::csv::Writer::from_writer(Vec::new());
    writer.write_record(header)?;
    for cell in &grid.cells {
        let mut fields = Vec::new();
        for (_, value) in places(grid, arrangement, cell) {
            fields.push(match value {
                Datum::Text(text) => spreadsheet_text(text),
                other => other.text(),
            });
        }
        fields.push(spreadsheet_text(&cell.metric));
        let low = cell.band.map(|[low, _]| low);
        let high = cell.band.map(|[_, high]| high);
        for number in [cell.mean, low, high] {
            fields.push(number.map_or(String::new(), |number| format!("{number:?}")));
        }
        let runs = Runs::behind([cell]).counts();
        for count in [
            cell.count,
            cell.clipped,
            cell.missing,
            runs.runs,
            runs.diverged,
            runs.trimmed,
        ] {
            fields.push(count.to_string());
        }
        writer.write_record(fields)?;
    }
    Ok(writer.into_inner()?)
}

/// The names and values that say where a cell is. `metric` has a column of its own.
fn places<'a>(
    grid: &'a Grid,
    arrangement: &Arrangement,
    cell: &Cell,
) -> Vec<(&'a String, &'a Datum)> {
    let mut places = Vec::new();
    places.extend(grid.rows.pairs(cell.at.row));
    places.extend(grid.columns.pairs(cell.at.column));
    places.extend(grid.colors.pairs(cell.at.color));
    places.extend(grid.xs.pairs(cell.at.x));
    if arrangement.scatters {
        places.extend(grid.pooled.pairs(cell.at.pooled));
    }
    places.retain(|(name, _)| *name != METRIC);
    places
}
