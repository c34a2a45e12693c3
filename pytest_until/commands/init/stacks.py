"""Recognise what a project is built and tested with, and say which settings each part needs."""

import json
import os
import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from fnmatch import fnmatch
from pathlib import Path, PurePosixPath
from typing import Any

from pytest_until.checks.layout import TEST_MODULES
from pytest_until.checks.project_files import ProjectFiles
from pytest_until.model import ShellCheck, UsageError
from pytest_until.request import pytest_config, reader
from pytest_until.settings import Prepare
from pytest_until.support.folders import is_cache, is_environment

NOT_THE_PROJECT = {"build", "dist", "doc", "docs", "example", "examples", "third_party", "vendor"}
DEEPEST_PART = 2  # as apps/web/package.json
REPORT = "junit.xml"

DJANGO_TEST = "test --noinput --testrunner=xmlrunner.extra.djangotestrunner.XMLTestRunner"
TOX_FILES = ("tox.ini", "tox.toml")
COMPILED = (
    "*.c",
    "*.h",
    "*.cc",
    "*.cpp",
    "*.cxx",
    "*.hpp",
    "*.pyx",
    "*.pxd",
    "*.pxi",
    "*.rs",
    "*.f",
    "*.f90",
)
BUILD_FILES = ("setup.py", "pyproject.toml", "*Cargo.toml", "*Cargo.lock", "*CMakeLists.txt", "*meson.build")
REINSTALL = "python -m pip install --no-build-isolation --no-deps --editable ."
BACKENDS = {"maturin": "maturin develop", "mesonpy": REINSTALL, "scikit_build_core.build": REINSTALL}

# By lock file: the command that installs, and what starts an installed program and never downloads one.
NODE_MANAGERS = {
    "pnpm-lock.yaml": ("pnpm install --frozen-lockfile", "pnpm exec"),
    "yarn.lock": ("yarn install --frozen-lockfile", "yarn run"),
    "package-lock.json": ("npm ci", "npx --no --"),
}
NODE_RUNNERS = {
    "vitest": f"vitest run --reporter=default --reporter=junit --outputFile.junit={REPORT}",
    "jest": "jest --ci --reporters=default --reporters=jest-junit",
    "mocha": f"mocha --reporter=xunit --reporter-option=output={REPORT}",
}


@dataclass(frozen=True)
class Suggestion:
    """One thing that was recognised. With neither a check nor `prepare`, it is only worth knowing."""

    name: str
    evidence: str
    check: ShellCheck | None = None
    prepare: Prepare | None = None
    mark: str = ""  # a command with these words does the job already
    program: str = ""  # it must be installed, as must `module`
    module: tuple[str, str] | None = None  # its name, and its package's
    runs_tests: bool = False
    replaces_pytest: bool = False  # it runs the Python tests


