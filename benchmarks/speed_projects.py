"""The projects that speed.py measures: source packages from PyPI, each with a fault to plant and to mend."""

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
UNTESTED_CASES = 100


@dataclass(frozen=True)
class Project:
    name: str
    version: str
    source: str  # the file of the function to break
    function: str
    target: str  # a test that then fails
    new_test: str  # the body of one more, for the target's module
    test_paths: str = "tests"
    options: str = ""

    @property
    def package(self) -> str:
        return self.source.partition("/")[0]

    @property
    def test_module(self) -> str:
        return self.target.partition("::")[0]


PROJECTS = {
    project.name: project
    for project in (
        Project(
            "more-itertools",
            "11.2.1",
            "more_itertools/recipes.py",
            "ncycles",
            "tests/test_recipes.py::NcyclesTests::test_happy_path",
            "assert list(mi.ncycles([1, 2], 2)) == [1, 2, 1, 2]",
            "tests more_itertools",
            "--doctest-modules --deselect tests/test_more.py::tests.test_more.IterOnlyRange",  # always red
        ),
        Project(
            "networkx",
            "3.6.1",
            "networkx/algorithms/voronoi.py",
            "voronoi_cells",
            "networkx/algorithms/tests/test_voronoi.py::TestVoronoiCells::test_isolates",
            "assert nx.voronoi_cells(nx.path_graph(2), {0}) == {0: {0, 1}}",
            "networkx/algorithms/tests networkx/classes networkx/generators",
        ),
        Project(
            "mpmath",
            "1.3.0",
            "mpmath/calculus/approximation.py",
            "fourierval",
            "mpmath/tests/test_calculus.py::test_fourier",
            "assert fourierval(([2], []), [0, 1], 0) == 2",
            "mpmath/tests",
            "--deselect mpmath/tests/test_convert.py::test_compatibility",  # it fails with NumPy 2
        ),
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


def environment(work: Path) -> dict[str, str]:
    """Return an environment with this checkout and the projects' libraries, and a home of its own."""
    libraries = ("coverage", "numpy", "scipy", "pandas")
    binaries = installed("full", str(REPOSITORY), *libraries)
    (work / "home").mkdir()
    (work / "home/.gitconfig").write_text("[user]\nname = Benchmark\nemail = benchmark@example.org\n")
    return {
        "PATH": f"{binaries}:{os.defpath}",
        "HOME": str(work / "home"),
        "LANG": "C.UTF-8",
        "COOLDOWN": "0",
    }


def check_out(project: Project, env: dict[str, str], work: Path) -> Path:
    """Return a repository that holds the project, with the tags `sound` and `broken`."""
    root, downloads = work / "project", HOME / "downloads" / project.name
    if not downloads.exists():
        wanted = [f"{project.name}=={project.version}", "--no-deps", "--no-binary", project.name]
        subprocess.run([sys.executable, "-m", "pip", "download", "-q", "-d", downloads, *wanted], check=True)
    with tarfile.open(next(downloads.glob("*.tar.gz"))) as archive:
        archive.extractall(work / "unpacked", filter="data")
    shutil.move(next((work / "unpacked").iterdir()), root)
    (root / ".gitignore").write_text("__pycache__/\n")
    (root / "pytest.ini").write_text(
        f"[pytest]\npythonpath = .\ntestpaths = {project.test_paths}\naddopts = {project.options}\n"
    )
    (root / project.package / "tariffs.py").write_text(_untested_module())

    def sh(command: str) -> None:
        subprocess.run(command, shell=True, cwd=root, env=env, check=True)

    sh("git init -qb main; git add -A; git -c gc.auto=0 commit -qm start; git tag sound; git gc -q")
    _break(root / project.source, project.function)
    sh("git commit -qam fault; git tag broken")
    return root


def _untested_module() -> str:
    """It is large enough to be the first that a coverage sprint picks."""
    cases = "".join(f"    if zone == {n}:\n        return {n + 7}\n" for n in range(UNTESTED_CASES))
    head = '__all__ = ["tariff"]\n\n\ndef tariff(zone):\n    """Return the tariff of a zone."""\n'
    return f"{head}{cases}    return -1\n"


def _break(path: Path, function: str) -> None:
    """Break a function with one line, which the scripted agent later deletes."""
    lines = path.read_text().splitlines(keepends=True)
    nodes = (node for node in ast.parse("".join(lines)).body if isinstance(node, ast.FunctionDef))
    node = next(node for node in nodes if node.name == function)
    first = node.body[bool(ast.get_docstring(node))]
    lines.insert(first.lineno - 1, f"{' ' * first.col_offset}{FAULT}\n")
    path.write_text("".join(lines))
