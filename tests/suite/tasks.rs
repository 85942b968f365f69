//! Tasks of the user's own.

use trustbell::formats::tensors::TensorFile;
use trustbell::formats::transitions;
use trustbell::sim::{Declaration, Simulator, compile_file, from_compiled};

use crate::support::{Project, assert_contains, edited, repository};

const MODEL: &str = r#"<mujoco><option timestep="0.01"/><include file="parts/arm.xml"/>
  <actuator><general joint="swing" ctrlrange="-1 2" dyntype="filter" dynprm="0.1" gainprm="3"/></actuator>
  <sensor><jointvel name="speed" joint="swing"/></sensor></mujoco>"#;
const ARM: &str = r#"<mujoco><worldbody><body name="arm"><joint name="swing" axis="0 1 0"/>
  <geom type="capsule" fromto="0 0 0 0 0 -0.5" size="0.04"/><site name="tip" pos="0 0 -0.5"/></body></worldbody></mujoco>"#;
const STUDY: &str = r#"stages:
  arm:
    task:
      path: arm.xml
      observation: [sin(qpos.swing), sensor.speed, "site.'tip'[:]", act, previous(action), time]
      reward: "(site.tip[0] - previous(site.tip[0])) / dt - 0.1 * sum(action^2)"
      terminal: abs(qpos[0]) > 1
      frame_skip: 2
      time_limit: 30
  policy: {td3: {task: arm, steps: 40, random_steps: 30, hidden: [4], batch_size: 4, eval_episodes: 1}}
  data: {collect: {policy: policy, transitions: 70}}
  truth: {oracle: {policy: policy, dataset: data, horizon: 200, gamma: 0.5}}
"#;

fn project() -> Project {
    let project = Project::new(STUDY);
    project.write("arm.xml", MODEL);
    project.write("parts/arm.xml", ARM);
    project
}

#[test]
fn a_declared_hopper_repeats_gymnasiums_steps() {
    let declaration = Declaration {
        observation: vec!["qpos[1:]".into(), "clip(qvel, -10, 10)".into()],
        reward: "(qpos[0] - previous(qpos[0])) / dt + 1 - 1e-3 * sum(action^2)".into(),
        terminal: Some(
            "not (qpos[1] > 0.7 and abs(qpos[2]) < 0.2 and all(abs(qvel) < 100))".into(),
        ),
        frame_skip: 4,
        time_limit: 1000,
        reset_noise: 5e-3,
    };
    let mujoco =
        from_compiled(&compile_file(concat!(env!("OUT_DIR"), "/hopper.xml").as_ref()).unwrap())
            .unwrap();
    let mut simulator = Simulator::new(&declaration.model("mine", mujoco).unwrap());
    let recording =
        TensorFile::read(&repository().join("tests/fixtures/gymnasium/Hopper-v4.safetensors"))
            .unwrap();
    let column = |name| recording.values::<f64>(name).unwrap();
    for (row, state) in column("state").chunks(19).enumerate() {
        simulator.restore(&[&state[..18], &[0.0, state[18]]].concat());
        let outcome = simulator
            .step(&recording.values::<f32>("action").unwrap()[3 * row..][..3])
            .unwrap();
        assert!(
            (outcome.reward - column("reward")[row]).abs() < 1e-8
                && outcome.terminal == (column("terminal")[row] == 1.0)
        );
        assert!(
            simulator
                .observation()
                .iter()
                .zip(&column("next_obs")[11 * row..])
                .all(|(a, b)| (a - b).abs() < 1e-9)
        );
    }
}

#[test]
fn a_declared_task_has_exact_true_values_with_all_its_hidden_state() {
    let project = project();
    project.edit("abs(qpos[0]) > 1", "abs(qpos[0]) > 100");
    project.run("");
    let (values, mut rows) = (project.column("truth/values.parquet", "q_true"), Vec::new());
    transitions::read(&project.viewed("data/transitions.parquet"), |row| {
        rows.push(row);
        Ok(())
    })
    .unwrap();
    assert!(
        rows[29].truncated
            && rows[0].obs.len() == 8
            && rows.iter().all(|row| (-1.0..=2.0).contains(&row.action[0]))
    );
    for index in 0..29 {
        assert!(
            (values[index] - rows[index].reward - 0.5 * values[index + 1]).abs() < 1e-12,
            "row {index}"
        );
        assert!((rows[index].next_obs[7] - 0.02 * (index + 1) as f32).abs() < 1e-6);
        assert_eq!(rows[index + 1].next_obs[6], rows[index].action[0]);
    }
}

#[test]
fn editing_any_part_of_a_task_reruns_what_used_it() {
    let (project, all) = (project(), "arm:1 policy:1 data:1 truth:1");
    project.run("");
    project.write("arm.xml", format!("{MODEL}<!-- a comment -->"));
    assert_eq!(project.run(""), "arm:1");
    project.write("parts/arm.xml", edited(ARM, "0.04", "0.05"));
    assert_eq!(project.run(""), all);
    for (from, to) in [("sin(", "cos("), ("- 0.1 *", "- 0.2 *"), ("> 1", "> 2")] {
        project.edit(from, to);
        assert_eq!(project.run(""), all, "{to}");
    }
}

#[test]
fn a_faulty_task_is_refused_at_its_key() {
    let cases = [
        (
            "sensor.speed",
            "sensor.sped",
            "did you mean `speed`?",
            ":5:",
        ),
        ("sum(action^2)", "site.tip", "gives 3 values", ":6:"),
        ("qpos[0]", "qpos[1]", "outside 1 values", ":7:"),
    ];
    for (from, to, message, line) in cases {
        let project = project();
        project.edit(from, to);
        assert_contains(&project.expect(2, "check study.yaml"), &[message, line]);
    }
    for (model, message) in [
        (edited(MODEL, " ctrlrange=\"-1 2\"", ""), "no `ctrlrange`"),
        (
            edited(MODEL, "</sensor>", ""),
            "cannot use arm.xml as a model",
        ),
    ] {
        let project = project();
        project.write("arm.xml", model);
        assert_contains(&project.expect(2, "check study.yaml"), &[message]);
    }
}
