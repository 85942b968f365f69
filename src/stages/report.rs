//! The `report` stage.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::parameters::InOrder;
use crate::kind::{
    ANY, Cost, Facts, Gathers, Input, Inputs, Job, Kind, Output, Place, Products, Refusal, Role,
    Signature,
};
use crate::report::spec::{Draw, Figure, METRIC, Plan, Table, Values, Wording};
use crate::report::{self, Member, Palette};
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
        ..Role::new(name, ANY, help)
    }
}

/// The table of an input that a figure or table reads.
fn source<'a>(role: &str, plan: &Plan, input: &'a Input) -> Result<(&'a str, Output), Refusal> {
    let asked = plan.layout.file.as_deref();
    input.products.table(asked).ok_or_else(|| match asked {
        Some(file) => {
            let help = suggest(file, input.products.tables().map(|(name, _)| name));
            Refusal::new(
                format!("{role}.file"),
                format!("this stage has no table {file}"),
                help,
            )
        }
        None => Refusal::new(format!("{role}.from"), "this stage writes no table", ""),
    })
}

/// Refuses names that the input lacks, and axes that would be mixed in silence.
fn check(role: &str, value_key: &'static str, plan: &Plan, inputs: &Inputs) -> Result<(), Refusal> {
    let refuse = |key: &str, message: String, help: String| {
        Err(Refusal::new(format!("{role}.{key}"), message, help))
    };
    let members: Vec<_> = inputs.group(role).collect();
    let (
        axes,
        Output {
            columns,
            has_labels,
            ..
        },
    ) = (&members[0].labels, source(role, plan, members[0])?.1);
    members
        .iter()
        .try_for_each(|member| source(role, plan, member).map(drop))?;
    let known: Vec<_> = axes
        .keys()
        .map(String::as_str)
        .chain(columns.iter().map(|[name, ..]| *name))
        .collect();
    let filters = plan.layout.only.keys().map(|name| ("only", name));
    let numbers = plan
        .values
        .columns()
        .into_iter()
        .map(|name| (value_key, name));
    let numbers = numbers.chain(
        plan.layout
            .interval
            .iter()
            .flatten()
            .map(|name| ("interval", name)),
    );
    for (key, name) in plan.placed().chain(filters).chain(numbers.clone()) {
        let is_metric = name == METRIC && plan.values.are_several();
        if is_metric && known.contains(&METRIC) {
            return refuse(
                key,
                format!("`{METRIC}` is an axis here, and also says which value is shown"),
                "rename the axis".into(),
            );
        }
        if !is_metric && !columns.is_empty() && !has_labels && !known.contains(&name.as_str()) {
            return refuse(
                key,
                format!("`{name}` is neither an axis nor a column here"),
                suggest(name, &known),
            );
        }
    }
    for (key, name) in numbers {
        if columns.iter().any(|[column, kind, _]| {
            column == name && (*kind == "string" || kind.starts_with("list"))
        }) {
            return refuse(
                key,
                format!("`{name}` does not hold numbers"),
                String::new(),
            );
        }
    }
    let varies = |axis: &&String| {
        members
            .iter()
            .any(|member| member.labels.get(*axis) != axes.get(*axis))
    };
    let mut loose = axes.keys().filter(varies).filter(|axis| !plan.places(axis));
    // An axis that others decide, such as a test's noise that follows the training's, mixes nothing.
    let places: BTreeSet<_> = members
        .iter()
        .map(|member| {
            member
                .labels
                .iter()
                .filter(|(axis, _)| plan.places(axis))
                .map(|(_, it)| it.to_string())
                .collect::<Vec<_>>()
        })
        .collect();
    match loose.next().filter(|_| places.len() < members.len()) {
        None => Ok(()),
        Some(axis) => refuse(
            "from",
            format!("these results vary over `{axis}`, which has no place"),
            "give it one in `rows`, `columns` or a figure's `color`, pool it with `over`, or pin it with `where`"
                .into(),
        ),
    }
}

