# yaml-language-server: $schema=trustbell.schema.json
#
# Which value function can be trusted? This study trains several on logged data, and ranks them without true values.
#   trustbell run FILE      runs what is missing
#   trustbell status FILE   says what an edit would rerun, and why

# A stage runs once for each value of the axes that it names with $, and of those of its inputs.
axes:
  algorithm: [brm, fqe, stable_fqe]
  steps: [3000, 15_000]

stages:
  # The policy to evaluate. For your own:
  #   load_policy: {path: sac.zip, env: Hopper-v5, expect_return: 3000}
  policy:
    load_policy: {path: Hopper-v4.safetensors}

  # Logged transitions, here from a noisy version of the policy. For your own:
  #   load_dataset: {path: logs.parquet}
  logged:
    collect: {policy: policy, noise: 0.2, transitions: 50_000}

  # Whole episodes are held out, so that no candidate is judged on rows that it has seen.
  training:
    subset: {dataset: logged, episodes: [0, 0.8]}
  held_out:
    subset: {dataset: logged, episodes: [0.8, 1], keep: 2000}

  # Small and quick. The defaults are 256 × 256 units and a million steps.
  q:
    train:
      algorithm: $algorithm
      steps: $steps
      policy: policy
      dataset: training
      hidden: [64, 64]
      learning_rate: 1e-3
      tau: 0.03

  scores:
    score: {estimator: q, policy: policy, dataset: held_out}
  # Off-policy rows cannot rank value functions by themselves. A reference that was trained in learned models can.
  trusted:
    train: {algorithm: auto, effort: quick, policy: policy, dataset: training}
  trusted_scores:
    score: {estimator: trusted, policy: policy, dataset: held_out}
  ranking:
    select: {scores: scores, reference: trusted_scores, over: [algorithm, steps]}

  report:
    report:
      title: Which value function can be trusted?
      figures:
        curves:
          title: Bellman error and mean value during training
          from: {stage: scores, where: {steps: 15_000}}
          draw: lines
          x: step
          y: [bellman_mse, mean_q]
          log: bellman_mse
          color: algorithm
      tables:
        ranks:
          title: Each selector's ranks
          caption: Rank 1 is best. `reference_distance` is the selector to go by.
          from: ranking
          value: rank
          decimals: 0
          rows: [algorithm, steps]
          columns: selector
          only: {selector: [reference_distance, consensus, bellman_error]}
