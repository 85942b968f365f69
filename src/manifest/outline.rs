//! Each stage's kind and inputs, and the order in which stages depend on each other.

use std::collections::HashMap;
use std::sync::Arc;

use petgraph::algo::{kosaraju_scc, toposort};
use petgraph::graph::{DiGraph, NodeIndex};

use super::definitions::{Definition, Definitions, check_name};
use super::error::{Checked, Span};
use super::input_outline::InputOutline;
use super::node::{Data, Entry, find_entry, refuse_unknown_keys};
use super::parameters::property_names;
use super::references::Resolver;
use super::resources::{Resources, section};
use super::stage::CONCAT;
use crate::kind::{Place, Registration};
use crate::spelling::suggest;

pub(super) const RESOURCES: &str = "resources";
pub(super) const OVER: &str = "over";
const STAGE_EXAMPLE: &str = "`collect: {policy: policy, noise: 0.1}`";
const CONCAT_EXAMPLE: &str = "`concat: {method: {ours: q, mine: my_q}}`";

/// A stage as it is written.
pub(super) struct Outline<'a, 'k> {
    pub definition: &'a Definition,
    /// Of the kind's name.
    pub span: Span,
    pub entries: &'a [Entry],
    /// The entries without the inputs.
    pub parameters: Vec<Entry>,
    pub resources: Arc<Resources>,
    pub form: Form<'a, 'k>,
    pub inputs: Vec<InputOutline<'a>>,
}

