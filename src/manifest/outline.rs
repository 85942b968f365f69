//! Each stage's kind and inputs, and the order in which stages depend on each other.

use std::collections::HashMap;
use std::sync::Arc;

use petgraph::algo::{kosaraju_scc, toposort};
use petgraph::graph::{DiGraph, NodeIndex};

use super::definitions::{Definition, Definitions, check_name};
use super::error::{Checked, Span, suggest};
use super::references::Resolver;
use super::resources::{Resources, section};
use super::yaml::{Data, Entry, Node, refuse_unknown_keys};
use crate::kind::{Place, Registration, Role};

pub(super) const CONCAT: &str = "concat";
pub(super) const RESOURCES: &str = "resources";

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

pub(super) struct InputOutline<'a> {
    /// A role, `role.NAME`, or a `concat`'s label.
    pub name: Arc<str>,
    pub entry: &'a Entry,
    pub role: Option<&'static Role>,
    pub stage: String,
    pub stage_span: Span,
    pub pins: &'a [Entry],
}

/// The stages of the main file and those that they need, inputs first.
pub(super) fn outlines<'a, 'k>(
    definitions: &'a Definitions,
    kinds: &'k [Registration],
) -> Checked<Vec<Outline<'a, 'k>>> {
    let mut needed: Vec<_> = definitions
        .stages
        .iter()
        .filter(|stage| definitions.is_target(stage))
        .collect();
    let mut index_of: HashMap<_, _> = needed
        .iter()
        .zip(0..)
        .map(|(stage, index)| (stage.name.as_str(), index))
        .collect();
    let (mut outlines, mut edges) = (Vec::new(), Vec::new());
    while let Some(definition) = needed.get(outlines.len()) {
        let outline = Outline::parse(definition, definitions, kinds)?;
        for InputOutline {
            stage, stage_span, ..
        } in &outline.inputs
        {
            let Some(upstream) = definitions.stages.iter().find(|it| it.name == *stage) else {
                let help = suggest(stage, definitions.stages.iter().map(|it| &it.name));
                return stage_span.refuse(format!("there is no stage `{stage}`"), help);
            };
            let upstream = *index_of.entry(&upstream.name).or_insert_with(|| {
                needed.push(upstream);
                needed.len() - 1
            });
            edges.push((NodeIndex::new(upstream), NodeIndex::new(outlines.len())));
        }
        outlines.push(outline);
    }

    let mut graph = DiGraph::<(), ()>::new();
    for _ in &outlines {
        graph.add_node(());
    }
    graph.extend_with_edges(edges);
    if let Err(cycle) = toposort(&graph, None) {
        let members = kosaraju_scc(&graph)
            .into_iter()
            .find(|it| it.contains(&cycle.node_id()))
            .unwrap_or_default();
        let names: Vec<_> = members
            .iter()
            .map(|member| outlines[member.index()].definition.name.as_str())
            .collect();
        let outline = &outlines[cycle.node_id().index()];
        let span = outline
            .inputs
            .iter()
            .find(|it| names.contains(&it.stage.as_str()))
            .map_or(outline.span, |it| it.stage_span);
        return span.refuse(
            format!("these stages form a cycle: {}", names.join(", ")),
            "no stage can need its own result",
        );
    }
    // Depth first from each stage in turn, which keeps the manifest's own order wherever it can.
    let mut waiting: Vec<_> = outlines.into_iter().map(Some).collect();
    let mut ordered = Vec::new();
    for index in 0..waiting.len() {
        place(index, &mut waiting, &index_of, &mut ordered);
    }
    Ok(ordered)
}

fn place<'a, 'k>(
    index: usize,
    waiting: &mut [Option<Outline<'a, 'k>>],
    index_of: &HashMap<&str, usize>,
    ordered: &mut Vec<Outline<'a, 'k>>,
) {
    if let Some(outline) = waiting[index].take() {
        for input in &outline.inputs {
            place(index_of[input.stage.as_str()], waiting, index_of, ordered);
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
        let (name, example) = (&definition.name, "`collect: {policy: policy, noise: 0.1}`");
        let keys = definition
            .value
            .entries(&format!("the stage `{name}`"), example)?;
        let resources = match definition.value.get(RESOURCES) {
            Some(node) => Arc::new(section(
                &Resolver::new(&definitions.vars, &[], None).resolve(node)?,
                RESOURCES,
            )?),
            None => Arc::default(),
        };
        let kind = match keys
            .iter()
            .filter(|entry| entry.key != RESOURCES)
            .collect::<Vec<_>>()[..]
        {
            [] => {
                return definition.span.refuse(
                    format!("the stage `{name}` has no kind"),
                    format!("for example: {example}"),
                );
            }
            [kind] => kind,
            [first, second, ..] => {
                let help = format!(
                    "a stage has one kind; if `{}` is a parameter, indent it under `{}`",
                    second.key, first.key
                );
                return second.span.refuse(
                    format!("the stage `{name}` has a second key, `{}`", second.key),
                    help,
                );
            }
        };
        let entries = kind.value.entries(&format!("`{}`", kind.key), example)?;
        let (mut inputs, mut parameters) = (Vec::new(), Vec::new());
        let form = if kind.key == CONCAT {
            let example = "`concat: {method: {ours: q, mine: my_q}}`";
            let [axis] = entries else {
                return kind.span.refuse(
                    "`concat` takes one new axis",
                    format!("for example: {example}"),
                );
            };
            check_name(&axis.key, axis.span)?;
            for member in axis.value.entries("a `concat`'s members", example)? {
                inputs.push(InputOutline::parse(&member.key, member, None, definitions)?);
            }
            if inputs.is_empty() {
                return axis.span.refuse(
                    "this `concat` has no members",
                    format!("for example: {example}"),
                );
            }
            Form::Concat { axis }
        } else {
            let Some(registration) = kinds.iter().find(|it| it.signature.name == kind.key) else {
                let help = suggest(
                    &kind.key,
                    kinds.iter().map(|it| it.signature.name).chain([CONCAT]),
                );
                return kind
                    .span
                    .refuse(format!("there is no stage kind `{}`", kind.key), help);
            };
            let own = registration.schema["properties"]
                .as_object()
                .into_iter()
                .flatten()
                .map(|(key, _)| key.as_str());
            let input_keys = input_keys(registration);
            refuse_unknown_keys(
                entries,
                &[&input_keys[..], &own.collect::<Vec<_>>()].concat(),
                &format!("`{}`", kind.key),
            )?;
            parameters.extend(
                entries
                    .iter()
                    .filter(|entry| !input_keys.contains(&entry.key.as_str()))
                    .cloned(),
            );
            for role in registration.signature.roles {
                match entries.iter().find(|entry| entry.key == role.name) {
                    Some(entry) => {
                        inputs.extend(InputOutline::all(entry, role, definitions)?);
                        remove_inputs(role, &mut parameters);
                    }
                    None if role.optional => {}
                    None => {
                        let help = format!("add `{}: STAGE`. {}", role.name, role.help);
                        return kind
                            .span
                            .refuse(format!("`{}` needs `{}`", kind.key, role.name), help);
                    }
                }
            }
            Form::Kind(registration)
        };
        Ok(Self {
            definition,
            span: kind.span,
            entries,
            parameters,
            resources,
            form,
            inputs,
        })
    }

    pub fn entry(&self, key: &str) -> Option<&'a Entry> {
        self.entries.iter().find(|entry| entry.key == key)
    }
}

