//! Importance weights of sampled and discrete targets, against the exact values of small MDPs.

mod estimated;

use anyhow::Result;
use trustbell::algorithms::behavior::{self, Probabilities, Request};
use trustbell::algorithms::marginal::{hidden_time_limit, linear_weights};
use trustbell::algorithms::tabular_weights::CountedTarget;
use trustbell::algorithms::trainer::NoCheckpoints;
use trustbell::domain::{
    ActionLabels, ActionSpace, Actions, Bounds, Discounting, Distribution, Gaussian, Horizon, Logs,
    ObsColumns, Policy, Squash, place_of_largest,
};
use trustbell::evaluation::estimates::{Estimate, Evidence};
use trustbell::evaluation::kernel::Kernel;
use trustbell::evaluation::ratios::Ratios;
use trustbell::evaluation::risk::{Statistic, risks_by_weights};
use trustbell::evaluation::target::{Predictions, TargetPairs};
use trustbell::nn::{Engine, Isa, Matrix};
use trustbell::random::Stream;

use crate::linear;
use crate::support::{Project, assert_contains, edited, stream};

#[track_caller]
fn assert_near(found: f64, expected: f64, tolerance: f64) {
    assert!(
        (found - expected).abs() <= tolerance,
        "{found} is not within {tolerance} of {expected}"
    );
}

/// Gives the same distribution at every observation.
struct Blind(
    ActionSpace,
    Box<dyn Fn(usize) -> Distribution + Send + Sync>,
);

impl Policy for Blind {
    fn action_space(&self) -> &ActionSpace {
        &self.0
    }

    fn act(&self, obs: &Matrix, stream: &mut Stream, actions: &mut Actions) -> Result<()> {
        actions.draw_from(&self.distribution(obs)?, stream);
        Ok(())
    }

    fn distribution(&self, obs: &Matrix) -> Result<Distribution> {
        Ok(self.1(obs.rows()))
    }
}

fn repeated(rows: usize, row: &[f32]) -> Matrix {
    Matrix::from_values(rows, row.len(), &row.repeat(rows))
}

/// Takes action 1 with this chance.
fn coin(chance: f64) -> Blind {
    let chances = [1.0 - chance as f32, chance as f32];
    let distribution = move |rows| Distribution::Categorical(repeated(rows, &chances));
    let space = ActionSpace::discrete(ActionLabels::numbered(2));
    Blind(space, Box::new(distribution))
}

/// Two states. An action leads to the state of its own number three times in four.
#[derive(Clone, Copy)]
struct Chain {
    /// By state and action.
    rewards: [[f64; 2]; 2],
    /// The chance of a terminal, by action.
    ends: [f64; 2],
    steps: usize,
    gamma: f64,
}

const DENSE: Chain = Chain {
    rewards: [[1.0, -1.0], [0.0, 3.0]],
    ends: [0.1, 0.1],
    steps: 8,
    gamma: 0.9,
};
/// A better policy outlives the logs.
const SURVIVAL: Chain = Chain {
    rewards: [[1.0; 2]; 2],
    ends: [0.3, 0.0],
    steps: 40,
    gamma: 1.0,
};

impl Chain {
    fn discounting(self) -> Discounting {
        Discounting {
            gamma: self.gamma,
            horizon: Horizon::Steps(self.steps),
        }
    }

    /// Of `coin(chance)` with so many steps left.
    fn q(self, chance: f64, steps: usize) -> [[f64; 2]; 2] {
        let mut q = [[0.0; 2]; 2];
        for _ in 0..steps {
            let v = q.map(|q| (1.0 - chance) * q[0] + chance * q[1]);
            let later = |a: usize| (1.0 - self.ends[a]) * (0.75 * v[a] + 0.25 * v[1 - a]);
            q = self
                .rewards
                .map(|reward| [0, 1].map(|a| reward[a] + self.gamma * later(a)));
        }
        q
    }

    fn value(self, chance: f64) -> f64 {
        let q = self.q(chance, self.steps)[0];
        (1.0 - chance) * q[0] + chance * q[1]
    }

