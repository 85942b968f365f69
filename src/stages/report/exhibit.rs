//! The checks on one figure or table, and the results that it shows.

use std::collections::BTreeSet;

use anyhow::Result;

use crate::kind::{Input, Inputs, Job, Labels, Output, Refusal};
use crate::report::spec::{Arrangement, Draw, Figure, METRIC, Table, Values};
use crate::report::{Member, Results};
use crate::spelling::suggest;

/// A figure or a table.
pub struct Exhibit<'a> {
    pub name: &'a str,
    /// `figures.NAME` or `tables.NAME`.
    pub role: String,
    /// `None` for a table.
    pub figure: Option<&'a Figure>,
    arrangement: Arrangement<'a>,
}

impl<'a> Exhibit<'a> {
    pub fn of_figure(name: &'a str, figure: &'a Figure) -> Self {
        Self {
            name,
            role: format!("figures.{name}"),
            figure: Some(figure),
            arrangement: figure.arrangement(),
        }
    }

    pub fn of_table(name: &'a str, table: &'a Table) -> Self {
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
    pub fn settle_places(&self) -> Result<(), Refusal> {
        let arrangement = &self.arrangement;
        let value_key = self.value_key();
        if arrangement.values.columns().is_empty() {
            return self.refuse(
                value_key,
                format!("`{value_key}` names no column"),
                format!("name the column to show: `{value_key}: COLUMN`"),
            );
        }
        let mut seen = BTreeSet::new();
        for (key, name) in arrangement.placed() {
            if !seen.insert(name) {
                return self.refuse(
                    key,
                    format!("`{name}` already has a place"),
                    "name it in only one of `x`, `color`, `rows`, `columns` and `over`",
                );
            }
        }
        if arrangement.layout.over.has(METRIC) && arrangement.values.are_several() {
            return self.refuse(
                "over",
                "different columns cannot be pooled",
                "remove `metric` from `over`",
            );
        }
        if matches!(arrangement.values, Values::ByColor(_)) && arrangement.color.len() != 1 {
            return self.refuse(
                value_key,
                "a `y` for each colour needs one name in `color`",
                "set `color` to the axis whose values are the keys of `y`",
            );
        }
        Ok(())
    }

    /// Refuses a `log` or a `clip` that cannot be drawn.
    pub fn settle_scales(&self) -> Result<(), Refusal> {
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
                    format!("remove it from `{key}`, or show that column"),
                );
            }
        }
        for [low, high] in layout.clip.values().map(|clip| clip.limits()) {
            if low >= high {
                return self.refuse(
                    "clip",
                    "the lower limit must come first",
                    "write the limits as `[low, high]`",
                );
            }
        }
        let share_a_scale = !rows.iter().chain(columns).any(|name| name == METRIC);
        if share_a_scale
            && values
                .iter()
                .any(|name| log.contains(name) != log.contains(values[0]))
        {
            let message = "these columns share a scale, so all or none of them must be in `log`";
            return self.refuse(
                "log",
                message,
                "add the others to `log`, or give each its own panel with `rows: metric`",
            );
        }
        if let Some(figure) = self.figure
            && figure.draw != Draw::Points
            && layout.clip.contains_key(&figure.x)
        {
            return self.refuse(
                "clip",
                "only `points` can be clipped along `x`",
                format!("remove `{}` from `clip`", figure.x),
            );
        }
        Ok(())
    }

    pub fn settle_reference_lines(&self) -> Result<(), Refusal> {
        let Some(figure) = self.figure else {
            return Ok(());
        };
        let refuse = |message: &str, help: &str| self.refuse("reference_lines", message, help);
        let columns = figure.y.columns();
        for line in &figure.reference_lines {
            let directions = [line.x.is_some(), line.y.is_some(), line.diagonal];
            if directions.into_iter().filter(|&is_given| is_given).count() != 1 {
                let help = "write each as `{y: 0}`, `{x: 1000}` or `{diagonal: true}`";
                return refuse(
                    "a reference line needs exactly one of `x`, `y` and `diagonal`",
                    help,
                );
            }
            if let Some(column) = line.of.as_ref().filter(|it| !columns.contains(it)) {
                let message = format!("`of` names `{column}`, which is not among the figure's `y`");
                return refuse(&message, &suggest(column, &columns));
            }
            let is_logged = |column: &&String| {
                figure.log.has(column) && line.of.as_ref().is_none_or(|own| own == *column)
            };
            let is_y_lost = line.y.is_some_and(|y| y <= 0.0) && columns.iter().any(is_logged);
            let is_x_lost = line.x.is_some_and(|x| x <= 0.0) && figure.log.has(&figure.x);
            if is_x_lost || is_y_lost {
                let help = "move the line above 0, or keep it to another column with `of: COLUMN`";
                return refuse("a logarithmic scale has no place for 0 or less", help);
            }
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
            (None, None) => self.refuse(
                "from",
                "this stage writes no table",
                "name a stage that writes one, such as a `score` or a `returns`",
            ),
        }
    }

    pub fn check(&self, inputs: &Inputs) -> Result<(), Refusal> {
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
                return self.refuse(
                    key,
                    format!("`{name}` does not hold numbers"),
                    "a column of text can go in `rows`, `columns`, `color` or `x`",
                );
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
        for (axis, label) in members[0].labels.iter() {
            let varies = members
                .iter()
                .any(|member| member.labels.get(axis) != Some(label));
            if varies && !self.arrangement.places(axis) {
                return self.refuse(
                    "from",
                    format!("these results vary over `{axis}`, which has no place"),
                    format!("show each value by adding `{axis}` to `rows`, `columns` or a figure's `color`, average them with `over: {axis}`, or pick one with `where`"),
                );
            }
        }
        Ok(())
    }

    pub fn results(&self, job: &Job) -> Result<Results> {
        let mut members = Vec::new();
        for input in job.inputs.group(&self.role) {
            let (file, output) = self.source(input)?;
            members.push(Member {
                labels: Labels::clone(&input.labels),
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
