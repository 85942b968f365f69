//! A table, as HTML, LaTeX and CSV.

use anyhow::{Result, ensure};

use super::cell::{Cell, Runs};
use super::colors::shade;
use super::csv::csv;
use super::frame::{Datum, Results};
use super::grid::Grid;
use super::markup::{latex, number, put, xml};
use super::page::{Section, remarks_in_order, scrolling};
use super::spec::{METRIC, Spread, Table, Wording};
use super::words::{capitalised, worded, worded_list};

const MOST_CELLS: usize = 20_000;
/// A table that shows this column has its rows in that order.
const RANK: &str = "rank";

pub fn table(name: &str, spec: &Table, results: &Results, wording: &Wording) -> Result<Section> {
    let title = title(spec, wording);
    if !results.has_rows()? {
        return Ok(Section::empty(name, title, ["csv", "tex"]));
    }
    let arrangement = spec.arrangement();
    let grid = Grid::new(&arrangement, results)?;
    ensure!(
        grid.rows.len() * grid.columns.len() <= MOST_CELLS,
        "it has more than the limit of {MOST_CELLS} cells. Pool an axis with `over`, or show a part with `only` or \
         `where`"
    );
    let sheet = Sheet::new(spec, &grid, wording);
    let remarks = remarks_in_order(&results.background);
    Ok(Section {
        name: name.into(),
        title,
        caption: spec.layout.caption.clone(),
        body: scrolling(&sheet.html()),
        method: grid.method(&arrangement, wording),
        files: vec![
            (format!("{name}.csv"), csv(&grid, &arrangement)?),
            (format!("{name}.tex"), sheet.latex(&remarks).into_bytes()),
        ],
        remarks,
        ..Section::default()
    })
}

fn title(spec: &Table, wording: &Wording) -> String {
    if let Some(title) = &spec.layout.title {
        return title.clone();
    }
    let values = capitalised(&worded_list(spec.value.all(), wording));
    let places = spec
        .layout
        .rows
        .all()
        .iter()
        .chain(spec.layout.columns.all());
    match worded_list(places.filter(|name| *name != METRIC), wording).as_str() {
        "" => values,
        places => format!("{values} by {places}"),
    }
}

/// Sorts rows by their first rank. Those of different rankings stay apart.
fn sort_by_rank(rows: &mut [&[Cell]]) {
    let mut rankings = Vec::new();
    for row in rows.iter() {
        if !rankings.contains(&row[0].member) {
            rankings.push(row[0].member);
        }
    }
    let ranking = |row: &[Cell]| rankings.iter().position(|it| *it == row[0].member);
    let rank = |row: &[Cell]| {
        let cell = row.iter().find(|cell| cell.metric == RANK);
        cell.and_then(|cell| cell.mean).unwrap_or(f64::INFINITY)
    };
    rows.sort_by(|a, b| {
        ranking(a)
            .cmp(&ranking(b))
            .then(rank(a).total_cmp(&rank(b)))
    });
}

/// A table in words, before any markup.
struct Sheet {
    /// The names of the rows' labels.
    label_names: Vec<String>,
    /// For each column of entries.
    headings: Vec<String>,
    rows: Vec<Row>,
}

struct Row {
    /// One that repeats the label above it is empty.
    labels: Vec<String>,
    entries: Vec<Entry>,
    /// Where rows have several labels, a line is drawn when the last but one changes.
    opens_block: bool,
}

#[derive(Clone, Default)]
struct Entry {
    text: String,
    /// In small print below it.
    notes: Vec<String>,
    /// As `#RRGGBB`.
    color: Option<String>,
}

impl Sheet {
    fn new(spec: &Table, grid: &Grid, wording: &Wording) -> Self {
        let mut label_names = Vec::new();
        for name in &grid.rows.names {
            label_names.push(match name.as_str() {
                METRIC => String::new(),
                name => worded(name, wording),
            });
        }
        let mut headings = Vec::new();
        for column in 0..grid.columns.len() {
            let heading = grid.columns.heading(column, wording, true);
            if heading.is_empty() && !grid.rows.has_metric() {
                headings.push(worded(&grid.cells[0].metric, wording));
            } else {
                headings.push(heading);
            }
        }
        let mut by_row: Vec<_> = grid.cells.chunk_by(|a, b| a.at.row == b.at.row).collect();
        let is_ranking = spec.value.has(RANK) && !grid.rows.has_metric();
        if is_ranking {
            sort_by_rank(&mut by_row);
        }
        let mut rows = Vec::new();
        for (index, cells) in by_row.iter().enumerate() {
            let mut row = Row::new(spec, grid, cells, wording);
            match index.checked_sub(1).map(|above| &by_row[above][0]) {
                Some(above) if is_ranking => row.opens_block = above.member != cells[0].member,
                Some(above) => {
                    let levels = &grid.rows.values;
                    row.drop_repeated_labels(&levels[cells[0].at.row], &levels[above.at.row]);
                }
                None => {}
            }
            rows.push(row);
        }
        Self {
            label_names,
            headings,
            rows,
        }
    }

