//! FQE and BRM for targets that draw their actions.
//!
//! There is one state, so V = E r(a) / (1 − γ) and Q(a) = r(a) + γ V. If BRM used one draw of the next
//! action where it needs two, it would shrink the differences between actions to 1 / (1 + γ²) of that.

use trustbell::algorithms::estimators::{ALL, Expectation, Request, Settings, train_all};
use trustbell::algorithms::trainer::NoCheckpoints;
use trustbell::domain::{
    Bounds, Discounting, Distribution, Gaussian, Logs, Squash, Transitions, ValueFunction,
};
use trustbell::nn::{Engine, Isa, Matrix, Precision};

const GAMMA: f64 = 0.7;

fn repeated(rows: usize, row: &[f32]) -> Matrix {
    Matrix::from_values(rows, row.len(), &row.repeat(rows))
}

/// `actions` has the logged ones, each with its reward.
#[track_caller]
fn assert_learned(actions: &[(Vec<f32>, f64)], target: &Distribution, mean_reward: f64) {
    let pairs: Vec<_> = actions
        .iter()
        .flat_map(|(action, _)| [&[1.0], &action[..]].concat())
        .collect();
    let logs = Logs {
        pairs: Matrix::from_values(actions.len(), 1 + target.width(), &pairs),
        next_obs: repeated(actions.len(), &[1.0]),
        reward: actions.iter().map(|(_, reward)| *reward).collect(),
        terminal: vec![false; actions.len()],
        ..Logs::default()
    };
    let data = Transitions {
        logs: &logs,
        next_actions: target,
    };
    let discounting = Discounting::infinite(GAMMA);
    let value = mean_reward / (1.0 - GAMMA);
    for algorithm in ["fqe", "brm"] {
        let settings = Settings {
            estimator: ALL.iter().find(|it| it.name() == algorithm).unwrap(),
            discounting,
            steps: 6000,
            seed: 0,
            hidden: vec![32, 32],
            batch_size: 128,
            learning_rate: 5e-4,
            tau: 0.02,
            precision: Precision::F32,
            members: 1,
            snapshot_steps: Vec::new(),
            model_steps: 0,
            model_hidden: Vec::new(),
            rollout_steps: 1,
        };
        let request = Request {
            settings,
            data,
            policy: None,
            dynamics: None,
            checkpoints: &NoCheckpoints,
            model_checkpoints: &NoCheckpoints,
        };
        let trained = train_all(&[request], Engine::Fused(Isa::best()))
            .unwrap()
            .remove(0);
        let q = ValueFunction::new(&trained.members, discounting);
        for (q, reward) in q.values(&logs.pairs, |_| 0).iter().zip(&logs.reward) {
            let truth = reward + GAMMA * value;
            assert!(
                (q - truth).abs() < 0.08,
                "{algorithm} gives {q} for {truth}"
            );
        }
        let next_values = q.next_values(data, |_| 0);
        let mean = next_values.iter().sum::<f64>() / next_values.len() as f64;
        assert!(
            (mean - value).abs() < 0.08,
            "{algorithm} gives {mean} for {value}"
        );
    }
}

#[test]
fn few_discrete_actions_are_summed_and_many_are_drawn_twice() {
    for (count, expectation) in [(3, Expectation::Sum), (12, Expectation::TwoDraws)] {
        // The last action has the chance 1/2, and the reward 2. The others share the rest, and earn 0.
        let mut chances = vec![0.5 / (count - 1) as f32; count];
        chances[count - 1] = 0.5;
        let mut actions = Vec::new();
        for action in 0..count {
            let one_hot = (0..count).map(|column| f32::from(column == action));
            actions.push((one_hot.collect(), 2.0 * f64::from(action == count - 1)));
        }
        let target = Distribution::Categorical(repeated(count, &chances));
        assert_eq!(Expectation::over(&target), expectation);
        assert_learned(&actions, &target, 1.0);
    }
}

#[test]
fn a_gaussian_target_is_worth_its_mean_reward_and_not_that_of_its_mean() {
    // The reward is 2 |a|, and E |a| = σ √(2 / π). The bounds are four deviations away.
    let logged = (-20..=20).map(|step| step as f32 / 10.0);
    let actions: Vec<_> = logged
        .map(|action| (vec![action], 2.0 * f64::from(action.abs())))
        .collect();
    let target = Distribution::Gaussian(Gaussian {
        means: repeated(actions.len(), &[0.0]),
        deviations: repeated(actions.len(), &[0.5]),
        squash: Squash::Clip,
        bounds: vec![Bounds {
            low: -2.0,
            high: 2.0,
        }],
    });
    assert_learned(&actions, &target, (2.0 / std::f64::consts::PI).sqrt());
}
