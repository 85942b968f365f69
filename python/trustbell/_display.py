"""What people see: tables, notes and progress. All text from users' files is escaped here."""

from __future__ import annotations

import html
import shutil
import sys
import time
from collections.abc import Sequence
from typing import Any

import numpy as np

from trustbell._values import is_a

SECONDS_BETWEEN_UPDATES = 0.25
MOST_BARS = 8
# Jupyter leaves what lies inside as it is, and does not take dollar signs for mathematics.
LITERAL = 'class="tex2jax_ignore mathjax_ignore"'


def cell(value: Any) -> str:
    if isinstance(value, np.ndarray):
        return np.array2string(value, precision=3, threshold=4, edgeitems=2, separator=", ")
    if isinstance(value, (float, np.floating)):
        return "" if np.isnan(value) else f"{value:.6g}"
    return "" if value is None else str(value)


def printable(text: str) -> str:
    """On one line, and with nothing that could steer a terminal."""
    return "".join(letter if letter.isprintable() else f"\\u{ord(letter):04x}" for letter in text)


def text_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    lines = [[printable(text) for text in row] for row in [header, *rows]]
    widths = [max(map(len, column)) for column in zip(*lines)]
    return "\n".join("  ".join(text.rjust(width) for text, width in zip(line, widths)) for line in lines)


def html_text(tag: str, text: str) -> str:
    return f"<{tag} {LITERAL}>{html.escape(text)}</{tag}>"


def html_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    def line(tag: str, texts: Sequence[str]) -> str:
        return "<tr>" + "".join(f"<{tag}>{html.escape(text)}</{tag}>" for text in texts) + "</tr>"

    body = "".join(line("td", row) for row in rows)
    return f"<table {LITERAL}><thead>{line('th', header)}</thead><tbody>{body}</tbody></table>"


def html_notes(notes: Sequence[str]) -> str:
    return "".join(f"<div>{html_text('small', note)}</div>" for note in notes)


class Progress:
    """Shows nothing."""

    def __init__(self) -> None:
        # A run that is over at once shows no bar.
        self._shown_at = time.monotonic()

    def __call__(self, share: float, line: str, running: list[tuple[str, float]]) -> None:
        if time.monotonic() - self._shown_at >= SECONDS_BETWEEN_UPDATES:
            self._shown_at = time.monotonic()
            self.show(share, line, running)

    def show(self, share: float, line: str, running: list[tuple[str, float]]) -> None:
        pass

    def close(self) -> None:
        pass

    def tell(self, notes: Sequence[str]) -> None:
        pass


class InTerminal(Progress):
    """One line on stderr, and then the notes."""

    def show(self, share: float, line: str, running: list[tuple[str, float]]) -> None:
        jobs = "".join(f"; {name} {done:.0%}" for name, done in running)
        self._replace_line(printable(line + jobs)[: shutil.get_terminal_size().columns - 1])

    def close(self) -> None:
        self._replace_line("")

    def tell(self, notes: Sequence[str]) -> None:
        for note in notes:
            print(f"note: {printable(note)}", file=sys.stderr)

    def _replace_line(self, text: str) -> None:
        if sys.stderr.isatty():
            print(f"\r\x1b[K{text}", end="", file=sys.stderr, flush=True)


class InJupyter(Progress):
    """Bars that need no widgets. The notes are left to the result's own display."""

    def __init__(self) -> None:
        super().__init__()
        self._handle: Any = None

    def show(self, share: float, line: str, running: list[tuple[str, float]]) -> None:
        bars = ""
        for text, done in [(line, share), *running[:MOST_BARS]]:
            bars += f'<div><progress value="{done:.3f}"></progress> {html_text("span", text)}</div>'
        self._display({"text/html": bars, "text/plain": line})

    def close(self) -> None:
        if self._handle is not None:
            self._display({"text/html": "", "text/plain": ""})

    def _display(self, content: dict[str, str]) -> None:
        if self._handle is None:
            self._handle = sys.modules["IPython"].display.display(content, raw=True, display_id=True)
        else:
            self._handle.update(content, raw=True)


def progress_display(is_wanted: bool) -> Progress:
    if not is_wanted:
        return Progress()
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    return InJupyter() if is_a(shell, "ipykernel.zmqshell", "ZMQInteractiveShell") else InTerminal()
