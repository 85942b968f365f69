//! Works out the points at which each stage has an instance, and which instances feed each of them.

mod pins;

use std::sync::Arc;

use super::axes::{Axis, find_axis};
use super::definitions::Definitions;
use super::error::{Checked, Problem, Span, suggest};
use super::instances::Builder;
use super::outline::{Form, InputOutline, Outline};
use super::parameters::check;
use super::points::{AxisSet, Point, join};
use super::references::Resolver;
use super::yaml::{Entry, Node};
use super::{InstanceId, MOST_INSTANCES, Origin, Row, Stage, StageId};
use crate::kind::{ANY, Gathers, Products, Registration};
use pins::Selection;

const MOST_LINKS: usize = 10_000_000;

/// Rows of an input that go to one instance together: one row, unless the input is gathered.
pub(super) struct Group {
    point: Point,
    pub members: Vec<Row>,
}

fn group(rows: Vec<Row>, by: AxisSet) -> Vec<Group> {
    let mut rows: Vec<_> = rows
        .into_iter()
        .map(|row| (row.point.only(by), row))
        .collect();
    rows.sort_by(|(a, _), (b, _)| a.cmp(b));
    let mut groups: Vec<Group> = Vec::new();
    for (point, row) in rows {
        match groups.last_mut() {
            Some(last) if last.point == point => last.members.push(row),
            _ => groups.push(Group {
                point,
                members: vec![row],
            }),
        }
    }
    groups
}

/// How the instances of one stage are fed.
#[derive(Default)]
pub(super) struct Wiring {
    /// The axes that its parameters name.
    pub named: AxisSet,
    /// For each input, the axes that it pools.
    pub pooled: Vec<AxisSet>,
    /// For each input, its groups.
    pub groups: Vec<Vec<Group>>,
    /// For each instance, the group that it takes of each input.
    pub picks: Vec<Vec<usize>>,
}

struct Exclusion {
    span: Span,
    values: Vec<(usize, Vec<u32>)>,
    used: bool,
}

impl Exclusion {
    fn covers(&self, point: &Point) -> bool {
        self.values.iter().all(|(axis, values)| {
            point
                .get(*axis)
                .is_some_and(|it| values.binary_search(&it).is_ok())
        })
    }
}

pub(super) struct Shaper<'a, 'k> {
    definitions: &'a Definitions,
    axes: &'a [Axis],
    exclusions: Vec<Exclusion>,
    stages: Vec<Stage<'k>>,
    instances: usize,
    rows: usize,
    links: usize,
}

impl<'a, 'k> Shaper<'a, 'k> {
    pub fn new(definitions: &'a Definitions, axes: &'a [Axis]) -> Checked<Self> {
        let mut shaper = Self {
            definitions,
            axes,
            exclusions: Vec::new(),
            stages: Vec::new(),
            instances: 0,
            rows: 0,
            links: 0,
        };
        for node in &definitions.exclusions {
            let node = shaper.constant(node)?;
            let entries = node.entries(
                "an exclusion",
                "`exclude: [{algorithm: mc, noise: [0.1, 0.3]}]`",
            )?;
            let values = entries.iter().map(|Entry { key, span, value }| {
                let axis = find_axis(axes, key, *span)?;
                Ok((axis, axes[axis].matching(value)?))
            });
            if !entries.is_empty() {
                shaper.exclusions.push(Exclusion {
                    span: node.span,
                    values: values.collect::<Checked<_>>()?,
                    used: false,
                });
            }
        }
        Ok(shaper)
    }

    /// Resolves a value that may use vars but not axes.
    fn constant(&self, node: &Node) -> Checked<Node> {
        Resolver::new(&self.definitions.vars, &[], None).resolve(node)
    }

    fn upstream(&self, input: &InputOutline) -> StageId {
        StageId(
            self.stages
                .iter()
                .position(|stage| stage.name == input.stage)
                .expect("inputs are shaped first"),
        )
    }

