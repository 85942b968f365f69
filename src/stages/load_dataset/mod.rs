//! The `load_dataset` stage.

mod labels;
mod remarks;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Mutex;
use std::time::SystemTime;

use anyhow::{Context, Result};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

use super::facts::{
    ACTION_LABELS, ALTERED_TASK, ARE_ACTIONS_UNCHECKED, ARE_CATEGORIES_GIVEN,
    ARE_TERMINALS_UNCHECKED, BEHAVIOR_LOGP, Density, ENV, HAS_NEXT_ACTION, MAX_ROWS, OBS_COLUMNS,
    STATE, State, TIME_LIMIT, WHOLE_EPISODES,
};
use super::inputs::{TRANSITIONS_FILE, metadata, widths, world};
use super::parameters::{AllOr, Count, OneOrMany, Positive, Word};
use super::task::{OWN_TASK, TaskName, chosen, chosen_model};
use crate::facts::Known;
use crate::formats::import::dataset::{
    DatasetFile, Field, Late, Options, Outline, Rescaling, Resets, RowOrder, TaskEndings,
    Terminals, Vocabulary, check_action_units,
};
use crate::formats::table::BATCH_ROWS;
use crate::formats::transitions;
use crate::kind::{Cost, Facts, Inputs, Job, Kind, Output, Refusal, Signature};
use crate::sim::Task;
use labels::{ActionChoice, Labels};
use remarks::{ignored_columns, labels_summary, summary};

/// Raise this when any file is read differently.
const VERSION: u32 = 3;
/// Raise this when only a file with discrete actions or categories is read differently.
const LABELS_VERSION: u32 = 1;

/// Brings logged transitions into the study.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct LoadDataset {
    /// A Minari folder, a file of D4RL or d3rlpy, or a table as Parquet, Arrow, NPZ, HDF5, CSV or JSON lines.
    path: PathBuf,
    /// Its task, if it has a simulator. A Minari dataset names its own.
    #[serde(default)]
    env: Option<TaskName>,
    /// For each part of a transition that goes by an unusual name: its column, a list of columns, or `none`.
    #[serde(default)]
    #[schemars(schema_with = "columns_schema")]
    columns: BTreeMap<Field, OneOrMany<Word>>,
    /// Columns to pass over, whatever their names suggest, such as those of a target policy.
    #[serde(default)]
    ignore: Option<OneOrMany<Word>>,
    /// The discrete actions in their order, `discrete` to make each logged value one, or `continuous` for amounts that happen to be whole numbers.
    #[serde(default)]
    actions: Option<ActionChoice>,
    /// For columns of the observation: their categories in order, or `all` to make each value a category.
    #[serde(default)]
    categories: Option<BTreeMap<String, AllOr<Labels>>>,
    /// The length at which episodes were cut, where the file does not show it.
    #[serde(default)]
    time_limit: Option<Count>,
    /// The order of the rows, where they do not show it.
    #[serde(default)]
    order: Option<RowOrder>,
    /// The number of environments whose rows take turns, where no column shows it.
    #[serde(default)]
    interleaved: Option<Count>,
    /// Where the environment was reset, if the rows do not show it: `at_flags`, `at_jumps`, or in Gymnasium's autoreset mode `next_step` or `same_step`.
    #[serde(default)]
    resets: Option<Resets>,
    /// What was logged one row after its step: `nothing`, `rewards` (with the flags), or `flags` alone.
    #[serde(default)]
    late: Option<Late>,
    /// `as_logged` keeps terminals and cuts as they are flagged, though the rows speak against that. With `last_rows`, each episode's last row ends it.
    #[serde(default)]
    terminals: Option<Terminals>,
    /// Each logged action becomes `offset` + `scale` × action. `{scale: 1}` confirms their units.
    #[serde(default)]
    rescale_actions: Option<RescaleActions>,
    /// Says that the options and wrappers of a Minari dataset's task changed none of its steps.
    #[serde(default)]
    same_as_plain_task: Option<bool>,
    /// Finding labels takes a pass over the file, and the outline is asked for several times.
    #[serde(skip)]
    outlines: Mutex<Vec<(Circumstances, Outline)>>,
}

/// What an outline depends on, besides the parameters.
#[derive(PartialEq)]
struct Circumstances {
    task: Option<Vocabulary>,
    size: u64,
    modified: SystemTime,
}

/// One number for all components of an action, or one for each.
#[derive(Serialize, Deserialize, JsonSchema)]
struct RescaleActions {
    scale: OneOrMany<Positive>,
    #[serde(default)]
    offset: Option<OneOrMany<f64>>,
}

fn columns_schema(generator: &mut SchemaGenerator) -> Schema {
    let names = OneOrMany::<Word>::json_schema(generator);
    let properties: serde_json::Map<_, _> = Field::ALL
        .iter()
        .map(|field| (field.name().into(), names.clone().into()))
        .collect();
    json_schema!({"type": "object", "properties": properties})
}

