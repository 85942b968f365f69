//! An estimate, the methods beside it and its true value are one quantity, and what qualifies it is right.

use std::fmt::Write;

use trustbell::domain::{ActionSpace, Bounds, Discounting, Horizon, Logs};
use trustbell::evaluation::importance::{Ending, Episode, Step, Weighted};
use trustbell::evaluation::kernel::Kernel;
use trustbell::evaluation::overlap::copied_rows;
use trustbell::formats::transitions::read_logs;
use trustbell::nn::Matrix;

use crate::linear;
use crate::support::{Project, assert_contains, edited, stream};

#[track_caller]
fn assert_near(found: f64, expected: f64, tolerance: f64) {
    assert!(
        (found - expected).abs() <= tolerance,
        "{found} is not within {tolerance} of {expected}"
    );
}

/// A pendulum that cannot fall, with a reward of 1 at every step and a time limit of 20.
fn endless_task(stages: &str) -> Project {
    let project = Project::new(&format!(
        "stages:
  task: {{task: {{path: arm.xml, observation: [qpos, qvel], reward: 1, time_limit: 20}}}}
  policy: {{td3: {{task: task, steps: 2, random_steps: 1, hidden: [4], eval_episodes: 1}}}}
  data: {{collect: {{policy: policy, transitions: 1000}}}}
{stages}"
    ));
    project.write(
        "arm.xml",
        "<mujoco><worldbody><body><joint name='j' damping='1'/><geom size='0.1'/></body></worldbody>
         <actuator><motor joint='j' ctrlrange='-1 1'/></actuator></mujoco>",
    );
    project
}

const ESTIMATE: &str = "  q: {train: {algorithm: stable_fqe, policy: policy, dataset: data, gamma: 0.95, steps: 3000, hidden: [16], batch_size: 32, learning_rate: 0.01, tau: 0.2}}
  truth: {returns: {policy: policy, episodes: 2, gamma: 0.95}}
  value: {estimate: {estimator: q, policy: policy, dataset: data, returns: truth}}";

#[test]
fn all_methods_and_the_truth_share_the_estimators_horizon() {
    let finite = |horizon: usize| {
        let stages = edited(
            ESTIMATE,
            "data, gamma: 0.95",
            &format!("data, gamma: 1, horizon: {horizon}"),
        );
        edited(&stages, "gamma: 0.95", "gamma: 1")
    };
    for (stages, truth, horizon) in [
        (ESTIMATE, 20.0, "infinite"),
        (&finite(20), 20.0, "20"),
        (&finite(30), 30.0, "30"),
    ] {
        let project = endless_task(stages);
        assert_contains(&project.expect(0, "run study.yaml"), &["horizon", horizon]);
        let column = |name| project.column("value/estimates.parquet", name);
        assert_eq!(column("value").len(), 5);
        for (value, true_value) in column("value").into_iter().zip(column("true_value")) {
            assert_near(true_value, truth, 0.01);
            assert_near(value, truth, 0.6);
        }
        // Only where the logs reach the horizon does importance sampling owe nothing to the estimator.
        assert_eq!(column("ci_low")[1].is_finite(), horizon == "20");
        assert!(column("ci_low")[0].is_nan());
    }
}

#[test]
fn the_oracles_rollouts_follow_from_the_discount() {
    let project = endless_task(
        "  test: {subset: {dataset: data, keep: 2}}
  truth: {oracle: {policy: policy, dataset: test, gamma: 0.999}}
  q: {train: {algorithm: fqe, policy: policy, dataset: data, gamma: 0.999, steps: 1, hidden: [2]}}
  scores: {score: {estimator: q, policy: policy, dataset: test, oracle: truth}}",
    );
    assert!(!project.expect(0, "run study.yaml").contains("stops after"));
    assert_near(
        project.column("truth/values.parquet", "q_true")[0],
        1000.0,
        0.05,
    );
    project.edit("test, gamma: 0.999", "test, gamma: 0.999, horizon: 1000");
    assert_contains(&project.expect(0, "run study.yaml"), &["leaves out 36.8%"]);
    project.edit("0.999, steps: 1,", "0.999, steps: 1, horizon: 20,");
    assert_contains(
        &project.expect(2, "check study.yaml"),
        &["give both stages `horizon: 20`"],
    );
    project.edit("gamma: 0.999, steps: 1, horizon: 20", "gamma: 1, steps: 1");
    assert_contains(
        &project.expect(2, "check study.yaml"),
        &["add `horizon: N`"],
    );
}

