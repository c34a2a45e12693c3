"""Which files hold settings, and which of their values are secrets. Nothing here touches the disk."""

import io
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from enum import IntEnum
from urllib.parse import unquote


class Source(IntEnum):
    """Where a value was found. The earlier the kind, the likelier that it holds secrets."""

    SECRETS = 0  # .env, secrets.toml, local_settings.py, id_rsa
    SETTINGS = 1  # config.yml, settings/dev.py
    ENVIRONMENT = 2
    DATA = 3  # any other JSON, YAML, TOML or INI file


FORMATS = r"\.(jsonc?|ya?ml|toml|ini|cfg|conf|cnf|properties|tfvars)"
DOTENV = re.compile(r"(^|/)(\.env(rc)?([._-][^/]*)?|\.envs?/.+|[^/]*\.env)$", re.IGNORECASE)
SHELL_LIKE = re.compile(rf"{DOTENV.pattern}|\.(sh|flaskenv|vars)$|/\.secrets?$", re.IGNORECASE)
SAYS_SECRET = (
    r"(secret|credential|creds|passw|service[-_.]?account|api[-_.]?key|(?<![a-z])(token|key|auth)s?\b)"
)
FILE_KINDS = {
    Source.SECRETS: (
        rf"{DOTENV.pattern}|\.(pem|key|p8|tfvars|flaskenv|dev\.vars)$|/id_(rsa|dsa|ecdsa|ed25519)$"
        rf"|/\.(netrc|pgpass|npmrc|pypirc|my\.cnf)$|{SAYS_SECRET}[^/.]*(\.txt|\.sh|(\.\w+)?{FORMATS})?$"
        r"|/\.?secrets?/[^/.]+(\.txt)?$|/(\w+_)?(secrets?|credentials)\.py$"
        rf"|(local[._-](settings|config)|(settings|config)[/._-]local)(\.py|{FORMATS})$"
    ),
    Source.SETTINGS: rf"(settings|config|secrets?|instance)([^/]*|/[^/]+)(\.py|{FORMATS})$",
    Source.DATA: rf"{FORMATS}$",
}
A_TEST = re.compile(r"(^|[/_.])(tests?|spec)[/_.]", re.IGNORECASE)
EXAMPLE = re.compile(r"[/._-](example|sample|template|tmpl|dist)(\.\w+)?$", re.IGNORECASE)

# Names are compared in capitals, with an underscore between words.
SURE_NAME = re.compile(
    r"SECRET|PASSW|PASSPHRASE|CREDENTIAL|(API|ACCESS|PRIVATE)_?KEY|\wTOKEN$|(^|_)PASS$|_PWD$"
)
KEY_LIKE = re.compile(
    r"TOKEN(?!IZ)|PRIVATE|(^|_)(KEYS?|PASS|PW|PWD(?<!^PWD)|AUTH|AUTHORIZATION|DSN|PAT|SALT)(_|$)"
)
ABOUT_A_KEY = re.compile(
    r"(^|_)(MAX|MIN|NUM|USE|ENABLE)_|_(URL|URI|ENDPOINT|HOST|PORT|PATH|FILE|DIR|SOCK|NAME|USER|USERNAME|TYPE"
    r"|MODEL|BACKEND|METHOD|PROVIDER|ALGORITHM|HEADER|FIELD|PREFIX|LENGTH|SIZE|LIMIT|TTL|TIMEOUT|LIFETIME"
    r"|EXPIRY|SECONDS|MINUTES|DAYS)S?$"
)

