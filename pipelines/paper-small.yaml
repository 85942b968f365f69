# paper.yaml for a workstation: the shipped policies, three seeds, a fifth of the data and a tenth of the updates.
include: paper.yaml
targets: [report]

axes:
  seed: {range: 3}

vars:
  title: Why should I trust you, Bellman? At a smaller size
  transitions: 200_000
  updates: 100_000

stages:
  policy:
    load_policy: {path: "policies/${task}.safetensors"}
