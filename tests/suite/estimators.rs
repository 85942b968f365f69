//! All three estimators against a closed form.

use trustbell::algorithms::{Dataset, Settings, draw_batch, initial_weights};
use trustbell::nn::{Engine, Isa, Matrix, NetworkState, Precision};

use crate::networks::estimator;

const GAMMA: f64 = 0.8;

/// States 0 and 1 alternate for ever, with rewards 1 and 0, and episodes are cut after three steps.
/// State 2 pays 2 and leads to state 3, which pays −1 and ends the episode.
fn on_policy_data() -> Dataset {
    let steps = [
        (0, 0, 1),
        (0, 1, 0),
        (0, 0, 1),
        (1, 1, 0),
        (1, 0, 1),
        (1, 1, 0),
        (2, 2, 3),
        (2, 3, 0),
    ];
    let one_hot = |states: [usize; 8]| {
        Matrix::from_values(
            8,
            4,
            states
                .map(|state| [0, 1, 2, 3].map(|index| f32::from(index == state)))
                .as_flattened(),
        )
    };
    Dataset {
        pairs: one_hot(steps.map(|(_, state, _)| state)),
        next_pairs: one_hot(steps.map(|(_, _, next)| next)),
        reward: steps
            .map(|(_, state, _)| [1.0, 0.0, 2.0, -1.0][state])
            .into(),
        terminal: steps.map(|(_, state, _)| state == 3).into(),
        truncated: steps.map(|_| false).into(),
        span: 1,
        episode: steps.map(|(episode, ..)| episode).into(),
    }
}

#[test]
fn every_estimator_converges_to_the_true_values() {
    let first = 1.0 / (1.0 - GAMMA * GAMMA);
    let truth = [(0, first), (1, GAMMA * first), (6, 2.0 - GAMMA), (7, -1.0)];
    let data = on_policy_data();
    let fused = Engine::Fused(Isa::best());
    let setups = [
        (fused, Precision::F32, 16),
        (fused, Precision::Mixed, 64),
        (Engine::Candle, Precision::F32, 16),
    ];
    for (algorithm, (engine, precision, size)) in ["fqe", "brm", "mc"]
        .into_iter()
        .flat_map(|it| setups.map(|setup| (it, setup)))
    {
        let start =
            NetworkState::untrained(initial_weights(4, &[size, size], 0), algorithm != "brm");
        let (mut q, mut rows) = (engine.network(&start, precision).unwrap(), vec![0; size]);
        let mut estimator = estimator(
            algorithm,
            &data,
            Settings {
                gamma: GAMMA,
                learning_rate: 3e-3,
                tau: 0.1,
            },
        );
        for step in 0..700 {
            draw_batch(0, step, data.rows(), &mut rows);
            estimator.update(q.as_mut(), &rows).unwrap();
        }
        let values = q.forward(&data.pairs).unwrap().values();
        for (row, expected) in truth {
            let error = (f64::from(values[row]) - expected).abs();
            assert!(
                error < 5e-3,
                "{algorithm} on {engine:?} in {precision:?} gives {} for {expected}",
                values[row]
            );
        }
    }
}
