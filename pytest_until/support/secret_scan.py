"""Find a project's secrets: in the environment, in settings files, and in uncommitted edits."""

import os
import re
import subprocess
import threading
from collections import deque
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import islice
from pathlib import Path

from pytest_until.support import credentials, process_tree
from pytest_until.support.credentials import Source
from pytest_until.support.folders import is_cache, is_environment

MOST_ENTRIES, MOST_IN_A_FOLDER = 50_000, 10_000  # names looked at in untracked folders, shallow ones first
MOST_FILES, MOST_BYTES = 500, 512 * 1024  # read in one scan, of each kind of file
LARGEST_FILE = {Source.SECRETS: 256 * 1024, Source.SETTINGS: 128 * 1024, Source.DATA: 16 * 1024}
# Spares the slower rules most names of a large tree.
WORTH_A_LOOK = re.compile(
    rf"env|secret|(^|/)\.?[^/.]+$|({credentials.FORMATS}|\.(py|txt|sh|pem|key|p8|vars))$"
)
GIT_TIMEOUT_S = 60


class Scanner:
    """Collects the values that may be secret. `confirmed` drops those that the project held at the start."""

    def __init__(self, env: Mapping[str, str], folders: Iterable[Path], commit: str) -> None:
        given = set(folders)
        self._projects = [
            _Project(folder, env, commit) for folder in given if given.isdisjoint(folder.parents)
        ]
        self._is_public: dict[str, bool] = {}
        self._asking = threading.Lock()
        self.candidates: frozenset[str] = frozenset()
        for name, value in env.items():
            self._add(credentials.in_setting(name, value, Source.ENVIRONMENT))
        for project in self._projects:
            for path, text in project.edited_files():
                self.read_edited(path, text)
            for text in project.dotenvs_above():
                self._add(credentials.in_file(".env", text, Source.SECRETS))
        self.scan()

    def read_edited(self, path: str, text: str) -> None:
        self._add(credentials.in_edited_file(path, text))

    def scan(self) -> None:
        """Read the settings files as they are now. What was found before stays."""
        for project in self._projects:
            for path, text, source in project.unread_files():
                self._add(credentials.in_file(path, text, source))

    def confirmed(self, values: Collection[str]) -> set[str]:
        """Return those of `values` that neither the start's commit nor the project's paths hold."""
        with self._asking:
            if new := {value for value in values if value not in self._is_public}:
                held = {value for project in self._projects for value in project.holding(new)}
                self._is_public |= {value: value in held for value in new}
        return {value for value in values if not self._is_public[value]}

    def _add(self, values: Iterable[str]) -> None:
        """A socket or a key's file is no secret, and tracebacks are full of paths."""
        folders = [project.folder for project in self._projects]
        self.candidates |= {
            value
            for value in values
            if value not in self.candidates
            and not (os.path.isabs(value) and os.path.exists(value))
            and not ("/" in value and any(os.path.exists(folder / value) for folder in folders))
        }


