//! Joins a stage's inputs and the axes that it names, into the points at which it has an instance.

use super::exclusions::Exclusions;
use super::pins::{Gap, Offer, axis_of};
use crate::kind::{Gathers, Registration};
use crate::manifest::error::{Checked, Problem};
use crate::manifest::input_outline::InputOutline;
use crate::manifest::outline::{OVER, Outline};
use crate::manifest::parameters::check;
use crate::manifest::points::{AxisSet, MOST_INSTANCES, Point, join};
use crate::manifest::references::Resolver;
use crate::manifest::setup::Scope;
use crate::manifest::stage::{Origin, Row, Stage};
use crate::spelling::suggest;

/// Rows of an input that go to one instance together: one row, unless the input is gathered.
pub struct Group {
    point: Point,
    pub members: Vec<Row>,
}

/// How the instances of one stage are fed.
#[derive(Default)]
pub struct Wiring {
    /// The axes that its parameters name.
    pub(in crate::manifest) named: AxisSet,
    /// For each input, the axes that it pools.
    pub(in crate::manifest) pooled: Vec<AxisSet>,
    /// For each input, its groups.
    pub groups: Vec<Vec<Group>>,
    /// For each instance, the group that it takes of each input.
    pub picks: Vec<Vec<usize>>,
}

impl Wiring {
    /// The inputs of all instances, counted together.
    pub(super) fn links(&self) -> usize {
        let picked = self
            .picks
            .iter()
            .flat_map(|picks| picks.iter().zip(&self.groups));
        picked
            .map(|(&pick, groups)| groups[pick].members.len())
            .sum()
    }
}

/// A point, and the group that it takes of each input so far.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Joined {
    point: Point,
    picks: Vec<usize>,
}

/// The join of one stage, as far as it has come.
pub(super) struct Join<'a> {
    outline: &'a Outline<'a, 'a>,
    scope: Scope<'a>,
    /// How many more instances the manifest may have.
    room: usize,
    wiring: Wiring,
    joined: Vec<Joined>,
    /// With the index of the input that has each.
    gaps: Vec<(usize, Gap)>,
}

pub(super) fn too_many<T>(outline: &Outline) -> Checked<T> {
    let message = format!(
        "with `{}`, the manifest has more than the limit of {MOST_INSTANCES} instances",
        outline.definition.name
    );
    outline
        .definition
        .span
        .refuse(message, "use fewer axis values, or split the study")
}

impl<'a> Join<'a> {
    pub fn new(
        outline: &'a Outline,
        kind: &Registration,
        scope: Scope<'a>,
        room: usize,
    ) -> Checked<Self> {
        let everywhere = Joined {
            point: Point::nowhere(scope.axes.len()),
            picks: Vec::new(),
        };
        Ok(Self {
            outline,
            scope,
            room,
            wiring: Wiring {
                named: named_axes(outline, kind, scope)?,
                ..Wiring::default()
            },
            joined: vec![everywhere],
            gaps: Vec::new(),
        })
    }

    /// Joins the next input, and adds the axes that it brings to the stage.
    pub fn add_input(&mut self, offer: Offer, stage: &mut Stage) -> Checked<()> {
        let index = self.wiring.groups.len();
        let input = &self.outline.inputs[index];
        let pooled = self.pooled_axes(input, offer.axes)?;
        self.wiring.pooled.push(pooled);
        let remaining = offer.axes.without(pooled);
        self.refuse_pooled_elsewhere(input, remaining)?;
        stage.add_axes(remaining, Origin::Input(index));
        self.gaps
            .extend(offer.gaps.into_iter().map(|gap| (index, gap)));

        let groups = group(offer.rows, remaining);
        let points: Vec<_> = groups.iter().map(|group| &group.point).collect();
        let so_far = self.joined.iter().map(|joined| &joined.point);
        let Some(pairs) = join(so_far, &points, self.room) else {
            return too_many(self.outline);
        };
        let pair_up = |(left, right): (usize, usize)| Joined {
            point: self.joined[left].point.merged(points[right]),
            picks: [&self.joined[left].picks[..], &[right]].concat(),
        };
        self.joined = pairs.into_iter().map(pair_up).collect();
        self.wiring.groups.push(groups);
        Ok(())
    }

    /// The stage's points in order, and how each is fed.
    pub fn finish(
        mut self,
        exclusions: &Exclusions,
        stage: &mut Stage,
    ) -> Checked<(Vec<Point>, Wiring)> {
        for (input, gap) in &self.gaps {
            // A gap would thin the sweep in silence, unless the manifest leaves that value out anyway.
            if self.others_offer(*input, gap) && !exclusions.cover(&gap.point) {
                gap.refuse(self.scope.axes)?;
            }
        }
        if self.final_count() > self.room {
            return too_many(self.outline);
        }
        stage.add_axes(self.wiring.named, Origin::Named);
        for axis in self.wiring.named.iter() {
            self.spread_over(axis);
        }
        self.joined
            .retain(|joined| !exclusions.cover(&joined.point));
        self.joined.sort_unstable();

        let mut points = Vec::new();
        for Joined { point, picks } in self.joined {
            points.push(point);
            self.wiring.picks.push(picks);
        }
        Ok((points, self.wiring))
    }

