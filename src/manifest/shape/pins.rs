//! The `where` of an input.

use super::{Group, Shaper, Wiring};
use crate::manifest::axes::{label, label_text};
use crate::manifest::error::{Checked, Span, suggest};
use crate::manifest::outline::InputOutline;
use crate::manifest::points::{AxisSet, Point};
use crate::manifest::references::Resolver;
use crate::manifest::yaml::{Data, Entry, Node};
use crate::manifest::{MOST_INSTANCES, Row};

impl Shaper<'_, '_> {
    pub(super) fn axis_of(
        &self,
        input: &InputOutline,
        available: AxisSet,
        name: &str,
        span: Span,
    ) -> Checked<usize> {
        available
            .iter()
            .find(|&axis| self.axes[axis].name == name)
            .ok_or_else(|| {
                let help = suggest(name, available.iter().map(|axis| &self.axes[axis].name));
                span.problem(
                    format!("`{}` does not vary over `{name}` here", input.stage),
                    help,
                )
            })
    }

    /// The rows of an input's stage that its `where` lets through.
    pub(super) fn select(&self, input: &InputOutline) -> Checked<Selection> {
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
                    followers.push((
                        axis,
                        leader,
                        self.leaders_by_value(axis, leader, value, &mut gaps)?,
                    ));
                    dropped.insert(axis);
                    brought.insert(leader);
                }
                _ => {
                    return value.span.refuse(
                        "a `where` can follow only one other axis",
                        "for example: `{test_noise: $noise}`",
                    );
                }
            }
        }

        let (kept, mut rows) = (upstream.axis_set().without(dropped), Vec::new());
        // A member of a `concat` that lacks an axis is the same at all its values, so it passes.
        let passes = |row: &&Row| {
            filters.iter().all(|(axis, values)| {
                row.point
                    .get(*axis)
                    .is_none_or(|it| values.binary_search(&it).is_ok())
            })
        };
        for row in upstream.rows.iter().filter(passes) {
            let mut points = vec![row.point.only(kept)];
            for (axis, leader, leaders_by_value) in &followers {
                let Some(value) = row.point.get(*axis) else {
                    continue;
                };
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
            rows.extend(points.into_iter().map(|point| Row {
                point,
                instance: row.instance,
            }));
            if rows.len() > MOST_INSTANCES {
                return input.stage_span.refuse(
                    format!("this `where` gives more than the limit of {MOST_INSTANCES} instances"),
                    "",
                );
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
        Ok(Selection {
            axes: kept.union(brought),
            rows,
            gaps,
        })
    }

    /// For `where: {axis: $leader}`: at each value of `axis`, the values of `leader` that ask for it.
    fn leaders_by_value(
        &self,
        axis: usize,
        leader: usize,
        pin: &Node,
        gaps: &mut Vec<Gap>,
    ) -> Checked<Vec<Vec<u32>>> {
        let mut leaders = vec![Vec::new(); self.axes[axis].count()];
        let mut point = Point::nowhere(self.axes.len());
        for index in 0..self.axes[leader].count() as u32 {
            point.set(leader, Some(index));
            let text = label_text(&label(
                &Resolver::new(&self.definitions.vars, self.axes, Some(&point)).resolve(pin)?,
            )?);
            match self.axes[axis].find(&text) {
                Some(value) => leaders[value as usize].push(index),
                None => gaps.push(Gap {
                    span: pin.span,
                    axis,
                    text,
                    leader,
                    point: point.clone(),
                }),
            }
        }
        Ok(leaders)
    }

    /// A gap would thin the sweep in silence, unless the manifest leaves that value out anyway.
    pub(super) fn check_gap(&self, input: usize, gap: Gap, wiring: &Wiring) -> Checked<()> {
        let has_value = |group: &Group| {
            group
                .point
                .get(gap.leader)
                .is_none_or(|it| Some(it) == gap.point.get(gap.leader))
        };
        let mut others = wiring
            .groups
            .iter()
            .enumerate()
            .filter(|(other, _)| *other != input);
        if !others.all(|(_, groups)| groups.iter().any(has_value))
            || self.exclusions.iter().any(|it| it.covers(&gap.point))
        {
            return Ok(());
        }
        let (axis, leader) = (&self.axes[gap.axis], &self.axes[gap.leader].name);
        let help = format!(
            "add it to `{}`, or narrow `{leader}` with a list in another input's `where`",
            axis.name
        );
        gap.span.refuse(
            format!("{}, which `{leader}` asks for", axis.lacks(&gap.text)),
            help,
        )
    }
}

pub(super) struct Selection {
    pub axes: AxisSet,
    pub rows: Vec<Row>,
    pub gaps: Vec<Gap>,
}

/// A value that `where: {axis: $leader}` asks for and that `axis` lacks.
pub(super) struct Gap {
    span: Span,
    axis: usize,
    text: String,
    leader: usize,
    point: Point,
}
