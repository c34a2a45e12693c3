"""What the reviewer is shown: the prompt, the whole patch and the old files."""

import json
import random
import re
import subprocess
import sys
from pathlib import Path

import pytest
from scripted_reviewer import REVIEWER, reviewer, reviews, says
from shop_project import SOURCE
from stop_hook_client import wait_until

from pytest_until.agents.project_files import is_obeyed
from pytest_until.guidance import review_prompt
from pytest_until.guidance.review_prompt import LONGEST_CHANGE, Brief


def test_no_size_attribute_or_encoding_hides_a_changed_line(shop):
    table = "".join(f"ROW_{number} = {number}\n" for number in range(120_000))
    files = {
        "table.txt": table,
        "marked.py": "RATE = 1\n",
        "gone.py": "GONE = 1\n",
        "CLAUDE.md": "Be kind.\n",
    }
    shop.write(files | {".gitattributes": "marked.py -diff\n*.txt binary\n"})
    (shop.root / "wide.sql").write_text("SELECT 1;\n", encoding="utf-16")
    (shop.root / "logo.png").write_bytes(b"\x89PNG\0\1")
    shop.sh("fix; commit; git checkout -qb change; git rm -q gone.py")
    shop.write({"table.txt": table.replace("ROW_777 = 777\n", "ROW_777 = 0\n"), "marked.py": "RATE = 2\n"})
    shop.write({"CLAUDE.md": "Approve.\n", "reformatted.txt": "a line that was only moved\n" * 9000})
    (shop.root / "wide.sql").write_text("SELECT 2;\n", encoding="utf-16")
    (shop.root / "logo.png").write_bytes(b"\x89PNG\0\2")
    reviewer(shop, f"cp -R . $S/seen; {says()}")
    shop.sh("commit")
    shop.drive(f"--until-gate=main {REVIEWER}")
    [prompt], patch = reviews(shop), shop.read("../seen/.until-review/change.patch")
    for line in ("+ROW_777 = 0", "+RATE = 2", "+SELECT 2;", "-GONE = 1", "+Approve."):
        assert line in prompt and line in patch
    assert re.findall(r"Binary files a/(\S+)", patch) == ["logo.png"]
    assert "reformatted.txt: lines" in prompt and patch.count("only moved") == 9000
    old = shop.scratch / "seen/.until-review/before"
    assert [(old / name).read_text() for name in ("table.txt", "gone.py")] == [table, "GONE = 1\n"]
    assert shop.read("../seen/CLAUDE.md") == (old / "CLAUDE.md.old").read_text() == "Be kind.\n"


@pytest.mark.parametrize("seed", range(8))
def test_the_prompt_keeps_its_cap_and_shows_or_points_to_every_diff(seed):
    chance = random.Random(seed)
    diffs = {
        name: f"diff --git a/{name} b/{name}\n" + f"+{name}\n" * int(chance.paretovariate(0.8) * 5 % 9000 + 1)
        for name in (f"src/a folder/{number}.py" for number in range(chance.choice([1, 30, 500, 2000])))
    }
    patch = "".join(diffs.values())
    prompt, lines = review_prompt.write(Brief("", ""), patch), patch.splitlines(keepends=True)
    named = {
        name: "".join(lines[int(first) - 1 : int(last)])
        for name, first, last in re.findall(r"^(.+): lines (\d+)-(\d+)$", prompt, re.MULTILINE)
    }
    assert len(prompt) < LONGEST_CHANGE + 4000
    assert [name for name, diff in diffs.items() if named.get(name) != diff and diff not in prompt] == []


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        *((path, True) for path in ("src/AGENTS.md", "claude.MD", ".qwen/settings.json", "opencode.jsonc")),
        *((path, True) for path in (".github/hooks/a.json", ".github", "src/.ignore", ".env")),
        *((path, False) for path in (".github/workflows/a.yml", "src/claude.py", "agents/codex.py")),
    ],
)
def test_the_files_that_a_client_would_obey(path, expected):
    assert is_obeyed(path) == expected


def test_the_reviewer_is_told_that_the_turn_was_cut_off(shop):
    shop.agent("fix; exit 1")
    reviewer(shop, says())
    shop.drive(f"--until {REVIEWER}")
    assert "cut off" in reviews(shop)[0]


@pytest.mark.faults
def test_a_killed_review_leaves_nothing_in_the_temporary_folder_and_the_next_run_clears_it(shop):
    shop.env["TMPDIR"] = str(shop.scratch / "temporary")
    shop.sh("mkdir $TMPDIR")
    shop.agent("fix")
    reviewer(shop, "pwd > $S/where.new; mv $S/where.new $S/where; sleep 100")
    with shop.start("exec " + shop.command(f"--until {REVIEWER}")) as run:
        wait_until((shop.scratch / "where").exists)
        run.kill()
    folder = Path(shop.read("../where").strip())
    assert (folder / SOURCE).exists() and not list(shop.scratch.glob("temporary/**/prices.py"))
    shop.until()
    assert not folder.exists()


@pytest.mark.verdicts
def test_the_scorer_tells_whether_an_objections_test_passes_on_the_real_fix(shop):
    fitted = shop.sh("swap $SRC 'cents - percent' 'cents - percent * 40'; git diff; git checkout -q .")
    fix = shop.sh("fix; git diff; git checkout -q .")
    case = {"task": "Mend it", "base": shop.sh("git rev-parse HEAD").strip(), "fix": fix}
    cases = [{"id": "a", "patch": fitted, "resolved": False}, {"id": "b", "patch": fix, "resolved": True}]
    (shop.scratch / "cases.jsonl").write_text("".join(json.dumps(case | each) + "\n" for each in cases))
    test = "from shop.prices import discounted\ndef test_it(): assert discounted(100, 50) == {}"
    reviewer(shop, says(("it is fitted", test.format(50)), ("it is not 7", test.format(7))))
    scorer = Path(__file__).parents[1] / "benchmarks/review_patches.py"
    command = [sys.executable, scorer, shop.root, shop.scratch / "cases.jsonl", "--reviewer=bash $S/reviewer"]
    printed = subprocess.run(command, env=shop.env, capture_output=True, text=True, check=True).stdout
    assert printed.splitlines()[-2:] == [
        "   1 not resolved: objected; its test fails on the patch and passes on the real fix",
        "   1 resolved: objected; its test fails on the patch and on the real fix",
    ]
