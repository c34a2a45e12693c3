"""What a reviewer may read: the changed project, the whole patch and the old files, with nothing private."""

import codecs
import os
import re
from collections.abc import Container, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from pytest_until.agents.client import Client
from pytest_until.agents.project_files import HIDING, is_obeyed
from pytest_until.agents.shell import ShellAgent
from pytest_until.checks.runner import CheckRunner
from pytest_until.guidance.review_prompt import OLD_FILES, PATCH
from pytest_until.model import Agent
from pytest_until.support.masking import Masker
from pytest_until.workspace.copying import remove
from pytest_until.workspace.scratch import Scratch
from pytest_until.workspace.trees import SUBMODULE, Entry

WORD = re.compile(r"[\w./-]+")
BUT_THE_PATCH = f"!{os.path.dirname(PATCH)}/\n!{PATCH}\n"


@dataclass(frozen=True)
class Contents:
    tree: str
    patch: str
    withheld: tuple[str, ...]  # changed files of which the patch shows nothing


class ReviewFolder:
    def __init__(self, agent: Agent, runner: CheckRunner, mask: Masker) -> None:
        self._agent, self._runner, self._trees, self._mask = agent, runner, runner.trees, mask
        self.path = runner.checkouts.folder / "review"  # the copy lies in it

    def contents(self, start: str, tree: str) -> Contents:
        """Return what the folder holds for a review of the change from `start` to `tree`."""
        trees = self._trees
        changed = trees.diff(start, tree)
        before, after = self._without_private_files(start, tree)
        shown, patch = trees.diff(before, after), trees.patch(before, after)
        added: dict[str, Entry | None] = {PATCH: trees.entry(patch.encode())}
        for path, change in shown.items():
            if change.old and change.old.mode != SUBMODULE:
                name = trees.repository.from_top(path)
                suffix = ".old" if is_obeyed(name) else ""  # clients look for theirs in every folder
                added[f"{OLD_FILES}/{name}{suffix}"] = change.old
        withheld = tuple(path for path in changed if path not in shown and not self.is_held_out(path))
        return Contents(trees.compose(self._without_orders(before, after), added), patch, withheld)

    @contextmanager
    def checked_out(self, contents: Contents) -> Iterator[Path]:
        """Write the folder among the run's scratch trees, and yield the project's root there."""
        scratch = Scratch(self._runner.snapshots, self.path)
        try:
            scratch.check_out_bare(contents.tree)
            yield scratch.root
        finally:
            remove(self.path)

    def is_held_out(self, path: str) -> bool:
        return self._runner.settings.holds_out(self._runner.request.root / path)

    def _without_private_files(self, start: str, tree: str) -> tuple[str, str]:
        trees, changed = self._trees, self._trees.diff(start, tree)
        files = {*trees.files(start), *changed}
        held_out = dict.fromkeys(filter(self.is_held_out, files))
        self._mask.read_env_files()
        suspects = self._uncommitted(files).union(changed) - held_out.keys()
        old, new = (self._replacements(each, suspects, changed) for each in (start, tree))
        secret = {path: None for path, entry in (*old.items(), *new.items()) if not entry}
        return trees.compose(start, old | held_out | secret), trees.compose(tree, new | held_out | secret)

    def _uncommitted(self, files: set[str]) -> set[str]:
        """List those of the files that HEAD does not have as they are. What it has is no secret."""
        repository = self._trees.repository
        tracked, edited = (
            {*map(repository.from_root, repository.git.ask(*command, "-z").split("\0")[:-1])}
            for command in (["ls-files"], ["diff", "HEAD", "--name-only", "--no-renames"])
        )
        return files - (tracked - edited)

    def _replacements(
        self, tree: str, paths: Iterable[str], changed: Container[str]
    ) -> dict[str, Entry | None]:
        """Map each ignored or secret file to None, and others to a readable or masked version if need be."""
        trees, mask = self._trees, self._mask
        entries: dict[str, Entry | None] = {}
        for path in paths:
            from_top = trees.repository.from_top(path)
            if from_top in self._runner.snapshots.ignored:
                entries[path] = None
                continue
            readable = _text_with_nul(trees.content(tree, path) or b"")
            text = readable or trees.text(tree, path)
            if text is not None and mask.is_secret_file(from_top, text):
                only_quotes_one = path in changed and not mask.is_secret_file(from_top, mask(text))
                entries[path] = trees.entry(mask(text).encode()) if only_quotes_one else None
            elif readable and path in changed:
                entries[path] = trees.entry(readable.encode())
        return entries

    def _without_orders(self, start: str, tree: str) -> str:
        """Take out the files that a client would obey, but for the start's lists of what no model may read.

        A command gets all as at the start, and its own script too.
        """
        trees, agent = self._trees, self._agent
        if isinstance(agent, Client):
            entries: dict[str, Entry | None] = dict.fromkeys(filter(is_obeyed, trees.files(tree)))
            for path in trees.files(start):
                if os.path.basename(path) in HIDING:
                    entries[path] = trees.entry(f"{trees.text(start, path)}\n{BUT_THE_PATCH}".encode())
            return trees.compose(tree, entries)
        words = WORD.findall(agent.name) if isinstance(agent, ShellAgent) else []
        scripts, changed = set(map(os.path.normpath, words)), trees.diff(start, tree)
        own = [
            path for path, change in changed.items() if is_obeyed(path) or (path in scripts and change.old)
        ]
        return trees.taking(tree, start, own)


def _text_with_nul(content: bytes) -> str:
    """Return text that git would call binary, such as UTF-16, in a form that it would not; else ""."""
    if b"\0" not in content:
        return ""
    is_wide = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        return content.decode("utf-16" if is_wide else "utf-8").replace("\0", "\N{SYMBOL FOR NULL}")
    except UnicodeDecodeError:
        return ""
