"""What `evaluate` returns."""

from __future__ import annotations

import base64
import copy
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from trustbell import _display
from trustbell._study import Study
from trustbell._table import Table

VERDICT = "verdict"
REPORT = "report"
FIGURE = "values.svg"


@dataclass(frozen=True)
class Estimate:
    """A value and its 95% interval. Each is `None` where the logs cannot tell."""

    value: float | None
    ci_low: float | None
    ci_high: float | None

    def __getitem__(self, name: str) -> float | None:
        """As in the JSON of `trustbell evaluate`."""
        value: float | None = vars(self)[name]
        return value


class Answer:
    """Which policy to deploy. It prints as the command does, and Jupyter adds its figure.

    Attributes:
        policies: From the best, with each one's `name`, `value`, `ci_low`, `ci_high`, `support`, `rank` and `p_best`.
        verdict: What to do, in a sentence or two.
        better: The pairs whose order is certain, the better first.
        logged: What the logs' own behaviour earned.
        gamma: The discount.
        horizon: The steps that a value sums over, or `"infinite"`.
        notes: What qualifies these results, such as how the logs were read.
        report: An HTML page to send to a colleague. The next evaluation of the same logs replaces it.
        manifest: The manifest that was written and run.
        study: That manifest's results, such as `study.table("verdict", "pairs")`.
    """

    def __init__(self, study: Study, manifest: Path, notes: list[str]) -> None:
        answer, shown = study._study.answer(VERDICT)
        self._answer: dict[str, Any] = json.loads(answer)
        self._shown: dict[str, Any] = json.loads(shown)
        self._figure = study.path(REPORT, FIGURE).read_bytes()
        self.policies: Table = study.table(VERDICT, "policies")
        self.verdict: str = self._answer["verdict"]
        self.better: list[list[str]] = self._answer["better"]
        self.logged = Estimate(*(self._answer["logged"][name] for name in ("value", "ci_low", "ci_high")))
        self.gamma: float = self._answer["gamma"]
        self.horizon: int | str = self._answer["horizon"]
        self.notes = notes + [note for note in study.notes if not note.endswith(self.verdict)]
        self.report = Path(study.summary["pages"][REPORT])
        self.manifest = manifest
        self.study = study

    def to_dict(self) -> dict[str, Any]:
        """What `trustbell evaluate --json` prints."""
        return {**copy.deepcopy(self._answer), "report": str(self.report), "manifest": str(self.manifest)}

    def __repr__(self) -> str:
        return "\n".join(map(_display.printable, self._shown["text"].strip().split("\n")))

    def _repr_html_(self) -> str:
        # As an image, the figure cannot touch the notebook's styles, nor they its own.
        figure = base64.b64encode(self._figure).decode()
        return (
            f"<p>{_display.html_text('strong', self.verdict)}</p>"
            + _display.html_text("p", self._shown["title"])
            + _display.html_table(self._shown["header"], self._shown["rows"])
            + f'<img alt="What each policy is worth" style="max-width: 100%" src="data:image/svg+xml;base64,{figure}">'
            + _display.html_notes([*self.notes, f"report: {self.report}"])
        )
