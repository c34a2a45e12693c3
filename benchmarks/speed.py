"""Time each front end beside its baseline, in one run, and print a Markdown table.

    python benchmarks/speed.py [PROJECT ...] [--rows fix,review,red,gate,until,sprint,coverage,idle]

The agent and the reviewer are scripted. The agent sleeps, then edits, and its own time is left out.
"""

import argparse
import json
import os
import shlex
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import cached_property
from pathlib import Path
from statistics import median

from speed_projects import (
    FAULT,
    PROJECTS,
    REPOSITORY,
    UNTESTED_CASES,
    Project,
    check_out,
    environment,
    installed,
)

THINK_S, RED_TURNS, IDLE_REPEATS = 2, 5, 20
ROWS = ("fix", "review", "red", "gate", "until", "sprint", "coverage", "idle")
STOP_HOOK = "~/.until/bin/do-until-hook-stop"
Row = tuple[str, float, float]  # what was measured, the baseline's seconds, and ours


class Trial:
    def __init__(self, project: Project, env: dict[str, str], work: Path) -> None:
        self.project, self.work = project, work
        self.env = env | {"W": str(work), "XDG_CACHE_HOME": str(work / "cache")}
        self.root = check_out(project, env, work)
        self.mend = f"sed -i.old '/{FAULT}/d' {project.source}; rm {project.source}.old"
        self.edit = f'echo "# $$" >> {project.source}'
        self.add_test = self.appending(f"def test_added():\n    {project.new_test}")
        stop = {"session_id": "bench", "cwd": str(self.root), "hook_event_name": "Stop"}
        self.stop = json.dumps(stop | {"last_assistant_message": "Done.\n\nVERDICT: approve"})
        self.sh("do-until setup; pytest --collect-only")
        self.plain = self.time("pytest", 1)
        self.sh("mv .pytest_cache $W/after-red")

    def sh(self, command: str, status: int | None = 0, stdin: str = "") -> str:
        done = subprocess.run(
            command, shell=True, cwd=self.root, env=self.env, input=stdin, capture_output=True, text=True
        )
        if status not in (None, done.returncode):
            raise SystemExit(
                f"{command} exited {done.returncode}:\n{done.stdout[-3000:]}{done.stderr[-3000:]}"
            )
        return done.stdout

    def time(self, command: str, status: int | None = 0, stdin: str = "") -> float:
        began = time.monotonic()
        self.sh(command, status, stdin)
        return time.monotonic() - began

    def appending(self, test: str) -> str:
        return f"printf '\\n\\n%s\\n' {shlex.quote(test)} >> {self.project.test_module}"

    def reset(self, tag: str, *, after_red_pytest: bool = False) -> None:
        """Every row begins as a first use does, with nothing kept from the rows before."""
        self.sh("do-until reject", None)
        self.sh(f"git checkout -qfB main {tag}; rm -rf .pytest_cache .sprint $W/cache")
        if after_red_pytest:
            self.sh("cp -R $W/after-red .pytest_cache")

    def waits(self, edit: str, options: str, status: int | None = 0) -> list[float]:
        """Run pytest-until. Return our seconds before, between and after the turns."""
        stamp = "python -S -c 'import time; print(time.time())' >> $W/stamps"
        (self.work / "agent").write_text(f"{stamp}\ncat > $W/prompt\nsleep {THINK_S}\n{edit}\n{stamp}\n")
        (self.work / "stamps").write_text(f"{time.time()}\n")
        self.sh(f'pytest --until-agent="sh $W/agent" --until-json=$W/result.json {options}', status)
        stamps = [*map(float, (self.work / "stamps").read_text().split()), time.time()]
        return [end - begin for begin, end in zip(stamps[::2], stamps[1::2], strict=True)]

    def one_turn_fix(self, options: str = "") -> list[float]:
        self.reset("broken")
        # By itself, a node id would bound the guards to its folder.
        options += "".join(f" --until-guard={path}" for path in self.project.test_paths.split())
        waits = self.waits(f"{self.mend}\n{self.add_test}", f"--until {self.project.target} {options}")
        proof = json.loads((self.work / "result.json").read_text())["proof"]
        assert len(waits) == 2 and f"{self.project.test_module}::test_added" in proof, (waits, proof)
        return waits

    @cached_property
    def unreviewed(self) -> list[float]:
        return self.one_turn_fix()

    def fix(self) -> Iterator[Row]:
        yield "A one-turn fix that adds a test", self.plain, sum(self.unreviewed)
        yield "To the first prompt, with a node id", self.plain, self.unreviewed[0]

    def review(self) -> Iterator[Row]:
        (self.work / "reviewer").write_text(f"sleep {self.plain:.1f}; echo '{{\"objections\": []}}'")
        alone, reviewed = self.unreviewed, self.one_turn_fix('--until-reviewer="sh $W/reviewer"')
        assert json.loads((self.work / "result.json").read_text())["reviewed"]
        yield "That fix with a review as long as the suite (beside none)", sum(alone), sum(reviewed)

    def red(self) -> Iterator[Row]:
        self.reset("broken", after_red_pytest=True)
        last_failed = median(self.time(f"{self.edit}; pytest --lf -x", 1) for _ in range(RED_TURNS))
        self.reset("broken", after_red_pytest=True)
        waits = self.waits(self.edit, f"--until --until-max={RED_TURNS + 1}", 1)
        yield "To the first prompt, after a red `pytest`", self.plain, waits[0]
        yield "Still red (beside `pytest --lf -x`)", last_failed, median(waits[1:-1])

    def gate(self) -> Iterator[Row]:
        self.reset("sound")
        self.sh(f"git checkout -qB topic; {self.add_test}; git commit -qam test")
        yield "The gate, on a branch that edits a test file", self.plain, self.time("do-until gate main")

    def until(self) -> Iterator[Row]:
        self.reset("broken")
        (self.work / "action").write_text("Make the tests pass")
        start = self.time("do-until start --session bench --action-file $W/action")
        self.sh(f"sleep {THINK_S}; {self.mend}; {self.add_test}")
        stop = self.time(f"{STOP_HOOK} | tee /dev/stderr | grep -q 'until: verified'", stdin=self.stop)
        yield "`/until`, green, with an added test", self.plain, start + stop

    def iteration(self, edit: str, options: str) -> list[float]:
        """Return the waits of a sprint whose first turn is committed, and whose second changes nothing."""
        self.reset("sound")
        once = f"[ -e $W/done ] || {{ {edit}; touch $W/done; }}; echo 'SUMMARY: test: add one'"
        self.sh("rm -f $W/done; printf -- '- [ ] Add a test\\n- [ ] Add another\\n' > $W/backlog.md")
        waits = self.waits(once, f"--until 1h --until-yes --until-max=2 {options}", None)
        assert self.sh("git rev-list --count sound..HEAD").strip() == "1", (self.work / "prompt").read_text()
        return waits

    def sprint(self) -> Iterator[Row]:
        waits = self.iteration(self.add_test, "--until-backlog=$W/backlog.md")
        yield "A sprint iteration that adds a test", self.plain, waits[1]

    def coverage(self) -> Iterator[Row]:
        cases = UNTESTED_CASES
        test = (
            f"def test_tariff():\n    from {self.project.package}.tariffs import tariff\n\n"
            f"    assert list(map(tariff, range({cases + 1}))) == [*range(7, {cases + 7}), -1]"
        )
        waits = self.iteration(self.appending(test), "--until-focus=coverage")
        yield "A coverage iteration, mutations included", self.plain, waits[1]
        yield "To a coverage sprint's first prompt", self.plain, waits[0]

    def idle(self) -> Iterator[Row]:
        self.reset("sound")
        both, one = (installed("without", "pytest"), installed("with", str(REPOSITORY))), self.project.target
        pairs = [[self.time(f"{programs}/pytest {one}") for programs in both] for _ in range(IDLE_REPEATS)]
        yield "Plain pytest on one test (beside no plugin)", *map(median, zip(*pairs, strict=True))
        hooks = [
            [self.time(f"exec {program}", stdin=self.stop) for program in ("/usr/bin/true", STOP_HOOK)]
            for _ in range(IDLE_REPEATS)
        ]
        yield "A Stop with no loop (beside `true`)", *map(median, zip(*hooks, strict=True))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("projects", nargs="*", default=list(PROJECTS))
    parser.add_argument("--rows", type=lambda text: text.split(","), default=ROWS)
    args, began = parser.parse_args(), time.monotonic()
    with tempfile.TemporaryDirectory() as home:
        env = environment(Path(home))
        print(
            "| Project | What | Baseline | pytest-until | Ours / baseline | Load |\n|---|---|---|---|---|---|"
        )
        for name in args.projects:
            with tempfile.TemporaryDirectory() as work:
                trial = Trial(PROJECTS[name], env, Path(work).resolve())
                # What is paid with no loop does not depend on the project.
                for row in (row for row in args.rows if row != "idle" or name == args.projects[0]):
                    measure: Callable[[], Iterator[Row]] = getattr(trial, row)
                    for title, baseline, ours in measure():
                        figures = f"{baseline:.3g} s | {ours:.3g} s | {ours / baseline:.2f}"
                        print(f"| {name} | {title} | {figures} | {os.getloadavg()[0]:.1f} |", flush=True)
    print(f"\nIt took {(time.monotonic() - began) / 60:.0f} minutes.")


if __name__ == "__main__":
    main()
