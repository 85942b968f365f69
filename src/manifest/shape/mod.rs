//! Works out the points at which each stage has an instance, and which instances feed each of them.

use super::axes::{Axis, find_axis, label, label_text};
use super::definitions::Definitions;
use super::error::{Checked, Problem, Span, suggest};
use super::outline::{Form, InputOutline, Outline, input_keys};
use super::parameters::check;
use super::points::{AxisSet, Point, join};
use super::references::Resolver;
use super::yaml::{Data, Entry, Node};
use super::{InstanceId, MOST_INSTANCES, Origin, Row, Stage, StageId};
use crate::kind::Registration;

const MOST_LINKS: usize = 10_000_000;

/// Rows of an input that go to one instance together: one row, unless the input is gathered.
pub(super) struct Group {
    point: Point,
    pub members: Vec<Row>,
}

fn group(rows: Vec<Row>, by: AxisSet) -> Vec<Group> {
    let mut rows: Vec<_> = rows.into_iter().map(|row| (row.point.only(by), row)).collect();
    rows.sort_by(|(a, _), (b, _)| a.cmp(b));
    let mut groups: Vec<Group> = Vec::new();
    for (point, row) in rows {
        match groups.last_mut() {
            Some(last) if last.point == point => last.members.push(row),
            _ => groups.push(Group { point, members: vec![row] }),
        }
    }
    groups
}

/// How the instances of one stage are fed.
#[derive(Default)]
pub(super) struct Wiring {
    /// The axes that its parameters name.
    pub named: AxisSet,
    pub pooled: AxisSet,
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
        self.values.iter().all(|(axis, values)| point.get(*axis).is_some_and(|it| values.binary_search(&it).is_ok()))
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
        let mut shaper =
            Self { definitions, axes, exclusions: Vec::new(), stages: Vec::new(), instances: 0, rows: 0, links: 0 };
        for node in &definitions.exclusions {
            let node = shaper.constant(node)?;
            let entries = node.entries("an exclusion", "`exclude: [{algorithm: mc, noise: [0.1, 0.3]}]`")?;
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
        StageId(self.stages.iter().position(|stage| stage.name == input.stage).expect("inputs are shaped first"))
    }

    /// Stages must be added inputs first.
    pub fn add(&mut self, outline: &Outline<'_, 'k>) -> Checked<Wiring> {
        let inputs: Vec<_> =
            outline.inputs.iter().map(|input| (input.entry.key.clone(), self.upstream(input))).collect();
        let kind = match outline.form {
            Form::Kind(kind) => kind,
            Form::Concat { .. } => self.stages[inputs[0].1.0].kind,
        };
        for (input, (name, upstream)) in outline.inputs.iter().zip(&inputs) {
            self.check_kind(input, name, input.role.map_or(kind.signature.makes, |role| role.takes), *upstream)?;
        }
        let name = outline.definition.name.clone();
        let mut stage = Stage { name, kind, is_concat: false, axes: Vec::new(), inputs, rows: Vec::new() };
        let wiring = match outline.form {
            Form::Kind(kind) => self.instantiate(outline, kind, &mut stage)?,
            Form::Concat { axis } => self.concatenate(outline, axis, &mut stage)?,
        };
        if stage.rows.is_empty() {
            let help = "its inputs have no axis values in common, or `exclude` removes them all";
            return outline.definition.span.refuse(format!("the stage `{}` has no instances", stage.name), help);
        }
        stage.axes.sort_by_key(|(axis, _)| *axis);
        stage.axes.dedup_by_key(|(axis, _)| *axis);
        self.check_column_names(&stage)?;
        self.rows += stage.rows.len();
        self.stages.push(stage);
        Ok(wiring)
    }

