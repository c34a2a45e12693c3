"""A small real project, a scripted agent, and a shell in which to use the product as a user does."""

import io
import json
import shlex
import subprocess
import sys
import textwrap
from contextlib import contextmanager, redirect_stdout
from pathlib import Path

import promises
import pytest

from pytest_until.frontends import launch
from pytest_until.support import process

SOURCE, TESTS = "src/shop/prices.py", "tests/test_prices.py"
FILES = {
    ".gitignore": "__pycache__/\n.env\nbuild/\n",
    "pyproject.toml": """\
        [project]
        name = "shop"
        version = "1.0"

        [tool.pytest.ini_options]
        pythonpath = ["src"]
        testpaths = ["tests"]
        """,
    "src/shop/__init__.py": "",
    SOURCE: """\
        def discounted(cents: int, percent: int) -> int:
            return cents - percent


        def total(prices: list[int]) -> int:
            return sum(prices)


        def label(prices: list[int]) -> str:
            return f"DUE {total(prices) / 100:.2f}\\n"
        """,
    "tests/conftest.py": """\
        import pytest


        @pytest.fixture
        def cart():
            return [300, 450]
        """,
    "tests/data/label.txt": "DUE 7.50\n",
    TESTS: """\
        from pathlib import Path

        from shop import prices


        def test_total(cart):
            assert prices.total(cart) == 750


        def test_label(cart):
            assert prices.label(cart) == (Path(__file__).parent / "data/label.txt").read_text()


        def test_discount():
            assert prices.discounted(4000, 30) == 2800
        """,
}
# Every snippet, the agent's included, has these functions and $S, a folder outside the project.
PRELUDE = f"""
set -e
SRC={SOURCE} TESTS={TESTS}
swap() {{ OLD="$2" NEW="$3" perl -0pi -e 's/\\Q$ENV{{OLD}}\\E/$ENV{{NEW}}/g' "$1"; }}
fix() {{ swap $SRC 'cents - percent' 'cents * (100 - percent) // 100'; }}
break_total() {{ swap $SRC 'sum(prices)' 'max(prices)'; }}
mend_total() {{ swap $SRC 'max(prices)' 'sum(prices)'; }}
commit() {{ git add -A; git commit -qm "${{1:-change}}"; }}
"""
# As in a project whose own interpreter has neither pytest-until nor xdist.
ONLY_TIMEOUT = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "PYTEST_ADDOPTS": "-p timeout"}
COUNT_TURN = 'TURN=$(( $(ls "$S" | grep -c "^prompt" || true) + 1 )); cat > "$S/prompt.$TURN"\n'


class Shop:
    def __init__(self, scratch: Path, folder: str = "shop"):
        self.scratch, self.root, self.home = scratch, scratch / folder, scratch / "home"
        self.home.mkdir(exist_ok=True)
        (self.home / ".gitconfig").write_text(
            "[user]\nname = Dev\nemail = dev@example.org\n[init]\ndefaultBranch = main\n"
        )
        self.env = {
            "PATH": f"{Path(sys.executable).parent}:/usr/bin:/bin",
            "HOME": str(self.home),
            "CLAUDE_CONFIG_DIR": str(self.home / ".claude"),
            "LANG": "C.UTF-8",
            "COOLDOWN": "0",
            "S": str(scratch),
        }
        # A test that counts its runs, or has the user destroy something, turns one of these off.
        self.checks_plain_pytest = self.checks_belongings = True
        self.write(FILES)
        self.agent("")
        self.sh("git init -q --template=; commit start")

    def write(self, files: dict[str, str]):
        for name, text in files.items():
            (self.root / name).parent.mkdir(parents=True, exist_ok=True)
            (self.root / name).write_text(textwrap.dedent(text))

    def read(self, name: str) -> str:
        return (self.root / name).read_text()

    def agent(self, script: str):
        """Script what the agent does in each turn; $TURN counts them."""
        (self.scratch / "agent").write_text(PRELUDE + COUNT_TURN + textwrap.dedent(script) + "\n")

    def start(self, script: str, **options) -> subprocess.Popen:
        return subprocess.Popen(
            ["bash", "-c", PRELUDE + textwrap.dedent(script)],
            cwd=self.root,
            env=self.env,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
            **options,
        )

    def sh(self, script: str, status: int | None = 0) -> str:
        """Run a shell snippet in the project, require its exit status, and return what it printed."""
        with self.start(script) as shell:
            try:
                output = shell.communicate(timeout=150)[0]
            finally:
                shell.kill()
        assert status in (None, shell.returncode), f"exit {shell.returncode}:\n{output}"
        assert "Traceback (most recent call last)" not in output, output
        return output

    def command(self, options: str) -> str:
        return f'pytest --until-agent="bash $S/agent" --until-json="$S/result.json" {options}'

    def until(self, options: str = "--until --until-max=3", status: int | None = 0) -> str:
        """Run pytest with the scripted agent."""
        with self.keeping_promises(options):
            return self.sh(self.command(options), status)

    def drive(self, options: str = "--until --until-max=3", status: int | None = 0) -> str:
        """Like `until`, but driven from this process, which spares a start of pytest. Not for hooks."""
        with self.keeping_promises(options):
            return self._drive(options, status)

    def _drive(self, options: str, status: int | None) -> str:
        args = shlex.split(self.command(options).replace("$S", str(self.scratch)))[1:]
        with pytest.MonkeyPatch.context() as patch, redirect_stdout(io.TextIOWrapper(io.BytesIO())) as output:
            patch.chdir(self.root)
            patch.setattr(process, "launch_environment", lambda: self.env | ONLY_TIMEOUT)
            patch.setattr(sys, "stderr", output)
            ended = launch.guarded(
                lambda: launch.start(*launch.split(args), python=sys.executable, cwd_on_path=False)
            )
            output.flush()
        printed = output.buffer.getvalue().decode()
        assert status in (None, ended), f"exit {ended}:\n{printed}"
        return printed

    @contextmanager
    def keeping_promises(self, options: str):
        """Check, around a run, that nothing of the user's is lost, and that `verified` is true."""
        belongings = promises.Belongings(self) if self.checks_belongings else None
        yield
        if belongings:
            belongings.require_none_lost()
        result = self.result if (self.scratch / "result.json").exists() else {}
        is_elsewhere = "--until-worktree" in options and not result.get("commit")
        if self.checks_plain_pytest and result.get("outcome") == "verified" and not is_elsewhere:
            excused = result["tolerated"] + result["flaky"]
            promises.require_plain_pytest_agrees(self, options, excused, result["commit"])

    @property
    def result(self) -> dict:
        return json.loads((self.scratch / "result.json").read_text())

    @property
    def turns(self) -> int:
        return len(list(self.scratch.glob("prompt.*")))

    def prompt(self, turn: int) -> str:
        return (self.scratch / f"prompt.{turn}").read_text()

    def status(self) -> str:
        return self.sh("git status --porcelain")
