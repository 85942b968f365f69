# What the benchmarks share: three kinds of logs, a verdict from each, and its grades.
# A manifest that includes it gives the stage `policy`, and the axes `task` and `true_episodes`.
axes:
  # From poor to expert.
  checkpoint:
    - {name: p0, file: /0}
    - {name: p1, file: /1}
    - {name: p2, file: /2}
    - {name: p3, file: /3}
    - {name: p4, file: /4}
    - {name: p5, file: /5}
    - {name: p6, file: /6}
    - {name: p7, file: /7}
    - {name: expert, file: ""}

vars:
  effort: standard
  # Another seed gives fresh logs.
  seed: 0
  # Whether the logs hold the behaviour's probabilities.
  probabilities: true

stages:
  medium:
    collect: {policy: {stage: policy, where: {checkpoint: p4}}, noise: 0.1, transitions: 200_000, seed: $seed, probabilities: $probabilities}
  parts:
    collect: {policy: {stage: policy, where: {checkpoint: [p1, p3, p5, p7]}}, noise: 0.1, transitions: 50_000, seed: $seed, probabilities: $probabilities}
  mixed:
    merge: {datasets: parts, over: checkpoint}
  expert:
    collect: {policy: {stage: policy, where: {checkpoint: expert}}, noise: 0.03, transitions: 200_000, seed: $seed, probabilities: $probabilities}
  data:
    concat: {logs: {medium: medium, mixed: mixed, expert: expert}}

  models:
    dynamics: {dataset: data, effort: $effort}
  evidence:
    evidence: {policy: policy, dataset: data, dynamics: models, effort: $effort}
  truth:
    returns: {policy: policy, episodes: $true_episodes}
  verdict:
    verdict: {evidence: evidence, dataset: data, returns: truth, over: checkpoint}

  report:
    report:
      title: The benchmark
      figures:
        values:
          title: Estimates against true values
          from: verdict
          draw: points
          x: true_value
          y: value
          color: support
          rows: task
          columns: logs
          over: [checkpoint, true_episodes]
      tables:
        grades:
          from: verdict
          file: verdict_grades
          value: [spearman, pearson, error, regret, supported, missed, decided, wrong]
          rows: [task, logs]
          over: true_episodes
          shade: false
