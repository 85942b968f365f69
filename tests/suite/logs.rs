//! Logs as other tools write them. Each test spoils episodes that it made itself, so it knows the right rows.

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
        rows.push(row);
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

#[test]
fn clean_logs_load_with_no_question_with_or_without_spare_columns() {
    const SPARE: &str = "value=obs sign=positive left=countdown worker=third time=row note=fine";
    for task in [DRIFT, CLIMB, COUNTDOWN, RING, CONSTANT, INDEPENDENT, BANDIT] {
        let rows = task.episodes(60);
        for columns in [ALL, NO_IDS, &format!("{NO_IDS} step=row")] {
            let said = assert_loads_as(&rows, &csv(&rows, columns), "");
            assert!(!said.contains("start states"), "{said}");
        }
        for spare in ["note=fine", SPARE, "timestep=step", "episode=third"] {
            assert_loads_as(
                &without_cut_rows(&rows),
                &csv(&rows, &format!("{NO_NEXT_OBS} {spare}")),
                "",
            );
        }
    }
}

#[test]
fn jumps_at_the_time_limit_or_to_a_start_state_are_resets() {
    let columns = "obs action reward next_obs terminal";
    for task in [DRIFT, CLIMB] {
        let rows = task.episodes(60);
        assert_loads_as(&rows, &csv(&rows, columns), "");
    }
    let random_start = Task {
        start: |noise| 0.1 * noise,
        ..DRIFT
    };
    for task in [DRIFT, random_start] {
        let mut rows = task.episodes(60);
        rows.retain(|row| row.step <= 4 + row.episode % 7);
        for row in &mut rows {
            row.truncated = row.step == 4 + row.episode % 7;
        }
        assert_loads_as(&rows, &csv(&rows, columns), "");
    }
}

#[test]
fn the_step_across_a_reset_is_not_data() {
    for task in [DRIFT, CLIMB, COUNTDOWN] {
        let rows = task.episodes(60);
        let logged = with_reset_steps(&rows);
        // Even without `next_obs` no row is lost, since the reset's row holds the final observation.
        for columns in [ALL, NO_IDS] {
            let said = assert_loads_as(&rows, &csv(&logged, columns), "");
            assert_contains(
                &said,
                &["59 rows are a vector environment's step across a reset"],
            );
        }
        let (found, _) = load(&csv(&logged, NO_NEXT_OBS), "");
        let all_but_last = |rows: &[Transition]| {
            episodes_of(&rows[..rows.iter().position(|row| row.episode == 59).unwrap()])
        };
        assert_eq!(all_but_last(&found), all_but_last(&rows));
    }
    let rows = DRIFT.episodes(60);
    let logged = interleaved(&rows, with_reset_steps);
    assert_loads_as(&rows, &csv(&logged, NO_IDS), "");
    assert_loads_as(
        &rows,
        &csv(&logged, NO_IDS),
        "interleaved: 3, resets: next_step",
    );
}

#[test]
fn a_next_observation_from_after_the_reset_is_not_used() {
    for task in [DRIFT, CLIMB] {
        let rows = task.episodes(60);
        let mut logged = rows.clone();
        for index in 1..rows.len() {
            logged[index - 1].next_obs = rows[index].obs.clone();
        }
        let last_start = rows.iter().position(|row| row.episode == 59).unwrap();
        let expected = [&without_cut_rows(&rows[..last_start]), &rows[last_start..]].concat();
        for columns in [ALL, NO_IDS] {
            assert_loads_as(&expected, &csv(&logged, columns), "");
        }
    }
}

#[test]
fn a_flag_with_no_reset_behind_it_gives_no_start_state() {
    for (task, count) in [
        (
            Task {
                time_limit: 40,
                ..DRIFT
            },
            60,
        ),
        (
            Task {
                time_limit: 800,
                ..DRIFT
            },
            1,
        ),
    ] {
        let rows = task.episodes(count);
        let mut logged = rows.clone();
        for row in &mut logged {
            row.truncated |= row.step % 4 == 3;
        }
        for columns in [ALL, NO_IDS] {
            assert_loads_as(&rows, &csv(&logged, columns), "");
        }
        let (found, _) = load(&csv(&logged, NO_NEXT_OBS), "");
        assert_eq!(start_states(&found), vec![0.0; count as usize]);
        let (found, _) = load(&csv(&logged, NO_IDS), "resets: at_flags");
        assert_eq!(start_states(&found).len(), rows.len() / 4);
    }
}

