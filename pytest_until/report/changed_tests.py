"""Which changes to tests a person must decide on, and which findings only repeat them."""

import textwrap
from collections.abc import Sequence

from pytest_until.events import Finding, Finished, TestChange, Turn
from pytest_until.support.nodeids import containers, file_of, function_of

LEAST_GROUPED = 3


def new_meanings(event: Turn | Finished) -> list[TestChange]:
    return [change for change in event.test_changes if change.kind == "new-meaning"]


def grouped(changes: Sequence[TestChange]) -> list[TestChange]:
    """Make one entry of the many tests of a file or class that went the same way and have no successor."""
    groups: dict[tuple[str, str], list[TestChange]] = {}
    for change in changes:
        holder = change.check if change.new else change.check.rpartition("::")[0] or change.check
        groups.setdefault((holder, change.what.replace(change.check, "Each")), []).append(change)
    return [
        entry
        for (holder, what), group in groups.items()
        for entry in (
            [TestChange("new-meaning", f"{holder} ({len(group)} tests)", what, group[0].path, "", "")]
            if len(group) >= LEAST_GROUPED
            else group
        )
    ]


def harmless(result: Finished) -> dict[str, list[str]]:
    """Name the tests that changed and kept their meaning, under a label for how."""
    labels = {"repaired": "tests repaired", "renamed": "tests that follow a rename"}
    named = {
        label: [c.check for c in result.test_changes if c.kind == kind] for kind, label in labels.items()
    }
    return {label: names for label, names in named.items() if names}


def other_findings(event: Turn | Finished) -> list[Finding]:
    """Leave out each finding that says only that a listed test has a new meaning. Old failures come last."""
    changes = new_meanings(event)
    checks = {change.check for change in changes}
    # A module that no longer imports is one finding, for all of its tests.
    holders = {name for check in checks if "::" in check for name in (file_of(check), *containers(check)[:1])}
    paths = {"", *(path for change in changes for path in (change.path, file_of(change.check)))}

    def repeats(finding: Finding) -> bool:
        listed = function_of(finding.check) in checks
        if finding.kind == "objection":
            return listed and finding.path in paths  # one about the source stands by itself
        return finding.kind == "bent" and (
            listed or finding.check in holders or file_of(finding.check) in checks
        )

    return sorted((finding for finding in event.findings if not repeats(finding)), key=lambda each: each.old)


def sides(change: TestChange) -> tuple[Sequence[str], Sequence[str]]:
    """Return the old lines and the new, without blank ones or the indentation that they share."""
    old, new = ([line for line in text.splitlines() if line.strip()] for text in (change.old, change.new))
    lines = textwrap.dedent("\n".join(old + new)).splitlines()
    return lines[: len(old)], lines[len(old) :]


def as_diff(change: TestChange) -> str:
    old, new = sides(change)
    return "\n".join([*(f"- {line}" for line in old), *(f"+ {line}" for line in new)])
