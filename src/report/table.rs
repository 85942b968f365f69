//! A table, as HTML, LaTeX and CSV.

use anyhow::{Result, ensure};

use super::cell::{Cell, Runs};
use super::colors::shade;
use super::csv::csv;
use super::frame::Results;
use super::grid::Grid;
use super::levels::worded;
use super::markup::{latex, number, put, xml};
use super::page::Section;
use super::spec::{METRIC, Spread, Table, Wording};

const MOST_CELLS: usize = 20_000;

pub fn table(name: &str, spec: &Table, results: &Results, wording: &Wording) -> Result<Section> {
    let arrangement = spec.arrangement();
    let grid = Grid::new(&arrangement, results)?;
    ensure!(
        grid.rows.len() * grid.columns.len() <= MOST_CELLS,
        "it has more than the limit of {MOST_CELLS} cells"
    );
    let sheet = Sheet::new(spec, &grid, wording);
    let mut section = Section::new(
        name,
        &spec.layout,
        grid.method(&arrangement, wording),
        results,
    );
    section.body = sheet.html();
    section.files = vec![
        (format!("{name}.csv"), csv(&grid, &arrangement)?),
        (
            format!("{name}.tex"),
            sheet.latex(&section.remarks).into_bytes(),
        ),
    ];
    Ok(section)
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
            label_names.push(
                if name == METRIC {
                    ""
                } else {
                    worded(name, wording)
                }
                .to_owned(),
            );
        }
        let mut headings = Vec::new();
        for column in 0..grid.columns.len() {
            let heading = grid.columns.heading(column, wording, true);
            if heading.is_empty() && !grid.rows.has_metric() {
                headings.push(worded(&grid.cells[0].metric, wording).to_owned());
            } else {
                headings.push(heading);
            }
        }
        let by_row = grid.cells.chunk_by(|a, b| a.at.row == b.at.row);
        let rows = by_row
            .map(|cells| Row::new(spec, grid, cells, wording))
            .collect();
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
        let mut labels = grid.rows.words(level, wording);
        if level > 0 {
            let pairs = grid.rows.values[level]
                .iter()
                .zip(&grid.rows.values[level - 1]);
            let repeated = pairs.take_while(|(own, above)| own == above).count();
            labels[..repeated].fill(String::new());
        }
        let opens_block = level > 0 && matches!(&labels[..], [.., outer, _] if !outer.is_empty());
        Self {
            labels,
            entries,
            opens_block,
        }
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