    fn pooled_axes(&self, input: &InputOutline, available: AxisSet) -> Checked<AxisSet> {
        let gathers = input.role.map_or(Gathers::Nothing, |role| role.gathers);
        match gathers {
            Gathers::Nothing => Ok(AxisSet::default()),
            Gathers::Everything => Ok(available.without(self.wiring.named)),
            Gathers::OverIfGiven if self.outline.entry(OVER).is_none() => Ok(AxisSet::default()),
            Gathers::Over | Gathers::OverIfGiven => match self.wiring.pooled.first() {
                Some(&by_first_input) => Ok(available.intersection(by_first_input)),
                None => self.axes_in_over(input, available),
            },
        }
    }

    fn axes_in_over(&self, input: &InputOutline, available: AxisSet) -> Checked<AxisSet> {
        let axes = self.scope.axes;
        let Some(over) = self.outline.entry(OVER) else {
            let choices = suggest("", available.iter().map(|axis| &axes[axis].name));
            let help = format!("add `over: [AXIS, …]` with the axes to combine, and {choices}");
            return self.outline.span.refuse(
                "this stage combines many results, so it needs `over` to say which",
                help,
            );
        };
        let further = input
            .role
            .and_then(|role| self.outline.entry(role.also_over?));
        let mut pooled = AxisSet::default();
        for entry in [over].into_iter().chain(further) {
            let list = Resolver::without_axes(self.scope.vars).resolve(&entry.value)?;
            for item in list.items() {
                let Some(name) = item.text() else {
                    return item.span.refuse(
                        format!("`{}` takes names of axes, not {item}", entry.key),
                        format!("for example: `{}: [noise, seed]`", entry.key),
                    );
                };
                let axis = axis_of(input, axes, available, name, item.span)?;
                if self.wiring.named.contains(axis) {
                    let message = format!(
                        "`over` combines all values of `{name}`, so a parameter cannot use `${name}`"
                    );
                    return item.span.refuse(
                        message,
                        format!("remove `{name}` from `over`, or give the parameter a fixed value"),
                    );
                }
                pooled.insert(axis);
            }
        }
        Ok(pooled)
    }

    /// An input cannot bring the stage an axis that `over` pools.
    fn refuse_pooled_elsewhere(&self, input: &InputOutline, brought: AxisSet) -> Checked<()> {
        let first_role = self.outline.inputs[0].role;
        if first_role.is_some_and(|role| role.gathers.reads_over())
            && let Some(axis) = brought.intersection(self.wiring.pooled[0]).iter().next()
        {
            let axis = &self.scope.axes[axis].name;
            let message = format!(
                "`over` combines all values of `{axis}`, so `{}` must be the same for all of them",
                input.name
            );
            let help = format!(
                "pick one value: `{{stage: {}, where: {{{axis}: VALUE}}}}`",
                input.stage
            );
            return input.stage_span.refuse(message, help);
        }
        Ok(())
    }

    /// Whether every other input has something at the value where this one has a gap.
    fn others_offer(&self, input: usize, gap: &Gap) -> bool {
        let wanted = gap.point.get(gap.leader);
        let has_value = |group: &Group| {
            let own = group.point.get(gap.leader);
            own.is_none() || own == wanted
        };
        let mut inputs = self.wiring.groups.iter().enumerate();
        inputs.all(|(other, groups)| other == input || groups.iter().any(has_value))
    }

    /// How many points there will be once each has a value on all named axes.
    fn final_count(&self) -> usize {
        let mut total = 0usize;
        for joined in &self.joined {
            let lacking = self.wiring.named.without(joined.point.axes());
            let counts = lacking.iter().map(|axis| self.scope.axes[axis].count());
            total = total.saturating_add(counts.fold(1, usize::saturating_mul));
        }
        total
    }

    /// Repeats each point that lacks this axis, at all its values.
    fn spread_over(&mut self, axis: usize) {
        for joined in std::mem::take(&mut self.joined) {
            if joined.point.get(axis).is_some() {
                self.joined.push(joined);
                continue;
            }
            for index in 0..self.scope.axes[axis].count() as u32 {
                self.joined.push(Joined {
                    point: joined.point.with(axis, index),
                    picks: joined.picks.clone(),
                });
            }
        }
    }
}

/// The axes that a stage's parameters refer to.
fn named_axes(outline: &Outline, kind: &Registration, scope: Scope) -> Checked<AxisSet> {
    let mut resolver = scope.resolver(None);
    for entry in &outline.parameters {
        resolver.resolve(&entry.value)?;
        // A forgotten `$` is refused here, before the axis that it was meant to bring is missed somewhere else.
        let text = entry.value.text();
        if let Some(axis) = scope.axes.iter().find(|axis| text == Some(&axis.name)) {
            let schema = &kind.schema["properties"][&entry.key];
            check(&entry.value, schema, &entry.key).map_err(|problem| Problem {
                help: format!("did you mean `${}`?", axis.name),
                ..problem
            })?;
        }
    }
    Ok(resolver.used)
}

/// Gathers the rows that agree on some axes.
fn group(rows: Vec<Row>, by: AxisSet) -> Vec<Group> {
    let mut keyed: Vec<_> = rows
        .into_iter()
        .map(|row| (row.point.only(by), row))
        .collect();
    keyed.sort_by(|(a, _), (b, _)| a.cmp(b));
    let mut groups: Vec<Group> = Vec::new();
    for (point, row) in keyed {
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
