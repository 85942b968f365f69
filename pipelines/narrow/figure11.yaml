# The paper's Figure 11 with narrow networks, on two tasks: ten times the updates of paper-small.yaml.
include: [../paper-figure11.yaml, ../parts/narrow.yaml]
targets: [report]

axes:
  task: [HalfCheetah-v4, Hopper-v4]

vars:
  updates: 1e6