fn episode(rewards: impl Iterator<Item = (f64, f64)>, ending: Ending) -> Episode {
    let steps = rewards.map(|(log_ratio, reward)| Step {
        log_ratio,
        reward,
        ..Step::default()
    });
    Episode {
        steps: steps.collect(),
        ending,
    }
}

#[test]
fn episodes_that_are_cut_at_differing_lengths_bias_nothing() {
    // A reward of 1, and a chance of 0.05 to end at each step. Two episodes in three are cut early.
    let mut stream = stream(0);
    let mut episodes = Vec::new();
    for limit in [5, 12, usize::MAX].into_iter().cycle().take(30_000) {
        let life = (1..).find(|_| stream.unit() < 0.05).unwrap();
        let ending = if life <= limit {
            Ending::Terminal
        } else {
            Ending::Cut(0.0)
        };
        episodes.push(episode((0..life.min(limit)).map(|_| (0.0, 1.0)), ending));
    }
    let values = Weighted::new(&episodes, Discounting::infinite(0.98)).values();
    assert_near(values.importance, 1.0 / (1.0 - 0.98 * 0.95), 0.2);
    assert_near(values.doubly_robust, values.importance, 1e-9);
}

#[test]
fn the_effective_sample_is_that_of_the_steps_with_reward() {
    let quantity = Discounting {
        gamma: 0.9,
        horizon: Horizon::Steps(21),
    };
    let effective = |rewarded: usize, log_ratio: &mut dyn FnMut(usize) -> f64| {
        let mut episodes = Vec::new();
        for _ in 0..1000 {
            let steps = (0..21).map(|time| (log_ratio(time), f64::from(time == rewarded)));
            episodes.push(episode(steps, Ending::Terminal));
        }
        Weighted::new(&episodes, quantity)
            .values()
            .effective_episodes
    };
    // Half of the logged actions are the target's.
    let mut stream = stream(0);
    let mut coin = |_| {
        if stream.unit() < 0.5 {
            2f64.ln()
        } else {
            -50.0
        }
    };
    assert_near(effective(0, &mut coin), 500.0, 60.0);
    assert_near(effective(20, &mut coin), 1.0, 0.01);
    assert_near(effective(20, &mut |_| 0.0), 1000.0, 1e-6);
    // All episodes are equally unlike the target's.
    assert_near(
        effective(20, &mut |time| if time == 3 { -50.0 } else { 0.0 }),
        1.0,
        0.01,
    );
}

#[test]
fn the_kernel_follows_what_most_actions_do_at_each_bound() {
    let space = ActionSpace::new(&[Bounds {
        low: -1.0,
        high: 1.0,
    }]);
    // The density just inside the high bound, of a kernel that is centred on it.
    let density = |shape: fn(f64) -> f64, stray: f32| {
        let mut stream = stream(0);
        let mut actions: Vec<_> = (0..5000)
            .map(|_| shape(1.0 + 1.5 * stream.normal()) as f32)
            .collect();
        actions.push(stray);
        let logs = Logs {
            pairs: Matrix::from_values(actions.len(), 1, &actions),
            reward: vec![0.0; actions.len()],
            ..Logs::default()
        };
        let kernel = Kernel::fitting(&logs, &space);
        [0.9999, 1.0].map(|action| kernel.log_density(&[action], &[1.0], 0.1).exp())
    };
    let peak = 1.0 / (0.1 * std::f64::consts::TAU.sqrt());
    for stray in [0.0, -1.0, 1.0, 1.000_001] {
        let cases = [
            (density(f64::tanh, stray), [2.0 * peak, 0.0]),
            (density(|it| it.clamp(-1.0, 1.0), stray), [peak, 0.5]),
            (density(|it| it, stray), [peak, peak]),
        ];
        for (found, expected) in cases {
            assert_near(found[0], expected[0], 1e-4);
            assert_near(found[1], expected[1], 1e-4);
        }
    }
}

