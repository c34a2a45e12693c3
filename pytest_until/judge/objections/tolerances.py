"""How far from its expected value an assertion lets a result be."""

import ast
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from pytest_until.judge.objections.syntax import last_name, literal

# For each function: its options by position, and its default absolute and relative tolerance.
COMPARERS = {
    "approx": (("", "rel", "abs"), 1e-12, 1e-6),
    "isclose": (("", "", "rtol", "atol"), 0, 1e-9),
    "allclose": (("", "", "rtol", "atol"), 1e-8, 1e-5),
    "assert_allclose": (("", "", "rtol", "atol"), 0, 1e-7),
    "assert_close": ((), 1e-7, 1e-7),
    "assert_frame_equal": ((), 1e-8, 1e-5),
    "assert_series_equal": ((), 1e-8, 1e-5),
    "assert_almost_equal": (("", "", "decimal"), 1e-7, 0),
    "assert_array_almost_equal": (("", "", "decimal"), 1e-6, 0),
    "assertAlmostEqual": (("", "", "places", "", "delta"), 1e-7, 0),
}
ABSOLUTE = {"abs", "abs_tol", "atol", "delta"}
RELATIVE = {"rel", "rel_tol", "rtol"}
DIGITS = {"places", "decimal"}
ROUNDING = 1e-5  # relative: an exact comparison may become this loose, since floats are not exact
MOST_DIGITS = 300

Number = Callable[[ast.expr], float | None]


class Tolerance(NamedTuple):
    absolute: float = 0
    relative: float = 0
    scale: float = 0  # the size of the expected value, if that is a literal
    stated_by: tuple[ast.expr, ...] = ()  # empty for an exact comparison, and for a library's default

    def is_wider_than(self, old: "Tolerance") -> bool:
        scale = self.scale or old.scale or 1
        before, now = (max(one.absolute, one.relative * scale) for one in (old, self))
        return now > 1.01 * max(before, 0 if old.stated_by else ROUNDING * scale)


def tolerance(condition: ast.AST, number: Number) -> Tolerance | None:
    """Return a comparison's tolerance, or None if `number` cannot tell what it is."""
    for node in ast.walk(condition):
        match node:
            case ast.Call(args=operands) if last_name(node) in COMPARERS:
                names, absolute, relative = COMPARERS[last_name(node)]
                options = {
                    **dict(zip(names, operands, strict=False)),
                    **{k.arg or "": k.value for k in node.keywords},
                }
                stated = {
                    name: value for name, value in options.items() if name in ABSOLUTE | RELATIVE | DIGITS
                }
                compared = [value for value in operands[:2] if value not in stated.values()]
                return (
                    _of(stated, compared, number)
                    if stated
                    else Tolerance(absolute, relative, _scale(compared))
                )
            case ast.Compare(ast.Call(ast.Name("abs"), [gap]), [ast.Lt() | ast.LtE()], [limit]):
                return _of({"abs": limit}, list(ast.iter_child_nodes(gap)), number)
            case ast.Compare(ast.Call(ast.Name("round"), [gap, places]), [ast.Eq()], [expected]):
                return _of({"places": places}, [expected, *ast.iter_child_nodes(gap)], number)
    return Tolerance()


def _of(stated: Mapping[str, ast.expr], compared: Sequence[ast.AST], number: Number) -> Tolerance | None:
    absolute = relative = 0.0
    for name, option in stated.items():
        if (size := _size(option, number)) is None:
            return None
        if name in RELATIVE:
            relative = size
        else:
            absolute = _power(10, -size) if name in DIGITS else size
    return Tolerance(absolute, relative, _scale(compared), tuple(stated.values()))


def _size(option: ast.expr, number: Number) -> float | None:
    match option:
        case ast.BinOp(left=left, op=ast.Pow(), right=right):
            base, exponent = number(left), number(right)
            return _power(base, exponent) if base in (2, 10) and exponent is not None else None
    return number(option)


def _power(base: float, exponent: float) -> float:
    return float(base ** max(-MOST_DIGITS, min(MOST_DIGITS, exponent)))


def _scale(compared: Sequence[ast.AST]) -> float:
    sizes = (abs(value) for value in map(literal, compared) if isinstance(value, int | float))
    return max((size for size in sizes if size < 10**MOST_DIGITS), default=0)
