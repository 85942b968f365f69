# Which policy should I deploy? This study values three controllers of a robot arm from its logs.
# `trustbell evaluate` writes and runs a study like this one. To use your own files, change the paths.
#   trustbell run FILE      runs what is missing
#   trustbell status FILE   says what an edit would rerun, and why

vars:
  # quick, standard or thorough
  effort: quick

# A stage runs once for each value of the axes that it names with $, and of those of its inputs.
axes:
  name: [old, current, candidate]

stages:
  logs:
    load_dataset: {path: logs.csv}
  policies:
    load_policy: {path: "${name}.safetensors"}

  # Models of the system are learned from the logs once, and every policy is tried in them.
  models:
    dynamics: {dataset: logs, effort: $effort}
  evidence:
    evidence: {policy: policies, dataset: logs, dynamics: models, effort: $effort, gamma: 0.99}
  verdict:
    verdict: {evidence: evidence, dataset: logs, over: name}

  report:
    report:
      title: Which policy should I deploy?
      verdicts:
        values: {from: verdict}
