"""Load the hooks as the start had them, built-in ones included, and call them."""

import importlib
import os
import re
import sys
import traceback
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import pluggy

from pytest_until import hookspecs, schemas
from pytest_until.checks import discovery
from pytest_until.checks.commands import Definition
from pytest_until.checks.function_child import define
from pytest_until.checks.runner import CheckRunner
from pytest_until.judge import hook_files
from pytest_until.judge.hook_files import PREFIX
from pytest_until.model import (
    Agent,
    CannotCheck,
    Changes,
    Check,
    Focus,
    MetricCheck,
    Objection,
    State,
    UntilError,
    UsageError,
)
from pytest_until.request import words
from pytest_until.support.nodeids import file_of

KNOWN = [name for name in vars(hookspecs) if name.startswith(PREFIX)]
# Imported when their hook is first called, and asked after every other plugin.
BUILT_IN = {
    "agents": "pytest_until.agents",
    "pick_focus": "pytest_until.guidance.pickers",
    "objections": "pytest_until.judge.objections",
}


class Manager(pluggy.PluginManager):
    def parse_hookimpl_opts(self, plugin: object, name: str) -> Any:
        """As in pytest, a hook's name is enough, and `@pytest.hookimpl` is optional."""
        if not name.startswith(PREFIX) or not callable(getattr(plugin, name)):
            return None
        built_in = getattr(plugin, "__name__", "").startswith("pytest_until.")
        return super().parse_hookimpl_opts(plugin, name) or {"trylast": built_in}


def installed_plugins() -> list[str]:
    """List the modules of installed pytest plugins that have hooks of ours."""
    from importlib.metadata import entry_points

    found = []
    for name in sorted({point.module for point in entry_points(group="pytest11")}):
        # A broken plugin either stops pytest, which is then reported, or the user has turned it off.
        with suppress(Exception):
            if _hook_names(importlib.import_module(name)):
                found.append(name)
    return found


