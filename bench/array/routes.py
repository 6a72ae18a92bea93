"""What the rivals' modules share.

Each has a function for every op, which takes `out` and then the op's own arguments, and gives the
routes by name. They write to `out`, or make a new result if it is None. On large arrays both kinds
race, but one that writes to `out` replaces its namesake.
"""

from collections.abc import Callable
from typing import Any

Call = Callable[[], Any]
Routes = dict[str, Call]


def order_after(swaps: list[int]) -> list[int]:
    """The permutation that the swaps add up to. A rival gets it ready-made."""
    order = list(range(len(swaps)))
    for place, other in enumerate(swaps):
        order[place], order[other] = order[other], order[place]
    return order
