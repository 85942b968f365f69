//! Gives each point of a stage its checked parameters and its links to inputs.

use std::collections::HashMap;
use std::sync::Arc;

use serde_json::Value;

use super::axes::{Axis, label_text};
use super::definitions::Definition;
use super::error::{Checked, Source};
use super::files::{name_copies, source_files};
use super::outline::Outline;
use super::parameters::check_map;
use super::points::{AxisSet, Point};
use super::references::Resolver;
use super::shape::Wiring;
use super::yaml::{Entry, find_path};
use super::{Instance, Link, Setup, Stage, StageId};
use crate::kind::{Labels, Registration};

pub(super) struct Builder<'a> {
    pub vars: &'a [Definition],
    pub axes: &'a [Axis],
    pub sources: &'a [Source],
}

impl Builder<'_> {
    pub fn build(
        &self,
        id: StageId,
        stage: &Stage,
        outline: &Outline,
        wiring: &Wiring,
        into: &mut Vec<Instance>,
    ) -> Checked<()> {
        let mut setups: HashMap<Point, Arc<Setup>> = HashMap::new();
        for (row, picks) in stage.rows.iter().zip(&wiring.picks) {
            let named = row.point.only(wiring.named);
            let setup = match setups.get(&named) {
                Some(setup) => setup.clone(),
                None => setups
                    .entry(named)
                    .or_insert(Arc::new(self.setup(outline, stage.kind, &row.point)?))
                    .clone(),
            };
            if setup.params.products.makes != stage.products.makes {
                let (first, other) = (&stage.products.makes, &setup.params.products.makes);
                let message = format!(
                    "some instances of `{}` make {first}, and others {other}",
                    stage.name
                );
                return outline.span.refuse(message, "write a stage for each");
            }
            let mut inputs = Vec::new();
            for (index, input) in outline.inputs.iter().enumerate() {
                let Some(role) = input.role else { continue };
                let mut members: Vec<_> =
                    wiring.groups[index][picks[index]].members.iter().collect();
                members.sort_by_key(|member| &member.point);
                let start = inputs.len();
                inputs.extend(members.into_iter().map(|member| Link {
                    role,
                    name: input.name.clone(),
                    labels: self.labels(wiring.pooled[index], &member.point),
                    instance: member.instance,
                }));
                if role.gathers.reads_over() {
                    // By label, so that the order in which axes and values are written does not matter.
                    inputs[start..].sort_by_cached_key(|link| {
                        link.labels.values().map(label_text).collect::<Vec<_>>()
                    });
                }
            }
            into.push(Instance {
                stage: id,
                point: row.point.clone(),
                setup,
                inputs,
            });
        }
        Ok(())
    }

    fn labels(&self, axes: AxisSet, point: &Point) -> Labels {
        let label = |axis: usize| {
            point
                .get(axis)
                .map_or(Value::Null, |index| self.axes[axis].label(index))
        };
        axes.iter()
            .map(|axis| (self.axes[axis].name.clone(), label(axis)))
            .collect()
    }

    pub fn setup(&self, outline: &Outline, kind: &Registration, point: &Point) -> Checked<Setup> {
        let mut resolver = Resolver::new(self.vars, self.axes, Some(point));
        let parameters = outline.parameters.iter();
        let entries = parameters.map(|it| {
            Ok(Entry {
                key: it.key.clone(),
                span: it.span,
                value: resolver.resolve(&it.value)?,
            })
        });
        let entries = entries.collect::<Checked<Vec<_>>>()?;
        let mut values = check_map(
            &entries,
            outline.span,
            &kind.schema,
            &format!("`{}`", kind.signature.name),
        )?;

        let mut files = Vec::new();
        for &parameter in kind.signature.sources {
            let Some(Entry { value, .. }) = entries.iter().find(|entry| entry.key == parameter)
            else {
                continue;
            };
            if !values[parameter].is_null() {
                values[parameter] = source_files(parameter, value, self.sources, &mut files)?;
            }
        }

        name_copies(&mut values, &files);

        let params = (kind.parse)(values).map_err(|refusal| {
            find_path(&entries, &refusal.field)
                .unwrap_or(outline.span)
                .problem(refusal.message, refusal.help)
        })?;
        Ok(Setup {
            params: Arc::new(params),
            files,
        })
    }
}

/// Leaves of an included stage only the instances that a target needs.
pub(super) fn drop_unneeded(
    stages: &mut [Stage],
    instances: &mut Vec<Instance>,
    is_target: impl Fn(usize) -> bool,
) {
    let mut needed = vec![false; instances.len()];
    for (_, stage) in stages
        .iter()
        .enumerate()
        .filter(|(index, _)| is_target(*index))
    {
        stage
            .rows
            .iter()
            .for_each(|row| needed[row.instance.0] = true);
    }
    for (index, instance) in instances.iter().enumerate().rev() {
        instance
            .inputs
            .iter()
            .for_each(|link| needed[link.instance.0] |= needed[index]);
    }
    let renumbered: Vec<_> = needed
        .iter()
        .scan(0, |next, &kept| {
            Some(std::mem::replace(next, *next + usize::from(kept)))
        })
        .collect();
    let mut flags = needed.iter();
    instances.retain(|_| flags.next() == Some(&true));
    stages
        .iter_mut()
        .for_each(|stage| stage.rows.retain(|row| needed[row.instance.0]));
    let links = instances
        .iter_mut()
        .flat_map(|instance| &mut instance.inputs)
        .map(|link| &mut link.instance);
    for id in links.chain(
        stages
            .iter_mut()
            .flat_map(|stage| &mut stage.rows)
            .map(|row| &mut row.instance),
    ) {
        id.0 = renumbered[id.0];
    }
}
