//! States that other tools logged.

use anyhow::{Result, ensure};

use super::model::Model;
use super::simulator::Simulator;
use crate::domain::Transition;

/// Completes a state of `qpos` and `qvel` alone, after checking that it leads where the row says. Values may be
/// off by `tolerance` times one plus their size.
pub fn complete_state(
    simulator: &mut Simulator,
    model: &Model,
    row: &mut Transition,
    tolerance: f64,
) -> Result<()> {
    simulator.place(&row.state);
    row.state = simulator.save();
    let outcome = simulator.step(&row.action)?;
    let is_near = |ours: f64, logged: f64, slack: f64| {
        (ours - logged).abs() <= tolerance * (1.0 + logged.abs()) + slack
    };
    // A file without next observations repeats the last one at a terminal.
    let logged = row.next_obs[..model.repeatable_observations()]
        .iter()
        .filter(|_| !row.terminal || row.next_obs != row.obs);
    for (index, (&ours, &logged)) in simulator.observation().iter().zip(logged).enumerate() {
        ensure!(
            is_near(ours, logged.into(), 0.0),
            "its `next_obs[{index}]` is {logged}, and the simulator's is {ours}"
        );
    }
    let (ours, logged) = (outcome.reward, row.reward);
    ensure!(
        is_near(ours, logged, model.reward_slack()),
        "its `reward` is {logged}, and the simulator's is {ours}"
    );
    ensure!(
        outcome.terminal == row.terminal,
        "its `terminal` is {}, and the simulator's is not",
        row.terminal
    );
    Ok(())
}
