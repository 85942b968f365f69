# The paper's Figure 4 with narrow networks, one seed and three levels of noise.
include: [../paper-figure4.yaml, ../parts/narrow.yaml]
targets: [report]

axes:
  noise: [0.1, 0.3, 0.5]
  test_noise: [0, 0.1, 0.3, 0.5]
  seed: [0]

stages:
  # Each row costs three rollouts, and only their means are shown.
  test:
    collect: {policy: policy, noise: $test_noise, transitions: 50_000, keep: 100}

  # As in the paper, the weaker target trains for a tenth as long as the expert.
  early_policy:
    td3: {env: $task, steps: 100_000, hidden: [$width, $width]}
  early_q:
    train: {algorithm: brm, policy: early_policy, dataset: data, steps: $updates, seed: $seed, hidden: [$width, $width]}