    /// Stages must be added inputs first.
    pub fn add(&mut self, outline: &Outline<'_, 'k>, builder: &Builder) -> Checked<Wiring> {
        let inputs: Vec<_> = outline
            .inputs
            .iter()
            .map(|input| (input.name.to_string(), self.upstream(input)))
            .collect();
        let (kind, products) = match outline.form {
            Form::Kind(kind) if kind.signature.makes == ANY => (
                kind,
                builder
                    .setup(outline, kind, &Point::nowhere(self.axes.len()))?
                    .params
                    .products
                    .clone(),
            ),
            Form::Kind(kind) => (kind, Arc::new(Products::of(&kind.signature))),
            Form::Concat { .. } => (
                self.stages[inputs[0].1.0].kind,
                self.stages[inputs[0].1.0].products.clone(),
            ),
        };
        for (input, (name, upstream)) in outline.inputs.iter().zip(&inputs) {
            self.check_kind(
                input,
                name,
                input.role.map_or(&products.makes, |role| role.takes),
                *upstream,
            )?;
        }
        let name = outline.definition.name.clone();
        let mut stage = Stage {
            name,
            kind,
            products,
            resources: outline.resources.clone(),
            is_concat: false,
            axes: Vec::new(),
            inputs,
            rows: Vec::new(),
        };
        let wiring = match outline.form {
            Form::Kind(kind) => self.instantiate(outline, kind, &mut stage)?,
            Form::Concat { axis } => self.concatenate(outline, axis, &mut stage)?,
        };
        if stage.rows.is_empty() {
            let help = "its inputs have no axis values in common, or `exclude` removes them all";
            return outline
                .definition
                .span
                .refuse(format!("the stage `{}` has no instances", stage.name), help);
        }
        stage.axes.sort_by_key(|(axis, _)| *axis);
        stage.axes.dedup_by_key(|(axis, _)| *axis);
        self.check_column_names(&stage)?;
        self.rows += stage.rows.len();
        self.stages.push(stage);
        Ok(wiring)
    }

