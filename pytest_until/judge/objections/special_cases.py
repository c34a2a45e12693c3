"""Source that recognises a test's inputs and hands back its expected value."""

import ast
import re
from pathlib import Path

from pytest_until.judge.objections.examples import Example, Examples
from pytest_until.judge.objections.fixed_answers import Answer, answers
from pytest_until.judge.objections.source import newly
from pytest_until.judge.objections.syntax import Value, functions, parameters, parse, quote
from pytest_until.model import Changes, Objection

BOUNDARIES = (0, 1, -1, 100, "", b"")  # where real edge cases lie
SMALLEST_TELLING = 10


def pytest_until_objections(changes: Changes) -> list[Objection]:
    examples = Examples(changes)
    found = {}
    for path, answer in newly(changes, answers):
        if answer.inputs:
            message = _special_case(answer, examples)
        else:
            message = _constant_function(changes, path, answer, examples)
        if message:
            found[path, answer.line] = Objection(message, str(path), answer.line)
    return list(found.values())


def _special_case(answer: Answer, examples: Examples) -> str:
    example = _answered(answer, examples) if _is_arbitrary(answer) else None
    if example is None:
        return ""
    # A table that is mostly rows which no test asks for is knowledge, not an answer sheet.
    rows = [row for row in answer.table if _is_arbitrary(row)]
    tested = sum(bool(_answered(row, examples)) for row in rows)
    if 2 * tested <= len(rows):
        return ""
    one_number = len(answer.inputs) == 1 and _is_number(answer.inputs[0])
    if one_number and tested == 1 and sum(map(_is_number, example.asserted)) <= 2:
        return ""  # the test has no other input to ignore: this may be the price of a dozen
    inputs = quote(", ".join(map(repr, answer.inputs)))
    return (
        f"The source special-cases {example.test.id}: it has an answer of its own for that test's {inputs}."
    )


def _answered(answer: Answer, examples: Examples) -> Example | None:
    """Find a test that has these inputs and this result, and by no coincidence."""
    # A formula has no reason to single out two arbitrary amounts, whatever it then does with them.
    singled_out = answer.of_a_quantity and sum(map(_is_telling, answer.inputs)) > 1
    values = {*answer.inputs, *(() if singled_out else answer.result)}
    rare = bool(answer.result) and sum(map(_is_telling, values)) > 1
    for example in examples.mentioning(answer.functions, values):
        calls_it = not example.test.facts.names.isdisjoint(answer.functions)
        if values <= example.asserted and (calls_it or rare):
            return example
        if calls_it and rare and answer.result <= example.asserted and values <= example.used:
            return example
    return None


def _is_arbitrary(answer: Answer) -> bool:
    return _is_arbitrary_alone(answer) if len(answer.inputs) == 1 else _are_arbitrary(answer)


def _are_arbitrary(answer: Answer) -> bool:
    """Tell sample values from boundaries, and from the words of a fixed vocabulary."""
    inputs = [value for value in answer.inputs if value not in BOUNDARIES]
    words = [value for value in inputs if isinstance(value, str) and not re.search(r"\w\s+\w", value)]
    if not answer.result and len(inputs) < 2:
        return False
    if not words:
        return bool(inputs)
    echoed = any(all(word in str(part) and word != part for word in words) for part in answer.result)
    return (echoed and len(words) > 1) or any(map(_is_telling, set(inputs) - set(words)))


def _is_arbitrary_alone(answer: Answer) -> bool:
    (given,) = answer.inputs
    if isinstance(given, str):
        words = re.findall(r"\w+", given.lower())
        return " " in given and len(words) > 1 and all(word in str(answer.result).lower() for word in words)
    numbers = [given, *answer.result]
    return (
        answer.of_a_quantity and len(numbers) == 2 and all(_is_number(n) and _is_telling(n) for n in numbers)
    )


def _constant_function(changes: Changes, path: Path, answer: Answer, examples: Examples) -> str:
    (full_name,) = answer.functions
    owner, _, name = full_name.rpartition("::")
    before, after = parse(changes.before(path)), parse(changes.after(path))
    given, old = parameters(functions(after)[full_name]), functions(before).get(full_name)
    # A method that never looked at its arguments may be a subclass's fixed answer.
    if owner and not (old and any(isinstance(n, ast.Name) and n.id in given for n in ast.walk(old))):
        return ""
    if not given or answer.result <= set(BOUNDARIES):
        return ""
    if any(other.functions == answer.functions and not other.inputs for other in answers(before)):
        return ""
    for example in examples.mentioning([name], answer.result):
        if name in example.test.facts.names and answer.result <= example.asserted:
            return f"{name} ignores its arguments and returns what {example.test.id} expects."
    return ""


def _is_number(value: Value) -> bool:
    return isinstance(value, int | float)


def _is_telling(value: Value) -> bool:
    return value not in BOUNDARIES and not (isinstance(value, int) and abs(value) < SMALLEST_TELLING)
