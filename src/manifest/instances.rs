//! Gives each point of a stage its checked parameters and its links to inputs.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::path::PathBuf;
use std::sync::Arc;

use super::axes::{label_at, label_text};
use super::error::Checked;
use super::input_outline::InputOutline;
use super::outline::Outline;
use super::points::{AxisSet, Point};
use super::setup::Scope;
use super::shape::Wiring;
use super::stage::{Instance, InstanceId, Link, Row, Setup, Stage, StageId};
use crate::kind::Labels;

/// The parameters of an ordinary instance fit in this, so only the limit on instances applies to those.
const ORDINARY_SIZE: usize = 2 << 10;
/// What all instances' parameters may take beyond that. Each instance's are copied, hashed and stored in its record.
const LARGEST_EXCESS: usize = 64 << 20;

/// The instances that have been built so far.
pub(super) struct Instances<'a> {
    scope: Scope<'a>,
    pub list: Vec<Instance>,
    pub named_files: BTreeSet<PathBuf>,
    /// Kept once each, since a sweep often names one large folder at every point.
    file_lists: HashSet<Arc<[(String, PathBuf)]>>,
    excess: usize,
}

impl<'a> Instances<'a> {
    pub fn new(scope: Scope<'a>) -> Self {
        Self {
            scope,
            list: Vec::new(),
            named_files: BTreeSet::new(),
            file_lists: HashSet::new(),
            excess: 0,
        }
    }

    pub fn add(
        &mut self,
        id: StageId,
        stage: &Stage,
        outline: &Outline,
        wiring: &Wiring,
    ) -> Checked<()> {
        // By the values of the axes that the parameters name.
        let mut setups: HashMap<Point, Arc<Setup>> = HashMap::new();
        for (row, picks) in stage.rows.iter().zip(&wiring.picks) {
            let named = row.point.only(wiring.named);
            if !setups.contains_key(&named) {
                let setup = self.setup(stage, outline, &row.point)?;
                setups.insert(named.clone(), Arc::new(setup));
            }
            let setup = setups[&named].clone();
            self.charge(&setup, stage, outline)?;
            let mut inputs = Vec::new();
            for (index, input) in outline.inputs.iter().enumerate() {
                let group = &wiring.groups[index][picks[index]];
                inputs.extend(self.links(input, &group.members, wiring.pooled[index]));
            }
            self.list.push(Instance {
                stage: id,
                point: row.point.clone(),
                setup,
                inputs,
            });
        }
        Ok(())
    }

    fn setup(&mut self, stage: &Stage, outline: &Outline, point: &Point) -> Checked<Setup> {
        let mut setup = self.scope.setup(outline, stage.kind, point)?;
        if setup.params.products.makes != stage.products.makes {
            let message = format!(
                "some instances of `{}` make {}, and others {}",
                stage.name, stage.products.makes, setup.params.products.makes
            );
            return outline.span.refuse(message, "write a stage for each");
        }
        match self.file_lists.get(&setup.files) {
            Some(known) => setup.files = known.clone(),
            None => {
                self.named_files
                    .extend(setup.files.iter().map(|(_, path)| path.clone()));
                self.file_lists.insert(setup.files.clone());
            }
        }
        Ok(setup)
    }

    fn charge(&mut self, setup: &Setup, stage: &Stage, outline: &Outline) -> Checked<()> {
        self.excess += setup.size.saturating_sub(ORDINARY_SIZE);
        if self.excess <= LARGEST_EXCESS {
            return Ok(());
        }
        let message = format!(
            "the {} instances of `{}` have about {} kB of parameters each, which takes the manifest over the limit of 64 MiB",
            stage.rows.len(),
            stage.name,
            setup.size / 1000
        );
        outline.span.refuse(
            message,
            "put the long value in a file and name that, or use fewer axis values",
        )
    }

    fn links(&self, input: &InputOutline, members: &[Row], pooled: AxisSet) -> Vec<Link> {
        let Some(role) = input.role else {
            return Vec::new();
        };
        let mut members: Vec<_> = members.iter().collect();
        members.sort_by_key(|member| &member.point);
        let link = |member: &Row| Link {
            role,
            name: input.name.clone(),
            labels: self.labels(pooled, &member.point),
            instance: member.instance,
        };
        let mut links: Vec<_> = members.into_iter().map(link).collect();
        if role.gathers.reads_over() {
            // By label, so that the order in which axes and values are written does not enter the key.
            links.sort_by_cached_key(|link| {
                link.labels.values().map(label_text).collect::<Vec<_>>()
            });
        }
        links
    }

    fn labels(&self, pooled: AxisSet, point: &Point) -> Labels {
        let axes = self.scope.axes;
        let labelled = |axis: usize| (axes[axis].name.clone(), label_at(axes, axis, point));
        pooled.iter().map(labelled).collect()
    }
}

/// Leaves of an included stage only the instances that a target needs.
pub(super) fn keep_needed(
    stages: &mut [Stage],
    instances: Vec<Instance>,
    is_target: impl Fn(StageId) -> bool,
) -> Vec<Instance> {
    let mut needed = vec![false; instances.len()];
    for (index, stage) in stages.iter().enumerate() {
        if is_target(StageId(index)) {
            for row in &stage.rows {
                needed[row.instance.0] = true;
            }
        }
    }
    for (index, instance) in instances.iter().enumerate().rev() {
        for link in &instance.inputs {
            needed[link.instance.0] |= needed[index];
        }
    }

    let mut kept = Vec::new();
    let mut new_ids = Vec::new();
    for (mut instance, &is_needed) in instances.into_iter().zip(&needed) {
        new_ids.push(InstanceId(kept.len()));
        if is_needed {
            for link in &mut instance.inputs {
                link.instance = new_ids[link.instance.0];
            }
            kept.push(instance);
        }
    }
    for stage in stages {
        stage.rows.retain(|row| needed[row.instance.0]);
        for row in &mut stage.rows {
            row.instance = new_ids[row.instance.0];
        }
    }
    kept
}