    fn html(&self) -> String {
        let mut html = String::from("<table>\n<thead><tr>");
        for name in &self.label_names {
            put!(html, "<th scope=\"col\" class=\"label\">{}</th>", xml(name));
        }
        for heading in &self.headings {
            put!(html, "<th scope=\"col\">{}</th>", xml(heading));
        }
        html += "</tr></thead>\n<tbody>\n";
        for row in &self.rows {
            html += if row.opens_block {
                "<tr class=\"block\">"
            } else {
                "<tr>"
            };
            for label in &row.labels {
                put!(
                    html,
                    "<th scope=\"row\" class=\"label\">{}</th>",
                    xml(label)
                );
            }
            for entry in &row.entries {
                put!(html, "{}", entry.html());
            }
            html += "</tr>\n";
        }
        html + "</tbody>\n</table>\n"
    }

    fn latex(&self, remarks: &[String]) -> String {
        let mut tex =
            String::from("% Needs \\usepackage{booktabs} and \\usepackage[table]{xcolor}.\n");
        for remark in remarks {
            // A line break would end the comment.
            put!(tex, "% {}", remark.replace(char::is_control, " "));
        }
        let alignment = "l".repeat(self.label_names.len()) + &"r".repeat(self.headings.len());
        put!(tex, "\\begin{{tabular}}{{{alignment}}}\n\\toprule");
        let header = self.label_names.iter().chain(&self.headings);
        let header: Vec<_> = header.map(|text| latex(text)).collect();
        put!(tex, "{} \\\\\n\\midrule", header.join(" & "));
        for row in &self.rows {
            if row.opens_block {
                tex += "\\midrule\n";
            }
            let mut cells: Vec<_> = row.labels.iter().map(|label| latex(label)).collect();
            cells.extend(row.entries.iter().map(Entry::latex));
            put!(tex, "{} \\\\", cells.join(" & "));
        }
        tex + "\\bottomrule\n\\end{tabular}\n"
    }
}

impl Row {
    fn new(spec: &Table, grid: &Grid, cells: &[Cell], wording: &Wording) -> Self {
        let level = cells[0].at.row;
        let mut entries = vec![Entry::default(); grid.columns.len()];
        for cell in cells {
            entries[cell.at.column] = Entry::new(spec, cell);
        }
        Self {
            labels: grid.rows.words(level, wording),
            entries,
            opens_block: false,
        }
    }

    fn drop_repeated_labels(&mut self, own: &[Datum], above: &[Datum]) {
        let pairs = own.iter().zip(above);
        let repeated = pairs.take_while(|(own, above)| own == above).count();
        self.labels[..repeated].fill(String::new());
        self.opens_block = matches!(&self.labels[..], [.., outer, _] if !outer.is_empty());
    }
}

impl Entry {
    fn new(spec: &Table, cell: &Cell) -> Self {
        let is_correlation = cell.metric.contains("pearson") || cell.metric.contains("spearman");
        let is_shaded = spec.shade.unwrap_or(is_correlation);
        let show = |value: f64| number(value, spec.decimals.or(is_shaded.then_some(2)));
        let mut text = cell.mean.map_or("null".into(), show);
        let mut notes = Vec::new();
        match cell.band {
            Some([low, high]) if cell.count == 1 || spec.layout.spread == Spread::Range => {
                notes.push(format!("[{}, {}]", show(low), show(high)));
            }
            Some([low, high]) => text += &format!(" ± {}", show((high - low) / 2.0)),
            None => {}
        }
        notes.extend(Runs::behind([cell]).fates());
        if cell.clipped > 0 {
            notes.push(format!("{} clipped", cell.clipped));
        }
        Self {
            text,
            notes,
            color: cell.mean.filter(|_| is_shaded).map(shade),
        }
    }

    fn html(&self) -> String {
        let mut html = match &self.color {
            Some(color) => format!("<td style=\"background:{color}\">"),
            None => "<td>".into(),
        };
        html += &xml(&self.text);
        for note in &self.notes {
            html += &format!("<small>{}</small>", xml(note));
        }
        html + "</td>"
    }

    fn latex(&self) -> String {
        let mut tex = latex(&self.text);
        if !self.notes.is_empty() {
            for note in &self.notes {
                tex += &format!("\\\\{{\\scriptsize {}}}", latex(note));
            }
            tex = format!("\\begin{{tabular}}[t]{{@{{}}r@{{}}}}{tex}\\end{{tabular}}");
        }
        match &self.color {
            Some(color) => format!(
                "\\cellcolor[HTML]{{{}}}{tex}",
                color.trim_start_matches('#')
            ),
            None => tex,
        }
    }
}
