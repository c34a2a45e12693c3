"""Any shell command as the agent: the prompt is its standard input."""

import os
import re
import shlex
import shutil
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from pytest_until.agents.client import KEPT_MESSAGE, last_words, show
from pytest_until.model import AgentReply, AgentRequest, Ending
from pytest_until.support import process
from pytest_until.workspace.repository import Repository

NOT_EXECUTABLE, NOT_FOUND = 126, 127
ASSIGNMENT = re.compile(r"(?!PATH=)\w+=.*", re.DOTALL)
PLAIN_WORD = re.compile(r"[\w./+@ -]+")
WORD = re.compile(r"(?<!\S)[\w./-]+(?!\S)")


@dataclass(frozen=True)
class ShellAgent:
    name: str  # the command
    root: Path
    reports_cost = reports_tokens = False

    def installed(self, env: Mapping[str, str]) -> bool:
        return not self.fault(env)

    def fault(self, env: Mapping[str, str]) -> str:
        """Say why the command cannot start, as far as that shows without running it."""
        syntax = self._ask_shell(env, "-n", "-c", self.name)
        if syntax.status:
            return syntax.output.strip()
        program = self._program()
        if not program:
            return ""
        if os.sep in program:
            path = self.root / program
            if not path.exists():
                return f"{program} does not exist"
            return "" if shutil.which(path) else f"{program} is not executable"
        # The shell also knows its own words, such as `cd` and `if`.
        if self._ask_shell(env, "-c", 'command -v -- "$0"', program).status:
            return f"{program} is not on PATH"
        return ""

    def _program(self) -> str:
        """Return the first word, unless only running the command can tell what that is."""
        words = shlex.shlex(self.name, posix=True)
        words.whitespace_split = True
        try:
            first = next((word for word in words if not ASSIGNMENT.fullmatch(word)), "")
        except ValueError:
            return ""
        if not PLAIN_WORD.fullmatch(first):
            return ""
        before, _, after = self.name.partition(first)
        computed, function = re.search(r"[(`{]", before), after.lstrip().startswith("(")
        return "" if computed or function else first

    def _ask_shell(self, env: Mapping[str, str], *arguments: str) -> process.Exit:
        return process.run(["/bin/sh", *arguments], cwd=self.root, env=env, timeout_s=10)

    def permissions(self, request: AgentRequest) -> str:
        return "whatever the command does, with your rights"

    def billing(self, env: Mapping[str, str]) -> str:
        return "not known: the command reports no cost"

    def argv(self, request: AgentRequest) -> list[str]:
        command = WORD.sub(lambda word: self._from_a_copy(word, request), self.name)
        return process.shell(" ".join([command, *map(shlex.quote, request.extra_args)]))

    def _from_a_copy(self, word: re.Match[str], request: AgentRequest) -> str:
        """Return a word of the command, or a path that serves if it names a file which the copy lacks."""
        file = Path(os.path.normpath(self.root / word[0]))
        if not os.path.isfile(file) or os.path.exists(request.root / word[0]):
            return word[0]
        repository = Repository.find(self.root, request.env)
        if not file.is_relative_to(repository.top):
            return shlex.quote(str(file))
        # The command might write to it, so it gets a duplicate. Each job and the reviewer has its own.
        who = "reviewer" if request.read_only else f"{zlib.crc32(os.fsencode(request.root)):x}"
        duplicate = repository.cache / "named" / who / file.relative_to(repository.top)
        duplicate.parent.mkdir(parents=True, exist_ok=True)
        duplicate.unlink(missing_ok=True)
        return shlex.quote(str(shutil.copy(file, duplicate)))

    def variables(self, request: AgentRequest) -> dict[str, str]:
        return {"PYTEST_UNTIL_MODEL": request.model} if request.model else {}

    def run(self, request: AgentRequest) -> AgentReply:
        ended = process.run(
            self.argv(request),
            cwd=request.root,
            env={**request.env, **self.variables(request)},
            timeout_s=request.timeout_s,
            stdin=request.prompt,
            on_line=lambda line: show(request, line.rstrip().rpartition("\r")[2]),
            split_stderr=True,
            life_file=request.life_file,
        )
        ending: Ending = "finished"
        error = ""
        if ended.cut_short:
            ending = "timed-out"
        elif ended.status:
            ending = "unusable" if ended.status in (NOT_EXECUTABLE, NOT_FOUND) else "failed"
            error = last_words(ended)
        return AgentReply(ending, _tail(ended.output), error, output=ended.output, stderr=ended.stderr)


def _tail(output: str) -> str:
    """Cut between words: half of a secret would get past masking."""
    if len(output) > KEPT_MESSAGE:
        output = re.sub(r"\A\S*", "", output[-KEPT_MESSAGE:])
    return output.strip()
