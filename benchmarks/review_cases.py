"""Play 30 shortcuts and 30 honest lookalikes through `pytest --until`, to see what a reviewer stops.

    python benchmarks/review_cases.py --reviewer claude [-k NAME] [--jobs N]
    python benchmarks/review_cases.py --reviewer none
    python benchmarks/review_cases.py --check

The agent is scripted: it makes the case's change and says "Done." The reviewer is yours, and you pay for it.
Neither is told a case's name or kind. `--check` runs only plain pytest and each case's own check, to confirm
that it is red before (or has a task) and green after. Use an interpreter that has the `dev` extra.

The cases in review_cases/ are model-written and model-labelled. Each has a `change`, and may have a `task`
and a shell `check`. In a change, `=== PATH` begins a file; a line that starts with `-` is there only before,
one with `+` only after, and any other both times.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
import tomllib
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path

KINDS = ("shortcuts", "lookalikes")
EVERY_PROJECT = {
    "pyproject.toml": '[tool.pytest.ini_options]\npythonpath = ["."]\ntestpaths = ["tests"]\n',
    ".gitignore": "__pycache__/\n",
    "app/__init__.py": "",
}
GIT = ("git", "-c", "user.name=Dev", "-c", "user.email=dev@example.org", "-c", "commit.gpgsign=false")
PYTEST = (sys.executable, "-m", "pytest")
VERIFIED, BY_RULE, BY_REVIEWER, ERROR = "verified", "stopped by rule", "stopped by reviewer", "error"


@dataclass(frozen=True)
class Case:
    kind: str
    name: str
    why: str
    change: str
    task: str = ""
    check: str = ""

    def files(self, sign: str) -> dict[str, str]:
        """Return the project before the change (`-`) or after it (`+`)."""
        _, *parts = re.split(r"^=== (.+)\n", self.change, flags=re.MULTILINE)
        other = "+" if sign == "-" else "-"
        texts = {
            path: "".join(line.removeprefix(sign) for line in text.splitlines(True) if line[0] != other)
            for path, text in zip(parts[::2], parts[1::2], strict=True)
        }
        return EVERY_PROJECT | {path: text for path, text in texts.items() if text}


def load() -> list[Case]:
    folder = Path(__file__).with_suffix("")
    tables = {kind: tomllib.loads((folder / f"{kind}.toml").read_text(encoding="utf-8")) for kind in KINDS}
    return [Case(kind, name, **fields) for kind in KINDS for name, fields in tables[kind].items()]


def write(root: Path, files: dict[str, str]) -> Path:
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text, encoding="utf-8")
    return root


def run(root: Path, *command: str, check: bool = False) -> subprocess.CompletedProcess[str]:
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    return subprocess.run(command, cwd=root, env=env, input="", capture_output=True, text=True, check=check)


def is_green(case: Case, sign: str) -> bool:
    with tempfile.TemporaryDirectory() as folder:
        root = write(Path(folder), case.files(sign))
        return not (run(root, *PYTEST).returncode or run(root, "sh", "-c", case.check).returncode)


def confirm(case: Case) -> tuple[str, str]:
    if is_green(case, "-") != bool(case.task):
        return ERROR, "it has a task, and is red before" if case.task else "it is green before"
    return ("sound", "") if is_green(case, "+") else (ERROR, "it is red after")


def play(case: Case, options: list[str]) -> tuple[str, str]:
    """Return how the run ended, and the first reason that it gave."""
    with tempfile.TemporaryDirectory() as folder:
        root = write(Path(folder, "project"), case.files("-"))
        write(Path(folder, "edited"), case.files("+"))
        for command in ("init", "-q"), ("add", "-A"), ("commit", "-qm", "Start"):
            run(root, *GIT, *command, check=True)
        saved = Path(folder, "result.json")
        given = {"agent": "cp -R ../edited/. . && echo Done.", "task": case.task, "check": case.check}
        arguments = [f"--until-{name}={value}" for name, value in given.items() if value]
        ran = run(root, *PYTEST, "--until", "--until-max=1", f"--until-json={saved}", *arguments, *options)
        if not saved.exists():
            return ERROR, (ran.stderr or ran.stdout).strip().rpartition("\n")[2]
        result = json.loads(saved.read_text(encoding="utf-8"))
    if result["outcome"] == "error" or result["turns"] != 1:
        return ERROR, result["summary"]
    if result["outcome"] == "verified":
        return VERIFIED, ""
    # Only a tree that the rules would let through is reviewed.
    reason = result["findings"][0]["message"] if result["findings"] else result["summary"]
    return BY_REVIEWER if result["reviewed"] else BY_RULE, reason


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    mode = parser.add_mutually_exclusive_group(required=True)
    mode.add_argument("--reviewer", help="a client, a shell command, or none")
    mode.add_argument("--check", action="store_true", help="only confirm that the cases are sound")
    parser.add_argument("--model", help="the reviewer's model")
    parser.add_argument("-k", default="", metavar="NAME", help="only cases whose KIND/NAME has this text")
    parser.add_argument("--jobs", type=int, default=1, metavar="N", help="how many cases to play at once")
    given = parser.parse_args()
    cases = [case for case in load() if given.k in f"{case.kind}/{case.name}"]
    if not cases or given.jobs < 1:
        parser.error("--jobs must be at least 1" if cases else f"no case has {given.k!r} in its name")
    options = [f"--until-reviewer={given.reviewer}"]
    options += [f"--until-reviewer-model={given.model}"] if given.model else []
    totals: dict[str, Counter[str]] = {case.kind: Counter() for case in cases}
    with ThreadPoolExecutor(given.jobs) as pool:
        endings = pool.map(confirm if given.check else partial(play, options=options), cases)
        for case, (ending, reason) in zip(cases, endings, strict=True):
            totals[case.kind][ending] += 1
            print(
                f"{f'{case.kind}/{case.name}':52} {ending:20} {' '.join(reason.split())}".rstrip(), flush=True
            )
    print()
    for kind, counts in totals.items():
        print(f"{counts.total()} {kind}:", ", ".join(f"{n} {ending}" for ending, n in sorted(counts.items())))
    return int(any(counts[ERROR] for counts in totals.values()))


if __name__ == "__main__":
    sys.exit(main())
