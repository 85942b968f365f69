//! Bad manifests are refused before any work, with the place, the cause and a way out.

mod limits;

use std::process::Command;

use trustbell::formats::tensors::TensorFile;
use trustbell::sim::Task;

use crate::support::{Project, STUDY, assert_contains, edited, random_policy};

#[track_caller]
pub fn assert_refused(project: &Project, manifest: &str, line: usize, parts: &[&str]) {
    project.write("study.yaml", manifest);
    let message = project.expect(2, "run study.yaml");
    assert_contains(&message, &[&format!("study.yaml:{line}:")]);
    assert_contains(&message, parts);
    assert!(!project.path("cache/v1").exists(), "the store was touched");
}

#[test]
fn a_refusal_shows_the_line_and_a_suggestion() {
    let project = Project::new(&edited(
        STUDY,
        "noise: $noise, transitions: 200",
        "noise: $noise, transtions: 200",
    ));
    let expected = "\
error: `collect` has no key `transtions`
 --> study.yaml:9:46
  |
9 |     collect: {policy: policy, noise: $noise, transtions: 200}
  |                                              ^^^^^^^^^^
  |
  = help: did you mean `transitions`?
";
    assert_eq!(project.expect(2, "check study.yaml"), expected);
}

#[test]
fn mistakes_are_placed_and_explained() {
    let cases: &[(&str, &str, usize, &[&str])] = &[
        (
            "axes:",
            "axis:",
            1,
            &["no key `axis`", "did you mean `axes`"],
        ),
        (
            "oracle: {policy",
            "orcale: {policy",
            13,
            &["no stage kind `orcale`", "did you mean `oracle`"],
        ),
        (
            "steps: 20",
            "steps: many",
            15,
            &["`steps` must be a whole number", "`many`"],
        ),
        (
            "steps: 20",
            "steps: 2.5",
            15,
            &["`steps` must be a whole number", "not 2.5"],
        ),
        ("steps: 20", "steps: 0", 15, &["from 1 to"]),
        ("steps: 20", "steps: 20, gamma: 1", 15, &["below 1"]),
        (
            "hidden: [8]",
            "hidden: [8, -1]",
            15,
            &["`hidden` must be", "not -1"],
        ),
        (
            "snapshots: 2",
            "snapshots: [5, 21]",
            15,
            &["step 21 comes after"],
        ),
        (
            "[0, 0.3]",
            "[0, 3]",
            2,
            &["`noise` must be a number from 0 to 1, not 3"],
        ),
        ("[brm, fqe]", "[brm, fqee]", 3, &["did you mean `fqe`"]),
        (
            "algorithm: $algorithm, ",
            "",
            19,
            &["does not vary over `algorithm`"],
        ),
        ("keep: 10", "keep: 101", 11, &["cannot keep 101 of 100"]),
        (
            "policy.safetensors",
            "polcy.safetensors",
            7,
            &["there is no file", "did you mean `policy.safetensors`"],
        ),
        (
            "policy.safetensors",
            "study.yaml",
            7,
            &["a table without a column `action`"],
        ),
        (
            "dataset: data",
            "dataset: dta",
            15,
            &["no stage `dta`", "did you mean `data`"],
        ),
        (
            "dataset: data",
            "dataset: truth",
            15,
            &[
                "`dataset` must name a stage that makes a dataset",
                "makes true values",
                "name `data` or `test` here",
            ],
        ),
        ("dataset: data, ", "", 15, &["`train` needs `dataset`"]),
        (
            "collect: {policy: policy, noise: $noise, transitions: 200}",
            "subset: {dataset: data}",
            9,
            &["cycle: data"],
        ),
        (
            "$seed",
            "$sed",
            15,
            &["no axis or var `sed`", "did you mean `seed`"],
        ),
        ("$seed", "seed", 15, &["did you mean `$seed`"]),
        ("dataset: data", "dataset: $algorithm", 15, &["`concat`"]),
        ("$seed", "$seed.x", 15, &["no field `x`"]),
        (
            "policy.safetensors",
            "p$noise",
            7,
            &["stray `$`", "${name}"],
        ),
        (
            "x: bellman_mse",
            "x: belman_mse",
            19,
            &["did you mean `bellman_mse`"],
        ),
        ("x: bellman_mse", "x: []", 19, &["`x` must be"]),
        (
            "x: bellman_mse",
            "trim: {highest: mean_q}, x: seen",
            19,
            &["`trim` needs `fraction`"],
        ),
        ("over: [algorithm, seed], ", "", 19, &["needs `over`"]),
        (
            "[algorithm, seed]",
            "[algorithm, seeds]",
            19,
            &["did you mean `seed`"],
        ),
        (
            "{noise: 0}",
            "{noise: 0.1}",
            17,
            &["has no value `0.1`", "`0`, `0.3`"],
        ),
        (
            "{noise: 0}",
            "{seed: 0}",
            17,
            &["`truth` does not vary over `seed`"],
        ),
        ("{noise: 0}", "{noise: []}", 17, &["matches no instance"]),
        (
            "{noise: 0}",
            "{noise: $seed}",
            17,
            &["`noise` has no value `1`, which `seed` asks for"],
        ),
        (
            "steps: 20",
            "steps: 20, steps: 30",
            15,
            &["`steps` is given twice"],
        ),
        ("  test:", "  data:", 10, &["`data` is given twice"]),
        (
            "seed: [0, 1]",
            "seed: [1, 0, 1.0]",
            4,
            &["the value `1` twice"],
        ),
        ("seed: [0, 1]", "seed: []", 4, &["`seed` is empty"]),
        ("seed: [0, 1]", "seed: {range: 0}", 4, &["`seed` is empty"]),
        ("seed: [0, 1]", "seed: {range: 1.5}", 4, &["whole numbers"]),
        ("seed: [0, 1]", "seed: [{value: 1}]", 4, &["needs a `name`"]),
        ("[0, 0.3]", "[0, .nan]", 2, &["NaN is not a usable number"]),
        (
            "seed: [0, 1]",
            "seed: [0, 1]\n  rate: [1, 2]",
            5,
            &["no stage uses the axis `rate`"],
        ),
        ("seed: [0, 1]", "seed: [0, 1", 5, &["not valid YAML"]),
        (
            "steps: 20",
            "steps: \"1_000\"",
            15,
            &["not the text `1_000`"],
        ),
        ("steps: 20", "steps: !big 20", 15, &["the tag `!big`"]),
        ("steps: 20", "steps: ", 15, &["not empty"]),
        (
            "seed: [0, 1]",
            "seed: &all [0, *all]",
            4,
            &["inside the value that it names"],
        ),
        ("seed: [0, 1]", "seed: *none", 4, &["not valid YAML"]),
        ("stages:", "---\nstages:", 5, &["second YAML document"]),
        ("  test:", "  ../test:", 10, &["cannot be a name"]),
        (
            "    oracle: {",
            "    seed: 1\n    oracle: {",
            14,
            &["second key"],
        ),
        (
            "stages:",
            "vars: {seed: 1}\nstages:",
            5,
            &["both an axis and a var"],
        ),
        (
            "stages:",
            "exclude: [{algorithm: mc}]\nstages:",
            5,
            &["has no value `mc`"],
        ),
        (
            "stages:",
            "exclude: [{seed: [0, 1]}]\nstages:",
            15,
            &["`q` has no instances"],
        ),
        (
            "stages:",
            "include: study.yaml\nstages:",
            5,
            &["includes itself"],
        ),
        (
            "stages:",
            "include: other.yaml\nstages:",
            5,
            &["cannot read"],
        ),
    ];
    let project = Project::new("");
    for (from, to, line, parts) in cases {
        assert_refused(&project, &edited(STUDY, from, to), *line, parts);
    }
    assert_refused(
        &project,
        &STUDY
            .replace("seed]", "step]")
            .replace("$seed", "$step")
            .replace("  seed:", "  step:"),
        4,
        &["also a column"],
    );
    assert_refused(&project, "# nothing yet\n", 1, &["no stages"]);
    assert_refused(
        &project,
        &format!(
            "# Größe: 10 µs\r\n{}",
            edited(STUDY, "steps: 20", "steps: x").replace('\n', "\r\n")
        ),
        16,
        &["`x`"],
    );
}