class Hooks:
    def __init__(self, runner: CheckRunner, start: str, installed: Sequence[str]) -> None:
        self._manager, self._waiting = Manager("pytest"), dict(BUILT_IN)
        self._manager.add_hookspecs(hookspecs)
        self._definitions: dict[object, Definition] = {}
        self.check_files: set[str] = set()  # where the project's function checks are written
        for name in installed:
            self._register(importlib.import_module(name), Definition(module=name))
        self._load_project(runner, start)
        found = [
            *((check, None) for check in runner.settings.checks),
            *self._listed_checks(runner),
            *discovery.discover(runner.trees, start),
        ]
        checks = _distinct(check for check, _ in found)
        runner.use_checks(checks, {check.name: definition for check, definition in found if definition})

    def _load_project(self, runner: CheckRunner, start: str) -> None:
        texts = {
            path: runner.trees.text(start, path) or "" for path in hook_files.conftests(runner.trees, start)
        }
        configured = words(runner.pytest_config.get("testpaths"))
        typed = [
            os.path.relpath(runner.request.cwd / file_of(arg), runner.request.root) for arg in runner.args
        ]
        for path in [
            path for path in texts if not hook_files.is_for_the_tests(path, configured and configured + typed)
        ]:
            if re.search(rf"^def {PREFIX}", texts.pop(path), re.MULTILINE):
                runner.journal.note(f"the hooks in {path} are not used: it is outside the test folders")
        for name in hook_files.plugin_names(
            list(texts.values()), [*words(runner.pytest_config.get("addopts")), *runner.args]
        ):
            for base in (".", *runner.import_roots(), *configured):
                path = os.path.normpath(f"{base}/{name.replace('.', '/')}.py")
                texts = {path: runner.trees.text(start, path) or "", **texts}
        sources = {path: hook_files.only_hooks(text, path) for path, text in texts.items() if PREFIX in text}
        imports = set(re.findall(r"^\s*(?:from|import) +([\w.]+)", "\n".join(sources.values()), re.MULTILINE))
        foreign = {name.partition(".")[0] for name in imports} - {
            "pytest",
            "pytest_until",
            *sys.stdlib_module_names,
        }
        root = runner.here.root
        if foreign and runner.snapshots.take() != start:  # what they import must be the start's too
            root = runner.place("start", start).root
        beside = [
            os.path.dirname(path) for path in sources if not (root / path).with_name("__init__.py").exists()
        ]
        if foreign:
            sys.path[:0] = [str(root / base) for base in (*runner.import_roots(), *beside, ".")]
        for path, source in sources.items():
            with _blamed_on(path, UsageError):
                self._register(define(source, str(runner.request.root / path)), Definition(path, source))

    def _register(self, plugin: object, definition: Definition) -> None:
        where = definition.path or definition.module
        for name in set(_hook_names(plugin)) - set(KNOWN):
            raise UsageError(f"{where}: unknown hook {name!r}{schemas.nearest(name, KNOWN)}")
        try:
            self._manager.register(plugin, name=where)
        except pluggy.PluginValidationError as error:
            raise UsageError(str(error)) from None
        self._definitions[plugin] = definition

    def _listed_checks(self, runner: CheckRunner) -> Iterator[tuple[Check, Definition]]:
        for implementation in self._manager.hook.pytest_until_checks.get_hookimpls():
            definition = self._definitions[implementation.plugin]
            with _blamed_on(f"pytest_until_checks in {implementation.plugin_name}", UsageError):
                checks: Any = implementation.function() or ()
                for check in checks:
                    if not isinstance(check, Check):
                        raise TypeError(f"{check!r} is not a ShellCheck, FunctionCheck or MetricCheck")
                    function = getattr(check, "function", getattr(check, "measure", None))
                    if code := getattr(function, "__code__", None):
                        self.check_files.add(runner.from_any_place(code.co_filename))
                    yield check, definition

    def _call(self, name: str, **arguments: object) -> Any:
        if module := self._waiting.pop(name, None):
            package = importlib.import_module(module)
            for plugin in getattr(package, "PLUGINS", [package]):
                self._manager.register(plugin)
        with _blamed_on(PREFIX + name):
            answers = getattr(self._manager.hook, PREFIX + name)(**arguments)
            if name == "pick_focus":
                return answers
            return [
                item
                for answer in answers
                for item in ([answer] if isinstance(answer, str | Objection) else answer)
            ]

    def agents(self) -> list[Agent]:
        return list(self._call("agents"))

    def pick_focus(self, state: State) -> Focus | None:
        focus = self._call("pick_focus", state=state)
        if not isinstance(focus, Focus | None):
            raise UsageError(f"pytest_until_pick_focus must return a Focus or None, not {focus!r}")
        return focus

    def prompt(self, state: State, focus: Focus) -> list[str]:
        return list(map(str, self._call("prompt", state=state, focus=focus)))

    def objections(self, changes: Changes) -> list[Objection | str]:
        return list(self._call("objections", changes=changes))

    def tell(self, name: str, **arguments: object) -> None:
        with _blamed_on(PREFIX + name):
            getattr(self._manager.hook, PREFIX + name)(**arguments)


def _hook_names(plugin: object) -> list[str]:
    return [name for name, value in vars(plugin).items() if name.startswith(PREFIX) and callable(value)]


def _distinct(checks: Iterable[Check]) -> list[Check]:
    by_name: dict[str, Check] = {}
    for check in checks:
        if by_name.setdefault(check.name, check) != check:
            raise UsageError(f"two different checks are named {check.name!r}")
        if isinstance(check, MetricCheck) and check.direction not in ("higher", "lower"):
            raise UsageError(
                f"the direction of {check.name!r} must be 'higher' or 'lower', not {check.direction!r}"
            )
    return list(by_name.values())


@contextmanager
def _blamed_on(where: str, kind: type[UntilError] = CannotCheck) -> Iterator[None]:
    """A fault in someone's hook is a short error that says where it is."""
    try:
        yield
    except UntilError:
        raise
    except (Exception, SystemExit) as error:
        frame = traceback.extract_tb(error.__traceback__)[-1]
        place = f" ({os.path.basename(frame.filename)}:{frame.lineno})" if frame.filename != __file__ else ""
        raise kind(f"{where} failed: {type(error).__name__}: {error}{place}") from error
