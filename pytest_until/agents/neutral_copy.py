"""A copy of a tree without the files that clients obey, for a reviewer that cannot be told to ignore them."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

CLIENTS = ("agents", "claude", "codex", "copilot", "cursor", "gemini", "opencode", "qwen")
LEFT_OUT = {
    *(form.format(name) for name in CLIENTS for form in (".{}", "{}.md", "{}.local.md", "{}.override.md")),
    *("context.md", "opencode.json", "opencode.jsonc", ".mcp.json", ".cursorrules", ".goosehints", ".git"),
}
KEPT_IN_GITHUB = ("workflows", "actions")  # Copilot's instructions, hooks and skills lie beside them


@contextmanager
def neutral_copy(root: Path) -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="until-review-", ignore_cleanup_errors=True) as folder:
        yield shutil.copytree(root, Path(folder).resolve() / "project", symlinks=True, ignore=_left_out)


def _left_out(folder: str, names: list[str]) -> list[str]:
    if Path(folder).name.casefold() == ".github":
        return [name for name in names if name not in KEPT_IN_GITHUB]
    return [name for name in names if name.casefold() in LEFT_OUT]
