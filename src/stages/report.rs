//! The `report` stage.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::parameters::InOrder;
use crate::kind::{
    ANY, Cost, Facts, Gathers, Input, Inputs, Job, Kind, Labels, Output, Place, Products, Refusal,
    Role, Signature,
};
use crate::report::spec::{Arrangement, Draw, Figure, METRIC, Table, Values, Wording};
use crate::report::{self, Member, Palette, Results};
use crate::spelling::suggest;

const PAGE_FILE: &str = "report.html";

/// Draws figures and tables of whole sweeps, on one page and in a file each.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Report {
    /// The page's heading.
    #[serde(default = "title")]
    title: String,
    /// Text below it. Each line is a paragraph.
    #[serde(default)]
    text: Option<String>,
    /// What to print in place of a column, an axis, a text value, or `axis=value`.
    #[serde(default)]
    labels: Wording,
    /// Figures by name. Each takes its rows `from` a stage.
    #[serde(default)]
    figures: InOrder<Figure>,
    /// Tables by name. Each takes its rows `from` a stage.
    #[serde(default)]
    tables: InOrder<Table>,
}

fn title() -> String {
    "Report".into()
}

const fn shown(name: &'static str) -> Role {
    let help = "The stage whose results are shown.";
    Role {
        optional: true,
        place: Place::Within("from"),
        gathers: Gathers::Everything,
        is_shown: true,
        ..Role::new(name, ANY, help)
    }
}

/// A figure or a table.
struct Exhibit<'a> {
    name: &'a str,
    /// `figures.NAME` or `tables.NAME`.
    role: String,
    /// `None` for a table.
    figure: Option<&'a Figure>,
    arrangement: Arrangement<'a>,
}

impl<'a> Exhibit<'a> {
    fn of_figure(name: &'a str, figure: &'a Figure) -> Self {
        Self {
            name,
            role: format!("figures.{name}"),
            figure: Some(figure),
            arrangement: figure.arrangement(),
        }
    }

    fn of_table(name: &'a str, table: &'a Table) -> Self {
        Self {
            name,
            role: format!("tables.{name}"),
            figure: None,
            arrangement: table.arrangement(),
        }
    }

