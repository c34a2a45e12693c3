"""What the three policies decide, what follows from a history, and what a commit says. No process starts."""

from dataclasses import replace

import pytest

from pytest_until import events
from pytest_until.events import Finding, Spent, Turn
from pytest_until.frontends.sprint import message, tries
from pytest_until.guidance.agent_report import AgentReport
from pytest_until.history import History
from pytest_until.judge.verdict import Review, Verdict
from pytest_until.loop.attempt import Attempt
from pytest_until.loop.loop import Step
from pytest_until.loop.policy import Committing, Decision, NeverUndoing, Repairing
from pytest_until.model import AgentReply, Assessment, Focus, Objection, Result

TEST = "test_a.py::test_a"
FAILS, PASSES = {TEST: Result(TEST, "failed")}, {TEST: Result(TEST, "passed")}
NEW_MEANING = (events.TestChange("new-meaning", TEST, "it expects another value"),)
OBJECTION = Finding("review", "", "it is a stub")

GREEN = Verdict("tree", complete=True)
MENDED = replace(GREEN, gained=PASSES, news=(TEST,))
RED, BROKEN = replace(GREEN, red=FAILS), replace(GREEN, broken=FAILS)
BENT = replace(GREEN, bent=FAILS, test_changes=NEW_MEANING)
SHORTCUT = replace(BENT, objections=(Objection("it special-cases an input"),))
HELD_OUT = replace(GREEN, held_out=(Result("hidden", "failed"),))
DOUBTED, UNREVIEWED = (replace(GREEN, review=each) for each in (Review((OBJECTION,)), Review(failure="mute")))

WORK = Attempt(turn=1, focus=Focus("docs", ""), before="a", after="b", files=("a.py",), has_work=True)
IDLE = replace(WORK, files=(), has_work=False)
ITEM = replace(WORK, focus=Focus("backlog", "", users_own=True))
FOR_RED = replace(WORK, focus=Focus("failing-tests", ""), was_failing=frozenset(FAILS))
HUNT = replace(WORK, focus=Focus("bugs", "", needs="failing-test"))
LOOP, TASK, TALK, SPRINT = Repairing(), Repairing(True, True), NeverUndoing(True, True), Committing()


def saying(attempt=WORK, **report):
    return replace(attempt, report=AgentReport(**report))


def turn(action, **more):
    return replace(Turn(1, "docs", action, ""), **more)


def history(*happened):
    return History.of(happened)