class Stacks:
    def __init__(self, files: ProjectFiles) -> None:
        self._files = files
        self._paths = list(_walk(files.root))
        self._pytest = pytest_config(reader(files.root))

    def suggestions(self) -> Iterator[Suggestion]:
        """Installs come before builds, as `prepare` must run them."""
        yield from self._uv_workspace()
        yield from self._extension()
        yield from self._django()
        yield from self._tox()
        for path in self._parts("package.json"):
            yield from self._node(path)

    def has_pytest_tests(self) -> bool:
        return self._pytest is not None or self._any(*TEST_MODULES, "conftest.py")

    def _any(self, *patterns: str) -> bool:
        return any(fnmatch(path.name, pattern) for path in self._paths for pattern in patterns)

    def _parts(self, name: str) -> list[PurePosixPath]:
        return [path for path in self._paths if path.name == name and len(path.parts) <= DEEPEST_PART + 1]

    def _uv_workspace(self) -> Iterator[Suggestion]:
        if members := self._files.members():
            # Without --inexact, uv would remove what the user installed by hand, pytest-until included.
            command = "uv sync --all-packages --inexact" + " --locked" * self._files.has("uv.lock")
            prepare = Prepare(command, ("uv.lock", "*pyproject.toml"))
            yield Suggestion(
                "uv workspace", f"its members are {', '.join(members)}", None, prepare, program="uv"
            )

    def _extension(self) -> Iterator[Suggestion]:
        files, backend = self._files, str(self._files.table("build-system.build-backend"))
        module: tuple[str, str] | None = ("setuptools", "setuptools")
        if files.search(r"^[^#\n]*\b(ext_modules|rust_extensions)\b", "setup.py"):
            evidence, command = "setup.py builds one", "python setup.py build_ext --inplace --force"
        elif files.table("tool.setuptools.ext-modules"):
            evidence = "configured in pyproject.toml"
            command = "python -c 'import setuptools; setuptools.setup()' build_ext --inplace --force"
        elif backend in BACKENDS:
            evidence, command, module = f"{backend} builds it", BACKENDS[backend], None
        else:
            return
        inputs = tuple(pattern for pattern in (*COMPILED, *BUILD_FILES) if self._any(pattern))
        prepare = Prepare(command, inputs)
        yield Suggestion("extension", evidence, None, prepare, program=command.split()[0], module=module)

    def _django(self) -> Iterator[Suggestion]:
        scripts = (path for path in self._parts("manage.py") if self._files.search("django", str(path)))
        if (script := min(scripts, key=lambda path: len(path.parts), default=None)) is None:
            return
        if self._uses_pytest_django():
            yield Suggestion("django", "pytest-django runs its tests, so they need no setting")
        else:
            command = _inside(script.parent, f"python manage.py {DJANGO_TEST}")
            yield Suggestion(
                "django",
                f"`{script} test` runs its tests",
                ShellCheck("django", command, junit=str(script.with_name("TEST-*.xml"))),
                mark="manage.py test",
                module=("xmlrunner", "unittest-xml-reporting"),
                runs_tests=True,
                replaces_pytest=self._pytest is None and not self._files.depends_on("pytest"),
            )
        command = _inside(script.parent, "python manage.py makemigrations --check --dry-run")
        yield Suggestion(
            "migrations",
            "a changed Django model needs one",
            ShellCheck("migrations", command),
            mark="makemigrations",
            module=("django", "django"),
        )

    def _uses_pytest_django(self) -> bool:
        configured = repr(self._pytest)
        return (
            "DJANGO_SETTINGS_MODULE" in configured
            or "--ds" in configured
            or self._files.depends_on("pytest-django")
        )

    def _tox(self) -> Iterator[Suggestion]:
        files = self._files
        settings = "\n".join([*map(files.text, TOX_FILES), repr(files.table("tool.tox"))])
        if not any(sign in settings for sign in ("[testenv", "env_run_base")):
            return
        if files.depends_on("pytest") or files.depends_on("pytest-django"):
            yield Suggestion("tox", "the project's own environment has pytest too, so tox is not needed here")
        elif "pytest" in settings:
            section = "testenv" if "[testenv" in settings else "env_run_base"
            section = f"tool.tox.{section}" if files.table("tool.tox.env_run_base") else section
            # Not as arguments: those would replace the default of {posargs}.
            options = f"PYTEST_ADDOPTS=\"--junitxml='$PWD/{REPORT}'\""
            command = f"{options} tox run -e py -x {section}.pass_env+=PYTEST_ADDOPTS"
            yield Suggestion(
                "tox",
                "only its environment has pytest",
                ShellCheck("tox", command, junit=REPORT),
                mark="tox",
                program="tox",
                runs_tests=True,
                replaces_pytest=True,
            )

    def _node(self, manifest: PurePosixPath) -> Iterator[Suggestion]:
        package, folder = self._package(manifest), manifest.parent
        script = str(package["scripts"].get("test", ""))
        packages = {*package["dependencies"], *package["devDependencies"]}
        runners = sorted(packages & NODE_RUNNERS.keys(), key=lambda name: (name not in script, name))
        if not runners and (not script or "no test specified" in script):
            return
        locks = (parent / name for parent in manifest.parents for name in NODE_MANAGERS)
        lock = next((path for path in locks if self._files.has(str(path))), None)
        install, start = NODE_MANAGERS[lock.name if lock else "package-lock.json"]
        runner = runners[0] if runners else "node"
        name = f"{runner} in {folder}" if folder.parts else runner
        if not runners or (runner == "jest" and "jest-junit" not in packages):
            advice = "install jest-junit" if runners else "add a check whose `junit` names its XML report"
            yield Suggestion(name, f"{manifest} has tests that would be one pass or fail together; {advice}")
            return
        check = ShellCheck(
            name, _inside(folder, f"{start} {NODE_RUNNERS[runner]}"), junit=str(folder / REPORT)
        )
        prepare = Prepare(_inside(lock.parent, install), (str(lock),)) if lock else None
        mark = _inside(folder, f"{start} {runner}").strip("()") if folder.parts else runner
        yield Suggestion(
            name, f"a package in {manifest}", check, prepare, mark, start.split()[0], runs_tests=True
        )

    def _package(self, manifest: PurePosixPath) -> dict[str, dict[str, Any]]:
        try:
            package = json.loads(self._files.text(str(manifest)))
            return {
                key: dict(package.get(key) or {}) for key in ("scripts", "dependencies", "devDependencies")
            }
        except (ValueError, TypeError, AttributeError) as error:
            raise UsageError(f"{manifest} is not a valid package.json: {error}") from None


def _inside(folder: PurePosixPath, command: str) -> str:
    return f"(cd {shlex.quote(f'./{folder}')} && {command})" if folder.parts else command


def _walk(root: Path) -> Iterator[PurePosixPath]:
    """List the project's own files: no environments, build products or other projects' code."""
    for folder, folders, names in os.walk(root):
        here = Path(folder)
        folders[:] = sorted(
            name
            for name in set(folders) - NOT_THE_PROJECT
            if name[0] != "." and not is_environment(here / name) and not is_cache(here / name)
        )
        yield from (PurePosixPath(here.relative_to(root), name) for name in sorted(names))
