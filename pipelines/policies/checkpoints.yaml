# Trains the benchmark's checkpoints, which are the files 0 to 7 in each task's folder here. A task's are moments of
# one run, chosen so that their values are evenly spaced. Those of Ant and Humanoid come from imitations.yaml.
include: ../tasks/noisy-pendulum.yaml

axes:
  checkpoint:
    - {name: HalfCheetah-0, env: HalfCheetah-v4, steps: 10000}
    - {name: HalfCheetah-1, env: HalfCheetah-v4, steps: 30000}
    - {name: HalfCheetah-2, env: HalfCheetah-v4, steps: 40000}
    - {name: HalfCheetah-3, env: HalfCheetah-v4, steps: 85000}
    - {name: HalfCheetah-4, env: HalfCheetah-v4, steps: 100000}
    - {name: HalfCheetah-5, env: HalfCheetah-v4, steps: 95000}
    - {name: HalfCheetah-6, env: HalfCheetah-v4, steps: 170000}
    - {name: HalfCheetah-7, env: HalfCheetah-v4, steps: 285000}
    - {name: Hopper-0, env: Hopper-v4, steps: 20000}
    - {name: Hopper-1, env: Hopper-v4, steps: 40000}
    - {name: Hopper-2, env: Hopper-v4, steps: 140000}
    - {name: Hopper-3, env: Hopper-v4, steps: 120000}
    - {name: Hopper-4, env: Hopper-v4, steps: 180000}
    - {name: Hopper-5, env: Hopper-v4, steps: 250000}
    - {name: Hopper-6, env: Hopper-v4, steps: 210000}
    - {name: Hopper-7, env: Hopper-v4, steps: 300000}
    - {name: Reacher-0, env: Reacher-v5, steps: 8000}
    - {name: Reacher-1, env: Reacher-v5, steps: 10000}
    - {name: Reacher-2, env: Reacher-v5, steps: 12000}
    - {name: Reacher-3, env: Reacher-v5, steps: 6000}
    - {name: Reacher-4, env: Reacher-v5, steps: 14000}
    - {name: Reacher-5, env: Reacher-v5, steps: 16000}
    - {name: Reacher-6, env: Reacher-v5, steps: 22000}
    - {name: Reacher-7, env: Reacher-v5, steps: 28000}
    - {name: Reacher-expert, env: Reacher-v5, steps: 80000}
    - {name: Walker2d-0, env: Walker2d-v4, steps: 20000}
    - {name: Walker2d-1, env: Walker2d-v4, steps: 10000}
    - {name: Walker2d-2, env: Walker2d-v4, steps: 60000}
    - {name: Walker2d-3, env: Walker2d-v4, steps: 170000}
    - {name: Walker2d-4, env: Walker2d-v4, steps: 90000}
    - {name: Walker2d-5, env: Walker2d-v4, steps: 320000}
    - {name: Walker2d-6, env: Walker2d-v4, steps: 400000}
    - {name: Walker2d-7, env: Walker2d-v4, steps: 420000}
  # The last is the expert.
  pendulum_steps: [2500, 3000, 4000, 5000, 7000, 9000, 12000, 15000, 30000]

stages:
  policy:
    td3:
      env: $checkpoint.env
      steps: $checkpoint.steps
      hidden: [64, 64]
      batch_size: 128
      learning_rate: 1e-3
      random_steps: 5000
      eval_episodes: 1
  pendulum_policy:
    td3:
      task: noisy_pendulum
      steps: $pendulum_steps
      hidden: [32, 32]
      batch_size: 64
      learning_rate: 2e-3
      random_steps: 2000
      eval_episodes: 1