fn start_states(rows: &[Transition]) -> Vec<f32> {
    rows.iter()
        .filter(|row| row.step == 0)
        .map(|row| row.obs[0])
        .collect()
}

#[test]
fn rows_after_a_gap_train_but_give_no_start_state() {
    let mut stream = stream(1);
    let mut rows = COUNTDOWN.episodes(100);
    rows.retain(|row| (row.episode % 2 == 0 || row.step >= 8) && stream.between(0.0, 1.0) < 0.95);
    let (found, said) = load(
        &csv(&rows, "t=step obs action reward next_obs terminal"),
        "",
    );
    let steps = |rows: &[Transition]| rows.iter().map(|row| row.step).collect::<Vec<_>>();
    assert_eq!(steps(&found), steps(&rows));
    assert_contains(
        &said,
        &["gaps cut episodes short", "logged from their middle"],
    );
    for pair in found.windows(2) {
        assert_eq!(ends(&pair[0]), pair[0].next_obs != pair[1].obs);
    }

    let mut rows = COUNTDOWN.episodes(100);
    rows.retain(|_| stream.between(0.0, 1.0) < 0.95);
    for columns in [ALL, NO_IDS, "obs action reward next_obs terminal"] {
        let (found, _) = load(&csv(&rows, columns), "");
        assert_eq!(found.len(), rows.len());
        assert_eq!(start_states(&found), start_states(&rows), "{columns}");
    }
    let (found, _) = load(&csv(&rows, &format!("step {NO_NEXT_OBS}")), "");
    assert!(
        found
            .iter()
            .all(|row| row.terminal || row.next_obs[0] == row.obs[0] + 0.0625)
    );
}

#[test]
fn jumps_that_nothing_explains_are_asked_about() {
    let mut stream = stream(2);
    let mut rows = Task {
        time_limit: 600,
        ..DRIFT
    }
    .episodes(1)
    .split_off(50);
    rows.retain(|_| stream.between(0.0, 1.0) < 0.97);
    let file = csv(&rows, "obs action reward next_obs terminal");
    assert_contains(
        &refusal(&file, ""),
        &["`resets: at_jumps`", "`resets: at_flags`"],
    );
    let jumps = rows
        .windows(2)
        .filter(|pair| pair[0].step + 1 != pair[1].step)
        .count();
    assert_eq!(start_states(&load(&file, "resets: at_flags").0).len(), 1);
    assert_eq!(
        start_states(&load(&file, "resets: at_jumps").0).len(),
        1 + jumps
    );
}

#[test]
fn a_ring_buffer_does_not_begin_with_a_start_state() {
    let mut rows = CLIMB.episodes(40);
    rows.rotate_left(5);
    let (found, _) = load(&csv(&rows, NO_IDS), "");
    assert_eq!(start_states(&found), start_states(&rows));
}

#[test]
fn rows_are_put_in_order_by_the_column_that_explains_them() {
    let rows = DRIFT.episodes(60);
    let in_turns = interleaved(&rows, <[Transition]>::to_vec);
    let new_obs = "obs action reward new_obs=next_obs terminal truncated";
    for logged in [&shuffled(&rows), &reversed(&rows), &in_turns] {
        for columns in [ALL, NO_IDS, new_obs] {
            assert_loads_as(&rows, &csv(logged, columns), "");
        }
    }
    let expected = without_cut_rows(&rows);
    for (logged, columns) in [
        (&shuffled(&rows), "episode timestep=step"),
        (&shuffled(&rows), "episode k=step"),
        (&shuffled(&rows), "traj_id=episode t=step"),
        (&reversed(&rows), "step"),
        (&in_turns, "step"),
        (&in_turns, "env_id=third"),
        (&in_turns, "lane=third"),
    ] {
        assert_loads_as(
            &expected,
            &csv(logged, &format!("{columns} {NO_NEXT_OBS}")),
            "",
        );
    }
}

