# benchmark.yaml for policies that draw their actions, on classic control, from logs without probabilities.
include: parts/benchmark.yaml
targets: [report]

axes:
  task: [CartPole-v1, Acrobot-v1, Pendulum-v1]
  true_episodes: [4000]

vars:
  probabilities: false

stages:
  policy:
    load_policy: {path: "policies/${task}${checkpoint.file}.safetensors", actions: sample}
