# `low_rewards` is the kind that src/main.rs adds.
axes:
  noise: [0, 0.5]

stages:
  policy:
    load_policy: {path: ../../pipelines/policies/Hopper-v4.safetensors}
  data:
    collect: {policy: policy, noise: $noise, transitions: 2000}
  rewards:
    low_rewards: {dataset: data, below: 2}