URL_PASSWORD = re.compile(r"(://[^\s/:@]{0,200}:)([^\s/]{1,500})(@)")
INNER_PASSWORD = re.compile(r"(?:password|pwd|secret|token|key|sig)=([^\s;&'\"]{6,})", re.IGNORECASE)
PRIVATE_KEY = re.compile(r"-----BEGIN [A-Z ]{0,20}PRIVATE KEY[A-Z ]{0,6}-----((?:[^-]|-(?!-)){40,20000})")
KEY_LINE = re.compile(r"(?<!\S)[A-Za-z0-9+/=]{16,}(?!\S)")
ISSUED = re.compile(
    r"(?<![\w-])(?:(?:[sr]k[-_]|gh[pousr]_|github_pat_|glpat-|xox[abeprs]-|whsec_|hf_|npm_|pypi-|SG\.)"
    r"(?=[\w.-]{0,200}\d)[\w.-]{16,}|A[KS]IA[A-Z0-9]{16}|AIza[\w-]{30,}|eyJ[\w-]{10,}\.[\w-]{10,}\.[\w-]{10,})"
)
WORD_OF_A_VALUE = re.compile(r"[^\s/:@,;=?.'\"]{12,}")
HOMEMADE = re.compile(r"[a-z]{4}\d")  # as people make passwords up
# Masking "1", "true" or "localhost" everywhere would hide the evidence and no secret.
ORDINARY = re.compile(
    r"true|false|none|null|localhost|127\.0\.0\.1|0\.0\.0\.0|development|production|staging|testing|postgres"
    r"|test|tests|pytest|python|debug|warning|default|enabled|disabled|secret|password"
    r"|(change|replace)[-_ ]?me|your[-_ ][a-z_ -]+|todo|x+|\*+"
    r"|<[\w -]+>|\$\{\w+\}|\{\{.*\}\}|(?-i:\$[A-Z_]+)",
    re.IGNORECASE,
)
SHORTEST_TEXT, SHORTEST_NUMBER = 4, 6

ASSIGNMENT = re.compile(
    r"""(?<![\w.-])(?P<name>[\w.-]{1,100}+)["'\]]{0,2}[ \t]*+
    (?: :[ \t]*\w+[ \t]+= | =>? | :(?:[ \t]*[|>][-+]?\n)? | (?<=[A-Z]["']), )[ \t]*+
    (?: [(\[]\s*+(?=["']) )?
    (?: [rbu]?(?P<quote>"{3}|'{3}|["'])(?P<quoted>(?:\\.|[^\\\n]){1,8000}?)(?P=quote)
      | (?=(?P<bare>[^\s"'][^\n]{0,2000})) )""",
    re.VERBOSE,
)
LOGIN_FILES = {
    ".netrc": re.compile(r"\bpassword\s+(\S+)"),
    ".pgpass": re.compile(r"^(?:[^:\n]*:){4}(.+)", re.MULTILINE),
}


def source_of(path: str) -> Source | None:
    """Tell by its path what kind of settings a file holds, if any. An example file holds none."""
    path = f"/{path}"
    kind = next((kind for kind, rule in FILE_KINDS.items() if re.search(rule, path, re.IGNORECASE)), None)
    return None if kind is None or EXAMPLE.search(path) else kind


def in_file(path: str, text: str, source: Source) -> set[str]:
    """Return the secrets in a settings file."""
    text = text.removeprefix("\ufeff").replace("\r\n", "\n")
    found = {secret for name, value in _settings(path, text) for secret in in_setting(name, value, source)}
    return found | self_evident(text)


def in_edited_file(path: str, text: str) -> set[str]:
    """Return the secrets in a tracked file of any kind. A test's passwords are made up."""
    source = source_of(path)
    if source is not None:
        return in_file(path, text, source)
    return self_evident(text) if A_TEST.search(path) else in_file(path, text, Source.DATA)


def in_setting(name: str, value: str, source: Source) -> set[str]:
    """Return the secrets in one setting: its whole value if its name is key-like, and parts that are."""
    value = value.strip()
    found = self_evident(value) | set(INNER_PASSWORD.findall(value))
    found |= {form for match in URL_PASSWORD.finditer(value) for form in (match[2], unquote(match[2]))}
    if _is_key(name, value, source):
        found |= {value, *(line.strip() for line in value.splitlines() if not line.startswith("-----"))}
    elif source <= Source.SETTINGS:
        words = WORD_OF_A_VALUE.findall(value)
        found.update(filter(looks_random, words))
        found.update(filter(HOMEMADE.search, words if source == Source.SECRETS else ()))
    return {
        text
        for text in found
        if len(text) >= (SHORTEST_NUMBER if text.isdigit() else SHORTEST_TEXT)
        and not ORDINARY.fullmatch(text)
    }