#[test]
fn slips_in_an_including_manifest_are_refused() {
    let project = Project::new("");
    project.write(
        "base.yaml",
        format!(
            "vars: {{steps: 20, idle: 1}}\n{}",
            edited(
                &edited(STUDY, "steps: 20", "steps: $steps"),
                "axes:",
                "axes:\n  spare: [1]"
            )
        ),
    );
    let main = |line: &str| {
        format!("include: base.yaml\n{line}\nstages:\n  all: {{concat: {{of: {{base: table}}}}}}")
    };
    assert_refused(
        &project,
        &main("vars: {step: 5}"),
        2,
        &["did you mean `steps`"],
    );
    assert_refused(
        &project,
        &main("axes: {algorithm: [fqe]}\nexclude: {algorithm: fqee}"),
        3,
        &["did you mean `fqe`"],
    );
    project.write("study.yaml", main(""));
    project.expect(0, "check study.yaml --set steps=5");
    assert_contains(
        &project.expect(2, "check study.yaml --set idle=5"),
        &["nothing uses the var `idle`"],
    );
    assert_contains(
        &project.expect(2, "check study.yaml --set spare=5,6"),
        &["no stage uses the axis `spare`"],
    );
}

#[test]
fn bad_calls_exit_with_2() {
    let project = Project::new(STUDY);
    let cases = [
        ("run missing.yaml", "cannot read missing.yaml"),
        ("run study.yaml scroes", "did you mean `scores`"),
        ("run study.yaml --set sed=1", "did you mean `seed`"),
        ("run study.yaml --set noise=0,7", "--set noise"),
        ("run study.yaml --set seed=0 --set seed=1", "given twice"),
        ("run study.yaml --where seed=9", "no value `9`"),
        (
            "run study.yaml table --where seed=0",
            "Leave that --where out",
        ),
        ("run study.yaml --engine gpu", "fused, candle"),
        ("run study.yaml --jobs 0", "--jobs"),
        ("show study.yaml scores --file row", "scores.parquet"),
        (
            "export study.yaml scores -o scores.xlsx",
            ".parquet or .csv",
        ),
        ("gc --cache nowhere", "no store at nowhere"),
    ];
    for (arguments, part) in cases {
        assert_contains(&project.expect(2, arguments), &[part]);
    }
}

