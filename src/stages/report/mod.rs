//! The `report` stage.

mod exhibit;

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::parameters::InOrder;
use super::verdict::{ANSWER_FILE, BESIDE_LOGS_FILE, PAIRS_FILE, POLICIES_FILE};
use crate::kind::{
    ANY, Cost, Facts, Gathers, Inputs, Job, Kind, Output, Place, Products, Refusal, Role, Signature,
};
use crate::report::spec::{Figure, Table, Verdict, Wording};
use crate::report::{self, Palette, Section, VerdictFiles};
use exhibit::Exhibit;

const PAGE_FILE: &str = "report.html";

/// Draws verdicts, figures and tables of whole sweeps, on one page and in a file each.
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
    /// Verdicts by name, each `from` a `verdict` stage. They come first, with their values, pairs and support.
    #[serde(default)]
    verdicts: InOrder<Verdict>,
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

const fn shown(name: &'static str, takes: &'static str) -> Role {
    let help = "The stage whose results are shown.";
    Role {
        optional: true,
        place: Place::Within("from"),
        gathers: Gathers::Everything,
        is_shown: true,
        ..Role::new(name, takes, help)
    }
}

fn verdict_role(name: &str) -> String {
    format!("verdicts.{name}")
}

fn verdict_section(job: &Job, name: &str, spec: &Verdict) -> Result<Section> {
    let role = verdict_role(name);
    let path = |file| job.path(job.inputs.get(&role), file);
    let files = VerdictFiles {
        policies: &path(POLICIES_FILE)?,
        pairs: &path(PAIRS_FILE)?,
        answer: &path(ANSWER_FILE)?,
        beside_logs: &path(BESIDE_LOGS_FILE)?,
    };
    let background = job.inputs.background(&role).cloned().unwrap_or_default();
    report::verdict(name, spec, &files, &background)
}

/// Refuses a stage that gives several verdicts.
fn check_single_verdict(inputs: &Inputs, role: &str) -> Result<(), Refusal> {
    let members: Vec<_> = inputs.group(role).collect();
    for (axis, label) in members[0].labels.iter() {
        if members.iter().any(|it| it.labels.get(axis) != Some(label)) {
            return Err(Refusal::new(
                format!("{role}.from"),
                format!("this stage gives a verdict for each `{axis}`, and only one fits here"),
                format!(
                    "pick one with `from: {{stage: STAGE, where: {{{axis}: {label}}}}}`, or write `${axis}` as the value to \
                     get a report for each"
                ),
            ));
        }
    }
    Ok(())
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
        roles: &[
            shown("verdicts", "verdict"),
            shown("figures", ANY),
            shown("tables", ANY),
        ],
        sources: &[],
        makes: "report",
        outputs: &[Output::file(PAGE_FILE)],
    };

    fn settle(&mut self) -> Result<(), Refusal> {
        let mut roles = Vec::new();
        for (name, _) in &self.verdicts.0 {
            roles.push((name.as_str(), verdict_role(name)));
        }
        for exhibit in self.exhibits() {
            exhibit.settle_places()?;
            exhibit.settle_scales()?;
            exhibit.settle_reference_lines()?;
            roles.push((exhibit.name, exhibit.role));
        }
        if roles.is_empty() {
            let help = "add `verdicts`, `figures` or `tables`";
            return Err(Refusal::new("", "this report shows nothing", help));
        }
        let mut names = BTreeSet::new();
        for (name, role) in roles {
            if !names.insert(name.to_lowercase()) {
                let message =
                    "another part of the report has this name, and would write the same files";
                return Err(Refusal::new(role, message, "rename one of them"));
            }
        }
        Ok(())
    }

    fn products(&self) -> Products {
        let mut products = Products::of(&Self::SIGNATURE);
        for (name, _) in &self.verdicts.0 {
            products
                .named
                .extend([format!("{name}.svg"), format!("{name}.csv")]);
        }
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
        for (name, _) in &self.verdicts.0 {
            check_single_verdict(inputs, &verdict_role(name))?;
        }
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
        for (name, verdict) in &self.verdicts.0 {
            sections.push(verdict_section(job, name, verdict)?);
        }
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
