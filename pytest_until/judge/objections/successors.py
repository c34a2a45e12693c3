"""Whether what a test checked at the start is still checked, by it or by another."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from functools import cache, lru_cache, partial
from itertools import chain
from typing import Generic, TypeVar

from pytest_until.judge.objections.assertions import Demand
from pytest_until.judge.objections.facts import Facts
from pytest_until.judge.objections.suite import Assertion, Case, Handover, Test
from pytest_until.judge.objections.syntax import Value
from pytest_until.judge.objections.tolerances import Tolerance
from pytest_until.support import interrupts

ALIKE = 0.5  # of names and literals: above this, a new test is an old one under another name
MOST_TESTS, MOST_PARTS = 100, 40  # compared with each thing that vanished, so that the cost stays linear
IMPLIED: frozenset[Value] = frozenset([0, ""])  # `assert not x` needs neither

Item = TypeVar("Item")


class _Index(Generic[Item]):
    """Finds, among many items, the few that share the rarest words with something."""

    def __init__(self, items: Iterable[Item], words: Callable[[Item], Iterable[Hashable]]) -> None:
        self._items, self._words = dict(enumerate(items)), words
        self._using: dict[Hashable, dict[int, None]] = defaultdict(dict)
        for number, item in self._items.items():
            for word in words(item):
                self._using[word][number] = None

    def sharing(self, words: Iterable[Hashable], most: int) -> list[Item]:
        return [self._items[number] for number in self._numbers(words, (), most)]

    def nearest(self, words: Iterable[Hashable]) -> Iterable[Item]:
        """Return all the items if they are few, and otherwise the likeliest."""
        if len(self._items) <= MOST_PARTS:
            return self._items.values()
        return [self._items[number] for number in self._numbers(words, self._items, MOST_PARTS)]

    def take(self, words: Iterable[Hashable], fit: Callable[[Item], int]) -> bool:
        """Remove the one of the nearest that fits best, and tell whether any does."""
        fits = {number: fit(self._items[number]) for number in self._numbers(words, self._items, MOST_PARTS)}
        if not any(fits.values()):
            return False
        best = max(sorted(fits), key=fits.__getitem__)
        for word in self._words(self._items.pop(best)):
            del self._using[word][best]
        return True

    def _numbers(self, words: Iterable[Hashable], others: Iterable[int], most: int) -> Iterable[int]:
        interrupts.checkpoint()
        users = sorted((self._using.get(word, {}) for word in sorted(words, key=repr)), key=len)
        found: dict[int, None] = {}
        for number in chain(*users, others):
            found[number] = None
            if len(found) == most:
                break
        return found


class _Witness:
    """A running test, as something that may stand in for what `earlier` or another test checked."""

    def __init__(self, test: Test, earlier: Test | None) -> None:
        self.test = test
        self.steps = Counter(test.steps)
        self.unchanged = set(earlier.assertions if earlier and earlier.cases == test.cases else ())
        self.assertions = _Index(test.assertions, lambda one: one.facts.words)
        known = set(earlier.handed_over if earlier else ())
        self.handovers: _Index[Handover] = _Index(
            (one for one in test.handed_over if one not in known), lambda one: one.covers.words
        )
        rows = [case.facts for case in test.cases]
        if all(len(row.values) <= 1 for row in rows):  # none, or lists that are combined with each other
            rows = [Facts.join(rows)]
        self._rows = _Index(rows, lambda row: row.words)

    def variants(self, assertion: Assertion, near: Facts) -> Iterator[Facts]:
        """Yield what one of its assertions is about, in each of the cases that are nearest to something."""
        return (Facts.join([assertion.facts, row]) for row in self._rows.nearest(near.words))


class Successors:
    """The running tests of the changed files. `data` is the text of the changed data files."""

    def __init__(self, old: Iterable[Test], now: Sequence[Test], data: str) -> None:
        self._old = {test.id: test for test in old}
        self._data = data
        new_first = sorted(now, key=lambda test: test.id in self._old)
        self._tests = _Index(new_first, _words)
        self._copies: dict[object, list[Test]] = defaultdict(list)
        for test in new_first:
            self._copies[_content(test)].append(test)
        self._witness = cache(_Witness)

    def heir(self, test: Test) -> Test | None:
        """Return the test that a vanished one became, if it was moved, renamed or doubled."""
        if copies := self._copies.get(_content(test)):
            return max(copies, key=lambda other: (other.id not in self._old, other.name == test.name))
        new = [other for other in self._related(test) if other.id not in self._old]
        best = max(new, key=lambda other: _likeness(test, other), default=None)
        return best if best and _likeness(test, best) > ALIKE else None

    def lost_assertions(self, test: Test, heir: Test | None) -> list[Assertion]:
        if heir and heir.assertions == test.assertions:
            return []
        kept = set(heir.assertions if heir else ())
        gone = [one for one in test.assertions if one not in kept]
        if heir and Counter(heir.steps) < Counter(test.steps):
            # Only lines were deleted. An assertion that is repeated after each step counts each time.
            gone = _surplus(test.assertions, heir.assertions)
        spare = _Index(_surplus(heir.assertions, test.assertions) if heir else [], _clues)
        related = self._related(test) if 0 < len(gone) <= MOST_PARTS else None
        lost = []
        for one in gone:
            others = self._tests.sharing(one.facts.words, MOST_PARTS) if related is None else related
            if any(self._checks(other, one, test, heir) for other in chain(filter(None, [heir]), others)):
                continue
            if not spare.take(_clues(one), partial(_edit_rank, one)):
                lost.append(one)
        return lost

    def lost_cases(self, test: Test, heir: Test | None) -> list[Case]:
        before, now = set(test.cases), set(heir.cases if heir else ())
        gone = [case for case in test.cases if case not in now]
        new = (home for other in (self._related(test) if gone else []) for home in self._new_homes(other))
        homes = _Index(new, lambda home: home.words)
        lost = [
            case
            for case in gone  # a data file needs no test to hold the case
            if not any(
                self._mostly_in(case.facts, home) for home in (Facts(), *homes.nearest(case.facts.words))
            )
        ]
        edited = sum(case not in before for case in heir.cases) if heir else 0
        return lost if len(lost) > edited else []

    def is_absorbed(self, test: Test) -> bool:
        """Tell whether another test does all that one without assertions did."""
        return any(test.facts.names <= other.facts.names for other in self._related(test))

    def _related(self, test: Test) -> list[Test]:
        """Return the tests that share most with this one: those with its rarest words, new ones first."""
        return self._tests.sharing(_words(test), MOST_TESTS)

    def _checks(self, other: Test, assertion: Assertion, owner: Test, heir: Test | None) -> bool:
        witness = self._witness(other, owner if other is heir else self._old.get(other.id))
        facts = assertion.facts
        for given in witness.handovers.nearest(facts.words):
            if facts.within(given.covers) and _is_strict_enough(given.demand, assertion):
                return True
        for candidate in witness.assertions.nearest(facts.words):
            if not _is_strict_enough(candidate.demand, assertion):
                continue
            if candidate in witness.unchanged:
                # It was there before, so it stands in only for one that said nothing more.
                if _implies(candidate, assertion) if other is heir else _repeats(owner, witness, candidate):
                    return True
            elif any(self._covers(one, candidate, assertion) for one in witness.variants(candidate, facts)):
                return True
        return False

    def _covers(self, variant: Facts, new: Assertion, old: Assertion) -> bool:
        if not _same_subject(old.facts, variant):
            return False
        # The same call, with its expected value written in another way.
        calls = (side for side in old.sides if side.names and side.values)
        if new.demand is Demand.EXACT and any(call.within(variant) for call in calls):
            return True
        return not self._not_in_data(old.facts.values - variant.values - IMPLIED)

    def _new_homes(self, test: Test) -> list[Facts]:
        earlier = self._old.get(test.id)
        if earlier is None:
            return [test.facts, *(Facts.join([test.facts, case.facts]) for case in test.cases)]
        parts: list[Case | Assertion] = [*test.cases, *test.assertions]
        known = {*earlier.cases, *earlier.assertions}
        return [part.facts for part in parts if part not in known]

    def _mostly_in(self, case: Facts, home: Facts) -> bool:
        missing = len(self._not_in_data(case.values - home.values)) + len(case.names - home.names)
        return 3 * missing <= len(case.values) + len(case.names)

    def _not_in_data(self, values: frozenset[Value]) -> set[Value]:
        return {value for value in values if not self._data or str(value).strip() not in self._data}


def _surplus(these: Sequence[Assertion], those: Sequence[Assertion]) -> list[Assertion]:
    """Subtract one list from the other. Among equals, those with the same text cancel first."""
    texts, left = Counter((one, one.code.shape) for one in those), Counter(those)
    reworded = []
    for one in these:
        texts[one, one.code.shape] -= 1
        if texts[one, one.code.shape] < 0:
            reworded.append(one)
        else:
            left[one] -= 1
    surplus = []
    for one in reworded:
        left[one] -= 1
        if left[one] < 0:
            surplus.append(one)
    return surplus


def _content(test: Test) -> object:
    return test.facts, tuple(test.steps), tuple(test.cases)


def _clues(assertion: Assertion) -> set[Hashable]:
    return {*assertion.facts.words, (assertion.code.shape,)}


def _is_strict_enough(demand: Demand, old: Assertion) -> bool:
    return old.demand is not Demand.EXACT or demand is not Demand.LOOSE


def _implies(strict: Assertion, weak: Assertion) -> bool:
    return strict.demand > weak.demand and weak.facts.within(strict.facts)


def _repeats(test: Test, other: _Witness, assertion: Assertion) -> bool:
    """Tell whether a test only did what another does: line for line, or as one of its assertions."""
    if test.cases:
        return False
    if _is_part_of(test, other):
        return True
    return len(test.assertions) == 1 and test.facts in other.variants(assertion, test.facts)


@lru_cache(maxsize=256)
def _is_part_of(test: Test, other: _Witness) -> bool:
    return test.facts.within(other.test.facts) and Counter(test.steps) <= other.steps


@lru_cache(maxsize=4096)
def _words(test: Test) -> frozenset[Value]:
    return Facts.join([test.facts, *(case.facts for case in test.cases)]).words


def _likeness(old: Test, new: Test) -> float:
    mine, theirs = _words(old), _words(new)
    shared = len(mine & theirs)
    return shared / max(1, len(mine) + len(theirs) - shared) + (ALIKE if _is_named_after(old, new) else 0)


def _is_named_after(old: Test, new: Test) -> bool:
    """Tell whether a test has another's name, as `test_cart_add` has that of `TestCart::test_add`."""
    owner, _, name = old.name.rpartition("::")
    new_name = new.name.rpartition("::")[2]
    joined = re.sub(r"_|tests?(case)?", "", f"{owner}{name}".lower())
    return name == new_name or joined == re.sub(r"_|tests?(case)?", "", new_name.lower())


