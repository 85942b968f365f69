//! What manifests mean.

use trustbell::kind::Registration;
use trustbell::manifest::{Document, InstanceId, LoadOptions, Manifest};
use trustbell::stages::kinds;

use crate::support::{Project, STUDY, assert_contains, counts, edited};

const POLICY: &str = "stages:\n  policy: {load_policy: {path: policy.safetensors}}\n";

fn load<'k>(project: &Project, sets: &[(&str, &str)], kinds: &'k [Registration]) -> Manifest<'k> {
    let options = LoadOptions {
        sets: sets
            .iter()
            .map(|&(name, value)| (name.into(), value.into()))
            .collect(),
        home: None,
    };
    Manifest::load(Document::File(&project.path("study.yaml")), &options, kinds)
        .unwrap_or_else(|error| panic!("{error}"))
}

/// Each instance of a stage, with the instances that one of its roles gets.
fn wiring(project: &Project, stage: &str, role: &str) -> Vec<String> {
    let kinds = kinds();
    let manifest = load(project, &[], &kinds);
    let line = |id: InstanceId| {
        let inputs = manifest.instances[id.0]
            .inputs
            .iter()
            .filter(|link| link.role.name == role);
        format!(
            "{} ← {}",
            manifest.name_of(id),
            inputs
                .map(|link| manifest.name_of(link.instance))
                .collect::<Vec<_>>()
                .join(" + ")
        )
    };
    manifest.stages[manifest.stage_named(stage).unwrap().0]
        .instances()
        .map(line)
        .collect()
}

/// One parameter of each instance of a stage, as JSON.
fn parameters(project: &Project, stage: &str, name: &str, sets: &[(&str, &str)]) -> String {
    let kinds = kinds();
    let manifest = load(project, sets, &kinds);
    let instances = manifest.stages[manifest.stage_named(stage).unwrap().0].instances();
    instances
        .map(|id| manifest.instances[id.0].setup.params.values[name].to_string())
        .collect::<Vec<_>>()
        .join(" ")
}

fn instances(manifest: &str) -> String {
    counts(
        &Project::new(manifest).json("check study.yaml"),
        "instances",
    )
}

fn with_test_noise() -> String {
    let study = edited(
        STUDY,
        "  seed: [0, 1]",
        "  seed: {range: 3}\n  test_noise: [0, 0.3]",
    );
    edited(
        &edited(
            &study,
            "noise: $noise, transitions: 100",
            "noise: $test_noise, transitions: 100",
        ),
        "{noise: 0}",
        "{test_noise: 0}",
    )
}

#[test]
fn inputs_join_by_axis_name() {
    assert_eq!(
        instances(STUDY),
        "policy:1 data:2 test:2 truth:2 q:8 scores:8 table:2"
    );
    assert_eq!(
        instances(&with_test_noise()),
        "policy:1 data:2 test:2 truth:2 q:12 scores:24 table:4"
    );
    assert_eq!(
        wiring(&Project::new(STUDY), "truth", "dataset"),
        [
            "truth [noise=0] ← test [noise=0]",
            "truth [noise=0.3] ← test [noise=0.3]"
        ]
    );
}

#[test]
fn where_pins_an_axis_to_a_value_a_list_or_another_axis() {
    let study = |pin: &str| {
        Project::new(&format!(
            "axes: {{a: [1, 2, 3], b: [3, 2]}}\nvars: {{two: 2}}\n{POLICY}  data: {{collect: {{policy: policy, seed: $a}}}}
  other: {{collect: {{policy: policy, seed: $b}}}}\n  part: {{subset: {{dataset: {{stage: data, where: {{a: {pin}}}}}}}}}"
        ))
    };
    assert_eq!(
        wiring(&study("2.0"), "part", "dataset"),
        ["part ← data [a=2]"]
    );
    assert_eq!(
        wiring(&study("$two"), "part", "dataset"),
        ["part ← data [a=2]"]
    );
    assert_eq!(
        wiring(&study("[3, 1]"), "part", "dataset"),
        ["part [a=1] ← data [a=1]", "part [a=3] ← data [a=3]"]
    );
    assert_eq!(
        wiring(&study("$b"), "part", "dataset"),
        ["part [b=3] ← data [a=3]", "part [b=2] ← data [a=2]"]
    );

    let matched = "dataset: {stage: test, where: {test_noise: $noise}}, oracle: {stage: truth, where: {test_noise: $noise}}";
    assert_contains(
        &instances(&edited(
            &with_test_noise(),
            "dataset: test, oracle: truth",
            matched,
        )),
        &["scores:12 table:2"],
    );
}

