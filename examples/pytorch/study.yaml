# A PyTorch script's estimator, scored beside ours. It needs: pip install torch pandas pyarrow safetensors
axes:
  seed: [0, 1]

stages:
  policy:
    load_policy: {path: ../../pipelines/policies/Hopper-v4.safetensors}
  data:
    collect: {policy: policy, noise: 0.2, transitions: 20_000}
  test:
    collect: {policy: policy, noise: 0.2, transitions: 5000, keep: 100}
  truth:
    oracle: {policy: policy, dataset: test}

  ours:
    train: {algorithm: fqe, policy: policy, dataset: data, seed: $seed, steps: 3000, hidden: [64, 64], learning_rate: 3e-3, tau: 0.1}
  mine:
    command:
      run: [python, fit.py, "{data}", "{out}", $seed]
      files: [fit.py]
      inputs: {data: data, policy: policy}
      outputs: {q.safetensors: estimator}

  both:
    concat: {method: {ours: ours, mine: mine}}
  scores:
    score: {estimator: both, policy: policy, dataset: test, oracle: truth}
