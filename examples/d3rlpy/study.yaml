# d3rlpy's FQE, scored beside ours by its predictions alone. It needs: pip install d3rlpy pandas pyarrow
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
    train: {algorithm: fqe, policy: policy, dataset: data, steps: 3000, hidden: [64, 64], learning_rate: 3e-3, tau: 0.1}

  # Two commands, so that training never sees the test rows, and a new test set does not train again.
  fit:
    command:
      run: [python, fqe.py, fit, "{data}", "{out}"]
      files: [fqe.py]
      inputs: {data: data, policy: policy}
      outputs: {weights.pt: file}
  predict:
    command:
      run: [python, fqe.py, predict, "{test}", "{out}", "{weights}"]
      files: [fqe.py]
      inputs: {test: test, policy: policy, weights: fit}
      outputs: {q.parquet: predictions}

  both:
    concat: {method: {ours: ours, d3rlpy: predict}}
  scores:
    score: {estimator: both, policy: policy, dataset: test, oracle: truth}
