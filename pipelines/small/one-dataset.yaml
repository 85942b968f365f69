# The last rows of the paper's Tables 1, 3 and 4: does Bellman error track value error among ten seeds on one dataset?
include: [../paper.yaml, ../parts/small.yaml]

axes:
  seed: {range: 10}

vars:
  # Narrow networks train four to eight times as fast. `--set width=256` gives the paper's.
  width: 64

stages:
  q:
    train: {algorithm: $algorithm, policy: policy, dataset: data, steps: $updates, seed: $seed, hidden: [$width, $width]}
  report:
    report:
      title: $title
      labels: $labels
      figures:
        functions:
          title: Ten functions, trained and tested at noise 0.1
          from: {stage: scores, where: {algorithm: [brm, fqe], noise: 0.1, test_noise: 0.1}}
          draw: points
          x: bellman_mse
          y: value_mae_norm
          rows: algorithm
          columns: task
          over: seed
      tables:
        one_dataset:
          title: Pearson's r of Bellman error and value error
          caption: The errors are those of Table 1 (main), Table 3 (absolute) and Table 4 (squared). The 95% intervals hold for this dataset alone.
          from: one_dataset
          value: pearson
          interval: [ci_low, ci_high]
          rows: [errors, algorithm, test_noise]
          columns: task
