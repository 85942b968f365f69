//! A figure, from its rows to its files.

use anyhow::{Result, ensure};

use super::canvas::{Picture, lay_out};
use super::colors::{MOST_SERIES, Palette};
use super::csv::csv;
use super::drawing::Drawing;
use super::frame::Results;
use super::grid::Grid;
use super::marks::document;
use super::markup::PIXELS_PER_INCH;
use super::page::{Section, framed_figure, remarks_in_order};
use super::spec::{Draw, Figure, Wording};
use super::words::{capitalised, worded, worded_list};

const MOST_PANELS: usize = 400;
const MOST_MARKS: usize = 100_000;
const MOST_NAMES: usize = 200;
/// In pixels.
const SHORTEST_PANEL_SIDE: f64 = 30.0;
/// Labels wrap anew when the panels change their size, so it takes a few tries to fill a given size.
const FITTING_TRIES: usize = 4;

pub fn figure(
    name: &str,
    spec: &Figure,
    results: &Results,
    wording: &Wording,
    palette: &mut Palette,
) -> Result<Section> {
    let title = title(spec, wording);
    if !results.has_rows()? {
        return Ok(Section::empty(name, title, ["svg", "csv"]));
    }
    let arrangement = spec.arrangement();
    let grid = Grid::new(&arrangement, results)?;
    check_limits(&grid)?;
    let mut drawing = Drawing::new(spec, &grid, wording, palette.looks(&grid.colors));
    if let Some(names) = &drawing.names {
        check_names(spec, names)?;
    }
    let mut method = grid.method(&arrangement, wording);
    if drawing.is_crowded() && spec.layout.interval.is_some() {
        method += " So many points leave no room for their intervals, which are in the CSV.";
    }
    let remarks = remarks_in_order(&results.background);
    let mut description = vec![method.as_str()];
    description.extend(remarks.iter().map(String::as_str));
    description.retain(|part| !part.is_empty());

    let mut picture = lay_out(&drawing);
    let mut size = picture.size;
    if let Some(inches) = spec.size {
        size = inches.map(|side| (side * PIXELS_PER_INCH).round());
        picture = fit(&mut drawing, picture, size)?;
    }
    let svg = document(
        picture.size,
        size,
        &title,
        &description.join(" | "),
        &picture.body,
    );
    Ok(Section {
        name: name.into(),
        title,
        caption: spec.layout.caption.clone(),
        body: framed_figure(&svg, size[0]),
        method,
        remarks,
        files: vec![
            (format!("{name}.svg"), svg.into_bytes()),
            (format!("{name}.csv"), csv(&grid, &arrangement)?),
        ],
        ..Section::default()
    })
}

fn title(spec: &Figure, wording: &Wording) -> String {
    if let Some(title) = &spec.layout.title {
        return title.clone();
    }
    let values = worded_list(spec.y.columns(), wording);
    let link = if spec.draw == Draw::Points {
        "against"
    } else {
        "by"
    };
    capitalised(&format!("{values} {link} {}", worded(&spec.x, wording)))
}

fn check_limits(grid: &Grid) -> Result<()> {
    let help = "Pool an axis with `over`, or show a part with `only` or `where`";
    ensure!(
        grid.rows.len() * grid.columns.len() <= MOST_PANELS,
        "it has more than the limit of {MOST_PANELS} panels. {help}"
    );
    ensure!(
        grid.colors.len() <= MOST_SERIES,
        "it has more than the limit of {MOST_SERIES} colours. {help}"
    );
    ensure!(
        grid.cells.len() <= MOST_MARKS,
        "it has more than the limit of {MOST_MARKS} marks. {help}"
    );
    Ok(())
}

/// For a figure with names along x.
fn check_names(spec: &Figure, names: &[String]) -> Result<()> {
    let x = &spec.x;
    ensure!(
        names.len() <= MOST_NAMES,
        "its `x` has more than the limit of {MOST_NAMES} names. Show a part with `only` or `where`"
    );
    ensure!(
        !spec.log.has(x),
        "`{x}` is drawn as names, which have no logarithm. Remove it from `log`"
    );
    ensure!(
        spec.reference_lines.iter().all(|line| line.y.is_some()),
        "`{x}` is drawn as names, so a reference line can only be level. Give each line a `y`"
    );
    Ok(())
}

/// Resizes the panels until the whole picture has this size. Text keeps its own.
fn fit(drawing: &mut Drawing, mut picture: Picture, size: [f64; 2]) -> Result<Picture> {
    let columns = drawing.grid.columns.len() as f64;
    let rows = drawing.grid.rows.len() as f64;
    for _ in 0..FITTING_TRIES {
        let width = drawing.panel_width + (size[0] - picture.size[0]) / columns;
        let height = drawing.panel_height + (size[1] - picture.size[1]) / rows;
        ensure!(
            width.min(height) >= SHORTEST_PANEL_SIDE,
            "its `size` leaves no room for its panels beside their labels. Make it larger, or leave it out"
        );
        drawing.panel_width = (width * 10.0).floor() / 10.0;
        drawing.panel_height = (height * 10.0).floor() / 10.0;
        picture = lay_out(drawing);
    }
    Ok(picture)
}
