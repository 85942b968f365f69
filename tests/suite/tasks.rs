//! Tasks of the user's own.

use trustbell::algorithms::collect::log_episode;
use trustbell::algorithms::oracle::{Oracle, Start};
use trustbell::domain::{Discounting, Horizon, PerceptronPolicy, PolicyWeights, Squash};
use trustbell::formats::tensors::TensorFile;
use trustbell::nn::{Activation, Weights};
use trustbell::sim::{CompiledTask, Declaration, Simulator, compile_file, from_compiled};

use crate::support::{Project, assert_contains, edited, repository, stream};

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
        action_noise: None,
    };
    let mujoco = from_compiled(
        &compile_file(
            concat!(env!("OUT_DIR"), "/hopper.xml").as_ref(),
            "".as_ref(),
        )
        .unwrap(),
    )
    .unwrap();
    let mut simulator = declaration.compile("mine", mujoco).unwrap().simulator();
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
    let values = project.column("truth/values.parquet", "q_true");
    let rows = project.transitions("data");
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

const TETRAHEDRON: &str =
    "v 0 0 0\nv .2 0 0\nv 0 .2 0\nv 0 0 .2\nf 1 3 2\nf 1 2 4\nf 1 4 3\nf 2 3 4\n";
const MESHED: &str = r#"<mujoco><include file="parts/assets.xml"/>
  <asset><mesh name="far" file="../common/far.obj"/></asset>
  <worldbody><body><joint name="x"/><geom type="mesh" mesh="near"/><geom type="mesh" mesh="far"/></body></worldbody>
  <actuator><motor joint="x" ctrlrange="-1 1" gear=".01"/></actuator></mujoco>"#;

#[test]
fn a_model_with_meshes_gives_the_same_task_from_any_folder() {
    let project = Project::new("");
    project.write(
        "studies/study.yaml",
        "stages:
  task: {task: {path: robot/scene.xml, observation: qpos, reward: qvel, time_limit: 10}}
  policy: {td3: {task: task, steps: 20, random_steps: 15, hidden: [4], batch_size: 4, eval_episodes: 1}}",
    );
    project.write("studies/robot/scene.xml", MESHED);
    project.write(
        "studies/robot/parts/assets.xml",
        r#"<mujoco><asset><mesh name="near" file="near.obj"/></asset></mujoco>"#,
    );
    project.write("studies/robot/parts/near.obj", TETRAHEDRON);
    project.write("studies/common/far.obj", TETRAHEDRON);
    let ran = |folder: &str, manifest: &std::path::Path| {
        let mut command = project.command("run --json --cache");
        command.arg(project.path("cache")).arg(manifest);
        let output = command.current_dir(project.path(folder)).output().unwrap();
        assert!(
            output.status.success(),
            "{}",
            String::from_utf8_lossy(&output.stderr)
        );
        crate::support::counts(&serde_json::from_slice(&output.stdout).unwrap(), "ran")
    };
    assert_eq!(ran("", "studies/study.yaml".as_ref()), "task:1 policy:1");
    assert_eq!(ran("studies", "study.yaml".as_ref()), "");
    assert_eq!(ran("studies/robot", "../study.yaml".as_ref()), "");
    assert_eq!(ran("cache", &project.path("studies/study.yaml")), "");

    // As MuJoCo itself names them when it runs in the manifest's folder.
    let task = TensorFile::read(&project.viewed("task/task.safetensors")).unwrap();
    let mujoco = from_compiled(&task.values("task.model").unwrap()).unwrap();
    let paths: Vec<u8> = mujoco.paths().iter().map(|&letter| letter as u8).collect();
    assert_eq!(paths, b"robot/parts/near.obj\0common/far.obj\0");
    assert_eq!(mujoco.mesh_pathadr(), [0, 21]);

    project.write("studies/common/far.obj", TETRAHEDRON.replace(".2", ".3"));
    assert_eq!(ran("", "studies/study.yaml".as_ref()), "task:1 policy:1");
}

/// A mass of 1 kg on a rail, so that its speed changes in a step of 1 s by just the force that acted.
fn pushed_mass(action_noise: f64) -> CompiledTask {
    pushed_mass_earning("action", action_noise)
}

fn pushed_mass_earning(reward: &str, action_noise: f64) -> CompiledTask {
    let project = Project::new("");
    project.write(
        "mass.xml",
        r#"<mujoco><option timestep="1" gravity="0 0 0"/>
  <worldbody><body><joint name="x" type="slide"/><geom size="0.1" mass="1"/></body></worldbody>
  <actuator><motor joint="x" ctrlrange="-1 3"/></actuator></mujoco>"#,
    );
    let declaration = Declaration {
        observation: vec!["qvel - previous(qvel)".into(), "action".into()],
        reward: reward.into(),
        terminal: None,
        frame_skip: 1,
        time_limit: 10,
        reset_noise: 0.0,
        action_noise: Some(action_noise),
    };
    let compiled = compile_file(&project.path("mass.xml"), "".as_ref()).unwrap();
    declaration
        .compile("mass", from_compiled(&compiled).unwrap())
        .unwrap()
}

