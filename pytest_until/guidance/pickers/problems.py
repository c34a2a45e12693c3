"""What the areas have in common whose measure is a tool's count of problems."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from pytest_until.guidance.pickers import shortcuts
from pytest_until.guidance.pickers.offers import Offer
from pytest_until.model import Assessment, CannotCheck, Focus, Lab, Place
from pytest_until.support import suppressions
from pytest_until.support.masking import clip

MOST_LISTED = 20
# A file's gain is that of its worst problems, so that many small ones never make a large one.
MOST_COUNTED = 5


@dataclass(frozen=True, slots=True)
class Problem:
    path: str
    line: int
    code: str
    message: str
    gain: float = 1  # of mending it
    free: bool = False  # the tool can mend it safely


@dataclass(frozen=True)
class Count:
    area: str
    measure: str  # "lint problems"
    advice: str
    find: Callable[[Lab, Place], Sequence[Problem]]
    shortcut: Callable[[Lab], str] = lambda lab: ""

    def offers(self, lab: Lab, tool: str) -> list[Offer]:
        """Return one item per file, the largest gain first."""
        problems = self.find(lab, lab.kept())
        by_file: dict[str, list[Problem]] = {}
        for problem in sorted(problems, key=lambda problem: -problem.gain):
            by_file.setdefault(problem.path, []).append(problem)
        offers = []
        for path, found in by_file.items():
            listed = "".join(
                f"\n- {path}:{each.line}: {each.code} {clip(each.message, 300)}"
                for each in found[:MOST_LISTED]
            )
            instructions = (
                f"Fix what {tool} reports in {path}:{listed}\n\n{self.advice} "
                f"The work is kept only if the count of {self.measure} falls below {len(problems)}. "
                "Suppression comments, changes to the tool's configuration and deleted code do not count."
            )
            focus = Focus(
                self.area, instructions, item=f"{self.area}:{path}", assess=self.below(len(problems))
            )
            offers.append(Offer(focus, sum(each.gain for each in found[:MOST_COUNTED])))
        return sorted(offers, key=lambda offer: -offer.gain)

    def below(self, count: int) -> Callable[[Lab], Assessment]:
        """Return the measure that asks for fewer problems than this."""
        return partial(self._assess, count)

    def _assess(self, before: int, lab: Lab) -> Assessment:
        if shortcut := shortcuts.deleted_code(shortcuts.Edit.of(lab)) or self.shortcut(lab):
            return Assessment(False, shortcut)
        edit = shortcuts.Edit.of(lab, with_tests=True)
        unsuppressed = suppressions.without(suppressions.added(edit.before, edit.after), edit.after)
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
