//! What a report draws and refuses, and the manifests that ship with the project.

use crate::support::{Project, STUDY, assert_contains, counts, edited, repository};

const CURVES: &str = "{from: scores, draw: lines, x: step, y: bellman_mse, color: algorithm, columns: noise, over: seed}";

fn reporting(parameters: &str) -> Project {
    Project::new(&format!("{STUDY}  page:\n    report: {{{parameters}}}\n"))
}

fn csv(project: &Project, file: &str) -> Vec<Vec<String>> {
    let text = std::fs::read_to_string(project.viewed(file)).unwrap();
    text.lines()
        .map(|line| line.split(',').map(String::from).collect())
        .collect()
}

#[test]
fn a_band_is_the_mean_and_deviation_of_what_is_pooled() {
    let project = reporting(&format!("figures: {{curves: {CURVES}}}"));
    assert_contains(
        &project.expect(0, "run study.yaml"),
        &["page: cache/views/study/page/report.html"],
    );
    let rows = csv(&project, "page/curves.csv");
    assert_eq!(
        rows[0][..8],
        [
            "noise",
            "algorithm",
            "step",
            "metric",
            "value",
            "low",
            "high",
            "count"
        ]
    );
    assert_eq!(rows.len(), 1 + 2 * 2 * 2);
    let row = rows
        .iter()
        .find(|row| row[..3] == ["0.3", "fqe", "10"])
        .unwrap();
    let [a, b] = [0, 1].map(|seed| {
        project.column(
            &format!("scores/noise=0.3/algorithm=fqe/seed={seed}/scores.parquet"),
            "bellman_mse",
        )[0]
    });
    let (mean, deviation) = ((a + b) / 2.0, (a - b).abs() / 2f64.sqrt());
    for (text, expected) in row[4..7]
        .iter()
        .zip([mean, mean - deviation, mean + deviation])
    {
        assert!(
            (text.parse::<f64>().unwrap() - expected).abs() < 1e-12,
            "{text} is not {expected}"
        );
    }
    // A browser goes by the name that a link ends at.
    assert_eq!(
        project
            .viewed("page/report.html")
            .canonicalize()
            .unwrap()
            .extension()
            .unwrap(),
        "html"
    );
    project.expect(0, "export study.yaml page -o curves.svg");
    assert!(project.read("curves.svg").starts_with("<svg"));
}

#[test]
fn diverged_trimmed_and_clipped_runs_are_counted_in_sight() {
    let figure = edited(CURVES, "over: seed", "over: seed, clip: {bellman_mse: 100}");
    let project = reporting(&format!(
        "figures: {{curves: {figure}}}, tables: {{r: {{from: table, value: pearson, rows: noise}}}}"
    ));
    project.edit(
        "algorithm: [brm, fqe]",
        "algorithm: [{name: brm, rate: 1e-3}, {name: fqe, rate: 1e30}]",
    );
    project.edit("learning_rate: 0.001", "learning_rate: $algorithm.rate");
    project.edit(
        "y: value_mae_norm}",
        "y: value_mae_norm, trim: {highest: bellman_mse, fraction: 0.5}}",
    );
    project.run("");
    let read = |file: &str| project.read(&format!("cache/views/study/page/{file}"));
    assert_contains(
        &read("curves.svg"),
        &[
            "fqe: 2 of 2 diverged",
            "clipped at 100",
            "class=\"clipped\"",
        ],
    );
    assert!(!read("curves.svg").contains("brm: ") && !read("curves.svg").contains("NaN"));
    assert_contains(
        &read("r.tex"),
        &["2 of 4 diverged", "2 of 4 trimmed", "\\cellcolor"],
    );
    project.edit(", clip: {bellman_mse: 100}", "");
    project.run("");
    assert_contains(&read("curves.svg"), &["2 of 2 diverged", "null, left"]);
}

