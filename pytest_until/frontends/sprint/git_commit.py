"""`git commit` as the user would run it, hooks and signature included, but with nobody there to answer."""

import time
from collections.abc import Collection
from pathlib import Path

from pytest_until.frontends.run import Run
from pytest_until.model import CannotCheck
from pytest_until.support import interrupts, process
from pytest_until.support.masking import clip
from pytest_until.workspace.git import nul_joined
from pytest_until.workspace.git_state import GitState
from pytest_until.workspace.repository import NO_HOOKS, Repository

LIFE = "commit.alive"
HOOKS_TIMEOUT_S, SIGNING_TIMEOUT_S, LOCK_PATIENCE_S = 1800, 10, 10
# Through these, gpg and ssh would ask for a passphrase.
WAYS_TO_ASK = ("GPG_TTY", "DISPLAY", "WAYLAND_DISPLAY", "SSH_ASKPASS")


class IndexLocked(CannotCheck):
    """Nothing is wrong with the work, but it cannot be committed until the user removes the lock."""


def commit(run: Run, paths: Collection[str], message: str) -> str:
    """Commit these paths as they are in the tree. Return why git refused, or "" if it did not."""
    repository = run.repository
    _require_signature(run)  # a cached passphrase may have expired since the last commit
    listed = nul_joined(map(repository.from_top, paths))
    _wait_for_the_index(repository)
    repository.git("update-index", "-z", "--add", "--remove", "--replace", "--stdin", stdin=listed)
    return _git(run, "commit", "--quiet", "--cleanup=whitespace", f"--file={_file(run, message)}")


def files_between(repository: Repository, old: str, new: str = "HEAD") -> list[str]:
    names = repository.git.fields("diff-tree", "-r", "-z", "--name-only", old, new, "--")
    return list(map(repository.from_root, names))


def leave_out(run: Run, paths: Collection[str]) -> None:
    """Take files that a hook added out of the last commit."""
    listed = nul_joined(map(run.repository.from_top, paths))
    options = ("--quiet", "--pathspec-from-file=-", "--pathspec-file-nul")
    run.repository.git(*NO_HOOKS, "--literal-pathspecs", "reset", "HEAD^", *options, stdin=listed)
    if refusal := _git(run, *NO_HOOKS, "commit", "--quiet", "--amend", "--no-edit", "--allow-empty"):
        raise CannotCheck(f"a commit hook adds files of yours, and git could not take them out: {refusal}")


def require_working(run: Run, message: str) -> None:
    """Raise if no commit could succeed, whatever it held. Leave the tree and the index as they were."""
    repository = run.repository
    _wait_for_the_index(repository)
    _require_signature(run)
    tree, position = run.snapshots.take(), GitState.read(repository)
    try:
        for hook, *args in (["pre-commit"], ["commit-msg", str(_file(run, message))]):
            command = ("hook", "run", "--ignore-missing", hook, "--", *args)
            # A formatter fails once, having mended what it found.
            if _git(run, *command) and (refusal := _git(run, *command)):
                raise CannotCheck(f"the {hook} hook fails on the unchanged tree: {refusal}")
    finally:
        position.go_back(GitState.read(repository), repository)
        if (rewritten := run.snapshots.take()) != tree:
            run.save("hooks", rewritten, "what the commit hooks made of the unchanged tree")
            run.snapshots.restore(tree)


def _wait_for_the_index(repository: Repository) -> None:
    """An editor that runs `git status` locks it for a moment, which must not end the night."""
    lock = repository.git_dir / "index.lock"
    try:
        held_since = min(lock.stat().st_mtime, time.time())
    except FileNotFoundError:
        return
    while lock.exists():
        if time.time() > held_since + LOCK_PATIENCE_S:
            raise IndexLocked(
                f"git cannot commit while {lock} exists. A git command that was killed leaves it behind: "
                "if none is running, delete it and start the sprint again."
            )
        interrupts.sleep_until(time.time() + process.POLL_S)


def _require_signature(run: Run) -> None:
    """Make a commit that nothing points to: it needs the user's name, and key if they sign."""
    signs = run.repository.git.ask("config", "--type=bool", "commit.gpgsign") == "true"
    trial = ("commit-tree", "-S" if signs else "--no-gpg-sign", "-m", "trial", "HEAD^{tree}")
    refusal = _git(run, *trial, timeout_s=SIGNING_TIMEOUT_S)
    if refusal and signs:
        advice = "Signing must work with no prompt: unlock the key, or turn commit.gpgsign off."
        raise CannotCheck(f"git cannot sign a commit: {refusal} {advice}")
    if refusal:
        raise CannotCheck(f"git cannot make a commit: {refusal}")


def _file(run: Run, message: str) -> Path:
    path = run.trees.folder / "sprint-message"
    path.write_text(message, encoding="utf-8")
    return path


def _git(run: Run, *args: str, timeout_s: float = HOOKS_TIMEOUT_S) -> str:
    env = {name: value for name, value in run.runner.here.env.items() if name not in WAYS_TO_ASK}
    life_file = run.trees.folder / LIFE
    ended = process.run(
        ["git", *args], cwd=run.repository.top, env=env, timeout_s=timeout_s, life_file=life_file
    )
    if ended.cut_short:
        return f"it gave no answer in {timeout_s} s, as if it were waiting for someone."
    return clip(ended.output.strip() or f"exit status {ended.status}.", 1500) if ended.status else ""