    pub fn finish(self) -> Checked<Vec<Stage<'k>>> {
        let used: AxisSet = self.stages.iter().flat_map(|stage| &stage.axes).map(|(axis, _)| *axis).collect();
        let mut unused = self.axes.iter().enumerate().filter(|(index, _)| !used.contains(*index));
        if let Some((_, axis)) = unused.find(|(_, axis)| axis.must_be_used) {
            let help = format!("give it to a parameter as `${}`, or remove it", axis.name);
            return axis
                .span
                .refuse(format!("no stage uses the axis `{}`, so nothing is swept over it", axis.name), help);
        }
        if let Some(exclusion) = self.exclusions.iter().find(|it| !it.used && !it.span.is_included()) {
            return exclusion
                .span
                .refuse("no stage has all of these axes, so this excludes nothing", "`check` lists each stage's axes");
        }
        Ok(self.stages)
    }

    fn check_kind(&self, input: &InputOutline, name: &str, takes: &str, upstream: StageId) -> Checked<()> {
        let makes = self.stages[upstream.0].kind.signature.makes;
        if makes == takes {
            return Ok(());
        }
        let fitting =
            self.stages.iter().filter(|stage| stage.kind.signature.makes == takes).map(|it| format!("`{}`", it.name));
        let help = match fitting.collect::<Vec<_>>().join(", ") {
            none if none.is_empty() => format!("name a stage whose result is: {takes}"),
            names => format!("these stages would fit: {names}"),
        };
        input.stage_span.refuse(format!("`{name}` takes {takes}, but the stage `{}` makes {makes}", input.stage), help)
    }

    /// In a sweep's table, an axis would hide a column of the same name.
    fn check_column_names(&self, stage: &Stage) -> Checked<()> {
        for axis in stage.axes.iter().map(|(axis, _)| &self.axes[*axis]) {
            let has_column =
                |columns: &[[&str; 3]]| columns.iter().any(|[name, ..]| name.eq_ignore_ascii_case(&axis.name));
            if let Some(output) = stage.kind.signature.outputs.iter().find(|output| has_column(output.columns)) {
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
        outline.definition.span.refuse(message, "use fewer axis values, or split the study")
    }

    /// Whether a stage with these axes keeps a point.
    fn keeps(&mut self, axes: AxisSet) -> impl Fn(&Point) -> bool {
        for exclusion in &mut self.exclusions {
            exclusion.used |= exclusion.values.iter().all(|(axis, _)| axes.contains(*axis));
        }
        |point| !self.exclusions.iter().any(|exclusion| exclusion.covers(point))
    }

    fn concatenate(&mut self, outline: &Outline, entry: &Entry, stage: &mut Stage) -> Checked<Wiring> {
        let axis = find_axis(self.axes, &entry.key, entry.span)?;
        stage.is_concat = true;
        stage.axes.push((axis, Origin::Named));
        for (index, input) in outline.inputs.iter().enumerate() {
            let Selection { axes, mut rows, .. } = self.select(input)?;
            if axes.contains(axis) {
                return input
                    .stage_span
                    .refuse(format!("`{}` already varies over `{}`", input.stage, entry.key), "name a new axis");
            }
            stage.axes.extend(axes.iter().map(|axis| (axis, Origin::Input(index))));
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

    fn instantiate(&mut self, outline: &Outline, kind: &Registration, stage: &mut Stage) -> Checked<Wiring> {
        let mut resolver = Resolver::new(&self.definitions.vars, self.axes, None);
        for entry in outline.entries.iter().filter(|entry| !input_keys(kind).contains(&entry.key.as_str())) {
            resolver.resolve(&entry.value)?;
            // Before the axes that it was meant to bring are missed somewhere else.
            if let Some(name) = entry.value.text().filter(|text| self.axes.iter().any(|axis| axis.name == *text)) {
                check(&entry.value, &kind.schema["properties"][&entry.key], &entry.key)
                    .map_err(|problem| Problem { help: format!("did you mean `${name}`?"), ..problem })?;
            }
        }
        let mut wiring = Wiring { named: resolver.used, ..Wiring::default() };
        let limit = MOST_INSTANCES - self.rows;
        let mut joined = vec![(Point::nowhere(self.axes.len()), Vec::new())];
        let mut gaps = Vec::new();
        for (index, input) in outline.inputs.iter().enumerate() {
            let selection = self.select(input)?;
            let gathers = input.role.is_some_and(|role| role.gathers);
            let pooled = if gathers {
                self.pooled_axes(outline, input, selection.axes, wiring.named)?
            } else {
                AxisSet::default()
            };
            let remaining = selection.axes.without(pooled);
            wiring.pooled = wiring.pooled.union(pooled);
            stage.axes.extend(remaining.iter().map(|axis| (axis, Origin::Input(index))));
            gaps.extend(selection.gaps.into_iter().map(|gap| (index, gap)));

            let groups = group(selection.rows, remaining);
            let points: Vec<_> = groups.iter().map(|group| &group.point).collect();
            let Some(pairs) = join(joined.iter().map(|(point, _)| point), &points, limit) else {
                return self.too_many(outline);
            };
            let extend = |(left, right): (usize, usize)| {
                (joined[left].0.merged(points[right]), [&joined[left].1[..], &[right]].concat())
            };
            joined = pairs.into_iter().map(extend).collect();
            wiring.groups.push(groups);
        }
        for (input, gap) in gaps {
            self.check_gap(input, gap, &wiring)?;
        }

        let lacking = |point: &Point| wiring.named.without(point.axes()).iter();
        let spread = |point| lacking(point).fold(1, |count: usize, axis| count.saturating_mul(self.axes[axis].count()));
        if joined.iter().fold(0, |count: usize, (point, _)| count.saturating_add(spread(point))) > limit {
            return self.too_many(outline);
        }
        for axis in wiring.named.iter() {
            stage.axes.push((axis, Origin::Named));
            let count = self.axes[axis].count() as u32;
            let spread = joined.into_iter().flat_map(|(point, picks)| {
                point.get(axis).map_or(0..count, |index| index..index + 1).map(move |index| {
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
            self.links +=
                picks.iter().zip(&wiring.groups).map(|(&pick, groups)| groups[pick].members.len()).sum::<usize>();
            stage.rows.push(Row { point, instance: InstanceId(self.instances) });
            wiring.picks.push(picks);
            self.instances += 1;
        }
        if self.links > MOST_LINKS {
            return outline
                .span
                .refuse(format!("instances have more than the limit of {MOST_LINKS} inputs between them"), "");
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
            let help =
                format!("name the axes to pool: {}", suggest("", available.iter().map(|axis| &self.axes[axis].name)));
            return outline.span.refuse("this stage gathers, so it needs `over`", help);
        };
        let names = self.constant(&over.value)?;
        let axes = names.items().iter().map(|item| {
            let Some(name) = item.text() else {
                return item
                    .span
                    .refuse(format!("`over` takes names of axes, not {item}"), "for example: `over: [noise, seed]`");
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

    fn axis_of(&self, input: &InputOutline, available: AxisSet, name: &str, span: Span) -> Checked<usize> {
        available.iter().find(|&axis| self.axes[axis].name == name).ok_or_else(|| {
            let help = suggest(name, available.iter().map(|axis| &self.axes[axis].name));
            span.problem(format!("`{}` does not vary over `{name}` here", input.stage), help)
        })
    }

    /// The rows of an input's stage that its `where` lets through.
    fn select(&self, input: &InputOutline) -> Checked<Selection> {
        let upstream = &self.stages[self.upstream(input).0];
        let (mut dropped, mut brought) = (AxisSet::default(), AxisSet::default());
        let (mut filters, mut followers, mut gaps) = (Vec::new(), Vec::new(), Vec::new());
        for Entry { key, span, value } in input.pins {
            let axis = self.axis_of(input, upstream.axis_set(), key, *span)?;
            let mut resolver = Resolver::new(&self.definitions.vars, self.axes, None);
            let wanted = resolver.resolve(value)?;
            match resolver.used.iter().collect::<Vec<_>>()[..] {
                [] => {
                    filters.push((axis, self.axes[axis].matching(&wanted)?));
                    if !matches!(wanted.data, Data::List(_)) {
                        dropped.insert(axis);
                    }
                }
                [leader] => {
                    followers.push((axis, leader, self.leaders_by_value(axis, leader, value, &mut gaps)?));
                    dropped.insert(axis);
                    brought.insert(leader);
                }
                _ => {
                    return value
                        .span
                        .refuse("a `where` can follow only one other axis", "for example: `{test_noise: $noise}`");
                }
            }
        }

        let (kept, mut rows) = (upstream.axis_set().without(dropped), Vec::new());
        // A member of a `concat` that lacks an axis is the same at all its values, so it passes.
        let passes = |row: &&Row| {
            filters.iter().all(|(axis, values)| row.point.get(*axis).is_none_or(|it| values.binary_search(&it).is_ok()))
        };
        for row in upstream.rows.iter().filter(passes) {
            let mut points = vec![row.point.only(kept)];
            for (axis, leader, leaders_by_value) in &followers {
                let Some(value) = row.point.get(*axis) else { continue };
                let at_leaders = points.iter().flat_map(|point| {
                    let agreeing = leaders_by_value[value as usize]
                        .iter()
                        .filter(|&&it| point.get(*leader).is_none_or(|own| own == it));
                    agreeing.map(|&index| {
                        let mut point = point.clone();
                        point.set(*leader, Some(index));
                        point
                    })
                });
                points = at_leaders.take(MOST_INSTANCES + 1).collect();
            }
            rows.extend(points.into_iter().map(|point| Row { point, instance: row.instance }));
            if rows.len() > MOST_INSTANCES {
                return input
                    .stage_span
                    .refuse(format!("this `where` gives more than the limit of {MOST_INSTANCES} instances"), "");
            }
        }
        if rows.is_empty() {
            let span = input.pins.first().map_or(input.stage_span, |pin| pin.value.span);
            return span.refuse(
                format!("this `where` matches no instance of `{}`", input.stage),
                "check the axis's values, and `exclude`",
            );
        }
        Ok(Selection { axes: kept.union(brought), rows, gaps })
    }

    /// For `where: {axis: $leader}`: at each value of `axis`, the values of `leader` that ask for it.
    fn leaders_by_value(&self, axis: usize, leader: usize, pin: &Node, gaps: &mut Vec<Gap>) -> Checked<Vec<Vec<u32>>> {
        let mut leaders = vec![Vec::new(); self.axes[axis].count()];
        let mut point = Point::nowhere(self.axes.len());
        for index in 0..self.axes[leader].count() as u32 {
            point.set(leader, Some(index));
            let text =
                label_text(&label(&Resolver::new(&self.definitions.vars, self.axes, Some(&point)).resolve(pin)?)?);
            match self.axes[axis].find(&text) {
                Some(value) => leaders[value as usize].push(index),
                None => gaps.push(Gap { span: pin.span, axis, text, leader, point: point.clone() }),
            }
        }
        Ok(leaders)
    }

    /// A gap would thin the sweep in silence, unless the manifest leaves that value out anyway.
    fn check_gap(&self, input: usize, gap: Gap, wiring: &Wiring) -> Checked<()> {
        let has_value =
            |group: &Group| group.point.get(gap.leader).is_none_or(|it| Some(it) == gap.point.get(gap.leader));
        let mut others = wiring.groups.iter().enumerate().filter(|(other, _)| *other != input);
        if !others.all(|(_, groups)| groups.iter().any(has_value))
            || self.exclusions.iter().any(|it| it.covers(&gap.point))
        {
            return Ok(());
        }
        let (axis, leader) = (&self.axes[gap.axis], &self.axes[gap.leader].name);
        let help = format!("add it to `{}`, or narrow `{leader}` with a list in another input's `where`", axis.name);
        gap.span.refuse(format!("{}, which `{leader}` asks for", axis.lacks(&gap.text)), help)
    }
}

struct Selection {
    axes: AxisSet,
    rows: Vec<Row>,
    gaps: Vec<Gap>,
}

/// A value that `where: {axis: $leader}` asks for and that `axis` lacks.
struct Gap {
    span: Span,
    axis: usize,
    text: String,
    leader: usize,
    point: Point,
}
