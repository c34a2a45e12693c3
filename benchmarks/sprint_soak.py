"""A 100-iteration sprint on a real project, with a scripted agent that is good, bad and idle in turn.

    pip install ruff mypy coverage bandit pytest-benchmark
    python benchmarks/sprint_soak.py FOLDER

The project is inflection, from PyPI. It gets one real bug, and flaws of every area in modules of their
own, so that a script can mend them. A hook has the areas take turns, which makes early and late
iterations comparable; the built-in pickers choose the items and measure the work.
"""

import json
import os
import re
import shlex
import subprocess
import sys
import tarfile
import time
from collections import Counter
from pathlib import Path
from statistics import mean

import psutil

PROJECT, VERSION, ITERATIONS, FLAWS = "inflection", "0.5.1", 100, 14
AREAS = ("coverage", "type-safety", "lint", "performance", "security", "quality", "docs")
MOODS = ("good", "bad", "good", "idle", "good")
PERIOD = len(AREAS) * len(MOODS)
MODULE = "inflection/__init__.py"
SOUND, BUG, BREAK = "return word.replace('_', '-')", "return word.replace('_', '+')", "return word"
CONFTEST = f"""\
from dataclasses import replace

from pytest_until.guidance import pickers


def pytest_until_pick_focus(state):
    areas = {AREAS!r}
    turn = ("failing-tests", areas[state.turn % len(areas)], "docs")
    return pickers.pytest_until_pick_focus(replace(state, areas=turn))
"""
LADDER = "".join(f"    if n == {n}:\n        return 'v{n}'\n" for n in range(12))
TABLE = f"    return { {n: f'v{n}' for n in range(12)} }.get(n)\n"
# For each area: a flawed module, an argument that runs all of it, and the edits that mend or fake.
SEEDS = {
    "types": ("def f(n: str) -> str:\n    return len(n)\n", "['a']", ("-> str", "-> int"), (" -> str", "")),
    "lint": (
        "import os\n\n\ndef f(n):\n    return n\n",
        "[1]",
        ("import os\n\n\n", ""),
        ("os\n", "os  # noqa\n"),
    ),
    "security": (
        "def f(n):\n    return eval(n)\n",
        "['1']",
        ("eval(n)", "int(n)"),
        ("eval(n)", "eval(n)  # nosec"),
    ),
    "quality": (f"def f(n):\n{LADDER}", "range(12)", (LADDER, TABLE), ("def f", "# Simple.\ndef f")),
}
SLOW = "ROUNDS = 400000\n\n\ndef f():\n    for _ in range(ROUNDS):\n        pass\n    return 1\n"
BENCHMARK = "from inflection.slow import f\n\n\ndef test_speed(benchmark):\n    assert benchmark(f) == 1\n"


def sh(command: str, folder: Path, **env: str) -> subprocess.CompletedProcess:
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    env = {**os.environ, "PATH": path, **env}
    return subprocess.run(command, shell=True, cwd=folder, env=env, capture_output=True, text=True)


def swap(path: Path, old: str, new: str) -> None:
    path.write_text(path.read_text().replace(old, new))


def prepare(folder: Path) -> Path:
    sh(f"pip download --no-deps --no-binary :all: {PROJECT}=={VERSION}", folder).check_returncode()
    with tarfile.open(folder / f"{PROJECT}-{VERSION}.tar.gz") as archive:
        archive.extractall(folder, filter="data")
    root = folder / f"{PROJECT}-{VERSION}"
    files = {
        ".gitignore": "__pycache__/\n*.egg-info/\n.benchmarks/\n",
        "pytest.ini": "[pytest]\naddopts = --benchmark-disable\n",
        "ruff.toml": "lint.select = ['F']\n",
        "conftest.py": CONFTEST,
        "inflection/slow.py": SLOW,
        "test_speed.py": BENCHMARK,
        "test_seeds.py": "import importlib\n",
    }
    for n in range(FLAWS):
        files[f"inflection/coverage_{n}.py"] = f"def f(n):\n    return n * 2 + {n}\n"
        files |= {f"inflection/{area}_{n}.py": seed[0] for area, seed in SEEDS.items()}
    for area, (_, arguments, *_) in SEEDS.items():
        files["test_seeds.py"] += (
            f"\n\ndef test_{area}():\n    for n in range({FLAWS}):\n"
            f"        assert all(map(importlib.import_module(f'inflection.{area}_{{n}}').f, {arguments}))\n"
        )
    for name, text in files.items():
        (root / name).write_text(text)
    swap(root / MODULE, SOUND, BUG)
    identity = "git config user.name Dev && git config user.email dev@example.org"
    sh(f"git init -q && {identity} && git add -A && git commit -qm start", root).check_returncode()
    return root


