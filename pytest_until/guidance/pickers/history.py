"""What the project's commits say about where its work, and its trouble, lies."""

import re
from collections import Counter

from pytest_until.model import Lab
from pytest_until.workspace.git import Git

MOST_COMMITS = 500
SWEEP = 30  # files; a commit with more is a reformat or a move
MENDS = re.compile(r"\b(fix|bug|regress|crash|revert)", re.IGNORECASE)


def churn(lab: Lab) -> Counter[str]:
    """Count each file's recent commits. One that mends something counts twice."""
    options = (f"-{MOST_COMMITS}", "--no-merges", "--no-renames", "--no-show-signature", "--relative")
    log = Git(lab.here.root, lab.here.env).ask(
        "log", *options, "--name-only", "-z", "--format=%x01%s", "--", "."
    )
    counts: Counter[str] = Counter()
    for commit in log.split("\x01"):
        subject, *paths = commit.rstrip("\0").split("\0")
        if len(paths) <= SWEEP:
            counts.update({path.removeprefix("\n"): 2 if MENDS.search(subject) else 1 for path in paths})
    return counts
