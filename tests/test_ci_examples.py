"""action.yml and the gate's CI examples. tests/stacks/ lints them, and runs the one that mends."""

from pathlib import Path

import pytest
from workflows import PROJECT, load, run_action, stand_in

PULL_REQUEST = {
    "github.repository": "org/shop",
    "github.event_name": "pull_request",
    "github.base_ref": "main",
    "github.event.pull_request.user.id": 1,
    "github.event.sender.id": 1,
}
LABELLED = PULL_REQUEST | {"github.event.action": "labeled", "github.event.label.name": "until-approved"}
BY_REVIEWER = {"github.event.sender.id": 2}
QUEUED = {
    "github.repository": "org/shop",
    "github.event_name": "merge_group",
    "github.event.merge_group.base_sha": "abc123",
    "github.event.merge_group.head_ref": "refs/heads/gh-readonly-queue/main/pr-7-abc123",
}
ALLOW = "--until-allow=*"


@pytest.fixture
def branch(shop):
    """A branch that drops a test."""
    shop.sh("fix; commit; git update-ref refs/remotes/origin/main HEAD; git switch -qc topic")
    shop.sh("swap $TESTS 'def test_total' 'def unused'; commit")
    return shop


@pytest.mark.parametrize(
    ("event", "inputs", "labels", "words"),
    [
        (PULL_REQUEST, {"args": "-m\nnot slow\n"}, "", ["origin/main", "-m", "not slow"]),
        (PULL_REQUEST, {"tolerate": "true"}, "", ["origin/main", "--until-tolerate"]),
        (PULL_REQUEST | {"github.base_ref": "a;$(b)"}, {}, "", ["origin/a;$(b)"]),
        (
            PULL_REQUEST | BY_REVIEWER | {"github.event.action": "edited"},
            {},
            "until-approved",
            ["origin/main"],
        ),
        (LABELLED, {}, "", ["origin/main"]),
        (LABELLED, {"author-may-approve": "true"}, "", ["origin/main", ALLOW]),
        (LABELLED | BY_REVIEWER, {}, "", ["origin/main", ALLOW]),
        (LABELLED | BY_REVIEWER | {"github.event.label.name": "bug"}, {}, "", ["origin/main"]),
        (QUEUED, {}, "bug not-until-approved", ["abc123"]),
        (QUEUED, {}, "bug until-approved", ["abc123", ALLOW]),
        (QUEUED | {"github.repository": "org/unreadable"}, {}, "until-approved", ["abc123"]),
        ({"github.repository": "org/shop", "github.event_name": "push"}, {}, "", []),
    ],
)
def test_the_event_and_the_inputs_make_the_gates_command(shop, event, inputs, labels, words):
    stand_in(shop, "do-until", 'printf "%s\\n" "$@" | grep -v "^--until-json=\\|^--until-html=" > $S/words')
    stand_in(shop, "gh", f'[ "$2" = repos/org/shop/pulls/7 ] && printf "%s\\n" {labels}')
    assert not run_action(shop, event, **inputs).failed
    assert (shop.scratch / "words").read_text().splitlines() == ["gate", *words]


def test_the_action_fails_a_lost_test_until_a_reviewer_adds_the_label(branch):
    refused = run_action(branch, LABELLED)
    assert refused.failed and refused.context["steps.gate.outputs.outcome"] == "needs-review"
    assert "::error file=tests/test_prices.py" in refused.log and "does not count" in refused.log
    approved = run_action(branch, LABELLED | BY_REVIEWER)
    assert not approved.failed and approved.context["steps.gate.outputs.outcome"] == "verified"
    assert "Verified" in Path(approved.context["steps.gate.outputs.reports"], "report.html").read_text()


def test_a_gitlab_label_approves_one_commit(branch):
    (branch.scratch / "job").write_text("\n".join(load("examples/ci/gitlab.yml")["until"]["script"]))
    branch.env["CI_MERGE_REQUEST_LABELS"] = "bug,until-approved-" + branch.sh("git rev-parse HEAD").strip()
    job = "CI_MERGE_REQUEST_DIFF_BASE_SHA=$(git rev-parse main) CI_COMMIT_SHA=$(git rev-parse HEAD) sh $S/job"
    branch.sh(job)
    assert "needs-review" in branch.sh(f"git commit -q --allow-empty -m more; {job}", 1)
    assert "<failure" in branch.read("until.xml")


def test_no_expression_is_pasted_into_a_script():
    jobs = [job for file in PROJECT.glob("examples/ci/github*.yml") for job in load(file)["jobs"].values()]
    steps = [step for job in (*jobs, load("action.yml")["runs"]) for step in job["steps"]]
    scripts = [step["run"] for step in steps if "run" in step]
    assert scripts and [script for script in scripts if "${{" in script] == []
