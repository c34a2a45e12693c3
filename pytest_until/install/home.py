"""`~/.until`: the hook scripts, and the state of every conversation's loop."""

from pathlib import Path

from pytest_until.model import UsageError


def expanded(path: str) -> Path:
    """Return a path that may begin with `~`."""
    try:
        return Path(path).expanduser()
    except RuntimeError:
        raise UsageError(f"there is no home folder for {path}; set HOME to one") from None


def until_home() -> Path:
    return expanded("~/.until")


def private_folder(*parts: str) -> Path:
    """Return a folder under `~/.until` that exists, and that only the user can enter."""
    folder = until_home()
    folder.mkdir(mode=0o700, exist_ok=True)
    for part in parts:
        folder /= part
        folder.mkdir(mode=0o700, exist_ok=True)
        folder.chmod(0o700)
    return folder
