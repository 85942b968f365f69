//! Monte Carlo value estimation, from the caption of the paper's Figure 2:
//!
//! ```text
//! L(Q) = mean (Q(sₜ, aₜ) − (Σₖ γᵏ rₜ₊ₖ + γᵀ⁻ᵗ Q̄(s_T, a_T)))²
//! ```
//!
//! The sum runs to the episode's end T. The last term is there only if the episode was cut rather
//! than ended.

use anyhow::{Result, ensure};

use super::estimator::{Backup, Backups, Data, Estimator};
use super::fqe::FQE;
use crate::domain::{Logs, Transitions};

pub const MC: Estimator = Estimator {
    code: &[("mc", 1)],
    backups: rest_of_the_episode,
    data: Data::OnPolicyEpisodes,
    ..FQE
};

fn rest_of_the_episode(logs: &Logs, gamma: f64) -> Backups<'_> {
    let mut to_the_end = vec![Backup::default(); logs.rows()];
    for rows in logs.trajectories() {
        let mut backup = Backup {
            reward: 0.0,
            discount: 1.0,
            last_row: rows.end - 1,
            steps: 0,
        };
        for row in rows.rev() {
            let discount = logs.discount(row, gamma);
            backup.reward = logs.reward[row] + discount * backup.reward;
            backup.discount *= discount;
            backup.steps += 1;
            to_the_end[row] = backup;
        }
    }
    Box::new(move |row, steps_left| {
        let whole = to_the_end[row];
        if whole.steps <= steps_left {
            return whole;
        }
        // The horizon ends before the episode does.
        let discount = libm::pow(gamma, steps_left as f64);
        Backup {
            reward: whole.reward - discount * to_the_end[row + steps_left].reward,
            discount,
            last_row: row + steps_left - 1,
            steps: steps_left,
        }
    })
}

/// Imported data does not say whose it is, but its actions show it.
pub fn check_on_policy(data: Transitions) -> Result<()> {
    ensure!(
        data.next_actions.is_deterministic(),
        "no row can show that imported episodes are a sampling target's own, which `mc` needs; use `algorithm: fqe`"
    );
    let is_near =
        |(target, logged): (&f32, &f32)| (target - logged).abs() <= 1e-3 * (1.0 + target.abs());
    for row in (0..data.logs.rows()).filter(|&row| data.logs.is_continued(row)) {
        let mut components = data
            .next_actions
            .parameters()
            .row(row)
            .iter()
            .zip(data.logs.action(row + 1));
        ensure!(
            components.all(is_near),
            "the action in row {} is not the target's, so this dataset is off-policy, and `mc` \
             would estimate the value of its behaviour policy",
            row + 1
        );
    }
    Ok(())
}
