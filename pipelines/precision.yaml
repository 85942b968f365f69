# Does `precision: mixed` change the results? benches/precision.py reads the answer from this study's view.
axes:
  task: [HalfCheetah-v4, Humanoid-v4]
  noise: [0, 0.3]
  algorithm: [brm, fqe]
  precision: [f32, mixed]
  seed: {range: 10}

vars:
  # A folder with a policy for each task: `--set policies=FOLDER`.
  policies: policies

stages:
  policy:
    load_policy: {path: "${policies}/${task}.safetensors"}
  data:
    collect: {policy: policy, noise: $noise, transitions: 200_000}
  test:
    collect: {policy: policy, noise: $noise, transitions: 50_000, keep: 1000}
  truth:
    oracle: {policy: policy, dataset: test}
  q:
    train:
      algorithm: $algorithm
      policy: policy
      dataset: data
      seed: $seed
      precision: $precision
      steps: 80_000
      # One snapshot's error jumps about, so each run is judged by the median of its last twenty.
      snapshots: [61e3, 62e3, 63e3, 64e3, 65e3, 66e3, 67e3, 68e3, 69e3, 70e3,
                  71e3, 72e3, 73e3, 74e3, 75e3, 76e3, 77e3, 78e3, 79e3, 80e3]
  scores:
    score:
      estimator: q
      policy: policy
      dataset: test
      oracle: truth
      normalizer: {stage: truth, where: {noise: 0}}
