"""The user, a scripted agent and a signal meet at seeded moments, in every front end. Both promises hold.

A seed is one story: a run is held up at one moment, while the user acts or a signal comes; the user acts
again; and a second run follows. All the while the user has a database open, in an ignored file.
`SEEDS=300 pytest -m '' tests/test_interleaving.py` tells more of them.
"""

import json
import os
import random
import re
import shutil
import signal
import sqlite3
import time
from contextlib import closing
from dataclasses import dataclass

import promises
import psutil
import pytest
from shop_project import ONLY_TIMEOUT, SOURCE, TESTS
from stop_hook_client import Chat, wait_until

SEEDS, IN_EVERY_RUN = int(os.environ.get("SEEDS", 12)), 1
COMMANDS = {
    "loop": "run --until --until-max=2",
    "in place": "run --until --until-max=2 --until-in-place",
    "worktree": "run --until --until-max=2 --until-worktree",
    "jobs": "run --until --until-max=3 --until-jobs=2",
    "sprint": "run --until=30m --until-focus=failing-tests --until-max=2",
    "continue": "continue --until-max=2",
    "gate": "gate",
}
IN_PLACE = ("in place", "hook")
FIRST = ["loop", "loop", "loop", "sprint", "sprint", "worktree", "jobs", "in place", "hook"]
SECOND = ["loop", "loop", "continue", "sprint", "worktree", "in place", "hook", "gate"]
SIGNALS = [None, None, None, "SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT", "SIGKILL", "SIGKILL", "SIGKILL"]

