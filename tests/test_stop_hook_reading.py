import pytest

from pytest_until.frontends.stop_hook.reading import Reading, read_checks
from pytest_until.model import UsageError


@pytest.fixture
def folder(tmp_path):
    for name in ("tests/test_a.py", "tests/test_b.py", "docs/guide.md", "bin/check"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch(0o755 if name == "bin/check" else 0o644)
    return tmp_path


@pytest.mark.parametrize(
    ("text", "selection"),
    [
        ("pytest", []),
        ("\x1b[32mpytest\x1b[0m", []),
        ("pytest exits 0", []),
        ("  Pytest  Exits 0.\r\n", []),
        ('"pytest exits 0"', []),
        ("pytest\xa0exits\xa00", []),
        ("`pytest -q` exits 0", ["-q"]),
        ("`pytest exits 0`", []),
        ("pytest tests passes", ["tests"]),
        ("pytest -k 'a or (b)' -m slow", ["-k", "a or (b)", "-m", "slow"]),
        ("pytest tests/test_*.py", ["tests/test_a.py", "tests/test_b.py"]),
        ("pytest --strict-markers tests/test_[a].py", ["--strict-markers", "tests/test_a.py"]),
        ("pytest 'tests/test_a.py::test_x[a|b]'", ["tests/test_a.py::test_x[a|b]"]),
        ("# Done when\n\n```sh\npytest \\\n  tests\n```\n", ["tests"]),
    ],
)
def test_a_check_that_starts_with_pytest_selects_tests(folder, text, selection):
    assert read_checks([text], folder) == Reading(selection)


@pytest.mark.parametrize(
    ("text", "command"),
    [
        ("make test exits 0", "make test"),
        ("`make test`", "make test"),
        ("`make test` passes", "make test"),
        ("./check.sh --all", "./check.sh --all"),
        ("bin/check now", "bin/check now"),
        ("ruff check .", "ruff check ."),
        ("mypy", "mypy"),
        ("npm test passes", "npm test"),
        ("uv run pytest", "uv run pytest"),
        ("pytest -q > out.txt", "pytest -q > out.txt"),
    ],
)
def test_commands(folder, text, command):
    assert read_checks([text], folder) == Reading(commands=[command])


@pytest.mark.parametrize(
    "text",
    [
        "The README reads well",
        "make the README read well",
        "rm is never called",
        "`rm` is never called by `clean`",
        "docs/guide.md explains the flags",
        "I/O is buffered",
        "pytest-cov is configured",
        "The tool exits 0 when it is idle",
        "The README explains how\nnpm install fails",
    ],
)
def test_anything_else_is_prose_and_is_not_run(folder, text):
    assert read_checks([text], folder) == Reading(prose=[text])


def test_each_item_of_a_list_is_a_check(folder):
    text = "- [ ] pytest tests && mypy\n- It reads\n  well\n3. `make lint`\nruff check ."
    assert read_checks([text, "It is short"], folder) == Reading(
        ["tests"], ["mypy", "make lint", "ruff check ."], ["It reads\nwell", "It is short"]
    )


@pytest.mark.parametrize(
    ("text", "cause"),
    [(" \n", "empty"), ("pytest shows no warnings", "no 'shows'"), ("pytest -k 'a", "quot")],
)
def test_a_check_that_cannot_be_meant_is_refused(folder, text, cause):
    with pytest.raises(UsageError, match=cause):
        read_checks([text], folder)