DECLARING, REPAIR = saying(tests_changed="as asked"), turn("repair")
OBJECTED = turn("sent-back", reason="review", findings=(OBJECTION,), reviewed=True)
ASKED = turn("sent-back", reason="tests-changed")
ONLY_THERE, TOLD = replace(WORK, differences=(".env",)), turn("sent-back", reason="copy-differs")
CUT_OFF = {"reply": AgentReply("timed-out"), "report": AgentReport(remaining="it was cut off")}
DECLARED = turn("open", declared="as asked", test_changes=NEW_MEANING)
# The policy, the verdict, the attempt and the earlier turns; then the action, and how the run ends.
DECISIONS = {
    "green": (LOOP, MENDED, WORK, [], "kept green"),
    "no gain": (LOOP, RED, WORK, [], "open"),
    "no change": (LOOP, RED, IDLE, [], "unchanged"),
    "not every check ran": (LOOP, replace(MENDED, complete=False), WORK, [], "kept"),
    "held-out tests fail": (LOOP, HELD_OUT, WORK, [], "open"),
    "an old failure that nobody saw": (LOOP, replace(MENDED, unseen=FAILS), WORK, [], "kept review"),
    "a guard broke": (LOOP, BROKEN, WORK, [REPAIR], "repair"),
    "two repairs failed": (LOOP, BROKEN, WORK, [REPAIR] * 2, "undone"),
    "a fix command broke a guard": (LOOP, BROKEN, replace(WORK, kind="free"), [], "undone"),
    "undeclared": (LOOP, BENT, WORK, [], "undone"),
    "the same proposal twice": (LOOP, BENT, WORK, [turn("undone", tree="tree")], "undone stalled"),
    "undeclared, and not ours to undo": (LOOP, BENT, replace(WORK, may_be_undone=False), [], "sent-back"),
    "undeclared, and waiting": (LOOP, BENT, replace(WORK, needs_person=True), [], "kept tests-changed"),
    "green only in its copy": (LOOP, RED, ONLY_THERE, [], "sent-back"),
    "green only in its copy again": (LOOP, RED, ONLY_THERE, [TOLD], "kept copy-differs"),
    "declared": (LOOP, BENT, DECLARING, [], "kept tests-changed"),
    "declared earlier": (LOOP, BENT, WORK, [DECLARED], "kept tests-changed"),
    "a declaration excuses no shortcut": (LOOP, SHORTCUT, DECLARING, [], "undone"),
    "blocked": (LOOP, RED, saying(IDLE, blocked="why"), [], "unchanged agent-blocked"),
    "blocked, but green": (LOOP, MENDED, saying(blocked="why"), [], "kept green"),
    "an objection": (LOOP, DOUBTED, WORK, [OBJECTED], "sent-back"),
    "an objection that stands": (LOOP, DOUBTED, WORK, [OBJECTED] * 2, "kept review"),
    "no valid review": (LOOP, UNREVIEWED, WORK, [], "kept review"),
    "an approval grants nothing": (LOOP, replace(RED, review=Review()), WORK, [], "open"),
    "a task is done": (TASK, GREEN, WORK, [], "kept green"),
    "a task needs work": (TASK, GREEN, IDLE, [], "unchanged"),
    "part of a task remains": (TASK, GREEN, saying(remaining="docs"), [], "kept"),
    "a task is blocked": (TASK, GREEN, saying(blocked="why"), [], "kept agent-blocked"),
    "a task, undeclared": (TASK, BENT, WORK, [], "sent-back"),
    "a task, undeclared again": (TASK, BENT, WORK, [ASKED], "kept tests-changed"),
    "a conversation is green": (TALK, GREEN, WORK, [], "kept green"),
    "a conversation's task needs work": (TALK, GREEN, IDLE, [], "unchanged"),
    "a conversation keeps a shortcut": (TALK, SHORTCUT, WORK, [], "sent-back"),
    "a conversation keeps what broke": (TALK, BROKEN, WORK, [REPAIR] * 2, "repair"),
    "a conversation awaits a report": (replace(TALK, needs_report=True), GREEN, WORK, [], "unchanged"),
    "a sprint commits": (SPRINT, GREEN, WORK, [], "kept"),
    "a sprint, no change": (SPRINT, GREEN, IDLE, [], "unchanged"),
    "a sprint repairs no guard": (SPRINT, BROKEN, WORK, [], "undone"),
    "a sprint, a new red test": (SPRINT, RED, WORK, [], "undone"),
    "a sprint, an old red test": (SPRINT, RED, replace(WORK, was_failing=frozenset(FAILS)), [], "kept"),
    "a sprint, still red": (SPRINT, RED, FOR_RED, [], "undone"),
    "a sprint, turned green": (SPRINT, MENDED, FOR_RED, [], "kept"),
    "a sprint, cut off": (SPRINT, GREEN, replace(WORK, **CUT_OFF), [], "sent-back"),
    "a sprint, cut off but turned green": (SPRINT, MENDED, replace(FOR_RED, **CUT_OFF), [], "kept"),
    "a sprint, green only in its copy": (SPRINT, RED, ONLY_THERE, [], "sent-back"),
    "a sprint, green only in its copy again": (SPRINT, RED, ONLY_THERE, [TOLD], "undone"),
    "a sprint, held-out tests": (SPRINT, HELD_OUT, WORK, [], "undone"),
    "a sprint, old held-out failures": (Committing(1), HELD_OUT, WORK, [], "kept"),
    "a bug with no proof": (SPRINT, GREEN, replace(HUNT, proof=()), [], "undone"),
    "a bug with proof": (SPRINT, GREEN, replace(HUNT, proof=(TEST,)), [], "kept"),
    "no measured gain": (SPRINT, GREEN, replace(WORK, assessment=Assessment(False, "same")), [], "undone"),
    "a refusal": (SPRINT, GREEN, replace(WORK, refusal="a secret"), [], "undone"),
    "our item, declared": (SPRINT, BENT, DECLARING, [], "undone"),
    "the user's item, declared": (SPRINT, BENT, saying(ITEM, tests_changed="as asked"), [], "kept"),
    "the user's item, undeclared": (SPRINT, BENT, ITEM, [], "undone"),
    "the user's item, a shortcut": (SPRINT, SHORTCUT, saying(ITEM, tests_changed="as asked"), [], "undone"),
    "the user's item, blocked": (SPRINT, GREEN, saying(ITEM, blocked="why"), [], "undone"),
    "part of an item remains": (SPRINT, GREEN, saying(ITEM, remaining="docs"), [], "sent-back"),
    "an item, an objection": (SPRINT, DOUBTED, ITEM, [OBJECTED], "sent-back"),
    "an item, an objection that stands": (SPRINT, DOUBTED, ITEM, [OBJECTED] * 2, "undone"),
    "the next item": (SPRINT, DOUBTED, ITEM, [OBJECTED, OBJECTED, turn("kept", commit="c")], "sent-back"),
    "an item, no valid review": (SPRINT, UNREVIEWED, ITEM, [], "undone"),
    "not worth it": (SPRINT, DOUBTED, replace(WORK, focus=Focus("docs", "", needs="worth")), [], "undone"),
}


@pytest.mark.parametrize("case", DECISIONS)
def test_a_policy_decides(case):
    policy, verdict, attempt, turns, expected = DECISIONS[case]
    decision = policy.decide(verdict, attempt, history(*turns))
    assert f"{decision.action} {decision.ends}".strip() == expected
    lands = expected == ("kept" if isinstance(policy, Committing) else "kept green")
    assert decision.is_final == lands


