"""Tell the agent's own git acts from those that the user makes at the same time.

Git lists each command of the agent's in a trace, and signs each of its moves in the reflog with an address
that is new for every turn. Whatever neither shows is the user's, and stays.
"""

import json
import os
import re
import tempfile
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from pytest_until.workspace.git_state import GitState
from pytest_until.workspace.repository import Repository

COMMITTING = {"commit", "merge", "rebase", "cherry-pick", "revert", "am", "pull", "reset"}
SWITCHING = {"checkout", "switch", "rebase", "bisect", "symbolic-ref", "branch", "stash"}
NAMING = {"branch", "tag", "update-ref", "checkout", "switch", "worktree"}
STAGING = COMMITTING | {"add", "rm", "mv", "restore", "checkout", "switch", "stash", "apply"}
STAGING |= {"update-index", "read-tree"}
DROPPING = {"pop", "drop", "clear", "branch"}  # after `stash`
BY_NAME = {"add", "rm", "mv", "restore", "commit"}  # they stage only what they name, unless a word sweeps
SWEEPING = re.compile(r"-[a-zA-Z]*[aAupi]|--(all|update|pa|int|renorm|no-ignore-rem)|[./]+$|:|.*[*?\[]")


class Command(NamedTuple):
    verb: str
    words: list[str]
    is_here: bool  # in our work tree, and not in another of the same repository

    @property
    def stages(self) -> bool:
        only_reads = self.verb == "stash" and not {"list", "show"}.isdisjoint(self.words)
        return self.is_here and self.verb in STAGING and not only_reads


class Move(NamedTuple):
    to: str
    is_agents: bool
    at: float
    message: str


