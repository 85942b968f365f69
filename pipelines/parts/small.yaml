# Include this after one of the paper's manifests, to fit it to a workstation: the shipped policies, three seeds,
# a fifth of the data and a tenth of the updates.
axes:
  seed: {range: 3}

vars:
  title: Why should I trust you, Bellman? At a smaller size
  transitions: 200_000
  updates: 100_000

stages:
  policy:
    load_policy: {path: "../policies/${task}.safetensors"}
