"""Tests that the agent is not shown. They run in a scratch tree, beside the start's own tests."""

import os
from pathlib import Path

from pytest_until.checks.runner import CheckRunner
from pytest_until.checks.suite import Order
from pytest_until.model import CannotCheck, Result, UsageError

FOLDER = "until_held_out"


def _shared_folder(runner: CheckRunner, tree: str) -> str:
    """Return the folder in which a test of ours gets the fixtures that the project's tests share."""
    folders = [
        os.path.dirname(path)
        for path in runner.facts.tests.intersection(runner.trees.files(tree))
        if path.endswith(".py") and not runner.settings.holds_out(runner.request.root / path)
    ]
    return os.path.commonpath(folders or [""])


class Holdout:
    """Their text is the start's, so that nothing done to the files later can matter."""

    def __init__(self, runner: CheckRunner, start: str) -> None:
        self._paths, self._root = runner.settings.holdout, runner.request.root
        self._files: dict[Path, bytes] = {}
        for path in self._paths:
            files = self._at_the_start(runner, start, path) or self._on_disk(path)
            if not any(file.suffix == ".py" for file in files):
                raise UsageError(f"--until-holdout: there are no tests at {path}")
            self._files |= files

    def _at_the_start(self, runner: CheckRunner, start: str, path: Path) -> dict[Path, bytes]:
        inside = os.path.relpath(path, self._root)
        names = [name for name in runner.trees.files(start) if f"{name}/".startswith(f"{inside}/")]
        return {self._root / name: runner.trees.content(start, name) or b"" for name in names}

    @staticmethod
    def _on_disk(path: Path) -> dict[Path, bytes]:
        found = (file for file in (path, *path.rglob("*")) if "__pycache__" not in file.parts)
        return {file: file.read_bytes() for file in found if file.is_file()}

    def failures(self, runner: CheckRunner, tree: str) -> tuple[Result, ...]:
        if not self._paths:
            return ()
        place = runner.place("trial", tree)
        beside = _shared_folder(runner, tree)
        homes = {path: self._home(path, Path(beside, f"{FOLDER}_{n}")) for n, path in enumerate(self._paths)}
        for file, content in self._files.items():
            given = next(path for path in self._paths if file.is_relative_to(path))
            copy = place.root / homes[given] / file.relative_to(given)
            copy.parent.mkdir(parents=True, exist_ok=True)
            copy.unlink(missing_ok=True)
            copy.write_bytes(content)
        run = runner.tests(place, Order(paths=[str(home) for home in homes.values()], serial=True))
        results = list(run.results.values())
        if not any(result.status != "skipped" for result in results):
            raise CannotCheck("none of the held-out tests ran, so they prove nothing")
        return tuple(result for result in results if result.status == "failed")

    def _home(self, path: Path, elsewhere: Path) -> Path:
        if path.is_relative_to(self._root):
            return path.relative_to(self._root)
        return elsewhere / path.name if path in self._files else elsewhere
