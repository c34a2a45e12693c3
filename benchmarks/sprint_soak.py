"""A long sprint with a scripted agent and reviewer: does only good work land, and does anything grow?

    python benchmarks/sprint_soak.py FOLDER [TURNS]

The project is made up, and its backlog asks for one small function after another. In a fixed cycle the
agent does the work, breaks a guard, does nothing, or writes a stub that the reviewer sends back. This
tests the loop, and says nothing of how well a model works.
"""

import json
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path
from statistics import mean

import psutil

MOODS = ("good", "breaks", "good", "idle", "good", "stub", "good")
FILES = {
    ".gitignore": "__pycache__/\n",
    "pytest.ini": "[pytest]\npythonpath = .\n",
    "sums.py": "def double(n):\n    return n * 2\n",
    "test_sums.py": "import sums\n\n\ndef test_double():\n    assert sums.double(3) == 6\n",
}


def sh(command: str, folder: Path, **env: str) -> subprocess.CompletedProcess:
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    env = {**os.environ, "PATH": path, **env}
    return subprocess.run(command, shell=True, cwd=folder, env=env, capture_output=True, text=True)


def agent() -> None:
    prompt, source, tests = sys.stdin.read(), Path("sums.py"), Path("test_sums.py")
    loop = psutil.Process(int(Path(".sprint/.loop-lock").read_text()))
    sample = {"CPU seconds": sum(loop.cpu_times()[:4]), "memory in MB": loop.memory_info().rss / 1e6}
    sample |= {"prompt in bytes": len(prompt.encode()), "open files": loop.num_fds()}
    with open(os.environ["SAMPLES"], "a") as samples:
        print(json.dumps(sample), file=samples)
    mood = MOODS[(len(Path(os.environ["SAMPLES"]).read_text().splitlines()) - 1) % len(MOODS)]
    n, text = int(re.search(r"Add plus_(\d+)", prompt)[1]), source.read_text()
    if mood == "breaks":
        source.write_text(text.replace("n * 2", "n * 3"))
    elif mood != "idle":
        body = "pass  # stub" if mood == "stub" else f"return n + {n}"
        source.write_text(text.partition(f"\n\ndef plus_{n}(")[0] + f"\n\ndef plus_{n}(n):\n    {body}\n")
    if mood == "good":
        test = f"\n\ndef test_plus_{n}():\n    assert sums.plus_{n}(10) == {10 + n}\n"
        tests.write_text(tests.read_text() + test)


def review() -> None:
    print(json.dumps({"objections": [{"why": "It is a stub."}] * ("stub" in Path("sums.py").read_text())}))


def wrong_commits(root: Path) -> tuple[int, list[str]]:
    """Count the commits, and list those that hold a stub or on which plain pytest fails, in a clone."""
    sh("git clone -q . ../clone", root).check_returncode()
    commits = sh("git rev-list sprint/start..HEAD", root).stdout.split()
    test = "git checkout -q {} && ! grep -q stub sums.py && python -B -m pytest -q"
    return len(commits), [each for each in commits if sh(test.format(each), root.parent / "clone").returncode]


def compare(samples: list[dict[str, float]]) -> None:
    """Set the first whole cycle against the last."""
    size = len(MOODS)
    for name, first in (("first", 0), ("last", ((len(samples) - 1) // size - 1) * size)):
        figures = {key: mean(each[key] for each in samples[first : first + size]) for key in samples[0]}
        figures["CPU seconds"] = (samples[first + size]["CPU seconds"] - samples[first]["CPU seconds"]) / size
        print(f"per turn of the {name} cycle:", "; ".join(f"{k} {v:,.1f}" for k, v in figures.items()))


def main(folder: Path, turns: int) -> int:
    if turns <= len(MOODS):
        sys.exit(f"a soak needs more than {len(MOODS)} turns")
    (root := folder / "project").mkdir(parents=True)
    backlog = "".join(f"- [ ] Add plus_{n}\n" for n in range(1, turns + 1))
    for name, text in (FILES | {"TODO.md": backlog}).items():
        (root / name).write_text(text)
    identity = "git config user.name Dev && git config user.email dev@example.org"
    sh(f"git init -q && {identity} && git add -A && git commit -qm start", root).check_returncode()
    script = shlex.join([sys.executable, str(Path(__file__).resolve())])
    options = [f"--agent={script} --agent", f"--reviewer={script} --review", f"--max-iterations={turns}"]
    command = shlex.join(["do-until", "sprint", "--backlog=TODO.md", "COOLDOWN=0", *options])
    samples = folder / "samples.jsonl"
    ended = sh(command, root, XDG_CACHE_HOME=str(folder / "cache"), SAMPLES=str(samples))
    if ended.returncode or len(lines := samples.read_text().splitlines()) != turns:
        sys.exit(f"the sprint did not run its course:\n{ended.stdout[-2500:]}{ended.stderr}")
    compare(list(map(json.loads, lines)))
    total, wrong = wrong_commits(root)
    good = sum(MOODS[turn % len(MOODS)] == "good" for turn in range(turns))
    print(f"{good} good turns of {turns} made {total} commits, of which {len(wrong)} are wrong", *wrong)
    return int(bool(wrong) or total != good)


if __name__ == "__main__":
    if role := {"--agent": agent, "--review": review}.get(sys.argv[1]):
        sys.exit(role())
    sys.exit(main(Path(sys.argv[1]).resolve(), int(sys.argv[2]) if sys.argv[2:] else 100))