class _Project:
    """One folder, with its commit and its paths as they were when this object was made."""

    def __init__(self, folder: Path, env: Mapping[str, str], commit: str) -> None:
        self.folder = folder
        # A commit hook's variables would point git at another index.
        self._env = {
            name: value
            for name, value in {"PATH": os.environ.get("PATH", os.defpath), **env}.items()
            if not name.startswith("GIT_") or name.startswith("GIT_CONFIG_")
        } | {"GIT_OPTIONAL_LOCKS": "0"}
        self._head = self._git("rev-parse", "-q", "--verify", f"{commit}^{{commit}}").strip()
        self._paths = ""
        self._read: dict[str, tuple[int, int]] = {}

    def holding(self, values: Collection[str]) -> set[str]:
        """Return the values that are whole words in the commit, or whole names in a path."""
        held = {v for v in values if re.search(rf"(?<![^/\0]){re.escape(v)}(?![^/.\0])", self._paths)}
        lines = {value: set(filter(None, value.splitlines())) for value in values if value not in held}
        if lines and self._head:
            patterns = "\n".join(set().union(*lines.values()))
            plain = ("--no-color", "--no-line-number", "--no-column")
            found = self._git("grep", *plain, "-IhowF", "-f", "-", self._head, "--", ":/", stdin=patterns)
            words = set(found.split("\n"))
            held |= {value for value in lines if lines[value] <= words}
        return held

    def edited_files(self) -> Iterator[tuple[str, str]]:
        """Go through the tracked files that have uncommitted edits, with their texts."""
        edited = self._git("diff", "-z", "--name-only", "--relative", self._head, "--") if self._head else ""
        # `git diff` passes over a file that is marked skip-worktree or assume-unchanged.
        rows = self._git("ls-files", "-zv").split("\0")[:-1] if self._head else []
        marked = [row[2:] for row in rows if row[0] in "Ssh" and os.path.isfile(self.folder / row[2:])]
        for path in [*edited.split("\0")[:-1], *marked][:MOST_FILES]:
            with suppress(OSError), (self.folder / path).open(encoding="utf-8", errors="replace") as file:
                yield path, file.read(LARGEST_FILE[Source.SECRETS])

    def dotenvs_above(self) -> Iterator[str]:
        for folder in self.folder.parents:
            with suppress(OSError):
                yield (folder / ".env").read_text(encoding="utf-8", errors="replace")

    def unread_files(self) -> Iterator[tuple[str, str, Source]]:
        """Go through the settings files that are new or changed since the last call, shallow ones first."""
        room = dict.fromkeys(LARGEST_FILE, (MOST_FILES, MOST_BYTES))
        for path, source in sorted(self._settings_files().items(), key=lambda item: item[0].count("/")):
            with suppress(OSError):
                file, (files, size) = self.folder / path, room[source]
                found = file.stat()
                if files and found.st_size <= min(size, LARGEST_FILE[source]) and file.is_file():
                    room[source] = (files - 1, size - found.st_size)
                    if self._read.get(path) != (stamp := (found.st_size, found.st_ctime_ns)):
                        self._read[path] = stamp
                        yield path, file.read_text(encoding="utf-8", errors="replace"), source

    def _settings_files(self) -> dict[str, Source]:
        tracked, others = self._listing()
        others = list(self._walk(others))
        # The user may have written a real key into a tracked `.env`.
        paths = [*others, *(path for path in tracked if "env" in path and credentials.DOTENV.search(path))]
        kinds = {path: credentials.source_of(path) for path in paths if WORTH_A_LOOK.search(path.lower())}
        found = {path: kind for path, kind in kinds.items() if kind is not None}
        if not self._paths:
            self._paths = "\0".join([str(self.folder), *tracked, *others])
            return found
        # What has come since, and is not ignored, is the agent's work: its test data is no secret.
        doubtful = {path for path in found if path not in self._read and found[path] != Source.SECRETS}
        if doubtful and self._head:
            doubtful -= set(self._git("check-ignore", "-z", "--stdin", stdin="\0".join(doubtful)).split("\0"))
            return {path: kind for path, kind in found.items() if path not in doubtful}
        return found

    def _listing(self) -> tuple[list[str], list[str]]:
        """List the tracked files, and the rest. There, a whole folder ends in a slash."""
        listed = self._git("ls-files", "-zvso", "--directory") if self._head else ""
        tracked: list[str] = []
        others = [] if listed else [""]
        for entry in listed.split("\0")[:-1]:
            if entry.startswith("? "):
                others.append(entry[2:].removeprefix("./"))
            elif entry.startswith("160000", 2):  # a submodule
                others.append(entry.partition("\t")[2] + "/")
            else:  # any tag but H: git was told to overlook local edits, as people do for passwords
                (tracked if entry.startswith("H") else others).append(entry.partition("\t")[2])
        return tracked, others

    def _walk(self, paths: Collection[str]) -> Iterator[str]:
        folders = deque(path for path in paths if not os.path.basename(path))
        yield from filter(os.path.basename, paths)
        room = MOST_ENTRIES
        while folders and room > 0:
            folder = folders.popleft()
            room -= 10  # a folder costs about as much as ten names
            if folder and (is_environment(self.folder / folder) or is_cache(self.folder / folder)):
                continue
            with suppress(OSError), os.scandir(self.folder / folder) as entries:
                for entry in islice(entries, MOST_IN_A_FOLDER):
                    room -= 1
                    if entry.is_dir(follow_symlinks=False):
                        folders.append(f"{folder}{entry.name}/")
                    else:
                        yield folder + entry.name

    def _git(self, *args: str, stdin: str = "") -> str:
        """Return git's answer. With none, more is read and more is masked, never less."""
        with suppress(OSError, subprocess.TimeoutExpired):
            given = stdin.encode(errors="replace")
            done = process_tree.run_apart(["git", *args], self.folder, self._env, given, GIT_TIMEOUT_S)
            return os.fsdecode(done.stdout)
        return ""
