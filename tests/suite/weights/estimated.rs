//! Probabilities that are estimated from the logs.

use super::*;

fn estimate_behavior(logs: &Logs, is_discrete: bool) -> Probabilities {
    let request = Request {
        logs,
        is_discrete,
        columns: &ObsColumns::default(),
        seed: 0,
        engine: Engine::Fused(Isa::best()),
        checkpoints: &NoCheckpoints,
    };
    behavior::estimate(&request).unwrap()
}

#[test]
fn estimated_probabilities_are_near_the_true_ones() {
    let softmax = bandit(2000, |obs, stream| {
        let chance = 1.0 / (1.0 + (-3.0 * obs).exp());
        match stream.unit() < chance {
            true => (vec![0.0, 1.0], chance.ln()),
            false => (vec![1.0, 0.0], (1.0 - chance).ln()),
        }
    });
    let mixture = bandit(2000, |obs, stream| clipped(obs, 0.4, stream));
    for ((logs, logp), model) in [
        (DENSE.logs([0.2, 0.7], 1000, 0.0, 0), "counts"),
        (softmax, "softmax"),
        (mixture, "mixture"),
    ] {
        let found = estimate_behavior(&logs, model != "mixture");
        let errors = found.logp.iter().zip(&logp).map(|(a, b)| (a - b).abs());
        assert_eq!(found.model, model);
        assert_near(errors.sum::<f64>() / logp.len() as f64, 0.0, 0.08);
        assert_near(found.calibration.error(), 0.0, 0.04);
    }
}

#[test]
fn an_episode_does_not_vouch_for_its_own_actions() {
    // Only the first episode takes action 1, and it does so throughout.
    let endless = Chain {
        ends: [0.0; 2],
        ..DENSE
    };
    let (mut logs, _) = endless.logs([0.0; 2], 30, 0.0, 0);
    for row in 0..endless.steps {
        logs.pairs.row_mut(row)[1..].copy_from_slice(&[0.0, 1.0]);
    }
    // Its share of all rows is 1 in 30.
    assert!(estimate_behavior(&logs, true).logp[0] < (1.0f64 / 400.0).ln());
}