    /// `behavior` has the chance of action 1 in each state. With `blur`, no observation comes twice.
    fn logs(self, behavior: [f64; 2], episodes: u64, blur: f64, seed: u64) -> (Logs, Vec<f64>) {
        let stream = &mut stream(seed);
        let mut logs = Logs::default();
        logs.pairs.clear(3);
        logs.next_obs.clear(1);
        let mut logp = Vec::new();
        for episode in 0..episodes {
            let mut state = 0;
            let mut obs = (blur * stream.unit()) as f32;
            for step in 0..self.steps {
                let action = usize::from(stream.unit() < behavior[state]);
                logp.push([1.0 - behavior[state], behavior[state]][action].ln());
                let pair = [obs, 1.0 - action as f32, action as f32];
                logs.pairs.push_row().copy_from_slice(&pair);
                logs.reward.push(self.rewards[state][action]);
                state = action ^ usize::from(stream.unit() < 0.25);
                obs = (state as f64 + blur * stream.unit()) as f32;
                logs.next_obs.push_row()[0] = obs;
                let is_terminal = stream.unit() < self.ends[action];
                logs.terminal.push(is_terminal);
                logs.truncated.push(!is_terminal && step + 1 == self.steps);
                logs.episode.push(episode);
                logs.step.push(step as u64);
                if is_terminal {
                    break;
                }
            }
        }
        (logs, logp)
    }
}

fn evidence<'a>(pairs: &'a TargetPairs, quantity: Discounting, logp: &[f64]) -> Evidence<'a> {
    Evidence {
        pairs,
        discounting: quantity,
        ratios: Ratios::Known {
            behavior_logp: logp.to_vec(),
            is_estimated: false,
            kernel: Kernel::fitting(pairs.logs, &pairs.space),
            bandwidth: 0.1,
        },
        estimators: &[],
    }
}

fn importance(logs: &Logs, logp: &[f64], target: &Blind, quantity: Discounting) -> Estimate {
    let pairs = TargetPairs::new(logs, target).unwrap();
    let estimates = evidence(&pairs, quantity, logp).estimates(0, &|| Ok(()));
    estimates.unwrap().remove(0)
}

#[test]
fn intervals_cover_the_truth_or_are_withheld_however_heavy_the_weights() {
    const RARE: Chain = Chain {
        rewards: [[0.0; 2], [0.0, 10.0]],
        ..DENSE
    };
    // The last number is how many of 100 datasets must get an interval.
    let cases = [
        (DENSE, 0.6, 0.7, 60, 90),
        (DENSE, 0.5, 0.8, 300, 90),
        (DENSE, 0.4, 0.9, 500, 0),
        (DENSE, 0.5, 1.0, 2000, 50),
        (RARE, 0.02, 0.2, 500, 0),
        (RARE, 0.05, 0.1, 200, 50),
        (SURVIVAL, 0.5, 0.6, 500, 90),
        (SURVIVAL, 0.5, 0.75, 1000, 0),
        (SURVIVAL, 0.5, 0.9, 1000, 0),
    ];
    let mut report = String::new();
    let mut is_sound = true;
    for (chain, behavior, target, episodes, fewest) in cases {
        let truth = chain.value(target);
        let mut widths = Vec::new();
        let mut misses = 0;
        for seed in 0..100 {
            let (logs, logp) = chain.logs([behavior; 2], episodes, 0.0, seed);
            let estimate = importance(&logs, &logp, &coin(target), chain.discounting());
            assert_eq!(estimate.interval.is_some(), estimate.warning.is_empty());
            if let Some(interval) = estimate.interval {
                widths.push(interval.high - interval.low);
                misses += usize::from(!interval.holds(truth));
            }
        }
        let given = widths.len();
        let width = widths.iter().sum::<f64>() / given as f64;
        report += &format!("{target} from {behavior}: {misses} of {given} miss {truth}, {width}\n");
        is_sound &= misses <= 7 && given >= fewest;
    }
    assert!(is_sound, "{report}");
}

