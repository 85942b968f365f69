//! What `load_policy` makes of files that need no other library to write. Those that do are in `tests/python`.

use std::io::{Cursor, Write};

use trustbell::domain::{Normalization, PolicyWeights, Squash};
use trustbell::formats::tensors::TensorFile;
use trustbell::nn::{Activation, Weights};

use crate::support::{Project, assert_contains, stream};

fn zip_of(members: &[&str]) -> Vec<u8> {
    let mut archive = zip::ZipWriter::new(Cursor::new(Vec::new()));
    for &name in members {
        archive
            .start_file(name, zip::write::SimpleFileOptions::default())
            .unwrap();
        archive.write_all(b"{}").unwrap();
    }
    archive.finish().unwrap().into_inner()
}

#[test]
fn a_file_that_is_no_policy_is_called_what_it_is() {
    let mut tar = vec![0; 1024];
    tar[..9].copy_from_slice(b"model.zip");
    tar[257..262].copy_from_slice(b"ustar");
    let mut foreign_tensors = TensorFile::default();
    foreign_tensors.put_list("encoder.weight", &[1f32]);
    let cases: [(&[u8], &str); 21] = [
        (b"", "it is empty"),
        (b"\x08\x0a\x12\x07tf2onnx\x1a\x00", "not a whole ONNX model"),
        (b"\x08\x09\x3a\x00", "not a whole ONNX model"),
        (
            b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n",
            "`git lfs pull`",
        ),
        (b"\n\n<!DOCTYPE html>\n<html lang=\"en\">", "an HTML page"),
        (b"<?xml version=\"1.0\"?>\n<mujoco/>", "an MJCF model"),
        (
            b"{\"weights\": [[0.5]]}",
            "a table without a column `action`",
        ),
        (b"[s],obs,reward\n0,1,2\n", "logs go to `load_dataset`"),
        (b"PAR1\x15\x04\x15\x00", "cannot be read as a table"),
        (b"\x93NUMPY\x01\x00v\x00{'descr'", "one NumPy array"),
        (b"\x1f\x8b\x08\x00", "not a whole gzip file"),
        (b"\x1c\x00\x00\x00TFL3", "TensorFlow Lite"),
        (b"\x07\x00\x9c\x41", "binary data of an unknown format"),
        (&tar, "a tar archive"),
        (
            &foreign_tensors.to_bytes(),
            "its tensors (`encoder.weight`)",
        ),
        (
            &zip_of(&["data", "parameter_list", "parameters"]),
            "Stable Baselines 2",
        ),
        (
            &zip_of(&["config.json", "model.weights.h5"]),
            "a Keras model",
        ),
        (
            &zip_of(&["best/data", "best/policy.pth"]),
            "zip the files without the folder",
        ),
        (&zip_of(&["obs.npy", "action.npy"]), "not a NumPy array"),
        (&zip_of(&["m/data.pkl", "m/constants.pkl"]), "TorchScript"),
        (&zip_of(&["README.md"]), "unpack it first"),
    ];
    let project = Project::new("stages: {policy: {load_policy: {path: file, env: Hopper-v4}}}");
    for (content, name) in cases {
        project.write("file", content);
        assert_contains(
            &project.expect(2, "check study.yaml"),
            &["cannot use file", name],
        );
    }
}

/// 27 positions and velocities, then 6 forces on the world and 78 on the ant.
fn former_ant(normalization: Option<Normalization>) -> PolicyWeights {
    PolicyWeights {
        weights: Weights::random(111, &[64], 8, &mut stream(3)),
        activation: Activation::Tanh,
        output: Squash::Tanh,
        output_clip: None,
        normalization,
    }
}

fn statistics(mean_force: f64) -> Option<Normalization> {
    let mut mean: Vec<_> = (0..27).map(|input| 0.01 * f64::from(input)).collect();
    mean.resize(33, 0.0);
    mean.resize(111, mean_force);
    let std = (0..111)
        .map(|input| 0.5 + 0.01 * f64::from(input))
        .collect();
    Some(Normalization {
        mean,
        std,
        clip: None,
    })
}

/// The action of a policy with one hidden layer and statistics, computed without the project's networks.
fn action_by_hand(policy: &PolicyWeights, obs: &[f32]) -> Vec<f64> {
    let mut values: Vec<f64> = obs.iter().map(|&value| value.into()).collect();
    if let Some(Normalization { mean, std, .. }) = &policy.normalization {
        for (index, value) in values.iter_mut().enumerate() {
            *value = (*value - mean[index]) / std[index];
        }
    }
    for layer in &policy.weights.layers {
        let mut outputs = Vec::new();
        for (row, &bias) in layer.weight.chunks(values.len()).zip(&layer.bias) {
            let sum: f64 = row
                .iter()
                .zip(&values)
                .map(|(&weight, value)| f64::from(weight) * value)
                .sum();
            outputs.push((sum + f64::from(bias)).tanh());
        }
        values = outputs;
    }
    values
}

fn ant_project(policy: &PolicyWeights, env: &str) -> Project {
    let project = Project::new(&format!(
        "stages:
  policy: {{load_policy: {{path: ant.safetensors, env: {env}}}}}
  data: {{collect: {{policy: policy, transitions: 30}}}}"
    ));
    project.write(
        "ant.safetensors",
        TensorFile::from_policy("Ant-v3", policy).to_bytes(),
    );
    project
}

#[test]
fn a_policy_for_111_ant_observations_runs_where_it_sees_what_it_saw_in_training() {
    let mut trained_on_forces = former_ant(None);
    for row in trained_on_forces.weights.layers[0].weight.chunks_mut(111) {
        for weight in &mut row[33..] {
            *weight *= 1.5;
        }
    }
    let cases = [
        (former_ant(statistics(0.0)), "Ant-v4", "Ant-v5"),
        (former_ant(None), "Ant-v4", "Ant-v5"),
        (former_ant(statistics(0.02)), "Ant-v5", "Ant-v4"),
        (trained_on_forces, "Ant-v5", "Ant-v4"),
    ];
    for (policy, right, wrong) in cases {
        let refusal = ant_project(&policy, wrong).expect(2, "check study.yaml");
        assert_contains(
            &refusal,
            &["contact forces", &format!("use `env: {right}`")],
        );

        let project = ant_project(&policy, right);
        assert_contains(
            &project.expect(0, "run study.yaml"),
            &["of its 111 inputs are forces"],
        );
        let rows = project.transitions("data");
        assert_eq!(rows.len(), 30);
        for row in rows {
            let mut former_obs = [&row.obs[..27], &[0.0; 6], &row.obs[27..]].concat();
            former_obs.resize(111, 0.0);
            for (&ours, expected) in row.action.iter().zip(action_by_hand(&policy, &former_obs)) {
                assert!(
                    (f64::from(ours) - expected).abs() < 1e-5,
                    "{right}: {ours} is not {expected}"
                );
            }
        }
    }
}
