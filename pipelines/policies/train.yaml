# Trains the policies in this folder.
axes:
  task: [Hopper-v4]

stages:
  policy:
    td3: {env: $task, steps: 1e6, seed: 0, keep: best, precision: mixed}
