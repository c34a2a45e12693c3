"""Before a sprint's work is judged, take out of it what no commit may hold: the user's files, and debris."""

import filecmp
import os
import re
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path, PurePosixPath

from pytest_until.checks import layout
from pytest_until.judge.oracle import Oracle
from pytest_until.loop.run import Run
from pytest_until.report import words
from pytest_until.workspace.workspace import Change

LITTER = re.compile(
    r"\.(bak|backup|orig|rej|old|tmp|temp|sw[op]|log|prof)\d*$|~$|(^|/)nohup\.out$|_output\.txt$"
)
SCRIPT = re.compile(r"\.(py|sh|bash)$")
# Tools find these by their names.
WELL_KNOWN = re.compile(
    r"(^|/)(setup|noxfile|manage|tasks|conf|conftest|fabfile|__init__|__main__)\.py$|^checks/"
)


def take_out(run: Run, change: Change, label: str, paths: Collection[str], why: str) -> Change:
    """Put these files back as they were before the change. The tree is saved, and the note says where."""
    if not paths:
        return change
    without = run.trees.taking(change.after, change.before, paths)
    written = run.workspace.write(change.after, without, label, why or "by-products", force=paths)
    if why and written.files:
        run.workspace.saved.append(written.saved)
        names = words.some(sorted(written.files), 10)
        run.journal.note(f"{why}: {names}; `{words.restore(written.saved)} -- FILE` has the agent's version")
    return replace(change, after=without)


def touched(run: Run, change: Change, users_files: Collection[str]) -> list[str]:
    """List the user's files that the change touched, and new files that are theirs under another name."""
    root, backup = run.request.root, run.workspace.backup
    changes = run.trees.diff(change.before, change.after)
    new = {path: size for path, each in changes.items() if not each.old and (size := _size(root / path))}
    gone = {changes[path].old for path in users_files if path in changes}
    originals = [*(root / path for path in users_files), *backup.folder.rglob("*")] if new else []
    alike = [file for file in originals if _size(file) in new.values()]
    copies = (
        path
        for path in new
        if changes[path].new in gone or any(filecmp.cmp(file, root / path, shallow=False) for file in alike)
    )
    return [*(path for path in changes if path in users_files), *copies]


def debris(run: Run, change: Change, oracle: Oracle, item: str) -> list[str]:
    """List the new backups and logs, and the new scripts that nothing uses and the item does not name."""
    trees = run.trees
    new = [path for path, each in trees.diff(change.before, change.after).items() if not each.old]
    litter = {path for path in new if LITTER.search(path)}

    def is_script(path: str) -> bool:
        is_loose = not (run.request.root / path).with_name("__init__.py").exists() and not path.startswith(
            tuple(f"{folder}/" for folder in layout.SOURCE_ROOTS)
        )
        return (
            bool(SCRIPT.search(path))
            and not WELL_KNOWN.search(path)
            and is_loose
            and oracle.role(path) == "source"
        )

    def is_wanted(path: str) -> bool:
        use = _use_of(path)
        users = (other for other in trees.names(change.after, path) if other not in litter)
        return bool(use.search(item)) or any(use.search(trees.text(change.after, u) or "") for u in users)

    return [path for path in new if (path in litter or is_script(path)) and not is_wanted(path)]


def _use_of(path: str) -> re.Pattern[str]:
    """Match a file's name, or a module's where it is imported, run or quoted. A bare word may be chance."""
    name, stem = re.escape(os.path.basename(path)), re.escape(PurePosixPath(path).stem)
    module = (
        rf"""(?:\bimport\b.*|\bfrom\s+|-m\s+|["'`])[\w.]*\b{stem}\b|\b{stem}(?::\w| (?:script|module|tool))"""
    )
    return re.compile(f"{name}|{module}" if SCRIPT.search(path) else name)


def _size(file: Path) -> int:
    return file.stat().st_size if file.is_file() else 0
