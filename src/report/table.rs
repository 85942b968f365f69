//! A table, as HTML, LaTeX and CSV.

use anyhow::{Result, ensure};

use super::cells::{Cell, Grid, remarks, worded};
use super::colors::shade;
use super::frame::{self, Member};
use super::markup::{latex, number, put, xml};
use super::page::Section;
use super::spec::{METRIC, Spread, Table, Wording};

const MOST_CELLS: usize = 20_000;

#[derive(Clone, Default)]
struct Entry {
    text: String,
    /// In small print below it.
    notes: Vec<String>,
    color: Option<String>,
}

struct Text {
    /// The names of the rows' labels, then a heading for each column.
    header: Vec<String>,
    /// A label that repeats the one above it is empty.
    rows: Vec<(Vec<String>, Vec<Entry>)>,
}

pub fn table(name: &str, spec: &Table, members: &[Member], wording: &Wording) -> Result<Section> {
    let plan = spec.plan();
    let grid = Grid::new(&plan, &frame::read(&plan, members)?)?;
    ensure!(
        grid.rows.len() * grid.columns.len() <= MOST_CELLS,
        "it has more than the limit of {MOST_CELLS} cells"
    );
    let (text, method) = (Text::new(spec, &grid, wording), grid.method(&plan, wording));
    let files = vec![
        (format!("{name}.csv"), grid.csv(&plan)?),
        (format!("{name}.tex"), text.latex().into_bytes()),
    ];
    let title = spec.layout.title.clone().unwrap_or(name.into());
    Ok(Section {
        name: name.into(),
        title,
        caption: spec.layout.caption.clone(),
        method,
        body: text.html(),
        files,
    })
}

fn entry(spec: &Table, cell: &Cell) -> Entry {
    let is_shaded = spec.shade.unwrap_or(
        ["pearson", "spearman"]
            .iter()
            .any(|name| cell.metric.contains(name)),
    );
    let show = |value: f64| number(value, spec.decimals.or(is_shaded.then_some(2)));
    let (mut text, mut notes) = (cell.mean.map_or("null".into(), show), Vec::new());
    match cell.band {
        Some([low, high]) if cell.count == 1 || spec.layout.spread == Spread::Range => {
            notes.push(format!("[{}, {}]", show(low), show(high)));
        }
        Some([low, high]) => text += &format!(" ± {}", show((high - low) / 2.0)),
        None => {}
    }
    notes.extend(remarks([cell].into_iter()));
    notes.extend((cell.clipped > 0).then(|| format!("{} clipped", cell.clipped)));
    Entry {
        text,
        notes,
        color: cell.mean.filter(|_| is_shaded).map(shade),
    }
}

impl Text {
    fn new(spec: &Table, grid: &Grid, wording: &Wording) -> Self {
        let labels = grid.rows.names.iter().map(|name| {
            if name == METRIC {
                ""
            } else {
                worded(name, wording)
            }
            .to_owned()
        });
        let headings =
            (0..grid.columns.len()).map(|level| match grid.columns.heading(level, wording, true) {
                none if none.is_empty() && !grid.rows.names.iter().any(|name| name == METRIC) => {
                    worded(&grid.cells[0].metric, wording).to_owned()
                }
                heading => heading,
            });
        let rows = grid.cells.chunk_by(|a, b| a.row == b.row).map(|cells| {
            let (row, mut entries) = (cells[0].row, vec![Entry::default(); grid.columns.len()]);
            cells
                .iter()
                .for_each(|cell| entries[cell.column] = entry(spec, cell));
            let mut labels = grid.rows.words(row, wording);
            if row > 0 {
                let pairs = grid.rows.values[row].iter().zip(&grid.rows.values[row - 1]);
                labels[..pairs.take_while(|(own, above)| own == above).count()].fill(String::new());
            }
            (labels, entries)
        });
        Self {
            header: labels.chain(headings).collect(),
            rows: rows.collect(),
        }
    }

    /// Whether a row opens a block, where rows have several labels.
    fn opens_block(&self, row: usize) -> bool {
        matches!(&self.rows[row].0[..], [.., outer, _] if row > 0 && !outer.is_empty())
    }

    fn html(&self) -> String {
        let labels = self.rows[0].0.len();
        let mut html = String::from("<table>\n<thead><tr>");
        for (index, heading) in self.header.iter().enumerate() {
            put!(
                html,
                "<th scope=\"col\"{}>{}</th>",
                if index < labels {
                    " class=\"label\""
                } else {
                    ""
                },
                xml(heading)
            );
        }
        html += "</tr></thead>\n<tbody>\n";
        for (row, (labels, entries)) in self.rows.iter().enumerate() {
            html += if self.opens_block(row) {
                "<tr class=\"block\">"
            } else {
                "<tr>"
            };
            labels.iter().for_each(|label| {
                put!(
                    html,
                    "<th scope=\"row\" class=\"label\">{}</th>",
                    xml(label)
                )
            });
            for Entry { text, notes, color } in entries {
                let style = color
                    .as_ref()
                    .map(|color| format!(" style=\"background:{color}\""))
                    .unwrap_or_default();
                let notes: String = notes
                    .iter()
                    .map(|note| format!("<small>{}</small>", xml(note)))
                    .collect();
                put!(html, "<td{style}>{}{notes}</td>", xml(text));
            }
            html += "</tr>\n";
        }
        html + "</tbody>\n</table>\n"
    }

    fn latex(&self) -> String {
        let labels = self.rows[0].0.len();
        let mut tex =
            String::from("% Needs \\usepackage{booktabs} and \\usepackage[table]{xcolor}.\n");
        put!(
            tex,
            "\\begin{{tabular}}{{{}{}}}\n\\toprule",
            "l".repeat(labels),
            "r".repeat(self.header.len() - labels)
        );
        put!(
            tex,
            "{} \\\\\n\\midrule",
            self.header
                .iter()
                .map(|heading| latex(heading))
                .collect::<Vec<_>>()
                .join(" & ")
        );
        for (row, (labels, entries)) in self.rows.iter().enumerate() {
            let entries = entries.iter().map(|Entry { text, notes, color }| {
                let color = color
                    .as_ref()
                    .map(|it| format!("\\cellcolor[HTML]{{{}}}", &it[1..]))
                    .unwrap_or_default();
                let notes: String = notes
                    .iter()
                    .map(|note| format!("\\\\{{\\scriptsize {}}}", latex(note)))
                    .collect();
                match notes.is_empty() {
                    true => color + &latex(text),
                    false => {
                        format!(
                            "{color}\\begin{{tabular}}[t]{{@{{}}r@{{}}}}{}{notes}\\end{{tabular}}",
                            latex(text)
                        )
                    }
                }
            });
            let cells: Vec<_> = labels
                .iter()
                .map(|label| latex(label))
                .chain(entries)
                .collect();
            put!(
                tex,
                "{}{} \\\\",
                if self.opens_block(row) {
                    "\\midrule\n"
                } else {
                    ""
                },
                cells.join(" & ")
            );
        }
        tex + "\\bottomrule\n\\end{tabular}\n"
    }
}
