//! Logs as other tools write them. Each test spoils episodes that it made itself, so it knows the right rows.

mod columns;
mod episodes;
mod order;

use std::collections::BTreeSet;

use trustbell::domain::Transition;
use trustbell::formats::transitions;

use crate::support::{Project, assert_contains, stream};

const ALL: &str = "episode step obs action reward next_obs terminal truncated";
const NO_IDS: &str = "obs action reward next_obs terminal truncated";
const NO_NEXT_OBS: &str = "obs action reward terminal truncated";

/// How an episode starts and goes on. `noise` is a standard normal.
struct Task {
    start: fn(noise: f32) -> f32,
    step: fn(obs: f32, noise: f32) -> f32,
    is_terminal: fn(next_obs: f32, noise: f32) -> bool,
    time_limit: u64,
}

/// From 0 towards 1, until the time limit.
const DRIFT: Task = Task {
    start: |_| 0.0,
    step: |obs, noise| 0.8 * obs + 0.2 + 0.08 * noise,
    is_terminal: |_, _| false,
    time_limit: 12,
};
/// From near 0 until it passes 1, which not every episode does in time.
const CLIMB: Task = Task {
    start: |noise| 0.02 * noise,
    step: |obs, noise| obs + 0.07 + 0.04 * noise,
    is_terminal: |next_obs, _| next_obs > 1.0,
    time_limit: 16,
};
/// It truly ends after 16 steps, and its observation shows the time.
const COUNTDOWN: Task = Task {
    start: |_| 0.0,
    step: |obs, _| obs + 0.0625,
    is_terminal: |next_obs, _| next_obs == 1.0,
    time_limit: 99,
};
/// Three states, any of which may begin an episode.
const RING: Task = Task {
    start: |noise| (noise + 1.0).round().clamp(0.0, 2.0),
    step: |obs, noise| (obs + f32::from(noise > 0.0)) % 3.0,
    is_terminal: |_, noise| noise > 1.0,
    time_limit: 8,
};
const CONSTANT: Task = Task {
    start: |_| 0.0,
    step: |obs, _| obs,
    ..RING
};
const INDEPENDENT: Task = Task {
    start: |noise| noise,
    step: |_, noise| noise,
    ..RING
};
const BANDIT: Task = Task {
    is_terminal: |_, _| true,
    ..INDEPENDENT
};

impl Task {
    fn episodes(&self, count: u64) -> Vec<Transition> {
        let mut stream = stream(count);
        let mut noise = || stream.normal() as f32;
        let mut rows = Vec::new();
        for episode in 0..count {
            let mut obs = (self.start)(noise());
            for step in 0..self.time_limit {
                let next_obs = (self.step)(obs, noise());
                let terminal = (self.is_terminal)(next_obs, noise());
                rows.push(Transition {
                    episode,
                    step,
                    obs: vec![obs],
                    action: vec![(1.0 + noise()).clamp(-2.0, 2.0)],
                    reward: obs.into(),
                    next_obs: vec![next_obs],
                    terminal,
                    truncated: !terminal && step + 1 == self.time_limit,
                    ..Transition::default()
                });
                if terminal {
                    break;
                }
                obs = next_obs;
            }
        }
        rows
    }
}

fn ends(row: &Transition) -> bool {
    row.terminal || row.truncated
}

/// `columns` are parted by spaces. `new_obs=next_obs` writes a column under another name.
fn csv(rows: &[Transition], columns: &str) -> String {
    let columns = columns
        .split(' ')
        .map(|column| column.split_once('=').unwrap_or((column, column)));
    let (names, sources): (Vec<_>, Vec<_>) = columns.unzip();
    let mut lines = vec![names.join(",")];
    for (index, row) in rows.iter().enumerate() {
        let cell = |source: &&str| match *source {
            "episode" => row.episode.to_string(),
            "step" => row.step.to_string(),
            "obs" => row.obs[0].to_string(),
            "action" => row.action[0].to_string(),
            "reward" => row.reward.to_string(),
            "next_obs" => row.next_obs[0].to_string(),
            "terminal" => row.terminal.to_string(),
            "truncated" => row.truncated.to_string(),
            "done" => ends(row).to_string(),
            "row" => index.to_string(),
            "third" => (row.episode % 3).to_string(),
            "positive" => u8::from(row.obs[0] > 0.0).to_string(),
            "countdown" => (100 - row.step).to_string(),
            constant => constant.to_owned(),
        };
        lines.push(sources.iter().map(cell).collect::<Vec<_>>().join(","));
    }
    lines.join("\n")
}

