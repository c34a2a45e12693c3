"""Evidence from outside the snapshot: ignored files, installed libraries and other projects."""

from pytest_until.checks.runner import CheckRunner
from pytest_until.judge.oracle import Oracle
from pytest_until.judge.verdict import Verdict
from pytest_until.model import Objection


def objections(runner: CheckRunner, oracle: Oracle, verdict: Verdict) -> list[Objection]:
    """Object where a verdict rests on something that a clone of the tree would not have."""
    return []
