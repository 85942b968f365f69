# "Why Should I Trust You, Bellman?" at its full size: Figures 2, 3, 5 to 8 and 10, and Tables 1 to 4 and 6.
# Networks, optimiser and discount are the stages' defaults. paper-small.yaml is the same study for a workstation.
axes:
  task: [HalfCheetah-v4, Hopper-v4, Walker2d-v4, Ant-v4, Humanoid-v4]
  noise: [0, 0.1, 0.2, 0.3, 0.4, 0.5]
  test_noise: [0, 0.1, 0.2, 0.3, 0.4, 0.5]
  # Pearson's r is not robust, so the 30% of FQE's functions with the highest Bellman error are left out of it.
  algorithm: [{name: brm, trim: 0}, {name: fqe, trim: 0.3}, {name: mc, trim: 0}]
  seed: {range: 10}
  errors:
    - {name: main, bellman: bellman_mse, value: value_mae_norm}
    - {name: absolute, bellman: bellman_mae, value: value_mae_norm}
    - {name: squared, bellman: bellman_mse, value: value_mse}

# Monte Carlo returns estimate the target's value only on its own data.
exclude:
  - {algorithm: mc, noise: [0.1, 0.2, 0.3, 0.4, 0.5]}

vars:
  title: Why should I trust you, Bellman?
  transitions: 1e6
  updates: 1e6
  labels:
    brm: BRM
    fqe: FQE
    mc: MC
    step: Updates
    noise: Noise
    algorithm: Algorithm
    trained_on: Training data
    test_noise: Test data
    test_noise=0: on-policy
    test_noise=0.1: noise 0.1
    x: Metric
    bellman_mse: Bellman error
    bellman_mae: Absolute Bellman error
    fqe_loss: FQE's loss
    fixed_target_mse: Loss against a fixed target
    value_mae_norm: Value error
    value_mse: Squared value error
    q_true: K
    target: Fixed target