def _same_subject(old: Facts, new: Facts) -> bool:
    renamed = bool(new.names) and len(old.values & new.values) > 1
    return not old.names or not old.names.isdisjoint(new.names | new.values) or renamed


def _edit_rank(old: Assertion, new: Assertion) -> int:
    return _is_edit(old, new) * (1 + (old.code.shape == new.code.shape))


def _is_edit(old: Assertion, new: Assertion) -> bool:
    """Tell whether one assertion is another with a new example, or with a renamed subject."""
    if old.demand is Demand.EXACT and new.demand is not Demand.EXACT:
        return False
    same_values = bool(old.facts.values) and old.facts.values == new.facts.values
    renamed = bool(new.facts.names) and (same_values or old.code.shape == new.code.shape)
    return renamed or _same_subject(old.facts, new.facts) or _looks_elsewhere(old, new)


def _looks_elsewhere(old: Assertion, new: Assertion) -> bool:
    """Tell whether a comparison keeps its expected value, and gets the actual one from another fixture."""
    if len(old.sides) != 2 or len(new.sides) != 2:
        return False
    return any(
        expected.values and expected in old.sides and (actual.names or not actual.values)
        for expected, actual in (new.sides, new.sides[::-1])
    )


def widened(test: Test, heir: Test) -> tuple[Assertion, Assertion] | None:
    """Find a comparison that a test still makes, but only with a wider tolerance: as it was, and as it is."""
    now: dict[Facts, tuple[Assertion, Tolerance]] = {}
    for new in (*heir.assertions, *heir.by_row):
        narrowest = now.get(new.compares)
        if new.tolerance and (not narrowest or narrowest[1].is_wider_than(new.tolerance)):
            now[new.compares] = new, new.tolerance
    for old in (*test.assertions, *test.by_row):
        if old.tolerance and (found := now.get(old.compares)) and found[1].is_wider_than(old.tolerance):
            return old, found[0]
    return None
