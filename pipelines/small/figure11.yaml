# The paper's Figure 11 on two tasks with one seed: ten times the updates of paper-small.yaml.
include: [../paper-figure11.yaml, ../parts/small.yaml]
targets: [report]

axes:
  task: [HalfCheetah-v4, Hopper-v4]
  seed: [0]

vars:
  updates: 1e6