    /// The key that names the columns to show.
    fn value_key(&self) -> &'static str {
        if self.figure.is_some() { "y" } else { "value" }
    }

    fn refuse<T>(
        &self,
        key: &str,
        message: impl Into<String>,
        help: impl Into<String>,
    ) -> Result<T, Refusal> {
        Err(Refusal::new(format!("{}.{key}", self.role), message, help))
    }

    /// Refuses places that contradict each other.
    fn settle_places(&self) -> Result<(), Refusal> {
        let arrangement = &self.arrangement;
        let value_key = self.value_key();
        if arrangement.values.columns().is_empty() {
            return self.refuse(value_key, format!("`{value_key}` names no column"), "");
        }
        let mut seen = BTreeSet::new();
        for (key, name) in arrangement.placed() {
            if !seen.insert(name) {
                return self.refuse(key, format!("`{name}` already has a place"), "");
            }
        }
        if arrangement.layout.over.has(METRIC) && arrangement.values.are_several() {
            return self.refuse("over", "different columns cannot be pooled", "");
        }
        if matches!(arrangement.values, Values::ByColor(_)) && arrangement.color.len() != 1 {
            return self.refuse(
                value_key,
                "a `y` for each colour needs one name in `color`",
                "",
            );
        }
        Ok(())
    }

    /// Refuses a `log` or a `clip` that cannot be drawn.
    fn settle_scales(&self) -> Result<(), Refusal> {
        let Arrangement {
            layout,
            x,
            rows,
            columns,
            ..
        } = &self.arrangement;
        let values = self.arrangement.values.columns();
        let log = self.figure.map_or(&[][..], |figure| figure.log.all());
        let logged = log.iter().map(|name| ("log", name));
        let clipped = layout.clip.keys().map(|name| ("clip", name));
        for (key, name) in logged.chain(clipped) {
            if !values.contains(&name) && !x.contains(name) {
                return self.refuse(
                    key,
                    format!("`{key}` names `{name}`, which is not shown"),
                    "",
                );
            }
        }
        for [low, high] in layout.clip.values().map(|clip| clip.limits()) {
            if low >= high {
                return self.refuse("clip", "the lower limit must come first", "");
            }
        }
        let share_a_scale = !rows.iter().chain(columns).any(|name| name == METRIC);
        if share_a_scale
            && values
                .iter()
                .any(|name| log.contains(name) != log.contains(values[0]))
        {
            let message = "these columns share a scale, so all or none of them must be in `log`";
            return self.refuse("log", message, "");
        }
        if let Some(figure) = self.figure
            && figure.draw != Draw::Points
            && layout.clip.contains_key(&figure.x)
        {
            return self.refuse("clip", "only `points` can be clipped along `x`", "");
        }
        Ok(())
    }

    /// The table of an input that it reads.
    fn source<'i>(&self, input: &'i Input) -> Result<(&'i str, Output), Refusal> {
        let asked = self.arrangement.layout.file.as_deref();
        match (input.products.table(asked), asked) {
            (Some(table), _) => Ok(table),
            (None, Some(file)) => {
                let help = suggest(file, input.products.tables().map(|(name, _)| name));
                self.refuse("file", format!("this stage has no table {file}"), help)
            }
            (None, None) => self.refuse("from", "this stage writes no table", ""),
        }
    }

    fn check(&self, inputs: &Inputs) -> Result<(), Refusal> {
        let members: Vec<_> = inputs.group(&self.role).collect();
        for member in &members {
            self.source(member)?;
        }
        let (_, output) = self.source(members[0])?;
        self.check_names(&members[0].labels, &output)?;
        self.check_nothing_is_mixed(&members)
    }

    /// Refuses names that the input lacks, and values that are no numbers.
    fn check_names(&self, axes: &Labels, output: &Output) -> Result<(), Refusal> {
        let arrangement = &self.arrangement;
        let mut known: Vec<_> = axes.keys().map(String::as_str).collect();
        known.extend(output.columns.iter().map(|[name, ..]| *name));
        let are_all_known = !output.columns.is_empty() && !output.has_labels;

        let values = arrangement
            .values
            .columns()
            .into_iter()
            .map(|name| (self.value_key(), name));
        let interval = arrangement
            .layout
            .interval
            .iter()
            .flatten()
            .map(|name| ("interval", name));
        let numeric: Vec<_> = values.chain(interval).collect();
        let filtered = arrangement.layout.only.keys().map(|name| ("only", name));
        for (key, name) in arrangement
            .placed()
            .chain(filtered)
            .chain(numeric.iter().copied())
        {
            let is_known = known.contains(&name.as_str());
            if arrangement.is_metric(name) && is_known {
                let message =
                    format!("`{METRIC}` is an axis here, and also says which value is shown");
                return self.refuse(key, message, "rename the axis");
            }
            if !arrangement.is_metric(name) && are_all_known && !is_known {
                let message = format!("`{name}` is neither an axis nor a column here");
                return self.refuse(key, message, suggest(name, &known));
            }
        }
        for (key, name) in numeric {
            if let Some([_, kind, _]) = output.columns.iter().find(|[column, ..]| column == name)
                && (*kind == "string" || kind.starts_with("list"))
            {
                return self.refuse(key, format!("`{name}` does not hold numbers"), "");
            }
        }
        Ok(())
    }

    /// Refuses an axis that has no place. One that the others decide, such as a test's noise that follows the
    /// training's, mixes nothing.
    fn check_nothing_is_mixed(&self, members: &[&Input]) -> Result<(), Refusal> {
        let place_of = |member: &&Input| -> Vec<_> {
            let placed = member
                .labels
                .iter()
                .filter(|(axis, _)| self.arrangement.places(axis));
            placed.map(|(_, label)| label.to_string()).collect()
        };
        let places: BTreeSet<_> = members.iter().map(place_of).collect();
        if places.len() == members.len() {
            return Ok(());
        }
        for (axis, label) in &members[0].labels {
            let varies = members
                .iter()
                .any(|member| member.labels.get(axis) != Some(label));
            if varies && !self.arrangement.places(axis) {
                return self.refuse(
                    "from",
                    format!("these results vary over `{axis}`, which has no place"),
                    "give it one in `rows`, `columns` or a figure's `color`, pool it with `over`, or pin it with `where`",
                );
            }
        }
        Ok(())
    }

    fn results(&self, job: &Job) -> Result<Results> {
        let mut members = Vec::new();
        for input in job.inputs.group(&self.role) {
            let (file, output) = self.source(input)?;
            members.push(Member {
                labels: input.labels.clone(),
                id: input.artifact.id,
                path: job.path(&input.artifact, file)?,
                main_rows: output.headline_rows,
                has_a_run_per_row: output.has_labels,
            });
        }
        let background = job
            .inputs
            .background(&self.role)
            .cloned()
            .unwrap_or_default();
        Ok(Results {
            members,
            background,
        })
    }
}

