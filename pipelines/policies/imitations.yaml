# Trains the benchmark's checkpoints for Ant and Humanoid, which small TD3 networks learn too slowly. Each imitates
# the expert in this folder for some updates. It needs: pip install torch pandas pyarrow safetensors
axes:
  task: [{name: Ant-v4, bound: 1}, {name: Humanoid-v4, bound: 0.4}]
  # The updates behind the files 0 to 7 of each task's folder.
  checkpoint:
    - {name: Ant-0, updates: 100}
    - {name: Ant-1, updates: 200}
    - {name: Ant-2, updates: 350}
    - {name: Ant-3, updates: 260}
    - {name: Ant-4, updates: 300}
    - {name: Ant-5, updates: 800}
    - {name: Ant-6, updates: 400}
    - {name: Ant-7, updates: 3200}
    - {name: Humanoid-0, updates: 60}
    - {name: Humanoid-1, updates: 30}
    - {name: Humanoid-2, updates: 2000}
    - {name: Humanoid-3, updates: 1600}
    - {name: Humanoid-4, updates: 2500}
    - {name: Humanoid-5, updates: 6400}
    - {name: Humanoid-6, updates: 12800}
    - {name: Humanoid-7, updates: 3200}

exclude:
  - {task: Ant-v4, checkpoint: [Humanoid-0, Humanoid-1, Humanoid-2, Humanoid-3, Humanoid-4, Humanoid-5, Humanoid-6, Humanoid-7]}
  - {task: Humanoid-v4, checkpoint: [Ant-0, Ant-1, Ant-2, Ant-3, Ant-4, Ant-5, Ant-6, Ant-7]}

stages:
  expert:
    load_policy: {path: "${task}.safetensors"}
  data:
    collect: {policy: expert, noise: 0.1, transitions: 40_000}
  policy:
    command:
      run: [python, imitate.py, "{data}", "{out}", $checkpoint.updates, $task.bound]
      files: [imitate.py]
      inputs: {data: data, expert: expert}
      outputs: {policy.safetensors: policy}
