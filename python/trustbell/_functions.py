"""Functions and torch modules as policies. The engine calls them, and judges what they return."""

from __future__ import annotations

import hashlib
import math
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trustbell._native import InputError, RunError
from trustbell._observations import Columns
from trustbell._values import is_a

Function = Callable[[Any], Any]


class Relay:
    """Stands between the engine's bytes and a user's function."""

    def __init__(self, name: str, function: Function, names: Sequence[str] = (), library: str | None = None) -> None:
        """`names` are those of the observation's columns, and `library` is that of the logs if they were a frame."""
        if is_a(function, "stable_baselines3.common.policies", "BaseModel"):
            # Called as a module, it would sample, and leave its actions unscaled.
            raise InputError(f"`{name}` is a part of a Stable-Baselines3 model: pass the model itself")
        if not callable(function):
            raise InputError(f"`{name}` is a {type(function).__name__}, which cannot be called")
        self._name = name
        self._function = function
        self._names = names
        self._library = library
        self._columns: dict[str, Columns] = {}
        self.chooses = False
        """Whether it was last seen to return one value for each row, and so no probabilities."""

    def __call__(self, obs: bytearray, width: int, described: str) -> dict[str, Any]:
        if described not in self._columns:
            self._columns[described] = Columns(described, self._names)
        columns = self._columns[described]
        batch = columns.decode(np.frombuffer(obs, np.float32).reshape(-1, width), self._library)
        if not is_a(self._function, "torch.nn", "Module"):
            reply = self._reply(self._function(batch))
        elif columns.has_text:
            raise RunError(f"the module `{self._name}` cannot take text: wrap it in a function that encodes it")
        else:
            reply = self._reply(_forward(self._function, np.asarray(batch)))
        self.chooses = "values" not in reply or "shape" in reply and math.prod(reply["shape"]) == len(batch)
        return reply

    def _reply(self, returned: Any) -> dict[str, Any]:
        try:
            return _reply(returned)
        except (TypeError, ValueError) as error:
            raise RunError(
                f"the function `{self._name}` returned a {type(returned).__name__} that holds neither actions nor "
                f"probabilities: {error}"
            ) from None


def _reply(returned: Any) -> dict[str, Any]:
    if is_a(returned, "torch.distributions", "Categorical"):
        returned = returned.probs
    if isinstance(returned, Mapping) or len(getattr(returned, "columns", ())) > 1:
        names = list(returned if isinstance(returned, Mapping) else returned.columns)
        values = np.column_stack(np.broadcast_arrays(*[_array(returned[name]) for name in names]))
        labels = [str(name) for name in names]
        return {"labels": labels, "values": values.astype(np.float64).tobytes()}
    if returned is None:
        raise TypeError("does it lack a `return`?")
    if isinstance(returned, tuple) and any(part is None or np.ndim(part) for part in returned):
        raise TypeError("return only the part that holds them")
    array = _array(returned)
    if array.dtype.kind in "OUS" and array.ndim > 0 and array.size == len(array):
        labels = array.astype(str if array.dtype.kind == "S" else object).ravel().tolist()
        if all(isinstance(label, str) for label in labels):
            return {"labels": labels}
        if any(isinstance(label, str) for label in labels):
            raise ValueError(f"one of its actions is {next(it for it in labels if not isinstance(it, str))}")
    return {"shape": array.shape, "values": array.astype(np.float64).tobytes()}


def _array(values: Any) -> NDArray[Any]:
    return np.asarray(values.detach().cpu().double() if is_a(values, "torch", "Tensor") else values)


def _forward(module: Any, obs: NDArray[Any]) -> Any:
    """As a deployed module runs: without gradients or dropout. It is left in the mode that it had."""
    torch = sys.modules["torch"]
    like = next(module.parameters(), torch.empty(0))
    training = [part for part in module.modules() if part.training]
    module.eval()
    try:
        with torch.no_grad():
            return module(torch.as_tensor(obs, dtype=like.dtype, device=like.device))
    finally:
        for part in training:
            part.training = True


def version_of(function: Function) -> str | None:
    """A digest of all that it does, if it is made only of torch's own layers. Other code may read anything."""
    if not is_a(function, "torch.nn", "Module"):
        return None
    torch = sys.modules["torch"]
    module: Any = function
    if torch.nn.modules.module._global_forward_hooks or torch.nn.modules.module._global_forward_pre_hooks:
        return None
    digest = hashlib.sha256(torch.__version__.encode())
    for name, part in module.named_modules(remove_duplicate=False):
        settings = {key: value for key, value in vars(part).items() if key[0] != "_" and key != "training"}
        is_plain = all(isinstance(value, (bool, int, float, str, tuple, type(None))) for value in settings.values())
        has_hooks = part._forward_hooks or part._forward_pre_hooks
        if has_hooks or not is_plain or not type(part).__module__.startswith("torch.nn.modules."):
            return None
        digest.update(repr((name, type(part), settings)).encode())
        for key, tensor in [*part.named_parameters(recurse=False), *part.named_buffers(recurse=False)]:
            digest.update(repr((key, tensor.dtype, tensor.shape)).encode() + _array(tensor).tobytes())
    return f"torch-{digest.hexdigest()[:32]}"
