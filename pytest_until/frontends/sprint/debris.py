"""Find the scratch files that an agent left, which no commit should hold."""

import os
import re
from pathlib import PurePosixPath

from pytest_until.checks import layout
from pytest_until.judge.oracle import Oracle
from pytest_until.workspace.trees import Trees

LITTER = re.compile(
    r"\.(bak|backup|orig|rej|old|tmp|temp|sw[op]|log|prof)\d*$|~$|(^|/)nohup\.out$|_output\.txt$"
)
SCRIPT = re.compile(r"\.(py|sh|bash)$")
# Tools find these by their names.
WELL_KNOWN = re.compile(
    r"(^|/)(setup|noxfile|manage|tasks|conf|conftest|fabfile|__init__|__main__)\.py$|^checks/"
)


def find(trees: Trees, before: str, after: str, oracle: Oracle, item: str) -> list[str]:
    """List the new backups and logs, and the new scripts that nothing uses and the item does not name."""
    new = [path for path, each in trees.diff(before, after).items() if not each.old]
    litter = {path for path in new if LITTER.search(path)}

    def is_script(path: str) -> bool:
        in_a_package = trees.content(after, str(PurePosixPath(path).with_name("__init__.py"))) is not None
        is_loose = not in_a_package and not path.startswith(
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
        users = (other for other in trees.names(after, path) if other not in litter)
        return bool(use.search(item)) or any(use.search(trees.text(after, u) or "") for u in users)

    return [path for path in new if (path in litter or is_script(path)) and not is_wanted(path)]


def _use_of(path: str) -> re.Pattern[str]:
    """Match a file's name, or a module's where it is imported, run or quoted. A bare word may be chance."""
    name, stem = re.escape(os.path.basename(path)), re.escape(PurePosixPath(path).stem)
    module = (
        rf"""(?:\bimport\b.*|\bfrom\s+|-m\s+|["'`])[\w.]*\b{stem}\b|\b{stem}(?::\w| (?:script|module|tool))"""
    )
    return re.compile(f"{name}|{module}" if SCRIPT.search(path) else name)
