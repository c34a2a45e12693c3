"""Items with an estimate of what they gain, so that those of different areas can be ranked."""

from dataclasses import dataclass

from pytest_until.model import Focus, State

# One real defect is about 2, a serious one 6, a matter of style 1 or less.
FLOOR = 2


@dataclass(frozen=True)
class Offer:
    focus: Focus
    gain: float = FLOOR  # below the floor, it is only taken in an area that the user named


def just_failed(item: str, state: State) -> bool:
    """Tell whether an item had one of the turns since the last that was kept."""
    return item in state.tried[max(len(state.tried) - len(state.fruitless), 0) :]
