# The paper's constructions, solved exactly. Every reward is 0, so every true value is too.
vars:
  gamma: 0.9
  C: 10
  # Figure 1. The dataset holds the first transition and lacks the second.
  figure1:
    s0: {a0: {next: s1}}
    s1: {a0: {next: s1}}
  # Proposition 2's infinite chain, as a cycle. Any k above C / γ will do.
  chain:
    even: {go: {next: odd}}
    odd: {go: {next: even}}
  k: "2 * ${C} / ${gamma}"

stages:
  # Equation 7: no Bellman error on the dataset, and a value error of C.
  example1:
    tabular: &figure1
      mdp: $figure1
      gamma: $gamma
      dataset: {s0: a0}
      q: {s0: {a0: $C}, s1: {a0: "${C} / ${gamma}"}}
  # Equation 8: a Bellman error of C, and no value error.
  example2:
    tabular:
      <<: *figure1
      q: {s0: {a0: 0}, s1: {a0: "-${C} / ${gamma}"}}

  # Proposition 2: at every pair, Q2 has the higher Bellman error by more than C, and Q1 the higher value error.
  q1:
    tabular:
      mdp: $chain
      gamma: $gamma
      q: {even: {go: &level "${k} / (1 - ${gamma})"}, odd: {go: *level}}
  q2:
    tabular:
      mdp: $chain
      gamma: $gamma
      q: {even: {go: $k}, odd: {go: "-${k}"}}

  # Corollary 1, on an MDP with rewards, chance and choices. One missing pair is enough to put the value of
  # starting off by C, with no Bellman error anywhere in the dataset.
  corollary1:
    tabular:
      mdp:
        home: {start: {reward: 1, next: {road: 0.9, ditch: 0.1}}}
        road: {drive: {reward: 2, next: {road: 0.5, home: 0.4, ditch: 0.1}}, park: {reward: 3}}
        ditch: {climb: {reward: -1, next: home}}
      policy: {road: {drive: 2/3, park: 1/3}}
      gamma: $gamma
      dataset: {home: start, road: [drive, park]}
      mislead: {state: home, action: start, value_error: $C}

  examples:
    concat: {example: {Example 1: example1, Example 2: example2}}
  proposition2:
    concat: {function: {Q1: q1, Q2: q2}}

  report:
    report:
      title: Bellman error against value error, exactly
      text: "With γ = ${gamma} and C = ${C}. The last column is Theorem 1's sum, which equals the value error."
      labels:
        in_dataset: In the dataset
        q: Q
        q_true: True value
        bellman_error: Bellman error
        value_error: Value error
        summed_bellman_error: Summed Bellman errors
      tables:
        examples: &errors
          title: Examples 1 and 2, on the MDP of Figure 1
          from: examples
          rows: [example, state, action, in_dataset]
          value: [q, q_true, bellman_error, value_error, summed_bellman_error]
          decimals: 2
        proposition2: {<<: *errors, title: Proposition 2, from: proposition2, rows: [function, state, action]}
        corollary1: {<<: *errors, title: Corollary 1, from: corollary1, rows: [state, action, in_dataset]}
