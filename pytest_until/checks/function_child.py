"""Runs one function check in the project's interpreter, which may have only the standard library.

The function is defined as it was at the start, and sees the source as it is now.
"""

from __future__ import annotations

import json
import os
import sys
import traceback
import types
from typing import Any


def define(source: str, path: str) -> types.ModuleType:
    """Run a file's text as if it stood at `path`, with the imports that pytest would give it."""
    folder, packages = os.path.dirname(path), list[str]()
    while os.path.exists(os.path.join(folder, "__init__.py")):
        folder, name = os.path.split(folder)
        packages.insert(0, name)
    sys.path.append(folder)
    module = types.ModuleType(f"_until_hooks_{len(sys.modules)}")
    vars(module).update(__file__=path, __package__=".".join(packages))
    sys.modules[module.__name__] = module
    exec(compile(source, path, "exec", dont_inherit=True), vars(module))
    return module


def _call(job: dict[str, Any]) -> object:
    import importlib

    module = define(job["source"], job["path"]) if job["path"] else importlib.import_module(job["module"])
    if job["function"]:
        return getattr(module, job["function"])()
    check = next(check for check in module.pytest_until_checks() if check.name == job["name"])
    return (check.function if hasattr(check, "function") else check.measure)()


def main() -> None:
    job = json.load(sys.stdin)
    sys.path[:] = [
        *job["first"],
        *(path for path in sys.path if path != os.path.dirname(__file__)),
        job["last"],
    ]
    try:
        value = _call(job)
        if isinstance(value, types.CoroutineType):
            import asyncio

            value = asyncio.run(value)
        if isinstance(value, types.GeneratorType):
            value = list(value)
        number = float(value) if hasattr(value, "__float__") and not isinstance(value, bool) else None
        passed = value is None or value is True or (isinstance(value, list | tuple) and not value)
        answer = {
            "passed": passed,
            "number": number,
            "message": value if isinstance(value, str) else f"it returned {value!r}",
        }
    except BaseException as error:
        frames = [f for f in traceback.extract_tb(error.__traceback__) if f.filename != __file__]
        print("".join(traceback.format_list(frames)), end="")
        answer = {
            "passed": False,
            "number": None,
            "message": "".join(traceback.format_exception_only(error)).strip(),
        }
    # Without this line there is no pass, so exiting early gains nothing.
    print(f"\n{job['token']}{json.dumps({**answer, 'message': str(answer['message'])[:4000]})}", flush=True)


if __name__ == "__main__":
    main()
