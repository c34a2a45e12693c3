"""Migrate the hook scripts that version 0.1.0 stored in ~/.until/bin, when one of them first runs."""

import sys
from contextlib import suppress

from pytest_until.frontends.stop_hook.__main__ import main
from pytest_until.install import placed_files

if __name__ == "__main__":
    with suppress(OSError):
        for script in placed_files.scripts():
            if script.is_ours():
                list(script.claim())
    main(*sys.argv[1:3])
