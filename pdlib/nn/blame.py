"""Estimates what each layer's rounding does to a model's outputs, in far fewer passes than there are layers.

A layer's own error says little: later layers amplify some errors and drown others. Neighbours fare alike, though.
"""

import math
from collections.abc import Callable, Mapping
from typing import TypeVar

Key = TypeVar("Key")

MOST_SPLITS = 8  # each takes two passes


def blamed(
    own: Mapping[Key, float], error_of: Callable[[tuple[Key, ...]], float], total: float, harmless: float
) -> dict[Key, float]:
    """Halves the run of layers with the largest error again and again, unless that error is `harmless`.

    `own` has each layer's own error, in the model's order. `error_of` measures the outputs' error with only some layers
    rounded, and is `total` for all of them. The layers of a run share its error as their own errors suggest.
    """
    runs = {tuple(own): total}
    for _ in range(MOST_SPLITS):
        if not (suspects := [run for run, error in runs.items() if len(run) > 1 and error > harmless]):
            break
        worst = max(suspects, key=runs.__getitem__)
        del runs[worst]
        runs |= {half: error_of(half) for half in (worst[: len(worst) // 2], worst[len(worst) // 2 :])}
    sizes = {run: math.hypot(*map(own.__getitem__, run)) for run in runs}
    return {key: error * own[key] / sizes[run] if own[key] else 0.0 for run, error in runs.items() for key in run}
