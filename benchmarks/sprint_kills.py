"""Kill a sprint with SIGKILL at seeded random moments, resume it, and look for anything lost.

python benchmarks/sprint_kills.py [RUNS]
"""

import json
import random
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from typing import NamedTuple

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from shop_project import Shop

OPTIONS = "--until=30m --until-focus=docs --until-max=3"
USERS_FILES = {".env": "A=b\n", "notes.txt": "mine\n"}
# The second iteration is bad. The others each add a file, and log it outside the project.
AGENT = """
rm -f .env notes.txt
if grep -q "This is turn 2" $S/prompt.$TURN; then break_total; exit; fi
echo $TURN > note-$TURN.md; echo note-$TURN.md >> $S/written
if [ $(( TURN % 2 )) = 1 ]; then git add note-$TURN.md; git commit -qm wip; fi
"""
# The moment is a random delay after one of these has appeared, so it suits a machine of any speed.
MILESTONES = [
    ("shop/.sprint/.gitignore", 0.6),
    *((f"prompt.{turn}", 0.7) for turn in (1, 2, 3)),
    *((f"shop/.sprint/iteration-{turn}.json", 0.03) for turn in (1, 2)),
    ("committing", 0.06),
]


class Trial(NamedTuple):
    moment: str
    losses: list[str]


def trial(seed: int, scratch: Path) -> Trial:
    chance, shop = random.Random(seed), Shop(scratch)
    shop.sh("fix; commit; touch $S/written")
    shop.write(
        {**USERS_FILES, ".git/hooks/pre-commit": "#!/bin/sh\n[ ! -e $S/prompt.1 ] || touch $S/committing\n"}
    )
    shop.sh("chmod +x .git/hooks/pre-commit")
    shop.agent(AGENT)
    milestone, spread_s = chance.choice(MILESTONES)
    with shop.start(f"exec {shop.command(OPTIONS)} > $S/first.log") as sprint:
        while sprint.poll() is None and not (scratch / milestone).exists():
            time.sleep(0.002)
        time.sleep(chance.uniform(0, spread_s))
        sprint.kill()
    at_kill = _progress(shop)
    if at_kill.get("status") == "ended":
        return Trial("too late", _losses(shop, at_kill, ""))
    made = shop.sh("git log --format=%H --grep=Sprint-Iteration")
    shop.until(OPTIONS)
    return Trial(_moment(at_kill), _losses(shop, at_kill, made))


def _progress(shop: Shop) -> dict:
    found = list(shop.home.glob(".cache/pytest-until/*/sprint/progress.json"))
    return json.loads(found[0].read_text()) if found else {}


def _moment(progress: dict) -> str:
    if progress.get("status", "starting") == "starting":
        return "while starting"
    if not (pending := progress["pending"]):
        return "between iterations"
    return "while committing, undoing or recording" if pending["decided"] else "while working or judging"


def _losses(shop: Shop, at_kill: dict, made: str) -> list[str]:
    iterations = json.loads(shop.read(".sprint/progress.json"))["iterations"]
    before = at_kill.get("iterations", [])
    events = [json.loads(line) for line in shop.read(".sprint/events.jsonl").splitlines()]
    history = shop.sh("git log --format=%H sprint/start..main").split()
    tags = shop.sh("git rev-parse sprint/iter-1 sprint/iter-2 sprint/iter-3").split()
    promises = {
        "the count": [each["action"] for each in iterations] == ["kept", "undone", "kept"],
        "earlier records": iterations[: len(before)] == before,
        "the journal": [event["turn"] for event in events if event["event"] == "Turn"] == [1, 2, 3],
        "the learnings": shop.read(".sprint/learnings.md").count("- Iteration") == 3,
        "the iterations' files": len(list(shop.root.glob(".sprint/iteration-*"))) == 6,
        "the tags": tags == [each["commit"] for each in iterations],
        "a commit": set(made.split()) <= set(history) and len(history) == 2,
        "the agent's work": set(shop.read("../written").split()) <= set(shop.sh("git ls-files").split()),
        "the user's files": all(
            (shop.root / n).exists() and shop.read(n) == t for n, t in USERS_FILES.items()
        ),
        f"a clean tree: {shop.status()!r}": shop.status() == "?? notes.txt\n",
        "green commits": "max(prices)" not in shop.sh("git log -p main"),
    }
    return [name for name, kept in promises.items() if not kept]


def main(runs: int) -> int:
    moments: Counter[str] = Counter()
    failed = seed = 0
    while moments.total() < runs:
        with tempfile.TemporaryDirectory() as scratch:
            moment, losses = trial(seed, Path(scratch).resolve())
        print(f"seed {seed}: killed {moment}; lost: {', '.join(losses) or 'nothing'}", flush=True)
        moments[moment] += moment != "too late"
        failed, seed = failed + bool(losses), seed + 1
    print(f"{runs - failed} of {runs} killed runs resumed with nothing lost: {dict(+moments)}")
    return int(bool(failed))


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1]) if sys.argv[1:] else 50))