#[test]
fn gathering_pools_only_the_named_axes() {
    let project = Project::new(&edited(STUDY, "over: [algorithm, seed]", "over: seed"));
    let groups = wiring(&project, "table", "scores");
    assert_eq!(groups.len(), 4);
    let expected = "table [noise=0.3, algorithm=brm] ← scores [noise=0.3, algorithm=brm, seed=0] + scores [noise=0.3, algorithm=brm, seed=1]";
    assert_eq!(groups[2], expected);
}

#[test]
fn paired_values_give_their_name_and_their_fields() {
    let study = edited(
        STUDY,
        "[brm, fqe]",
        "[{name: brm, rate: 0.1}, {name: fqe, rate: 0.2}]",
    );
    let project = Project::new(&edited(
        &study,
        "learning_rate: 0.001",
        "learning_rate: $algorithm.rate",
    ));
    let sets = [("noise", "0"), ("seed", "7")];
    assert_eq!(parameters(&project, "q", "learning_rate", &sets), "0.1 0.2");
    assert_eq!(
        parameters(&project, "q", "algorithm", &sets),
        r#""brm" "fqe""#
    );
    assert_eq!(
        parameters(
            &project,
            "q",
            "learning_rate",
            &[("noise", "0"), ("seed", "3,4"), ("algorithm", "fqe")]
        ),
        "0.2 0.2"
    );
}

#[test]
fn exclusions_reach_every_stage_with_those_axes_and_leave_groups_complete() {
    let study =
        edited(STUDY, "[brm, fqe]", "[brm, fqe, mc]") + "exclude: [{algorithm: mc, noise: [0.3]}]";
    assert_eq!(
        instances(&study),
        "policy:1 data:2 test:2 truth:2 q:10 scores:10 table:2"
    );
    let project = Project::new(&study);
    project.run("");
    assert_eq!(
        project.column("table/noise=0/correlations.parquet", "n"),
        [6.0]
    );
    assert_eq!(
        project.column("table/noise=0.3/correlations.parquet", "n"),
        [4.0]
    );
    assert_eq!(project.run("--set noise=0"), "");
}

#[test]
fn concat_adds_an_axis_and_leaves_lacking_axes_null() {
    let more = "  other:
    train: {algorithm: mc, policy: policy, dataset: {stage: data, where: {noise: 0}}, steps: 5, hidden: [4]}
  all:
    concat: {method: {ours: q, mine: other}}
  scores:";
    let study = edited(
        &edited(STUDY, "  scores:\n", &format!("{more}\n")),
        "estimator: q",
        "estimator: all",
    );
    let project = Project::new(&edited(
        &study,
        "over: [algorithm, seed]",
        "over: [method, algorithm, seed]",
    ));
    assert_eq!(
        project.run(""),
        "policy:1 data:2 test:2 truth:2 q:8 other:1 scores:10 table:2"
    );
    assert_eq!(
        project.column("table/noise=0.3/correlations.parquet", "n"),
        [5.0]
    );
    project.expect(0, "export study.yaml scores -o scores.csv");
    assert_contains(
        &project.read("scores.csv"),
        &[
            "noise,algorithm,seed,method,step",
            "\n0.3,,,mine,5,true",
            "\n0.3,fqe,1,ours,20,true",
        ],
    );
    assert_eq!(project.run("--where method=mine"), "");
}

