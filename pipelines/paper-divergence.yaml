# Does FQE diverge on HalfCheetah at noise 0.1 and 0.2, as in the paper's Figures 3 and 6? All its data and updates, and three seeds.
# To try another target, put its HalfCheetah-v4.safetensors in a folder, and add --set policies=FOLDER.
include: paper.yaml
targets: [report]

axes:
  task: [HalfCheetah-v4]
  noise: [0.1, 0.2]
  test_noise: [0, 0.1, 0.2]
  algorithm: [fqe]
  seed: {range: 3}

vars:
  policies: policies

stages:
  policy:
    load_policy: {path: "${policies}/${task}.safetensors"}
  report:
    report:
      title: FQE on HalfCheetah at the paper's size
      labels: $labels
      figures:
        curves:
          title: Learning curves, on fresh data with the training noise
          from: {stage: scores, where: {test_noise: $noise}}
          draw: lines
          x: step
          y: [bellman_mse, value_mae_norm]
          log: [bellman_mse, value_mae_norm]
          color: seed
          columns: noise
      tables:
        final:
          title: Final errors
          from: {stage: scores, where: {test_noise: $noise}}
          value: [bellman_mse, value_mae_norm]
          rows: [noise, seed]