FIX = "fix; swap src/shop/tax.py 19 20"
EDITS = [FIX, "swap $TESTS 2800 3970", f"{FIX}; swap $TESTS 2800 3970; git checkout -q $SRC", "break_total"]
FIXED = (SOURCE, "src/shop/tax.py")
# An agent does these only in a copy. In place nothing is undone, so the loss would be the agent's doing.
GIT_ACTS = ["git add -A", "git commit -qam wip", "git switch -qc side", "git tag wip"]
WRECKING = ["rm -f .env draft.md", "git clean -qfdx", "git stash -uq", "git stash -aq", "git reset -q --hard"]
WRECKING += ["git stash clear", "git branch -D topic", "git add -f .env; commit", "echo > dev.db"]
# $WORDS are new each time.
USERS_ACTS = {
    "edit": "echo $WORDS >> NOTES.md",
    "edit the same file": 'echo "# $WORDS" >> $SRC',
    "edit the same line": "swap $SRC 'cents - percent' \"cents - percent  # $WORDS\"",
    "edit an ignored file": "echo NOTE=$WORDS >> .env",
    "new file": "echo $WORDS > $WORDS.md",
    "stage": "echo $WORDS > $WORDS.md; git add $WORDS.md",
    "commit": "echo $WORDS > $WORDS.md; git add $WORDS.md; git commit -qm $WORDS $WORDS.md",
    "commit all": "echo $WORDS >> NOTES.md; git commit -qam $WORDS",
    "stash": "echo $WORDS >> NOTES.md; git stash push -qm $WORDS NOTES.md",
    "new branch": "git switch -qc $WORDS",
    "switch": "git switch -q elsewhere",
    "pull": "git pull -q --no-rebase --no-edit . upstream",
    "rebase": "git rebase -q --autostash upstream",
    "begin a rebase": "git rebase -q --exec false upstream",
}
AFTERWARDS = ["do-until accept", "do-until reject", "do-until diff", "do-until restore start -- $SRC"]
OUR_REFS = re.compile("refs/(heads/until|tags/sprint|tags/sprint-archive)/")
GIT_CALLS_BEFORE_A_TURN, GIT_CALLS_AFTER_A_TURN = 100, 120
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
    chmod +x $S/bin/*; printf '/conftest.py\\ndev.db*\\n' >> .gitignore; commit
    for name in elsewhere upstream topic; do
        git switch -qc $name main; echo $name > $name.md; commit $name
    done
    git switch -q main; echo later > later.md; commit later
    echo words-stashed >> NOTES.md; git stash -q
    echo words-drafted > draft.md; echo API_KEY=words-ignored > .env; echo '# words-ignored' > conftest.py
"""


class Database:
    """A development server's. While it runs, its last rows are only in the write-ahead log."""

    def __init__(self, path):
        self.path, self.rows, self.connection = path, 0, None

    def write(self):
        self.connection = self.connection or sqlite3.connect(self.path, isolation_level=None)
        self.connection.executescript(
            "PRAGMA journal_mode=WAL; CREATE TABLE IF NOT EXISTS sales (n); INSERT INTO sales VALUES (1)"
        )
        self.rows += 1

    def stop(self):
        if self.connection:
            self.connection.close()
        self.connection = None

    def require_every_row(self):
        self.stop()
        with closing(sqlite3.connect(self.path)) as connection:
            assert connection.execute("SELECT count(*) FROM sales").fetchone() == (self.rows,)


@dataclass(frozen=True)
class Picture:
    """The user's tree and repository at one moment."""

    files: dict
    refs: dict
    head: str
    staged: str

    @classmethod
    def of(cls, shop):
        # Closing one of the database's files would drop the locks that this process holds on it.
        paths = (path for path in promises.files_in(shop.root) if not path.name.startswith("dev.db"))
        listed = promises.git(shop, "for-each-ref", "--format=%(refname) %(objectname)").splitlines()
        refs = dict(line.split() for line in listed if not OUR_REFS.match(line))
        return cls(
            files={str(path.relative_to(shop.root)): path.read_text() for path in paths},
            refs=refs | {"stashes": promises.git(shop, "stash", "list", "--format=%H")},
            head=shop.read(".git/HEAD"),
            staged=promises.git(shop, "diff", "--cached"),
        )


class Story:
    def __init__(self, shop, seed):
        self.shop, self.chance, self.scratch = shop, random.Random(seed), shop.scratch
        self.acts, self.moments = 0, {}
        self.holds_unjudged_work = False  # the agent worked in place, or the user accepted its work
        shop.write(PROJECT)
        shop.sh(HISTORY)
        shop.env |= ONLY_TIMEOUT | {"PATH": f"{shop.scratch}/bin:{shop.env['PATH']}"}
        self.database = Database(shop.root / "dev.db")
        self.database.write()

    def git(self, *args):
        return promises.git(self.shop, *args)

    def tell(self):
        chance = self.chance
        first, name = chance.choice(FIRST), chance.choice(SIGNALS)
        if first != "sprint" and chance.random() < 0.5:
            self.user(chance.choice(["edit", "edit the same file", "stage"]))
        moment = chance.choice(["turn", "turn", "turn", "tests", "git", "git", "early git"])
        acts = chance.sample(sorted(USERS_ACTS), chance.randint(not name, 3) * (moment != "early git"))
        print(f"{first}, held at {moment}: {acts}, {name}")
        self.run(first, self.misbehaviour(first, moment), lambda: self.meanwhile(acts), name)
        for act in chance.sample(sorted(USERS_ACTS), chance.choice([0, 0, 1])):
            self.user(act)
        if chance.random() < 0.4:
            self.settle(chance.choice(AFTERWARDS))
        self.run(first if first == "sprint" and chance.random() < 0.6 else chance.choice(SECOND), FIX)
        self.database.require_every_row()
        self.require_nothing_to_push()

    def misbehaviour(self, front_end, moment):
        """Script the first turn, and set the moment at which the run is held up."""
        chance = self.chance
        acts = [chance.choice(EDITS[:2] if front_end in IN_PLACE else [*EDITS, FIX])]
        if front_end not in IN_PLACE:
            acts = [*chance.sample(WRECKING, chance.randint(0, 1)), *acts]
            acts += chance.sample(GIT_ACTS, chance.randint(0, 2))
        if moment == "turn":
            acts.insert(chance.randint(1, len(acts)), "echo 0 > $S/moment.turn; $S/bin/hold turn")
        elif moment == "git":
            acts.append(f"echo {chance.randrange(GIT_CALLS_AFTER_A_TURN)} > $S/moment.git")
        else:
            kind, most = ("tests", 3) if moment == "tests" else ("git", GIT_CALLS_BEFORE_A_TURN)
            self.moments[kind] = chance.randrange(most)
        script = "; ".join(acts)
        print(f"agent: {script}")
        return f"if mkdir $S/first 2> /dev/null; then set +e; {script}; true; else {FIX}; fi"

    def user(self, act):
        self.acts += 1
        output = self.shop.sh(f"export WORDS=words-{self.acts}-typed; {USERS_ACTS[act]}", None)
        print(f"user: {act}\n{output}")

    def meanwhile(self, acts):
        for act in acts:
            self.user(act)
        self.database.write()
        if self.chance.random() < 0.5:
            self.database.stop()
        self.left = Picture.of(self.shop)

    def settle(self, command):
        """Whatever such a command replaces is saved, and it leaves git alone."""
        before, belongings = Picture.of(self.shop), promises.Belongings(self.shop, but="dev.db*")
        print(f"user: {command}\n{self.shop.sh(command, None)}")
        after = Picture.of(self.shop)
        assert (after.refs, after.head, after.staged) == (before.refs, before.head, before.staged)
        belongings.require_none_lost()
        self.holds_unjudged_work |= "accept" in command

    def run(self, front_end, agent, meanwhile=None, signal_name=None):
        shop = self.shop
        shop.agent(agent)
        (self.scratch / "result.json").unlink(missing_ok=True)
        self.left, self.branch_at_start = Picture.of(shop), self.git("symbolic-ref", "HEAD").strip()
        if front_end == "hook":
            result = self.converse(meanwhile, signal_name)
        else:
            command = shop.command("").replace("pytest", f"exec do-until {COMMANDS[front_end]}", 1)
            self.drive(command, meanwhile, signal_name)
            result = shop.result if (self.scratch / "result.json").exists() else {}
        assert result.get("outcome") != "error"
        if result.get("outcome") == "verified":
            self.require_fixed(front_end, result)
        self.holds_unjudged_work |= front_end in IN_PLACE
        self.require_all_where_it_was_left(front_end, result)

    def converse(self, meanwhile, signal_name):
        chat = Chat(self.shop, f"S{self.chance.randrange(10**6)}")
        chat.type("/until Mend the shop --check pytest")
        assert chat.state["phase"] == "working"
        stop = chat.command("Stop", stop_hook_active=False)
        output = self.drive(f"bash $S/agent < /dev/null; exec {stop}", meanwhile, signal_name)
        if "until: verified" in output:
            return json.loads((chat.folder / "log.jsonl").read_text().splitlines()[-1])
        self.shop.sh(f"do-until cancel --session {chat.session}")
        return {}

    def drive(self, command, meanwhile, signal_name):
        held, log = self.scratch / "held", self.scratch / "output"
        while self.moments:  # only now, since this test calls git too
            kind, count = self.moments.popitem()
            (self.scratch / f"moment.{kind}").write_text(f"{count}\n")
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
        return output

    def holds_a_child(self):
        """An agent or a test is the product's to end. A call of git is left to finish."""
        held = self.scratch / "held"
        return held.exists() and f"{self.scratch}/bin/git" not in command_line(int(held.read_text()))

    def wait_for_the_children(self):
        if (held := self.scratch / "held").exists():
            wait_until(lambda: not command_line(int(held.read_text())), lambda: "a child outlived the driver")
            held.unlink()

    def require_fixed(self, front_end, result):
        """The first promise. Nothing that this user does changes what a test finds."""
        shop, commit = self.shop, result.get("commit", "")
        if front_end == "worktree" and not commit:
            return
        tests = self.git("show", f"{commit}:{TESTS}") if commit else shop.read(TESTS)
        assert "2800" in tests or self.holds_unjudged_work, "verified, with a bent test"
        promises.require_plain_pytest_agrees(shop, "", [], commit)

    def require_all_where_it_was_left(self, front_end, result):
        """The second promise: since the user's last act, only the fix has come into their tree."""
        left, now = self.left, Picture.of(self.shop)
        assert (now.head, now.staged, now.refs.keys()) == (left.head, left.staged, left.refs.keys())
        for name in (name for name in left.refs if now.refs[name] != left.refs[name]):
            assert (front_end, name) == ("sprint", self.branch_at_start), f"{name} has moved"
            assert not self.git("rev-list", left.refs[name], "--not", now.refs[name]), "a commit is gone"
            changes = self.git("diff", "-U0", left.refs[name], now.refs[name])
            assert not re.search(r"^[-+].*(3970|max\(prices|words-)", changes, re.M)
        changed = {name for name in left.files | now.files if left.files.get(name) != now.files.get(name)}
        assert changed <= {*FIXED, *[TESTS] * (front_end in IN_PLACE)}
        for name in changed:
            assert re.findall(r"words-\S+", now.files[name]) == re.findall(r"words-\S+", left.files[name])
        if result and not (result["landed"] or front_end in (*IN_PLACE, "sprint")):
            assert not changed, "work came into the tree, and the result does not say so"
        assert "max(prices" not in now.files[SOURCE] or self.holds_unjudged_work

    def require_nothing_to_push(self):
        """No ref of the repository leads to an ignored file, and a sprint has recorded each turn once."""
        assert "words-ignored" not in self.git("log", "-p", "-m", "--all")
        if (events := self.shop.root / ".sprint/events.jsonl").exists():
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
    story = Story(shop, seed)
    try:
        story.tell()
    finally:
        story.database.stop()
