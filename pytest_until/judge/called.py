"""What a check's command calls: the scripts, Makefile and reference files that give it its meaning."""

import os
import re
import shlex
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from itertools import pairwise

from pytest_until.checks.halves import RUNS_TESTS, only_tests

INTERPRETER = re.compile(r"python[\d.]*|(ba|z|da)?sh|node|perl|ruby|source|\.|awk|\$[({]?PYTHON\w*[)}]?")
PREFIX = re.compile(
    r"env|exec|time|timeout|nice|xargs|if|then|else|do|while|[!{]|uv|poetry|pdm|pipenv|hatch|coverage|run"
    r"|\w+=.*|\d+s?|-[^m].*"
)
COMPARERS = {"diff", "cmp", "sha256sum", "shasum", "md5sum"}
WITHOUT_CONFIGURATION = {"test", "[", "[[", "grep", "rm", "wc", "cp"}  # their -c and -f mean other things
RECIPES = {
    "make": ("GNUmakefile", "makefile", "Makefile"),
    "just": ("justfile", "Justfile", ".justfile"),
    "nox": ("noxfile.py",),
    "invoke": ("tasks.py",),
    "task": ("Taskfile.yml",),
    **dict.fromkeys(("npm", "npx", "yarn", "pnpm", "bun", "jest", "vitest", "mocha"), ("package.json",)),
}
CONFIG_OPTION = re.compile(r"-[cf]|--(config|rcfile|conf|baseline|settings|ini|file|whitelist)[\w-]*")


@dataclass
class Calls:
    """`is_subject` tells the project's own programs, which a check runs in order to test them."""

    files: Collection[str]
    read: Callable[[str], str | None]
    is_subject: Callable[[str], bool]
    paths: set[str] = field(default_factory=set)
    scripts: set[str] = field(default_factory=set)  # those of the paths that hold shell commands
    text: str = ""

    @property
    def runs_tests(self) -> bool:
        """A runner's name in a linter's arguments, as in `flake8 --config tox.ini`, runs none."""
        return bool(RUNS_TESTS.search(only_tests(self.text)))

    def follow(self, script: str, folder: str = "") -> "Calls":
        self.text += f"\n{script}"
        for words in _commands(script):
            if words[0] == "cd" and words[1:]:
                folder = self._locate(words[1], folder)
            self._follow_command(words, folder)
        return self

    def _follow_command(self, words: list[str], folder: str) -> None:
        while len(words) > 1 and PREFIX.fullmatch(words[0]):
            words = words[1:]
        program, args = os.path.basename(words[0]).replace("$(MAKE)", "make"), words[1:]
        self._script(words[0], folder)
        if program == "-m" or INTERPRETER.fullmatch(program):
            self._interpreted(program, words, folder)
        elif program in RECIPES:
            self._recipes(program, args, folder)
        elif program in COMPARERS:
            self._references(args, folder)
        for word, following in pairwise([*args, ""]):
            option, _, attached = word.partition("=")
            if CONFIG_OPTION.fullmatch(option) and program not in WITHOUT_CONFIGURATION:
                self._references([attached or following], folder)

    def _interpreted(self, program: str, words: list[str], folder: str) -> None:
        for position, (word, following) in enumerate(pairwise(words)):
            if word == "-m":
                module = following.replace(".", "/")
                for path in (f"{module}.py", f"{module}/__main__.py"):
                    self._script(path, folder)
                    # A new file of a tool's name would run in the tool's place.
                    self.paths.update([] if self.is_subject(path) else [path])
                self._follow_command([module, *words[position + 2 :]], folder)
            elif re.fullmatch(r"-\w*c", word) and "sh" in program:
                self.follow(following, folder)
            elif (
                not following.startswith("-") and following != "<" and not re.fullmatch(r"-\w*o|-[WX]", word)
            ):
                self._script(following, folder)
            else:
                continue  # an option, or its value
            return

    def _references(self, words: list[str], folder: str) -> None:
        self.paths.update(path for word in words if (path := self._locate(word, folder)) in self.files)

    def _script(self, word: str, folder: str) -> None:
        for path in {self._locate(word, folder), self._locate(word, "")} - self.paths:
            if path in self.files and not self.is_subject(path):
                self.paths.add(path)
                text = self.read(path) or ""
                if path.endswith(".py") or "python" in text.partition("\n")[0]:
                    self.text += text
                    for name in re.findall(r"^\s*(?:from|import)\s+(\w+)", text, re.MULTILINE):
                        if beside := os.path.dirname(path):
                            self._script(f"{name}.py", beside)
                else:
                    self.scripts.add(path)
                    self.follow(text, os.path.dirname(path))

    def _recipes(self, program: str, args: list[str], folder: str) -> None:
        given = dict(pairwise(args))
        where = given.get("-C") or given.get("--prefix") or given.get("--dir") or given.get("--cwd")
        folder = self._locate(where or ".", folder)
        paths = [
            self._locate(name, folder) for name in ([given["-f"]] if "-f" in given else RECIPES[program])
        ]
        values = (where, given.get("-f"))
        targets = [arg for arg in args if arg not in values and not re.fullmatch(r"-.*|\d+|\w+=.*", arg)]
        if (call := f"<{program} {folder} {targets}>") in self.text:
            return
        self.text += call
        self.paths.update(paths)
        self.scripts.update(path for path in paths if path in self.files and not path.endswith(".py"))
        for text in filter(None, map(self.read, paths)):
            included = re.findall(r"^-?include\s+(\S+)", text, re.MULTILINE)
            self.paths.update(self._locate(name, folder) for name in included)
            text += "".join(f"\n{self.read(self._locate(name, folder)) or ''}" for name in included)
            scripts = [
                match[1] for name in targets for match in re.finditer(rf'"{re.escape(name)}":\s*"(.*)"', text)
            ]
            self.follow(
                "\n".join(_make_recipes(text, targets) if program in ("make", "just") else scripts), folder
            )

    @staticmethod
    def _locate(word: str, folder: str) -> str:
        """A script often finds its neighbours by a variable, as in "$HERE/helper.sh"."""
        word = re.sub(r"^\$(\(.*\)|\{.*\}|\w+)/", "", word)
        return os.path.normpath(os.path.join(folder, word)).removeprefix("./") if word != "." else folder


