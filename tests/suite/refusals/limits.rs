//! Studies that are too large.

use super::*;

#[test]
fn manifests_past_a_limit_are_refused_under_a_memory_cap() {
    let doubling = |first: &str, next: fn(usize) -> String| {
        format!(
            "vars:\n  v0: {first}\n{}",
            (1..40).map(next).collect::<String>()
        )
    };
    let many_stages: String = (0..20)
        .map(|index| format!("  s{index}: {{subset: {{dataset: data, seed: $seed}}}}\n"))
        .collect();
    let command = |sections: String, params: &str| {
        let stage =
            format!("{{run: [echo, $seed], params: {{x: {params}}}, outputs: {{a: file}}}}");
        format!("{sections}\nstages: {{c: {{command: {stage}}}}}")
    };
    let with_var =
        |value: String| format!("axes: {{seed: {{range: 100_000}}}}\nvars: {{long: {value}}}");
    let long = "x".repeat(100_000);
    let td3 =
        |parameters: &str| format!("stages: {{policy: {{td3: {{env: Hopper-v4, {parameters}}}}}}}");
    let cases = [
        (command(with_var(long.clone()), "$long"), "limit of 64 MiB"),
        (
            command(with_var(format!("[{}]", "1,".repeat(50_000))), "$long"),
            "limit of 64 MiB",
        ),
        (
            command(
                format!("axes: {{seed: {{range: 100_000}}, a: [{{name: a, long: {long}}}]}}"),
                "$a.long",
            ),
            "limit of 64 MiB",
        ),
        (
            command(
                format!("axes: {{seed: [0], a: [{{name: a, long: {long}}}]}}"),
                &format!("[{}]", "$a.long,".repeat(50_000)),
            ),
            "limit of 16 MiB",
        ),
        (
            td3("buffer_size: 1e10, steps: 1e10"),
            "of memory, and this machine has",
        ),
        (
            td3(&format!("hidden: {:?}", [16_384; 32])),
            "of memory, and this machine has",
        ),
        (format!("{STUDY}#{}", "x".repeat(1 << 20)), "limit of 1 MiB"),
        (
            format!(
                "vars: {{deep: {}}}",
                "[".repeat(400_000) + &"]".repeat(400_000)
            ),
            "limit of 32 levels",
        ),
        (
            doubling("&a0 [x, x]", |n| {
                format!("  v{n}: &a{n} [*a{0}, *a{0}]\n", n - 1)
            }),
            "limit",
        ),
        (
            doubling("x", |n| format!("  v{n}: ${{v{0}}}${{v{0}}}\n", n - 1))
                + &edited(STUDY, "steps: 20", "steps: $v39"),
            "limit of 16 MiB",
        ),
        (
            format!(
                "vars: {{a: $b, b: $a}}\n{}",
                edited(STUDY, "steps: 20", "steps: $a")
            ),
            "refers to itself",
        ),
        (
            edited(STUDY, "seed: [0, 1]", "seed: {range: 1e15}"),
            "limit of 1000000 instances",
        ),
        (
            edited(STUDY, "seed: [0, 1]", "seed: {range: 1e6}"),
            "limit of 1000000 instances",
        ),
        (
            edited(STUDY, "seed: [0, 1]", "seed: {range: 50_000}") + &many_stages,
            "limit of 1000000 instances",
        ),
    ];
    let project = Project::new("");
    for (manifest, part) in cases {
        project.write("study.yaml", manifest);
        let mut capped = Command::new("sh");
        capped.args([
            "-c",
            "ulimit -v 500000 && exec \"$0\" check \"$1\"",
            env!("CARGO_BIN_EXE_trustbell"),
        ]);
        let output = capped.arg(project.path("study.yaml")).output().unwrap();
        assert_contains(&String::from_utf8_lossy(&output.stderr), &[part]);
        assert_eq!(output.status.code(), Some(2));
    }
}

#[test]
fn a_job_beyond_this_machine_may_still_be_meant_for_a_cluster() {
    let project = Project::new("");
    let manifest =
        "stages:\n  policy:\n    td3: {env: Humanoid-v4, buffer_size: 1e10, steps: 1e10}";
    assert_refused(&project, manifest, 3, &["TB of memory", "--executor slurm"]);
    project.expect(2, "check study.yaml");
    assert_contains(
        &project.expect(0, "check study.yaml --executor slurm"),
        &["only on a cluster"],
    );
    project.write("trustbell-slurm.yaml", "partition: large");
    assert_contains(
        &project.expect(0, "check study.yaml"),
        &["only on a cluster"],
    );
    project.expect(2, "run study.yaml");
    project.expect(0, "status study.yaml");
}