#[test]
fn an_action_that_the_logs_lack_gets_a_warning_and_no_interval() {
    let warning = |behavior, blur| {
        let (logs, logp) = DENSE.logs(behavior, 2000, blur, 0);
        let estimate = importance(&logs, &logp, &coin(0.1), DENSE.discounting());
        assert!(estimate.interval.is_none() && estimate.effective_episodes > 100.0);
        estimate.warning
    };
    for blur in [0.0, 0.1] {
        assert_contains(&warning([0.0; 2], blur), &["`1`, which the logs never"]);
    }
    assert_contains(&warning([0.2, 0.0], 0.0), &["`1` at (1), where the logs"]);
    // Where no state comes twice, only the weights can tell.
    assert_contains(
        &warning([0.2, 0.0], 0.1),
        &["weights average", "seldom or never"],
    );
}

#[test]
fn a_target_is_read_off_next_actions_if_its_start_states_recur() {
    let pairs_of = |logs| {
        let next_actions = repeated(Logs::rows(logs), &[0.25, 0.75]);
        TargetPairs::from_next_actions(logs, &next_actions, coin(0.75).0)
    };
    let (logs, logp) = DENSE.logs([0.5; 2], 200, 0.0, 0);
    let pairs = pairs_of(&logs).unwrap();
    let found = evidence(&pairs, DENSE.discounting(), &logp).estimates(0, &|| Ok(()));
    let expected = importance(&logs, &logp, &coin(0.75), DENSE.discounting());
    assert_eq!(found.unwrap()[0].value, expected.value);
    assert!(pairs_of(&DENSE.logs([0.5; 2], 200, 0.1, 0).0).is_none());
}

/// Single steps from observations in (−1, 1). `act` gives an action with its log density, and the reward is
/// the action's last component.
fn bandit(rows: usize, act: impl Fn(f64, &mut Stream) -> (Vec<f32>, f64)) -> (Logs, Vec<f64>) {
    let stream = &mut stream(0);
    let mut values = Vec::new();
    let mut logp = Vec::new();
    let mut reward = Vec::new();
    for _ in 0..rows {
        let obs = stream.between(-1.0, 1.0);
        let (action, density) = act(obs, stream);
        reward.push(action[action.len() - 1].into());
        values.extend([&[obs as f32], &action[..]].concat());
        logp.push(density);
    }
    let logs = Logs {
        pairs: Matrix::from_values(rows, values.len() / rows, &values),
        next_obs: Matrix::zeros(rows, 1),
        reward,
        terminal: vec![true; rows],
        truncated: vec![false; rows],
        episode: (0..rows as u64).collect(),
        step: vec![0; rows],
    };
    (logs, logp)
}

fn normal_logp(z: f64, deviation: f64) -> f64 {
    -z * z / 2.0 - (deviation * std::f64::consts::TAU.sqrt()).ln()
}

/// A normal action around `mean`, clipped to ±1.
fn clipped(mean: f64, deviation: f64, stream: &mut Stream) -> (Vec<f32>, f64) {
    let z = stream.normal();
    let action = (mean + deviation * z).clamp(-1.0, 1.0);
    let outward = action * (action - mean) / deviation;
    let logp = match action.abs() == 1.0 {
        true => (libm::erfc(outward / 2f64.sqrt()) / 2.0).ln(),
        false => normal_logp(z, deviation),
    };
    (vec![action as f32], logp)
}

