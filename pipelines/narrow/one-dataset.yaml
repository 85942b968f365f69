# The last rows of the paper's Tables 1, 3 and 4: does Bellman error track value error among ten seeds on one dataset?
include: [../paper.yaml, ../parts/narrow.yaml]

axes:
  seed: {range: 10}

stages:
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