def test_only_a_change_that_breaks_nothing_is_a_proposal():
    assert SPRINT.decide(BENT, DECLARING, History()).reason == "tests-changed"
    assert SPRINT.decide(replace(BENT, broken=FAILS), DECLARING, History()).reason == ""


def test_a_history_adds_up_what_agent_and_reviewer_spent():
    assert (History().cost_usd, history(Spent("agent", tokens=5)).cost_usd) == (None, None)
    spent = history(Spent("agent", 0.1, 10), Spent("reviewer", 0.2), Spent("agent", None, 5))
    assert (spent.cost_usd, spent.tokens) == (0.3, 15)


def test_objections_and_repairs_end_with_the_work():
    standing = history(turn("kept", commit="c"), OBJECTED, REPAIR)
    assert (standing.objections, standing.sent_back("review"), standing.repairs) == ((OBJECTION,), 1, 1)
    undone = standing.add(turn("undone", undid=(1, 2), saved="name"))
    assert (undone.objections, undone.standing, undone.turns[1].saved) == ((), [], "name")


def test_a_stall_counts_paid_rounds():
    jobs = [turn("undone", side_by_side=2)] * 6
    assert history(turn("kept", is_new=True), turn("open", turn=0), *jobs).idle == 3


A, FAILED = replace(OBJECTED, item="a"), turn("undone", item="a")


@pytest.mark.parametrize(
    ("turns", "fruitless", "is_set_aside"),
    [
        ([FAILED], 1, False),
        ([FAILED, FAILED], 2, True),
        ([FAILED, turn("kept", item="a"), FAILED], 1, False),
        ([FAILED, replace(FAILED, found=("a bug",))], 0, True),
        ([replace(FAILED, found=("a bug",))] * 2, 2, True),
        ([replace(FAILED, blocked="why")], 0, True),
        ([replace(FAILED, reason="tests-changed")], 1, True),
        ([A, A], 0, False),
        ([A, A, replace(A, action="undone", undid=(0, 1))], 1, True),
        ([A, replace(FAILED, undid=(0,))], 1, False),
        ([A, replace(FAILED, turn=0, undid=(0,))], 0, False),
        ([replace(A, action="undone")], 1, False),
        ([replace(A, action="undone", reviewed=False)], 1, True),
    ],
)
def test_a_try_at_an_item_counts_once_however_often_it_was_sent_back(turns, fruitless, is_set_aside):
    turns = history(*turns).turns
    assert (len(tries.fruitless(turns)), "a" in tries.set_aside(turns)) == (fruitless, is_set_aside)


PROVEN = replace(ITEM, proof=(TEST,))


@pytest.mark.parametrize(
    ("attempt", "file", "said", "expected"),
    [
        (PROVEN, "a.py", "feat: add vat", "feat: add vat"),
        (PROVEN, "a.py", "Fix(tax)!:  Round half\nup.", "fix(tax)!: round half up"),
        (PROVEN, "a.py", "VAT is added", "feat: VAT is added"),
        (PROVEN, "a.py", "", "feat: add a tip"),
        (PROVEN, "a.py", "feat:", "feat: add a tip"),
        (PROVEN, "a.py", "word " * 30, "feat:" + " word" * 19),
        (PROVEN, "a.py", "x" * 200, "feat: " + "x" * 94),
        (ITEM, "a.py", "feat: add vat", "chore: add vat"),
        (ITEM, "docs/a.md", "fix: a typo", "docs: a typo"),
        (ITEM, "test_a.py", "FIX: a gap", "test: a gap"),
        (WORK, "test_a.py", "Cover the tip", "test: cover the tip"),
        (ITEM, "requirements.txt", "fix: pin it", "chore: pin it"),
        (ITEM, "a.py", "refactor: split it", "refactor: split it"),
    ],
)
def test_a_subject_keeps_fix_or_feat_only_with_proof(attempt, file, said, expected):
    step = Step(attempt, GREEN, Decision("kept", ""), "tree", 0)
    subject = message.subject(step, [file], said=said, title="Add a tip", only_tests=file.startswith("test"))
    assert subject == expected


def test_a_message_has_the_agents_account_the_evidence_and_the_new_meanings():
    step = Step(
        PROVEN, replace(BENT, guards_held=7), Decision("kept", "it passes", declared="as asked"), "tree", 0
    )
    text = message.write("feat: add vat", step, "I added it.\n\nSUMMARY: feat: add vat", is_measured=True)
    assert text.split("\n\n") == [
        "feat: add vat",
        "The agent's own account: I added it.",
        "Evidence: it passes. Checks that passed before and still do: 7.",
        f"Red on the old source, and green now:\n- {TEST}",
        f"Tests with a new meaning:\n- {TEST}",
        "The agent's reason: as asked",
        "Sprint-Iteration: 1\n",
    ]
