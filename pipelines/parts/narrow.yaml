# Include this after one of the paper's manifests. It gives the size of paper-small.yaml with narrower networks,
# which train about four to eight times as fast. `--set width=256` restores the paper's networks.
axes:
  seed: {range: 3}

vars:
  title: Why should I trust you, Bellman? With narrow networks
  transitions: 200_000
  updates: 100_000
  width: 64

stages:
  policy:
    load_policy: {path: "../policies/${task}.safetensors"}
  q:
    train: {algorithm: $algorithm, policy: policy, dataset: data, steps: $updates, seed: $seed, hidden: [$width, $width]}
