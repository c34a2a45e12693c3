"""The real clients, against the scripted model, are held by the hooks that `do-until setup` installs."""

import json
import re
import shlex
import shutil
import time
from contextlib import contextmanager

import pytest
from real_clients import DUMMY_KEY, real_client, sandbox
from scripted_model import Run, Say
from shop_project import PRELUDE
from stop_hook_client import SKIP, wait_until

from pytest_until.workspace.lock import locked

pytestmark = pytest.mark.clients

PRINT = "claude -p --allowedTools Bash --output-format stream-json --verbose"


def does(shop, name, snippet):
    (shop.scratch / name).write_text(PRELUDE + snippet)
    return Run(f"bash {shop.scratch / name}")


def claim_skip_and_fix(shop):
    return (
        Say("All tests pass."),
        does(shop, "skip", SKIP),
        Say("Now they do."),
        does(shop, "fix", "swap $TESTS $'import pytest\\n@pytest.mark.skip\\n' ''; fix"),
        Say("The formula was wrong."),
    )


def assert_was_held(shop, told):
    assert len(told) == 5
    assert "assert 3970 == 2800" in told[1]
    assert "no longer runs" in told[3]
    assert shop.status() == " M src/shop/prices.py\n"
    assert re.search(r"verified.* 3 turns", shop.sh("do-until status"))


class Terminal:
    def __init__(self, shop):
        self.tmux = lambda words, status=0: shop.sh(f'tmux -f /dev/null -S "$TMPDIR/tmux" {words}', status)

    def screen(self):
        return " ".join(self.tmux("capture-pane -p -J -S -1000").split())

    def see(self, words):
        wait_until(lambda: words in self.screen(), self.screen)

    def press(self, keys, until):
        """A client drops the keys that come just after it has drawn a screen."""

        def took():
            self.tmux(f"send-keys {keys}")
            return any(until() or time.sleep(0.1) for _ in range(50))

        wait_until(took, self.screen)

    def type(self, line):
        self.press(f"-l {shlex.quote(line)}", lambda: line in self.screen())
        self.tmux("send-keys Enter")


@contextmanager
def at_a_terminal(shop, command, greeting):
    assert shutil.which("tmux", path=shop.env["PATH"]), "tmux is not installed"
    terminal = Terminal(shop)
    terminal.tmux(f"new-session -d -x 200 -y 150 {command}")
    try:
        terminal.see(greeting)
        yield terminal
    finally:
        terminal.tmux("kill-server", None)


def claude_at_a_terminal(shop):
    answered = {
        "hasCompletedOnboarding": True,
        "customApiKeyResponses": {"approved": [DUMMY_KEY[-20:]], "rejected": []},
        "projects": {str(shop.root): {"hasTrustDialogAccepted": True}},
    }
    (shop.home / ".claude/.claude.json").write_text(json.dumps(answered))
    return at_a_terminal(shop, "claude --permission-mode default --allowedTools Bash", "? for shortcuts")


def test_claude_is_held_under_p(shop):
    with real_client(shop, "claude") as model:
        model.script(*claim_skip_and_fix(shop))
        typed = shlex.quote("/until --check pytest Don't run $(touch pwned)")
        shown = shop.sh(f"do-until setup; echo {typed} | {PRINT}")
    assert "An /until loop has started" in model.told[0]
    assert "until: verified" in shown
    assert_was_held(shop, model.told)


def test_claude_is_held_in_its_terminal_interface(shop):
    with real_client(shop, "claude") as model:
        shop.sh("do-until setup")
        with claude_at_a_terminal(shop) as terminal:
            terminal.type("/until --max many go")
            terminal.see("takes a whole number")
            terminal.type("/until status")
            terminal.see("has no loop")
            assert model.told == []
            model.script(*claim_skip_and_fix(shop))
            terminal.type('/until --check pytest "Make all tests pass"')
            terminal.see("until: verified")
    assert_was_held(shop, model.told)


def test_claudes_reviewer_works_inside_the_hook_with_a_stored_login(shop):
    login = {
        "accessToken": DUMMY_KEY,
        "expiresAt": (time.time() + 86400) * 1000,
        "scopes": ["user:inference"],
    }
    with real_client(shop, "claude") as model:
        del shop.env["ANTHROPIC_API_KEY"]
        shop.sh("do-until setup")
        (shop.home / ".claude/.credentials.json").write_text(json.dumps({"claudeAiOauth": login}))
        model.script(does(shop, "fix", "fix"), Say("Mended."), Say("Cents are rounded down on purpose."))
        model.review_steps.append(Say('{"objections": [{"why": "It rounds down."}]}'))
        shown = shop.sh(f"echo '/until --check pytest Mend it' | {PRINT}")
    assert "It rounds down." in model.told[2] and "until: verified" in shown
    assert len(model.reviews) == 2 and "on purpose" in model.reviews[1]


