# Trains the policies in this folder. `trustbell export train.yaml policy --where task=NAME -o NAME.safetensors` takes one out.
axes:
  task:
    - {name: HalfCheetah-v4, seed: 0, precision: mixed}
    - {name: Hopper-v4, seed: 0, precision: mixed}
    - {name: Walker2d-v4, seed: 0, precision: mixed}
    - {name: Ant-v4, seed: 1, precision: f32}
    - {name: Humanoid-v4, seed: 0, precision: mixed}

stages:
  policy:
    td3: {env: $task, steps: 1e6, seed: $task.seed, precision: $task.precision, keep: best}
