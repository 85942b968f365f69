//! The tasks against Gymnasium, exact restores, and true values.

use trustbell::algorithms::collect::log_episode;
use trustbell::algorithms::oracle::{Oracle, Start};
use trustbell::domain::{
    Actions, Behavior, Discounting, Horizon, PerceptronPolicy, Policy, Transition,
};
use trustbell::formats::tensors::TensorFile;
use trustbell::formats::transitions;
use trustbell::nn::Matrix;
use trustbell::sim::{CompiledTask, Task};

use crate::support::{Project, random_policy, repository, stream};

fn recording(task: Task) -> TensorFile {
    TensorFile::read(&repository().join(format!("tests/fixtures/gymnasium/{task}.safetensors")))
        .unwrap()
}

#[test]
fn steps_match_gymnasium() {
    for task in Task::all() {
        let recording = recording(task);
        let column = |name| recording.values::<f64>(name).unwrap();
        let (rewards, terminals) = (column("reward"), column("terminal"));
        let is_among = |robots: &[&str]| {
            robots
                .iter()
                .any(|robot| task.to_string().starts_with(robot))
        };
        // Gymnasium rounds the observations of classic control tasks, and parts of their rewards, to f32.
        let is_classic = matches!(task, Task::Classic(_));
        let tolerance = if is_classic { 2e-6 } else { 1e-9 };
        assert!(
            is_classic
                || column("contacts").iter().any(|&count| count > 0.0)
                || is_among(&["Swimmer", "Inverted", "Reacher"]),
            "{task} has no contacts"
        );
        let never_falls = is_among(&[
            "HalfCheetah",
            "Swimmer",
            "HumanoidStandup",
            "Reacher",
            "Pusher",
            "Pendulum",
        ]);
        assert_eq!(terminals.contains(&1.0), !never_falls, "{task}");
        assert_eq!(task.has_terminals(), !never_falls, "{task}");
        assert_eq!(column("time_limit"), [task.time_limit() as f64]);
        let rows = |name| {
            let values = column(name);
            values
                .chunks(values.len() / rewards.len())
                .map(<[f64]>::to_vec)
                .collect::<Vec<_>>()
        };
        let (states, actions, observations) = (rows("state"), rows("action"), rows("next_obs"));
        assert_eq!((observations[0].len(), actions[0].len()), task.widths());

        let mut simulator = task.compile().unwrap().simulator();
        for row in 0..rewards.len() {
            simulator.restore(&states[row]);
            let outcome = simulator
                .step(
                    &actions[row]
                        .iter()
                        .map(|&value| value as f32)
                        .collect::<Vec<_>>(),
                )
                .unwrap();
            assert!(
                (outcome.reward - rewards[row]).abs() < tolerance,
                "{task} row {row}: {outcome:?}, {}",
                rewards[row]
            );
            assert_eq!(outcome.terminal, terminals[row] == 1.0, "{task} row {row}");
            assert_eq!(simulator.observation().len(), observations[row].len());
            for (ours, theirs) in simulator.observation().iter().zip(&observations[row]) {
                assert!(
                    (ours - theirs).abs() < tolerance,
                    "{task} row {row}: {ours} is not {theirs}"
                );
            }
        }
    }
}

#[test]
fn start_states_are_spread_like_those_of_gymnasium() {
    for task in Task::all() {
        let (model, recording, mut stream) = (task.compile().unwrap(), recording(task), stream(0));
        let mut simulator = model.simulator();
        let starts: Vec<_> = (0..1000)
            .map(|_| {
                simulator.reset(&mut stream);
                simulator.observation().to_vec()
            })
            .collect();
        let (means, stds) = (
            recording.values::<f64>("start_mean").unwrap(),
            recording.values::<f64>("start_std").unwrap(),
        );
        for (index, (mean, std)) in means.iter().zip(stds).enumerate() {
            let ours = starts.iter().map(|start| start[index]).sum::<f64>() / 1000.0;
            let spread = (starts
                .iter()
                .map(|start| (start[index] - ours).powi(2))
                .sum::<f64>()
                / 1000.0)
                .sqrt();
            assert!(
                (ours - mean).abs() <= 0.2 * std + 1e-9,
                "{task} [{index}]: the mean is {ours}, not {mean}"
            );
            assert!(
                (spread - std).abs() <= 0.2 * std + 1e-9,
                "{task} [{index}]: the spread is {spread}, not {std}"
            );
        }
    }
}

#[test]
fn every_logged_row_repeats_bit_for_bit() {
    let project = Project::new(
        "stages:\n  policy: {load_policy: {path: policy.safetensors}}\n  data: {collect: {policy: policy, noise: 0.5, transitions: 300}}",
    );
    for task in Task::all() {
        project.write_policy("policy.safetensors", &task.to_string(), 0);
        project.run("");
        let (model, mut rows) = (task.compile().unwrap(), Vec::new());
        transitions::read(&project.viewed("data/transitions.parquet"), |row| {
            rows.push(row.clone());
            Ok(())
        })
        .unwrap();
        assert_eq!(rows.len(), 300);
        // Backwards, so that nothing can be left over from the step before.
        let mut simulator = model.simulator();
        for (index, row) in rows.iter().enumerate().rev() {
            simulator.restore(&row.state);
            let outcome = simulator.step(&row.action).unwrap();
            assert_eq!(
                (outcome.reward, outcome.terminal),
                (row.reward, row.terminal),
                "{task} row {index}"
            );
            assert_eq!(
                simulator.observation_f32(),
                row.next_obs,
                "{task} row {index}"
            );
            if !row.terminal && !row.truncated {
                assert_eq!(
                    simulator.save(),
                    rows[index + 1].state,
                    "{task} row {index}"
                );
            }
        }
    }
    assert!(!project.path("MUJOCO_LOG.TXT").exists());
}