/// The keys of a stage that are not parameters.
fn input_keys(kind: &Registration) -> Vec<&'static str> {
    let roles = kind.signature.roles;
    let keys = roles
        .iter()
        .filter(|role| !matches!(role.place, Place::Within(_)))
        .map(|role| role.name);
    keys.chain(
        roles
            .iter()
            .any(|role| role.gathers.reads_over())
            .then_some("over"),
    )
    .collect()
}

/// Removes the inputs that stand within a parameter.
fn remove_inputs(role: &Role, parameters: &mut [Entry]) {
    fn entries(entry: &mut Entry) -> Option<&mut Vec<Entry>> {
        if let Data::Map(entries) = &mut entry.value.data {
            Some(entries)
        } else {
            None
        }
    }
    let Place::Within(key) = role.place else {
        return;
    };
    let items = parameters
        .iter_mut()
        .filter(|entry| entry.key == role.name)
        .filter_map(entries)
        .flatten();
    items
        .filter_map(entries)
        .for_each(|fields| fields.retain(|field| field.key != key));
}

impl<'a> InputOutline<'a> {
    /// The inputs under a role's key.
    fn all(entry: &'a Entry, role: &'static Role, definitions: &Definitions) -> Checked<Vec<Self>> {
        let example = match role.place {
            Place::Key => {
                return Ok(vec![Self::parse(
                    role.name,
                    entry,
                    Some(role),
                    definitions,
                )?]);
            }
            Place::Map => format!("`{}: {{NAME: STAGE}}`", role.name),
            Place::Within(key) => format!("`{}: {{NAME: {{{key}: STAGE, …}}}}`", role.name),
        };
        let inputs = entry
            .value
            .entries(&format!("`{}`", role.name), &example)?
            .iter()
            .map(|item| {
                check_name(&item.key, item.span)?;
                let name = format!("{}.{}", role.name, item.key);
                let Place::Within(key) = role.place else {
                    return Self::parse(&name, item, Some(role), definitions);
                };
                match item
                    .value
                    .entries(&format!("`{}`", item.key), &example)?
                    .iter()
                    .find(|field| field.key == key)
                {
                    Some(field) => Self::parse(&name, field, Some(role), definitions),
                    None => item.span.refuse(
                        format!("`{}` needs `{key}`", item.key),
                        format!("add `{key}: STAGE`"),
                    ),
                }
            });
        inputs.collect()
    }

    fn parse(
        own_name: &str,
        entry: &'a Entry,
        role: Option<&'static Role>,
        definitions: &Definitions,
    ) -> Checked<Self> {
        let example = "`{stage: truth, where: {noise: 0}}`";
        if let Ok(entries) = entry.value.entries("", "") {
            refuse_unknown_keys(entries, &["stage", "where"], "an input")?;
        }
        let name: &Node = entry.value.get("stage").unwrap_or(&entry.value);
        if name.text().is_some_and(|text| {
            definitions
                .axes
                .iter()
                .any(|axis| text.strip_prefix('$') == Some(&axis.name))
        }) {
            return name.span.refuse(
                "an axis cannot choose between stages",
                "put them side by side with `concat`, and name that stage",
            );
        }
        let resolved = Resolver::new(&definitions.vars, &[], None).resolve(name)?;
        let Some(stage) = resolved.text() else {
            let help = format!("give a stage's name, or {example}");
            return name.span.refuse(
                format!("`{}` must name a stage, not {resolved}", entry.key),
                help,
            );
        };
        let pins = entry
            .value
            .get("where")
            .map_or(Ok(&[][..]), |pins| pins.entries("`where`", example))?;
        Ok(Self {
            name: own_name.into(),
            entry,
            role,
            stage: stage.to_owned(),
            stage_span: name.span,
            pins,
        })
    }
}
