"""Logs of a ward whose patients move by fixed rules, so that a policy's value can be worked out exactly."""

import numpy as np
import pandas

STATES = ["mild", "severe", "critical"]
ACTIONS = ["wait", "treat"]
NEXT = np.array([[1, 0], [2, 0], [2, 1]])
REWARD = np.array([[3.0, 2.0], [1.0, 0.5], [-1.0, -2.0]])
GAMMA, LENGTH = 0.9, 6


def arrays(episodes=60):
    random, rows = np.random.default_rng(0), []
    for episode in range(episodes):
        state = 0
        for step in range(LENGTH):
            action = random.integers(2)
            following = NEXT[state, action]
            rows.append((episode, step, state, action, REWARD[state, action], following, False, step == LENGTH - 1))
            state = following
    names = ["episode", "step", "state", "action", "reward", "next_state", "terminal", "truncated"]
    return {name: np.array(column) for name, column in zip(names, zip(*rows, strict=True), strict=True)}


def in_words():
    logs = arrays()
    words = {"state": STATES, "next_state": STATES, "action": ACTIONS}
    return pandas.DataFrame(logs | {name: np.array(labels)[logs[name]] for name, labels in words.items()})


def value(probabilities):
    """From the start state, for a row of probabilities in each state."""
    values = np.zeros(3)
    for _ in range(LENGTH):
        values = (probabilities * (REWARD + GAMMA * values[NEXT])).sum(axis=1)
    return values[0]


def value_of_actions(actions):
    return value(np.eye(2)[actions])
