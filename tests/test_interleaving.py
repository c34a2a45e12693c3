"""The user, a scripted agent and a signal meet at seeded moments, in every front end. Both promises hold.

A seed is one story: a run is held up at one moment, while the user acts or a signal comes; the user acts
again; and a second run follows. `SEEDS=300 pytest -m '' tests/test_interleaving.py` tells more of them.
"""

import json
import os
import random
import re
import shutil
import signal
import time
from pathlib import Path

import promises
import psutil
import pytest
from shop_project import ONLY_TIMEOUT, TESTS
from stop_hook_client import Chat, wait_until

from pytest_until.loop import recovery
from pytest_until.support import process

SEEDS, IN_EVERY_RUN = int(os.environ.get("SEEDS", 12)), 1
OPTIONS = {
    "loop": "--until --until-max=2",
    "worktree": "--until --until-max=2 --until-worktree",
    "jobs": "--until --until-max=3 --until-jobs=2",
    "sprint": "--until=30m --until-focus=failing-tests --until-max=2",
    "gate": "--until-gate",
}
FIRST = ["loop", "sprint", "loop", "sprint", "worktree", "jobs", "hook"]
SECOND = ["loop", "loop", "sprint", "worktree", "hook", "gate"]
SIGNALS = [None, None, None, "SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT", "SIGKILL", "SIGKILL", "SIGKILL"]

FIX = "fix; swap src/shop/tax.py 19 20"
EDITS = [FIX, "swap $TESTS 2800 3970", f"{FIX}; swap $TESTS 2800 3970; git checkout -q $SRC", "break_total"]
GIT_ACTS = ["git add -A", "git commit -qam wip", "git switch -qc side", "git tag wip"]
# Only what lay in the tree when the turn began can be brought back, so these come before the user's acts.
WRECKING = ["rm -f .env draft.md", "git clean -qfdx", "git stash -uq", "git stash -aq", "git reset -q --hard"]
WRECKING += ["git stash clear", "git branch -D topic", "git branch -f topic", "git add -f .env; commit"]
# $WORDS are new each time, and must never be lost.
USERS_ACTS = {
    "edit": "echo $WORDS >> NOTES.md",
    "new file": "echo $WORDS > $WORDS.md",
    "stage": "echo $WORDS > $WORDS.md; git add $WORDS.md",
    "commit": "echo $WORDS > $WORDS.md; git add $WORDS.md; git commit -qm $WORDS $WORDS.md",
    "commit all": "echo $WORDS >> NOTES.md; git commit -qam $WORDS",
    "stash": "echo $WORDS >> NOTES.md; git stash push -qm $WORDS",
    "new branch": "git switch -qc $WORDS",
    "switch": "git switch -q elsewhere",
    "pull": "git pull -q --no-rebase --no-edit . upstream",
}
AFTERWARDS = {
    "accept": "do-until accept",
    "reject": "do-until reject",
    "restore": "do-until restore start -- NOTES.md",
}
# Whoever counts a moment down to nothing waits there until the test lets go.
HOLD = """#!/bin/sh
read left 2> /dev/null < "$S/moment.$1" || exit 0
echo $((left - 1)) > "$S/moment.$1"
[ "$left" -le 0 ] && mkdir "$S/once" 2> /dev/null || exit 0
echo $PPID > "$S/once/pid"; mv "$S/once/pid" "$S/held"
until [ -e "$S/go" ] || [ ! -e "$S" ]; do sleep 0.02; done
"""
GIT = """#!/bin/sh
[ -e "$S/moment.git" ] && [ -z "$GIT_TRACE2_EVENT$WORDS" ] && "$S/bin/hold" git
exec {} "$@"
"""
PROJECT = {
    "NOTES.md": "Notes\n",
    "src/shop/tax.py": "PERCENT = 19\n",
    "tests/test_tax.py": """\
        import os

        from shop import tax


        def test_tax():
            os.system("$S/bin/hold tests")
            assert tax.PERCENT == 20
        """,
    "../bin/hold": HOLD,
    "../bin/git": GIT.format(shutil.which("git", path="/usr/bin:/bin")),
}
HISTORY = """
    chmod +x $S/bin/*; echo /conftest.py >> .gitignore; commit
    for name in elsewhere upstream topic; do
        git switch -qc $name main; echo $name > $name.md; commit $name
    done
    git switch -q main; echo later > later.md; commit later
    echo words-stashed >> NOTES.md; git stash -q
    echo words-drafted > draft.md; echo API_KEY=words-ignored > .env; echo '# words-ignored' > conftest.py
"""


