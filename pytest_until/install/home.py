"""`~/.until`: the hook scripts, and the state of every conversation's loop."""

from pathlib import Path


def until_home() -> Path:
    return Path.home() / ".until"


def private_folder(*parts: str) -> Path:
    """Return a folder under `~/.until` that exists, and that only the user can enter."""
    folder = until_home()
    folder.mkdir(mode=0o700, exist_ok=True)
    for part in parts:
        folder /= part
        folder.mkdir(mode=0o700, exist_ok=True)
        folder.chmod(0o700)
    return folder
