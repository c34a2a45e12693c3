"""`do-until doctor`: look at the installation, then play a whole loop through the installed hooks."""

import json
import os
import tempfile
from pathlib import Path
from typing import Any

from pytest_until import settings
from pytest_until.frontends.stop_hook.session import Session
from pytest_until.install import inspection
from pytest_until.install.clients import CLIENTS, Client
from pytest_until.install.home import until_home
from pytest_until.install.hook_file import command_of
from pytest_until.interpreter import find_python
from pytest_until.model import CannotCheck, UntilError
from pytest_until.request import Request, find_root, reader
from pytest_until.support import process
from pytest_until.support.masking import Masker
from pytest_until.support.process_tree import MARKER

PATIENCE_S = 120
NO_REVIEWER = '[tool.pytest-until]\nreviewer = "none"\n'  # a review would cost money
TEST = "from pathlib import Path\n\n\ndef test_mended():\n    assert Path('mended').exists()\n"


def examine(agent: str | None, cwd: Path) -> int:
    """Print a line for each finding. Return 1 if a loop would not hold."""
    root, known = find_root(cwd), [make() for make in CLIENTS.values()]
    chosen = [c for c in known if c.name == agent or (not agent and inspection.installed_hook(c))]
    python, mask = find_python(root, os.environ), Masker(os.environ, [root])
    lines = [("ok", f"the tests of {root} would run with {python}")]
    try:
        settings.load(Request(root, cwd, python, os.environ), reader(root)("pyproject.toml"))
    except UntilError as error:
        lines.append(("FAULT", str(error)))
    for client in chosen or known[:1]:
        faults = list(inspection.faults(client, root)) or _trial_faults(client)
        lines += [("FAULT", f"{client.title}: {fault}") for fault in faults]
        if not faults:
            lines.append(
                ("ok", f"{client.title}: the hooks held a red sample project, and let it go when green")
            )
        lines += [("warning", f"{client.title}: {caution}") for caution in inspection.cautions(client, root)]
    if (log := until_home() / "last-error.log").exists():
        lines.append(("note", f"the hook's last error is in {log}"))
    for label, text in lines:
        print(f"{label:8}{mask(text)}")
    return int(any(label == "FAULT" for label, _ in lines))


def _trial_faults(client: Client) -> list[str]:
    if not os.access(until_home(), os.W_OK):
        return [f"the hooks were not tried: {until_home()} is read-only here. Run this outside any sandbox"]
    session = Session(f"doctor-{os.urandom(4).hex()}")
    try:
        with tempfile.TemporaryDirectory() as folder:
            _play(client, session, Path(folder).resolve())
    except (UntilError, OSError) as error:
        return [str(error)]
    finally:
        session.disarm()
        session.clear()
    return []


def _play(client: Client, session: Session, scratch: Path) -> None:
    project = scratch / "sample"
    project.mkdir()
    (project / "pytest.ini").touch()
    (project / "pyproject.toml").write_text(NO_REVIEWER)
    (project / "test_sample.py").write_text(TEST)
    # The sample's caches stay out of the user's, and the hooks must not take this for a loop's child.
    env = {**os.environ, "XDG_CACHE_HOME": str(scratch), "CLAUDE_PROJECT_DIR": str(project)}

    def expect(event: str, words: str, what: str, **fields: Any) -> None:
        command = f"unset {MARKER}; {command_of(inspection.installed_hook(client, event) or {})}"
        payload = json.dumps({"session_id": session.id, "cwd": str(project), **fields})
        done = process.run(process.shell(command), cwd=project, env=env, stdin=payload, timeout_s=PATIENCE_S)
        if done.status or words not in done.output:
            raise CannotCheck(f"the {event} hook did not {what}: {done.output.strip()[-800:] or 'no reply'}")

    typed = "--check pytest Mend it"
    if client.commands:
        expect(
            "UserPromptExpansion",
            "loop has started",
            "start a loop",
            command_name="until",
            command_args=typed,
        )
    else:
        expect("UserPromptSubmit", "loop has started", "start a loop", prompt=f"$until {typed}")
    expect("Stop", "test_mended", "hold a red project")
    (project / "mended").touch()
    expect("Stop", "until: verified", "let a green project go")