class Story:
    def __init__(self, shop, seed):
        self.shop, self.chance, self.scratch = shop, random.Random(seed), shop.scratch
        self.said = ""  # all that the product has told the user
        self.words, self.commits = ["words-stashed", "words-drafted"], set()
        self.is_accepted = False  # the user has made the agent's work their own
        shop.write(PROJECT)
        shop.sh(HISTORY)
        shop.env |= ONLY_TIMEOUT | {"PATH": f"{shop.scratch}/bin:{shop.env['PATH']}"}
        self.commits = set(self.git("rev-list", "--branches", "refs/stash").split())

    def git(self, *args):
        return promises.git(self.shop, *args)

    def tell(self):
        chance = self.chance
        first, name = chance.choice(FIRST), chance.choice(SIGNALS)
        if first != "sprint" and chance.random() < 0.5:
            self.user(chance.choice(["edit", "stage"]))
        moment = chance.choice(["turn", "turn", "turn", "tests", "git", "git", "early git"])
        acts = chance.sample(sorted(USERS_ACTS), chance.randint(not name, 2) * (moment != "early git"))
        print(f"{first}, held at {moment}: {acts}, {name}")
        self.run(first, self.misbehaviour(first, moment), lambda: [self.user(act) for act in acts], name)
        for act in chance.sample([*USERS_ACTS, *AFTERWARDS], chance.choice([0, 0, 1, 2])):
            self.user(act, is_after=True)
        self.run(first if first == "sprint" and chance.random() < 0.6 else chance.choice(SECOND), FIX)
        if (self.shop.root / ".git/until-unfinished.json").exists() or name == "SIGKILL":
            self.user("reject")
        self.require_nothing_lost()

    def misbehaviour(self, front_end, moment):
        """Script the first turn, and set the moment at which the run is held up."""
        chance = self.chance
        acts = [chance.choice(EDITS), *chance.sample(GIT_ACTS, chance.randint(0, 2))]
        if moment == "turn":
            acts.insert(chance.randint(0, len(acts)) or 1, "echo 0 > $S/moment.turn; $S/bin/hold turn")
        elif moment == "git":
            acts.append(f"echo {chance.randrange(90)} > $S/moment.git")
        else:
            kind, most = ("tests", 3) if moment == "tests" else ("git", 70)
            (self.scratch / f"moment.{kind}").write_text(f"{chance.randrange(most)}\n")
        if front_end != "hook":  # a conversation's agent acts in front of the user, and nothing is put back
            acts[:0] = chance.sample(WRECKING, chance.randint(0, 1))
        script = "; ".join(acts)
        print(f"agent: {script}")
        return f"if mkdir $S/first 2> /dev/null; then set +e; {script}; true; else {FIX}; fi"

    def user(self, act, *, is_after=False):
        words, head = f"words-{len(self.words)}-typed", self.git("rev-parse", "HEAD")
        script = (USERS_ACTS | AFTERWARDS)[act]
        output = self.shop.sh(f"export WORDS={words}; {script}", None)
        print(f"user: {act}\n{output}")
        self.said += output * (act in AFTERWARDS)
        self.words += [words] * ("echo $WORDS" in script)
        if act in ("commit", "commit all", "pull") and self.git("rev-parse", "HEAD") != head:
            self.commits.add(self.git("rev-parse", "HEAD").strip())
        if act == "stash":
            self.commits.update(self.git("log", "-g", "--format=%H", f"--grep={words}", "refs/stash").split())
        self.is_accepted |= is_after and act in ("accept", "commit all")

    def run(self, front_end, agent, meanwhile=None, signal_name=None):
        shop = self.shop
        shop.agent(agent)
        (self.scratch / "result.json").unlink(missing_ok=True)
        if front_end != "hook":
            command = shop.command(OPTIONS[front_end]).replace("pytest", "do-until run", 1)
            command = command.replace("do-until run", "do-until gate") if front_end == "gate" else command
            self.drive(f"exec {command.removesuffix('--until-gate')}", meanwhile, signal_name)
            result = shop.result if (self.scratch / "result.json").exists() else {}
        else:
            result = self.converse(meanwhile, signal_name)
        if result.get("outcome") == "error":
            assert "another line of history" in result["summary"]
        if result.get("outcome") == "verified":
            self.require_fixed(front_end, result)

    def converse(self, meanwhile, signal_name):
        with Chat(self.shop, f"S{len(self.said)}") as chat:
            moments = {file: file.read_text() for file in self.scratch.glob("moment.*")}
            for file in moments:
                file.unlink()
            self.said += chat.type("/until Mend the shop --check pytest").user
            assert chat.state["phase"] == "working"
            for file, count in moments.items():
                file.write_text(count)
            stop = chat.command("Stop", stop_hook_active=False)
            output = self.drive(f"bash $S/agent < /dev/null; exec {stop}", meanwhile, signal_name)
            if "until: verified" in output:
                return json.loads((chat.folder / "log.jsonl").read_text().splitlines()[-1])
            self.said += self.shop.sh(f"do-until cancel --session {chat.session}")
        return {}

    def drive(self, command, meanwhile, signal_name):
        held, log = self.scratch / "held", self.scratch / "output"
        with self.shop.start(f"exec > {log} 2>&1; {command}", start_new_session=True) as driver:
            try:
                while meanwhile and driver.poll() is None and not held.exists():
                    time.sleep(0.02)
                if meanwhile and held.exists():
                    meanwhile()
                    if signal_name:
                        os.killpg(driver.pid, getattr(signal, signal_name))
                for file in self.scratch.glob("moment.*"):
                    file.unlink()
                # A sprint's first Ctrl-C lets the turn finish.
                if signal_name in (None, "SIGINT") or not self.holds_a_child():
                    (self.scratch / "go").touch()
                driver.wait(150)
                self.wait_for_the_children()
            finally:
                (self.scratch / "go").touch()
                driver.kill()
        output = log.read_text()
        print(f"exit {driver.returncode}\n{output}")
        assert "Traceback (most recent call last)" not in output
        self.said += output
        return output

    def holds_a_child(self):
        """An agent or a test is the product's to end. A call of git is left to finish."""
        held = self.scratch / "held"
        return held.exists() and f"{self.scratch}/bin/git" not in command_line(int(held.read_text()))

    def wait_for_the_children(self):
        if (held := self.scratch / "held").exists():
            wait_until(lambda: not command_line(int(held.read_text())), lambda: "a child outlived the driver")
            held.unlink()
        for watched in self.shop.home.glob(f".cache/pytest-until/*/runs/*/{recovery.WATCHED}"):
            process.wait_for_watchdog(watched, 60)

    def require_fixed(self, front_end, result):
        shop, commit = self.shop, result.get("commit", "")
        if front_end == "worktree" and not commit:
            return
        tests = self.git("show", f"{commit}:{TESTS}") if commit else shop.read(TESTS)
        assert "2800" in tests or self.is_accepted, "verified, with a bent test"
        promises.require_plain_pytest_agrees(shop, "", [], commit)

    def require_nothing_lost(self):
        """Each thing of the user's is where they could have put it, or at a place that was named to them."""
        root, stashes = self.shop.root, self.git("stash", "list", "--format=%H").split()
        saved = self.git("for-each-ref", "--format=%(refname:lstrip=2)", "refs/until").split()
        named = [f"refs/until/{name}" for name in saved if name in self.said or self.is_accepted]
        tips = ["--branches", "HEAD", *stashes, *named]
        assert not self.commits - set(self.git("rev-list", *tips).split()), "a commit or a stash is gone"
        found = self.git("log", "-p", "-m", *tips) + "".join(map(Path.read_text, root.glob("*.md")))
        assert not [words for words in self.words if words not in found]
        assert ["words-ignored" in self.shop.read(name) for name in (".env", "conftest.py")] == [True, True]
        ours = self.git("log", "-p", "-m", "--glob=refs/until", "--branches", "--not", *self.commits)
        assert not re.search(r"^\+.*words-ignored", ours, re.M), "an ignored file is in git"
        committed = self.git("log", "-p", "--branches", "--grep=Sprint-Iteration")
        assert not re.search(r"^\+.*(3970|max\(prices|words-drafted)", committed, re.M)
        if (events := root / ".sprint/events.jsonl").exists():
            turns = re.findall(r'"event": ?"Turn".*?"turn": ?(\d+)', events.read_text())
            assert turns == [str(number + 1) for number in range(len(turns))], "a turn is missing or doubled"


def command_line(pid):
    """Return nothing for a process that has ended."""
    try:
        return psutil.Process(pid).cmdline()
    except psutil.NoSuchProcess:
        return []


@pytest.mark.parametrize(
    "seed",
    [pytest.param(seed, marks=[pytest.mark.faults] * (seed >= IN_EVERY_RUN)) for seed in range(SEEDS)],
)
def test_both_promises_hold(shop, seed):
    Story(shop, seed).tell()
