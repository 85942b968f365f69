# The evidence behind docs/what-to-trust.md: nine policies a task, valued from three kinds of logs.
# HalfCheetah, Hopper, Reacher and the pendulum served for development. The other three were held out.
# policies/checkpoints.yaml trains the policies.
include: [parts/benchmark.yaml, tasks/noisy-pendulum.yaml]
targets: [report]

axes:
  robot: [HalfCheetah-v4, Hopper-v4, Reacher-v5, Walker2d-v4, Ant-v4, Humanoid-v4]
  true_episodes: [40, 2000]

# Short episodes are cheap, and their returns vary more.
exclude:
  - {task: [Reacher-v5, pendulum], true_episodes: 40}
  - {task: [HalfCheetah-v4, Hopper-v4, Walker2d-v4, Ant-v4, Humanoid-v4], true_episodes: 2000}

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
