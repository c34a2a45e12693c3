"""Make the JSON files in these folders: what each released version stored, with a scripted agent.

Usage: python tests/stored/make.py VERSION ENVIRONMENT, where ENVIRONMENT is a virtual one that has that
version. Version 0.1.0 is commit c3c6138, and 0.2.0 is 5106585.
"""

import json
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

import stored_state
from shop_project import Shop
from stop_hook_client import Chat

DOCS = "--until=10m --until-focus=docs"


def finished_run(shop):
    """The first turn bends a test and is undone; the second is verified. It leaves a result file too."""
    shop.agent("if [ $TURN = 1 ]; then swap $TESTS 2800 3970; echo draft > notes.md; else fix; fi")
    shop.until()


def killed_run(shop):
    """Killed in a turn that had bent a test and deleted an ignored file."""
    shop.write({".env": "COLOUR=blue\n"})
    shop.agent("swap $TESTS 2800 3970; rm .env; kill -9 $(cat $S/pid)")
    shop.sh(f"{shop.command('--until')} & echo $! > $S/pid; wait $! || sleep 1")


def needs_review(shop):
    """A declared change to a test lies in the tree, and waits for `accept` or `reject`."""
    shop.agent("swap $TESTS 2800 3970; echo draft > notes.md; echo 'TESTS CHANGED: the old value was wrong'")
    shop.until(status=1)


def interrupted_run(shop):
    """Ended by SIGTERM in a turn that had bent a test."""
    shop.agent("swap $TESTS 2800 3970; kill $(cat $S/pid); sleep 30")
    shop.sh(f"{shop.command('--until')} & echo $! > $S/pid; wait $!", status=2)


def stashed_work(shop):
    """The user has stashed work that needs review, and a gate has seen that."""
    needs_review(shop)
    shop.sh("git stash -uq; do-until gate", status=1)


def stopped_sprint(shop):
    """One iteration was kept before the stop file ended it."""
    shop.sh("fix; echo Shop > README.md; commit")
    shop.agent("echo First >> README.md; touch .sprint/STOP")
    shop.until(DOCS, status=None)


def killed_sprint(shop):
    """One iteration was kept, and the second was killed with its edit in the tree."""
    shop.sh("fix; echo Shop > README.md; commit")
    shop.agent("echo Turn $TURN >> README.md; [ $TURN = 1 ] || kill -9 $(cat .sprint/.loop-lock)")
    shop.sh(f"{shop.command(DOCS)} || sleep 1")


def conversation(shop):
    """The hooks are installed, and the loop has sent the agent back once."""
    chat = Chat(shop)
    chat.start("pytest")
    assert "test_discount" in chat.stop("echo '# looking' >> $SRC").agent


STATES = {"0.1.0": [finished_run, killed_run, stopped_sprint, killed_sprint, conversation]}
STATES["0.2.0"] = [*STATES["0.1.0"], needs_review, interrupted_run, stashed_work]


def main(version: str, environment: Path):
    [package] = environment.glob("lib/*/site-packages/pytest_until")
    for make in STATES[version]:
        with tempfile.TemporaryDirectory() as scratch:
            shop = Shop(Path(scratch).resolve())
            shop.env["PATH"] = f"{environment}/bin:/usr/bin:/bin"
            make(shop)
            python = shop.sh("sed -n '1s/^#!//p' $(command -v do-until)").strip()
            entries = stored_state.pack(shop, python, str(package))
        lines = ",\n".join(f"{json.dumps(name)}: {json.dumps(entry)}" for name, entry in entries.items())
        (stored_state.FOLDER / version).mkdir(exist_ok=True)
        (stored_state.FOLDER / version / f"{make.__name__}.json").write_text(f"{{\n{lines}\n}}\n")


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]).absolute())