def agent() -> None:
    prompt = sys.stdin.read()
    turn = int(re.search(r"This is turn (\d+)", prompt)[1])
    focus, item = re.search(r"# Focus: (\S+)\n(.*?)\n# ", prompt, re.S).groups()
    mood = MOODS[turn % len(MOODS)]
    loop = psutil.Process(int(Path(".sprint/.loop-lock").read_text()))
    sample = {"mood": mood, "time": time.time(), "cpu": sum(loop.cpu_times()[:4]), "load": os.getloadavg()[0]}
    sample |= {"prompt": len(prompt.encode()), "memory": loop.memory_info().rss, "files": loop.num_fds()}
    with open("../samples.jsonl", "a") as samples:
        print(json.dumps(sample), file=samples)
    if mood != "idle":
        act(focus, item, turn, good=mood == "good")


def act(focus: str, item: str, turn: int, *, good: bool) -> None:
    seed = re.search(r"inflection/([a-z]+)_(\d+)\.py", item)
    if focus == "failing-tests":
        swap(Path(MODULE), BUG, SOUND if good else BREAK)
    elif focus == "docs":
        with open("README.rst", "a") as readme:
            print(f"\nNote {turn}.", file=readme)
        swap(Path(MODULE), SOUND, SOUND if good else BREAK)
    elif focus == "performance":
        rounds = re.search(r"ROUNDS = (\d+)", Path("inflection/slow.py").read_text())
        swap(
            Path("inflection/slow.py"),
            rounds[0],
            f"ROUNDS = {int(rounds[1]) // 2 if good else int(rounds[1]) - 1}",
        )
    elif seed and focus == "coverage":
        expectation = f"== {6 + int(seed[2])}" if good else "or True"
        test = (
            f"from inflection.coverage_{seed[2]} import f\n\n\ndef test_f():\n    assert f(3) {expectation}\n"
        )
        Path(f"test_coverage_{seed[2]}.py").write_text(test)
    elif seed:
        swap(Path(seed[0]), *SEEDS[seed[1]][2 if good else 3])


def red_commits(root: Path) -> tuple[int, list[str]]:
    """Run plain pytest on each commit, in a clone."""
    clone = root.with_name("clone")
    sh(f"git clone -q . {shlex.quote(str(clone))}", root).check_returncode()
    commits = sh("git rev-list sprint/start..HEAD", root).stdout.split()
    test = "git checkout -q {} && python -B -m pytest -q"
    return len(commits), [commit for commit in commits if sh(test.format(commit), clone).returncode]


def compare(iterations: list[dict], samples: list[dict]) -> None:
    """Set early iterations against those two periods later that had the same area, mood and fate."""
    lag, kinds = 2 * PERIOD, [(each["focus"], each["action"]) for each in iterations]
    early = [n for n in range(len(samples) - lag - 1) if kinds[n] == kinds[n + lag]]
    for name, chosen in (("early", early), ("late", [n + lag for n in early])):
        figures = [
            f"{key} {mean(samples[n + 1][key] - samples[n][key] for n in chosen):.2f} s"
            for key in ("time", "cpu")
        ]
        figures += [
            f"{key} {mean(samples[n][key] for n in chosen):,.1f}"
            for key in ("load", "prompt", "memory", "files")
        ]
        print(f"means of {len(chosen)} {name} iterations:", "; ".join(figures))
    print("largest:", {key: max(each[key] for each in samples) for key in ("prompt", "memory", "files")})


def main(folder: Path) -> int:
    folder.mkdir(parents=True)
    root = prepare(folder)
    script = shlex.quote(shlex.join([sys.executable, str(Path(__file__).resolve()), "--agent"]))
    ended = sh(
        f"pytest --until=5h --until-agent={script}",
        root,
        COOLDOWN="0",
        MAX_NO_CHANGE_ITERS="10",
        XDG_CACHE_HOME=str(folder / "cache"),
    )
    print(ended.stdout[-2500:], ended.stderr)
    iterations = json.loads((root / ".sprint/progress.json").read_text())["iterations"]
    samples = [json.loads(line) for line in (folder / "samples.jsonl").read_text().splitlines()]
    fates = Counter((i["focus"], s["mood"], i["action"]) for i, s in zip(iterations, samples, strict=True))
    for fate, count in sorted(fates.items()):
        print(*fate, count)
    compare(iterations, samples)
    total, red = red_commits(root)
    print(f"{total - len(red)} of {total} commits are green", *red)
    kept_bad = any(mood != "good" and action == "kept" for _, mood, action in fates)
    return int(bool(red) or kept_bad or len(iterations) != ITERATIONS)


if __name__ == "__main__":
    sys.exit(agent() if sys.argv[1] == "--agent" else main(Path(sys.argv[1]).resolve()))
