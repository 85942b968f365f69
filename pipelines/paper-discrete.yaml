# The paper's finding with discrete actions: on off-policy data, BRM has a lower Bellman error than FQE and a higher value error.
axes:
  noise: [0, 0.5]
  algorithm: [brm, fqe]
  seed: {range: 3}

stages:
  # As in the paper, the target is a deterministic expert, and the data comes from noisy versions of it.
  policy:
    load_policy: {path: policies/Acrobot-v1.safetensors, actions: mode}
  data:
    collect: {policy: policy, noise: $noise, transitions: 100_000}
  test:
    collect: {policy: policy, noise: $noise, transitions: 20_000, keep: 1000}
  truth:
    oracle: {policy: policy, dataset: test}

  q:
    train: {algorithm: $algorithm, policy: policy, dataset: data, seed: $seed, steps: 40_000, hidden: [64, 64], learning_rate: 0.001, tau: 0.01}
  scores:
    score: {estimator: q, policy: policy, dataset: test, oracle: truth, normalizer: {stage: truth, where: {noise: 0}}}

  report:
    report:
      title: Bellman error and value error with discrete actions
      labels: {brm: BRM, fqe: FQE, step: Updates, bellman_mse: Bellman error, value_mae_norm: Value error}
      figures:
        curves:
          title: Learning curves, on fresh data with the training noise
          from: scores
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
          from: scores
          value: [bellman_mse, value_mae_norm]
          rows: [noise, algorithm]
          over: seed
