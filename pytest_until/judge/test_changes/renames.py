"""Find the names that a change renamed in the source, and restate the start's tests under them."""

import ast
import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from difflib import SequenceMatcher
from functools import cached_property
from itertools import accumulate

from pytest_until.judge.oracle import Oracle
from pytest_until.support import source
from pytest_until.workspace.trees import Trees

WORD = re.compile(r"\w+")
LONGEST_HUNK = 2000  # words; aligning takes the square of it


@dataclass(frozen=True)
class SourceNames:
    """The names that the changed source files define, at the start and in the judged tree."""

    trees: Trees
    oracle: Oracle
    tree: str

    @cached_property
    def _defined(self) -> tuple[set[str], set[str]]:
        changes = self.trees.diff(self.oracle.start, self.tree)
        paths = [p for p in changes if p.endswith(".py") and self.oracle.holds_source(p)]
        old, new = (
            {name for path in paths for name in _names(path, self.trees.text(tree, path))}
            for tree in (self.oracle.start, self.tree)
        )
        return old, new

    @cached_property
    def gone(self) -> set[str]:
        return {_last(name) for name in self._defined[0] - self._defined[1]}

    @cached_property
    def new(self) -> set[str]:
        return {_last(name) for name in self._defined[1] - self._defined[0]}

    def was_public(self, name: str) -> bool:
        return any(
            _last(old) == name and source.is_public(old) for old in self._defined[0] - self._defined[1]
        )


def _last(dotted: str) -> str:
    return dotted.rpartition(".")[2]


def _names(path: str, text: str | None) -> Iterator[str]:
    """Yield a file's module and packages, its globals, and its definitions with their members."""
    if text is None or not (module := source.parse(text)):
        return
    yield from path.removesuffix(".py").split("/")
    yield from _stored(module)
    for name, node in source.definitions(module, nested=False):
        yield name
        if isinstance(node, ast.ClassDef):
            own = (
                n.attr
                for n in ast.walk(node)
                if isinstance(n, ast.Attribute) and isinstance(n.ctx, ast.Store)
            )
            yield from (f"{name}.{member}" for member in (*_stored(node), *own))
        else:
            yield from (f"{name}.{parameter}" for parameter in source.parameters(node))


def _stored(scope: ast.AST) -> list[str]:
    return [n.id for n in source.own_nodes(scope) if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)]


def find(names: SourceNames, versions: Collection[tuple[str, str]], task: str) -> dict[str, str]:
    """Map old names to new ones, one to one, as the tests' old and new `versions` replace them."""
    asked = set(WORD.findall(task))
    gone = {name for name in names.gone - names.new if name in asked or not names.was_public(name)}
    # A plain word that is private only by its owner may also be what the project says, as in `== "open"`.
    if plain := {name for name in gone - asked if source.is_public(name)}:
        gone -= plain.intersection(word for before, _ in versions for word in _quoted(before))
    new = names.new - names.gone
    votes = Counter(
        (was, now)
        for before, after in versions
        if new and not gone.isdisjoint(WORD.findall(before))
        for _, was, now in _replacements(before, after)
        if was in gone and now in new
    )
    found: dict[str, str] = {}
    for (was, now), _ in votes.most_common():
        if was not in found and now not in found.values():
            found[was] = now
    return found


def _quoted(text: str) -> Iterator[str]:
    for node in ast.walk(module) if (module := source.parse(text)) else ():
        if isinstance(node, ast.Constant) and isinstance(node.value, str | bytes):
            yield from WORD.findall(
                node.value if isinstance(node.value, str) else node.value.decode("latin-1")
            )


def restate(before: str, after: str, renames: Mapping[str, str]) -> str:
    """Rename in a test file's old text. A word that it still uses is renamed only where it was replaced."""
    still = renames.keys() & set(WORD.findall(after))
    places = {at for at, was, now in _replacements(before, after) if renames.get(was) == now} if still else ()

    def renamed(word: re.Match[str]) -> str:
        return word[0] if word[0] in still and word.start() not in places else renames.get(word[0], word[0])

    return WORD.sub(renamed, before)


def _replacements(before: str, after: str) -> Iterator[tuple[int, str, str]]:
    """Yield each word that another took the place of: where it began, the word, and the other."""
    old_lines, new_lines = before.splitlines(keepends=True), after.splitlines(keepends=True)
    starts = list(accumulate(map(len, old_lines), initial=0))
    for kind, first, last, new_first, new_last in SequenceMatcher(None, old_lines, new_lines).get_opcodes():
        if kind != "replace":
            continue
        old = list(WORD.finditer(before, starts[first], starts[last]))[:LONGEST_HUNK]
        new = WORD.findall("".join(new_lines[new_first:new_last]))[:LONGEST_HUNK] if old else []
        for how, i, end, j, new_end in SequenceMatcher(None, [w[0] for w in old], new, False).get_opcodes():
            if how == "replace":
                pairs = zip(old[i:end], new[j:new_end], strict=False)
                yield from ((word.start(), word[0], other) for word, other in pairs)