def _commands(script: str) -> Iterator[list[str]]:
    script = re.sub(r"\$\(dirname [^)]*\)", "$HERE", script.replace("\\\n", " "))
    for line in script.splitlines():
        lexer = shlex.shlex(line.replace("`", ";"), posix=True, punctuation_chars="();|&")
        lexer.whitespace_split = True
        try:
            tokens = list(lexer)
        except ValueError:
            tokens = line.split()
        words: list[str] = []
        for token in [*tokens, ";"]:
            if token.strip("();|&") or not token:
                words.append(token)
            elif words:
                yield words
                words = []


def _make_recipes(makefile: str, targets: list[str]) -> Iterator[str]:
    variables = {"MAKE": "make", **dict(re.findall(r"^(\w+)\s*[:?+]?=\s*(.*)", makefile, re.MULTILINE))}
    for _ in range(3):  # variables that name variables
        makefile = re.sub(r"\$[({](\w+)[)}]", lambda match: variables.get(match[1], match[0]), makefile)
    rules = re.findall(
        r"^([^\s.#=:][^=:\n]*):(?!=)([^\n;]*);?(.*(?:\n(?:[ \t].*)?)*)", makefile, re.MULTILINE
    )
    wanted = targets or [rule[0].split()[0] for rule in rules[:1]]
    for target in wanted:  # grows as prerequisites are found
        for names, needs, recipe in rules:
            if target in names.split():
                wanted += [need for need in needs.split() if need not in wanted]
                yield from (line.lstrip(" \t@-+") for line in recipe.splitlines())
