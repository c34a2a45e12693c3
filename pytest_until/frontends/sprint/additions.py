"""What an iteration's new lines may not do: give away a secret, or lean on a file that is never committed."""

import re
from collections.abc import Collection
from pathlib import PurePosixPath

from pytest_until.frontends.run import Run
from pytest_until.frontends.worker import Work
from pytest_until.report import words
from pytest_until.workspace.commits import as_snapshot

# `.env` also holds names and hosts, which documentation may well repeat.
CREDENTIAL = re.compile(r"[\w+/-]{12,}")


def refusal(run: Run, work: Work, users_files: Collection[str]) -> str:
    lines = run.trees.patch(work.before, work.after).split("\n")
    added = "\n".join(line[1:] for line in lines if line.startswith("+") and not line.startswith("+++ "))
    return _secret(run, work, added) or _dependence(run, work, added, users_files)


def _secret(run: Run, work: Work, added: str) -> str:
    candidates = {word for word in CREDENTIAL.findall(added) if re.search(r"\d", word)}
    for word in candidates - set(run.mask("\n".join(candidates)).split("\n")):
        if not run.trees.git("grep", "-lF", "-f", "-", work.before, stdin=word.encode(), ok=(0, 1)):
            return "it writes a secret from .env or the environment into a file, which a commit would publish"
    return ""


def _dependence(run: Run, work: Work, added: str, users_files: Collection[str]) -> str:
    """A mention is only a reason to look: the tests decide, on a tree without those files."""
    named = [path for path in users_files if _is_named(PurePosixPath(path), added)]
    if not named:
        return ""
    committed = as_snapshot(run.trees, work.after, "HEAD")

    def failing(tree: str) -> set[str]:
        results = run.judge.lab.run_tests(
            run.runner.place("trial", run.trees.taking(tree, committed, named)), None
        )
        return {name for name, result in results.items() if result.status == "failed"}

    verdict = run.judge.previous
    lost = failing(work.after) - {*verdict.failing, *verdict.tolerated, *verdict.flaky}
    # What turned green was red before in any case, so the last tree cannot excuse it.
    if lost and (lost := lost - (failing(work.before) - verdict.gained.keys())):
        return f"{min(lost)} fails without {words.some(named, 3)}, which a commit would not hold"
    return ""


def _is_named(path: PurePosixPath, text: str) -> bool:
    name = path.parent.name if path.stem == "__init__" else path.stem if path.suffix == ".py" else path.name
    return name in text and bool(re.search(rf"(?<!\w){re.escape(name)}(?!\w)", text))