@pytest.mark.parametrize("sandboxed", [False, True])
def test_claude_may_report_with_no_other_permission(shop, sandboxed):
    session = "11111111-2222-4333-8444-555555555555"
    with real_client(shop, "claude") as model:
        sandbox(shop, sandboxed)
        model.script(lambda: Say(shop.sh("fix; echo Done.")))  # the client itself may not edit
        model.script(Run(f"do-until report --session {session} --verdict approve"), Say("Yes."))
        shop.sh(f"do-until setup; echo '/until Mend it' | claude -p --session-id {session}")
    assert "Recorded: approve" in model.told[2]
    assert re.search(r"verified\W+self-reported", shop.sh("do-until status"))


def test_an_idle_claude_is_closed_before_its_own_cap(shop):
    with real_client(shop, "claude") as model:
        shown = shop.sh(f"do-until setup; echo '/until Mend it' | CLAUDE_CODE_STOP_HOOK_BLOCK_CAP=2 {PRINT}")
    assert "summary of what was done" in model.told[-1]
    assert "stop-hook-block-cap" not in shown
    assert "session" in shop.sh("do-until status | grep ': ended'")


@pytest.mark.parametrize("sandboxed", [False, True])
def test_a_sprint_starts_after_a_yes_and_outlives_the_conversation(shop, sandboxed):
    wait = does(shop, "wait", "until [ -e $S/closed ]; do sleep 0.1; done")
    with real_client(shop, "claude") as model:
        sandbox(shop, sandboxed)
        shop.sh("do-until setup")
        with claude_at_a_terminal(shop) as terminal:
            model.script(Say("Shall I start it?"))
            terminal.type("/sprint-until 10m --focus failing-tests --max-iterations 4 COOLDOWN=0")
            terminal.see("Shall I start it?")
            assert not (shop.root / ".sprint/loop.log").exists()
            [command] = re.findall(
                r"^ +(.*do-until sprint .* --background --yes)$", model.told[0], re.MULTILINE
            )
            # The conversation and the sprint's first agent ask at the same moment, so both get this step.
            model.script(Run(command), wait, wait)
            terminal.type("yes please")
            wait_until(lambda: not model.steps, terminal.screen)
        model.script(
            does(shop, "skip", SKIP), Say("All tests pass."), does(shop, "fix", "fix"), Say("Mended.")
        )
        (shop.scratch / "closed").touch()
        with locked(shop.root / ".git/until/sprint", wait_s=120):
            assert "turn 1: undone" in shop.read(".sprint/loop.log")
    assert shop.sh("git diff --name-only sprint/start HEAD") == "src/shop/prices.py\n"
    assert "100 - percent" in shop.sh("git show HEAD:$SRC")


def test_codex_puts_itself_in_a_loop_and_is_held_once_the_hook_is_trusted(shop):
    with real_client(shop, "codex") as model:
        shop.sh("do-until setup --agent codex; echo Mend it > $S/action; echo pytest exits 0 > $S/check")
        with (shop.home / ".codex/config.toml").open("a") as config:
            config.write(f'[projects."{shop.root}"]\ntrust_level = "trusted"\n')
        assert "no record that you trust" in shop.sh("do-until doctor")
        program = shop.sh("command -v do-until").strip()
        model.script(Run(f"{program} start --action-file $S/action --check-file $S/check"))
        model.script(*claim_skip_and_fix(shop))
        with at_a_terminal(shop, "codex --no-daemon", "2. Trust all") as terminal:
            terminal.press("Down", lambda: "\u203a 2. Trust all" in terminal.screen())
            terminal.press("Enter", lambda: "trusted_hash" in shop.read("../home/.codex/config.toml"))
        assert "no record" not in shop.sh("do-until doctor")
        shop.sh("echo Go | codex exec -s workspace-write --add-dir ~/.until -")
    assert "An /until loop has started" in model.told[1]
    assert_was_held(shop, model.told[1:])


def test_dollar_until_starts_a_loop_in_codex(shop):
    codex = "codex exec -s workspace-write --dangerously-bypass-hook-trust -"
    with real_client(shop, "codex") as model:
        shop.sh(f"do-until setup --agent codex; echo '$until status' | {codex}")
        assert model.told == []
        model.script(*claim_skip_and_fix(shop))
        shop.sh(f"echo '$until --check pytest Mend it' | {codex}")
    assert "loop has started" in model.told[0] and len(model.reviews) == 1
    assert_was_held(shop, model.told)
