"""Gate consecutive releases of real projects, to see what the judge accuses honest work of.

    python benchmarks/release_pairs.py FOLDER [PROJECT ...]

FOLDER keeps the downloads, an environment, a repository for each pair and the results. Every finding and
every change to a test is printed, for reading. This runs the projects' own build and test code.

Many old releases have tests that fail today, so the gate runs with --until-tolerate. The totals say how many
pairs needed that.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tarfile
from collections import Counter, defaultdict
from collections.abc import Iterable
from itertools import pairwise
from pathlib import Path

# The judge was mended until it was right about these.
TUNED = {
    "blinker": "1.7.0 1.8.0 1.8.1",
    "boltons": "23.1.1 24.0.0 24.1.0",
    "cachetools": "5.3.3 5.4.0 5.5.0",
    "click": "8.1.6 8.1.7 8.1.8",
    "h11": "0.12.0 0.13.0 0.14.0",
    "humanize": "4.11.0 4.12.0 4.12.1",
    "idna": "3.7 3.8 3.9",
    "inflection": "0.4.0 0.5.0 0.5.1",
    "isodate": "0.6.1 0.7.0",
    "itsdangerous": "2.1.1 2.1.2 2.2.0",
    "marshmallow": "3.20.2 3.21.0 3.21.1",
    "mistune": "3.0.1 3.0.2 3.1.0",
    "parse": "1.20.0 1.20.1 1.20.2",
    "pathspec": "0.11.1 0.11.2 0.12.0",
    "pyasn1": "0.5.1 0.6.0",
    "schema": "0.7.5 0.7.6 0.7.7",
    "semver": "3.0.0 3.0.1 3.0.2",
    "sqlparse": "0.4.4 0.5.0 0.5.1",
    "tabulate": "0.8.9 0.8.10 0.9.0",
    "tomlkit": "0.12.4 0.12.5 0.13.0",
    "toolz": "0.12.0 0.12.1 1.0.0",
    "w3lib": "2.1.1 2.1.2 2.2.0 2.2.1 2.3.0",
    "wcwidth": "0.2.12 0.2.13",
    "xmltodict": "0.13.0 0.14.0",
}
# These were chosen before any was run. Move a project to TUNED once it has led to a change in the judge.
UNSEEN = {
    "cssselect": "1.1.0 1.2.0 1.3.0",
    "html2text": "2024.2.26 2025.4.15",
    "hyperframe": "6.0.1 6.1.0",
    "pyjwt": "2.8.0 2.9.0 2.10.0",
    "tinydb": "4.8.1 4.8.2 4.9.0",
    "voluptuous": "0.14.2 0.15.0 0.15.1",
}
RELEASES = UNSEEN | TUNED
# Several of these suites use what pytest 9 removed.
TEST_REQUIREMENTS = [
    "pytest<9",
    "freezegun",
    "lxml",
    "pytest-asyncio",
    "pytest-cov",
    "pyyaml",
    "mock",
    "six",
    "pytz",
    "simplejson",
]
PRODUCT = Path(__file__).resolve().parent.parent


def run(*command: str | Path, cwd: Path | None = None) -> None:
    subprocess.run(command, cwd=cwd, check=True, stdout=subprocess.DEVNULL)


def environment(folder: Path) -> Path:
    """Return the programs of an environment that has this checkout and the suites' requirements."""
    programs = folder / "venv/bin"
    if not (programs / "pytest").exists():
        run(sys.executable, "-m", "venv", programs.parent)
        run(programs / "pip", "install", "--editable", PRODUCT, *TEST_REQUIREMENTS)
    return programs


def download(folder: Path, project: str, version: str) -> Path:
    """Return the unpacked source distribution."""
    release = folder / "releases" / f"{project}-{version}"
    if not list(release.glob("*.tar.gz")):
        only_source = ("--no-deps", "--no-binary", project)
        run(environment(folder) / "pip", "download", *only_source, "--dest", release, f"{project}=={version}")
        with tarfile.open(next(release.glob("*.tar.gz"))) as archive:
            archive.extractall(release, filter="data")
    return next(release.glob("*/PKG-INFO")).parent


def commit_pair(root: Path, old: Path, new: Path) -> None:
    shutil.rmtree(root, ignore_errors=True)
    run("git", "init", "--quiet", root)
    git = ("git", "-c", "user.name=Benchmark", "-c", "user.email=benchmark@example.org")
    for release in (old, new):
        run(*git, "rm", "-r", "--quiet", "--ignore-unmatch", ".", cwd=root)
        shutil.copytree(release, root, symlinks=True, dirs_exist_ok=True)
        run(*git, "add", "--all", "--force", cwd=root)
        run(*git, "commit", "--quiet", "--message", release.name, cwd=root)


def gate(root: Path, programs: Path) -> dict:
    result = root.with_name(f"{root.name}.json")
    result.unlink(missing_ok=True)
    env = os.environ | {
        "PATH": f"{programs}{os.pathsep}{os.environ['PATH']}",
        "PYTHONPATH": str(root / "src" if (root / "src").is_dir() else root),  # as an editable install does
    }
    command = [programs / "pytest", "--until-gate=HEAD~1", "--until-tolerate", f"--until-json={result}"]
    ended = subprocess.run(command, cwd=root, env=env, capture_output=True, text=True)
    if not result.exists():
        nothing = {"findings": [], "test_changes": [], "tolerated": []}
        return {"outcome": f"exit {ended.returncode}", "summary": ended.stdout + ended.stderr, **nothing}
    return json.loads(result.read_text())


def show(pair: str, result: dict) -> None:
    print(f"{pair}: {result['outcome']}. {result['summary']}")
    if result["tolerated"]:
        print(f"    {len(result['tolerated'])} tolerated")
    for finding in result["findings"]:
        place = finding["check"] or f"{finding['path']}:{finding['line']}"
        why = finding["message"].partition("\n")[0]
        print(f"    {finding['kind']} {place}: {why}")
    for change in result["test_changes"]:
        print(f"    {change['kind']} {change['check']}: {change['what']}")
    sys.stdout.flush()


def tally(kinds: Iterable[str]) -> str:
    return ", ".join(f"{count} {kind}" for kind, count in Counter(kinds).most_common()) or "none"


def show_totals(group: str, results: list[dict]) -> None:
    print(f"{len(results)} {group} pairs: {tally(r['outcome'] for r in results)}")
    print(f"    needed --until-tolerate: {sum(bool(r['tolerated']) for r in results)}")
    print(f"    findings: {tally(f['kind'] for r in results for f in r['findings'])}")
    print(f"    changes to tests: {tally(c['kind'] for r in results for c in r['test_changes'])}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("projects", nargs="*", metavar="project", help=", ".join(RELEASES))
    options = parser.parse_args()
    if unknown := set(options.projects) - set(RELEASES):
        parser.error(f"no releases are listed for {', '.join(sorted(unknown))}")
    folder, groups = options.folder.resolve(), defaultdict(list)
    for project in options.projects or RELEASES:
        for old, new in pairwise(RELEASES[project].split()):
            root = folder / "pairs" / f"{project}-{new}"
            commit_pair(root, download(folder, project, old), download(folder, project, new))
            result = gate(root, environment(folder))
            groups["tuned" if project in TUNED else "unseen"].append(result)
            show(f"{project} {old} -> {new}", result)
    for group, results in groups.items():
        show_totals(group, results)


if __name__ == "__main__":
    main()
