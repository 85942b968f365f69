//! Every estimator against a closed form.

use trustbell::algorithms::estimators::{ALL, Request, Settings, train_all};
use trustbell::algorithms::trainer::NoCheckpoints;
use trustbell::domain::{Discounting, Distribution, Horizon, Logs, Transitions, ValueFunction};
use trustbell::formats::transitions::read_logs;
use trustbell::nn::{Engine, Isa, Matrix, Precision};

use crate::linear;
use crate::support::Project;

const GAMMA: f64 = 0.8;

fn settings(algorithm: &str) -> Settings {
    Settings {
        estimator: ALL.iter().find(|it| it.name() == algorithm).unwrap(),
        discounting: Discounting::infinite(GAMMA),
        steps: 700,
        seed: 0,
        hidden: vec![16, 16],
        batch_size: 16,
        learning_rate: 3e-3,
        tau: 0.1,
        precision: Precision::F32,
        members: 1,
        snapshot_steps: Vec::new(),
        model_steps: 0,
        model_hidden: Vec::new(),
        rollout_steps: 1,
    }
}

/// The trained values of the rows of logs that have no actions.
fn trained_values(logs: &Logs, settings: Settings, engine: Engine) -> Vec<f64> {
    let discounting = settings.discounting;
    let request = Request {
        settings,
        data: Transitions {
            logs,
            next_actions: &Distribution::Certain(Matrix::zeros(logs.rows(), 0)),
        },
        policy: None,
        dynamics: None,
        checkpoints: &NoCheckpoints,
        model_checkpoints: &NoCheckpoints,
    };
    let trained = train_all(&[request], engine).unwrap().remove(0);
    ValueFunction::new(&[trained.network.weights("").unwrap()], discounting)
        .values(&logs.pairs, |_| 0)
}

/// States 0 and 1 alternate for ever, with rewards 1 and 0, and episodes are cut after three steps.
/// State 2 pays 2 and leads to state 3, which pays −1 and ends the episode.
fn on_policy_logs() -> Logs {
    let states = [0, 1, 0, 1, 0, 1, 2, 3];
    let one_hot = |states: [usize; 8]| {
        let rows = states.map(|state| [0, 1, 2, 3].map(|index| f32::from(index == state)));
        Matrix::from_values(8, 4, rows.as_flattened())
    };
    Logs {
        pairs: one_hot(states),
        next_obs: one_hot([1, 0, 1, 0, 1, 0, 3, 0]),
        reward: states.map(|state| [1.0, 0.0, 2.0, -1.0][state]).into(),
        terminal: states.map(|state| state == 3).into(),
        truncated: vec![false; 8],
        episode: vec![0, 0, 0, 1, 1, 1, 2, 2],
        step: vec![0, 1, 2, 0, 1, 2, 0, 1],
    }
}

#[test]
fn the_papers_estimators_converge_to_the_true_values() {
    let first = 1.0 / (1.0 - GAMMA * GAMMA);
    let truth = [(0, first), (1, GAMMA * first), (6, 2.0 - GAMMA), (7, -1.0)];
    let fused = Engine::Fused(Isa::best());
    let setups = [
        (fused, Precision::F32, 16),
        (fused, Precision::Mixed, 64),
        (Engine::Candle, Precision::F32, 16),
    ];
    for algorithm in ["fqe", "brm", "mc"] {
        for (engine, precision, size) in setups {
            let settings = Settings {
                precision,
                hidden: vec![size, size],
                batch_size: size,
                ..settings(algorithm)
            };
            let values = trained_values(&on_policy_logs(), settings, engine);
            for (row, expected) in truth {
                let error = (values[row] - expected).abs();
                assert!(
                    error < 5e-3,
                    "{algorithm} on {engine:?} in {precision:?} gives {} for {expected}",
                    values[row]
                );
            }
        }
    }
}

#[test]
fn a_finite_horizon_needs_no_discount() {
    for algorithm in ["fqe", "brm", "mc", "stable_fqe"] {
        let settings = Settings {
            discounting: Discounting {
                gamma: 1.0,
                horizon: Horizon::Steps(5),
            },
            // BRM is slow to converge.
            steps: 20_000,
            learning_rate: 1e-3,
            hidden: vec![64, 64],
            batch_size: 32,
            ..settings(algorithm)
        };
        let values = trained_values(&on_policy_logs(), settings, Engine::Fused(Isa::best()));
        for (row, expected) in [(0, 3.0), (1, 2.0), (6, 1.0), (7, -1.0)] {
            assert!(
                (values[row] - expected).abs() < 0.1,
                "{algorithm} gives {values:?}"
            );
        }
    }
}

#[test]
fn stabilised_fqe_finds_the_values_of_a_chain_at_any_scale() {
    // Four states in a row, far from the origin. The last step ends the episode.
    let states = |first: usize| {
        let rows = [0, 1, 2, 3].map(|it| [5000.0 + 300.0 * (first + it) as f32, 7.0]);
        Matrix::from_values(4, 2, rows.as_flattened())
    };
    let logs = Logs {
        pairs: states(0),
        next_obs: states(1),
        reward: vec![1000.0; 4],
        terminal: vec![false, false, false, true],
        ..Logs::default()
    };
    let settings = Settings {
        discounting: Discounting::infinite(0.5),
        steps: 1500,
        hidden: vec![32],
        batch_size: 8,
        learning_rate: 1e-2,
        ..settings("stable_fqe")
    };
    let found = trained_values(&logs, settings, Engine::Fused(Isa::best()));
    let truth = [1875.0, 1750.0, 1500.0, 1000.0];
    assert!(
        found
            .iter()
            .zip(truth)
            .all(|(q, truth)| (q - truth).abs() < 10.0),
        "{found:?}"
    );
}

#[test]
fn model_based_finds_the_values_of_a_linear_system() {
    for (quantity, gamma, steps) in [("gamma: 0.9", 0.9, 300), ("gamma: 1, horizon: 12", 1.0, 12)] {
        let project = Project::new(&format!(
            "stages:
  policy: {{load_policy: {{path: target.safetensors}}}}
  logs: {{load_dataset: {{path: logs.csv}}}}
  q: {{train: {{algorithm: model_based, policy: policy, dataset: logs, {quantity}, steps: 3000, hidden: [32, 32], model_hidden: [32], rollout_steps: 5, batch_size: 64, learning_rate: 3e-3, tau: 0.1}}}}
  scores: {{score: {{estimator: q, policy: policy, dataset: logs}}}}"
        ));
        project.write("logs.csv", linear::logs(100, 0));
        linear::write_policy(&project, "target.safetensors", -0.5, 0.3);
        project.run("");
        let logs = read_logs(&project.viewed("logs/transitions.parquet")).unwrap();
        let mut error = 0.0;
        for (row, q) in project
            .column("scores/rows.parquet", "q")
            .into_iter()
            .enumerate()
        {
            let obs = logs.obs(row)[0].into();
            let truth = linear::value(obs, logs.action(row)[0].into(), [-0.5, 0.3], gamma, steps);
            error += (q - truth).abs() / logs.rows() as f64;
        }
        // The true values spread over about 4, and those of the logs' own policy are 1 lower.
        assert!(error < 0.1, "{quantity}: {error}");
    }
}
