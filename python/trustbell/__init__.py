"""Off-policy evaluation: what policies are worth, from logs alone.

answer = trustbell.evaluate(logs, {"a": "a.zip", "b": model, "rule": function})
study = trustbell.run("study.yaml")
"""

from trustbell._native import VERSION as __version__
from trustbell._native import Error, InputError, RunError

# The `trustbell` command passes through this file, so the rest is imported when it is first used, and `typing` never.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from trustbell._answer import Answer, Estimate
    from trustbell._callables import Estimator, Policy
    from trustbell._evaluate import evaluate
    from trustbell._observations import Observations
    from trustbell._study import Study, check, load, run, status
    from trustbell._table import Table
else:
    _HOMES = {
        "_answer": ["Answer", "Estimate"],
        "_callables": ["Estimator", "Policy"],
        "_evaluate": ["evaluate"],
        "_observations": ["Observations"],
        "_study": ["Study", "check", "load", "run", "status"],
        "_table": ["Table"],
    }

    def __getattr__(name: str) -> object:
        from importlib import import_module

        for module, names in _HOMES.items():
            if name in names:
                return getattr(import_module(f"trustbell.{module}"), name)
        raise AttributeError(f"module 'trustbell' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__


__all__ = [
    "Answer",
    "Error",
    "Estimate",
    "Estimator",
    "InputError",
    "Observations",
    "Policy",
    "RunError",
    "Study",
    "Table",
    "__version__",
    "check",
    "evaluate",
    "load",
    "run",
    "status",
]