const IMPORTED: &str = "stages:
  policy: {load_policy: {path: target.safetensors}}
  training: {load_dataset: {path: training.csv}}
  test: {load_dataset: {path: test.csv}}
  q: {train: {algorithm: fqe, policy: policy, dataset: training, gamma: 1, horizon: 2, steps: 300, hidden: [8], batch_size: 16, learning_rate: 0.01, tau: 0.1}}
  scores: {score: {estimator: q, policy: policy, dataset: test}}
  value: {estimate: {estimator: q, policy: policy, dataset: test}}";

fn imported(training: &str, test: &str) -> Project {
    let project = Project::new(IMPORTED);
    linear::write_policy(&project, "target.safetensors", -0.5, 0.3);
    project.write("training.csv", training);
    project.write("test.csv", test);
    project.run("");
    project
}

#[test]
fn an_interval_for_the_whole_error_holds_the_closed_form() {
    let project = imported(&linear::logs(100, 0), &linear::logs(4000, 1));
    // Values are linear in the start state, whose mean is 0.5.
    let truth = linear::value(0.5, 0.05, [-0.5, 0.3], 1.0, 2);
    let column = |name| project.column("value/estimates.parquet", name);
    for method in [1, 2] {
        let interval = column("ci_low")[method]..column("ci_high")[method];
        assert!(
            interval.contains(&truth) && interval.end - interval.start < 0.4,
            "{truth}, {interval:?}"
        );
    }
}

#[test]
fn a_test_set_without_rewards_shows_no_divergence() {
    let mut barren = "episode,obs,action,reward,next_obs,terminal\n".to_owned();
    for episode in 0..20 {
        let obs = f64::from(episode) / 20.0;
        writeln!(
            barren,
            "{episode},{obs},{},0,{},1",
            2.0 * obs - 1.0,
            obs + 0.01
        )
        .unwrap();
    }
    for training in [&linear::logs(50, 0), &barren] {
        let project = imported(training, &barren);
        assert_eq!(
            project.column("value/estimates.parquet", "diverged"),
            [0.0; 5]
        );
        assert_eq!(
            project.column("scores/scores.parquet", "diverged").pop(),
            Some(0.0)
        );
    }
}

#[test]
fn a_file_that_repeats_training_rows_is_seen() {
    // Ten episodes of the training file, and thirty others under the numbers of its next ones.
    let repeated = linear::logs(10, 0);
    let fresh = linear::logs(40, 1);
    let fresh: Vec<_> = fresh.lines().skip(1 + 10 * linear::LENGTH).collect();
    let project = imported(&linear::logs(50, 0), &(repeated + &fresh.join("\n")));
    assert_eq!(
        read_logs(&project.viewed("test/transitions.parquet"))
            .unwrap()
            .rows(),
        400
    );
    assert_eq!(project.column("scores/scores.parquet", "seen")[0], 0.25);
}

#[test]
fn rows_that_coincide_by_chance_are_no_copies() {
    let mut stream = stream(0);
    for kinds in [3, 300, 3000, 30_000] {
        let mut draw = |count| {
            (0..count)
                .map(|_| stream.below(kinds) as u64)
                .collect::<Vec<_>>()
        };
        let training = draw(2000);
        assert!(
            !copied_rows(&training, &draw(1000)).contains(&true),
            "{kinds}"
        );
        assert!(
            kinds < 3000 || !copied_rows(&training, &training[..1000]).contains(&false),
            "{kinds}"
        );
    }
}
