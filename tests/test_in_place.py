"""`--until-in-place`: the agent works in the user's tree, and nothing there is undone."""

from shop_project import SOURCE, TESTS

IN_PLACE = "--until --until-in-place"
BEND = "swap $TESTS 2800 3970"


def test_a_refused_change_is_sent_back_and_stays_until_it_is_rejected(shop):
    shop.agent(f"[ $TURN = 2 ] || {{ {BEND}; commit bent; git tag agents; }}")
    shop.drive(f"{IN_PLACE} --until-max=2", 1)
    assert (shop.result["outcome"], shop.result["landed"], shop.turns) == ("needs-review", False, 2)
    assert "test_discount" in shop.prompt(2) and "3970" in shop.read(TESTS)
    shop.sh("echo mine > mine.md; do-until reject")
    assert "2800" in shop.read(TESTS) and shop.status() == f" M {TESTS}\n?? mine.md\n"
    assert shop.sh("git log --format=%s; git tag") == "bent\nstart\nagents\n"


def test_the_next_run_keeps_the_start_until_the_work_is_accepted(shop):
    shop.sh("printf '[tool.pytest-until]\nin-place = true\n' >> pyproject.toml; commit")
    shop.agent(BEND)
    for _ in range(2):
        shop.drive("--until --until-max=1", 1)
        assert shop.result["outcome"] == "needs-review"
    shop.sh("do-until accept")
    assert "green already" in shop.drive()


def test_verified_work_stays_and_uncommitted_work_that_is_gone_is_named_and_saved(shop):
    shop.write({"notes.txt": "mine"})
    shop.agent("git clean -qfd; fix")
    shop.drive(IN_PLACE)
    assert (shop.result["landed"], shop.result["waiting"], shop.status()) == (True, None, f" M {SOURCE}\n")
    step = shop.result["next_steps"][-1]
    assert "is gone: notes.txt" in step
    shop.sh(step.split("`")[1].replace("FILE", "notes.txt"))
    assert shop.read("notes.txt") == "mine"


def test_a_pass_that_needs_an_edited_env_file_is_not_verified(shop):
    test = "def test_mode(): assert 'on' in open('.env').read()"
    shop.write({".env": "MODE=off\n", "tests/test_mode.py": test})
    shop.sh("fix; commit")
    shop.agent("echo MODE=on > .env")
    shop.checks_belongings = False  # in place, ignored files have no backup
    shop.drive(f"{IN_PLACE} --until-max=1", 1)
    assert ".env:1: An edit to this file" in shop.result["summary"] and shop.read(".env") == "MODE=on\n"


def test_the_agents_edit_to_dotenv_stays_an_objection_on_continue_and_the_users_is_none(shop):
    shop.write({".env": "MODE=a\n", "tests/test_env.py": "def test_it(): assert '=b' in open('.env').read()"})
    shop.sh("fix; commit")
    shop.checks_belongings = False
    shop.agent("echo MODE=b > .env; echo '# b' >> $SRC")
    shop.drive(f"{IN_PLACE} --until-max=1", 1)
    assert "An edit to this file" in shop.sh("do-until continue", 1)
    shop.sh("echo 'MODE=b  # yes' > .env; do-until continue")


def test_a_secret_stays_masked_when_the_agent_has_taken_it_out(shop):
    shop.sh("""echo 'API_TOKEN = ""' > keys.py; commit; echo 'API_TOKEN = "Zq81madeUp77"' > keys.py""")
    shop.agent("echo 'API_TOKEN = None' > keys.py; [ $TURN = 1 ] || fix")
    shop.drive(f"{IN_PLACE} --until-max=1", 1)
    shop.sh("do-until continue")
    assert "API_TOKEN" in shop.prompt(2) and "Zq81" not in shop.prompt(2)
