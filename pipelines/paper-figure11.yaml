# The paper's Figure 11: Figure 2 with ten million updates.
include: paper.yaml

vars:
  updates: 1e7

stages:
  report:
    report:
      title: $title
      labels: $labels
      figures:
        figure11:
          title: "Figure 11. Trained and tested on-policy, for ten times as long as in Figure 2"
          from: {stage: scores, where: {noise: 0, test_noise: 0}}
          draw: lines
          x: step
          y: [bellman_mse, value_mae_norm]
          log: [bellman_mse, value_mae_norm]
          color: algorithm
          columns: task
          over: seed
