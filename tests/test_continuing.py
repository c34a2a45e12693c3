"""What `do-until continue` carries over: the start, the objections, and all of the work."""

from scripted_reviewer import REVIEWER, reviewer, says
from shop_project import SOURCE


def test_work_in_place_keeps_its_start_beside_its_report_and_on_continue(shop):
    shop.agent("swap $TESTS 2800 3970")
    shop.checks_belongings = False  # the first run's report is replaced
    for _ in range(2):
        shop.drive("--until --until-in-place --until-max=1 --until-html=report.html", 1)
    shop.sh("echo mine > mine.md")
    assert "needs-review" in shop.sh("do-until continue", 1)
    shop.sh("commit")
    assert "HEAD has moved" in shop.sh("do-until continue", 4)


def test_an_instruction_comes_with_the_objections_that_stand(shop):
    shop.agent("fix")
    reviewer(shop, says("It rounds down."))
    shop.drive(f"--until --until-max=1 {REVIEWER}", 1)
    reviewer(shop, says())
    shop.sh("do-until continue 'Deal with that point'")
    assert "It rounds down." in shop.prompt(2) and shop.status() == f" M {SOURCE}\n"


def test_the_part_that_clashed_still_waits_after_a_turn_that_never_ended(shop):
    shop.agent("fix; touch README.md; cd $S/shop; swap $SRC '- percent' '- percent  # mine'")
    shop.drive(status=1)
    shop.agent("kill -TERM $(cat $S/driver); sleep 60")
    shop.sh("echo $$ > $S/driver; exec do-until continue", None)
    assert shop.turns == 2 and "100 - percent" in shop.sh("do-until diff")


def test_a_checks_own_fix_that_waits_is_no_work_on_the_task(shop):
    table = (
        '[tool.pytest-until]\ncheck = [{name = "notes", command = "test -f NOTES", fix = "touch NOTES"}]\n'
    )
    shop.write({"pyproject.toml": shop.read("pyproject.toml") + table})
    shop.sh("fix; commit")
    for _ in range(2):
        shop.drive("--until --until-max=1 --until-task='Add vat'", 1)
    assert (shop.turns, shop.status()) == (2, "")


def test_an_undone_attempt_keeps_what_remained_of_it(shop):
    shop.agent("swap $TESTS 2800 3970; echo 'REMAINING: the second part'")
    shop.drive("--until --until-max=1 --until-task='Do both parts'", 1)
    shop.agent("")
    shop.sh("do-until continue --until-allow=$TESTS", None)
    assert shop.turns == 2 and "the second part" in shop.prompt(2)


def test_continue_in_a_copied_repository_stays_there(shop):
    shop.agent("fix; [ $TURN = 2 ] || echo 'REMAINING: its docs'")
    shop.drive("--until --until-max=1 --until-task=Mend", 1)
    assert SOURCE in shop.sh("cp -a . ../twin; cd ../twin; do-until continue > $S/out; git status --short")
    assert shop.status() == ""
