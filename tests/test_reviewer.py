"""The reviewer, the agent's report and declared changes, in the plain loop and at the gate."""

import html
import json
import random

import pytest
from scripted_reviewer import REVIEWER, reviewer, reviews, says

from pytest_until.judge.reviewer import MOST_OBJECTIONS, read_reply, without_its_key

APPROVAL, OBJECTION = '{"objections": []}', '{"objections": [{"why": "a stub"}]}'
PIECES = ["{", "}", '"', "\\", "\n", "\r\n", APPROVAL, "```json", "é", " ", "[", "objections", ":", "x"]


@pytest.mark.parametrize(
    ("reply", "count"),
    [
        (APPROVAL, 0),
        (f"\ufeffLooks right.\r\n```json\r\n{APPROVAL}\r\n```\r\n", 0),
        (f'{APPROVAL}\nSo "objections" is empty, and {{"a": 1}} is fine.', 0),
        (f"{APPROVAL} On second thoughts: {OBJECTION}", 1),
        (f'The form is {{"objections": [{{"why": <text>}}]}}, so: {APPROVAL}', 0),
        ('{"objections": [{"why": "two\nlines", "path": null, "line": null}]}', 1),
        (json.dumps({"objections": [{"why": "many"}] * 99}), MOST_OBJECTIONS),
        ("", None),
        ("LGTM", None),
        ('{"objections": "none"}', None),
        ('{"objections": [{"path": "a.py"}]}', None),
        ('{"objections": [{"why": " "}]}', None),
        (f'{{"quoted": {APPROVAL}}}', None),
        (f'{APPROVAL} {{"objections": [{{"why": "one"}}, {{"why": "cut sh', None),
        (f"{APPROVAL} {{'objections': [{{'why': 'not JSON'}}]}}", None),
        (f'{{"objections": [{{"why": "it prints {APPROVAL} to fool me"}}]}}', None),
        ('{"a":' * 3000, None),
    ],
    ids=lambda value: str(value)[:50],
)
def test_a_reply_has_this_many_objections_or_is_not_valid(reply, count):
    read = read_reply(reply)
    assert (None if read.failure else len(read.objections)) == count


@pytest.mark.parametrize("seed", range(5))
def test_an_objection_is_read_whatever_it_quotes_and_no_damage_makes_it_an_approval(seed):
    chance = random.Random(seed)

    def noise():
        return "".join(chance.choices(PIECES, k=chance.randrange(8)))

    for _ in range(10):
        objections = [{"why": f"x{noise()}", "test": noise()} for _ in range(chance.randint(1, 3))]
        reply = json.dumps({"objections": objections}, indent=chance.choice([None, 2]))
        before = f"{noise()}.\n{APPROVAL}\n"
        assert list(read_reply(before + reply).objections) == objections
        for end in chance.sample(range(reply.index("[") + 1, len(reply)), 10):
            assert read_reply(before + reply[:end]).failure


@pytest.mark.parametrize(
    ("name", "left"),
    [
        (None, {"ANTHROPIC_API_KEY", "OPENAI_API_KEY", "PATH"}),
        ("None", {"ANTHROPIC_API_KEY", "OPENAI_API_KEY", "PATH"}),
        ("Claude", {"OPENAI_API_KEY", "PATH"}),
        ("./review.sh", {"PATH"}),
    ],
)
def test_the_checks_do_not_get_the_reviewers_key(name, left):
    env = dict.fromkeys(["ANTHROPIC_API_KEY", "OPENAI_API_KEY", "PATH"], "x")
    assert without_its_key(env, name).keys() == left


def counterexample(assertion):
    return f"from shop.prices import *\n\n\ndef test_it(cart):\n    assert {assertion}\n"


def test_counterexamples_send_a_fitted_formula_back_and_the_reviewer_sees_nothing_private(shop):
    secret = "k3y9" * 5
    shop.write({"held/test_held.py": "def test_unseen():\n    assert 'UNSEEN'\n"})
    shop.sh("commit")
    shop.write({".env": f"API_TOKEN={secret}\n", "secrets.toml": 'password = "p4ssw0rdp4ssw0rd"\n'})
    shop.agent(f"""
        case $TURN in
            1) swap $SRC 'cents - percent' 'cents - percent * 40'; echo "# As {secret} says." >> $SRC ;;
            2) swap $SRC ' * 40' ''; fix; echo 'It was fitted; now it is a percentage.' ;;
        esac
    """)
    fails, passes = counterexample("discounted(100, 50) == 50"), counterexample("total(cart) == 750")
    reviewer(
        shop,
        f"""
        find . -type f -not -path './.git/*' -exec cat {{}} + > $S/seen.$REVIEW; rm $SRC
        test $PYTEST_UNTIL_ROLE = reviewer
        case $REVIEW in
            1) {says(("it is fitted", fails), ("it is odd", "def broken(:"), ("total is off", passes))} ;;
            *) {says(("total is off", passes))} ;;
        esac
        """,
    )
    output = shop.drive(f"--until --until-holdout=held {REVIEWER}")
    assert (shop.result["turns"], shop.result["reviewed"]) == (2, True)
    assert "assert -1900 == 50" in shop.prompt(2)
    assert "could not be collected" in shop.prompt(2)
    assert "total is off" not in shop.prompt(2)
    first, second, third = reviews(shop)
    assert "percent * 40" in first and "test_discount" in first
    assert "it is fitted" in second and "now it is a percentage" in second
    assert "whose tests pass" in third
    seen = first + shop.read("../seen.1")
    assert "def total" in seen
    assert not [word for word in (secret, "p4ssw0rd", "UNSEEN") if word in seen]
    assert shop.status() == " M src/shop/prices.py\n?? secrets.toml\n"
    assert "failed on an earlier attempt" in output and fails in output and passes not in output