#[test]
fn a_pool_is_counted_once_and_a_log_scale_is_always_marked() {
    let project = reporting(
        "figures: {r: {from: table, draw: bars, x: x, y: pearson, columns: noise}, \
                   log: {from: scores, draw: bars, x: noise, y: [bellman_mse, value_mae], log: value_mae, color: algorithm, columns: metric, over: seed}}, \
         tables: {verdict: {from: best, file: verdict, value: candidates, rows: noise}, ranks: {from: best, value: rank, rows: noise, over: [algorithm, seed]}}",
    );
    project.edit(
        "  page:",
        "  best: {select: {scores: scores, over: [algorithm, seed]}}\n  page:",
    );
    project.edit(
        "algorithm: [brm, fqe]",
        "algorithm: [{name: brm, rate: 1e-3}, {name: fqe, rate: 1e30}]",
    );
    project.edit("learning_rate: 0.001", "learning_rate: $algorithm.rate");
    project.edit("x: bellman_mse", "x: [bellman_mse, mean_q]");
    project.run("");
    let read = |file: &str| project.read(&format!("cache/views/study/page/{file}"));
    ["r.svg", "verdict.tex", "ranks.tex"]
        .iter()
        .for_each(|file| assert_contains(&read(file), &["2 of 4 diverged"]));
    assert_eq!(read("log.svg").matches(">log scale<").count(), 1);
}

#[test]
fn only_a_change_to_what_is_shown_redraws_the_page() {
    let project = reporting(&format!("figures: {{a: {CURVES}, b: {CURVES}}}"));
    project.run("");
    project.edit("figures: {a:", "figures: {c:");
    project.edit(", b: {from", ", a: {from");
    assert_eq!(project.run(""), "page:1");
    project.edit("algorithm: [brm, fqe]", "algorithm: [fqe, brm]");
    assert_eq!(project.run(""), "page:1");
    assert_eq!(csv(&project, "page/a.csv")[1][1], "fqe");
    project.edit("over: seed}}}", "over: seed, log: bellman_mse}}}");
    assert_contains(
        &project.expect(0, "status study.yaml"),
        &["figures.a.log: [] → bellman_mse"],
    );
    project.run("");
    assert_eq!(
        project.files("cache/views/study/page").len(),
        5 + 3,
        "a page, four files and the copies for a browser"
    );
}

#[test]
fn a_figure_that_would_mislead_is_refused_before_anything_runs() {
    let cases = [
        (", over: seed", "", "vary over `seed`, which has no place"),
        (
            "y: bellman_mse",
            "y: belman_mse",
            "did you mean `bellman_mse`?",
        ),
        (
            "columns: noise",
            "columns: seed",
            "`seed` already has a place",
        ),
        (
            "x: step",
            "x: step, log: mean_q",
            "`mean_q`, which is not shown",
        ),
        ("from: scores", "from: policy", "writes no table"),
        ("from: scores, ", "", "needs `from`"),
        (
            "draw: lines",
            "draw: pie",
            "one of `lines`, `bars`, `points`",
        ),
        ("x: step", "x: step, file: row", "no table row"),
    ];
    for (from, to, message) in cases {
        let project = reporting(&format!(
            "figures: {{curves: {}}}",
            edited(CURVES, from, to)
        ));
        assert_contains(
            &project.expect(2, "check study.yaml"),
            &[message, "study.yaml:"],
        );
    }
    let scatter = "figures: {k: {from: scores, file: rows, draw: points, x: q, y: td_error, over: [noise, algorithm, seed]}}";
    for mixed in [
        "tables: {k: {from: truth, value: q_true, rows: noise}}",
        scatter,
    ] {
        assert_contains(
            &reporting(mixed).expect(1, "run study.yaml"),
            &["several rows of one table fall on the same place"],
        );
    }
}

