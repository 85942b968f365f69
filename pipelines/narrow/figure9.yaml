# The paper's Figure 9 with narrow networks.
include: [../paper-figure9.yaml, ../parts/narrow.yaml]
targets: [report]

vars:
  transitions: 50_000
