"""Time the commands that run no whole suite, on a small project and on a large one, as a Markdown table.

    python benchmarks/commands.py

The large project is the small one with many generated files beside it. The agent is scripted.
"""

import tempfile
from collections.abc import Iterator
from pathlib import Path
from statistics import median

from speed import Trial
from speed_projects import Project, environment

FILES, FILES_PER_FOLDER, REPEATS = 50_000, 100, 3
SMALL = Project(
    "toolz",
    "1.0.0",
    "toolz/itertoolz.py",
    "frequencies",
    "toolz/tests/test_itertoolz.py::test_frequencies",
    "assert frequencies('aa') == {'a': 2}",
    "toolz/tests",
)


def enlarge(trial: Trial) -> None:
    for number in range(FILES):
        file = trial.root / f"generated/part{number // FILES_PER_FOLDER}/module{number}.py"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(f"def value():\n    return {number}\n")
    trial.sh(
        "git add -A; git -c gc.auto=0 commit -qm more; git tag -f broken; git gc -q; sleep 1; git status"
    )


def delay_of_the_copies(trial: Trial) -> float:
    """Time a run up to its prompt, in copies that earlier runs made, less the same run in place."""

    def to_the_prompt(options: str) -> float:
        seconds = trial.waits(trial.mend, f"--until {trial.project.target} {options}")[0]
        trial.sh("git checkout -q .")
        return seconds

    trial.reset("broken")
    pairs = [(to_the_prompt(""), to_the_prompt("--until-in-place")) for _ in range(1 + REPEATS)]
    return median(copied - in_place for copied, in_place in pairs[1:])


def timings(trial: Trial) -> Iterator[tuple[str, float]]:
    yield "`pytest`", trial.time("pytest", 1)
    yield "`do-until init`", trial.time("do-until init < /dev/null", None)
    trial.reset("broken")
    waits = trial.waits(f"{trial.mend}\n{trial.add_test}", "--until")
    yield "A one-turn fix: to the prompt", waits[0]
    yield "A one-turn fix: from the agent to the end", waits[1]
    yield "`do-until status`", trial.time("do-until status")
    yield "`do-until report-html`", trial.time("do-until report-html -o $W/report.html")
    yield "`do-until restore start`", trial.time("do-until restore start")
    trial.waits(f"{trial.mend}; echo 'REMAINING: more'", "--until --until-task=mend --until-max=1", 1)
    yield "`do-until accept`", trial.time("do-until accept && ! git diff --quiet")
    trial.reset("broken")
    (trial.work / "action").write_text("Make the tests pass")
    yield "The start of `/until`", trial.time("do-until start --session bench --action-file $W/action")
    trial.sh("do-until cancel --session bench")
    trial.reset("broken")
    yield "That fix with `--until-branch`", sum(trial.waits(trial.mend, "--until --until-branch=fix"))
    yield "What the copies add before the prompt, from the second run on", delay_of_the_copies(trial)


def main() -> None:
    columns = []
    for is_large in (False, True):
        with tempfile.TemporaryDirectory() as work:
            trial = Trial(SMALL, environment(Path(work)), Path(work).resolve())
            if is_large:
                enlarge(trial)
            columns.append(dict(timings(trial)))
    print(f"| Seconds | {SMALL.name} | with {FILES:,} more files |\n|---|---|---|")
    for title in columns[0]:
        print(f"| {title} | {' | '.join(f'{column[title]:.2f}' for column in columns)} |")


if __name__ == "__main__":
    main()