pub(super) enum Form<'a, 'k> {
    Kind(&'k Registration),
    Concat { axis: &'a Entry },
}

/// The stages of the main file and those that they need, inputs first.
pub(super) fn outlines<'a, 'k>(
    definitions: &'a Definitions,
    kinds: &'k [Registration],
) -> Checked<Vec<Outline<'a, 'k>>> {
    let stages = &definitions.stages;
    let mut needed: Vec<_> = stages
        .iter()
        .filter(|it| definitions.is_target(it))
        .collect();
    let mut positions = HashMap::new();
    for (position, stage) in needed.iter().enumerate() {
        positions.insert(stage.name.as_str(), position);
    }
    let mut outlines = Vec::new();
    // For each outline, the positions of its inputs' outlines.
    let mut upstreams = Vec::new();
    while let Some(definition) = needed.get(outlines.len()) {
        let outline = Outline::parse(definition, definitions, kinds)?;
        let mut own_upstreams = Vec::new();
        for input in &outline.inputs {
            let Some(upstream) = stages.iter().find(|stage| stage.name == input.stage) else {
                return input.stage_span.refuse(
                    format!("there is no stage `{}`", input.stage),
                    suggest(&input.stage, stages.iter().map(|stage| &stage.name)),
                );
            };
            let position = *positions.entry(&upstream.name).or_insert(needed.len());
            if position == needed.len() {
                needed.push(upstream);
            }
            own_upstreams.push(position);
        }
        outlines.push(outline);
        upstreams.push(own_upstreams);
    }
    refuse_cycles(&outlines, &upstreams)?;

    // Depth first from each stage in turn, which keeps the manifest's own order wherever it can.
    let mut waiting: Vec<_> = outlines.into_iter().map(Some).collect();
    let mut ordered = Vec::new();
    for position in 0..waiting.len() {
        place_after_inputs(position, &upstreams, &mut waiting, &mut ordered);
    }
    Ok(ordered)
}

fn refuse_cycles(outlines: &[Outline], upstreams: &[Vec<usize>]) -> Checked<()> {
    let mut graph = DiGraph::<(), ()>::new();
    for _ in outlines {
        graph.add_node(());
    }
    for (stage, inputs) in upstreams.iter().enumerate() {
        for &input in inputs {
            graph.add_edge(NodeIndex::new(input), NodeIndex::new(stage), ());
        }
    }
    let Err(cycle) = toposort(&graph, None) else {
        return Ok(());
    };
    let mut components = kosaraju_scc(&graph).into_iter();
    let members = components
        .find(|it| it.contains(&cycle.node_id()))
        .unwrap_or_default();
    let name_of = |member: &NodeIndex| outlines[member.index()].definition.name.as_str();
    let names: Vec<_> = members.iter().map(name_of).collect();
    let outline = &outlines[cycle.node_id().index()];
    let culprit = outline
        .inputs
        .iter()
        .find(|input| names.contains(&input.stage.as_str()));
    culprit
        .map_or(outline.span, |input| input.stage_span)
        .refuse(
            format!("these stages form a cycle: {}", names.join(", ")),
            "change one of their inputs, so that no stage needs its own result",
        )
}

fn place_after_inputs<T>(
    position: usize,
    upstreams: &[Vec<usize>],
    waiting: &mut [Option<T>],
    ordered: &mut Vec<T>,
) {
    if let Some(outline) = waiting[position].take() {
        for &input in &upstreams[position] {
            place_after_inputs(input, upstreams, waiting, ordered);
        }
        ordered.push(outline);
    }
}

impl<'a, 'k> Outline<'a, 'k> {
    fn parse(
        definition: &'a Definition,
        definitions: &Definitions,
        kinds: &'k [Registration],
    ) -> Checked<Self> {
        let kind = kind_entry(definition)?;
        let mut resources = Resources::default();
        if let Some(node) = definition.value.get(RESOURCES) {
            let node = Resolver::without_axes(&definitions.vars).resolve(node)?;
            resources = section(&node, RESOURCES)?;
        }
        let entries = kind
            .value
            .entries(&format!("`{}`", kind.key), STAGE_EXAMPLE)?;
        let mut outline = Self {
            definition,
            span: kind.span,
            entries,
            parameters: Vec::new(),
            resources: Arc::new(resources),
            form: form_of(kind, kinds)?,
            inputs: Vec::new(),
        };
        match outline.form {
            Form::Kind(kind) => outline.read_inputs_and_parameters(kind, definitions)?,
            Form::Concat { axis } => outline.read_members(axis, definitions)?,
        }
        Ok(outline)
    }

    fn read_members(&mut self, axis: &'a Entry, definitions: &Definitions) -> Checked<()> {
        for member in axis.value.entries("a `concat`'s members", CONCAT_EXAMPLE)? {
            self.inputs
                .push(InputOutline::parse(&member.key, member, None, definitions)?);
        }
        if self.inputs.is_empty() {
            let help = format!("for example: {CONCAT_EXAMPLE}");
            return axis.span.refuse("this `concat` has no members", help);
        }
        Ok(())
    }

    fn read_inputs_and_parameters(
        &mut self,
        kind: &Registration,
        definitions: &Definitions,
    ) -> Checked<()> {
        let owner = format!("`{}`", kind.signature.name);
        let input_keys = input_keys(kind);
        let known_keys = [input_keys.clone(), property_names(&kind.schema)].concat();
        refuse_unknown_keys(self.entries, &known_keys, &owner)?;
        for entry in self.entries {
            if !input_keys.contains(&entry.key.as_str()) {
                self.parameters.push(entry.clone());
            }
        }
        for role in kind.signature.roles {
            match self.entry(role.name) {
                Some(entry) => self
                    .inputs
                    .extend(InputOutline::all(entry, role, definitions)?),
                None if role.optional => {}
                None => {
                    let help = format!("add `{}: STAGE`. {}", role.name, role.help);
                    return self
                        .span
                        .refuse(format!("{owner} needs `{}`", role.name), help);
                }
            }
            if let Place::Within(key) = role.place
                && let Some(parameter) = self.parameters.iter_mut().find(|it| it.key == role.name)
            {
                remove_from_items(key, parameter);
            }
        }
        Ok(())
    }

    pub fn entry(&self, key: &str) -> Option<&'a Entry> {
        find_entry(self.entries, key)
    }
}

/// The one entry of a stage that is not its `resources`.
fn kind_entry(definition: &Definition) -> Checked<&Entry> {
    let owner = format!("the stage `{}`", definition.name);
    let entries = definition.value.entries(&owner, STAGE_EXAMPLE)?;
    let kinds: Vec<_> = entries
        .iter()
        .filter(|entry| entry.key != RESOURCES)
        .collect();
    match kinds[..] {
        [kind] => Ok(kind),
        [] => definition.span.refuse(
            format!("{owner} has no kind"),
            format!("for example: {STAGE_EXAMPLE}"),
        ),
        [first, second, ..] => second.span.refuse(
            format!("{owner} has a second key, `{}`", second.key),
            format!(
                "a stage has one kind; if `{}` is a parameter, indent it under `{}`",
                second.key, first.key
            ),
        ),
    }
}

fn form_of<'a, 'k>(kind: &'a Entry, kinds: &'k [Registration]) -> Checked<Form<'a, 'k>> {
    if kind.key == CONCAT {
        let [axis] = kind.value.entries_if_any() else {
            let help = format!("for example: {CONCAT_EXAMPLE}");
            return kind.span.refuse("`concat` takes one new axis", help);
        };
        check_name(&axis.key, axis.span)?;
        return Ok(Form::Concat { axis });
    }
    match kinds.iter().find(|it| it.signature.name == kind.key) {
        Some(registration) => Ok(Form::Kind(registration)),
        None => kind.span.refuse(
            format!("there is no stage kind `{}`", kind.key),
            suggest(
                &kind.key,
                kinds.iter().map(|it| it.signature.name).chain([CONCAT]),
            ),
        ),
    }
}

/// The keys of a stage that are not parameters.
fn input_keys(kind: &Registration) -> Vec<&'static str> {
    let roles = kind.signature.roles;
    let with_own_key = roles
        .iter()
        .filter(|role| !matches!(role.place, Place::Within(_)));
    let mut keys: Vec<_> = with_own_key.map(|role| role.name).collect();
    if roles.iter().any(|role| role.gathers.reads_over()) {
        keys.push(OVER);
    }
    keys
}

/// Removes an input's key from each item of a parameter, as `from` from each of the `figures`.
fn remove_from_items(key: &str, parameter: &mut Entry) {
    let Data::Map(items) = &mut parameter.value.data else {
        return;
    };
    for item in items {
        if let Data::Map(fields) = &mut item.value.data {
            fields.retain(|field| field.key != key);
        }
    }
}
