//! Columns, and the forms that files take.

use super::*;

#[test]
fn no_part_of_a_vector_is_dropped() {
    let rows = CLIMB.episodes(5);
    let file = |obs: &str| csv(&rows, &format!("{obs} action reward terminal truncated"));
    for (columns, stray) in [
        ("obs_0=obs obs_1=1 obs_2_speed=2", "obs_2_speed"),
        ("obs obs.1=1", "obs.1"),
        ("ob_0=obs obs_1=1", "ob_0"),
        ("obs_0=obs obs_y=1", "obs_y"),
    ] {
        assert_contains(
            &refusal(&file(columns), ""),
            &[&format!("`{stray}` looks like a part of `obs`")],
        );
    }
    assert_contains(
        &refusal(&file("obs_2=obs obs_3=1"), ""),
        &["its first columns are missing"],
    );
    let (found, said) = load(
        &file("obs_0=obs obs_1=1 obs_y=2"),
        "columns: {obs: [obs_0, obs_1]}",
    );
    assert_eq!(found[0].obs, [rows[0].obs[0], 1.0]);
    assert_contains(&said, &["ignored columns: `obs_y`"]);
}

#[test]
fn check_and_run_name_every_ignored_column() {
    let file = csv(
        &CLIMB.episodes(5),
        &format!("{ALL} obs_time=row action_prob=1 qpos=0"),
    );
    let project = project(&file, "");
    for command in ["check", "run", "run"] {
        let said = project.expect(0, &format!("{command} study.yaml"));
        assert_contains(
            &said,
            &["ignored columns: `obs_time`, `action_prob`, `qpos`"],
        );
    }
}

#[test]
fn csv_comes_in_many_forms() {
    let rows = CLIMB.episodes(5);
    let file = csv(&rows, "obs_0=obs action reward next_obs terminal truncated");
    for form in [
        format!("# {file}"),
        format!("# {}", file.replace(',', " ")),
        format!("Run 7, saved on 2 May\n\n{file}"),
        format!(
            "Run 7;;;;;\nrobot;arm;by;me;;\n{}",
            file.replace(',', ";").replace('.', ",")
        ),
        file.replace("true", "Yes").replace("false", "no"),
    ] {
        assert_loads_as(&rows, &form, "");
    }
    assert_contains(&refusal("1,2,3,0\n4,5,6,1\n", ""), &["it has no header"]);
    let units = "obs,action,reward,terminal,truncated\nm,N,1/s,-,-\n1,2,3,0,0\n";
    assert_contains(&refusal(units, ""), &["`obs` in row 0 (line 2) is `m`"]);
    let bad_row = "A title\nobs,action,reward,terminal,truncated\n1,2,3,0,0\n1,2,x,1,0\n";
    assert_contains(
        &refusal(bad_row, ""),
        &["`reward` in row 1 (line 4) is `x`"],
    );
}

#[test]
fn our_own_exports_load_again() {
    let project = Project::new(
        "axes: {noise: [0.3, 0]}
stages:
  policy: {load_policy: {path: policy.safetensors}}
  own: {collect: {policy: policy, noise: $noise, transitions: 80}}",
    );
    project.run("");
    let observations = |project: &Project, stage: &str| -> BTreeSet<_> {
        let rows = rows_of(project, stage);
        rows.iter()
            .map(|row| format!("{} {:?} {:?}", row.step, row.obs, row.next_obs))
            .collect()
    };
    let without_noise = observations(&project, "own/noise=0");
    let both = &without_noise | &observations(&project, "own/noise=0.3");
    for file in ["own.csv", "own.parquet"] {
        for (filter, expected) in [("--where noise=0", &without_noise), ("", &both)] {
            project.expect(0, &format!("export study.yaml own -o {file} {filter}"));
            let again =
                Project::new("stages: {logs: {load_dataset: {path: export, env: Hopper-v4}}}");
            again.write("export", std::fs::read(project.path(file)).unwrap());
            assert_contains(&again.expect(0, "run study.yaml"), &["`behavior_logp`"]);
            assert_eq!(&observations(&again, "logs"), expected);
        }
    }
}
