import re

from stop_hook_client import Chat, wait_until

from pytest_until.workspace.lock import locked


def test_the_plan_is_shown_and_the_agents_command_starts_the_sprint(shop):
    shop.agent("fix")
    shop.sh("""printf '[tool.pytest-until]\\nagent = "bash %s/agent"\\n' $S >> pyproject.toml; commit""")
    chat = Chat(shop)
    heard = chat.type('/sprint-until 10m --focus "bugs,$(touch pwned)" --max-iterations 1 MAX_TURNS=7')
    assert "cost" in heard.user.lower()
    assert all(words in heard.agent for words in ("ask whether", "do-until watch", ".sprint/STOP"))
    assert shop.turns == 0
    [command] = re.findall(r"^    (.*do-until sprint 10m MAX_TURNS=7 .*)", heard.agent, re.MULTILINE)
    shop.sh(command)
    wait_until(lambda: shop.turns)
    with locked(shop.root / ".git/until/sprint", wait_s=60):
        assert "100 - percent" in shop.sh("git show HEAD:$SRC")
    assert not (shop.root / "pwned").exists()


def test_a_sprint_that_cannot_start_is_refused_with_no_model_request(shop):
    chat = Chat(shop)
    for text, cause in [("6", "6"), ("2h COOLDOWN=soon", "COOLDOWN")]:
        heard = chat.type(f"/sprint-until {text}")
        assert not heard.agent
        assert cause in heard.user.partition("nothing was started")[2]