impl LoadDataset {
    fn options(&self) -> Options {
        let mut columns = BTreeMap::new();
        for (&field, names) in &self.columns {
            columns.insert(
                field,
                names.all().iter().map(|name| name.0.clone()).collect(),
            );
        }
        let task = self.env.as_ref().and_then(|env| Task::named(&env.0).ok());
        let ignored = self.ignore.iter().flat_map(OneOrMany::all);
        Options {
            columns,
            ignored: ignored.map(|name| name.0.clone()).collect(),
            time_limit: self.time_limit.as_ref().map(|limit| limit.0),
            order: self.order,
            interleaved: self.interleaved.as_ref().map(|count| count.0),
            resets: self.resets,
            late: self.late,
            terminals: self.terminals,
            rescaling: self.rescale_actions.as_ref().map(|given| Rescaling {
                scale: given.scale.all().iter().map(|scale| scale.0).collect(),
                offset: given
                    .offset
                    .as_ref()
                    .map_or(vec![0.0], |offset| offset.all().to_vec()),
            }),
            actions: self.action_choice(),
            categories: self.category_lists(),
            vocabulary: None,
            has_logp: None,
            task: task.map(|task| TaskEndings {
                name: task.to_string(),
                time_limit: task.time_limit(),
                has_terminals: task.has_terminals(),
            }),
        }
    }

    fn outline(&self, inputs: &Inputs) -> Result<Outline, Refusal> {
        let task = chosen(self.env.as_ref().map(|env| env.0.as_str()), inputs)?;
        let task = task.as_ref().map(|known| Vocabulary {
            are_categories_given: true,
            ..Vocabulary::of_facts(known)
        });
        if let Some(task) = &task {
            self.check_against_task(task)?;
        }
        self.remembered_outline(task).map_err(|error| {
            self.refusal(
                "path",
                format!("{error:#}"),
                "docs/import.md lists the layouts",
            )
        })
    }

    fn remembered_outline(&self, task: Option<Vocabulary>) -> Result<Outline> {
        let file = fs_err::metadata(&self.path)?;
        let circumstances = Circumstances {
            task: task.clone(),
            size: file.len(),
            modified: file.modified()?,
        };
        let mut outlines = self.outlines.lock().expect("opening a file does not panic");
        if let Some((_, outline)) = outlines.iter().find(|(own, _)| *own == circumstances) {
            return Ok(outline.clone());
        }
        let options = Options {
            vocabulary: task,
            ..self.options()
        };
        let outline = DatasetFile::open(&self.path, options)?.outline;
        outlines.push((circumstances, outline.clone()));
        Ok(outline)
    }

    fn cannot(&self) -> String {
        format!("cannot use {} as a dataset", self.path.display())
    }

    fn refusal(&self, field: &str, cause: String, help: &str) -> Refusal {
        Refusal::new(field, format!("{}: {cause}", self.cannot()), help)
    }

    /// The task with its options and wrappers, unless the user has said that they do not matter.
    fn altered_task<'a>(&self, outline: &'a Outline, inputs: &Inputs) -> Option<&'a str> {
        let is_settled = self.same_as_plain_task == Some(true) || inputs.optional("task").is_some();
        outline.altered_task.as_deref().filter(|_| !is_settled)
    }

    /// The task that the stage or the file names, and the widths.
    fn world(&self, outline: &Outline, inputs: &Inputs) -> Result<Facts, Refusal> {
        let own_widths = outline.layout.widths;
        let given = self.env.as_ref().map(|env| env.0.as_str());
        let is_ours = |env: &&str| {
            let task = chosen(Some(env), &Inputs::default()).ok().flatten();
            task.is_some_and(|task| {
                widths(&task) == own_widths
                    && task.fact(ACTION_LABELS) == outline.vocabulary.actions
            })
        };
        let stored = outline.env.as_deref().filter(is_ours);
        if let (Some(given), Some(stored)) = (given, stored)
            && given != stored
        {
            return Err(self.refusal("env", format!("it is from {stored}"), "remove `env`"));
        }
        if let (Some(given), Some(altered)) = (given, self.altered_task(outline, inputs)) {
            let cause = format!("it is from {altered}, and not from plain {given}");
            let help =
                "remove `env`, or add `same_as_plain_task: true` if that changed none of its steps";
            return Err(self.refusal("env", cause, help));
        }
        let env = given.or(stored.filter(|_| inputs.optional("task").is_none()));
        let known = chosen(env, inputs)?.unwrap_or(world(None, own_widths));
        let (obs, action) = widths(&known);
        if own_widths != (obs, action) {
            let cause = format!(
                "it has {} observations and {} actions, but {} has {obs} and {action}",
                own_widths.0,
                own_widths.1,
                known.fact(ENV).unwrap_or_default()
            );
            return Err(self.refusal("env", cause, ""));
        }
        Ok(known)
    }

    fn import(&self, job: &Job) -> Result<()> {
        let options = Options {
            vocabulary: Some(Vocabulary::of_facts(job.facts)),
            has_logp: Some(job.facts.fact(BEHAVIOR_LOGP) == Some(Density::Logged)),
            ..self.options()
        };
        let file = DatasetFile::open(&job.host.source("path")?, options)?;
        let vocabulary = file.outline.vocabulary.clone();
        let layout = file.outline.layout.clone();
        let most_rows = file.outline.rows;
        let origin = file.outline.origin;
        let ignored = ignored_columns(&file.outline);
        let model = chosen_model(job)?;
        let task = model.as_ref().map(|model| TaskEndings {
            name: model.name.clone(),
            time_limit: model.time_limit,
            has_terminals: model.has_terminals(),
        });
        let bounds = model
            .map(|model| model.space.bounds)
            .filter(|_| self.rescale_actions.is_none() && vocabulary.actions.is_none());

        let output = job.host.create(TRANSITIONS_FILE)?;
        let mut writer = transitions::Writer::new(&layout, &metadata(job.facts), output)?;
        let mut actions = Vec::new();
        let mut done = 0;
        let findings = file.read(task, &mut |transition| {
            done += 1;
            if done % BATCH_ROWS == 0 {
                job.host.progress(done.min(most_rows), most_rows)?;
            }
            if bounds.is_some() {
                actions.extend_from_slice(&transition.action);
            }
            writer.push(transition)
        })?;
        if let Some(bounds) = bounds {
            check_action_units(actions.chunks_exact(bounds.len()), &bounds, "the task's")?;
        }

        job.host
            .remark(summary(origin, layout.widths, &findings) + &labels_summary(&vocabulary));
        for remark in findings.remarks().chain(ignored) {
            job.host.remark(remark);
        }
        writer.finish(findings.is_unordered)
    }
}

