"""The built-in picker: the next concrete item, from the first area that has one."""

from pytest_until.guidance.pickers import failing
from pytest_until.model import Focus, State


def pytest_until_pick_focus(state: State) -> Focus | None:
    """In a sprint, None means that nothing is left."""
    if state.sprint:
        from pytest_until.guidance.pickers import areas

        return areas.next_focus(state)
    care = f" Pay particular attention to: {', '.join(state.areas)}." if state.areas else ""
    if state.red:
        return Focus(failing.NAME, f"Make the failing checks pass by fixing their cause.{care}")
    return Focus("task", f"Do the task, and keep every check green.{care}")
