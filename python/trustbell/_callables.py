"""A study's value functions and policies, on NumPy arrays."""

from __future__ import annotations

import json
import secrets
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from trustbell import _native
from trustbell._native import InputError
from trustbell._observations import Columns, as_rows, places, typed


class _InWorld:
    """Knows its observations and actions."""

    def __init__(self, facts: dict[str, str]) -> None:
        self.obs_width = int(facts["obs_width"])
        self.action_width = int(facts["action_width"])
        self.actions: NDArray[Any] | None = None
        """The discrete actions in their order, or `None` for continuous ones."""
        if "action_labels" in facts:
            self.actions = typed(json.loads(facts["action_labels"]))
        self._columns = Columns(facts.get("obs_columns", "[]"))

    def _read(self, obs: Any) -> tuple[NDArray[np.float32], Any]:
        """The rows, and the index that takes the batch off a result if only one observation was given."""
        rows = self._columns.encode(obs, self.obs_width)
        is_single = not hasattr(obs, "keys") and np.ndim(obs) == (0 if self.obs_width == 1 else 1)
        return rows, 0 if is_single else slice(None)


class Estimator(_InWorld):
    """A trained action-value function. `Study.estimator` gives one."""

    def __init__(self, function: _native.ValueFunction) -> None:
        super().__init__(function.facts())
        self._function = function

    def __call__(self, obs: Any, action: ArrayLike, step: ArrayLike = 0) -> NDArray[np.float64]:
        """Q for each row of `obs` and `action`. Discrete actions and categories are given by their labels.

        With a finite horizon, `step` says how many steps of it are over: one number, or one for each row.
        """
        rows, batch = self._read(obs)
        if self.actions is None:
            actions = as_rows(action, self.action_width, "actions", np.float32)
        else:
            actions = np.eye(self.action_width, dtype=np.float32)[places(action, self.actions, "the actions")]
        steps = np.ravel(step)
        for what, count in [("actions", len(actions)), ("steps", len(steps))]:
            if count not in (1, len(rows)):
                raise InputError(f"there are {len(rows)} observations, but {count} {what}")
        if steps.dtype.kind not in "iu" or (steps < 0).any():
            raise InputError("`step` must hold whole numbers, from 0")
        pairs = np.hstack([rows, np.broadcast_to(actions, (len(rows), self.action_width))])
        steps = np.broadcast_to(steps.astype(np.uint64), len(rows))
        values = self._function.values(pairs.tobytes(), pairs.shape[1], steps.tobytes())
        result: NDArray[np.float64] = np.frombuffer(values, np.float64)[batch]
        return result


class Policy(_InWorld):
    """A stage's policy. `Study.policy` gives one."""

    def __init__(self, policy: _native.Policy) -> None:
        super().__init__(policy.facts())
        self._policy = policy

    def __call__(self, obs: Any, seed: int | None = None) -> NDArray[Any]:
        """An action for each row of `obs`. A policy that samples draws them, the same way for the same `seed`."""
        rows, batch = self._read(obs)
        drawn = self._policy.act(rows.tobytes(), self.obs_width, secrets.randbits(64) if seed is None else seed)
        actions = np.frombuffer(drawn, np.float32).reshape(-1, self.action_width)
        if self.actions is not None:
            if len(unlisted := np.flatnonzero(~actions.any(axis=1))):
                raise InputError(f"the policy has no action for row {unlisted[0]} of the observations")
            actions = self.actions[actions.argmax(axis=1)]
        result: NDArray[Any] = actions[batch]
        return result

    def probabilities(self, obs: Any) -> NDArray[np.float32]:
        """The probability of each of `actions`, for each row of `obs`."""
        if self.actions is None:
            raise InputError("this policy's actions are continuous: call it to get them")
        rows, batch = self._read(obs)
        chances = np.frombuffer(self._policy.probabilities(rows.tobytes(), self.obs_width), np.float32)
        result: NDArray[np.float32] = chances.reshape(-1, self.action_width)[batch]
        return result
