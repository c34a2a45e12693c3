"""Time each front end beside its baseline, in one run, and print a Markdown table.

    python benchmarks/speed.py [PROJECT ...] [--rows red,eight,green,gate,...]

The agent is scripted: it sleeps, then edits. Its own time is left out, except in the row for jobs.
"""

import argparse
import json
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from statistics import median

from speed_projects import FAULT, PROJECTS, REPOSITORY, Project, check_out, environment, inject, installed

THINK_S, JOB_THINK_S, REPEATS = 3, 30, 5
Row = tuple[str, float, float]  # what was measured, the baseline's seconds, and ours

SNAPSHOTS = """
import json, os, subprocess, sys, time
from pathlib import Path
from pytest_until.frontends.run import Run
from pytest_until.request import Invocation
with Run(Invocation(Path.cwd(), Path.cwd(), sys.executable, dict(os.environ)), "converge") as run:
    run.snapshots.take()
    for n in range(9):
        time.sleep(1.1)
        row = []
        for step in (lambda: subprocess.check_output(["git", "status", "-s"]), run.snapshots.take):
            open(sys.argv[1], "a").write("#\\n")
            began = time.monotonic()
            step()
            row.append(time.monotonic() - began)
        print(json.dumps(row))
"""


def between_turns(stamps: list[float]) -> float:
    return median(begins - ended for ended, begins in zip(stamps[2:-2:2], stamps[3:-1:2], strict=True))


