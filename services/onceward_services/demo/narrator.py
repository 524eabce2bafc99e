"""Tells a story as it happens, and stops it at the first thing that isn't as it was promised."""

import shutil
import textwrap
from typing import Any

from rich.text import Text

from onceward.operation import Answer
from onceward_services.cli import output
from onceward_services.cli.operation_view import balance_line, effect_cell

_INDENT = " " * 5


class StoryBroke(output.Failure):
    def __init__(self, what: str, expected: object, found: object) -> None:
        super().__init__(
            "demo_failed", f"The story doesn't hold. {what}: expected {expected}, found {found}."
        )


def expect(what: str, found: object, expected: object) -> None:
    if found != expected:
        raise StoryBroke(what, expected, found)


class Narrator:
    def __init__(self, *, aloud: bool) -> None:
        self.scenes: list[dict[str, Any]] = []
        """All that was told, as JSON."""
        self._aloud = aloud

    def scene(self, title: str) -> None:
        self.scenes.append({"title": title, "steps": []})
        if self._aloud:
            output.show()
            output.show(f"{len(self.scenes)}. {title}", "bold")

    def step(self, text: str) -> None:
        self.scenes[-1]["steps"].append({"text": text})
        if self._aloud:
            output.show()
        self._paragraph(text, " " * 3)

    def fact(self, text: str) -> None:
        """What came of the last step, in the demo's words."""
        self.scenes[-1]["steps"][-1].setdefault("facts", []).append(text)
        self._paragraph(text, _INDENT, "cyan")

    def answer(self, answer: Answer, state: str, effect: str, code: str | None = None) -> None:
        """What came of the last step, in the ledger's words. The rest is what it must be."""
        self.scenes[-1]["steps"][-1]["operation"] = answer.as_json()
        if self._aloud and answer.effect and answer.balance:
            state_text = output.styled(answer.state, "bold")
            left = balance_line(answer.balance)
            effect_text = effect_cell(answer.effect)
            output.show(Text.assemble(_INDENT, state_text, ", effect ", effect_text, f"; {left}"))
        self._paragraph(f'"{answer.message}"', _INDENT, "dim")
        what = f"Operation {answer.operation_id} ({answer.message})"
        expect(what, (answer.state, answer.effect), (state, effect))
        if code:
            expect(what, answer.code, code)

    def _paragraph(self, text: str, indent: str, style: str = "") -> None:
        if self._aloud:
            width = max(40, min(shutil.get_terminal_size((100, 24)).columns, 100))
            for line in textwrap.wrap(text, width - len(indent), break_on_hyphens=False):
                output.show(indent + line, style)
