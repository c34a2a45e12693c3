"""What the user's paths, node ids and `-k` mean: which tests are the goal, and which may run at all."""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Iterator
from typing import Any

import pytest


class Goal:
    def __init__(self, config: pytest.Config, order: dict[str, Any]) -> None:
        self._config, self._order = config, order
        typed = config.args_source == pytest.Config.ArgsSource.ARGS and not config.option.pyargs
        self._args = [self._from_root(arg) for arg in config.args] if typed else []
        self.keyword: str = config.option.keyword if order["typed_keyword"] else ""
        self.selected = bool(self._args or self.keyword)
        self._everything = order["goal"] == "all" or (order["goal"] == "selection" and self.selected)
        self._matching: set[str] | None = None

    def _from_root(self, arg: str) -> str:
        path, colons, names = arg.partition("::")
        path = os.path.join(self._config.invocation_params.dir, path)
        if self._order["strict"] and not os.path.exists(path):
            raise pytest.UsageError(f"file or directory not found: {arg}")
        return os.path.relpath(os.path.realpath(path), self._config.rootpath) + colons + names

    def paths_to_collect(self) -> list[str]:
        """A path bounds the guards to its own folder."""
        root, guards = self._config.rootpath, self._order["guards"]
        if not self._args and (not guards or self.keyword or self._order["goal"] == "all"):
            chosen = [*self._config.args, *(str(root / guard) for guard in guards or ())]
            return _outermost([os.path.abspath(path) for path in chosen]) if guards else chosen
        paths = [str(root / arg.partition("::")[0]) for arg in self._args]
        if guards is None:
            around = [near for path in paths if _is_file(path) for near in self._around(path)]
        else:
            around = [str(root / guard) for guard in guards]
        # A file that pytest would not find by its name is collected only because it was named.
        for path in paths:
            if path.endswith(".py"):
                self._config.addinivalue_line("python_files", path)
        others = [path for path in paths if os.path.isfile(path) and not path.endswith(".py")]
        found = _outermost([os.path.normpath(path) for path in (*around, *paths)]) + others
        return [path for path in dict.fromkeys(found) if os.path.exists(path)]

    def _around(self, file: str) -> list[str]:
        """The file's folder; but where that is wider than `testpaths`, only those."""
        folder, root = os.path.dirname(file), self._config.rootpath
        usual = [
            str(path)
            for pattern in self._config.getini("testpaths")
            for path in glob.glob(str(root / pattern))
        ]
        return [path for path in usual if path.startswith(folder + os.sep)] or [folder]

    def keyword_to_run(self) -> str:
        """Only a `not` keeps a test from running."""
        exclusions = " and ".join(_exclusions(re.findall(r"[()]|[^\s()]+", self.keyword)))
        return exclusions and f"({self.keyword}) or ({exclusions})"

    def learn_keyword(self, items: list[pytest.Item]) -> None:
        """Let pytest's own matcher say which tests `-k` names."""
        if self.keyword:
            option, matching = self._config.option, list(items)
            running, option.keyword = option.keyword, self.keyword
            marks: Any = self._config.pluginmanager.get_plugin("mark")
            marks.pytest_collection_modifyitems(items=matching, config=self._config)
            option.keyword = running
            self._matching = {item.nodeid for item in matching}

    def has(self, nodeid: str) -> bool:
        matches = self._matching is None or nodeid in self._matching
        return (
            self._everything and matches and (not self._args or any(_within(nodeid, a) for a in self._args))
        )

    def names(self, nodeid: str) -> bool:
        return self.has(nodeid) and (
            bool(self.keyword) or any("::" in a and _within(nodeid, a) for a in self._args)
        )

    def runs(self, nodeid: str) -> bool:
        guards = self._order["guards"]
        return guards is None or self.has(nodeid) or any(_within(nodeid, guard) for guard in guards)

    def may_hold(self, collector: str) -> bool:
        """Tell whether something that failed to collect could hold tests of the goal."""
        if self._args and not any(_within(collector, arg) or _within(arg, collector) for arg in self._args):
            return False
        file = self._config.rootpath / collector.partition("::")[0]
        wanted = set(re.findall(r"[^\s()]+", self.keyword.lower())) - {"and", "or"}
        if wanted and "not" not in wanted and file.is_file():
            text = f"{collector} {file.read_text(errors='replace')}".lower()
            return self._everything and any(word in text for word in wanted)
        return self._everything


def _is_file(path: str) -> bool:
    """What a change added is missing at the start, so there its name has to tell."""
    return not os.path.isdir(path) if os.path.exists(path) else bool(os.path.splitext(path)[1])


def _within(nodeid: str, container: str) -> bool:
    return container in (".", "", nodeid) or nodeid.startswith(
        (f"{container}/", f"{container}::", f"{container}[")
    )


def _outermost(paths: list[str]) -> list[str]:
    return [p for p in dict.fromkeys(paths) if not any(p.startswith(other + os.sep) for other in paths)]


def _exclusions(tokens: list[str]) -> Iterator[str]:
    position = 0
    while position < len(tokens):
        end, depth = position + 1, 0
        if tokens[position] == "not":
            while end < len(tokens) and (end == position + 1 or depth or tokens[end - 1] == "not"):
                depth += (tokens[end] == "(") - (tokens[end] == ")")
                end += 1
            yield " ".join(tokens[position:end])
        position = end
