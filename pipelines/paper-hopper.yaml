# A slice of paper.yaml with all its data and updates: the shipped Hopper policy, two datasets and three seeds.
include: paper.yaml

axes:
  task: [Hopper-v4]
  noise: [0, 0.3]
  algorithm: [brm, fqe]
  seed: {range: 3}

stages:
  policy:
    load_policy: {path: "policies/${task}.safetensors"}
  report:
    report:
      title: Hopper at the paper's size
      labels: $labels
      figures:
        curves:
          title: Learning curves, on fresh data with the training noise
          from: {stage: scores, where: {test_noise: $noise}}
          draw: lines
          x: step
          y: [bellman_mse, value_mae_norm]
          log: [bellman_mse, value_mae_norm]
          color: algorithm
          columns: noise
          over: seed
      tables:
        final:
          title: Final errors
          from: by_test_set
          value: [bellman_mse, value_mae_norm]
          rows: [noise, tested_on, algorithm]
          over: seed