/// The forces that act when this action is chosen again and again.
fn forces(simulator: &mut dyn Simulator, action: f32, steps: usize) -> Vec<f64> {
    let mut forces = Vec::new();
    for _ in 0..steps {
        let outcome = simulator.step(&[action]).unwrap();
        assert_eq!(
            [outcome.reward, simulator.observation()[1]],
            [f64::from(action); 2]
        );
        forces.push(simulator.observation()[0]);
    }
    forces
}

#[test]
fn action_noise_is_gaussian_independent_clipped_and_unseen() {
    let mut simulator = pushed_mass(0.1).simulator();
    simulator.reset(&mut stream(0));
    // The bound is half the range, 2, so the deviation is 0.2.
    let forces_inside = forces(&mut *simulator, 0.5, 10_000);
    let noise: Vec<_> = forces_inside
        .iter()
        .map(|force| (force - 0.5) / 0.2)
        .collect();
    let moment = |power| noise.iter().map(|value| value.powi(power)).sum::<f64>() / 1e4;
    let lagged = noise.windows(2).map(|pair| pair[0] * pair[1]).sum::<f64>() / 1e4;
    assert!(
        moment(1).abs() < 0.04 && (moment(2) - 1.0).abs() < 0.06 && (moment(4) - 3.0).abs() < 0.4
    );
    assert!(lagged.abs() < 0.04);

    simulator.reset(&mut stream(1));
    let at_bound = forces(&mut *simulator, 3.0, 1000);
    let clipped = at_bound.iter().filter(|&&force| force > 3.0 - 1e-9).count();
    assert!(at_bound.iter().all(|&force| force < 3.0 + 1e-9) && (440..560).contains(&clipped));
}

#[test]
fn action_noise_follows_from_the_episodes_stream_and_is_part_of_the_state() {
    let model = pushed_mass(0.3);
    let mut simulator = model.simulator();
    simulator.reset(&mut stream(0));
    let first = forces(&mut *simulator, 1.0, 5);
    let saved = simulator.save();
    let later = forces(&mut *simulator, 1.0, 5);
    assert_eq!(
        saved.len(),
        model
            .state_fields()
            .iter()
            .map(|(_, width)| width)
            .sum::<usize>()
    );

    let mut other = model.simulator();
    other.restore(&saved);
    assert_eq!(forces(&mut *other, 1.0, 5), later);
    other.reset(&mut stream(0));
    assert_eq!(forces(&mut *other, 1.0, 5), first);
    other.reset(&mut stream(1));
    assert_ne!(forces(&mut *other, 1.0, 5), first);
}

#[test]
fn action_noise_changes_the_task_unless_it_is_zero() {
    let project = project();
    project.run("");
    project.edit("frame_skip: 2", "frame_skip: 2\n      action_noise: 0");
    assert_eq!(project.run(""), "");
    project.edit("action_noise: 0", "action_noise: 0.5");
    project.run("");
    let again = self::project();
    again.write("study.yaml", project.read("study.yaml"));
    again.run("");
    assert_eq!(project.transitions("data"), again.transitions("data"));
}

/// The pushed mass earns the force that reaches it, so its true values are known.
#[test]
fn true_values_average_over_fresh_action_noise() {
    let task = pushed_mass_earning("qfrc_actuator[0]", 0.1);
    let mut weights = Weights::random(task.widths.0, &[], 1, &mut stream(0));
    weights.layers[0].weight.fill(0.0);
    weights.layers[0].bias.fill(0.5);
    let constant = PolicyWeights {
        weights,
        activation: Activation::Relu,
        output: Squash::Clip,
        output_clip: None,
        normalization: None,
    };
    let policy = PerceptronPolicy::new(&constant, &task.space.bounds);
    let mut rows = Vec::new();
    log_episode(&task, &policy, 0, 3, stream(0), &mut rows).unwrap();
    let starts: Vec<_> = rows.into_iter().map(Start::from).collect();
    let oracle = Oracle {
        model: &task,
        policy: &policy,
        discounting: Discounting {
            gamma: 1.0,
            horizon: Horizon::Steps(4),
        },
        noise: 0.0,
        samples: false,
        rollouts: 400,
        seed: 0,
    };
    let truth = oracle.values(&starts, true, &|_, _| Ok(())).unwrap();
    // Each of four forces has a deviation of 0.2.
    let expected_error = 0.2 * 4f64.sqrt() / 400f64.sqrt();
    for (value, error) in truth.values.iter().zip(truth.standard_errors) {
        assert!((value - 2.0).abs() < 4.0 * expected_error, "{value}");
        assert!((error.unwrap() / expected_error - 1.0).abs() < 0.15);
    }
}
