//! The `where` of an input.

use crate::manifest::axes::{Axis, label, label_text};
use crate::manifest::error::{Checked, Span};
use crate::manifest::input_outline::InputOutline;
use crate::manifest::node::{Data, Entry, Node};
use crate::manifest::points::{AxisSet, MOST_INSTANCES, Point};
use crate::manifest::setup::Scope;
use crate::manifest::stage::{Row, Stage};
use crate::spelling::suggest;

/// What an input offers once its `where` is applied.
pub(super) struct Offer {
    pub axes: AxisSet,
    pub rows: Vec<Row>,
    pub gaps: Vec<Gap>,
}

/// A value that `where: {axis: $leader}` asks for and that `axis` lacks.
pub(super) struct Gap {
    span: Span,
    axis: usize,
    text: String,
    pub leader: usize,
    /// It has only the leader's value.
    pub point: Point,
}

/// `where: {axis: $leader}`
struct Follower {
    axis: usize,
    leader: usize,
    /// At each value of `axis`, the values of `leader` that ask for it.
    leaders_by_value: Vec<Vec<u32>>,
}

/// The one of an input's `available` axes that has this name.
pub(super) fn axis_of(
    input: &InputOutline,
    axes: &[Axis],
    available: AxisSet,
    name: &str,
    span: Span,
) -> Checked<usize> {
    match available.iter().find(|&axis| axes[axis].name == name) {
        Some(axis) => Ok(axis),
        None => span.refuse(
            format!("`{}` does not vary over `{name}` here", input.stage),
            suggest(name, available.iter().map(|axis| &axes[axis].name)),
        ),
    }
}

impl Offer {
    pub fn new(input: &InputOutline, upstream: &Stage, scope: Scope) -> Checked<Self> {
        let mut dropped = AxisSet::default();
        let mut allowed = Vec::new();
        let mut followers = Vec::new();
        let mut gaps = Vec::new();
        for Entry { key, span, value } in input.pins {
            let axis = axis_of(input, scope.axes, upstream.axis_set(), key, *span)?;
            let mut resolver = scope.resolver(None);
            let wanted = resolver.resolve(value)?;
            match resolver.used.iter().collect::<Vec<_>>()[..] {
                [] => {
                    allowed.push((axis, scope.axes[axis].matching(&wanted)?));
                    if !matches!(wanted.data, Data::List(_)) {
                        dropped.insert(axis);
                    }
                }
                [leader] => {
                    followers.push(Follower::new(axis, leader, value, scope, &mut gaps)?);
                    dropped.insert(axis);
                }
                _ => {
                    return value.span.refuse(
                        "a `where` can follow only one other axis",
                        "for example: `{test_noise: $noise}`",
                    );
                }
            }
        }

        let kept = upstream.axis_set().without(dropped);
        let mut rows = Vec::new();
        for row in upstream
            .rows
            .iter()
            .filter(|row| passes(&row.point, &allowed))
        {
            let mut points = vec![row.point.only(kept)];
            for follower in &followers {
                if let Some(value) = row.point.get(follower.axis) {
                    points = follower.place(&points, value);
                }
            }
            for point in points {
                rows.push(Row {
                    point,
                    instance: row.instance,
                });
            }
            if rows.len() > MOST_INSTANCES {
                let message =
                    format!("this `where` gives more than the limit of {MOST_INSTANCES} instances");
                return input
                    .stage_span
                    .refuse(message, "use fewer axis values, or split the study");
            }
        }
        if rows.is_empty() {
            let span = input
                .pins
                .first()
                .map_or(input.stage_span, |pin| pin.value.span);
            return span.refuse(
                format!("this `where` matches no instance of `{}`", input.stage),
                "check the axis's values, and `exclude`",
            );
        }
        let leaders = followers.iter().map(|follower| follower.leader).collect();
        Ok(Self {
            axes: kept.union(leaders),
            rows,
            gaps,
        })
    }
}

/// A member of a `concat` that lacks an axis is the same at all its values, so it passes.
fn passes(point: &Point, allowed: &[(usize, Vec<u32>)]) -> bool {
    allowed.iter().all(|(axis, values)| {
        point
            .get(*axis)
            .is_none_or(|own| values.binary_search(&own).is_ok())
    })
}

impl Follower {
    fn new(
        axis: usize,
        leader: usize,
        pin: &Node,
        scope: Scope,
        gaps: &mut Vec<Gap>,
    ) -> Checked<Self> {
        let mut leaders_by_value = vec![Vec::new(); scope.axes[axis].count()];
        for index in 0..scope.axes[leader].count() as u32 {
            let point = Point::nowhere(scope.axes.len()).with(leader, index);
            let wanted = scope.resolver(Some(&point)).resolve(pin)?;
            let text = label_text(&label(&wanted)?);
            match scope.axes[axis].find(&text) {
                Some(value) => leaders_by_value[value as usize].push(index),
                None => gaps.push(Gap {
                    span: pin.span,
                    axis,
                    text,
                    leader,
                    point,
                }),
            }
        }
        Ok(Self {
            axis,
            leader,
            leaders_by_value,
        })
    }

    /// Each point at every value of the leader that asks for `value`, or just more than the limit of them.
    fn place(&self, points: &[Point], value: u32) -> Vec<Point> {
        let mut placed = Vec::new();
        for point in points {
            for &index in &self.leaders_by_value[value as usize] {
                if point.get(self.leader).is_none_or(|own| own == index) {
                    placed.push(point.with(self.leader, index));
                }
                if placed.len() > MOST_INSTANCES {
                    return placed;
                }
            }
        }
        placed
    }
}

impl Gap {
    pub fn refuse(&self, axes: &[Axis]) -> Checked<()> {
        let axis = &axes[self.axis];
        let leader = &axes[self.leader].name;
        self.span.refuse(
            format!("{}, which `{leader}` asks for", axis.lacks(&self.text)),
            format!(
                "add that value to the axis `{}`, or leave it out of `{leader}` with `exclude`",
                axis.name
            ),
        )
    }
}
