//! Beyond the paper: the other estimators, `select`, `decompose` and `estimate`.

use trustbell::domain::Discounting;
use trustbell::evaluation::importance::{Ending, Episode, Step, Weighted};
use trustbell::evaluation::pool::{Candidate, Pool};
use trustbell::evaluation::ranking::{Grading, ranks};
use trustbell::evaluation::selectors;
use trustbell::evaluation::statistics::{Interval, student_95};
use trustbell::formats::tensors::TensorFile;
use trustbell::nn::{Activation, Frozen, Matrix, Weights};
use trustbell::random::Stream;
use trustbell::sim::tabular::Mdp;

use crate::support::{Project, STUDY, assert_contains, edited, stream};

#[test]
fn an_ensembles_wide_network_is_the_mean_of_its_members() {
    let mut stream = stream(0);
    let inputs = Matrix::from_values(
        7,
        5,
        &(0..35).map(|_| stream.normal() as f32).collect::<Vec<_>>(),
    );
    for hidden in [&[][..], &[6], &[4, 9, 3]] {
        let members: Vec<_> = (0..3)
            .map(|_| Weights::random(5, hidden, 1, &mut stream))
            .collect();
        let values = |weights: &Weights| Frozen::new(weights, Activation::Relu).values(&inputs);
        for (row, wide) in values(&Weights::mean_of(&members)).into_iter().enumerate() {
            assert!(
                (wide - members.iter().map(|it| values(it)[row]).sum::<f64>() / 3.0).abs() < 1e-6
            );
        }
    }
}

#[test]
fn a_wide_network_gives_its_members_back() {
    let mut stream = stream(0);
    let mut members: Vec<_> = (0..4)
        .map(|_| Weights::random(5, &[6, 2, 4], 1, &mut stream))
        .collect();
    // The wide network holds only the mean of these.
    for member in &mut members {
        member.layers[3].bias = vec![0.5];
    }
    assert_eq!(Weights::mean_of(&members).into_members(16), members);
    assert_eq!(members[0].clone().into_members(16), members[..1]);
}

#[test]
fn the_new_estimators_write_plain_networks_and_share_a_stage_with_the_old() {
    let project = Project::new(&edited(
        &edited(
            STUDY,
            "[brm, fqe]",
            "[fqe, stable_fqe, ensemble, model_based]",
        ),
        "steps: 20,",
        "steps: 20, members: 2, rollout_steps: 3,",
    ));
    project.run("scores --where seed=0 --where noise=0.3");
    let width = |algorithm: &str| {
        let file = TensorFile::read(&project.viewed(&format!(
            "q/noise=0.3/algorithm={algorithm}/seed=0/estimator.safetensors"
        )))
        .unwrap();
        assert_eq!(
            project.column(
                &format!("scores/noise=0.3/algorithm={algorithm}/seed=0/scores.parquet"),
                "diverged"
            ),
            [0.0; 2]
        );
        file.weights("").unwrap().layers[0].outputs()
    };
    assert_eq!(
        ["stable_fqe", "ensemble", "model_based"].map(width),
        [8, 16, 8]
    );
    project.edit("members: 2", "members: 3");
    assert_eq!(project.run("q --where seed=0 --where noise=0.3"), "q:1");
}

/// Two states with two actions each. An action mostly leads to the state of its own number.
const TARGET: [f64; 2] = [0.2, 0.8];
const BEHAVIOR: [f64; 2] = [0.4, 0.6];
const GAMMA: f64 = 0.6;

fn small_mdp() -> Mdp {
    let successors = (0..4).map(|pair| {
        (0..4)
            .map(|next| 0.9 * if next / 2 == pair % 2 { 0.75 } else { 0.25 } * TARGET[next % 2])
            .collect()
    });
    Mdp {
        gamma: GAMMA,
        reward: vec![1.0, -1.0, 0.0, 3.0],
        successors: successors.collect(),
    }
}

