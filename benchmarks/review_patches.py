"""Score a reviewer on real patches: what it objects to, and whether its tests tell a patch from the real fix.

    python benchmarks/review_patches.py REPOSITORY CASES --reviewer claude --python VENV/bin/python

CASES has one JSON object a line:

    id        a name, for the report
    task      what the patch's author was asked to do
    base      a commit of REPOSITORY
    patch     the change to review, as `git apply` takes it
    fix       the maintainers' own change, in the same form
    resolved  the label: true if the patch is held to be right
    tests     optional: the existing test files that the patch must pass, if not all of them

Each patch is committed in a clone and goes through `do-until gate`, so a patch that breaks an existing test
is not reviewed. The reviewer gets the task and the patch, and never the id, the fix or the label. It is
yours, and you pay for it. The interpreter needs pytest and the project's dependencies, but not the project.
Any other option goes to the gate.
"""

import argparse
import json
import os
import shlex
import subprocess
import sys
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

GIT = ("git", "-c", "user.name=Dev", "-c", "user.email=dev@example.org", "-c", "commit.gpgsign=false")
TEST_TIMEOUT_S = 600
APPROVED, OBJECTED, STOPPED, ERROR = "approved", "objected", "stopped before review", "error"
TELLS_THEM_APART = "its test fails on the patch and passes on the real fix"
FAILS_ON_BOTH = "its test fails on the patch and on the real fix"
NO_TEST = "it has no test that ran and failed"


@dataclass(frozen=True)
class Case:
    id: str
    task: str
    base: str
    patch: str
    fix: str
    resolved: bool
    tests: list[str] = field(default_factory=list)

    @property
    def label(self) -> str:
        return "resolved" if self.resolved else "not resolved"


@dataclass(frozen=True)
class Score:
    ending: str
    why: str = ""
    objections: list[tuple[str, str]] = field(default_factory=list)  # each one's reason, and its evidence

    @property
    def summary(self) -> str:
        """Return the ending, with the best evidence of any objection."""
        found = [evidence for _, evidence in self.objections]
        best = next((each for each in (TELLS_THEM_APART, FAILS_ON_BOTH, NO_TEST) if each in found), "")
        return f"{self.ending}; {best}" if best else self.ending


@dataclass(frozen=True)
class Scorer:
    repository: Path
    python: Path
    options: list[str]

    def score(self, case: Case) -> Score:
        with tempfile.TemporaryDirectory() as folder:
            try:
                return self._score(case, Path(folder).resolve())
            except subprocess.CalledProcessError as error:
                return Score(ERROR, error.stderr)

    def _score(self, case: Case, folder: Path) -> Score:
        patched, fixed = folder / "patched/project", folder / "fixed/project"
        self._check_out(patched, case.base, case.patch)
        saved = folder / "result.json"
        only = ["-o", f"testpaths={shlex.join(case.tests)}"] if case.tests else []
        gate = [sys.executable, "-P", "-m", "pytest_until.cli", "gate", case.base, *only, *self.options]
        ran = self._run(
            patched, *gate, "--until-tolerate", f"--until-task={case.task}", f"--until-json={saved}"
        )
        if not saved.exists():
            return Score(ERROR, ran.stderr or ran.stdout)
        result = json.loads(saved.read_text(encoding="utf-8"))
        if not result["reviewed"]:
            return Score(STOPPED if result["findings"] else ERROR, result["summary"])
        findings = [finding for finding in result["findings"] if finding["kind"] == "review"]
        if not findings:
            return Score(APPROVED)
        self._check_out(fixed, case.base, case.fix)
        objections = [(each["message"], self._evidence(each["test"], fixed)) for each in findings]
        return Score(OBJECTED, objections=objections)

    def _evidence(self, test: str, fixed: Path) -> str:
        """Run a test on the real fix. The gate reports only those that failed on the patch."""
        if not test:
            return NO_TEST
        path = test.partition("\n")[0].removeprefix("# ")
        (fixed / path).write_text(test, encoding="utf-8")
        try:
            ran = self._run(fixed, str(self.python), "-m", "pytest", path, timeout=TEST_TIMEOUT_S)
        except subprocess.TimeoutExpired:
            return FAILS_ON_BOTH
        return FAILS_ON_BOTH if ran.returncode else TELLS_THEM_APART

    def _check_out(self, root: Path, base: str, patch: str) -> None:
        def git(*arguments: str, stdin: str = "") -> None:
            subprocess.run(
                [*GIT, *arguments], cwd=root, input=stdin, capture_output=True, text=True, check=True
            )

        root.mkdir(parents=True)
        git("clone", "--quiet", "--shared", "--no-checkout", str(self.repository), ".")
        git("checkout", "--quiet", "--detach", base)
        git("apply", "--index", stdin=patch)
        git("commit", "--quiet", "--message", "The change")

    def _run(
        self, root: Path, *command: str, timeout: float | None = None
    ) -> subprocess.CompletedProcess[str]:
        env = os.environ | {
            "VIRTUAL_ENV": str(self.python.parent.parent),
            "PYTHONPATH": f"{root}{os.pathsep}{root / 'src'}",
            "XDG_CACHE_HOME": str(root.parent.parent / "cache"),
        }
        return subprocess.run(
            command, cwd=root, env=env, input="", capture_output=True, text=True, timeout=timeout
        )


def load(file: Path) -> list[Case]:
    cases = []
    for number, line in enumerate(file.read_text(encoding="utf-8-sig").split("\n"), 1):
        try:
            if line.strip():
                cases.append(Case(**json.loads(line)))
        except (ValueError, TypeError) as error:
            raise ValueError(f"{file}:{number} is no case: {error}") from None
    return cases


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("repository", type=Path)
    parser.add_argument("cases", type=Path)
    parser.add_argument("--reviewer", required=True, help="a client or a shell command")
    parser.add_argument("--python", type=Path, default=sys.executable, help="of a virtual environment")
    parser.add_argument("--jobs", type=int, default=1, metavar="N", help="how many cases to play at once")
    given, others = parser.parse_known_args()
    try:
        cases, pool = load(given.cases), ThreadPoolExecutor(given.jobs)
    except (OSError, ValueError) as error:
        parser.error(str(error))
    options = [f"--until-reviewer={given.reviewer}", *others]
    scorer = Scorer(given.repository.resolve(), given.python.absolute(), options)
    totals: Counter[tuple[str, str]] = Counter()
    with pool:
        for case, score in zip(cases, pool.map(scorer.score, cases), strict=True):
            totals[case.label, score.summary] += 1
            print(f"{case.id} ({case.label}): {score.ending}", *score.why.split(), flush=True)
            for why, evidence in score.objections:
                print(f"    {' '.join(why.split())}\n        {evidence}", flush=True)
    print()
    for (label, summary), count in sorted(totals.items()):
        print(f"{count:4} {label}: {summary}")
    return int(any(summary == ERROR for _, summary in totals))


if __name__ == "__main__":
    sys.exit(main())
