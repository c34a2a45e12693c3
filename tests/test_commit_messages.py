"""What an agent says is only text in a commit's message."""

import pytest

from pytest_until.workspace.committer import inert


@pytest.mark.parametrize(
    ("said", "written"),
    [
        ("[skip ci] [CI SKIP] [skip netlify] [no ci]", "(skip ci) (CI SKIP) (skip netlify) (no ci)"),
        ("Fixes #12, closes:#3, resolved a/b#4", "Fixes cf. #12, closes:cf. #3, resolved cf. a/b#4"),
        ("fix: skip test[ci] for 12 cents", "fix: skip test[ci] for 12 cents"),
    ],
)
def test_the_agents_words_do_nothing_in_a_commit_message(said, written):
    assert inert(said) == written
