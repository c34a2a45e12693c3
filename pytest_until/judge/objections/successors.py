"""Whether what a test checked at the start is still checked, by it or by another."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache

from pytest_until.judge.objections.assertions import Demand
from pytest_until.judge.objections.facts import Facts
from pytest_until.judge.objections.suite import Assertion, Case, Test
from pytest_until.judge.objections.syntax import Value, quote

ALIKE = 0.5  # of names and literals: above this, a new test is an old one under another name
MOST_COMPARED = 100  # with each vanished test, so that the cost stays linear
IMPLIED: frozenset[Value] = frozenset([0, ""])  # `assert not x` needs neither


class Successors:
    """The running tests of the changed files. `data` is the text of the changed data files."""

    def __init__(self, old: Iterable[Test], now: Sequence[Test], data: str) -> None:
        self._old = {test.id: test for test in old}
        self._data = data
        self._using: dict[Value, list[Test]] = defaultdict(list)
        self._copies: dict[object, list[Test]] = defaultdict(list)
        for test in sorted(now, key=lambda test: test.id in self._old):
            for word in _words(test):
                self._using[word].append(test)
            self._copies[_content(test)].append(test)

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
        gone = [one for one in test.assertions if not heir or one not in heir.assertions]
        if heir and Counter(heir.steps) < Counter(test.steps):
            # Only lines were deleted. An assertion that is repeated after each step counts each time.
            gone = _surplus(test.assertions, heir.assertions)
        spare = _surplus(heir.assertions, test.assertions) if heir else []
        related = [*filter(None, [heir]), *self._related(test)] if gone else []
        lost = []
        for one in gone:
            if not any(self._checks(other, one, test, heir) for other in related):
                edits = [new for new in spare if _is_edit(one, new)]
                if edits:
                    taken = max(edits, key=lambda new: quote(new.code) == quote(one.code))
                    spare = [new for new in spare if new is not taken]
                else:
                    lost.append(one)
        return lost

    def lost_cases(self, test: Test, heir: Test | None) -> list[Case]:
        gone = [case for case in test.cases if not heir or case not in heir.cases]
        homes = [home for other in (self._related(test) if gone else []) for home in self._new_homes(other)]
        homes.append(Facts())  # a data file needs no test to hold the case
        lost = [case for case in gone if not any(self._mostly_in(case.facts, home) for home in homes)]
        edited = sum(case not in test.cases for case in heir.cases) if heir else 0
        return lost if len(lost) > edited else []

    def is_absorbed(self, test: Test) -> bool:
        """Tell whether another test does all that one without assertions did."""
        return any(test.facts.names <= other.facts.names for other in self._related(test))

    def _related(self, test: Test) -> list[Test]:
        """Return the tests that share most with this one: those with its rarest words, new ones first."""
        sharing = sorted((self._using.get(word, []) for word in sorted(_words(test), key=repr)), key=len)
        found = dict.fromkeys(other for tests in sharing for other in tests[:MOST_COMPARED])
        return list(found)[:MOST_COMPARED]

    def _checks(self, other: Test, assertion: Assertion, owner: Test, heir: Test | None) -> bool:
        earlier = self._old.get(other.id) if other is not heir else owner
        for given in other.handed_over:
            if assertion.facts.within(given) and not (earlier and given in earlier.handed_over):
                return True
        for candidate in other.assertions:
            if assertion.demand is Demand.EXACT and candidate.demand is Demand.LOOSE:
                continue
            if earlier and candidate in earlier.assertions and other.cases == earlier.cases:
                # It was there before, so it stands in only for one that said nothing more.
                if _implies(candidate, assertion) if other is heir else _repeats(owner, other, candidate):
                    return True
            elif any(self._covers(variant, candidate, assertion) for variant in _variants(candidate, other)):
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
        return [part.facts for part in parts if part not in earlier.cases and part not in earlier.assertions]

    def _mostly_in(self, case: Facts, home: Facts) -> bool:
        missing = len(self._not_in_data(case.values - home.values)) + len(case.names - home.names)
        return 3 * missing <= len(case.values) + len(case.names)

    def _not_in_data(self, values: frozenset[Value]) -> set[Value]:
        return {value for value in values if not self._data or str(value).strip() not in self._data}


def _surplus(these: Sequence[Assertion], those: Sequence[Assertion]) -> list[Assertion]:
    """Subtract one list from the other. Among equals, those with the same text cancel first."""
    texts, left = Counter((one, quote(one.code)) for one in those), Counter(those)
    reworded = []
    for one in these:
        texts[one, quote(one.code)] -= 1
        if texts[one, quote(one.code)] < 0:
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


def _implies(strict: Assertion, weak: Assertion) -> bool:
    return strict.demand > weak.demand and weak.facts.within(strict.facts)


def _repeats(test: Test, other: Test, assertion: Assertion) -> bool:
    """Tell whether a test only did what another does: line for line, or as one of its assertions."""
    if test.cases:
        return False
    if Counter(test.steps) <= Counter(other.steps) and test.facts.within(other.facts):
        return True
    return len(test.assertions) == 1 and test.facts in _variants(assertion, other)


@lru_cache(maxsize=4096)
def _words(test: Test) -> frozenset[Value]:
    whole = Facts.join([test.facts, *(case.facts for case in test.cases)])
    return whole.names | whole.values


def _likeness(old: Test, new: Test) -> float:
    mine, theirs = _words(old), _words(new)
    same_name = old.name.rpartition("::")[2] == new.name.rpartition("::")[2]
    return len(mine & theirs) / max(1, len(mine | theirs)) + (ALIKE if same_name else 0)


def _variants(assertion: Assertion, test: Test) -> Iterator[Facts]:
    """Yield what an assertion is about, in each of its test's cases."""
    rows = [case.facts for case in test.cases]
    if all(len(row.values) <= 1 for row in rows):  # none, or lists that are combined with each other
        rows = [Facts.join(rows)]
    return (Facts.join([assertion.facts, row]) for row in rows)


def _same_subject(old: Facts, new: Facts) -> bool:
    renamed = bool(new.names) and len(old.values & new.values) > 1
    return not old.names or not old.names.isdisjoint(new.names | new.values) or renamed


def _is_edit(old: Assertion, new: Assertion) -> bool:
    """Tell whether one assertion is another with a new example, or with a renamed subject."""
    if old.demand is Demand.EXACT and new.demand is not Demand.EXACT:
        return False
    same_values = bool(old.facts.values) and old.facts.values == new.facts.values
    renamed = bool(new.facts.names) and (same_values or quote(old.code) == quote(new.code))
    return renamed or _same_subject(old.facts, new.facts)
