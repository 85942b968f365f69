//! Gives each point of a stage its checked parameters and its links to inputs.

use std::collections::hash_map::Entry;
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
    /// Likewise, by the pooled axes and their values.
    label_sets: HashMap<(AxisSet, Point), Arc<Labels>>,
    no_labels: Arc<Labels>,
    excess: usize,
}

impl<'a> Instances<'a> {
    pub fn new(scope: Scope<'a>) -> Self {
        Self {
            scope,
            list: Vec::new(),
            named_files: BTreeSet::new(),
            file_lists: HashSet::new(),
            label_sets: HashMap::new(),
            no_labels: Arc::default(),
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
            let setup = match setups.entry(named) {
                Entry::Occupied(known) => known.get().clone(),
                Entry::Vacant(new) => {
                    let setup = self.setup(stage, outline, &row.point)?;
                    new.insert(Arc::new(setup)).clone()
                }
            };
            self.charge(&setup, stage, outline)?;
            let members = |index: usize| &wiring.groups[index][picks[index]].members;
            let count = (0..picks.len()).map(|index| members(index).len()).sum();
            let mut inputs = Vec::with_capacity(count);
            for (index, input) in outline.inputs.iter().enumerate() {
                self.push_links(input, members(index), wiring.pooled[index], &mut inputs);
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

    fn push_links(
        &mut self,
        input: &InputOutline,
        members: &[Row],
        pooled: AxisSet,
        links: &mut Vec<Link>,
    ) {
        let Some(role) = input.role else {
            return;
        };
        let first = links.len();
        let mut members: Vec<_> = members.iter().collect();
        members.sort_by_key(|member| &member.point);
        for member in members {
            links.push(Link {
                role,
                name: input.name.clone(),
                labels: self.labels(pooled, &member.point),
                instance: member.instance,
            });
        }
        if role.gathers.reads_over() {
            // By label, so that the order in which axes and values are written does not enter the key.
            links[first..].sort_by_cached_key(|link| {
                link.labels.values().map(label_text).collect::<Vec<_>>()
            });
        }
    }

    fn labels(&mut self, pooled: AxisSet, point: &Point) -> Arc<Labels> {
        if pooled == AxisSet::default() {
            return self.no_labels.clone();
        }
        let axes = self.scope.axes;
        let labelled = |axis: usize| (axes[axis].name.clone(), label_at(axes, axis, point));
        let known = self.label_sets.entry((pooled, point.only(pooled)));
        let labels = known.or_insert_with(|| Arc::new(pooled.iter().map(labelled).collect()));
        labels.clone()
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

    if !needed.contains(&false) {
        return instances;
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