@dataclass(frozen=True)
class GitActs:
    repository: Repository
    trace: Path
    began: float

    @classmethod
    def begin(cls, repository: Repository) -> "GitActs":
        # An agent's sandbox may let it write nowhere but in the temporary folder.
        file, trace = tempfile.mkstemp(prefix="until-git-")
        os.close(file)
        return cls(repository, Path(trace), time.time())

    def end(self) -> None:
        self.trace.unlink(missing_ok=True)

    @property
    def env(self) -> dict[str, str]:
        """Return what the agent's environment needs, for its acts to be known."""
        brief = {"GIT_TRACE2_EVENT_BRIEF": "1", "GIT_TRACE2_EVENT_NESTING": "1"}
        return {"GIT_TRACE2_EVENT": str(self.trace), "GIT_COMMITTER_EMAIL": self._address, **brief}

    @property
    def _address(self) -> str:
        return f"{self.trace.name}@agent.invalid"

    @cached_property
    def commands(self) -> list[Command]:
        """List the agent's commands in this repository. Its tests may run many in others."""
        traced = [run for run in _traced(self.trace) if run.get("name") in STAGING | SWITCHING | NAMING]
        if not traced:
            return []
        top, listed = str(self.repository.top), self._worktrees.keys()
        return [
            Command(run["name"], run.get("argv", []), where == top)
            for run in traced
            if (where := run.get("worktree")) == top or where in listed
        ]

    @cached_property
    def _worktrees(self) -> dict[str, str]:
        """Map each work tree of the repository to its branch."""
        blocks = self.repository.git.ask("worktree", "list", "--porcelain").split("\n\n")
        rows = [dict(line.partition(" ")[::2] for line in block.splitlines()) for block in blocks]
        return {row["worktree"]: row.get("branch", "") for row in rows if "worktree" in row}

    def ran(self, *verbs: str) -> bool:
        return any(command.is_here and command.verb in verbs for command in self.commands)

    def not_staged(self, paths: Iterable[str]) -> list[str]:
        """List those of these files, from the top, whose place in the index the agent cannot have changed."""
        commands = [command for command in self.commands if command.stages]
        words = [word for command in commands for word in command.words[1:]]
        if any(command.verb not in BY_NAME for command in commands) or any(map(SWEEPING.match, words)):
            return []
        # The trace does not say in which folder a command ran.
        names = {Path(word).name for word in words}
        return [path for path in paths if names.isdisjoint((self.repository.top / path).parts)]

    def taken_back(self, before: GitState, now: GitState) -> GitState:
        """Return where git would stand had the agent left it alone."""
        if replace(now, files=before.files) == before and not self.commands:
            return now
        moved = {
            ref for ref in {*before.refs, *now.refs} - {"HEAD"} if before.refs.get(ref) != now.refs.get(ref)
        }
        top = str(self.repository.top)
        moved -= {branch for where, branch in self._worktrees.items() if where != top}  # in use there
        refs = now.refs | {ref: self._target(ref, before, now) for ref in moved}
        branch, detached_at = self._head(before, now)
        refs["HEAD"] = refs.get(branch, "") if branch else detached_at
        staged = before if any(command.stages for command in self.commands) else now
        refs = {ref: at for ref, at in refs.items() if at}
        return GitState(branch, refs, self._stash(before, now), staged.files, staged.under_way, now.moves)

    def buried(self, before: GitState, now: GitState) -> list[str]:
        """List the commits that the agent moved a branch away from, before the user went on from there."""
        kept = {ref: at for ref, at in before.refs.items() if now.refs.get(ref, at) != at and ref != "HEAD"}
        return [
            at
            for ref, at in kept.items()
            if any(move.is_agents for move in self._moves(ref))
            and not self.repository.git.succeeds("merge-base", "--is-ancestor", at, now.refs[ref])
        ]

    def users_own_commits(self, before: GitState, now: GitState) -> list[str]:
        """List the commits that were made from this work tree's files, and so may hold the agent's work."""
        if now.head == before.head:
            return []
        span = [now.head, *([f"^{before.head}"] if before.head else [])]
        new = self.repository.git.ask("rev-list", *span, "--").split()
        moves = self._moves("HEAD")[: max(now.moves - before.moves, 0)]
        made = {move.to for move in moves if move.is_agents or move.message.startswith("commit")}
        return [commit for commit in new if commit in made or not moves]

    def _target(self, ref: str, before: GitState, now: GitState) -> str:
        """Return where the user last put a ref, or "" for nowhere."""
        was, at = before.refs.get(ref, ""), now.refs.get(ref, "")
        moves = self._moves(ref) if at else []
        if moves and moves[0].to == at:
            users = next((move for move in moves if not move.is_agents), None)
            return users.to if users and (users is moves[0] or users.at >= int(self.began)) else was
        # A tag, or a branch that is gone, has no log.
        names = {ref, ref.split("/", 2)[2]}
        is_named = any(c.verb in NAMING and not names.isdisjoint(c.words) for c in self.commands)
        was_renamed = ref == before.branch and not at and self.ran("branch")
        return was if is_named or was_renamed or (ref == now.branch and self.ran(*COMMITTING)) else at

    def _head(self, before: GitState, now: GitState) -> tuple[str, str]:
        """Return the branch that the user last chose or, with none, their commit."""
        if now.branch == before.branch and (now.branch or now.head == before.head):
            return now.branch, now.head
        if not self.ran(*SWITCHING, *COMMITTING):
            return now.branch, now.head
        users = [m for m in self._moves("HEAD")[: max(now.moves - before.moves, 0)] if not m.is_agents]
        if switch := next((m for m in users if m.message.startswith("checkout: ")), None):
            branch = f"refs/heads/{switch.message.rpartition(' to ')[2]}"
            return branch if branch in now.refs else "", users[0].to
        return before.branch, users[0].to if users else before.head

    def _stash(self, before: GitState, now: GitState) -> dict[str, str]:
        if now.stash == before.stash:
            return now.stash
        agents = {move.to for move in self._moves("refs/stash") if move.is_agents} - before.stash.keys()
        dropped = any(c.verb == "stash" and not DROPPING.isdisjoint(c.words) for c in self.commands)
        users = {commit: message for commit, message in now.stash.items() if commit not in agents}
        return users | (before.stash if dropped else {})

    def _moves(self, ref: str) -> list[Move]:
        """Read a ref's log, newest first."""
        shape = ("--no-show-signature", "--date=unix", "--format=%H%x00%ge%x00%gd%x00%gs")
        rows = (
            line.split("\0") for line in self.repository.git.ask("log", "-g", *shape, ref, "--").split("\n")
        )
        return [
            Move(row[0], row[1] == self._address, float(row[2].rpartition("{")[2].rstrip("}")), row[3])
            for row in rows
            if len(row) == len(Move._fields)
        ]


def _traced(trace: Path) -> Iterator[dict[str, Any]]:
    """Yield each git process's arguments, command name and work tree."""
    running: dict[str, dict[str, Any]] = {}
    with suppress(FileNotFoundError), trace.open("rb") as lines:
        for line in lines:
            if line.startswith((b'{"event":"start"', b'{"event":"cmd_name"', b'{"event":"def_repo"')):
                with suppress(ValueError, KeyError):  # a kill may cut a line short
                    event = json.loads(os.fsdecode(line))
                    running[event["sid"]] = event | running.get(event["sid"], {})
    yield from running.values()