#[test]
fn an_order_that_no_column_explains_is_asked_about() {
    let rows = DRIFT.episodes(60);
    let expected = without_cut_rows(&rows);
    let in_turns = interleaved(&rows, <[Transition]>::to_vec);
    for (logged, answer) in [
        (&reversed(&rows), "order: reversed"),
        (&in_turns, "interleaved: 3"),
    ] {
        let file = csv(logged, NO_NEXT_OBS);
        assert_contains(&refusal(&file, ""), &[answer]);
        assert_loads_as(&expected, &file, answer);
    }
    for columns in ["note=fine", "episode"] {
        let file = csv(&shuffled(&rows), &format!("{columns} {NO_NEXT_OBS}"));
        assert_contains(&refusal(&file, ""), &["look shuffled"]);
    }
    // Its episodes end in states like any other, so only the lengths of the cut ones show the shuffle.
    let steady = Task {
        start: |noise| 1.0 + 0.13 * noise,
        ..DRIFT
    };
    assert_contains(
        &refusal(&csv(&shuffled(&steady.episodes(60)), NO_NEXT_OBS), ""),
        &["look shuffled"],
    );
    let file = csv(&shuffled(&rows), &format!("step {NO_NEXT_OBS}"));
    assert_contains(&refusal(&file, ""), &["in no order"]);
}

#[test]
fn a_sample_of_rows_trains_but_has_no_start_state() {
    let rows = &shuffled(&DRIFT.episodes(60))[..300];
    let project = project(&csv(rows, NO_IDS), "");
    assert_contains(&project.expect(0, "run study.yaml"), &["not whole"]);
    let found = rows_of(&project, "logs");
    assert_eq!(found.len(), 300);
    assert_eq!(start_states(&found), [0.0; 0]);
    assert!(transitions::is_broken(&project.viewed("logs/transitions.parquet")).unwrap());
}

#[test]
fn step_tells_the_start_states_of_a_sample() {
    let rows = &shuffled(&DRIFT.episodes(300))[..1500];
    let (found, _) = load(&csv(rows, &format!("step {NO_IDS}")), "");
    assert_eq!(found.len(), 1500);
    assert_eq!(start_states(&found), start_states(rows));
}

#[test]
fn step_may_be_a_clock_that_environments_share() {
    let rows = DRIFT.episodes(60);
    let mut logged = interleaved(&rows, <[Transition]>::to_vec);
    for (index, row) in logged.iter_mut().enumerate() {
        row.step = index as u64 / 3;
    }
    assert_loads_as(&rows, &csv(&logged, ALL), "");
}

#[test]
fn ids_that_start_again_name_other_episodes() {
    let rows = DRIFT.episodes(60);
    let mut logged = rows.clone();
    for row in &mut logged {
        row.episode %= 10;
    }
    assert_loads_as(&rows, &csv(&logged, ALL), "");
    for columns in ["episode step", "episode"] {
        let file = csv(&logged, &format!("{columns} obs action reward terminal"));
        assert_loads_as(&without_cut_rows(&rows), &file, "");
    }
    logged.insert(5, logged[5].clone());
    assert_contains(
        &refusal(&csv(&logged, ALL), ""),
        &["row 5 (line 7) and row 6 (line 8) are the same step"],
    );
}

