//! Works out what each instance's result will be, before anything runs.
//!
//! A recipe stands in for a result, and is identified by how that would be made. Instances are visited depth
//! first, and a recipe is dropped once all who take it are described. So few are in memory at once.

use std::collections::BTreeMap;
use std::collections::HashMap;
use std::sync::Arc;

use anyhow::Result;

use super::background;
use super::plan::{Artifacts, Plan};
use crate::digest::Digest;
use crate::kind::{Artifact, Inputs, Refusal};
use crate::manifest::{InstanceId, Link, Manifest, Setup, StageId};

/// For each stage, role and values of the facts that the role may vary with, the first input that had them.
type Yardsticks = HashMap<(StageId, &'static str, Vec<Option<String>>), (InstanceId, Digest)>;

/// Hands `visit` each instance, its inputs' recipes and its own. Refuses, with a `manifest::Error`, the first
/// instance whose inputs do not belong together.
pub(super) fn describe_each(
    plan: &Plan,
    mut visit: impl FnMut(InstanceId, Inputs, &Arc<Artifact>),
) -> Result<()> {
    let input_count = |id| plan.instance(id).inputs.len();
    let mut missing_inputs: Vec<_> = plan.ids().map(input_count).collect();
    let mut takers_left: Vec<_> = plan.ids().map(|id| plan.dependants(id).count()).collect();
    let mut ready: Vec<_> = plan
        .ids()
        .rev()
        .filter(|&id| input_count(id) == 0)
        .collect();
    let mut recipes: Artifacts = vec![None; missing_inputs.len()];
    let mut describer = Describer {
        plan,
        yardsticks: Yardsticks::new(),
        setup_digests: HashMap::new(),
    };
    let mut refused: Option<(InstanceId, Refusal)> = None;
    while let Some(id) = ready.pop() {
        if refused.as_ref().is_some_and(|(first, _)| *first < id) {
            continue;
        }
        let inputs = plan.inputs(id, &recipes).expect("it is ready");
        let recipe = match describer.recipe(id, &inputs) {
            Ok(recipe) => Arc::new(recipe),
            Err(refusal) => {
                refused = Some((id, refusal));
                continue;
            }
        };
        visit(id, inputs, &recipe);

        for link in &plan.instance(id).inputs {
            takers_left[link.instance.0] -= 1;
            if takers_left[link.instance.0] == 0 {
                recipes[link.instance.0] = None;
            }
        }
        recipes[id.0] = (takers_left[id.0] > 0).then_some(recipe);
        for next in plan.dependants(id) {
            missing_inputs[next.0] -= 1;
            if missing_inputs[next.0] == 0 {
                ready.push(next);
            }
        }
    }
    match refused {
        Some((id, refusal)) => Err(plan.manifest.refusal(id, &refusal).into()),
        None => Ok(()),
    }
}

struct Describer<'a> {
    plan: &'a Plan<'a>,
    yardsticks: Yardsticks,
    /// Instances that differ only in their inputs share a setup, which is so hashed once for all of them.
    setup_digests: HashMap<*const Setup, Digest>,
}

impl Describer<'_> {
    fn recipe(&mut self, id: InstanceId, inputs: &Inputs) -> Result<Artifact, Refusal> {
        let setup = &self.plan.instance(id).setup;
        let facts = setup.params.work.describe(inputs)?;
        self.check_yardsticks(id, inputs)?;
        let setup_digest = self
            .setup_digests
            .entry(Arc::as_ptr(setup))
            .or_insert_with(|| self.plan.setup_description(id).key().into());
        Ok(Artifact {
            id: recipe_id(*setup_digest, setup, inputs),
            facts,
            files: BTreeMap::new(),
            remarks: Vec::new(),
        })
    }

    /// Enforces `Role::varies_only_with`.
    fn check_yardsticks(&mut self, id: InstanceId, inputs: &Inputs) -> Result<(), Refusal> {
        let instance = self.plan.instance(id);
        for (link, input) in instance.inputs.iter().zip(&inputs.0) {
            if link.role.varies_only_with.is_empty() {
                continue;
            }
            let recipe = &input.artifact;
            let facts = link.role.varies_only_with.iter();
            let values = facts.map(|fact| recipe.facts.get(*fact).cloned()).collect();
            let class = (instance.stage, link.role.name, values);
            let own = (link.instance, recipe.id);
            let (first, first_recipe) = *self.yardsticks.entry(class).or_insert(own);
            if first_recipe != recipe.id {
                return Err(second_yardstick(&self.plan.manifest, link, first));
            }
        }
        Ok(())
    }
}

fn second_yardstick(manifest: &Manifest, link: &Link, first: InstanceId) -> Refusal {
    let role = link.role.name;
    let message = format!(
        "`{role}` may vary only with the {}, so that results can be compared. \
         Here it is {} for some of them and {} for others",
        link.role.varies_only_with.join(" and the "),
        manifest.name_of(first),
        manifest.name_of(link.instance),
    );
    let help = format!(
        "pick one value of its other axes: `{role}: {{stage: {}, where: {{AXIS: VALUE}}}}`",
        manifest.stage_of(link.instance).name
    );
    Refusal::new(role, message, help)
}

/// Equal for instances that are bound to get the same key. It is never stored, so it needs no fixed encoding.
fn recipe_id(setup_digest: Digest, setup: &Setup, inputs: &Inputs) -> Digest {
    const IS_JSON: &str = "texts and JSON values can be written to memory";
    let mut by_role: Vec<_> = inputs.0.iter().collect();
    by_role.sort_by_key(|input| &input.role);
    let mut bytes = Vec::with_capacity(512);
    bytes.extend(setup_digest.as_bytes());
    let code = setup.params.work.code(inputs);
    serde_json::to_writer(&mut bytes, &code).expect(IS_JSON);
    serde_json::to_writer(&mut bytes, &background::as_parameters(inputs)).expect(IS_JSON);
    for input in by_role {
        serde_json::to_writer(&mut bytes, &(&input.role, &input.labels)).expect(IS_JSON);
        bytes.extend(input.artifact.id.as_bytes());
    }
    Digest::of(&bytes)
}