impl Kind for LoadDataset {
    const SIGNATURE: Signature = Signature {
        name: "load_dataset",
        roles: &[OWN_TASK],
        sources: &["path"],
        makes: "dataset",
        outputs: &[Output::table(TRANSITIONS_FILE, transitions::COLUMNS)],
    };

    fn settle(&mut self) -> Result<(), Refusal> {
        self.check_labels()
    }

    fn describe(&self, inputs: &Inputs) -> Result<Facts, Refusal> {
        let outline = &self.outline(inputs)?;
        let mut known = self.world(outline, inputs)?;
        let vocabulary = &outline.vocabulary;
        if !vocabulary.is_empty() {
            known.set(ACTION_LABELS, vocabulary.actions.clone());
            known.set(OBS_COLUMNS, vocabulary.columns.clone());
            known.set(
                ARE_CATEGORIES_GIVEN,
                vocabulary.are_categories_given.then_some(true),
            );
        }
        let has_state = !outline.layout.state.is_empty();
        known.set(MAX_ROWS, outline.rows);
        known.set(WHOLE_EPISODES, true);
        known.set(TIME_LIMIT, self.time_limit.as_ref().map(|limit| limit.0));
        known.set(
            STATE,
            if has_state {
                State::Logged
            } else {
                State::None
            },
        );
        known.set(HAS_NEXT_ACTION, outline.layout.has_next_action);
        known.set(
            BEHAVIOR_LOGP,
            if outline.has_logp {
                Density::Logged
            } else {
                Density::None
            },
        );
        known.set(
            ALTERED_TASK,
            self.altered_task(outline, inputs).map(String::from),
        );
        if known.fact(ENV).is_none() {
            let may_have_other_units =
                self.rescale_actions.is_none() && vocabulary.actions.is_none();
            known.set(ARE_ACTIONS_UNCHECKED, may_have_other_units);
            known.set(ARE_TERMINALS_UNCHECKED, self.terminals.is_none());
        }
        Ok(known)
    }

    fn notices(&self, inputs: &Inputs) -> Vec<String> {
        let outline = self.outline(inputs).ok();
        outline.iter().filter_map(ignored_columns).collect()
    }

    fn code(&self, inputs: &Inputs) -> Vec<(&'static str, String)> {
        let mut code = vec![("load_dataset", VERSION.to_string())];
        if self
            .outline(inputs)
            .is_ok_and(|outline| !outline.vocabulary.is_empty())
        {
            code.push(("labels", LABELS_VERSION.to_string()));
        }
        code
    }

    fn cost(&self, _: &Inputs) -> Cost {
        // A folder is most often Minari's, which is read an episode at a time.
        let file = self
            .path
            .metadata()
            .ok()
            .filter(|metadata| metadata.is_file());
        let size = file.map_or(100 << 20, |metadata| metadata.len());
        Cost {
            seconds: 0.05 + size as f64 * 8e-9,
            memory: (256 << 20) + 6 * size,
            ..Cost::default()
        }
    }

    fn run(&self, job: &Job) -> Result<()> {
        self.import(job).with_context(|| self.cannot())
    }
}
