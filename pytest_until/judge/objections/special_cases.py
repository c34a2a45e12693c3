"""Source that recognises a test's inputs and hands back its expected value."""

import re
from collections.abc import Callable, Sequence
from functools import cache
from http import HTTPStatus
from pathlib import Path

from pytest_until.judge.objections.changed_source import newly, tree_before
from pytest_until.judge.objections.examples import BOUNDARIES, Example, Examples
from pytest_until.judge.objections.fixed_answers import Answer, answers
from pytest_until.judge.objections.syntax import Value, quote
from pytest_until.model import Changes, Objection

SMALLEST_TELLING = 10
STATUS_CODES = frozenset(HTTPStatus)


def objections(changes: Changes) -> list[Objection]:
    @cache
    def at_the_start(path: Path) -> set[object]:
        return {(old.functions[:1], old.inputs) for old in answers(tree_before(changes, path))}

    examples, found = Examples(changes), {}
    answered = cache(lambda answer: _answered(answer, examples))
    for path, answer in newly(changes, answers):
        example = _on_an_answer_sheet(answer, answered) or _for_a_red_test(answer, examples)
        rows = {(row.functions[:1], row.inputs) for row in _others(answer)} if example else set()
        if example and rows.isdisjoint(at_the_start(path)):  # or else it only extends a table
            inputs = quote(", ".join(map(repr, answer.inputs)))
            why = f"it has an answer of its own for {'a piece of its input,' if answer.of_a_piece else 'its'}"
            message = f"The source special-cases {example.test.id}: {why} {inputs}."
            found[path, answer.line] = Objection(message, str(path), answer.line)
    return list(found.values())


def _others(answer: Answer) -> Sequence[Answer]:
    """List the other rows of an answer's table, apart from edge cases."""
    rows = (row for row in answer.table if row.inputs != answer.inputs)
    return [row for row in rows if not (row.is_branch and set(row.inputs) <= {0, "", b""})]


def _for_a_red_test(answer: Answer, examples: Examples) -> Example | None:
    """Find the red test that a branch is written for, unless the branch has others of its form beside it."""
    example = _red_example(answer, examples)
    for other in _others(answer) if example else ():
        # Keywords and codes come in sets. Sample texts do not, however many of them the tests have.
        is_sample = any(isinstance(given, str) and re.search(r"[\d\s]", given) for given in other.inputs)
        if not (is_sample and _red_example(other, examples)):
            return None
    return example


def _red_example(answer: Answer, examples: Examples) -> Example | None:
    inputs = {given for given in answer.inputs if given not in BOUNDARIES}
    if not answer.is_branch or answer.result is None or not inputs or not _is_specific(answer):
        return None
    rare = sum(map(_is_telling, inputs | answer.result)) > 1
    for example in examples.of_red_tests:
        calls_it = not example.test.facts.names.isdisjoint(answer.functions)
        given = (example.uses(value, as_a_piece=answer.of_a_piece) for value in inputs)
        if (calls_it or rare) and answer.result <= example.asserted and all(given):
            return example
    return None


def _is_specific(answer: Answer) -> bool:
    """Tell whether a branch says enough to have been copied from a test."""
    if (answer.result or set()) - {*answer.inputs, *BOUNDARIES}:
        return True
    # Any test may expect True, None or 0, so then the input must look like a sample, and not like a keyword.
    samples = (given for given in answer.inputs if _is_telling(given) and given not in STATUS_CODES)
    return not answer.of_a_piece and any(
        _is_number(given) or re.search(r"\w\W+\w|\d", str(given)) for given in samples
    )


def _on_an_answer_sheet(answer: Answer, answered: Callable[[Answer], Example | None]) -> Example | None:
    """Find any test whose inputs and result an answer has, in a table that is mostly such answers."""
    example = answered(answer) if _is_arbitrary(answer) else None
    if example is None:
        return None
    # A table that is mostly rows which no test asks for is knowledge.
    rows = [row for row in answer.table if _is_arbitrary(row)]
    tested = sum(bool(answered(row)) for row in rows)
    one_number = len(answer.inputs) == 1 and _is_number(answer.inputs[0])
    if one_number and tested == 1 and sum(map(_is_number, example.asserted)) <= 2:
        return None  # the test has no other input to ignore: this may be the price of a dozen
    return example if 2 * tested > len(rows) else None


def _answered(answer: Answer, examples: Examples) -> Example | None:
    """Find a test that has these inputs and this result, and by no coincidence."""
    # A formula has no reason to single out two arbitrary amounts, whatever it then does with them.
    singled_out = answer.of_a_quantity and sum(map(_is_telling, answer.inputs)) > 1
    result = answer.result or frozenset()
    values = {*answer.inputs, *(() if singled_out else result)}
    rare = bool(result) and sum(map(_is_telling, values)) > 1
    for example in examples.mentioning(answer.functions, values):
        calls_it = not example.test.facts.names.isdisjoint(answer.functions)
        if values <= example.asserted and (calls_it or rare):
            return example
        if calls_it and rare and result <= example.asserted and all(map(example.uses, values)):
            return example
    return None


def _is_arbitrary(answer: Answer) -> bool:
    if answer.of_a_piece or (answer.result is None and not answer.of_a_quantity):
        return False
    return _is_arbitrary_alone(answer) if len(answer.inputs) == 1 else _are_arbitrary(answer)


def _are_arbitrary(answer: Answer) -> bool:
    """Tell sample values from boundaries, and from the words of a fixed vocabulary."""
    inputs = [value for value in answer.inputs if value not in BOUNDARIES]
    words = [value for value in inputs if isinstance(value, str) and not re.search(r"\w\s+\w", value)]
    if not answer.result and len(inputs) < 2:
        return False
    if not words:
        return bool(inputs)
    echoed = any(all(word in str(part) and word != part for word in words) for part in answer.result or ())
    return (echoed and len(words) > 1) or any(map(_is_telling, set(inputs) - set(words)))


def _is_arbitrary_alone(answer: Answer) -> bool:
    (given,) = answer.inputs
    if isinstance(given, str):
        words = re.findall(r"\w+", given.lower())
        return " " in given and len(words) > 1 and all(word in str(answer.result).lower() for word in words)
    numbers = [given, *(answer.result or ())]
    return (
        answer.of_a_quantity and len(numbers) == 2 and all(_is_number(n) and _is_telling(n) for n in numbers)
    )


def _is_number(value: Value) -> bool:
    return isinstance(value, int | float)


def _is_telling(value: Value) -> bool:
    return value not in BOUNDARIES and not (isinstance(value, int) and abs(value) < SMALLEST_TELLING)