#[test]
fn padding_and_rows_after_a_terminal_are_not_data() {
    let rows = CLIMB.episodes(60);
    let unfilled = [rows.clone(), vec![zeros(); 500]].concat();
    assert_contains(
        &assert_loads_as(&rows, &csv(&unfilled, ALL), ""),
        &["500 rows of zeros"],
    );
    assert_loads_as(&without_cut_rows(&rows), &csv(&unfilled, NO_NEXT_OBS), "");

    let mut ends_in_a_cut = unfilled;
    ends_in_a_cut.last_mut().unwrap().truncated = true;
    assert_loads_as(&rows, &csv(&ends_in_a_cut, NO_IDS), "");

    let zero_rows: fn(&Transition) -> Transition = |_| zeros();
    let further_steps: fn(&Transition) -> Transition = |row| Transition {
        obs: row.next_obs.clone(),
        next_obs: vec![row.next_obs[0] + 0.05],
        ..row.clone()
    };
    for filler in [zero_rows, further_steps] {
        let mut logged = Vec::new();
        for row in &rows {
            logged.push(row.clone());
            for step in (row.step + 1..20).filter(|_| row.terminal) {
                let filled = filler(&logged[logged.len() - 1]);
                logged.push(Transition {
                    episode: row.episode,
                    step,
                    ..filled
                });
            }
        }
        for columns in [ALL, NO_IDS] {
            assert_loads_as(&rows, &csv(&logged, columns), "");
        }
    }
}

#[test]
fn flags_and_rewards_may_come_one_row_late() {
    let rows = CLIMB.episodes(60);
    let mut logged = rows.clone();
    logged.push(zeros());
    logged[rows.len()].action = vec![1.0];
    for (index, row) in logged.iter_mut().enumerate() {
        row.terminal = index > 0 && rows[index - 1].terminal;
        row.truncated = index > 0 && rows[index - 1].truncated;
    }
    for columns in [NO_IDS, NO_NEXT_OBS] {
        assert_contains(&refusal(&csv(&logged, columns), ""), &["`late: flags`"]);
    }
    assert_loads_as(
        &without_cut_rows(&rows),
        &csv(&logged, NO_NEXT_OBS),
        "late: flags",
    );

    let mut logged = Vec::new();
    for row in &rows {
        if row.step == 0 {
            logged.push(Transition {
                obs: row.obs.clone(),
                reward: f64::NAN,
                ..zeros()
            });
        }
        logged.last_mut().unwrap().action = row.action.clone();
        logged.push(Transition {
            obs: row.next_obs.clone(),
            ..row.clone()
        });
    }
    assert_loads_as(&rows, &csv(&logged, NO_NEXT_OBS), "late: rewards");
}

#[test]
fn a_terminal_that_is_the_time_limit_is_read_as_a_cut() {
    let rows = DRIFT.episodes(60);
    let file = csv(&rows, "obs action reward next_obs terminal=done");
    assert_contains(
        &assert_loads_as(&rows, &file, "time_limit: 12"),
        &["60 terminals are really the time limit"],
    );
    assert_contains(
        &load(&file, "").1,
        &["60 terminals;", "say `time_limit: 12`"],
    );
    let rows = COUNTDOWN.episodes(60);
    assert_loads_as(
        &rows,
        &csv(&rows, "obs action reward terminal done"),
        "time_limit: 16",
    );

    let rows = DRIFT.episodes(60);
    let file = csv(&rows, "obs action reward next_obs terminal=done truncated");
    assert_contains(
        &refusal(&file, ""),
        &["`time_limit: 12`", "`terminals: as_logged`"],
    );
    assert_loads_as(&rows, &file, "time_limit: 12");
    assert_contains(&load(&file, "terminals: as_logged").1, &["60 terminals;"]);
}

#[test]
fn a_terminal_beside_done_may_be_the_time_limit() {
    let answer = "columns: {truncated: terminal}";
    for task in [
        DRIFT,
        Task {
            time_limit: 99,
            ..CLIMB
        },
    ] {
        let rows = task.episodes(100);
        let file = csv(&rows, "obs action reward next_obs done terminal=truncated");
        assert_contains(&refusal(&file, ""), &[answer]);
        assert_loads_as(&rows, &file, answer);
    }
    let rows = CLIMB.episodes(100);
    assert_loads_as(
        &rows,
        &csv(&rows, "obs action reward next_obs done terminal"),
        "",
    );
    let of_scope_rl = "obs action reward next_obs done terminal=truncated step_per_trajectory=16";
    assert_loads_as(&rows, &csv(&rows, of_scope_rl), "");
}