class Trial:
    def __init__(self, project: Project, env: dict[str, str], work: Path) -> None:
        self.project, self.env, self.work = project, env | {"W": str(work)}, work
        self.root = check_out(project, env, work)
        self.source = project.functions[0].partition(":")[0]
        seconds = self.time("pytest")  # it also fills the bytecode caches
        self.repeats = REPEATS if seconds < 5 else 3 if seconds < 30 else 1

    def sh(self, command: str, status: int | None = 0, stdin: str = "") -> str:
        done = subprocess.run(
            command, shell=True, cwd=self.root, env=self.env, input=stdin, capture_output=True, text=True
        )
        if status not in (None, done.returncode):
            raise SystemExit(
                f"{command} exited {done.returncode}:\n{done.stdout[-3000:]}{done.stderr[-3000:]}"
            )
        return done.stdout

    def time(self, command: str, status: int = 0, stdin: str = "") -> float:
        began = time.monotonic()
        self.sh(command, status, stdin)
        return time.monotonic() - began

    def broken(self, faults: int) -> None:
        self.sh("git reset -q --hard sound")
        inject(self.root, self.project.functions[:faults])
        self.sh("git commit -qam faults --allow-empty")

    def edit(self) -> str:
        return f'echo "# $(date +%N)" >> {self.source}'

    def mend_one(self) -> str:
        """Delete the first fault that the prompt shows, in the file that it shows it in."""
        files = " ".join(sorted({function.partition(":")[0] for function in self.project.functions}))
        shown = f"grep -B1 -m1 '{FAULT}' | tr '\\n' ' '"
        delete = f'sed -i "/{FAULT} $(echo $seen | sed "s/.* //")$/d" $f'
        return f'seen=$({shown}); for f in {files}; do case "$seen" in *"$f"*) {delete};; esac; done'

    def until(self, edit: str, options: str, status: int = 0, think_s: float = THINK_S) -> list[float]:
        """Return the times at which the run began, each turn began and ended, and the run ended."""
        stamp = 'date +%s.%N >> "$W/stamps"'
        (self.work / "agent").write_text(f"{stamp}\nsleep {think_s}\n{edit}\n{stamp}\n")
        (self.work / "stamps").write_text(f"{time.time()}\n")
        self.sh(f'DRIVER=$$ COOLDOWN=0 exec pytest --until {options} --until-agent="sh $W/agent"', status)
        return [*map(float, (self.work / "stamps").read_text().split()), time.time()]

    def last_failed(self) -> float:
        self.sh("pytest", 1)
        return median(self.time(f"{self.edit()}; pytest --lf -x", 1) for _ in range(REPEATS))

    def red(self) -> Iterator[Row]:
        self.broken(1)
        stamps = self.until(self.edit(), f"--until-max={REPEATS + 2}", 1)
        self.broken(1)
        yield "Agent exits to next prompt, still red", self.last_failed(), between_turns(stamps)

    def eight(self) -> Iterator[Row]:
        self.broken(8)
        stamps = self.until(self.mend_one(), "")
        assert len(stamps) == 2 + 2 * 8, "each turn must mend one fault"
        ours = sum(end - begin for begin, end in zip(stamps[::2], stamps[1::2], strict=True))
        rerun = 0.0
        for faults in range(8, -1, -1):
            self.broken(faults)
            rerun += self.time("pytest", int(faults > 0))
        yield "All checking in an eight-turn run", rerun, ours

    def green_verdict(self, options: str, *baselines: str) -> list[float]:
        rounds = []
        for _ in range(self.repeats):
            self.broken(1)
            stamps = self.until(self.mend_one(), options)
            rounds.append([*(self.time(f"{self.edit()}; {b}") for b in baselines), stamps[-1] - stamps[-2]])
        return list(map(median, zip(*rounds, strict=True)))

    def green(self) -> Iterator[Row]:
        yield "A green verdict", *self.green_verdict("", "pytest")

    def xdist(self) -> Iterator[Row]:
        serial, parallel, ours = self.green_verdict("-n 2", "pytest", "pytest -n 2")
        yield "A green verdict with `-n 2`", serial, ours
        yield "The same, beside plain `pytest -n 2`", parallel, ours

    def gate(self) -> Iterator[Row]:
        self.broken(0)
        self.sh(f"git switch -qc topic; {self.edit()}; git commit -qam edit; pytest")
        pairs = [(self.time("pytest"), self.time("pytest --until-gate=main")) for _ in range(self.repeats)]
        self.sh("git switch -q main; git branch -D topic")
        yield "The gate, on a green branch", *map(median, zip(*pairs, strict=True))

    def sprint(self) -> Iterator[Row]:
        self.broken(4)
        stamps = self.until(self.mend_one(), "1h --until-max=4 --until-yes")
        plain = median(self.time(f"{self.edit()}; pytest") for _ in range(self.repeats))
        yield "A sprint, from one agent to the next", plain, between_turns(stamps)

    def jobs(self) -> Iterator[Row]:
        seconds = []
        for jobs in (1, 4):
            self.broken(4)
            stamps = self.until(self.mend_one(), f"--until-jobs={jobs}", think_s=JOB_THINK_S)
            seconds.append(stamps[-1] - stamps[0])
        yield f"Four faults, `--until-jobs=4`, {JOB_THINK_S} s a turn", *seconds

    def hook(self) -> Iterator[Row]:
        self.broken(1)
        (self.work / "action").write_text("Make the tests pass")
        (self.work / "check").write_text("pytest exits 0")
        hook = "~/.until/bin/do-until-hook-stop"
        stop = json.dumps({"session_id": "bench", "cwd": str(self.root), "hook_event_name": "Stop"})
        self.sh(
            "do-until setup; do-until start --session bench --action-file $W/action --check-file $W/check"
        )
        seconds = []
        for _ in range(REPEATS + 1):
            self.sh(f"sleep {THINK_S}; {self.edit()}")
            began = time.monotonic()
            assert "NotImplementedError" in self.sh(hook, stdin=stop)
            seconds.append(time.monotonic() - began)
        self.sh("do-until cancel --session bench")
        self.sh(hook, stdin=stop)
        yield "Stop hook, still red", self.last_failed(), median(seconds[1:])
        idle = [
            (self.time("exec true", stdin=stop), self.time(f"exec {hook}", stdin=stop)) for _ in range(100)
        ]
        yield "Stop hook, no loop (baseline: `true`)", *map(median, zip(*idle, strict=True))

    def idle(self) -> Iterator[Row]:
        self.broken(0)
        one = self.sh("pytest --collect-only -q").partition("\n")[0].partition("[")[0]
        both = (installed("without", "pytest"), installed("with", str(REPOSITORY)))
        for title, tests, repeats in (("one test", one, 40), ("the suite", "", 15)):
            pairs = [[self.time(f"{programs}/pytest {tests}") for programs in both] for _ in range(repeats)]
            yield f"Plain pytest on {title}, plugin installed", *map(median, zip(*pairs, strict=True))

    def snapshot(self) -> Iterator[Row]:
        (self.work / "snapshots.py").write_text(SNAPSHOTS)
        pairs = map(json.loads, self.sh(f"python $W/snapshots.py {self.source}").splitlines())
        yield "A snapshot, one file changed", *map(median, zip(*pairs, strict=True))

    def memory(self) -> Iterator[Row]:
        self.broken(1)
        note = 'ps -o rss= -p $DRIVER >> "$W/rss"'
        self.until(f"{self.edit()}\n{note}", "--until-max=100", 1, think_s=0)
        sizes = [int(line.split()[0]) // 1024 for line in (self.work / "rss").read_text().splitlines()]
        shown = ", ".join(str(sizes[turn - 1]) for turn in (1, 10, 50, 100))
        print(f"| {self.project.name} | The driver's memory at turns 1, 10, 50, 100 | | {shown} MB | |")
        return iter(())


ROWS = {
    "sqlparse": "red eight green gate sprint hook idle",
    "networkx": "red eight green gate sprint jobs hook",
    "more-itertools": "red eight green xdist hook",
    "toolz": "red eight green gate hook",
    "sqlglot": "red gate hook",
    "generated": "red snapshot memory",
}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("projects", nargs="*", default=list(PROJECTS))
    parser.add_argument("--rows", type=lambda text: text.split(","))
    args, env = parser.parse_args(), environment()
    print("| Project | What | Baseline | pytest-until | Baseline / ours |\n|---|---|---|---|---|", flush=True)
    for name in args.projects:
        with tempfile.TemporaryDirectory() as work:
            trial = Trial(PROJECTS[name], env, Path(work))
            for row in args.rows or ROWS[name].split():
                measure: Callable[[], Iterator[Row]] = getattr(trial, row)
                for title, baseline, ours in measure():
                    print(
                        f"| {name} | {title} | {baseline:.3g} s | {ours:.3g} s | {baseline / ours:.2f} |",
                        flush=True,
                    )


if __name__ == "__main__":
    main()