fn project(file: &str, answers: &str) -> Project {
    let project = Project::new(&format!(
        "stages:\n  logs: {{load_dataset: {{path: logs.csv, {answers}}}}}\n"
    ));
    project.write("logs.csv", file);
    project
}

fn rows_of(project: &Project, stage: &str) -> Vec<Transition> {
    let mut rows = Vec::new();
    let path = project.viewed(&format!("{stage}/transitions.parquet"));
    transitions::read(&path, |row| {
        rows.push(row.clone());
        Ok(())
    })
    .unwrap();
    rows
}

/// The imported rows, and what the run said.
#[track_caller]
fn load(file: &str, answers: &str) -> (Vec<Transition>, String) {
    let project = project(file, answers);
    let said = project.expect(0, "run study.yaml");
    (rows_of(&project, "logs"), said)
}

#[track_caller]
fn refusal(file: &str, answers: &str) -> String {
    let finished = project(file, answers).call("run study.yaml");
    assert!(
        matches!(finished.code, 1 | 2),
        "{}{}",
        finished.stdout,
        finished.stderr
    );
    let said = finished.stdout + &finished.stderr;
    said.split_whitespace().collect::<Vec<_>>().join(" ")
}

/// Each episode as text, without its number, and without where a terminal led.
fn episodes_of(rows: &[Transition]) -> Vec<String> {
    let plain = |row: &Transition| Transition {
        episode: 0,
        next_obs: if row.terminal {
            Vec::new()
        } else {
            row.next_obs.clone()
        },
        ..row.clone()
    };
    let episodes = rows.chunk_by(|row, next| row.episode == next.episode);
    let mut texts: Vec<_> = episodes
        .map(|rows| format!("{:?}", rows.iter().map(plain).collect::<Vec<_>>()))
        .collect();
    texts.sort();
    texts
}

/// The episodes may come in any order.
#[track_caller]
fn assert_loads_as(expected: &[Transition], file: &str, answers: &str) -> String {
    let (rows, said) = load(file, answers);
    let found = episodes_of(&rows);
    let wanted = episodes_of(expected);
    let header = file.lines().next().unwrap();
    assert_eq!(found.len(), wanted.len(), "{header}\n{said}");
    for (found, wanted) in found.iter().zip(&wanted) {
        assert_eq!(found, wanted, "{header}\n{said}");
    }
    said
}

/// What is left if no row holds the observation after a cut.
fn without_cut_rows(rows: &[Transition]) -> Vec<Transition> {
    let mut kept: Vec<Transition> = Vec::new();
    for row in rows {
        if row.truncated {
            kept.last_mut().unwrap().truncated = true;
        } else {
            kept.push(row.clone());
        }
    }
    kept
}

fn shuffled(rows: &[Transition]) -> Vec<Transition> {
    let mut rows = rows.to_vec();
    stream(0).shuffle(&mut rows);
    rows
}

fn reversed(rows: &[Transition]) -> Vec<Transition> {
    rows.iter().rev().cloned().collect()
}

/// Three environments take turns. `log` spoils what each one does. All must have equally many rows.
fn interleaved(rows: &[Transition], log: fn(&[Transition]) -> Vec<Transition>) -> Vec<Transition> {
    let own = |env| {
        rows.iter()
            .filter(|row| row.episode % 3 == env)
            .cloned()
            .collect::<Vec<_>>()
    };
    let streams = [0, 1, 2].map(|env| log(&own(env)));
    (0..3 * streams[0].len())
        .map(|index| streams[index % 3][index / 3].clone())
        .collect()
}

fn with_reset_steps(rows: &[Transition]) -> Vec<Transition> {
    let mut logged = vec![rows[0].clone()];
    for pair in rows.windows(2) {
        if ends(&pair[0]) {
            logged.push(Transition {
                episode: pair[0].episode,
                step: pair[0].step + 1,
                obs: pair[0].next_obs.clone(),
                action: vec![0.5],
                next_obs: pair[1].obs.clone(),
                ..Transition::default()
            });
        }
        logged.push(pair[1].clone());
    }
    logged
}

fn zeros() -> Transition {
    Transition {
        obs: vec![0.0],
        action: vec![0.0],
        next_obs: vec![0.0],
        ..Transition::default()
    }
}

fn start_states(rows: &[Transition]) -> Vec<f32> {
    rows.iter()
        .filter(|row| row.step == 0)
        .map(|row| row.obs[0])
        .collect()
}
