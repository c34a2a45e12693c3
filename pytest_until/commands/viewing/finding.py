"""Find the journals of past and running runs."""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from pytest_until.frontends.stop_hook.session import all_sessions
from pytest_until.model import CannotCheck, UsageError
from pytest_until.report.run import Run
from pytest_until.workspace import runs
from pytest_until.workspace.repository import cache_home, project_cache

# A gate can begin and end while a loop goes on, so the live run need not be the latest.
LATEST_FEW = 5


def of_project(folder: Path) -> list[Path]:
    """List the journals of the project that `folder` lies in, oldest first."""
    conversations = list(_conversations())
    for root in (folder, *folder.parents):
        # A sprint's own folder holds only a copy, without what is going on now.
        found = _in_cache(project_cache(root, os.environ)) or list(root.glob(f".sprint/{runs.LOG}"))
        found += [log for project, log in conversations if project == root]
        if found or (root / ".git").exists():
            return sorted({path.resolve() for path in found}, key=os.path.getmtime)
    return []


def of_all_projects() -> list[Path]:
    caches = cache_home(os.environ).glob("*")
    return [path.resolve() for cache in caches for path in _in_cache(cache)[-LATEST_FEW:]]


def _in_cache(cache: Path) -> list[Path]:
    return [folder / runs.LOG for folder in runs.folders(cache)]


def _conversations() -> Iterator[tuple[Path, Path]]:
    for session in all_sessions():
        with suppress(CannotCheck, OSError):
            if session.log.stat().st_size:
                yield Path(session.load().root), session.log


def running(journals: Iterable[Path]) -> dict[Path, Run]:
    live = {}
    for path in journals:
        # Another run may prune this one, or it may not have recorded its start yet.
        with suppress(OSError, UsageError):
            if (run := Run.read(path)).alive():
                live[path] = run
    return live


def has_live_run(root: str) -> bool:
    """While one goes on in a project, whoever asks about that project may be its agent."""
    return bool(running(of_project(Path(root))[-LATEST_FEW:]))


def named(which: str | None) -> Path:
    given = Path(which or ".").resolve()
    for path in (given, given / runs.LOG):
        if path.is_file():
            return path
    if given.is_dir():
        latest = of_project(given)[-LATEST_FEW:]
        found, missing = list(running(latest)) or latest, f"no run is recorded for {given}"
    else:
        known = [*of_project(Path.cwd()), *(log for _, log in _conversations())]
        found = [path for path in known if path.parent.name == which]
        missing = f"there is no run or path named {which}"
    if not found:
        raise UsageError(f"{missing}; `do-until status` shows what there is")
    return found[-1]