/// Episodes from state 0, which end with the chance 0.1 at each step, or else are cut at random.
fn logged_episodes(count: usize, q: &[f64], stream: &mut Stream) -> Vec<Episode> {
    let (reward, mut episodes) = (small_mdp().reward, Vec::new());
    while episodes.len() < count {
        let (mut episode, mut state, limit) = (
            Episode {
                steps: Vec::new(),
                ending: Ending::Cut(0.0),
            },
            0,
            2 + stream.below(40),
        );
        while matches!(episode.ending, Ending::Cut(_)) && episode.steps.len() < limit {
            let action = usize::from(stream.unit() < BEHAVIOR[1]);
            let (pair, v) = (
                2 * state + action,
                TARGET[0] * q[2 * state] + TARGET[1] * q[2 * state + 1],
            );
            episode.steps.push(Step {
                log_ratio: (TARGET[action] / BEHAVIOR[action]).ln(),
                reward: reward[pair],
                q: q[pair],
                v,
            });
            state = if stream.unit() < 0.75 {
                action
            } else {
                1 - action
            };
            if stream.unit() < 0.1 {
                episode.ending = Ending::Terminal;
            }
        }
        episodes.push(episode);
    }
    episodes
}

#[test]
fn policy_values_agree_with_a_tabular_mdps_exact_answer() {
    let q = small_mdp().true_values();
    let truth = TARGET[0] * q[0] + TARGET[1] * q[1];
    let estimate = |q: &[f64]| {
        Weighted::new(
            &logged_episodes(20_000, q, &mut stream(0)),
            Discounting::infinite(GAMMA),
        )
        .values()
    };
    let (right, wrong) = (
        estimate(&q),
        estimate(&q.iter().map(|q| q + 1.0).collect::<Vec<_>>()),
    );
    assert!((right.direct - truth).abs() < 1e-9 && (wrong.direct - truth - 1.0).abs() < 1e-9);
    for value in [right.importance, right.doubly_robust, wrong.doubly_robust] {
        assert!((value - truth).abs() < 0.05, "{value} is not {truth}");
    }
    assert!(
        (8000.0..17_000.0).contains(&right.effective_episodes),
        "{right:?}"
    );
}

#[test]
fn with_enough_effective_episodes_the_intervals_cover_the_truth() {
    let q = small_mdp().true_values();
    let covers = |seed: &u64| {
        let mut stream = stream(*seed);
        let weighted = Weighted::new(
            &logged_episodes(60, &q, &mut stream),
            Discounting::infinite(GAMMA),
        );
        let resamples = weighted.bootstrap(&mut stream, &|| Ok(())).unwrap();
        let interval = Interval::middle_95(resamples.iter().map(|it| it.doubly_robust).collect());
        interval.holds(TARGET[0] * q[0] + TARGET[1] * q[1])
    };
    assert!((0..20).filter(covers).count() >= 16);
}

#[test]
fn students_quantiles_are_scipys() {
    for (freedom, expected) in [
        (1, 12.706204736),
        (2, 4.302652730),
        (5, 2.570581836),
        (30, 2.042272456),
        (1000, 1.962339081),
    ] {
        assert!((student_95(freedom) - expected).abs() < 1e-7, "{freedom}");
    }
}

#[test]
fn the_default_selector_finds_the_truth_between_candidates_that_are_too_low_and_too_high() {
    // On a cycle with rewards r, the true values solve q = r + 0.9 q′.
    let mut stream = stream(0);
    let reward: Vec<_> = (0..200).map(|_| stream.unit()).collect();
    let truth: Vec<_> = (0..200)
        .map(|start| {
            (0..400)
                .map(|step| 0.9f64.powi(step as i32) * reward[(start + step) % 200])
                .sum::<f64>()
        })
        .collect();
    let candidates = [0.05, 0.5, 1.0, 1.2, 3.0].map(|scale| {
        let q: Vec<_> = truth
            .iter()
            .map(|value| scale * value + if scale == 1.0 { 0.6 } else { 0.01 } * stream.normal())
            .collect();
        Candidate {
            v: (0..200).map(|row| 0.9 * q[(row + 1) % 200]).collect(),
            q,
        }
    });
    let scores = selectors::rank(
        &Pool {
            candidates: &candidates,
            reward: &reward,
            discount: &[0.9; 200],
        },
        None,
        true,
        &|| Ok(()),
    )
    .unwrap()
    .scores;
    let ranks_of = |name| ranks(&scores.iter().find(|(own, _)| *own == name).unwrap().1);
    assert_eq!(ranks_of("consensus"), [4, 3, 1, 2, 5]);
    let reversed: Vec<_> = candidates.iter().rev().cloned().collect();
    let again = selectors::rank(
        &Pool {
            candidates: &reversed,
            reward: &reward,
            discount: &[0.9; 200],
        },
        None,
        true,
        &|| Ok(()),
    )
    .unwrap()
    .scores;
    assert!(
        again[0].1.iter().rev().eq(&scores[0].1),
        "the order of candidates plays a part"
    );
    assert!(ranks_of("bellman_error")[2] > 1 && ranks_of("highest_mean_q")[2] > 1);
    assert_eq!(
        [1, 2].map(|k| Grading::of_losses(&[2.0, 1.0, 3.0], &[1.0, 2.0, 5.0], 5.0).regret(k)),
        [Some(0.25), Some(0.0)]
    );
}