fn settle(role: &str, value_key: &str, plan: &Plan, log: &[String]) -> Result<(), Refusal> {
    let refuse =
        |key: &str, message: String| Err(Refusal::new(format!("{role}.{key}"), message, ""));
    let values = plan.values.columns();
    if values.is_empty() {
        return refuse(value_key, format!("`{value_key}` names no column"));
    }
    let mut seen = BTreeSet::new();
    if let Some((key, name)) = plan.placed().find(|(_, name)| !seen.insert(*name)) {
        return refuse(key, format!("`{name}` already has a place"));
    }
    if plan.layout.over.has(METRIC) && plan.values.are_several() {
        return refuse("over", "different columns cannot be pooled".into());
    }
    if matches!(plan.values, Values::ByColor(_)) && plan.color.len() != 1 {
        return refuse(
            value_key,
            "a `y` for each colour needs one name in `color`".into(),
        );
    }
    let scaled = log
        .iter()
        .map(|name| ("log", name))
        .chain(plan.layout.clip.keys().map(|name| ("clip", name)));
    if let Some((key, name)) = scaled
        .clone()
        .find(|(_, name)| !values.contains(name) && !plan.x.contains(name))
    {
        return refuse(key, format!("`{key}` names `{name}`, which is not shown"));
    }
    if plan
        .layout
        .clip
        .values()
        .any(|clip| clip.limits()[0] >= clip.limits()[1])
    {
        return refuse("clip", "the lower limit must come first".into());
    }
    let shares_a_scale = !plan
        .rows
        .iter()
        .chain(&plan.columns)
        .any(|name| name == METRIC);
    if shares_a_scale
        && values
            .iter()
            .any(|name| log.contains(name) != log.contains(values[0]))
    {
        return refuse(
            "log",
            "these columns share a scale, so all or none of them must be in `log`".into(),
        );
    }
    Ok(())
}

impl Report {
    /// Each figure's and table's role, the key of its values, and its plan.
    fn plans(&self) -> impl Iterator<Item = (String, &'static str, Plan<'_>)> {
        let figures = self
            .figures
            .0
            .iter()
            .map(|(name, figure)| (format!("figures.{name}"), "y", figure.plan()));
        figures.chain(
            self.tables
                .0
                .iter()
                .map(|(name, table)| (format!("tables.{name}"), "value", table.plan())),
        )
    }
}

fn members(job: &Job, role: &str, plan: &Plan) -> Result<Vec<Member>> {
    let members = job.inputs.group(role).map(|input| {
        let (file, output) = source(role, plan, input)?;
        let (labels, path) = (input.labels.clone(), job.path(&input.artifact, file)?);
        Ok(Member {
            labels,
            id: input.artifact.id,
            path,
            main_rows: output.headline_rows,
            has_a_run_per_row: output.has_labels,
        })
    });
    members.collect()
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
        for (index, (role, value_key, plan)) in self.plans().enumerate() {
            let figure = self.figures.0.get(index).map(|(_, figure)| figure);
            settle(
                &role,
                value_key,
                &plan,
                figure.map_or(&[], |figure| figure.log.all()),
            )?;
            if figure
                .is_some_and(|it| it.draw != Draw::Points && it.layout.clip.contains_key(&it.x))
            {
                return Err(Refusal::new(
                    format!("{role}.clip"),
                    "only `points` can be clipped along `x`",
                    "",
                ));
            }
            if !names.insert(role.split_once('.').map(|(_, name)| name.to_lowercase())) {
                return Err(Refusal::new(
                    role,
                    "another figure or table has this name, and so its files",
                    "rename one",
                ));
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
        let figures = self
            .figures
            .0
            .iter()
            .flat_map(|(name, _)| [format!("{name}.svg"), format!("{name}.csv")]);
        let tables = self
            .tables
            .0
            .iter()
            .flat_map(|(name, _)| [format!("{name}.csv"), format!("{name}.tex")]);
        Products {
            named: figures.chain(tables).collect(),
            ..Products::of(&Self::SIGNATURE)
        }
    }

    fn describe(&self, inputs: &Inputs) -> Result<Facts, Refusal> {
        self.plans()
            .try_for_each(|(role, value_key, plan)| check(&role, value_key, &plan, inputs))?;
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
        let (mut sections, mut palette) = (Vec::new(), Palette::default());
        for (name, figure) in &self.figures.0 {
            let members = members(job, &format!("figures.{name}"), &figure.plan())?;
            let section = report::figure(name, figure, &members, &self.labels, &mut palette);
            sections.push(section.with_context(|| format!("cannot draw the figure `{name}`"))?);
        }
        for (name, table) in &self.tables.0 {
            let section = report::table(
                name,
                table,
                &members(job, &format!("tables.{name}"), &table.plan())?,
                &self.labels,
            );
            sections.push(section.with_context(|| format!("cannot make the table `{name}`"))?);
        }
        sections
            .iter()
            .flat_map(|section| &section.files)
            .try_for_each(|(name, bytes)| job.write(name, bytes))?;
        job.write(
            PAGE_FILE,
            report::page(&self.title, self.text.as_deref(), &sections).as_bytes(),
        )
    }
}
