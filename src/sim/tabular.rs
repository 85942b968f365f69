//! Small MDPs under a fixed policy, solved exactly. Everything is indexed by state-action pair.

/// An MDP and its target policy.
pub struct Mdp {
    pub gamma: f64,
    /// The expected reward of each pair.
    pub reward: Vec<f64>,
    /// For each pair, the chance of each pair to follow it. A row sums to less than 1 where episodes can end.
    pub successors: Vec<Vec<f64>>,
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
        let next_q = |pair: usize| {
            self.successors[pair]
                .iter()
                .zip(q)
                .map(|(chance, q)| chance * q)
                .sum::<f64>()
        };
        (0..self.pairs())
            .map(|pair| q[pair] - self.reward[pair] - self.gamma * next_q(pair))
            .collect()
    }

    /// The function that has the given values, and no Bellman error at any other pair.
    pub fn fitted(&self, given: &[Option<f64>]) -> Vec<f64> {
        let equations = (0..self.pairs()).map(|pair| {
            let gamma = if given[pair].is_some() {
                0.0
            } else {
                self.gamma
            };
            let factors = (0..self.pairs())
                .map(|next| f64::from(next == pair) - gamma * self.successors[pair][next]);
            factors
                .chain([given[pair].unwrap_or(self.reward[pair])])
                .collect()
        });
        solve(equations.collect())
            .into_iter()
            .map(|solution| solution[0])
            .collect()
    }

    /// d^π(· | pair) for each pair, as Theorem 1 defines it: (1 − γ) (I − γ P)⁻¹.
    pub fn occupancies(&self) -> Vec<Vec<f64>> {
        let equations = self.successors.iter().enumerate().map(|(pair, chances)| {
            let factors = chances
                .iter()
                .enumerate()
                .map(|(next, chance)| f64::from(next == pair) - self.gamma * chance);
            factors
                .chain((0..self.pairs()).map(|next| f64::from(next == pair) * (1.0 - self.gamma)))
                .collect()
        });
        solve(equations.collect())
    }

    /// Corollary 1: a function without Bellman error on the dataset, whose value error at `pair` is `error`.
    /// There is none if the target never leaves the dataset from there.
    pub fn misleading(&self, in_dataset: &[bool], pair: usize, error: f64) -> Option<Vec<f64>> {
        let errors_alone = Self {
            gamma: self.gamma,
            reward: vec![0.0; self.pairs()],
            successors: self.successors.clone(),
        };
        let spread = errors_alone.fitted(
            &in_dataset
                .iter()
                .map(|known| (!known).then_some(1.0))
                .collect::<Vec<_>>(),
        );
        let q = self
            .true_values()
            .into_iter()
            .zip(&spread)
            .map(|(truth, share)| truth + error * (share / spread[pair]));
        (spread[pair] > 0.0).then(|| q.collect())
    }
}

/// Gauss-Jordan elimination of rows [A | B] into A⁻¹ B. With γ < 1, A is diagonally dominant and needs no pivoting.
fn solve(mut rows: Vec<Vec<f64>>) -> Vec<Vec<f64>> {
    let count = rows.len();
    for index in 0..count {
        let pivot: Vec<f64> = rows[index]
            .iter()
            .map(|value| value / rows[index][index])
            .collect();
        for row in rows.iter_mut().filter(|row| row[index] != 0.0) {
            let factor = row[index];
            row.iter_mut()
                .zip(&pivot)
                .for_each(|(value, pivot)| *value -= factor * pivot);
        }
        rows[index] = pivot;
    }
    rows.into_iter().map(|row| row[count..].to_vec()).collect()
}
