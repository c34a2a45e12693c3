"""Standard output that can go away: a run must outlive a closed pipe or a hung-up terminal."""

import os
from typing import TextIO


class Stdout:
    """Writes at once, and writes to nowhere after the first failure."""

    def __init__(self, stream: TextIO) -> None:
        self._stream, self.encoding = stream, stream.encoding

    def isatty(self) -> bool:
        return self._stream.isatty()

    def fileno(self) -> int:
        return self._stream.fileno()

    def write(self, text: str) -> None:
        try:
            self._stream.write(text.encode(self.encoding, "backslashreplace").decode(self.encoding))
            self._stream.flush()
        except OSError:
            # Python flushes again as it exits, and would turn the run's exit status into 120.
            with open(os.devnull, "w") as nowhere:
                os.dup2(nowhere.fileno(), self.fileno())

    def flush(self) -> None:
        """rich calls this; `write` has left nothing to do."""
