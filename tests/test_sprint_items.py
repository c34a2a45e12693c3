"""A sprint's items as its user sees them: the backlog, the reviewer, proof, and a branch of its own."""

import json

import pytest
from scripted_reviewer import REVIEWER, reviewer, reviews, says

pytestmark = pytest.mark.frontends

BACKLOG = "--until --until-backlog=TODO.md"
ADD = """
add() {
    printf '\\n\\ndef %s(cents):\\n    return cents // 5\\n' $1 >> $SRC
    printf 'from shop import prices\\ndef test_it(): assert prices.%s(100) == 20\\n' $1 > tests/test_$1.py
    echo "Wrote $1."; echo; echo "SUMMARY: feat: add $1"
}
"""


@pytest.fixture
def listed(shop):
    def commit_backlog(*items, end="\n"):
        (shop.root / "TODO.md").write_bytes("".join(f"- [ ] {item}{end}" for item in items).encode())
        shop.sh("fix; commit")

    return commit_backlog


def subjects(shop, tip="HEAD"):
    return shop.sh(f"git log --reverse --format=%s sprint/start..{tip}").splitlines()


def questions(shop):
    return [(each["kind"], each["item"]) for each in shop.result["questions"]]


def test_a_backlog_under_review(shop, listed):
    listed("Add stub", "Add vat", "Add undone", "Pick a rate", "Say SUM", end="\r\n")
    shop.agent(f"""{ADD}
        case $TURN in
            1) add stub ;;
            2|3) echo 'It is fine.' ;;
            4) add vat; swap TODO.md '[ ]' '[x]'; echo 'print(1)' > total.py; cp $SRC $SRC.bak ;;
            5) echo 'Vat is a fifth by law.' ;;
            6) add undone; echo 'REMAINING: its docs' ;;
            7) git checkout -q $SRC; rm tests/test_undone.py ;;
            8|9) echo 'BLOCKED: which rate?' ;;
            10) swap $SRC DUE SUM; swap tests/data/label.txt DUE SUM; echo 'TESTS CHANGED: as asked' ;;
        esac
    """)
    reviewer(shop, f"if [ $REVIEW -le 4 ]; then {says('it is a stub')}; else {says()}; fi")
    shop.drive(f"{BACKLOG} {REVIEWER}", status=1)
    assert (shop.result["outcome"], shop.result["reason"], shop.turns) == ("needs-review", "nothing-left", 10)
    assert subjects(shop) == ["feat: add vat", "feat: say SUM"]
    assert questions(shop) == [
        ("set-aside", "Add stub"),
        ("blocked", "Add undone"),
        ("blocked", "Pick a rate"),
        ("new-meaning", "feat: say SUM"),
    ]
    assert "it is a stub" in shop.prompt(2) and "its docs" in shop.prompt(7)
    assert "a fifth by law" in reviews(shop)[4] and "Add vat" in reviews(shop)[4]
    shown = shop.sh("git show --stat --format=%b HEAD~1")
    assert "Wrote vat." in shown and "test_vat.py::test_it" in shown and "3 files changed" in shown
    ticked = b"- [ ] Add stub\r\n- [x] Add vat\r\n- [ ] Add undone\r\n- [ ] Pick a rate\r\n- [x] Say SUM\r\n"
    assert (shop.root / "TODO.md").read_bytes() == ticked
    assert (shop.status(), shop.result["reviewed"]) == ("", True)


def test_the_user_steers_a_backlog_and_a_reviewer_that_keeps_failing_ends_the_sprint(shop, listed):
    listed("One", "Two", "Three")
    notify = "[tool.pytest-until]\nnotify = 'cat - .sprint/report.html > $S/told'\n"
    shop.write({"pyproject.toml": shop.read("pyproject.toml") + notify})
    shop.sh("commit")
    shop.agent('echo "Note $TURN" >> README.md; echo "SUMMARY: fix: note $TURN"')
    edit = "swap $S/shop/TODO.md '- [ ] Two' $'- [ ] Urgent\\n- [ ] Two'"
    reviewer(shop, f"case $REVIEW in 1) {edit}; {says()} ;; 2) {says()} ;; *) echo LGTM ;; esac")
    shop.checks_belongings = False
    shop.drive(f"{BACKLOG} {REVIEWER}", status=1)
    assert (shop.result["outcome"], shop.result["reason"]) == ("needs-review", "review")
    assert "Urgent" in shop.prompt(2)
    assert subjects(shop) == ["docs: note 1", "docs: note 2"]
    assert questions(shop) == [("proposal", "Two"), ("proposal", "Three")]
    assert shop.read("TODO.md") == "- [x] One\n- [x] Urgent\n- [ ] Two\n- [ ] Three\n"
    assert shop.sh("git diff --name-only sprint/start HEAD") == "README.md\n"
    assert shop.status() == " M TODO.md\n"
    assert '"needs-review"' in shop.read("../told") and "<html" in shop.read("../told")


@pytest.mark.parametrize("path", ["TODO.md", "build/TODO.md", "../TODO.md"])
def test_a_backlog_that_git_lacks_is_ticked_in_the_users_file_and_a_masked_item_is_done_once(shop, path):
    shop.sh("fix; commit")
    shop.write({".env": "TOKEN=hunter2hunter2\n", path: "- [ ] Stop using hunter2hunter2\n"})
    shop.agent(f"{ADD}add vat")
    output = shop.drive(f"--until --until-backlog={path} --until-max=2")
    assert (shop.result["reason"], shop.turns) == ("nothing-left", 1)
    assert shop.read(path) == "- [x] Stop using hunter2hunter2\n"
    log = shop.sh("git log -p")
    assert "TODO.md" not in log and "hunter2" not in log + output + shop.prompt(1)