#[test]
fn includes_bring_definitions_with_paths_of_their_own() {
    let project = Project::new(
        "include: base/base.yaml\nvars: {count: 7}\naxes: {seed: [5]}\nstages:\n  part: {subset: {dataset: data}}",
    );
    project.write_policy("base/near.safetensors", "Hopper-v4", 0);
    project.write(
        "base/base.yaml",
        "vars: {count: 100, name: near}\naxes: {seed: [0, 1], unused: [1]}\nstages:
  policy: {load_policy: {path: \"${name}.safetensors\"}}
  data: {collect: {policy: policy, transitions: $count, seed: $seed}}
  unneeded: {td3: {env: Hopper-v4}}",
    );
    assert_eq!(project.run(""), "policy:1 data:1 part:1");
    assert_eq!(
        project
            .column("data/seed=5/transitions.parquet", "step")
            .len(),
        7
    );
}

#[test]
fn defaults_are_those_of_the_paper() {
    let project = Project::new(
        "stages:\n  policy: {td3: {env: Hopper-v4}}\n  data: {collect: {policy: policy}}
  truth: {oracle: {policy: policy, dataset: data}}\n  q: {train: {algorithm: fqe, policy: policy, dataset: data}}",
    );
    let expected = [
        (
            "policy",
            "steps=3000000 random_steps=25000 buffer_size=1000000 exploration_noise=0.1 target_noise=0.2 target_noise_clip=0.5 policy_delay=2",
        ),
        ("data", "noise=0.0 transitions=1000000 keep=\"all\" seed=0"),
        ("truth", "horizon=1000 gamma=0.99 noise=0.0"),
        (
            "q",
            "steps=1000000 hidden=[256,256] batch_size=256 learning_rate=0.0003 tau=0.005 gamma=0.99 snapshots=20",
        ),
    ];
    for (stage, pairs) in expected {
        for (name, value) in pairs.split(' ').map(|pair| pair.split_once('=').unwrap()) {
            assert_eq!(
                parameters(&project, stage, name, &[]),
                value,
                "{stage}: {name}"
            );
        }
    }
}

#[test]
fn files_as_people_save_them_mean_the_same() {
    let project = Project::new(STUDY);
    project.run("");
    project.write_policy("my policies/the policy.safetensors", "Hopper-v4", 0);
    let merged = edited(
        STUDY,
        "steps: 20, hidden: [8],",
        "<<: [*small, {steps: 1}],",
    );
    let forms = [
        format!("\u{feff}{}", STUDY.replace('\n', "\r\n")),
        format!("---\n{STUDY}...\n"),
        format!("vars:\n  small: &small {{steps: 20, hidden: [8], batch_size: 99}}\n{merged}"),
        edited(
            STUDY,
            "path: policy.safetensors",
            "path: my policies/the policy.safetensors",
        ),
    ];
    for form in forms {
        project.write("study.yaml", &form);
        assert_eq!(project.run(""), "", "{form}");
    }
}

/// What a `command` is given as `params`, as JSON.
fn passed(written: &str, vars: &str, sets: &[(&str, &str)]) -> String {
    let project = Project::new(&format!(
        "{vars}\nstages:\n  c:\n    command:\n      run: [echo]\n      outputs: {{a: file}}\n      params:\n        x: {written}"
    ));
    parameters(&project, "c", "params", sets)
        .replace(r#"{"x":"#, "")
        .replace('}', "")
}

#[test]
fn quoted_text_stays_as_typed_and_bare_words_mean_what_yaml_says() {
    for (written, meaning) in [
        (r#""400_300""#, r#""400_300""#),
        ("'256_256_256'", r#""256_256_256""#),
        ("!!str 1_000", r#""1_000""#),
        (">-\n          64_128", r#""64_128""#),
        ("|\n          at the end", r#""at the end""#),
        (
            r#"["3.10", "true", "null", "", "1e6"]"#,
            r#"["3.10","true","null","","1e6"]"#,
        ),
        (
            "[1_000_000, 1e6, 0x10, .5, -3, True, !!float 2]",
            "[1000000,1000000,16,0.5,-3,true,2]",
        ),
        (
            "[64_64, 010, no, 12:30, inf, ---, ..., -m]",
            r#"["64_64","010","no","12:30","inf","---","...","-m"]"#,
        ),
        (
            "123456789012345678901234567890",
            r#""123456789012345678901234567890""#,
        ),
        ("[1,\n  2\n]", "[1,2]"),
    ] {
        assert_eq!(passed(written, "", &[]), meaning, "{written}");
    }
}

#[test]
fn what_replaces_a_quoted_number_stays_text_though_the_shell_took_its_quotes() {
    let axis = r#"axes: {net: ["400_300", small]}"#;
    assert_eq!(passed("$net", axis, &[]), r#""400_300" "small""#);
    assert_eq!(
        passed("$net", axis, &[("net", "256_256,1.10")]),
        r#""256_256" "1.10""#
    );
    assert_eq!(
        passed("v${net}", r#"vars: {net: "3.9"}"#, &[("net", "3.10")]),
        r#""v3.10""#
    );
    assert_eq!(
        passed("$keep", "vars: {keep: all}", &[("keep", "1_000")]),
        "1000"
    );
}
