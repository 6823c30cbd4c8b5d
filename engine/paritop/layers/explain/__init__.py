"""Why an operator is wrong. A hypothesis predicts the conversion's values, and is offered only if it is right."""

import math
from collections.abc import Awaitable, Callable
from dataclasses import replace

import numpy as np

from paritop.errors import ModelError, RunnerLostError
from paritop.layers.explain import activations, borders, numerics, order, scaling, weights
from paritop.layers.explain.faulty_operator import Explanation, FaultyOperator

_BETTER_DB, _EXACT_DB = 10.0, 100.0
# From the particular to the general: a wrong epsilon is also a scale for each channel, and other weights fit anything.
_HYPOTHESES: list[Callable[[FaultyOperator], Awaitable[Explanation | None]]] = [
    numerics.not_finite,
    numerics.constant,
    borders.other_resize,
    order.rearranged,
    activations.other_activation,
    activations.other_softmax_axis,
    activations.missing_operator,
    borders.padding,
    borders.other_pool,
    order.same_set,
    scaling.missing_bias,
    scaling.other_epsilon,
    scaling.other_input,
    weights.rearranged,
    weights.scaled,
    numerics.dead_channels,
    scaling.scale_or_offset,
    weights.different,
]


async def explain(fault: FaultyOperator) -> Explanation | None:
    """The first cause that holds, unless a later one predicts the conversion's values far better."""
    best, best_db = None, -math.inf
    for hypothesis in _HYPOTHESES:
        trial = replace(fault, predictions_db=[])
        try:
            with np.errstate(all="ignore"):
                explanation = await hypothesis(trial)
        except RunnerLostError:
            raise  # The best cause so far may not be the right one.
        except ModelError:
            continue  # The source refused the experiment, which therefore shows nothing.
        if explanation and not best and not trial.predictions_db:
            return explanation  # It was read from the values or the weights themselves.
        if explanation and (reached := max(trial.predictions_db, default=-math.inf)) > best_db + _BETTER_DB:
            best, best_db = explanation, reached
            if best_db >= min(fault.test.tolerance.allowed_db + _BETTER_DB, _EXACT_DB):
                break
    return best