#[test]
fn a_gaussian_target_meets_the_bounds_as_the_logs_do() {
    let bounds = [Bounds {
        low: -1.0,
        high: 1.0,
    }];
    let estimate = |(logs, logp): &(Logs, Vec<f64>), squash| {
        let distribution = move |rows| {
            Distribution::Gaussian(Gaussian {
                means: repeated(rows, &[0.8]),
                deviations: repeated(rows, &[0.5]),
                squash,
                bounds: bounds.to_vec(),
            })
        };
        let target = Blind(ActionSpace::new(&bounds), Box::new(distribution));
        importance(logs, logp, &target, Discounting::infinite(0.9))
    };
    let on_bounds = bandit(10_000, |_, stream| clipped(0.0, 1.0, stream));
    let inside = bandit(10_000, |_, stream| {
        (vec![stream.between(-1.0, 1.0) as f32], 0.5f64.ln())
    });
    // The means of clip(x) and tanh(x) for x ~ N(0.8, 0.5²), by SciPy's `norm.expect`.
    for (logs, squash, truth) in [
        (&on_bounds, Squash::Clip, 0.6848),
        (&on_bounds, Squash::Tanh, 0.5861),
        (&inside, Squash::Tanh, 0.5861),
    ] {
        let interval = estimate(logs, squash).interval.unwrap();
        assert!(interval.holds(truth) && interval.high - interval.low < 0.1);
    }
    // A third of the target's actions are on a bound, where these logs have none.
    let estimate = estimate(&inside, Squash::Clip);
    assert_contains(&estimate.warning, &["weights average 0.6"]);
}

#[test]
fn marginal_weights_give_the_exact_value_where_products_of_ratios_fail() {
    let long = Chain {
        ends: [0.05, 0.01],
        steps: 60,
        gamma: 0.95,
        ..DENSE
    };
    let endless = Chain { steps: 500, ..long };
    let short = Chain {
        steps: 5,
        gamma: 1.0,
        ..long
    };
    for blur in [0.0, 0.1] {
        let (logs, logp) = long.logs([0.4; 2], 400, blur, 0);
        let pairs = TargetPairs::new(&logs, &coin(0.9)).unwrap();
        for (chain, quantity) in [
            (long, long.discounting()),
            (short, short.discounting()),
            (endless, Discounting::infinite(0.95)),
        ] {
            let counted = CountedTarget::of(&pairs, quantity);
            assert_eq!(counted.is_some(), blur == 0.0);
            let mut weights = match counted {
                Some(target) => target.marginal_weights(&|| Ok(())).unwrap(),
                None => linear_weights(&pairs, quantity, 0, &|| Ok(())).unwrap(),
            };
            // The estimator is the true Q of an infinite horizon, times `scale`.
            let q = endless.q(0.9, 500);
            let estimator = |scale: f64| {
                let q_at = |obs: &[f32]| q[obs[0] as usize].map(|q| scale * q);
                let v = |obs: &[f32]| 0.1 * q_at(obs)[0] + 0.9 * q_at(obs)[1];
                let logged = |row| q_at(logs.obs(row))[place_of_largest(logs.action(row))];
                let last = |index| v(pairs.last_obs.row(index));
                [Predictions {
                    q: (0..logs.rows()).map(logged).collect(),
                    v: (0..logs.rows()).map(|row| v(logs.obs(row))).collect(),
                    last_v: (0..pairs.last_obs.rows()).map(last).collect(),
                    diverged: false,
                }]
            };
            let evidence = evidence(&pairs, quantity, &logp);
            let truth = chain.value(0.9);
            for estimate in weights.estimates(&evidence, &estimator(0.5)) {
                assert_near(estimate.value, truth, 0.06 * truth);
                assert_eq!(estimate.warning, "");
            }
            if quantity.horizon == Horizon::Infinite {
                for weight in &mut weights.total {
                    *weight *= 0.5;
                }
                let estimates = weights.estimates(&evidence, &estimator(1.0));
                assert_near(estimates[1].value, truth, 0.06 * truth);
            }
        }
        let products = importance(&logs, &logp, &coin(0.9), long.discounting());
        assert!(products.interval.is_none());
    }
}

#[test]
fn marginal_weights_do_not_take_a_time_limit_for_a_chance() {
    let (mut logs, _) = DENSE.logs([0.5; 2], 200, 0.0, 0);
    assert_eq!(hidden_time_limit(&logs), None);
    for row in 0..logs.rows() {
        logs.terminal[row] |= logs.truncated[row];
    }
    assert_eq!(hidden_time_limit(&logs), Some(8));
    for row in 0..logs.rows() {
        logs.pairs.row_mut(row)[0] += 2.0 * logs.step[row] as f32;
    }
    assert_eq!(hidden_time_limit(&logs), None);
}

