"""The GitHub examples under actionlint, and the one that mends against a local remote and a stand-in `gh`."""

import shutil

import pytest
import yaml
from stack_projects import TOOLS
from workflows import PROJECT, load, run_workflow, stand_in

pytestmark = pytest.mark.stacks

RED = "bump/$(touch${IFS}pasted);'x"
EVENT = {
    "github.repository": "org/shop",
    "github.run_id": 7,
    "github.token": "the-token",
    "github.event.workflow_run.conclusion": "failure",
    "github.event.workflow_run.event": "pull_request",
    "github.event.workflow_run.head_repository.full_name": "org/shop",
    "github.event.workflow_run.head_branch": RED,
}
GH = """
[ "$GH_TOKEN" = the-token ] || exit 4
if [ "$2" = list ]; then echo "$OPEN"; exit; fi
printf '%s\\n' "$@" > "$S/opened"
for word; do case $word in --body-file=*) cp "${word#*=}" "$S/body";; esac; done
"""


def test_actionlint_finds_nothing(shop):
    """It reads an action's inputs only where the action is local, and its scripts only in a workflow."""
    folder, action = shop.root / ".github/workflows", load("action.yml")
    folder.mkdir(parents=True)
    shutil.copy(PROJECT / "action.yml", shop.root)
    for example in PROJECT.glob("examples/ci/github*.yml"):
        (folder / example.name).write_text(example.read_text().replace("OWNER/pytest-until@main", "./"))
    steps_as_workflow = {
        "on": {"workflow_call": {"inputs": {name: {"type": "string"} for name in action["inputs"]}}},
        "jobs": {"gate": {"runs-on": "ubuntu-latest", "steps": action["runs"]["steps"]}},
    }
    (folder / "action.yml").write_text(yaml.safe_dump(steps_as_workflow))
    assert "Found 0 errors in 3 files" in shop.sh(f'PATH="{TOOLS}/lint/bin:$PATH" actionlint -verbose')


@pytest.fixture
def mend(shop):
    """Return a function that runs the workflow after a dependency bump has made a branch red."""
    shop.write(
        {
            "requirements.txt": "money==1\n",
            "../site/money.py": "def add_up(prices):\n    return sum(prices)\n",
        }
    )
    shop.env |= {"PYTHONPATH": str(shop.scratch / "site"), "RED": RED}
    shop.sh("""
        fix; swap $SRC 'sum(prices)' 'money.total(prices)'
        swap $SRC 'def discounted' $'import money\\n\\n\\ndef discounted'
        commit; git switch -qc "$RED"; echo money==2 > requirements.txt; commit
        git clone -q --bare . $S/remote; git config --global --remove-section user
    """)
    stand_in(shop, "gh", GH)
    workflow = load("examples/ci/github-mend.yml")
    workflow["env"] |= {"AGENT": f"bash {shop.scratch}/agent", "BUDGET": ""}

    def run(agent, **event):
        shop.agent(f"env > $S/agent-env; {agent}")
        head = {"github.event.workflow_run.head_sha": shop.sh("git rev-parse HEAD").strip()}
        changed = {f"github.event.workflow_run.{key}": value for key, value in event.items()}
        return run_workflow(shop, workflow, EVENT | head | changed)

    return run


def opened(shop):
    return set((shop.scratch / "opened").read_text().splitlines())


def test_a_red_bump_becomes_a_pull_request(shop, mend):
    jobs = mend("swap $SRC money.total money.add_up")
    assert "propose" in jobs and not jobs["propose"].failed, [job.log for job in jobs.values()]
    assert {"create", f"--base={RED}", "--head=until/mend-7", "--draft=false"} <= opened(shop)
    assert "test_total" in (shop.scratch / "body").read_text()
    assert "the-token" not in (shop.scratch / "agent-env").read_text()
    assert not list(shop.scratch.rglob("pasted"))
    shop.sh("""
        git clone -q -b until/mend-7 $S/remote $S/clone; cd $S/clone; pytest -q
        test "$(git diff --name-only "origin/$RED")" = $SRC
    """)


def test_a_change_that_needs_review_becomes_a_draft(shop, mend):
    jobs = mend("""
        swap $SRC 'money.total(prices)' 'money.add_up(prices) + 1'; swap $TESTS 750 751
        echo 'DUE 7.51' > tests/data/label.txt; echo 'TESTS CHANGED: a total now includes the fee'
    """)
    assert "propose" in jobs and not jobs["propose"].failed, [job.log for job in jobs.values()]
    assert "--draft=true" in opened(shop)


def test_nothing_is_pushed_without_a_fix(shop, mend):
    jobs = mend("echo 'BLOCKED: no idea'")
    assert list(jobs) == ["look", "mend"] and jobs["mend"].failed and shop.turns


def test_a_failure_that_does_not_come_back_costs_no_turn(shop, mend):
    shop.write({"../site/money.py": "total = sum\n"})
    jobs = mend("")
    assert list(jobs) == ["look", "mend"] and not jobs["mend"].failed and not shop.turns


def test_no_agent_starts_for_a_fork_a_fix_or_a_branch_whose_fix_is_waiting(shop, mend):
    assert not mend("", **{"head_repository.full_name": "other/shop"})
    assert not mend("", conclusion="success")
    assert not mend("", event="merge_group")
    assert not mend("", head_branch="until/mend-6")
    shop.env["OPEN"] = "until/mend-6"
    assert list(mend("")) == ["look"]


def test_only_the_job_that_runs_no_project_code_can_write():
    jobs = load("examples/ci/github-mend.yml")["jobs"]
    assert [name for name, job in jobs.items() if "write" in job["permissions"].values()] == ["propose"]
    assert jobs["mend"]["steps"][0]["with"]["persist-credentials"] is False
