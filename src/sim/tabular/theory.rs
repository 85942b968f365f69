//! The paper's propositions on small MDPs under a fixed policy. Everything is indexed by state-action pair.

/// An MDP and its target policy.
pub struct Mdp {
    pub gamma: f64,
    /// The expected reward of each pair.
    pub reward: Vec<f64>,
    /// For each pair, the chance of each pair to follow it. A row sums to less than 1 where episodes can end.
    pub successors: Vec<Vec<f64>>,
}

/// How a value function errs at one pair.
pub struct PairErrors {
    pub q: f64,
    pub q_true: f64,
    pub bellman_error: f64,
    pub value_error: f64,
    /// The right side of Theorem 1, which equals the value error.
    pub summed_bellman_error: f64,
}

/// Chances that add up to 1 but for rounding, scaled so that they do.
pub fn distribution(chances: &[f64]) -> Option<Vec<f64>> {
    let sum: f64 = chances.iter().sum();
    let is_valid = (sum - 1.0).abs() <= 1e-9 && chances.iter().all(|&chance| chance >= 0.0);
    is_valid.then(|| chances.iter().map(|chance| chance / sum).collect())
}

/// The chance of each pair, from that of each state and, state by state, that of each of its actions.
pub fn pair_chances(of_states: &[f64], of_actions: &[Vec<f64>]) -> Vec<f64> {
    let mut chances = Vec::new();
    for (state, actions) in of_states.iter().zip(of_actions) {
        chances.extend(actions.iter().map(|action| state * action));
    }
    chances
}

impl Mdp {
    pub fn pairs(&self) -> usize {
        self.reward.len()
    }

    /// Q^π, the paper's equation 1.
    pub fn true_values(&self) -> Vec<f64> {
        self.fitted(&vec![None; self.pairs()])
    }

    /// ε, equation 2.
    pub fn bellman_errors(&self, q: &[f64]) -> Vec<f64> {
        (0..self.pairs())
            .map(|pair| q[pair] - self.reward[pair] - self.gamma * dot(&self.successors[pair], q))
            .collect()
    }

    /// For each pair. `None` if the values are too large for a float.
    pub fn errors(&self, q: &[f64]) -> Option<Vec<PairErrors>> {
        let q_true = self.true_values();
        let bellman_errors = self.bellman_errors(q);
        if !q_true
            .iter()
            .chain(&bellman_errors)
            .all(|value| value.abs() < 1e300)
        {
            return None;
        }
        let occupancies = self.occupancies();
        let errors = (0..self.pairs()).map(|pair| PairErrors {
            q: q[pair],
            q_true: q_true[pair],
            bellman_error: bellman_errors[pair],
            value_error: q[pair] - q_true[pair],
            summed_bellman_error: dot(&occupancies[pair], &bellman_errors) / (1.0 - self.gamma),
        });
        Some(errors.collect())
    }

    /// The function that has the given values, and no Bellman error at any other pair.
    pub fn fitted(&self, given: &[Option<f64>]) -> Vec<f64> {
        let mut equations = Vec::new();
        for (pair, value) in given.iter().enumerate() {
            let gamma = if value.is_some() { 0.0 } else { self.gamma };
            let mut equation = self.bellman_row(pair, gamma);
            equation.push(value.unwrap_or(self.reward[pair]));
            equations.push(equation);
        }
        solve(equations).concat()
    }

    /// d^π(· | pair) for each pair, as Theorem 1 defines it: (1 − γ) (I − γ P)⁻¹.
    pub fn occupancies(&self) -> Vec<Vec<f64>> {
        let mut equations = Vec::new();
        for pair in 0..self.pairs() {
            let mut right_side = vec![0.0; self.pairs()];
            right_side[pair] = 1.0 - self.gamma;
            equations.push([self.bellman_row(pair, self.gamma), right_side].concat());
        }
        solve(equations)
    }

    /// Corollary 1: a function without Bellman error on the dataset, whose value error at `pair` is `error`.
    /// There is none if the target never leaves the dataset from there.
    pub fn misleading(&self, in_dataset: &[bool], pair: usize, error: f64) -> Option<Vec<f64>> {
        let without_rewards = Self {
            gamma: self.gamma,
            reward: vec![0.0; self.pairs()],
            successors: self.successors.clone(),
        };
        // How much of an error of 1 outside the dataset reaches each pair.
        let outside: Vec<_> = in_dataset
            .iter()
            .map(|is_in| (!is_in).then_some(1.0))
            .collect();
        let shares = without_rewards.fitted(&outside);
        if shares[pair] <= 0.0 {
            return None;
        }
        let mut q = self.true_values();
        for (value, share) in q.iter_mut().zip(&shares) {
            *value += error * (share / shares[pair]);
        }
        Some(q)
    }

    /// A row of I − γ P.
    fn bellman_row(&self, pair: usize, gamma: f64) -> Vec<f64> {
        let chances = self.successors[pair].iter().enumerate();
        chances
            .map(|(next, chance)| f64::from(next == pair) - gamma * chance)
            .collect()
    }
}

fn dot(left: &[f64], right: &[f64]) -> f64 {
    left.iter()
        .zip(right)
        .map(|(left, right)| left * right)
        .sum()
}

/// Gauss-Jordan elimination of rows [A | B] into A⁻¹ B. With γ < 1, A is diagonally dominant and needs no pivoting.
fn solve(mut rows: Vec<Vec<f64>>) -> Vec<Vec<f64>> {
    let count = rows.len();
    for index in 0..count {
        let diagonal = rows[index][index];
        let pivot_row: Vec<f64> = rows[index].iter().map(|value| value / diagonal).collect();
        for row in rows.iter_mut().filter(|row| row[index] != 0.0) {
            let factor = row[index];
            for (value, pivot) in row.iter_mut().zip(&pivot_row) {
                *value -= factor * pivot;
            }
        }
        rows[index] = pivot_row;
    }
    rows.into_iter().map(|row| row[count..].to_vec()).collect()
}
