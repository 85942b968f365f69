//! Logs with `qpos` and `qvel` alone, in f32. They come from whole runs of the simulator, which `simulator.rs` holds against
//! Gymnasium.

use serde::Deserialize;
use serde_json::Value;
use trustbell::domain::Transition;
use trustbell::sim::{CompiledTask, LoggedStates, Simulator, Task};

use crate::support::{assert_contains, stream};

fn compiled(name: &str) -> CompiledTask {
    Task::named(name).unwrap().compile().unwrap()
}

fn logged_step(task: &CompiledTask, simulator: &mut dyn Simulator, action: Vec<f32>) -> Transition {
    let [(_, positions), (_, velocities), ..] = task.state_fields()[..] else {
        panic!("it has no `qpos` and `qvel`")
    };
    let exact = &simulator.save()[..positions + velocities];
    let state = exact.iter().map(|&value| f64::from(value as f32)).collect();
    let outcome = simulator.step(&action).unwrap();
    Transition {
        action,
        reward: outcome.reward,
        next_obs: simulator.observation_f32(),
        terminal: outcome.terminal,
        state,
        ..Transition::default()
    }
}

/// Random actions from a start state, with no regard to falls.
fn log(task: &CompiledTask, steps: usize) -> Vec<Transition> {
    let mut stream = stream(5);
    let mut simulator = task.simulator();
    simulator.reset(&mut stream);
    let mut rows = Vec::new();
    for _ in 0..steps {
        let mut action = Vec::new();
        for bounds in &task.space.bounds {
            action.push(stream.between(bounds.low.into(), bounds.high.into()) as f32);
        }
        rows.push(logged_step(task, &mut *simulator, action));
    }
    rows
}

/// One of the few steps in tens of thousands of a shipped policy that `qpos` and `qvel` do not repeat closely.
fn hard_step(task: &CompiledTask) -> Transition {
    let steps: Value = serde_json::from_str(include_str!("../fixtures/hard_steps.json")).unwrap();
    let step = &steps[&task.name];
    let mut simulator = task.simulator();
    simulator.restore(&Vec::deserialize(&step["state"]).unwrap());
    logged_step(
        task,
        &mut *simulator,
        Vec::deserialize(&step["action"]).unwrap(),
    )
}

fn check(task: &CompiledTask, rows: &[Transition]) -> Result<String, String> {
    let mut states = LoggedStates::new(task.mujoco().unwrap(), 1e-3);
    for row in rows {
        states.complete(&mut row.clone());
    }
    states.finish().map_err(|error| error.to_string())
}

#[test]
fn a_rare_hard_impact_is_accepted_and_another_reward_function_is_not() {
    let task = compiled("Ant-v4");
    let mut rows = log(&task, 199);
    rows.push(hard_step(&task));
    assert_contains(
        &check(&task, &rows).unwrap(),
        &["199 of 200", "the other 1 as closely"],
    );

    let mut shifted = rows.clone();
    for row in shifted.iter_mut().step_by(20) {
        row.reward += 0.3;
    }
    assert_contains(
        &check(&task, &shifted).unwrap_err(),
        &["11 of 200", "row 0", "its `reward` is"],
    );

    rows[120].reward += 1.5;
    assert_contains(
        &check(&task, &rows).unwrap_err(),
        &["row 120", "its `reward` is"],
    );
}

#[test]
fn a_sensitive_step_is_accepted_and_one_wrong_row_is_not() {
    let task = compiled("Humanoid-v4");
    let mut rows = log(&task, 59);
    rows.push(hard_step(&task));
    assert_contains(
        &check(&task, &rows).unwrap(),
        &["59 of 60", "the other 1 as closely"],
    );

    let changes: [fn(&mut Transition); 4] = [
        |row| row.state[10] += 0.1,
        |row| row.state[24] += 1.0,
        |row| row.action.reverse(),
        |row| row.terminal = !row.terminal,
    ];
    for change in changes {
        for number in [10, 59] {
            let mut wrong = rows.clone();
            change(&mut wrong[number]);
            assert_contains(
                &check(&task, &wrong).unwrap_err(),
                &[&format!("row {number} ")],
            );
        }
    }
}

#[test]
fn states_from_after_the_step_are_refused() {
    for name in ["Ant-v5", "Humanoid-v4", "Hopper-v5"] {
        let task = compiled(name);
        let rows = log(&task, 31);
        assert_contains(&check(&task, &rows).unwrap(), &["reproduce all 31"]);
        let mut late = rows[..30].to_vec();
        for (row, next) in late.iter_mut().zip(&rows[1..]) {
            row.state.clone_from(&next.state);
        }
        assert_contains(&check(&task, &late).unwrap_err(), &["30 of 30", "row 0"]);
    }
}