impl Report {
    fn exhibits(&self) -> impl Iterator<Item = Exhibit<'_>> {
        let figures = self
            .figures
            .0
            .iter()
            .map(|(name, figure)| Exhibit::of_figure(name, figure));
        let tables = self
            .tables
            .0
            .iter()
            .map(|(name, table)| Exhibit::of_table(name, table));
        figures.chain(tables)
    }
}

impl Kind for Report {
    const SIGNATURE: Signature = Signature {
        name: "report",
        roles: &[shown("figures"), shown("tables")],
        sources: &[],
        makes: "report",
        outputs: &[Output::file(PAGE_FILE)],
    };

    fn settle(&mut self) -> Result<(), Refusal> {
        let mut names = BTreeSet::new();
        for exhibit in self.exhibits() {
            exhibit.settle_places()?;
            exhibit.settle_scales()?;
            if !names.insert(exhibit.name.to_lowercase()) {
                let message = "another figure or table has this name, and so its files";
                return Err(Refusal::new(exhibit.role, message, "rename one"));
            }
        }
        if names.is_empty() {
            return Err(Refusal::new(
                "",
                "this report shows nothing",
                "add `figures` or `tables`",
            ));
        }
        Ok(())
    }

    fn products(&self) -> Products {
        let mut products = Products::of(&Self::SIGNATURE);
        for Exhibit { name, figure, .. } in self.exhibits() {
            let endings = if figure.is_some() {
                ["svg", "csv"]
            } else {
                ["csv", "tex"]
            };
            products
                .named
                .extend(endings.map(|ending| format!("{name}.{ending}")));
        }
        products
    }

    fn describe(&self, inputs: &Inputs) -> Result<Facts, Refusal> {
        for exhibit in self.exhibits() {
            exhibit.check(inputs)?;
        }
        Ok(Facts::new())
    }

    fn code(&self, _: &Inputs) -> Vec<(&'static str, String)> {
        vec![("report", report::VERSION.to_string())]
    }

    fn cost(&self, inputs: &Inputs) -> Cost {
        Cost {
            seconds: 0.01 + inputs.0.len() as f64 * 5e-4,
            memory: 512 << 20,
            ..Cost::default()
        }
    }

    fn run(&self, job: &Job) -> Result<()> {
        let mut sections = Vec::new();
        let mut palette = Palette::default();
        for (name, figure) in &self.figures.0 {
            let results = Exhibit::of_figure(name, figure).results(job)?;
            let section = report::figure(name, figure, &results, &self.labels, &mut palette);
            sections.push(section.with_context(|| format!("cannot draw the figure `{name}`"))?);
        }
        for (name, table) in &self.tables.0 {
            let results = Exhibit::of_table(name, table).results(job)?;
            let section = report::table(name, table, &results, &self.labels);
            sections.push(section.with_context(|| format!("cannot make the table `{name}`"))?);
        }
        for (name, bytes) in sections.iter().flat_map(|section| &section.files) {
            job.write(name, bytes)?;
        }
        let page = report::page(&self.title, self.text.as_deref(), &sections);
        job.write(PAGE_FILE, page.as_bytes())
    }
}
