# Trains the policies in this folder.
axes:
  task: [HalfCheetah-v4, Hopper-v4, Walker2d-v4, Ant-v4, Humanoid-v4]

stages:
  policy:
    td3: {env: $task, steps: 1e6, seed: 0, keep: best, precision: mixed}
