"""What counts as a secret, where it is looked for, and what no commit may gain. All values are made up."""

import json
import random
import time

import pytest

from pytest_until.support import credentials, secret_scan
from pytest_until.support.masking import Masker

VALUE = "Tr0ub4dor&3xyz!q"
KEY_LINE = "MIIEvQIBADANBgkqhkiG9w0BAQEFAASCmadeUpmadeUpmadeUp0123456789abcd"
KEY = "-----BEGIN {0}-----\n{1}\n-----END {0}-----\n".format("PRIVATE KEY", KEY_LINE)


def found(path, text):
    source = credentials.source_of(path)
    return set() if source is None else credentials.in_file(path, text, source)


@pytest.mark.parametrize("saved", [str, lambda text: "\ufeff" + text.replace("\n", "\r\n")])
@pytest.mark.parametrize(
    ("path", "text"),
    [
        ("services/api/.env", "DB_PASSWORD=@"),
        (".envs/.local/.django", "export SECRET_KEY='@'"),
        (".envrc", "export ANYTHING='@'"),
        (".env", "DB=Server=db;Password=hunter22x;Other=1\nPW=@"),
        (".streamlit/secrets.toml", '[passwords]\nalice = "@"'),
        ("local.settings.json", '{"Values": {"clientSecret": "@"}}'),
        ("appsettings.Development.json", '{\n// local\n"ApiKey": "@",\n}'),
        ("data/anything.json", '[{"password": "@"}]'),
        ("config/database.yml", "dev:\n  password: @ # mine"),
        ("config/database.yml", "dev:\n  password: |\n    @"),
        ("config/database.yml", "dev: {user: me, password: @, port: 1}"),
        ("app.ini", "[db]\npassword = @"),
        ("app.properties", "spring.datasource.password=@"),
        ("site/local_settings.py", "DATABASES = {'default': {'USER': 'me', 'PASSWORD': '@'}}"),
        ("site/settings/dev.py", 'SECRET_KEY: str = (\n    "@"\n)'),
        ("instance/config.py", 'KEY = os.environ.get("API_KEY", "@")'),
        ("Secrets.YAML", "token: '@'"),
        ("secrets/db_password.txt", "@"),
        (".netrc", "machine example.org login me password @"),
        (".pgpass", "db:5432:*:me:@"),
        (".npmrc", "//example.org/:_authToken=@"),
    ],
)
def test_settings_files_as_people_write_them(path, text, saved):
    assert VALUE in found(path, saved(text.replace("@", VALUE) + "\n"))


@pytest.mark.parametrize(
    ("path", "text"),
    [("deploy/id_rsa", KEY), ("tls.pem", KEY), ("project-1a2b.json", json.dumps({"k": KEY}))],
)
def test_private_keys(path, text):
    assert found(path, text) == {KEY_LINE}


@pytest.mark.parametrize(
    ("path", "text"),
    [
        (".env", "MAX_UPLOAD=150000\nDB_NAME=shop\nREGION=eu-central-1\nMODEL=large-4o-mini-2024-07-18"),
        (".env", "MAX_TOKENS=100000\nTOKEN_URL=https://example.org/oauth/token\nAUTH=basic\nX=OAuth2Backend"),
        (".env", "API_KEY=your-key-here\nPASSWORD=changeme\nSECRET=${OTHER}\nTOKENIZER=bert-base-uncased"),
        (".env.example", "API_KEY=abcd1234"),
        ("config.yml", "sort_key: created_at\npassword_min_length: 123456"),
        ("local_settings.py", "PASSWORD = read_password()\nAUTH_USER_MODEL = 'users.User'"),
        ("data/words.json", '[{"token": "hello", "key": "row-17", "sha": "9f8e7d6c5b4a9f8e7d6c"}]'),
        ("src/tokens.py", "SECRET = 'abcd1234'"),
    ],
)
def test_ordinary_settings_are_no_secrets(path, text):
    assert found(path, text) == set()


@pytest.mark.parametrize("seed", range(5))
def test_any_text_is_read_quickly(seed):
    chance = random.Random(seed)
    bits = ["password", "=", ":", '"', "'", "\\", "\n", " ", "[", "{", "a" * 50, "://", "sk-", "-", "\0", "é"]
    text = "".join(chance.choices(chance.sample(bits, 6), k=3000))
    began = time.process_time()
    for path in (".env", "secrets.json", "secrets.toml", "config.yml", "local_settings.py", ".pgpass"):
        assert all(len(secret) >= credentials.SHORTEST_TEXT for secret in found(path, text))
    assert time.process_time() - began < 5


