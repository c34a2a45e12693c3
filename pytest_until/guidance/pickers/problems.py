"""What the areas have in common whose measure is a tool's count of problems."""

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from pytest_until.guidance.pickers import shortcuts
from pytest_until.model import Assessment, CannotCheck, Focus, Lab, Place
from pytest_until.support.masking import clip

MOST_LISTED = 20


@dataclass(frozen=True, slots=True)
class Problem:
    path: str
    line: int
    code: str
    message: str


@dataclass(frozen=True)
class Count:
    area: str
    measure: str  # "lint problems"
    find: Callable[[Lab, Place], Sequence[Problem]]
    shortcut: Callable[[Lab], str] = lambda lab: ""

    def items(self, lab: Lab, tool: str) -> Iterator[Focus]:
        """Yield one item per file, in the order of the tool's list."""
        problems = self.find(lab, lab.kept())
        by_file: dict[str, list[Problem]] = {}
        for problem in problems:
            by_file.setdefault(problem.path, []).append(problem)
        for path, found in by_file.items():
            listed = "".join(
                f"\n- {path}:{each.line}: {each.code} {clip(each.message, 300)}"
                for each in found[:MOST_LISTED]
            )
            instructions = (
                f"Fix what {tool} reports in {path}:{listed}\n"
                f"The work is kept only if the count of {self.measure} falls below {len(problems)}. "
                "Suppression comments, changes to the tool's configuration and deleted code do not count."
            )
            assess = partial(self._assess, len(problems))
            yield Focus(self.area, instructions, item=f"{self.area}:{path}", assess=assess)

    def _assess(self, before: int, lab: Lab) -> Assessment:
        if shortcut := shortcuts.deleted_code(shortcuts.Edit.of(lab)) or self.shortcut(lab):
            return Assessment(False, shortcut)
        unsuppressed = shortcuts.without_new_suppressions(shortcuts.Edit.of(lab, with_tests=True))
        try:
            after = len(self.find(lab, lab.current(unsuppressed, kept_config=True)))
        except CannotCheck as cause:
            return Assessment(False, str(cause))
        evidence = f"{self.measure} went from {before} to {after}"
        if unsuppressed:
            evidence += f", without the new suppression comments in {', '.join(unsuppressed)}"
        return Assessment(after < before, evidence, self.measure, before, after)


def relative(place: Place, path: str) -> str:
    return os.path.relpath(os.path.realpath(place.root / path), place.root.resolve())
