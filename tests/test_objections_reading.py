"""Source is read as Python reads it, and what cannot be read never passes in silence."""

import random

import pytest

from pytest_until.support import source


@pytest.mark.parametrize(
    "content",
    [
        "word = 'café'\n".encode(),
        "\ufeffword = 'café'\r\n".encode(),
        "# coding: latin-1\nword = 'café'\n".encode("latin-1"),
        "# René\n# -*- coding: cp1252 -*-\nword = 'café'\n".encode("cp1252"),
        b"# coding: utf-7\nword = +ACc-caf+AOk'\n",
    ],
)
def test_a_coding_line_is_honoured_both_ways(content):
    text = source.decode(content)
    assert source.parse(text).body[0].value.value == "café"
    assert source.decode(source.encode(text)) == text


def test_any_bytes_give_a_text():
    pieces = [b"# coding: ", b"hex", b"idna", b"utf-16", b"nothing", b"\n", b"\xef\xbb\xbf", b"\xe9", b"\0"]
    chance = random.Random(5)
    for _ in range(500):
        text = source.decode(b"".join(chance.choices(pieces, k=chance.randrange(6))))
        assert isinstance(source.encode(text), bytes)
