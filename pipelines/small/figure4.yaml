# The paper's Figure 4 at the size of paper-small.yaml, with one seed and three levels of noise.
include: [../paper-figure4.yaml, ../parts/small.yaml]
targets: [report]

axes:
  noise: [0.1, 0.3, 0.5]
  test_noise: [0, 0.1, 0.3, 0.5]
  seed: [0]

stages:
  # Each row costs three rollouts, and only their means are shown.
  test:
    collect: {policy: policy, noise: $test_noise, transitions: 50_000, keep: 100}

  # As in the paper, the weaker target trains for a tenth as long as the expert. A narrow actor is enough for that.
  early_policy:
    td3: {env: $task, steps: 100_000, hidden: [64, 64]}
