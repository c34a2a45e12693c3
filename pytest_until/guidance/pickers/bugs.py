"""Bugs: what an agent found and left, and then a hunt in one module at a time."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from pathlib import PurePosixPath

from pytest_until.guidance.pickers import history, live_code, quality, survivors
from pytest_until.guidance.pickers.offers import FLOOR, Offer
from pytest_until.model import Focus, State

NAME = "bugs"
OF_A_HUNT, OF_A_FINDING = f"{NAME}:", "found:"  # how the names of its items begin
LEAST_HUNTS, DECISIONS_PER_HUNT = 2, 60  # a large module is not seen in two turns
FEW_DECISIONS = 5
DRY_HUNTS = 2
MOST_NAMED = 5
PROOF = """\
First write a test that fails because of it, beside the module's other tests and in their style. Then make \
the smallest fix of the cause. The work is kept only if that test fails on the old source and passes now."""
FOUND = f"""\
An earlier turn reported this fault, and left it:

> {{fault}}

That is only a claim, so reproduce it. {PROOF} If it is no fault, is mended already, or needs a decision by \
the maintainer, change nothing and end with `BLOCKED:` and the reason."""
HUNT = f"""\
Look for a real bug in {{path}}: behaviour that contradicts the project's own docs, docstrings, types or \
names. Begin with {{functions}}. Read what each promises, then run it on input that a user could well give: \
boundaries, empty and negative values, rounding, units, letter case, non-ASCII text, and options in \
combination.

Mend the one that would hurt a user most. {PROOF} Report each other one on a `FOUND:` line, with the call, \
its result and the right result. A missing feature, a matter of taste, input that nobody would pass and \
behaviour that an existing test demands are no bugs. If you find none, change nothing and say so: that is a \
fine answer."""


@dataclass(frozen=True)
class Module:
    path: str
    functions: Sequence[str]  # the most tangled first
    decisions: int
    likelihood: float


def offers(state: State) -> Iterator[Offer]:
    yield from map(Offer, found(state))
    modules = _modules(state)
    hunts = {module.path: state.tried.count(OF_A_HUNT + module.path) for module in modules}
    for module in sorted(modules, key=lambda module: (hunts[module.path], -module.likelihood)):
        if (hunted := hunts[module.path]) < LEAST_HUNTS + module.decisions // DECISIONS_PER_HUNT:
            names = module.functions[hunted * MOST_NAMED :][:MOST_NAMED] or module.functions[:MOST_NAMED]
            brief = HUNT.format(path=module.path, functions=", ".join(f"`{name}`" for name in names))
            focus = Focus(NAME, brief, item=OF_A_HUNT + module.path, needs="failing-test")
            yield Offer(focus, FLOOR * module.decisions / FEW_DECISIONS / (1 + hunted))


def found(state: State) -> Iterator[Focus]:
    for fault in state.found:
        yield Focus(NAME, FOUND.format(fault=fault), item=OF_A_FINDING + fault, needs="failing-test")


def ran_dry(state: State) -> bool:
    """Tell whether the last hunts were in vain: after each of them, the turn passed to another area."""
    following = zip_longest(state.tried, state.picked[1:], fillvalue="" if state.fruitless else NAME)
    after_hunts = [name for item, name in following if item.startswith(OF_A_HUNT)][-DRY_HUNTS:]
    return len(after_hunts) == DRY_HUNTS and NAME not in after_hunts


def _modules(state: State) -> list[Module]:
    lab = state.lab
    churn, unchecked = history.churn(lab), survivors.known_by_file(lab)
    reports = [*state.found, *(item for item in state.tried if item.startswith(OF_A_FINDING))]
    reported_words = [set(re.findall(r"\w+", report)) for report in reports]
    modules = []
    for path, functions in live_code.functions(lab, lab.kept()).items():
        tangles = {each.name: quality.complexity(each.node) for each in functions}
        decisions = sum(tangles.values()) - len(tangles)
        names = {PurePosixPath(path).stem, *(each.node.name for each in functions)}
        findings = sum(not names.isdisjoint(words) for words in reported_words)
        trouble = 1 + math.log1p(churn[path]) + math.log1p(unchecked[path]) + findings
        in_order = sorted(tangles, key=lambda name: -tangles[name])
        modules.append(Module(path, in_order, decisions, math.sqrt(1 + decisions) * trouble))
    return modules