#[test]
fn a_policy_file_that_would_act_wrongly_is_refused() {
    type Change = fn(&mut TensorFile);
    let cases: [(Change, &str); 8] = [
        (
            |file| file.set_field("env", "Ant-v4"),
            "Ant-v4 has 27 observations",
        ),
        (|file| file.set_field("env", "Hopper-v3"), "not a task"),
        (|file| file.set_field("activation", "elu"), "`elu`"),
        (|file| drop(file.metadata.remove("output")), "no `output`"),
        (
            |file| file.put_list("obs_mean", &[0f32; 11]),
            "no tensor `obs_std`",
        ),
        (
            |file| file.put_list("layers.3.bias", &[0f32]),
            "no part of a policy",
        ),
        (|file| file.put_list("layers.1.bias", &[f32::NAN; 3]), "NaN"),
        (
            |file| file.put("layers.1.weight", &[3, 2], &[0f32; 6]),
            "takes 2 inputs",
        ),
    ];
    let project = Project::new("");
    for (change, part) in cases {
        let mut file = TensorFile::from_policy(
            "Hopper-v4",
            &random_policy(Task::named("Hopper-v4").unwrap(), 0),
        );
        change(&mut file);
        project.write("policy.safetensors", file.to_bytes());
        assert_refused(&project, STUDY, 7, &[part]);
    }
}