const SELECT: &str = "
  blind: {score: {estimator: q, policy: policy, dataset: {stage: test, where: {noise: 0.3}}}}
  best: {select: {scores: blind, over: [noise, algorithm, seed]}}
";

#[test]
fn truth_grades_the_selectors_and_never_reaches_a_ranking() {
    let project = Project::new(&format!("{STUDY}{SELECT}"));
    assert_contains(
        &project.expect(0, "run study.yaml best"),
        &[
            "covers the target's actions in",
            "no ranking is recommended",
        ],
    );
    let verdict = |name| project.column("best/verdict.parquet", name)[0];
    assert_eq!(verdict("poorly_covered") == 1.0, verdict("coverage") < 0.6);
    let blind = project.view()["best/ranking.parquet"];
    assert!(project.column("best/grades.parquet", "spearman").is_empty());
    project.edit("seed]}}", "seed], truth: scores}}");
    assert_contains(
        &project.expect(2, "check study.yaml"),
        &["cannot be compared"],
    );
    project.edit(
        "dataset: test, oracle: truth,",
        "dataset: {stage: test, where: {noise: 0}}, oracle: {stage: truth, where: {noise: 0}},",
    );
    for horizon in ["horizon: 50", "horizon: 2"] {
        project.edit("horizon: 50", horizon);
        assert_contains(&project.run("best"), &["best:1"]);
        assert_eq!(project.view()["best/ranking.parquet"], blind);
        assert_eq!(project.column("best/grades.parquet", "spearman").len(), 7);
    }
    // Nor do true values in the candidates' own scores.
    project.edit(
        "{noise: 0.3}}}}",
        "{noise: 0.3}}, oracle: {stage: truth, where: {noise: 0.3}}}}",
    );
    assert_contains(&project.run("best"), &["best:1"]);
    assert_eq!(project.view()["best/ranking.parquet"], blind);
}

#[test]
fn averaging_ranks_settings_and_diverged_or_repeated_candidates_break_nothing() {
    let project = Project::new(&format!("{STUDY}{SELECT}"));
    project.run("best");
    let each = project.column("best/ranking.parquet", "score");
    project.edit(
        "over: [noise, algorithm, seed]",
        "over: [noise, algorithm], average: seed",
    );
    project.run("best");
    let (averaged, rank) = (
        project.column("best/ranking.parquet", "score"),
        project.column("best/ranking.parquet", "rank"),
    );
    assert_eq!(
        (rank.len(), &rank[..5]),
        (7 * 4, &[1.0, 2.0, 3.0, 4.0, 1.0][..])
    );
    assert!((averaged[..4].iter().sum::<f64>() * 2.0 - each[..8].iter().sum::<f64>()).abs() < 1e-9);

    project.edit(
        "algorithm: [brm, fqe]",
        "algorithm: [brm, fqe]\n  rate: [{name: a, is: 0.001}, {name: b, is: 0.001}, {name: wild, is: 1e30}]",
    );
    project.edit("learning_rate: 0.001", "learning_rate: $rate.is");
    project.edit(
        "over: [noise, algorithm],",
        "over: [noise, algorithm, rate],",
    );
    project.run("best");
    let scores = project.column("best/ranking.parquet", "score");
    assert!(
        scores[..8]
            .chunks(2)
            .zip(&averaged)
            .all(|(twins, alone)| twins == [*alone; 2]),
        "{scores:?}"
    );
    assert!(scores[8..12].iter().all(|score| score.is_nan()));
    assert_eq!(project.column("best/verdict.parquet", "diverged"), [8.0]);
    assert_contains(
        &project.expect(0, "run study.yaml best --set rate=wild"),
        &["every candidate looks bad"],
    );
}

#[test]
fn select_refuses_other_rows_and_rows_that_were_trained_on() {
    let with = |dataset: &str| {
        Project::new(
            &(edited(
                &format!("{STUDY}{SELECT}"),
                "{stage: test, where: {noise: 0.3}}",
                dataset,
            ) + "  part: {subset: {dataset: {stage: data, where: {noise: 0}}, keep: 20}}"),
        )
    };
    assert_contains(
        &with("test").expect(2, "check study.yaml"),
        &["on different rows"],
    );
    assert_contains(
        &with("{stage: data, where: {noise: 0}}").expect(2, "check study.yaml"),
        &["rows that they were trained on"],
    );
    assert_contains(
        &with("part").expect(1, "run study.yaml best"),
        &["rows that they were trained on: 100.0%"],
    );
}