#[test]
fn no_part_of_a_vector_is_dropped() {
    let rows = CLIMB.episodes(5);
    let file = |obs: &str| csv(&rows, &format!("{obs} action reward terminal truncated"));
    for (columns, stray) in [
        ("obs_0=obs obs_1=1 obs_2_speed=2", "obs_2_speed"),
        ("obs obs.1=1", "obs.1"),
        ("ob_0=obs obs_1=1", "ob_0"),
        ("obs_0=obs obs_y=1", "obs_y"),
    ] {
        assert_contains(
            &refusal(&file(columns), ""),
            &[&format!("`{stray}` looks like a part of `obs`")],
        );
    }
    assert_contains(
        &refusal(&file("obs_2=obs obs_3=1"), ""),
        &["its first columns are missing"],
    );
    let (found, said) = load(
        &file("obs_0=obs obs_1=1 obs_y=2"),
        "columns: {obs: [obs_0, obs_1]}",
    );
    assert_eq!(found[0].obs, [rows[0].obs[0], 1.0]);
    assert_contains(&said, &["ignored columns: `obs_y`"]);
}

#[test]
fn check_and_run_name_every_ignored_column() {
    let file = csv(
        &CLIMB.episodes(5),
        &format!("{ALL} obs_time=row action_prob=1 qpos=0"),
    );
    let project = project(&file, "");
    for command in ["check", "run", "run"] {
        let said = project.expect(0, &format!("{command} study.yaml"));
        assert_contains(
            &said,
            &["ignored columns: `obs_time`, `action_prob`, `qpos`"],
        );
    }
}

#[test]
fn csv_comes_in_many_forms() {
    let rows = CLIMB.episodes(5);
    let file = csv(&rows, "obs_0=obs action reward next_obs terminal truncated");
    for form in [
        format!("# {file}"),
        format!("# {}", file.replace(',', " ")),
        format!("Run 7, saved on 2 May\n\n{file}"),
        format!(
            "Run 7;;;;;\nrobot;arm;by;me;;\n{}",
            file.replace(',', ";").replace('.', ",")
        ),
        file.replace("true", "Yes").replace("false", "no"),
    ] {
        assert_loads_as(&rows, &form, "");
    }
    assert_contains(&refusal("1,2,3,0\n4,5,6,1\n", ""), &["it has no header"]);
    let units = "obs,action,reward,terminal,truncated\nm,N,1/s,-,-\n1,2,3,0,0\n";
    assert_contains(&refusal(units, ""), &["`obs` in row 0 (line 2) is `m`"]);
    let bad_row = "A title\nobs,action,reward,terminal,truncated\n1,2,3,0,0\n1,2,x,1,0\n";
    assert_contains(
        &refusal(bad_row, ""),
        &["`reward` in row 1 (line 4) is `x`"],
    );
}

#[test]
fn our_own_exports_load_again() {
    let project = Project::new(
        "axes: {noise: [0.3, 0]}
stages:
  policy: {load_policy: {path: policy.safetensors}}
  own: {collect: {policy: policy, noise: $noise, transitions: 80}}",
    );
    project.run("");
    let observations = |project: &Project, stage: &str| -> BTreeSet<_> {
        let rows = rows_of(project, stage);
        rows.iter()
            .map(|row| format!("{} {:?} {:?}", row.step, row.obs, row.next_obs))
            .collect()
    };
    let without_noise = observations(&project, "own/noise=0");
    let both = &without_noise | &observations(&project, "own/noise=0.3");
    for file in ["own.csv", "own.parquet"] {
        for (filter, expected) in [("--where noise=0", &without_noise), ("", &both)] {
            project.expect(0, &format!("export study.yaml own -o {file} {filter}"));
            let again =
                Project::new("stages: {logs: {load_dataset: {path: export, env: Hopper-v4}}}");
            again.write("export", std::fs::read(project.path(file)).unwrap());
            assert_contains(&again.expect(0, "run study.yaml"), &["`behavior_logp`"]);
            assert_eq!(&observations(&again, "logs"), expected);
        }
    }
}
