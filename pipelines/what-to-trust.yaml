# The evidence on selectors and estimators in docs/what-to-trust.md. It shares its data and the paper's FQE with paper-small.yaml.
axes:
  task: [HalfCheetah-v4, Hopper-v4, Walker2d-v4, Ant-v4, Humanoid-v4]
  seed: {range: 3}
  # A pool holds every setting at every noise and length. BRM underestimates, and hasty FQE overshoots or diverges.
  setting:
    - {name: brm, algorithm: brm, rate: 1e-3, tau: 0.02}
    - {name: fqe, algorithm: fqe, rate: 1e-3, tau: 0.02}
    - {name: hasty, algorithm: fqe, rate: 3e-3, tau: 1}
    - {name: stable, algorithm: stable_fqe, rate: 1e-3, tau: 0.05}
  noise: [0.1, 0.3, 0.5]
  steps: [3000, 10_000, 30_000]
  judged_on: [0.1, 0.2, 0.3]
  test_noise: [0, 0.3]
  algorithm: [fqe, stable_fqe, ensemble, model_based]
  sample: {range: 10}
  practice: [2000, 10_000, 20_000, 40_000, 80_000]

vars:
  # Of `auto`.
  effort: standard
  test_rows: 1000
  labels:
    value_mae_norm: Value error
    test_noise: Test data
    test_noise=0: on-policy
    test_noise=0.3: noise 0.3
    paper: the paper's
    value_bias: Mean value error
    judged_on: Noise of the held-out rows
    part: Part of the mean value error
    cumulative: Value error so far

stages:
  policy:
    load_policy: {path: "policies/${task}.safetensors"}
  data:
    collect: {policy: policy, noise: $noise, transitions: 200_000}
  test:
    collect: {policy: policy, noise: $test_noise, transitions: 50_000, keep: $test_rows}
  truth:
    oracle: {policy: policy, dataset: test}

  # Which estimator? Ours are smaller and shorter than the paper's FQE, so FQE also runs at their size.
  paper_q:
    train: {algorithm: fqe, policy: policy, dataset: &noisy {stage: data, where: {noise: 0.3}}, steps: 100_000, seed: $seed}
  small_q:
    train:
      algorithm: $algorithm
      policy: policy
      dataset: *noisy
      seed: $seed
      steps: 30_000
      model_steps: 60_000
      hidden: [128, 128]
      learning_rate: 1e-3
      tau: 0.02
      snapshots: 1
  auto_q:
    train: {algorithm: auto, effort: $effort, policy: policy, dataset: *noisy, seed: $seed}
  estimators:
    concat: {size: {paper: paper_q, small: small_q, auto: auto_q}}
  errors:
    score: &graded
      estimator: estimators
      policy: policy
      dataset: test
      oracle: truth
      normalizer: &on_policy_truth {stage: truth, where: {test_noise: 0}}

  # Which selector? Each sees fresh off-policy rows, and is graded by on-policy value error.
  candidates:
    train:
      algorithm: $setting.algorithm
      policy: policy
      dataset: data
      seed: $seed
      steps: $steps
      hidden: [64, 64]
      learning_rate: $setting.rate
      tau: $setting.tau
      snapshots: 1
  held_out:
    collect: {policy: policy, noise: $judged_on, transitions: 50_000, keep: 5000}
  blind:
    score: {estimator: candidates, policy: policy, dataset: held_out}
  reference:
    score: {estimator: &ensemble {stage: small_q, where: {algorithm: ensemble}}, policy: policy, dataset: held_out}
  sighted:
    score: {<<: *graded, estimator: candidates, dataset: &on_policy {stage: test, where: {test_noise: 0}}, oracle: *on_policy_truth}
  ranking:
    select: {scores: blind, reference: reference, truth: sighted, over: [setting, noise, steps]}
  auto_reference:
    score: {estimator: auto_q, policy: policy, dataset: held_out}
  auto_ranking:
    select: {scores: blind, reference: auto_reference, truth: sighted, over: [setting, noise, steps]}

  # Where does value error come from?
  starts:
    subset: {dataset: *on_policy, keep: 40}
  parts:
    decompose:
      estimator: {stage: candidates, where: {setting: [brm, fqe], noise: 0.3, steps: 30_000, seed: 0}}
      policy: policy
      dataset: starts
      training: *noisy
      horizon: 400

  # How near is `estimate` to the policy's true value?
  episodes:
    collect: {policy: policy, noise: 0.3, transitions: 20_000, seed: $sample}
  returns:
    returns: {policy: policy}
  values:
    estimate: {estimator: *ensemble, policy: policy, dataset: episodes, returns: returns, over: seed}

  # Which policy is best? Reacher's episodes have 50 steps, which favours importance sampling.
  learner:
    td3: {env: Reacher-v5, steps: $practice, random_steps: 1000, hidden: [64, 64], learning_rate: 1e-3}
  reaches:
    collect: {policy: {stage: learner, where: {practice: 20_000}}, noise: 0.2, transitions: 20_000, seed: $sample}
  learner_q:
    train: {algorithm: stable_fqe, policy: learner, dataset: reaches, steps: 5000, hidden: [64, 64], learning_rate: 1e-3, tau: 0.1, gamma: 0.9}
  learner_returns:
    returns: {policy: learner, episodes: 2000, gamma: 0.9}
  learner_values:
    estimate: {estimator: learner_q, policy: learner, dataset: reaches, returns: learner_returns, over: practice}

  report:
    report:
      title: What to trust
      labels: $labels
      figures:
        pools:
          title: The candidates
          from: sighted
          draw: points
          x: value_bias
          y: value_mae_norm
          log: value_mae_norm
          clip: {value_bias: [-1500, 1500], value_mae_norm: 10}
          color: setting
          columns: task
          over: [noise, steps, seed]
        by_step:
          title: Value error as the sum of Bellman errors along the target's path
          from: parts
          draw: lines
          x: step
          y: cumulative
          color: setting
          columns: task
        by_distance:
          title: The same errors, by distance from the training data
          from: parts
          file: by_distance
          draw: bars
          x: distance
          y: part
          color: setting
          columns: task
      tables:
        selectors: &grades
          title: Spearman's correlation of each selector with on-policy value error
          from: ranking
          file: grades
          value: spearman
          rows: selector
          columns: task
          over: [seed, judged_on]
        by_noise:
          <<: *grades
          title: The same, by the noise of the rows that the selector saw
          only: {selector: [consensus, reference_distance]}
          rows: [selector, judged_on]
          over: seed
        choices:
          <<: *grades
          title: The value error of each selector's first choice
          value: chosen_error
          decimals: 2
          clip: {chosen_error: 10}
        estimators:
          title: Value error from data at noise 0.3
          from: errors
          value: value_mae_norm
          decimals: 3
          rows: [test_noise, size, algorithm]
          columns: task
          over: seed
        values:
          title: A policy's value
          from: values
          value: [true_value, value, sampling_low, sampling_high, ess]
          rows: [task, method]
          over: sample
        reacher:
          title: The Reacher policies
          from: learner_values
          value: [true_value, value, ess]
          rows: [method, practice]
          over: sample
        policies:
          title: Ranking five Reacher policies
          from: learner_values
          file: method_grades
          value: [spearman, regret_at_1, mean_absolute_error]
          decimals: 2
          rows: method
          over: sample
