"""Python's own parser and tokenizer, for text that may be broken: the checks report that."""

import ast
import io
import tokenize
import warnings
from collections.abc import Iterator
from contextlib import suppress

Function = ast.FunctionDef | ast.AsyncFunctionDef


def parse(source: str) -> ast.Module | None:
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(source.removeprefix("\ufeff"))
    except (SyntaxError, ValueError, RecursionError):
        return None


def comments(source: str) -> Iterator[tokenize.TokenInfo]:
    with suppress(tokenize.TokenError, SyntaxError):
        tokens = tokenize.generate_tokens(io.StringIO(source).readline)
        yield from (token for token in tokens if token.type == tokenize.COMMENT)