#[test]
fn of_an_included_stage_only_what_is_needed_runs() {
    let project = Project::new(
        "include: base.yaml\nstages:\n  few: {concat: {m: {a: {stage: q, where: {noise: 0, seed: 1}}}}}",
    );
    project.write("base.yaml", STUDY);
    assert_eq!(project.run(""), "policy:1 data:1 q:2");
    project.write("study.yaml", "include: base.yaml\ntargets: truth");
    assert_eq!(project.run(""), "test:2 truth:2");
    project.edit("truth", "truht");
    assert_contains(
        &project.expect(2, "check study.yaml"),
        &["did you mean `truth`?"],
    );
}

#[test]
fn every_shipped_manifest_is_valid_and_the_papers_has_its_size() {
    let project = Project::new("");
    let check = |path: &std::path::Path| {
        let output = project.command("check --json").arg(path).output().unwrap();
        assert!(
            output.status.success(),
            "{}: {}",
            path.display(),
            String::from_utf8_lossy(&output.stderr)
        );
        counts(
            &serde_json::from_slice(&output.stdout).unwrap(),
            "instances",
        )
    };
    for folder in [
        "pipelines",
        "pipelines/small",
        "pipelines/policies",
        "pipelines/tasks",
    ] {
        let files = std::fs::read_dir(repository().join(folder))
            .unwrap()
            .map(|entry| entry.unwrap().path());
        files
            .filter(|path| path.extension().is_some_and(|it| it == "yaml"))
            .for_each(|path| drop(check(&path)));
    }
    // Five tasks with ten seeds: BRM and FQE on six datasets, and MC on one.
    assert_contains(
        &check(&repository().join("pipelines/paper.yaml")),
        &["policy:5 data:30 ", " q:650 "],
    );
    assert_contains(
        &check(&repository().join("pipelines/paper-figure11.yaml")),
        &["data:5 q:150 "],
    );
}

#[test]
fn the_whole_paper_runs_in_miniature() {
    let project = Project::new(
        "include: paper.yaml\ntargets: report\naxes: {task: [Hopper-v4], seed: [0, 1], noise: [0, 0.1, 0.3], test_noise: [0, 0.1, 0.3]}",
    );
    let miniature = |name: &str| {
        let text = std::fs::read_to_string(repository().join("pipelines").join(name)).unwrap();
        let text = text.replace(
            "td3: {env: $task, steps: 3e6}",
            "load_policy: {path: \"${task}.safetensors\"}",
        );
        let text = text.replace(
            "td3: {env: $task, steps: $early_steps}",
            "load_policy: {path: early.safetensors}",
        );
        // `auto` has no size that small.
        let text = text
            .replace("algorithm: auto", "algorithm: stable_fqe, steps: $updates")
            .replace("1e6", "40")
            .replace("50_000, keep: 1000", "40, keep: 8")
            .replace("keep: 1000", "keep: 8");
        project.write(
            name,
            text.replace("steps: $updates", "steps: 2, hidden: [4], batch_size: 4"),
        );
    };
    ["paper.yaml", "paper-figure4.yaml"]
        .into_iter()
        .for_each(miniature);
    project.write_policy("Hopper-v4.safetensors", "Hopper-v4", 0);
    project.write_policy("early.safetensors", "Hopper-v4", 1);
    project.run("");
    let names = [
        "figure2", "figure3", "figure5", "figure6", "figure7", "figure8", "figure10", "table1",
        "table2", "table3", "table4", "table6",
    ];
    assert!(
        names
            .iter()
            .all(|name| csv(&project, &format!("report/{name}.csv")).len() > 1)
    );
    assert_eq!(csv(&project, "report/table1.csv").len(), 1 + 6);
    assert_eq!(csv(&project, "report/table2_targets.csv").len(), 1 + 2 * 3);
    project.edit("include: paper.yaml", "include: paper-figure4.yaml");
    assert_eq!(
        project.run(""),
        "early_policy:1 early_q:6 early_truth:3 early_scores:6 behavior_truth:2 behavior_scores:6 report:1"
    );
}
