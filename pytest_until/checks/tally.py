"""Read from a test runner's output how many tests passed and failed."""

import re
from collections import Counter
from dataclasses import dataclass

COUNT = re.compile(r"(\d+) (pass|fail|error)")
# The closing line of pytest, vitest, jest, cargo and mocha.
SUMMARY = re.compile(
    r"^=* ?\d+ (?:passed|failed|skipped|errors?|deselected|xfailed|xpassed)\b.* in \d.*"
    r"|^ *Tests:? +\d+ [a-z].*|^test result: .*|^ +\d+ (?:passing|failing)\b",
    re.MULTILINE,
)
UNITTEST = re.compile(r"^Ran (\d+) tests? in .*\s+(?:OK|FAILED|NO TESTS RAN)(.*)", re.MULTILINE)
# One line for each test, from go and from runners that speak TAP.
PASSED_LINE = re.compile(r"^ *(?:--- PASS: |ok \d+\b(?!.*# (?i:skip|todo)))", re.MULTILINE)
FAILED_LINE = re.compile(r"^ *(?:--- FAIL: |not ok \d+\b)", re.MULTILINE)
FAILED_NAME = re.compile(
    r"^ *(?:FAILED (?!\()|ERROR (?=\S+\.py)|(?:FAIL|ERROR): |FAIL  |--- FAIL: |not ok \d+ (?:- )?|\u25cf )"
    r"(.+?)(?: - .*| \([\d.]+s\))?\r?$",
    re.MULTILINE,
)
MOST_NAMES = 20


@dataclass(frozen=True)
class Tally:
    passed: int
    failed: int
    names: tuple[str, ...] = ()  # of the first that failed

    @property
    def ran(self) -> int:
        return self.passed + self.failed


def read(output: str) -> Tally | None:
    """Return None if no test runner seems to have written this."""
    counts: Counter[str] = Counter()
    for line in SUMMARY.findall(output):
        counts.update({"pass": 0})
        for number, kind in COUNT.findall(line):
            counts[kind] += int(number)
    for ran, closing in UNITTEST.findall(output):
        others = {kind: int(number) for kind, number in re.findall(r"(\w[\w ]*)=(\d+)", closing)}
        counts["pass"] += max(0, int(ran) - sum(others.values()))  # each failed subtest is counted
        counts["fail"] += sum(others.get(kind, 0) for kind in ("failures", "errors", "unexpected successes"))
    if not counts:
        counts = +Counter(
            {"pass": len(PASSED_LINE.findall(output)), "fail": len(FAILED_LINE.findall(output))}
        )
    names = tuple(sorted(set(FAILED_NAME.findall(output)))[:MOST_NAMES])
    return Tally(counts["pass"], counts["fail"] + counts["error"], names) if counts else None