def self_evident(text: str) -> set[str]:
    """Return the lines of private keys, and tokens with a well-known issuer's prefix."""
    return private_key_lines(text) | set(ISSUED.findall(text))


def private_key_lines(text: str) -> set[str]:
    return {
        line for body in PRIVATE_KEY.findall(text) for line in KEY_LINE.findall(body.replace("\\n", "\n"))
    }


def looks_random(text: str) -> bool:
    """Tell a generated token from names such as `eu-central-1`, `shop_test_2024` or `OAuth2Backend`."""
    if re.fullmatch(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}|[0-9a-f]{16,}", text, re.IGNORECASE):
        return not text.isdigit()
    for part in re.findall(r"[^\s_-]{12,}", text):
        pieces = re.findall(r"[A-Z]?[a-z]+|[A-Z]+|\d+|.", part)
        is_wordy = len(pieces) * 3 < len(part) and not re.search(r"\d{4}", part)
        if not is_wordy and re.search("[A-Za-z]", part):
            return True
    return False


def _is_key(name: str, value: str, source: Source) -> bool:
    name = re.sub(r"(?<=[a-z])(?=[A-Z])|\W+", "_", name).upper().strip("_")
    if ABOUT_A_KEY.search(name):
        return False
    if SURE_NAME.search(name):
        return True
    if not KEY_LIKE.search(name):
        return False
    # `sort_key = "name"` and `AUTH=basic` are key-like too.
    if source in (Source.SECRETS, Source.ENVIRONMENT):
        return not re.fullmatch("[a-z]{1,7}", value)
    return looks_random(value) or (
        source == Source.SETTINGS and not re.fullmatch(r"[A-Za-z_. -]*|\d*", value)
    )


def _settings(path: str, text: str) -> Iterator[tuple[str, str]]:
    """Go through a file's names and values."""
    name = path.rpartition("/")[2]
    if name in LOGIN_FILES:
        yield from (("password", value) for value in LOGIN_FILES[name].findall(text))
    elif (document := _document(name, text)) is not None:
        yield from _leaves("", document)
    elif SHELL_LIKE.search(f"/{path}") and not re.search(rf"({FORMATS}|\.py)$", name):
        from dotenv.parser import parse_stream

        yield from ((entry.key or "", entry.value or "") for entry in parse_stream(io.StringIO(text)))
    else:
        yield from _assignments(text, quoted_only=name.endswith(".py"))
    if re.fullmatch(r"[^\s=:{\[]+=*\s*", text):  # a file that is one value, as Docker's secrets are
        yield name.removesuffix(".txt"), text


def _document(name: str, text: str) -> object:
    with suppress(ValueError, RecursionError):  # JSON with comments is read line by line, as YAML is
        if name.lower().endswith(".json"):
            return json.loads(text)
        if name.lower().endswith(".toml"):
            import tomllib

            return tomllib.loads(text)
    return None


def _leaves(name: str, value: object) -> Iterator[tuple[str, str]]:
    waiting = [(name, value)]
    while waiting:
        name, value = waiting.pop()
        if isinstance(value, dict):
            is_plural = name.lower().endswith(("passwords", "tokens", "keys"))  # its keys are users' names
            waiting += [(f"{key}_{name}" if is_plural else key, item) for key, item in value.items()]
        elif isinstance(value, list):
            waiting += [(name, item) for item in value]
        elif isinstance(value, str | int):
            yield name, str(value)


def _assignments(text: str, *, quoted_only: bool) -> Iterator[tuple[str, str]]:
    for match in ASSIGNMENT.finditer(text):
        if quoted := match["quoted"]:
            yield match["name"], quoted
            yield match["name"], re.sub(r"\\(['\"\\])", r"\1", quoted)
        elif not quoted_only and match["bare"][0] not in "{[":
            yield match["name"], re.split(r"\s[#;]|, +\w+: | *\}$", match["bare"])[0]