#[test]
fn an_unstable_simulation_is_an_error() {
    let mut simulator = Task::named("HalfCheetah-v4")
        .unwrap()
        .compile()
        .unwrap()
        .simulator();
    simulator.reset(&mut stream(0));
    let calm = simulator.save();
    let mut wild = calm.clone();
    wild[12] = 1e12;
    simulator.restore(&wild);
    assert!(
        simulator
            .step(&[0.0; 6])
            .unwrap_err()
            .to_string()
            .contains("unstable")
    );
    simulator.restore(&calm);
    assert!(simulator.step(&[f32::NAN; 6]).is_err());
    simulator.restore(&calm);
    assert!(simulator.step(&[0.0; 6]).is_ok());
}

fn first_rows(
    model: &CompiledTask,
    target: &dyn Policy,
    noise: f64,
    count: usize,
) -> Vec<Transition> {
    let mut rows = Vec::new();
    log_episode(
        model,
        &Behavior { target, noise },
        0,
        count,
        stream(0),
        &mut rows,
    )
    .unwrap();
    rows
}

#[test]
fn true_values_satisfy_the_bellman_equation_and_do_not_depend_on_sharing() {
    const GAMMA: f64 = 0.9;
    const HORIZON: usize = 150;
    for name in ["HalfCheetah-v4", "Hopper-v5", "Ant-v4", "Humanoid-v5"] {
        let model = Task::named(name).unwrap().compile().unwrap();
        let policy = PerceptronPolicy::new(
            &random_policy(Task::named(&model.name).unwrap(), 1),
            &model.space.bounds,
        );
        let rows: Vec<Transition> = first_rows(&model, &policy, 0.0, 20);
        let starts: Vec<Start> = rows.iter().cloned().map(Start::from).collect();
        let oracle = Oracle {
            model: &model,
            policy: &policy,
            discounting: Discounting {
                gamma: GAMMA,
                horizon: Horizon::Steps(HORIZON),
            },
            noise: 0.0,
            samples: false,
            rollouts: 1,
            seed: 0,
        };
        let [shared, apart] = [true, false]
            .map(|on_policy| oracle.values(&starts, on_policy, &|_, _| Ok(())).unwrap());
        assert_eq!(shared.values, apart.values, "{name}");
        assert!(shared.simulator_steps * 3 < apart.simulator_steps, "{name}");

        let tail = 20.0 * GAMMA.powi(HORIZON as i32);
        for (index, row) in rows.iter().enumerate() {
            let Some(next) = shared
                .values
                .get(index + 1)
                .copied()
                .or(row.terminal.then_some(0.0))
            else {
                continue;
            };
            assert!(
                (shared.values[index] - row.reward - GAMMA * next).abs() < tail,
                "{name} row {index}"
            );
        }
    }
}

#[test]
fn rows_that_only_claim_to_be_on_policy_get_their_own_rollouts() {
    let model = Task::named("HalfCheetah-v4").unwrap().compile().unwrap();
    let policy = PerceptronPolicy::new(
        &random_policy(Task::named(&model.name).unwrap(), 1),
        &model.space.bounds,
    );
    let starts: Vec<Start> = first_rows(&model, &policy, 0.3, 5)
        .into_iter()
        .map(Start::from)
        .collect();
    let oracle = Oracle {
        model: &model,
        policy: &policy,
        discounting: Discounting {
            gamma: 0.99,
            horizon: Horizon::Steps(30),
        },
        noise: 0.0,
        samples: false,
        rollouts: 1,
        seed: 0,
    };
    let [claimed, apart] = [true, false].map(|on_policy| {
        oracle
            .values(&starts, on_policy, &|_, _| Ok(()))
            .unwrap()
            .values
    });
    assert_eq!(claimed, apart);
}

#[test]
fn noise_mixes_uniform_and_gaussian_actions_at_the_scale_of_the_bound() {
    let model = Task::named("Humanoid-v4").unwrap().compile().unwrap();
    let mut still = random_policy(Task::named(&model.name).unwrap(), 0);
    still.weights.layers[1].weight.fill(0.0);
    still.weights.layers[1].bias.fill(0.0);
    let policy = PerceptronPolicy::new(&still, &model.space.bounds);
    let actions = |policy: &dyn Policy, rows| {
        let mut actions = Actions::default();
        let obs = Matrix::zeros(rows, 376);
        policy.act(&obs, &mut stream(0), &mut actions).unwrap();
        actions.values.values()
    };
    assert_eq!(actions(&policy, 1), [0.0; 17]);
    let behavior = Behavior {
        target: &policy,
        noise: 0.2,
    };
    let values = actions(&behavior, 20_000);
    assert!(values.iter().all(|value| value.abs() <= 0.4));
    let variance = values
        .iter()
        .map(|&value| f64::from(value).powi(2))
        .sum::<f64>()
        / values.len() as f64;
    let expected = 0.4f64.powi(2) * (0.2 / 3.0 + 0.8 * 0.2f64.powi(2));
    assert!(
        (variance / expected - 1.0).abs() < 0.03,
        "{variance} is not {expected}"
    );
}
