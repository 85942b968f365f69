# A cheap task with random dynamics: swing a pendulum up, and hold it there against noise in its motor.
# Include this file, and give `task: noisy_pendulum` to `td3`, `load_policy` or `load_dataset`.
stages:
  noisy_pendulum:
    task:
      path: pendulum.xml
      frame_skip: 2
      time_limit: 200
      reset_noise: 1
      action_noise: 1
      observation: [cos(qpos), sin(qpos), qvel / 4]
      # From 0 when it hangs to 1 when it stands.
      reward: ((1 - cos(qpos)) / 2)^2 - 0.01 * action^2
