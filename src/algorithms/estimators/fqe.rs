//! Fitted Q-evaluation, the paper's equation 5:
//!
//! ```text
//! L(Q) = mean (Q(s, a) − (r + γ Q̄(s′, a′)))²
//! ```
//!
//! The target network Q̄ gets no gradient.

use super::estimator::{Backup, Backups, Data, Estimator, NextValue};
use crate::domain::Logs;

pub const FQE: Estimator = Estimator {
    code: &[("fqe", 1)],
    backups: one_step,
    next_value: NextValue::TargetNetwork,
    data: Data::Logged,
    is_stabilised: false,
    is_ensemble: false,
};

fn one_step(logs: &Logs, gamma: f64) -> Backups<'_> {
    Box::new(move |row, _| Backup {
        reward: logs.reward[row],
        discount: logs.discount(row, gamma),
        last_row: row,
        steps: 1,
    })
}
