# The paper's Figure 9 with the updates of paper-small.yaml.
include: [../paper-figure9.yaml, ../parts/small.yaml]
targets: [report]

vars:
  transitions: 50_000
