# The paper's Table 2 at the size of paper-small.yaml, with one function for each dataset.
include: paper-small.yaml

axes:
  seed: [0]

stages:
  # The claim is about an accurate target, so the report also says how accurate each one is.
  fixed_targets:
    concat:
      target: {FQE at noise 0.1: fixed_target, FQE at noise 0.3: noisy_target, auto at noise 0.3: auto_target}
  target_errors:
    score:
      estimator: fixed_targets
      policy: policy
      dataset: {stage: test, where: {test_noise: [0, 0.1]}}
      oracle: truth
      normalizer: {stage: truth, where: {test_noise: 0}}

  report:
    report:
      title: Is the loss against a fixed target a good guide to value error?
      labels: $labels
      tables:
        table2: &pearson
          title: "Table 2. Pearson's r of three metrics and FQE's value error"
          from: fqe_correlations
          value: pearson
          interval: [dataset_ci_low, dataset_ci_high]
          rows: [test_noise, x]
          columns: task
        table2_targets:
          <<: *pearson
          title: The loss against a fixed target, for three such targets
          from: target_correlations
          rows: [test_noise, target]
        target_errors:
          title: The value errors of those targets
          from: target_errors
          value: value_mae_norm
          rows: [test_noise, target]
          columns: task
