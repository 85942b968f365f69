//! Where episodes begin and end.

use super::*;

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
