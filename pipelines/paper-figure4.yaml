# The paper's Figure 4: where BRM's values end up. It shares the data and BRM's functions with paper.yaml.
include: paper.yaml

vars:
  early_steps: 300_000

stages:
  # A weaker target, evaluated on the expert's datasets.
  early_policy:
    td3: {env: $task, steps: $early_steps}
  early_q:
    train: {algorithm: brm, policy: early_policy, dataset: data, steps: $updates, seed: $seed}

  # All five values are means over the same test rows.
  behavior_truth:
    oracle: {policy: policy, dataset: &rows {stage: test, where: {test_noise: $noise}}, noise: $noise}
  behavior_scores:
    score: {estimator: {stage: q, where: {algorithm: brm}}, policy: policy, dataset: *rows, oracle: behavior_truth}
  early_truth:
    oracle: {policy: early_policy, dataset: *rows}
  early_scores:
    score: {estimator: early_q, policy: early_policy, dataset: *rows, oracle: early_truth}
  values:
    concat:
      value_of:
        BRM: &expert {stage: scores, where: {algorithm: brm, test_noise: $noise}}
        BRM for the weaker target: early_scores
        Target policy: *expert
        Weaker target: early_scores
        Behaviour policy: behavior_scores

  report:
    report:
      title: $title
      labels: $labels
      figures:
        figure4:
          title: "Figure 4. BRM's final values, beside the true ones"
          from: values
          draw: lines
          x: noise
          y:
            BRM: mean_q
            BRM for the weaker target: mean_q
            Target policy: mean_q_true
            Weaker target: mean_q_true
            Behaviour policy: mean_q_true
          y_label: Mean value
          color: value_of
          columns: task
          over: seed
