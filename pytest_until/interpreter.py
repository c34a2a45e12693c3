"""The project's own Python. do-until may live in an environment that has none of the project's packages."""

import shutil
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from pytest_until.support import process

FOLDERS = (".venv", "venv", "env", ".env", ".pixi/envs/default")
# A file that shows the manager is in use, and the command that prints its environment's folder.
MANAGERS = (
    ("poetry.lock", ["poetry", "env", "info", "--path"]),
    ("Pipfile", ["pipenv", "--venv"]),
)
PROBE = "import importlib.util, sys; importlib.util.find_spec('pytest') and print(sys.executable)"
PATIENCE_S = 10


def find_python(root: Path, env: Mapping[str, str], *, needs_pytest: bool = True) -> str:
    """Return the likeliest interpreter that has pytest; else that of the project's environment, or ours."""
    for candidate in _candidates(root, env) if needs_pytest else ():
        if candidate == Path(sys.executable):
            return sys.executable
        if found := _ask([str(candidate), "-c", PROBE], root, env):
            return found
    pythons = (environment / "bin/python" for environment in _environments(root, env))
    return str(next(filter(Path.exists, pythons), sys.executable))


def module_probe(python: str, module: str) -> list[str]:
    """Return a command that exits 0 if this interpreter can import the module."""
    find = "import importlib.util, sys; sys.exit(importlib.util.find_spec(sys.argv[1]) is None)"
    return [python, "-c", find, module]


def _candidates(root: Path, env: Mapping[str, str]) -> Iterator[Path]:
    for environment in _environments(root, env):
        yield environment / "bin/python"
    if pytest := shutil.which("pytest", path=env.get("PATH")):
        yield Path(pytest).resolve().with_name("python")
    for name in ("python", "python3"):
        if program := shutil.which(name, path=env.get("PATH")):
            yield Path(program)


def _environments(root: Path, env: Mapping[str, str]) -> Iterator[Path]:
    """An active environment outside the project may be another project's, so it comes last."""
    active = [Path(env[name]) for name in ("VIRTUAL_ENV", "CONDA_PREFIX") if env.get(name)]
    yield from (folder for folder in active if folder.is_relative_to(root))
    if env.get("UV_PROJECT_ENVIRONMENT"):
        yield root / env["UV_PROJECT_ENVIRONMENT"]
    ancestors = [root, *root.parents]
    top = next((depth for depth, folder in enumerate(ancestors) if (folder / ".git").exists()), 0)
    for folder in ancestors[: top + 1]:  # a workspace's members share the environment at its top
        yield from (folder / name for name in FOLDERS)
        yield from sorted(config.parent for config in folder.glob("*/pyvenv.cfg"))
    for sign, command in MANAGERS:
        if (root / sign).exists() and (printed := _ask(command, root, env)):
            yield Path(printed)
    yield from active


def _ask(argv: list[str], root: Path, env: Mapping[str, str]) -> str:
    with suppress(FileNotFoundError):
        done = process.run(argv, cwd=root, env=env, timeout_s=PATIENCE_S, split_stderr=True)
        return done.output.strip().rpartition("\n")[2] if done.status == 0 else ""
    return ""
