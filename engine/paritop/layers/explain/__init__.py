"""Why an operator is wrong. A hypothesis predicts the conversion's values, and is offered only if it is right."""

from collections.abc import Awaitable, Callable

import numpy as np

from paritop.errors import ModelError
from paritop.layers.explain import activations, borders, numerics, order, scaling, weights
from paritop.layers.explain.faulty_operator import Explanation, FaultyOperator

# From the particular to the general: a wrong epsilon is also a scale for each channel, and other weights fit anything.
_HYPOTHESES: list[Callable[[FaultyOperator], Awaitable[Explanation | None]]] = [
    numerics.not_finite,
    numerics.saturation,
    numerics.ties,
    borders.other_resize,
    order.rearranged,
    activations.other_activation,
    activations.other_softmax_axis,
    activations.missing_operator,
    borders.padding,
    borders.other_pool,
    order.same_set,
    weights.coarsely_rounded,  # It also shifts each channel, as a missing bias does.
    scaling.missing_bias,
    scaling.other_epsilon,
    scaling.other_input,
    weights.rearranged,
    scaling.scale_or_offset,
    weights.shared_scale,
    numerics.dead_channels,
    weights.different,
]


async def explain(fault: FaultyOperator) -> Explanation | None:
    for hypothesis in _HYPOTHESES:
        try:
            with np.errstate(all="ignore"):
                if explanation := await hypothesis(fault):
                    return explanation
        except ModelError:
            continue  # The source refused the experiment, which therefore shows nothing.
    return None
