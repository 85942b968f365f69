//! Works out the points at which each stage has an instance, and which instances feed each of them.

mod exclusions;
mod pins;
mod wiring;

use std::sync::Arc;

pub(super) use wiring::Wiring;

use super::axes::find_axis;
use super::definitions::Definitions;
use super::error::Checked;
use super::input_outline::InputOutline;
use super::node::Entry;
use super::outline::{Form, Outline};
use super::points::{AxisSet, MOST_INSTANCES, Point};
use super::setup::Scope;
use super::stage::{InstanceId, Origin, Row, Stage, StageId};
use crate::kind::{ANY, Products, Registration};
use exclusions::Exclusions;
use pins::Offer;
use wiring::{Join, too_many};

const MOST_LINKS: usize = 10_000_000;

pub(super) struct Shaper<'a, 'k> {
    scope: Scope<'a>,
    exclusions: Exclusions,
    stages: Vec<Stage<'k>>,
    instances: usize,
    /// Those of `concat` stages count too.
    rows: usize,
    links: usize,
}

impl<'a, 'k> Shaper<'a, 'k> {
    pub fn new(definitions: &Definitions, scope: Scope<'a>) -> Checked<Self> {
        Ok(Self {
            scope,
            exclusions: Exclusions::new(definitions, scope.axes)?,
            stages: Vec::new(),
            instances: 0,
            rows: 0,
            links: 0,
        })
    }

    /// Stages must be added inputs first.
    pub fn add(&mut self, outline: &Outline<'_, 'k>) -> Checked<Wiring> {
        let mut stage = self.empty_stage(outline)?;
        for input in &outline.inputs {
            let takes = input
                .role
                .map_or(stage.products.makes.as_str(), |role| role.takes);
            self.check_what_it_makes(input, takes)?;
        }
        let wiring = match outline.form {
            Form::Kind(kind) => self.instantiate(outline, kind, &mut stage)?,
            Form::Concat { axis } => self.concatenate(outline, axis, &mut stage)?,
        };
        if stage.rows.is_empty() {
            return outline.definition.span.refuse(
                format!("the stage `{}` has no instances", stage.name),
                "its inputs have no axis values in common, or `exclude` removes them all",
            );
        }
        self.check_column_names(&stage)?;
        self.rows += stage.rows.len();
        self.stages.push(stage);
        Ok(wiring)
    }