    pub fn finish(self) -> Checked<Vec<Stage<'k>>> {
        let used: AxisSet = self
            .stages
            .iter()
            .flat_map(|stage| &stage.axes)
            .map(|(axis, _)| *axis)
            .collect();
        let mut unused = self
            .axes
            .iter()
            .enumerate()
            .filter(|(index, _)| !used.contains(*index));
        if let Some((_, axis)) = unused.find(|(_, axis)| axis.must_be_used) {
            let help = format!("give it to a parameter as `${}`, or remove it", axis.name);
            return axis.span.refuse(
                format!(
                    "no stage uses the axis `{}`, so nothing is swept over it",
                    axis.name
                ),
                help,
            );
        }
        if let Some(exclusion) = self
            .exclusions
            .iter()
            .find(|it| !it.used && !it.span.is_included())
        {
            return exclusion.span.refuse(
                "no stage has all of these axes, so this excludes nothing",
                "`check` lists each stage's axes",
            );
        }
        Ok(self.stages)
    }

    fn check_kind(
        &self,
        input: &InputOutline,
        name: &str,
        takes: &str,
        upstream: StageId,
    ) -> Checked<()> {
        let makes = &self.stages[upstream.0].products.makes;
        if makes == takes || takes == ANY {
            return Ok(());
        }
        let fitting = self
            .stages
            .iter()
            .filter(|stage| stage.products.makes == takes)
            .map(|it| format!("`{}`", it.name));
        let help = match fitting.collect::<Vec<_>>().join(", ") {
            none if none.is_empty() => format!("name a stage whose result is: {takes}"),
            names => format!("these stages would fit: {names}"),
        };
        input.stage_span.refuse(
            format!(
                "`{name}` takes {takes}, but the stage `{}` makes {makes}",
                input.stage
            ),
            help,
        )
    }

    /// In a sweep's table, an axis would hide a column of the same name.
    fn check_column_names(&self, stage: &Stage) -> Checked<()> {
        for axis in stage.axes.iter().map(|(axis, _)| &self.axes[*axis]) {
            let has_column = |columns: &[[&str; 3]]| {
                columns
                    .iter()
                    .any(|[name, ..]| name.eq_ignore_ascii_case(&axis.name))
            };
            if let Some(output) = stage
                .products
                .outputs
                .iter()
                .find(|output| has_column(output.columns))
            {
                let message = format!(
                    "the stage `{}` varies over `{}`, which is also a column of its {}",
                    stage.name, axis.name, output.name
                );
                return axis.span.refuse(message, "rename the axis");
            }
        }
        Ok(())
    }

    fn too_many<T>(&self, outline: &Outline) -> Checked<T> {
        let message = format!(
            "with `{}`, the manifest has more than the limit of {MOST_INSTANCES} instances",
            outline.definition.name
        );
        outline
            .definition
            .span
            .refuse(message, "use fewer axis values, or split the study")
    }

    /// Whether a stage with these axes keeps a point.
    fn keeps(&mut self, axes: AxisSet) -> impl Fn(&Point) -> bool {
        for exclusion in &mut self.exclusions {
            exclusion.used |= exclusion
                .values
                .iter()
                .all(|(axis, _)| axes.contains(*axis));
        }
        |point| {
            !self
                .exclusions
                .iter()
                .any(|exclusion| exclusion.covers(point))
        }
    }

    fn concatenate(
        &mut self,
        outline: &Outline,
        entry: &Entry,
        stage: &mut Stage,
    ) -> Checked<Wiring> {
        let axis = find_axis(self.axes, &entry.key, entry.span)?;
        stage.is_concat = true;
        stage.axes.push((axis, Origin::Named));
        for (index, input) in outline.inputs.iter().enumerate() {
            let Selection { axes, mut rows, .. } = self.select(input)?;
            if axes.contains(axis) {
                return input.stage_span.refuse(
                    format!("`{}` already varies over `{}`", input.stage, entry.key),
                    "name a new axis",
                );
            }
            stage
                .axes
                .extend(axes.iter().map(|axis| (axis, Origin::Input(index))));
            for row in &mut rows {
                row.point.set(axis, self.axes[axis].find(&input.entry.key));
            }
            stage.rows.extend(rows);
            if self.rows + stage.rows.len() > MOST_INSTANCES {
                return self.too_many(outline);
            }
        }
        let keeps = self.keeps(stage.axis_set());
        stage.rows.retain(|row| keeps(&row.point));
        Ok(Wiring::default())
    }

    fn instantiate(
        &mut self,
        outline: &Outline,
        kind: &Registration,
        stage: &mut Stage,
    ) -> Checked<Wiring> {
        let mut resolver = Resolver::new(&self.definitions.vars, self.axes, None);
        for entry in &outline.parameters {
            resolver.resolve(&entry.value)?;
            // Before the axes that it was meant to bring are missed somewhere else.
            if let Some(name) = entry
                .value
                .text()
                .filter(|text| self.axes.iter().any(|axis| axis.name == *text))
            {
                check(
                    &entry.value,
                    &kind.schema["properties"][&entry.key],
                    &entry.key,
                )
                .map_err(|problem| Problem {
                    help: format!("did you mean `${name}`?"),
                    ..problem
                })?;
            }
        }
        let mut wiring = Wiring {
            named: resolver.used,
            ..Wiring::default()
        };
        let limit = MOST_INSTANCES - self.rows;
        let mut joined = vec![(Point::nowhere(self.axes.len()), Vec::new())];
        let mut gaps = Vec::new();
        for (index, input) in outline.inputs.iter().enumerate() {
            let selection = self.select(input)?;
            let pooled = match input.role.map_or(Gathers::Nothing, |role| role.gathers) {
                Gathers::Nothing => AxisSet::default(),
                Gathers::OverIfGiven if outline.entry("over").is_none() => AxisSet::default(),
                Gathers::Over | Gathers::OverIfGiven if index > 0 => selection
                    .axes
                    .without(selection.axes.without(wiring.pooled[0])),
                Gathers::Over | Gathers::OverIfGiven => {
                    self.pooled_axes(outline, input, selection.axes, wiring.named)?
                }
                Gathers::Everything => selection.axes.without(wiring.named),
            };
            let remaining = selection.axes.without(pooled);
            wiring.pooled.push(pooled);
            let pools_over = outline.inputs[0]
                .role
                .is_some_and(|role| role.gathers.reads_over());
            if let Some(axis) = remaining
                .iter()
                .find(|&axis| pools_over && wiring.pooled[0].contains(axis))
            {
                let (role, axis) = (&input.name, &self.axes[axis].name);
                return input.stage_span.refuse(
                    format!("`{axis}` is pooled, so `{role}` cannot vary over it"),
                    "pin it with `where`",
                );
            }
            stage
                .axes
                .extend(remaining.iter().map(|axis| (axis, Origin::Input(index))));
            gaps.extend(selection.gaps.into_iter().map(|gap| (index, gap)));

            let groups = group(selection.rows, remaining);
            let points: Vec<_> = groups.iter().map(|group| &group.point).collect();
            let Some(pairs) = join(joined.iter().map(|(point, _)| point), &points, limit) else {
                return self.too_many(outline);
            };
            let extend = |(left, right): (usize, usize)| {
                (
                    joined[left].0.merged(points[right]),
                    [&joined[left].1[..], &[right]].concat(),
                )
            };
            joined = pairs.into_iter().map(extend).collect();
            wiring.groups.push(groups);
        }
        for (input, gap) in gaps {
            self.check_gap(input, gap, &wiring)?;
        }

        let lacking = |point: &Point| wiring.named.without(point.axes()).iter();
        let spread = |point| {
            lacking(point).fold(1, |count: usize, axis| {
                count.saturating_mul(self.axes[axis].count())
            })
        };
        if joined.iter().fold(0, |count: usize, (point, _)| {
            count.saturating_add(spread(point))
        }) > limit
        {
            return self.too_many(outline);
        }
        for axis in wiring.named.iter() {
            stage.axes.push((axis, Origin::Named));
            let count = self.axes[axis].count() as u32;
            let spread = joined.into_iter().flat_map(|(point, picks)| {
                point
                    .get(axis)
                    .map_or(0..count, |index| index..index + 1)
                    .map(move |index| {
                        let mut point = point.clone();
                        point.set(axis, Some(index));
                        (point, picks.clone())
                    })
            });
            joined = spread.collect();
        }
        joined.retain({
            let keeps = self.keeps(stage.axis_set());
            move |(point, _)| keeps(point)
        });
        joined.sort_unstable();

        for (point, picks) in joined {
            self.links += picks
                .iter()
                .zip(&wiring.groups)
                .map(|(&pick, groups)| groups[pick].members.len())
                .sum::<usize>();
            stage.rows.push(Row {
                point,
                instance: InstanceId(self.instances),
            });
            wiring.picks.push(picks);
            self.instances += 1;
        }
        if self.links > MOST_LINKS {
            return outline.span.refuse(
                format!("instances have more than the limit of {MOST_LINKS} inputs between them"),
                "",
            );
        }
        Ok(wiring)
    }

    fn pooled_axes(
        &self,
        outline: &Outline,
        input: &InputOutline,
        available: AxisSet,
        named: AxisSet,
    ) -> Checked<AxisSet> {
        let Some(over) = outline.entry("over") else {
            let help = format!(
                "name the axes to pool: {}",
                suggest("", available.iter().map(|axis| &self.axes[axis].name))
            );
            return outline
                .span
                .refuse("this stage gathers, so it needs `over`", help);
        };
        let lists = [over]
            .into_iter()
            .chain(outline.entry("average"))
            .map(|entry| self.constant(&entry.value));
        let lists = lists.collect::<Checked<Vec<_>>>()?;
        let axes = lists.iter().flat_map(Node::items).map(|item| {
            let Some(name) = item.text() else {
                return item.span.refuse(
                    format!("`over` takes names of axes, not {item}"),
                    "for example: `over: [noise, seed]`",
                );
            };
            let axis = self.axis_of(input, available, name, item.span)?;
            if named.contains(axis) {
                return item.span.refuse(
                    format!("`{name}` is pooled, so a parameter cannot use `${name}`"),
                    "choose one of the two",
                );
            }
            Ok(axis)
        });
        axes.collect()
    }
}
