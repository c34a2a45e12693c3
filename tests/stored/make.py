"""Make the JSON files in this folder: what version 0.1.0 (commit c3c6138) stored, with a scripted agent.

Usage: python tests/stored/make.py ENVIRONMENT, where ENVIRONMENT is a virtual one that has that version.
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


def main(environment: Path):
    [package] = environment.glob("lib/*/site-packages/pytest_until")
    for make in (finished_run, killed_run, stopped_sprint, killed_sprint, conversation):
        with tempfile.TemporaryDirectory() as scratch:
            shop = Shop(Path(scratch).resolve())
            shop.env["PATH"] = f"{environment}/bin:/usr/bin:/bin"
            make(shop)
            python = shop.sh("sed -n '1s/^#!//p' $(command -v do-until)").strip()
            entries = stored_state.pack(shop, python, str(package))
        lines = ",\n".join(f"{json.dumps(name)}: {json.dumps(entry)}" for name, entry in entries.items())
        (stored_state.FOLDER / f"{make.__name__}.json").write_text(f"{{\n{lines}\n}}\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute())