def test_a_branch_is_ticked_hooked_and_resumed_while_the_user_works(shop, listed):
    listed("Add vat", "Add tip")
    shop.write({".git/hooks/commit-msg": "#!/bin/sh\n{ echo; echo Hooked: yes; } >> $1\n"})
    shop.sh("chmod +x .git/hooks/*; echo '- [ ] Add fee' >> TODO.md; echo '# mine' >> $SRC")
    shop.agent(f"""{ADD}
        case $TURN in
            1) add vat; touch $S/shop/.sprint/STOP ;;
            2) add tip; echo 'Tips are optional.' >> TODO.md ;;
            3) add fee; (cd $S/shop; git commit -qm mine $SRC) ;;
        esac
    """)
    shop.checks_plain_pytest = False
    shop.drive(f"{BACKLOG} --until-branch=night")
    shop.checks_plain_pytest = True
    shop.drive(f"{BACKLOG} --until-branch=night")
    assert subjects(shop, "night") == ["feat: add vat", "feat: add tip", "feat: add fee"]
    assert (shop.result["branch"], shop.result["commit"]) == ("night", shop.sh("git rev-parse night").strip())
    assert shop.sh("git show night:TODO.md") == "- [x] Add vat\n- [x] Add tip\nTips are optional.\n"
    log = shop.sh("git log -p sprint/start..night")
    assert log.count("Hooked: yes") == 3 and "mine" not in log
    assert (subjects(shop), shop.status()) == (["mine"], " M TODO.md\n")
    assert "[x]" not in shop.read("TODO.md")


@pytest.mark.faults
def test_work_that_was_sent_back_is_saved_at_a_kill_and_when_the_turns_run_out(shop):
    shop.sh("fix; commit; echo '- [ ] Add vat' > $S/list.md")
    shop.agent(f"""{ADD}
        case $TURN in
            1|3) add vat ;;
            2) kill -9 $(cat .sprint/.loop-lock) ;;
        esac
    """)
    reviewer(shop, says("it is a stub"))
    options = f"--until --until-backlog=$S/list.md {REVIEWER} --until-max=2"
    shop.until(options, status=None)
    shop.drive(options)
    assert "it is a stub" in shop.prompt(3) and "Add vat" in shop.prompt(3)
    assert (shop.result["reason"], shop.result["turns"], len(reviews(shop))) == ("max-turns", 2, 2)
    assert (questions(shop), subjects(shop), shop.status()) == ([("proposal", "Add vat")], [], "")
    assert shop.read("../list.md") == "- [ ] Add vat\n"
    for name in ("turn-1-sent-back", shop.result["questions"][0]["saved"]):
        assert "+def vat" in shop.sh(f"do-until diff {name}")
    stored = json.loads(shop.read(".sprint/progress.json"))
    assert (stored["status"], [each["action"] for each in stored["iterations"]]) == ("ended", ["undone"] * 2)


@pytest.mark.faults
def test_a_kill_between_the_tick_and_the_commit_still_gives_one_commit_with_both(shop, listed):
    listed("Add vat")
    kill = (
        "if [ -e $S/prompt.1 ] && mkdir $S/once; then kill -9 $(cat $S/shop/.sprint/.loop-lock); exit 1; fi"
    )
    shop.write({".git/hooks/pre-commit": f"#!/bin/sh\n{kill}\n"})
    shop.sh("chmod +x .git/hooks/pre-commit")
    shop.agent(f"{ADD}add vat")
    shop.until(BACKLOG, status=None)
    assert (shop.read("TODO.md"), shop.status()) == ("- [ ] Add vat\n", "")
    shop.drive(BACKLOG)
    assert (subjects(shop), shop.turns, shop.status()) == (["feat: add vat"], 2, "")
    assert shop.read("TODO.md") == "- [x] Add vat\n"


def test_a_changed_case_is_proof_under_its_new_id(shop):
    table = "@pytest.mark.parametrize('cents', [0])\\ndef test_empty(cents):\\n    assert total([]) == cents"
    shop.sh(
        f'printf "import pytest\\nfrom shop.prices import total\\n{table}\\n" > tests/test_empty.py\n'
        "echo '- [ ] an empty cart costs a cent' > TODO.md; fix; commit"
    )
    shop.agent(
        "swap $SRC 'sum(prices)' 'sum(prices) or 1'; swap tests/test_empty.py '[0]' '[1]'\n"
        "echo 'TESTS CHANGED: as asked'"
    )
    shop.drive("--until --until-backlog=TODO.md --until-max=1", status=1)
    assert shop.result["proof"] == ["tests/test_empty.py::test_empty[1]"]
    assert "`git revert`" in shop.result["next_steps"][0]


def test_the_backlog_of_a_branch_that_the_user_switches_to_is_left_alone(shop, listed):
    listed("Add vat", "Add tip")
    shop.sh("git switch -qc other; echo '- [ ] Drop labels' > TODO.md; commit; git switch -q main")
    shop.agent(f"{ADD}\n[ $TURN = 2 ] && add tip || {{ add vat; git -C $S/shop switch -q other; }}")
    shop.drive(BACKLOG)
    assert shop.sh("git show main:TODO.md") == "- [x] Add vat\n- [x] Add tip\n"
    assert (shop.turns, shop.status()) == (2, "")


def test_an_item_whose_commit_the_user_has_dropped_is_done_again(shop, listed):
    listed("Add vat")
    shop.agent(f"{ADD}\nadd vat; [ $TURN = 2 ] || touch .sprint/STOP")
    shop.drive(BACKLOG)
    shop.sh("git reset -q --hard sprint/start")
    shop.drive(BACKLOG)
    assert (shop.turns, shop.read("TODO.md")) == (2, "- [x] Add vat\n")
