//! The paper's propositions on random MDPs, and the `tabular` stage.

use trustbell::random::Stream;
use trustbell::sim::expression::constant;
use trustbell::sim::tabular::Mdp;

use crate::support::{Project, assert_contains, repository, stream};

/// Sparse, and with episodes that can end.
fn random_mdp(stream: &mut Stream) -> Mdp {
    let pairs = 1 + stream.below(12);
    let successors = (0..pairs).map(|_| {
        let weights: Vec<_> = (0..=pairs)
            .map(|_| {
                if stream.unit() < 0.4 {
                    stream.unit()
                } else {
                    0.0
                }
            })
            .collect();
        let sum = weights.iter().sum::<f64>().max(1e-9);
        weights[..pairs].iter().map(|weight| weight / sum).collect()
    });
    let successors = successors.collect();
    Mdp {
        gamma: stream.between(0.0, 0.95),
        reward: normals(pairs, stream),
        successors,
    }
}

fn normals(count: usize, stream: &mut Stream) -> Vec<f64> {
    (0..count).map(|_| 5.0 * stream.normal()).collect()
}

/// Σₜ γᵗ E[termₜ] by plain iteration, which shares nothing with the solver.
fn discounted_sums(mdp: &Mdp, terms: &[f64]) -> Vec<f64> {
    (0..700).fold(vec![0.0; terms.len()], |later, _| {
        let expected = |chances: &Vec<f64>| {
            chances
                .iter()
                .zip(&later)
                .map(|(chance, value)| chance * value)
                .sum::<f64>()
        };
        terms
            .iter()
            .zip(&mdp.successors)
            .map(|(term, chances)| term + mdp.gamma * expected(chances))
            .collect()
    })
}

#[track_caller]
fn assert_near(a: &[f64], b: &[f64]) {
    assert!(
        a.len() == b.len()
            && a.iter()
                .zip(b)
                .all(|(a, b)| (a - b).abs() < 1e-8 * (1.0 + b.abs())),
        "{a:?} is not {b:?}"
    );
}

#[test]
fn proposition_1_no_bellman_error_anywhere_means_no_value_error() {
    for seed in 0..60 {
        let mdp = random_mdp(&mut stream(seed));
        let q = mdp.fitted(&vec![None; mdp.pairs()]);
        assert_near(&mdp.bellman_errors(&q), &vec![0.0; mdp.pairs()]);
        assert_near(&q, &discounted_sums(&mdp, &mdp.reward));
    }
}

#[test]
fn theorem_1_value_error_is_the_occupancy_weighted_bellman_error() {
    for seed in 0..60 {
        let mut stream = stream(seed);
        let mdp = random_mdp(&mut stream);
        let (q, truth) = (
            normals(mdp.pairs(), &mut stream),
            discounted_sums(&mdp, &mdp.reward),
        );
        let (bellman, value): (_, Vec<_>) = (
            mdp.bellman_errors(&q),
            q.iter().zip(truth).map(|(q, truth)| q - truth).collect(),
        );
        let weighted = |shares: &Vec<f64>| {
            shares
                .iter()
                .zip(&bellman)
                .map(|(share, error)| share * error)
                .sum::<f64>()
        };
        assert_near(
            &mdp.occupancies()
                .iter()
                .map(|shares| weighted(shares) / (1.0 - mdp.gamma))
                .collect::<Vec<_>>(),
            &value,
        );
    }
}

#[test]
fn corollary_1_one_missing_pair_within_reach_allows_any_value_error() {
    let mut built = 0;
    for seed in 0..60 {
        let mut stream = stream(seed);
        let mdp = random_mdp(&mut stream);
        let (missing, pair, error) = (
            stream.below(mdp.pairs()),
            stream.below(mdp.pairs()),
            100.0 * stream.unit(),
        );
        let in_dataset: Vec<_> = (0..mdp.pairs()).map(|other| other != missing).collect();
        let visits = discounted_sums(
            &mdp,
            &in_dataset
                .iter()
                .map(|known| f64::from(!known))
                .collect::<Vec<_>>(),
        );
        let q = mdp.misleading(&in_dataset, pair, error);
        assert_eq!(q.is_some(), visits[pair] > 0.0, "seed {seed}");
        let Some(q) = q.filter(|_| visits[pair] > 1e-4) else {
            continue;
        };
        assert_near(
            &[q[pair] - discounted_sums(&mdp, &mdp.reward)[pair]],
            &[error],
        );
        assert!(
            mdp.bellman_errors(&q)
                .iter()
                .zip(&in_dataset)
                .all(|(error, known)| !known || error.abs() < 1e-7)
        );
        built += 1;
    }
    assert!(built > 30);
}

