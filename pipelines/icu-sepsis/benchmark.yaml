# ../benchmark.yaml on ICU-Sepsis, from logs without probabilities. First run ../policies/sepsis.py, which fills this folder.
include: [../parts/benchmark.yaml, task.yaml]
targets: [report]

axes:
  # p4 is the clinicians' policy.
  checkpoint:
    - {name: p0, file: 0.csv}
    - {name: p1, file: 1.csv}
    - {name: p2, file: 2.csv}
    - {name: p3, file: 3.csv}
    - {name: p4, file: 4.csv}
    - {name: p5, file: 5.csv}
    - {name: p6, file: 6.csv}
    - {name: p7, file: 7.csv}
    - {name: expert, file: 8.csv}
  # The true values are exact, however few episodes are listed.
  true_episodes: [10]

vars:
  probabilities: false

stages:
  tables:
    load_policy: {path: $checkpoint.file, task: sepsis, actions: sample}
  policy:
    concat: {task: {ICU-Sepsis: tables}}
