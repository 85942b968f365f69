//! Rows in other orders than they happened in.

use super::*;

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
