"""Reading and ticking a Markdown task list."""

import random

import pytest

from pytest_until.guidance import backlog
from pytest_until.model import UsageError

TODO = """\
To do
=====
- [x] Old work
  - [ ] Left over
* [ ] Add vat()
  Use the rate in `RATES`.

  ```
  - [ ] sample
  ```
  - [ ] round down
<!--
- [ ] Not yet
-->
1. [X] Shouted
2) [] Tight

## Later
+ Ideas
    + [ ] Add   vat()
+ [x](https://example.org) is a link
+ [ ]
"""


@pytest.mark.parametrize("text", [TODO, "\ufeff" + TODO.replace("\n", "\r\n"), TODO.replace("\n", "  \r")])
def test_items(text):
    found = backlog.items(text)
    assert [(item.key, item.done) for item in found] == [
        ("Old work", True),
        ("Left over", False),
        ("Add vat()", False),
        ("Shouted", True),
        ("Tight", False),
        ("Add vat() (2)", False),
    ]
    assert found[2].text == "Add vat()\nUse the rate in `RATES`.\n\n```\n- [ ] sample\n```\n- [ ] round down"
    assert backlog.ticked(text, "Add vat()") == text.replace("* [ ]", "* [x]").replace(
        "[ ] round", "[x] round"
    )
    assert backlog.ticked(text, "No such item") == text


@pytest.mark.parametrize("text", ["", "# To do\n- Add vat()\n", "```\n- [ ] Add vat()\n```\n"])
def test_a_file_with_no_item_is_shown_the_form(text):
    with pytest.raises(UsageError, match=r"(?s)TODO\.md has no item.*- \[ \] "):
        backlog.require_items(text, "TODO.md")
    backlog.require_items(text + "\n- [x] Done", "TODO.md")


@pytest.mark.parametrize(
    ("before", "after", "left"),
    [
        ("- [ ] a\n- [x] b\n", "Hi\n- [X] a\n- [x] b\n- [ ] c\n", "Hi\n- [ ] a\n- [x] b\n- [ ] c\n"),
        ("- [ ] a\n- [ ] b\n", "- [ ] b\n# Done\n- [x] a\n", "- [ ] b\n# Done\n- [ ] a\n"),
        ("- [ ] a\n- [ ] b\n", "- [x] a (done)\n- [ ] b\n", "- [ ] a (done)\n- [ ] b\n"),
        ("- [ ] a\n", "- [ ] a\n- [x] also did this\n", "- [ ] a\n- [x] also did this\n"),
        ("- [ ] a\n- [x] a\n", "- [x] a\n", "- [x] a\n"),
    ],
)
def test_only_new_ticks_are_taken_back(before, after, left):
    assert backlog.without_new_ticks(before, after) == left


def test_any_list_is_ticked_item_by_item_and_nothing_else_changes():
    chance = random.Random(0)
    for _ in range(150):
        titles = chance.choices(["a", "a (2)", "b: [ ] c", "é \x0c ü", "`[x]`"], k=chance.randint(1, 5))
        between = ["", "", "  more\n", "\n# Title\n", "\n~~~\n- [ ] no\n~~~\n", "<!--\n* [ ] no\n-->\n"]
        entries = (
            f"{chance.choice(['-', '*', '+', '1.'])} [@] {t}\n{chance.choice(between)}" for t in titles
        )
        form = chance.choice(["", "\ufeff"]) + "".join(entries).replace("\n", chance.choice(["\n", "\r\n"]))
        start = text = form.replace("@", " ")
        keys = [item.key for item in backlog.items(text)]
        assert len(set(keys)) == len(titles), form
        for count, key in enumerate(keys, 1):
            text = backlog.ticked(text, key)
            assert text == form.replace("@", "x", count).replace("@", " ")
            assert backlog.without_new_ticks(start, text) == start