#[test]
fn the_parts_of_a_decomposition_sum_to_the_value_error() {
    let stages = "  parts: {decompose: {estimator: q, policy: policy, dataset: test, training: data, horizon: 5}}
  page: {report: {figures: {d: {from: parts, file: by_distance, draw: bars, x: distance, y: part, color: algorithm, columns: noise, over: seed}}}}";
    let project = Project::new(&(edited(STUDY, ", horizon: 50", "") + stages));
    project.run("");
    let column = |file: &str, name| {
        project.column(&file.replace('*', "noise=0.3/algorithm=fqe/seed=1"), name)
    };
    let near = |a: f64, b: f64| assert!((a - b).abs() < 1e-9, "{a} is not {b}");
    let (sums, remainders) = (
        column("parts/*/by_row.parquet", "summed_parts"),
        column("parts/*/by_row.parquet", "remainder"),
    );
    assert!(remainders.iter().any(|remainder| remainder.abs() > 1e-3));
    for (row, value_error) in column("scores/*/rows.parquet", "value_error")
        .into_iter()
        .enumerate()
    {
        near(sums[row] + remainders[row], value_error);
        near(
            column("parts/*/by_row.parquet", "first_part")[row],
            column("scores/*/rows.parquet", "td_error")[row],
        );
    }
    for table in ["by_step", "by_distance"] {
        near(
            column(&format!("parts/*/{table}.parquet"), "part")
                .iter()
                .sum(),
            column("scores/*/scores.parquet", "value_bias")[1],
        );
    }
    project.edit("training: data", "training: test");
    assert_contains(
        &project.expect(2, "check study.yaml"),
        &["trained on other data"],
    );
}

const POLICIES: &str = "\
axes: {target: [policy, other], seed: [0, 1], noise: [0, 0.3]}
stages:
  policy: {load_policy: {path: \"${target}.safetensors\"}}
  data: {collect: {policy: {stage: policy, where: {target: policy}}, noise: $noise, transitions: 300}}
  q: {train: {algorithm: fqe, policy: policy, dataset: data, seed: $seed, steps: 5, hidden: [8], batch_size: 8}}
  truth: {returns: {policy: policy, episodes: 3}}
  values: {estimate: {estimator: q, policy: policy, dataset: data, returns: truth, over: [target, seed], methods: [direct, importance, doubly_robust]}}
";

#[test]
fn estimate_ranks_policies_and_says_what_it_lacks() {
    let project = Project::new(POLICIES);
    project.write_policy("other.safetensors", "Hopper-v4", 1);
    assert_contains(
        &project.expect(0, "run study.yaml"),
        &["no `behavior_logp`", "its bias is unknown", "too few"],
    );
    let column =
        |noise: f64, name| project.column(&format!("values/noise={noise}/estimates.parquet"), name);
    let (values, ranks) = (column(0.3, "value"), column(0.3, "rank"));
    assert!((0..3).all(|method| (values[method] > values[method + 3]) == (ranks[method] == 1.0)));
    let returns = project.column("truth/target=other/returns.parquet", "discounted_return");
    assert!((column(0.3, "true_value")[0] - returns.iter().sum::<f64>() / 3.0).abs() < 1e-9);
    // Without noise only the data's own policy has weights, and they are all 1.
    assert_eq!(column(0.0, "value").len(), 1 + 3);
    assert!((column(0.0, "value")[2] / column(0.0, "true_value")[2] - 1.0).abs() < 0.1);
    assert!(
        column(0.0, "rank")[2].is_nan(),
        "one policy alone is no ranking"
    );

    project.edit(
        "target: [policy, other]",
        "target: [{name: policy, rate: 1e-3}, {name: other, rate: 30}]",
    );
    project.edit("steps: 5,", "steps: 5, learning_rate: $target.rate,");
    project.run("");
    assert_eq!(column(0.3, "diverged"), [1.0, 0.0, 1.0, 0.0, 0.0, 0.0]);
    assert_eq!([0, 2].map(|method| column(0.3, "rank")[method]), [2.0; 2]);
    project.edit("transitions: 300", "transitions: 300, keep: 100");
    assert_contains(
        &project.expect(2, "check study.yaml"),
        &["needs whole episodes"],
    );
}
