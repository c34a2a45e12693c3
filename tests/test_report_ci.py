"""The scripts in action.yml and in the GitLab example, run against the real gate."""

import re
import textwrap
from pathlib import Path

import pytest

PROJECT = Path(__file__).parents[1]


def script(name):
    """Return the file's one block of several lines."""
    block = re.search(r"^( +)\S.* \|\n((?:\1 .*\n|\n)+)", (PROJECT / name).read_text(), re.MULTILINE)
    return textwrap.dedent(block[2])


@pytest.fixture
def branch(shop):
    """A branch that drops a test."""
    shop.sh("fix; commit; git switch -qc topic; swap $TESTS 'def test_total' 'def unused'; commit")
    return shop


def test_the_action_takes_approval_only_from_a_reviewers_label(branch):
    (branch.scratch / "step").write_text(script("action.yml"))
    branch.env |= {
        "GITHUB_ACTIONS": "true",
        "GITHUB_OUTPUT": str(branch.scratch / "output"),
        "GITHUB_WORKSPACE": str(branch.scratch),
        "RUNNER_TEMP": str(branch.scratch),
        "GATE_BASE": "main",
        "GATE_ARGS": "-m\nnot slow\n",
    }
    step = "bash -eo pipefail $S/step"
    assert "::error file=shop/tests/test_prices.py" in branch.sh(f"GATE_LABEL_ADDED=false {step}", 1)
    assert "does not count" in branch.sh(f"GATE_LABEL_ADDED=true GATE_BY_AUTHOR=true {step}", 1)
    branch.sh(f"GATE_LABEL_ADDED=true GATE_BY_AUTHOR=false {step}")
    outputs = (branch.scratch / "output").read_text()
    assert re.findall("outcome=(.*)", outputs) == ["needs-review", "needs-review", "verified"]
    assert "Verified" in Path(re.findall("reports=(.*)", outputs)[-1], "report.html").read_text()


def test_a_gitlab_label_approves_one_commit(branch):
    (branch.scratch / "job").write_text(script("examples/ci/gitlab.yml"))
    branch.env["CI_MERGE_REQUEST_LABELS"] = "bug,until-approved-" + branch.sh("git rev-parse HEAD").strip()
    job = "CI_MERGE_REQUEST_DIFF_BASE_SHA=$(git rev-parse main) CI_COMMIT_SHA=$(git rev-parse HEAD) sh $S/job"
    branch.sh(job)
    assert "needs-review" in branch.sh(f"git commit -q --allow-empty -m more; {job}", 1)
    assert "<failure" in branch.read("until.xml")
