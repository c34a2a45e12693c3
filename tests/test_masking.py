"""Secrets are masked in every form in which test output shows them, and little else is."""

import json
import random
import string
from urllib.parse import quote_plus

import pytest
from _pytest._io.saferepr import saferepr

from pytest_until.support.masking import Masker, clip, printable

SECRET = "sk-Live-9f8e7d6c5b4a"


@pytest.mark.parametrize(
    "name", ["API_KEY", "github_token", "DB_PASSWORD", "MYSQL_PWD", "SENTRY_DSN", "AUTH"]
)
def test_key_like_variables(name):
    assert Masker({name: SECRET})(f"got '{SECRET}'.") == "got '***'."


@pytest.mark.parametrize(
    "saved",
    [
        "A={}\n",
        "\ufeffA={}\r\n",
        "export A='{}'",
        'A = "{}" # live',
        "junk here\nA={}  \n",
        "A=x://u:{}@h/db",
    ],
)
@pytest.mark.parametrize("name", [".env", ".env.local", "prod.env", "backend/.env"])
def test_env_files_as_people_save_them(tmp_path, name, saved):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_bytes(saved.format(SECRET).encode())
    assert Masker({}, [tmp_path])(f"got {SECRET}") == "got ***"


def test_a_secret_stays_masked_when_its_file_is_gone(tmp_path):
    (tmp_path / ".env").write_text(f"A={SECRET}")
    mask = Masker({}, [tmp_path])
    (tmp_path / ".env").unlink()
    mask.read_env_files()
    assert mask(SECRET) == "***"


@pytest.mark.parametrize("show", [repr, json.dumps, quote_plus, lambda s: repr(s.encode()), str])
def test_escaped_forms(show):
    secret = 'Zq "é\\ Xv/+'
    assert Masker({"SECRET": secret})(show(secret)).strip("b'\"") == "***"


def test_passwords_in_urls():
    assert Masker({})("at redis://:p@ss@cache:6379/0 and https://h:80/a@b") == (
        "at redis://:***@cache:6379/0 and https://h:80/a@b"
    )
    assert Masker({"DATABASE_URL": "pg://app:hunter%402x@db"})("password='hunter@2x'") == "password='***'"


@pytest.mark.parametrize("seed", range(20))
def test_no_piece_is_left_when_pytest_or_we_shorten_a_value(seed):
    chance = random.Random(seed)
    secret = "".join(chance.choices(string.ascii_letters + string.digits, k=chance.choice([20, 64, 900])))
    mask = Masker({"TOKEN": secret})
    text = f"{'-' * chance.randrange(12)}{secret}{'-' * chance.randrange(12)}"
    for shown, longest in ((saferepr(text, maxsize=30), 3), (clip(f"- {text} " * 60, 1000), 15)):
        masked = mask(shown)
        assert not [n for n in range(len(secret) - longest) if secret[n : n + longest + 1] in masked]


def test_ordinary_values_leave_the_evidence_readable(tmp_path):
    (tmp_path / "src/prices").mkdir(parents=True)
    (tmp_path / "src/prices/settings.py").touch()
    (tmp_path / ".env").write_text(
        "DEBUG=true\nPORT=8000\nAPP=prices\nSETTINGS=prices.settings\nSECRET_KEY=test\nDB_PASS=discount\n"
    )
    env = {"PWD": str(tmp_path), "SSH_AUTH_SOCK": str(tmp_path), "MAX_TOKENS": "100000", "AUTHOR": "assert"}
    mask = Masker(env, [tmp_path])
    text = f"pytest {tmp_path}/test_discount.py: assert discounted(8000) == 1000000, prices.settings"
    assert mask(text) == text
    assert mask(r"login('discount', '\ndiscount1')") == r"login('***', '\n***1')"


def test_colour_codes_neither_hide_a_secret_nor_reach_the_terminal():
    assert Masker({"KEY": SECRET})(f"{SECRET[:5]}\x1b[31m{SECRET[5:]}") == "***"
    assert printable("a\x1b[2J\x07\r\u202e\udcff\n") == "a\ufffd\n"
