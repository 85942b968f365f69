# The evidence behind docs/what-to-trust.md: nine policies a task, valued from three kinds of logs.
# HalfCheetah, Hopper, Reacher and the pendulum served for development. The other three were held out.
include: tasks/noisy-pendulum.yaml

axes:
  robot: [HalfCheetah-v4, Hopper-v4, Reacher-v5, Walker2d-v4, Ant-v4, Humanoid-v4]
  # From poor to expert. policies/checkpoints.yaml trains them.
  checkpoint:
    - {name: p0, file: /0}
    - {name: p1, file: /1}
    - {name: p2, file: /2}
    - {name: p3, file: /3}
    - {name: p4, file: /4}
    - {name: p5, file: /5}
    - {name: p6, file: /6}
    - {name: p7, file: /7}
    - {name: expert, file: ""}
  true_episodes: [40, 2000]

# Short episodes are cheap, and their returns vary more.
exclude:
  - {task: [Reacher-v5, pendulum], true_episodes: 40}
  - {task: [HalfCheetah-v4, Hopper-v4, Walker2d-v4, Ant-v4, Humanoid-v4], true_episodes: 2000}

vars:
  effort: standard
  # Another seed gives fresh logs.
  seed: 0

stages:
  robot_policy:
    load_policy: {path: "policies/${robot}${checkpoint.file}.safetensors"}
  pendulum_policy:
    load_policy: {path: "policies/pendulum${checkpoint.file}.safetensors", task: noisy_pendulum}
  policy:
    concat:
      task:
        HalfCheetah-v4: {stage: robot_policy, where: {robot: HalfCheetah-v4}}
        Hopper-v4: {stage: robot_policy, where: {robot: Hopper-v4}}
        Reacher-v5: {stage: robot_policy, where: {robot: Reacher-v5}}
        pendulum: pendulum_policy
        Walker2d-v4: {stage: robot_policy, where: {robot: Walker2d-v4}}
        Ant-v4: {stage: robot_policy, where: {robot: Ant-v4}}
        Humanoid-v4: {stage: robot_policy, where: {robot: Humanoid-v4}}

  medium:
    collect: {policy: {stage: policy, where: {checkpoint: p4}}, noise: 0.1, transitions: 200_000, seed: $seed}
  parts:
    collect: {policy: {stage: policy, where: {checkpoint: [p1, p3, p5, p7]}}, noise: 0.1, transitions: 50_000, seed: $seed}
  mixed:
    merge: {datasets: parts, over: checkpoint}
  expert:
    collect: {policy: {stage: policy, where: {checkpoint: expert}}, noise: 0.03, transitions: 200_000, seed: $seed}
  data:
    concat: {logs: {medium: medium, mixed: mixed, expert: expert}}

  models:
    dynamics: {dataset: data, effort: $effort}
  evidence:
    evidence: {policy: policy, dataset: data, dynamics: models, effort: $effort}
  truth:
    returns: {policy: policy, episodes: $true_episodes}
  verdict:
    verdict: {evidence: evidence, dataset: data, returns: truth, over: checkpoint}

  report:
    report:
      title: The benchmark
      figures:
        values:
          title: Estimates against true values
          from: verdict
          draw: points
          x: true_value
          y: value
          color: support
          rows: task
          columns: logs
          over: [checkpoint, true_episodes]
      tables:
        grades:
          from: verdict
          file: verdict_grades
          value: [spearman, pearson, error, regret, supported, missed, decided, wrong]
          rows: [task, logs]
          over: true_episodes
          shade: false
