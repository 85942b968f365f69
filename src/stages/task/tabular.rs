//! Builds a tabular task from the manifest or from a file.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Result, ensure};

use crate::formats::import::mdp::{self, ArrayNames, ColumnNames, MdpFile, in_natural_order};
use crate::kind::Refusal;
use crate::sim::tabular::{Branch, Draft, TabularTask};
use crate::stages::mdp_notation::{ByPair, Chances, Step, number};

/// How many names a remark lists.
const SHOWN: usize = 8;

pub struct Built {
    pub task: TabularTask,
    /// How its file was read.
    pub remark: Option<String>,
}

fn places(names: &[String]) -> BTreeMap<String, usize> {
    names.iter().cloned().zip(0..).collect()
}

/// The chance of each state, by its place.
fn by_place(
    chances: &Chances,
    states: &BTreeMap<String, usize>,
    field: &str,
) -> Result<Vec<f64>, Refusal> {
    let mut by_place = vec![0.0; states.len()];
    for (&place, chance) in states.values().zip(chances.over(states, "state", field)?) {
        by_place[place] = chance;
    }
    Ok(by_place)
}

fn no_start() -> Refusal {
    Refusal::new(
        "start",
        "nothing says where this task's episodes begin",
        "add `start: STATE`, or `start: {STATE: CHANCE, …}`",
    )
}

pub fn written(
    mdp: &ByPair<Step>,
    start: Option<&Chances>,
    time_limit: usize,
) -> Result<Built, Refusal> {
    let refuse = |field: &str, error: anyhow::Error| Refusal::new(field, error.to_string(), "");
    let state_names = in_natural_order(mdp.keys().cloned().collect());
    let action_names = in_natural_order(mdp.values().flat_map(BTreeMap::keys).cloned().collect());
    let states = places(&state_names);
    let actions = places(&action_names);
    let mut draft = Draft::new(state_names, action_names).map_err(|it| refuse("mdp", it))?;
    for (state, steps) in mdp {
        for (action, step) in steps {
            let field = format!("mdp.{state}.{action}");
            let reward = number(&step.reward, &format!("{field}.reward"))?;
            let next_states = match &step.next {
                Some(next) => {
                    let chances = by_place(next, &states, &format!("{field}.next"))?;
                    chances.into_iter().enumerate().collect()
                }
                None => vec![(states[state], 1.0)],
            };
            for (next, chance) in next_states {
                let branch = Branch {
                    next,
                    chance,
                    reward,
                    terminal: step.next.is_none(),
                };
                let added = draft.add(states[state], actions[action], branch);
                added.map_err(|it| refuse(&field, it))?;
            }
        }
    }
    let start = by_place(start.ok_or_else(no_start)?, &states, "start")?;
    let task = draft.finish(&start, time_limit);
    Ok(Built {
        task: task.map_err(|it| refuse("start", it))?,
        remark: None,
    })
}

pub fn from_file(
    path: &Path,
    (columns, arrays): (Option<&ColumnNames>, Option<&ArrayNames>),
    start: Option<&Chances>,
    time_limit: usize,
) -> Result<Built, Refusal> {
    let refuse = |cause: anyhow::Error| {
        let message = format!("cannot use {} as an MDP: {cause:#}", path.display());
        Refusal::new("path", message, "docs/tasks.md lists the layouts")
    };
    let file = mdp::read(path, columns, arrays).map_err(refuse)?;
    let start = match start {
        Some(start) => by_place(start, &places(&file.states), "start")?,
        None => file.start.clone().ok_or_else(no_start)?,
    };
    let task = assemble(&file, &start, time_limit).map_err(refuse)?;
    Ok(Built {
        remark: Some(remark(&file, &task)),
        task,
    })
}

fn assemble(file: &MdpFile, start: &[f64], time_limit: usize) -> Result<TabularTask> {
    let mut draft = Draft::new(file.states.clone(), file.actions.clone())?;
    for row in &file.rows {
        let branch = Branch {
            next: row.next_state,
            chance: row.probability,
            reward: row.reward,
            terminal: row.terminal,
        };
        draft.add(row.state, row.action, branch)?;
    }
    if !file.marks_terminals {
        draft.end_at_absorbing_states(start);
        return draft.finish(start, time_limit);
    }
    let mut goes_on_in = vec![false; file.states.len()];
    for row in file.rows.iter().filter(|row| row.probability > 0.0) {
        goes_on_in[row.next_state] |= !row.terminal;
    }
    for (state, name) in file.states.iter().enumerate() {
        ensure!(
            !goes_on_in[state] || draft.has_actions(state),
            "a step that is not `terminal` leads to the state `{name}`, which has no actions"
        );
    }
    draft.finish(start, time_limit)
}

fn listed<'a>(names: impl Iterator<Item = &'a String>) -> String {
    let quoted: Vec<_> = names.map(|name| format!("`{name}`")).collect();
    match quoted.len().saturating_sub(SHOWN) {
        0 => quoted.join(", "),
        more => format!("{} and {more} more", quoted[..SHOWN].join(", ")),
    }
}

fn remark(file: &MdpFile, task: &TabularTask) -> String {
    let states = task.states.len();
    let mut remark = format!("read as {states} states and {} actions", file.actions.len());
    let ends = (0..states).filter(|&state| task.actions_of(state).is_empty());
    let ends = listed(ends.map(|state| &task.states[state]));
    if !file.marks_terminals && !ends.is_empty() {
        remark += &format!(
            "; it marks no terminals, so episodes end in the states that lead nowhere: {ends}"
        );
    }
    if !file.ignored.is_empty() {
        remark += &format!("; ignored: {}", listed(file.ignored.iter()));
    }
    remark
}