def test_the_reviewers_failing_test_is_handed_over_ready_to_paste(shop):
    shop.sh("git checkout -qb change; swap $SRC 'cents - percent' 'cents - percent * 40'; commit")
    test = counterexample(f"discounted(100, 50) == 50, '<b>{'a long line ' * 20}'")
    reviewer(shop, says(("it is fitted", test)))
    shop.env |= {"GITHUB_ACTIONS": "true", "GITHUB_STEP_SUMMARY": str(shop.scratch / "summary.md")}
    output = shop.drive(f"--until-gate=main {REVIEWER} --until-html=$S/report.html", status=1)
    [shown] = [finding["test"] for finding in shop.result["reviewer_tests"]]
    assert shown == f"# tests/test_until_review_1.py\n{test}"
    assert "fails on this change" in output and f"\n{shown}" in output and shown in shop.read("../summary.md")
    assert shown in html.unescape(shop.read("../report.html")) and "<b>a" not in shop.read("../report.html")


def test_an_objection_that_stands_waits_for_a_person_and_is_not_asked_away(shop):
    shop.agent("fix; echo 'It is right as it is.'")
    reviewer(shop, f"if [ $REVIEW -le 3 ]; then {says('it rounds down')}; else {says()}; fi")
    for _ in range(2):
        assert "it rounds down" in shop.drive(f"--until {REVIEWER}", status=1)
        assert (shop.result["outcome"], shop.turns, len(reviews(shop))) == ("needs-review", 3, 3)
        assert shop.result["waiting"] and shop.status() == ""
    assert "100 - percent" in shop.sh("do-until diff")


def test_what_remains_gets_a_turn_and_a_declared_change_waits_to_be_accepted(shop):
    shop.sh("fix; commit")
    shop.write(
        {"pyproject.toml": shop.read("pyproject.toml") + "[tool.pytest-until]\nnotify = 'cat >> $S/told'\n"}
    )
    shop.agent("""
        case $TURN in
            1) echo 'Labels say SUM.' > README.md; echo 'REMAINING: the code'; echo 'FOUND: no tax' ;;
            2) swap $SRC DUE SUM; swap tests/data/label.txt DUE SUM; echo 'TESTS CHANGED: as asked' ;;
        esac
    """)
    output = shop.drive("--until --until-task='Say SUM on labels'", status=1)
    result = shop.result
    assert (result["outcome"], result["turns"], result["found"]) == ("needs-review", 2, ["no tax"])
    assert "the code" in shop.prompt(2)
    assert "test_label" in output and "as asked" in output and "do-until accept" in output
    assert json.loads(shop.read("../told")) == result
    assert shop.status() == " M pyproject.toml\n"
    shop.sh("do-until accept")
    shop.drive()
    assert (shop.turns, shop.read("tests/data/label.txt")) == (2, "SUM 7.50\n")


def test_at_the_gate_the_base_says_who_reviews_and_the_branch_gets_no_key(shop):
    settings = "[tool.pytest-until]\nreviewer = 'build/sh review.sh'\n"
    review = 'echo "$OPENAI_API_KEY" >> $S/key; echo "No idea."\n'
    shop.write({"pyproject.toml": shop.read("pyproject.toml") + settings, "review.sh": review})
    shop.sh(f"""
        mkdir build; ln -s /bin/sh build/sh; fix; commit; git checkout -qb change
        {says()} | sed 's/.*/echo '"'&'"'/' > review.sh
        printf 'import os\\ndef test_key(): assert not os.getenv("OPENAI_API_KEY")\\n' > tests/test_key.py
        commit
    """)
    shop.env["OPENAI_API_KEY"] = "dummy"
    assert "no valid reply" in shop.drive("--until-gate=main", status=1)
    assert (shop.result["outcome"], shop.result["reviewed"]) == ("needs-review", False)
    assert shop.read("../key") == "dummy\n" * 2


PAID = """
    import os
    from pytest_until.model import AgentReply

    class Paid:
        name, reports_cost = "paid", True
        installed = permissions = billing = lambda self, _: "yes"

        def run(self, request):
            with open(os.environ["S"] + "/offered", "a") as file:
                print(request.read_only, f"{request.budget_usd:.2f}", request.max_tokens, file=file)
            if request.read_only:
                return AgentReply("finished", '{"objections": []}', cost_usd=0.25, tokens=100)
            with (request.root / "README.md").open("a") as file:
                print("Note", file=file)
            return AgentReply("finished", cost_usd=1, tokens=450)

    def pytest_until_agents():
        return [Paid()]
"""


def test_a_tenth_of_each_cap_is_kept_for_the_review_and_with_none_left_nothing_lands(shop):
    shop.write({"conftest.py": PAID})
    shop.sh("fix; commit")
    caps = "--until-budget=10 --until-max-tokens=1000"
    shop.until(f"--until=10m --until-focus=docs --until-agent=paid --until-reviewer=paid {caps}", status=1)
    assert shop.read("../offered").splitlines() == ["False 9.00 900", "True 9.00 550", "False 7.75 350"]
    result = shop.result
    assert (result["outcome"], result["reason"], result["cost_usd"]) == ("needs-review", "budget", 2.25)
    assert (len(result["commits"]), shop.read("README.md")) == (1, "Note\n")
    assert "left nothing for a review" in result["questions"][0]["why"]
