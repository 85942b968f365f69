# benchmark.yaml for policies that draw their actions, on classic control, from logs without probabilities.
include: parts/benchmark.yaml
targets: [report]

axes:
  task:
    - {name: CartPole-v1, time_limit: 500}
    - {name: Acrobot-v1, time_limit: 500}
    - {name: Pendulum-v1, time_limit: 200}
  true_episodes: [4000]

vars:
  probabilities: false

stages:
  policy:
    load_policy: {path: "policies/${task.name}${checkpoint.file}.safetensors", actions: sample}
  # Logs whose episodes all end early do not show the time limit.
  evidence:
    evidence: {policy: policy, dataset: data, dynamics: models, effort: $effort, horizon: $task.time_limit}
