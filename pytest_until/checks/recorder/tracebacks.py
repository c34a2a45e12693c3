"""Short tracebacks. pytest's own parse every file that they pass through, which can outlast the tests."""

from __future__ import annotations

import linecache
import os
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


def _cause(error: BaseException) -> BaseException | None:
    return error.__cause__ or (None if error.__suppress_context__ else error.__context__)


def _one(error: BaseException) -> Iterator[str]:
    walked = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    summaries = zip(walked, traceback.extract_tb(error.__traceback__), strict=False)
    frames = [summary for frame, summary in summaries if not _is_hidden(frame)]
    del frames[FIRST_FRAMES:-LAST_FRAMES]
    for frame in frames:
        first = frame.lineno or 1
        lines = linecache.getlines(frame.filename)[first - 1 : frame.end_lineno or first][:MOST_LINES]
        indent = len(lines[0]) - len(lines[0].lstrip()) if lines else 0
        yield f"{frame.filename}:{first}: in {frame.name}\n"
        yield from (f"    {line[:indent].strip()}{line[indent:].rstrip()}\n" for line in lines)
    yield from (f"E   {line}\n" for line in "".join(traceback.format_exception_only(error)).splitlines())
    for part in error.exceptions[:MOST_CAUSES] if isinstance(error, BaseExceptionGroup) else ():
        yield from _one(part)


def _is_hidden(frame: FrameType) -> bool:
    hidden = frame.f_locals.get("__tracebackhide__") or frame.f_globals.get("__unittest")
    return hidden is True or any(part in frame.f_code.co_filename for part in PLUMBING)
