# paper.yaml for a workstation: the shipped policies, three seeds, a fifth of the data and a tenth of the updates.
include: [paper.yaml, parts/small.yaml]
targets: [report]
