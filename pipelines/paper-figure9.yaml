# The paper's Figure 9: Figure 2 with 50,000 transitions.
include: paper.yaml

vars:
  transitions: 50_000

stages:
  report:
    report:
      title: $title
      labels: $labels
      figures:
        figure9:
          title: "Figure 9. Trained and tested on-policy, with 50,000 transitions"
          from: {stage: scores, where: {noise: 0, test_noise: 0}}
          draw: lines
          x: step
          y: [bellman_mse, value_mae_norm]
          log: [bellman_mse, value_mae_norm]
          color: algorithm
          columns: task
          over: seed