stages:
  # The target is an expert, and the data comes from noisy versions of it.
  policy:
    td3: {env: $task, steps: 3e6}
  data:
    collect: {policy: policy, noise: $noise, transitions: $transitions}
  test:
    collect: {policy: policy, noise: $test_noise, transitions: 50_000, keep: 1000}
  truth:
    oracle: {policy: policy, dataset: test}

  # Every function is scored on every test set.
  q:
    train: {algorithm: $algorithm, policy: policy, dataset: data, steps: $updates, seed: $seed}
  scores:
    score: &score
      estimator: q
      policy: policy
      dataset: test
      oracle: truth
      normalizer: {stage: truth, where: {test_noise: 0}}
  by_test_set:
    concat:
      tested_on:
        own noise: {stage: scores, where: {test_noise: $noise}}
        on-policy: {stage: scores, where: {test_noise: 0}}

  # Tables 1, 3 and 4: does Bellman error track value error, within one algorithm?
  all_datasets:
    correlate: &correlate
      scores: {stage: scores, where: {algorithm: [brm, fqe], test_noise: [0, 0.1]}}
      over: [noise, seed]
      x: $errors.bellman
      y: $errors.value
      trim: {highest: $errors.bellman, fraction: $algorithm.trim}
  one_dataset:
    correlate:
      <<: *correlate
      scores: {stage: scores, where: {algorithm: [brm, fqe], noise: 0.1, test_noise: [0.1]}}
      over: seed
  correlations:
    concat: {trained_on: {all: all_datasets, noise 0.1: one_dataset}}

  # Table 2: FQE's functions against one fixed target. The paper's claim is about an accurate target, so it comes
  # from a run outside the pool on nearly on-policy data. Noise 0 would leak on-policy data into the off-policy rows.
  fixed_target:
    train: &fixed {algorithm: fqe, policy: policy, dataset: {stage: data, where: {noise: 0.1}}, steps: $updates, seed: 1000}
  fqe_scores:
    score: &fqe_score
      <<: *score
      estimator: {stage: q, where: {algorithm: fqe}}
      dataset: {stage: test, where: {test_noise: [0, 0.1]}}
      fixed_target: fixed_target
  fqe_correlations:
    correlate: &fqe_correlate
      scores: fqe_scores
      over: [noise, seed]
      x: [bellman_mse, fqe_loss, fixed_target_mse]
      y: value_mae_norm
      trim: {highest: bellman_mse, fraction: 0.3}

  # The same with targets from noisier data: FQE's, and the best that trustbell can train there.
  noisy_target:
    train: {<<: *fixed, dataset: &noisy {stage: data, where: {noise: 0.3}}}
  auto_target:
    train: {algorithm: auto, policy: policy, dataset: *noisy, seed: 1000}
  noisy_target_scores:
    score: {<<: *fqe_score, fixed_target: noisy_target}
  auto_target_scores:
    score: {<<: *fqe_score, fixed_target: auto_target}
  scores_by_target:
    concat:
      target:
        FQE at noise 0.1: fqe_scores
        FQE at noise 0.3: noisy_target_scores
        auto at noise 0.3: auto_target_scores
  target_correlations:
    correlate: {<<: *fqe_correlate, scores: scores_by_target, x: fixed_target_mse}

  # Figure 10: the same errors on rows of the training set.
  seen:
    subset: {dataset: {stage: data, where: {noise: 0}}, keep: 1000}
  seen_truth:
    oracle: {policy: policy, dataset: seen}
  seen_scores:
    score: {<<: *score, estimator: {stage: q, where: {noise: 0}}, dataset: seen, oracle: seen_truth}
  seen_and_unseen:
    concat:
      rows_from:
        training set: seen_scores
        test set: {stage: scores, where: {noise: 0, test_noise: 0}}

  report:
    report:
      title: $title
      text: Bellman error is the mean squared one. Value error is the mean absolute one, over the task's K in Table 6.
      labels: $labels
      figures:
        figure2: &curves
          title: "Figure 2. Trained and tested on-policy"
          from: {stage: scores, where: {noise: 0, test_noise: 0}}
          draw: lines
          x: step
          y: [bellman_mse, value_mae_norm]
          log: [bellman_mse, value_mae_norm]
          color: algorithm
          columns: task
          over: seed
        figure3:
          title: "Figure 3. Final errors, by the noise of the data"
          caption: Each function is tested on fresh data with the noise that it was trained on.
          from: {stage: scores, where: {algorithm: [brm, fqe], test_noise: $noise}}
          draw: bars
          x: noise
          y: [bellman_mse, value_mae_norm]
          log: bellman_mse
          clip: &clip {bellman_mse: 10_000, value_mae_norm: 2}
          color: algorithm
          columns: task
          over: seed
        figure5: &by_noise
          <<: *curves
          title: "Figure 5. BRM's learning curves"
          caption: Own noise means fresh data with the noise that the function was trained on.
          from: {stage: by_test_set, where: {algorithm: brm}}
          color: noise
          rows: [tested_on, metric]
          log: bellman_mse
        figure6:
          <<: *by_noise
          title: "Figure 6. FQE's learning curves"
          from: {stage: by_test_set, where: {algorithm: fqe}}
          clip: *clip
        figure7:
          <<: *curves
          title: "Figure 7. Both errors absolute"
          y: [bellman_mae, value_mae_norm]
          log: [bellman_mae, value_mae_norm]
        figure8:
          <<: *curves
          title: "Figure 8. Both errors squared"
          y: [bellman_mse, value_mse]
          log: [bellman_mse, value_mse]
        figure10:
          <<: *curves
          title: "Figure 10. On the training set and on the test set"
          from: seen_and_unseen
          rows: [rows_from, metric]
        functions:
          title: "The functions behind Table 1"
          from: {stage: scores, where: {algorithm: [brm, fqe], test_noise: [0, 0.1]}}
          draw: points
          x: bellman_mse
          y: value_mae_norm
          log: [bellman_mse, value_mae_norm]
          color: noise
          rows: [test_noise, algorithm]
          columns: task
          over: seed
      tables:
        table1: &pearson
          title: "Table 1. Pearson's r of Bellman error and value error"
          caption: The 95% intervals count datasets as independent, and not the functions that share one. So a single dataset has none.
          from: {stage: correlations, where: {errors: main}}
          value: pearson
          interval: [dataset_ci_low, dataset_ci_high]
          rows: [trained_on, test_noise, algorithm]
          columns: task
        table2:
          <<: *pearson
          title: "Table 2. Pearson's r of three metrics and FQE's value error"
          from: fqe_correlations
          rows: [test_noise, x]
        table2_targets:
          <<: *pearson
          title: "Table 2's loss against a fixed target, for three such targets"
          from: target_correlations
          rows: [test_noise, target]
        table3:
          <<: *pearson
          title: "Table 3. As Table 1, with both errors absolute"
          from: {stage: correlations, where: {errors: absolute}}
        table4:
          <<: *pearson
          title: "Table 4. As Table 1, with both errors squared"
          from: {stage: correlations, where: {errors: squared}}
        table6:
          title: "Table 6. K, the mean true value on the on-policy test set"
          from: {stage: truth, where: {test_noise: 0}}
          value: q_true
          rows: task
          over: row
          spread: none