    pub fn finish(self) -> Checked<Vec<Stage<'k>>> {
        let axis_sets: Vec<_> = self.stages.iter().map(Stage::axis_set).collect();
        for (index, axis) in self.scope.axes.iter().enumerate() {
            if axis.must_be_used && !axis_sets.iter().any(|set| set.contains(index)) {
                let name = &axis.name;
                return axis.span.refuse(
                    format!("no stage uses the axis `{name}`, so nothing is swept over it"),
                    format!("give it to a parameter as `${name}`, or remove it"),
                );
            }
        }
        self.exclusions.refuse_idle(&axis_sets)?;
        Ok(self.stages)
    }

    fn upstream_id(&self, input: &InputOutline) -> StageId {
        let position = self
            .stages
            .iter()
            .position(|stage| stage.name == input.stage);
        StageId(position.expect("inputs are shaped first"))
    }

    fn upstream(&self, input: &InputOutline) -> &Stage<'k> {
        &self.stages[self.upstream_id(input).0]
    }

    /// The stage without its axes and rows.
    fn empty_stage(&self, outline: &Outline<'_, 'k>) -> Checked<Stage<'k>> {
        let kind = match outline.form {
            Form::Kind(kind) => kind,
            Form::Concat { .. } => self.upstream(&outline.inputs[0]).kind,
        };
        let products = match outline.form {
            Form::Kind(_) if kind.signature.makes == ANY => {
                let anywhere = Point::nowhere(self.scope.axes.len());
                self.scope
                    .setup(outline, kind, &anywhere)?
                    .params
                    .products
                    .clone()
            }
            Form::Kind(_) => Arc::new(Products::of(&kind.signature)),
            Form::Concat { .. } => self.upstream(&outline.inputs[0]).products.clone(),
        };
        let link = |input: &InputOutline| (input.name.to_string(), self.upstream_id(input));
        Ok(Stage {
            name: outline.definition.name.clone(),
            kind,
            products,
            resources: outline.resources.clone(),
            is_concat: matches!(outline.form, Form::Concat { .. }),
            axes: Vec::new(),
            inputs: outline.inputs.iter().map(link).collect(),
            rows: Vec::new(),
        })
    }

    fn check_what_it_makes(&self, input: &InputOutline, takes: &str) -> Checked<()> {
        let makes = &self.upstream(input).products.makes;
        if makes == takes || takes == ANY {
            return Ok(());
        }
        let fitting = self
            .stages
            .iter()
            .filter(|stage| stage.products.makes == takes);
        let fitting: Vec<_> = fitting.map(|stage| format!("`{}`", stage.name)).collect();
        let needed = in_words(takes);
        let help = if fitting.is_empty() {
            format!("add a stage that makes {needed}, and name it here")
        } else {
            format!("name {} here instead", fitting.join(" or "))
        };
        let message = format!(
            "`{}` must name a stage that makes {needed}, but the stage `{}` makes {}",
            input.name,
            input.stage,
            in_words(makes)
        );
        input.stage_span.refuse(message, help)
    }

    /// In a sweep's table, an axis would hide a column of the same name.
    fn check_column_names(&self, stage: &Stage) -> Checked<()> {
        for axis in stage.axes.iter().map(|(axis, _)| &self.scope.axes[*axis]) {
            for output in &stage.products.outputs {
                let mut columns = output.columns.iter();
                if columns.any(|[name, ..]| name.eq_ignore_ascii_case(&axis.name)) {
                    let message = format!(
                        "the stage `{}` varies over `{}`, which is also a column of its {}",
                        stage.name, axis.name, output.name
                    );
                    return axis.span.refuse(message, "rename the axis");
                }
            }
        }
        Ok(())
    }

    fn concatenate(&self, outline: &Outline, entry: &Entry, stage: &mut Stage) -> Checked<Wiring> {
        let axis = find_axis(self.scope.axes, &entry.key, entry.span)?;
        stage.add_axes(AxisSet::from_iter([axis]), Origin::Named);
        for (index, input) in outline.inputs.iter().enumerate() {
            let offer = Offer::new(input, self.upstream(input), self.scope)?;
            if offer.axes.contains(axis) {
                let message = format!("`{}` already varies over `{}`", input.stage, entry.key);
                return input.stage_span.refuse(message, "name a new axis");
            }
            stage.add_axes(offer.axes, Origin::Input(index));
            let value = self.scope.axes[axis].find(&input.entry.key);
            let value = value.expect("the axis was made from the members");
            for row in offer.rows {
                stage.rows.push(Row {
                    point: row.point.with(axis, value),
                    ..row
                });
            }
            if self.rows + stage.rows.len() > MOST_INSTANCES {
                return too_many(outline);
            }
        }
        stage.rows.retain(|row| !self.exclusions.cover(&row.point));
        Ok(Wiring::default())
    }

    fn instantiate(
        &mut self,
        outline: &Outline,
        kind: &Registration,
        stage: &mut Stage,
    ) -> Checked<Wiring> {
        let mut join = Join::new(outline, kind, self.scope, MOST_INSTANCES - self.rows)?;
        for input in &outline.inputs {
            join.add_input(Offer::new(input, self.upstream(input), self.scope)?, stage)?;
        }
        let (points, wiring) = join.finish(&self.exclusions, stage)?;
        for point in points {
            stage.rows.push(Row {
                point,
                instance: InstanceId(self.instances),
            });
            self.instances += 1;
        }
        self.links += wiring.links();
        if self.links > MOST_LINKS {
            let message =
                format!("instances have more than the limit of {MOST_LINKS} inputs between them");
            return outline
                .span
                .refuse(message, "use fewer axis values, or split the study");
        }
        Ok(wiring)
    }
}

/// A sort of result, as a sentence calls it: "a dataset", "an estimator", "scores".
fn in_words(result: &str) -> String {
    if result.ends_with('s') || result == "evidence" {
        result.into()
    } else if result.starts_with(['a', 'e', 'i', 'o', 'u']) {
        format!("an {result}")
    } else {
        format!("a {result}")
    }
}