#[test]
fn the_distribution_of_returns_is_the_geometric_one() {
    // The target survives a step with the chance 0.88, and its return is its length.
    let statistics = [
        Statistic::Quantile(0.25),
        Statistic::Cvar(0.25),
        Statistic::Below(5.5),
        Statistic::Below(0.5),
    ];
    let cvar = (0.12 + 2.0 * 0.12 * 0.88 + 3.0 * (0.25 - 0.12 - 0.12 * 0.88)) / 0.25;
    let truths = [3.0, cvar, 1.0 - 0.88f64.powi(5), 0.0];
    let quantity = SURVIVAL.discounting();
    let mut misses = 0;
    for seed in 0..20 {
        let (mut logs, logp) = SURVIVAL.logs([0.5; 2], 600, 0.0, seed);
        // A third of the episodes are cut after two steps. What follows has no known start.
        for row in 0..logs.rows() {
            logs.truncated[row] |= logs.step[row] == 1 && logs.episode[row] % 3 == 0;
        }
        let pairs = TargetPairs::new(&logs, &coin(0.6)).unwrap();
        let evidence = evidence(&pairs, quantity, &logp);
        let mut risks = risks_by_weights(&evidence, &statistics, seed, &|| Ok(())).unwrap();
        if seed == 0 {
            let counted = CountedTarget::of(&pairs, quantity).unwrap();
            risks.extend(counted.risks(&statistics, None, 0, &|| Ok(())).unwrap());
        }
        for (risk, &truth) in risks.iter().zip(truths.iter().cycle()) {
            assert_near(risk.value.unwrap(), truth, 0.35 * truth);
            misses += usize::from(!risk.bounds.unwrap().holds(truth));
        }
        assert!(risks[3].bounds.unwrap().high > 3.0 / 600.0);
    }
    assert!(misses <= 3, "{misses}");

    let (logs, logp) = SURVIVAL.logs([0.5; 2], 600, 0.0, 0);
    let pairs = TargetPairs::new(&logs, &coin(0.95)).unwrap();
    let evidence = evidence(&pairs, quantity, &logp);
    for risk in risks_by_weights(&evidence, &statistics, 0, &|| Ok(())).unwrap() {
        assert!(risk.value.is_none() && !risk.warning.is_empty());
    }
}

#[test]
fn estimate_needs_neither_an_estimator_nor_logged_probabilities() {
    let project = Project::new(
        "stages:
  policy: {load_policy: {path: target.safetensors}}
  logs: {load_dataset: {path: logs.csv}}
  value: {estimate: {policy: policy, dataset: logs, gamma: 1, horizon: 2, bandwidth: 0.3, quantiles: 0.5, below: [3]}}
  filled: {behavior: {dataset: logs}}
  again: {estimate: {policy: policy, dataset: filled, gamma: 1, horizon: 2, bandwidth: 0.3, methods: importance}}",
    );
    linear::write_policy(&project, "target.safetensors", -0.5, 0.3);
    let logs = edited(&linear::logs(400, 0), "behavior_logp", "unused");
    project.write("logs.csv", logs);
    assert_contains(
        &project.expect(0, "run study.yaml"),
        &["error of the estimated probabilities", "marginal", "cvar"],
    );
    let column = |name| project.column("value/estimates.parquet", name);
    let truth = linear::value(0.5, 0.05, [-0.5, 0.3], 1.0, 2);
    for (value, low) in column("value").into_iter().zip(column("ci_low")) {
        assert_near(value, truth, 0.15);
        assert!(low.is_nan());
    }
    let again = project.column("again/estimates.parquet", "value");
    assert_eq!(again, column("value")[..1]);
    // The behaviour is uniform from −1 to 1.
    let fit = project.column("filled/behavior_fit.parquet", "log_likelihood");
    assert_near(fit[0], 0.5f64.ln(), 0.12);
    // Returns are symmetric around their mean.
    let statistics = project.column("value/distribution.parquet", "value");
    assert_near(statistics[0], truth, 0.3);

    project.edit("methods: importance", "methods: direct");
    let refusal = project.expect(2, "check study.yaml");
    assert_contains(&refusal, &["add `estimator"]);
}