def test_what_git_does_not_hold_is_secret_whatever_is_committed_later(shop):
    shop.write({"compose.yml": "password: public-pw-1\n", "config.ini": "", "tracked/.env": ""})
    shop.sh("commit; git update-index --skip-worktree config.ini")
    shop.write(
        {
            ".env": "A_PASSWORD=public-pw-1\nB_PASSWORD=shop\nC_PASSWORD=prices\nD_PASSWORD=hidden-1\n",
            "build/a/b/c/.env": "PASSWORD=hidden-2",
            "src/shop/local_settings.py": "PASSWORD = 'hidden-3'",
            "config.ini": "password = hidden-4",
            "tracked/.env": "PASSWORD=hidden-5",
            "node_modules/x/.env": "PASSWORD=library-1",
            "venv/pyvenv.cfg": "",
            "venv/secrets.json": '{"password": "library-2"}',
        }
    )
    mask = Masker(shop.env, [shop.root, shop.root / "src"])
    shop.sh("cp .env README; commit")
    shop.write(
        {"build/config.json": '{"password": "hidden-6"}', "tests/config.json": '{"password": "made-up"}'}
    )
    mask.read_env_files()
    plain = "public-pw-1 src/shop/prices.py library-1 library-2 made-up publ...pw-1"
    assert (mask(plain), mask.secrets_in(plain)) == (plain, False)
    for number in range(1, 7):
        assert (mask(f"a hidden-{number}"), mask.secrets_in(f"a hidden-{number}")) == ("a ***", True)


def test_a_crowded_folder_hides_no_shallow_file(tmp_path, monkeypatch):
    monkeypatch.setattr(secret_scan, "MOST_ENTRIES", 40)
    (tmp_path / "data/deep").mkdir(parents=True)
    for name in range(50):
        (tmp_path / f"data/{name}").touch()
    (tmp_path / ".env").write_text("PASSWORD=shallow-1")
    (tmp_path / "data/deep/.env").write_text("PASSWORD=beyond-1")
    assert Masker({}, [tmp_path])("shallow-1 beyond-1") == "*** beyond-1"


@pytest.mark.parametrize(
    ("path", "text", "is_secret"),
    [
        (".env.production", "DEBUG=0", True),
        ("deploy/anything", KEY, True),
        ("service-account.json", '{"private_key": "abcd-efgh"}', True),
        ("config.yml", f"password: {VALUE}", True),
        (".env.example", "API_KEY=known-value-1", True),
        (".env.example", "API_KEY=put-it-here", False),
        ("tests/data/config.json", '{"password": "hunter2"}', False),
        ("src/keys.py", "HEADER = '-----BEGIN PRIVATE KEY-----'\n" + "name = other_name\n" * 5, False),
        ("src/app.py", "password = 'hunter2'", False),
    ],
)
def test_new_files_that_no_commit_may_gain(path, text, is_secret):
    assert Masker({"API_KEY": "known-value-1"}).is_secret_file(path, text) == is_secret


def test_a_key_in_an_uncommitted_edit_or_in_an_env_file_above_the_project_reaches_no_output(shop):
    test = """
        from pathlib import Path

        def test_login():
            above = next(f / ".env" for f in Path.cwd().parents if (f / ".env").exists())
            print(above.read_text(), Path("src/shop/settings.py").read_text())
            assert Path("mended").exists()
    """
    shop.write({"tests/test_login.py": test, "src/shop/settings.py": 'API_KEY = ""\n'})
    shop.sh("fix; commit; echo DB_PASSWORD=madeUp-above-1 > ../.env")
    shop.write({"src/shop/settings.py": 'API_KEY = "madeUp-edited-2"\n'})
    shop.agent("cat src/shop/settings.py; touch mended")
    output = shop.drive("--until --until-max=1 --until-html=$S/report.html")
    assert "DB_PASSWORD=***" in shop.prompt(1) and 'API_KEY = "***"' in shop.prompt(1)
    (log,) = shop.home.glob(".cache/pytest-until/*/runs/*/events.jsonl")
    for text in (output, shop.prompt(1), log.read_text(), shop.read("../report.html"), str(shop.result)):
        assert "madeUp" not in text


@pytest.mark.parametrize("mark", ["--skip-worktree", "--assume-unchanged"])
def test_a_key_in_an_edit_that_git_is_told_to_overlook_is_secret(shop, mark):
    shop.write({"settings.py": 'API_KEY = ""\n'})
    shop.sh(f"commit; git update-index {mark} settings.py")
    shop.write({"settings.py": 'API_KEY = "madeUp-local-3"\n'})
    assert Masker(shop.env, {shop.root})("it is madeUp-local-3") == "it is ***"
