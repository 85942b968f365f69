# The paper's finding in a minute: trained on off-policy data (noise 0.3), BRM has a far lower
# Bellman error than FQE and a far higher value error.
axes:
  noise: [0, 0.3]
  algorithm: [brm, fqe]
  seed: {range: 3}

stages:
  policy:
    load_policy: {path: policies/Hopper-v4.safetensors}

  data:
    collect: {policy: policy, noise: $noise, transitions: 100_000}
  test:
    collect: {policy: policy, noise: $noise, transitions: 50_000, keep: 200}
  truth:
    oracle: {policy: policy, dataset: test}

  # Smaller and faster than the paper's networks, which are the defaults.
  q:
    train:
      algorithm: $algorithm
      policy: policy
      dataset: data
      seed: $seed
      hidden: [64, 64]
      steps: 30_000
      tau: 0.02
      learning_rate: 1e-3

  scores:
    score:
      estimator: q
      policy: policy
      dataset: test
      oracle: truth
      normalizer: {stage: truth, where: {noise: 0}}

  # Does a lower Bellman error mean a better value function?
  correlation:
    correlate: {scores: scores, over: [algorithm, seed], x: bellman_mse, y: value_mae_norm}

  report:
    report:
      title: Bellman error picks the wrong value function
      labels: {brm: BRM, fqe: FQE, step: Updates, bellman_mse: Bellman error, value_mae_norm: Value error}
      figures:
        curves:
          title: Learning curves on Hopper
          caption: Noise 0 is on-policy data. Value error is a share of the mean on-policy value.
          from: scores
          draw: lines
          x: step
          y: [bellman_mse, value_mae_norm]
          log: bellman_mse
          share_y: true
          color: algorithm
          columns: noise
          over: seed
        functions:
          title: The final functions
          from: scores
          draw: points
          x: bellman_mse
          y: value_mae_norm
          log: bellman_mse
          color: algorithm
          columns: noise
          over: seed
      tables:
        correlation:
          title: Pearson's r of the two errors
          from: correlation
          value: pearson
          rows: noise
