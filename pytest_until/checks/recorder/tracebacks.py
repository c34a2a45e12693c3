"""Short tracebacks. pytest's own parse every file that they pass through, which can outlast the tests."""

from __future__ import annotations

import linecache
import os
import re
import textwrap
import traceback
from collections.abc import Iterator
from types import FrameType

PLUMBING = ("/_pytest/", "/pluggy/", "<frozen ", os.path.dirname(__file__))
FIRST_FRAMES, LAST_FRAMES, MOST_LINES, MOST_CAUSES = 5, 25, 8, 3


def short(error: BaseException) -> str:
    """Return the text that `--tb=short` would, causes first."""
    chain = [error]
    while len(chain) < MOST_CAUSES and (cause := _cause(chain[0])) and cause not in chain:
        chain.insert(0, cause)
    return "\nThat led to:\n".join("".join(_one(link)) for link in chain).rstrip()


def at_startup(error: BaseException) -> tuple[str, str]:
    """Return the frames and the message of what kept pytest from starting."""
    message = "".join(traceback.format_exception_only(error))
    frames = [f for f in traceback.extract_tb(error.__traceback__) if f.line]
    shown = [
        (f.filename, f.lineno, f.name, f.line) for f in frames if not any(p in f.filename for p in PLUMBING)
    ]
    if file := rejected_plugin(error):
        hook = re.search(r"\bpytest_\w+(?![\w/.-])", message)
        lines = enumerate(linecache.getlines(file), 1)
        found = ((n, line) for n, line in lines if hook and f"def {hook[0]}(" in line)
        number, line = next(found, (1, ""))
        shown.append((file, number, "<module>", line.strip()))
    return "".join("{}:{}: in {}\n    {}\n".format(*frame) for frame in shown), message


def rejected_plugin(error: BaseException) -> str:
    """Return the file of the plugin whose hooks were refused. None of its code is in the traceback."""
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    checking = [f.f_locals.get("hookimpl") for f in frames if f.f_code.co_name == "_verify_hook"]
    plugin = getattr(checking[0] if checking else error, "plugin", None)
    return getattr(plugin, "__file__", None) or ""


def _cause(error: BaseException) -> BaseException | None:
    return error.__cause__ or (None if error.__suppress_context__ else error.__context__)


def _one(error: BaseException) -> Iterator[str]:
    walked = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    summaries = zip(walked, traceback.extract_tb(error.__traceback__), strict=False)
    frames = [summary for frame, summary in summaries if not _is_hidden(frame)]
    del frames[FIRST_FRAMES:-LAST_FRAMES]
    for frame in frames:
        first = frame.lineno or 1
        last = getattr(frame, "end_lineno", None) or first  # Python 3.10 does not know it
        lines = linecache.getlines(frame.filename)[first - 1 : last][:MOST_LINES]
        yield f"{frame.filename}:{first}: in {frame.name}\n"
        yield from (f"    {line.rstrip()}\n" for line in textwrap.dedent("".join(lines)).splitlines())
    yield from (f"E   {line}\n" for line in "".join(traceback.format_exception_only(error)).splitlines())
    # By name, since Python 3.10 has only the backport's class.
    is_group = any(kind.__name__ == "BaseExceptionGroup" for kind in type(error).__mro__)
    for part in getattr(error, "exceptions", ())[:MOST_CAUSES] if is_group else ():
        yield from _one(part)


def _is_hidden(frame: FrameType) -> bool:
    hidden = frame.f_locals.get("__tracebackhide__") or frame.f_globals.get("__unittest")
    return hidden is True or any(part in frame.f_code.co_filename for part in PLUMBING)