#[test]
fn proposition_3_distance_to_an_accurate_target_orders_value_errors() {
    let (mut applied, mut misled_otherwise) = (0, 0);
    for seed in 0..300 {
        let mut stream = stream(seed);
        let mdp = random_mdp(&mut stream);
        let truth = mdp.true_values();
        let mut near_truth = |size: f64| {
            truth
                .iter()
                .map(|value| value + size * stream.normal())
                .collect::<Vec<_>>()
        };
        let (first, second, frozen) = (near_truth(5.0), near_truth(5.0), near_truth(3.0));
        for (pair, error) in mdp.bellman_errors(&frozen).into_iter().enumerate() {
            let y = frozen[pair] - error;
            let [a, b, target] = [first[pair], second[pair], y].map(|value| value - truth[pair]);
            let orders_rightly =
                ((first[pair] - y).abs() < (second[pair] - y).abs()) == (a.abs() < b.abs());
            if a * target > 0.0 && b * target > 0.0 && target.abs() < a.abs().min(b.abs()) {
                assert!(orders_rightly, "seed {seed}, pair {pair}");
                applied += 1;
            } else {
                misled_otherwise += usize::from(!orders_rightly);
            }
        }
    }
    assert!(
        applied > 100 && misled_otherwise > 10,
        "{applied} {misled_otherwise}"
    );
}

#[test]
fn the_papers_constructions_come_out_as_it_says() {
    let project =
        Project::new(&std::fs::read_to_string(repository().join("pipelines/theory.yaml")).unwrap());
    project.edit("gamma: 0.9", "gamma: 0.5");
    project.run("");
    let column = |stage: &str, name| project.column(&format!("{stage}/errors.parquet"), name);
    assert_near(
        &[
            column("example1", "bellman_error")[0],
            column("example1", "value_error")[0],
        ],
        &[0.0, 10.0],
    );
    assert_near(
        &[
            column("example2", "bellman_error")[0],
            column("example2", "value_error")[0],
        ],
        &[10.0, 0.0],
    );
    // With k = 40: k and k / (1 − γ) for Q1, and ±(k + γ k) and ±k for Q2.
    assert_near(
        &[column("q1", "bellman_error"), column("q1", "value_error")].concat(),
        &[40.0, 40.0, 80.0, 80.0],
    );
    assert_near(
        &[column("q2", "bellman_error"), column("q2", "value_error")].concat(),
        &[60.0, -60.0, 40.0, -40.0],
    );
    assert_near(&column("corollary1", "bellman_error")[1..], &[0.0; 3]);
    assert_near(&column("corollary1", "value_error")[1..2], &[10.0]);
    assert_near(
        &column("corollary1", "summed_bellman_error"),
        &column("corollary1", "value_error"),
    );
}

#[test]
fn a_faulty_mdp_is_refused_at_its_place() {
    let cases = [
        ("mdp: {a: {go: {next: b}}}", "there is no state `b`"),
        ("mdp: {a: {go: {next: {a: 0.5}}}}", "add up to 1"),
        ("mdp: {a: {x: {}, y: {}}}", "`policy` does not choose"),
        ("mdp: {a: {go: {reward: 1/0}}}", "comes to inf"),
        (
            "mdp: {a: {x: {next: b}}, b: {x: {}}}, dataset: {a: x}",
            "the dataset lacks (b, x)",
        ),
        (
            "mdp: {a: {x: {}}}, mislead: {state: a, action: x, value_error: 1}",
            "never leaves the dataset",
        ),
    ];
    for (parameters, message) in cases {
        let project = Project::new(&format!("stages:\n  t: {{tabular: {{{parameters}}}}}"));
        assert_contains(
            &project.expect(2, "check study.yaml"),
            &[message, "study.yaml:2:"],
        );
    }
}

#[test]
fn formulas_bind_as_in_python() {
    let cases = [
        ("-2^2", -4.0),
        ("2**3**2", 512.0),
        ("2^-1", 0.5),
        ("1 - 2 - 3", -4.0),
        ("8 / 2 / 2 + 1e-1 * 10", 3.0),
        ("not 1 < 2 or 2 >= 2 and 1", 1.0),
        ("clip(7, 0, max(2, 3))", 3.0),
    ];
    for (text, value) in cases {
        assert_eq!(constant(text).unwrap(), value, "{text}");
    }
    for text in [
        "",
        "1 +",
        "(1",
        "1 2",
        "1 < 2 < 3",
        "f(1)",
        "1[1]",
        "1..2",
        &"(".repeat(1000),
        &"-".repeat(1000),
    ] {
        assert!(constant(text).is_err(), "{text}");
    }
}
