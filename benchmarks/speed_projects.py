"""The projects that speed.py measures: source packages from PyPI, and a generated one."""

import ast
import os
import shutil
import subprocess
import sys
import tarfile
from dataclasses import dataclass
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parents[1]
HOME = REPOSITORY / ".tools/bench"
FAULT = "raise NotImplementedError  # fault"


@dataclass(frozen=True)
class Project:
    name: str
    version: str
    functions: tuple[str, ...]  # "path:name" of the functions to break
    test_paths: str = ""


SQL = """cli.py:_error sql.py:get_window sql.py:get_typecast sql.py:get_ordering sql.py:get_array_indices
    sql.py:is_wildcard sql.py:get_token_at_offset sql.py:get_parameters"""
GRAPHS = """dispersion.py:dispersion voterank_alg.py:voterank harmonic.py:harmonic_centrality
    katz.py:katz_centrality load.py:edge_load_centrality trophic.py:trophic_differences
    subgraph_alg.py:estrada_index group.py:prominent_group"""
ITERATORS = """more.py:intersperse more.py:split_into more.py:stagger more.py:adjacent more.py:rlocate
    recipes.py:tabulate recipes.py:ncycles recipes.py:quantify"""
TOOLS = """itertoolz.py:take_nth itertoolz.py:interpose itertoolz.py:topk itertoolz.py:peekn
    itertoolz.py:random_sample dicttoolz.py:itemfilter dicttoolz.py:keymap recipes.py:partitionby"""
GRAPH_TESTS = ("algorithms/centrality", "algorithms/shortest_paths", "classes", "linalg")


def _in(folder: str, names: str) -> tuple[str, ...]:
    return tuple(f"{folder}/{name}" for name in names.split())


PROJECTS = {
    project.name: project
    for project in (
        Project("sqlparse", "0.6.1", _in("sqlparse", SQL)),
        Project(
            "networkx",
            "3.6.1",
            _in("networkx/algorithms/centrality", GRAPHS),
            " ".join(f"networkx/{folder}" for folder in GRAPH_TESTS),
        ),
        Project("more-itertools", "11.2.1", _in("more_itertools", ITERATORS)),
        Project("toolz", "1.2.0", _in("toolz", TOOLS), "toolz/tests"),
        Project(
            "sqlglot", "30.41.0", ("sqlglot/helper.py:merge_ranges",), "tests/dialects tests/test_helper.py"
        ),
        Project("generated", "", tuple(f"big/part{n}.py:value" for n in range(8))),
    )
}


def installed(name: str, *packages: str) -> Path:
    """Return the programs of a virtual environment with these packages; this checkout is built afresh."""
    binaries, ours = HOME / name / "bin", str(REPOSITORY)
    if not (binaries / "pytest").exists():
        subprocess.run([sys.executable, "-m", "venv", HOME / name], check=True)
    subprocess.run([binaries / "pip", "install", "--quiet", *packages], check=True)
    if ours in packages:
        subprocess.run(
            [binaries / "pip", "install", "--quiet", "--force-reinstall", "--no-deps", ours], check=True
        )
    return binaries


def environment() -> dict[str, str]:
    """Return an environment with this checkout and the projects' libraries, and a home of its own."""
    binaries = installed("full", str(REPOSITORY), "pytest-xdist", "numpy", "scipy", "pandas", "pytz")
    (HOME / "home").mkdir(exist_ok=True)
    (HOME / "home/.gitconfig").write_text("[user]\nname = Benchmark\nemail = benchmark@example.org\n")
    return {"PATH": f"{binaries}:{os.defpath}", "HOME": str(HOME / "home"), "LANG": "C.UTF-8"}


def check_out(project: Project, env: dict[str, str], work: Path) -> Path:
    """Return a repository that holds the project, unbroken."""
    root = work / project.name
    if project.version:
        downloads = HOME / "downloads" / project.name
        if not downloads.exists():
            wanted = [f"{project.name}=={project.version}", "--no-deps", "--no-binary", project.name]
            subprocess.run(
                [sys.executable, "-m", "pip", "download", "-q", "-d", downloads, *wanted], check=True
            )
        with tarfile.open(next(downloads.glob("*.tar.gz"))) as archive:
            archive.extractall(work / "unpacked", filter="data")
        shutil.move(next((work / "unpacked").iterdir()), root)
    else:
        _generate(root)
    (root / ".gitignore").write_text("__pycache__/\n")
    paths = project.test_paths or "tests"
    (root / "pytest.ini").write_text(f"[pytest]\npythonpath = .\ntestpaths = {paths}\n")
    subprocess.run(
        "git init -qb main; git add -A; git -c gc.auto=0 commit -qm start; git tag sound; git gc -q",
        shell=True,
        cwd=root,
        env=env,
        check=True,
    )
    return root


def _generate(root: Path, folders: int = 500, files: int = 100) -> None:
    (root / "big").mkdir(parents=True)
    (root / "big/__init__.py").touch()
    for folder in range(folders):
        (root / f"big/part{folder}.py").write_text(
            "def value(n):\n    return n + 1\n\n\ndef other(n):\n    return n + 1\n"
        )
        (root / f"tests/part{folder}").mkdir(parents=True)
        for file in range(files):
            name = "other" if file else "value"
            test = f"from big.part{folder} import {name}\ndef test_it(): assert {name}({file}) == {file + 1}"
            (root / f"tests/part{folder}/test_{folder}_{file}.py").write_text(test)


def inject(root: Path, functions: tuple[str, ...]) -> None:
    """Break each function with one line, which the scripted agent later deletes."""
    for function in functions:
        path, name = function.split(":")
        lines = (root / path).read_text().splitlines(keepends=True)
        nodes = [node for node in ast.walk(ast.parse("".join(lines))) if getattr(node, "name", "") == name]
        node = [node for node in nodes if isinstance(node, ast.FunctionDef)][-1]
        first = node.body[bool(ast.get_docstring(node))]
        lines.insert(first.lineno - 1, f"{' ' * first.col_offset}{FAULT} {name}\n")
        (root / path).write_text("".join(lines))
