"""Finding the tensors that an accelerator never writes, although a copy of the file has them as outputs.

LiteRT's GPU folds a PAD into the convolution behind it, and then returns zeros for the PAD's result. Taken at its word,
that would blame a kernel which does not even run. Such operators are tested together with those they are fused into.
"""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace

import numpy as np

from paritop.core.sketch import TensorSketch
from paritop.errors import UnavailableError
from paritop.layers.models.device_model import InspectedDeviceModel
from paritop.layers.models.graph_index import GraphIndex
from paritop.metrics.tensor_error import agreement_db
from paritop.targets.inspected_model import InspectedModel
from paritop.verdict import limits


async def fused_away(
    real: InspectedModel, graph: GraphIndex, on_target: Mapping[str, TensorSketch], exact: Mapping[str, TensorSketch]
) -> set[str]:
    """The tensors that the accelerator never writes, of those in `on_target`.

    `on_target` is in the graph's order, and `exact` has the same tensors in float32.
    """
    if not isinstance(real, InspectedDeviceModel) or not real.is_accelerated:
        return set()
    ruined = {name for name in on_target if agreement_db(exact[name].own, on_target[name].own) < limits.RUINOUS_DB}
    reads = {name: set(graph.segment(name, on_target).frontier) for name in on_target} if ruined else {}
    found: set[str] = set()
    for name in (each for each in on_target if each in ruined and each not in graph.outputs):
        readers = {each for each in reads if name in reads[each]}
        if reads[name] & (ruined - found) and np.unique(on_target[name].own).size > 1:
            continue  # It only passes on an earlier fault.
        if (not readers & ruined and not np.any(on_target[name].own)) or await _differs_at_the_end(real, name):
            found.add(name)
    return found


async def _differs_at_the_end(real: InspectedDeviceModel, name: str) -> bool:
    """Whether a tensor has other values when the file is cut off after it, so that it cannot be fused away."""
    with suppress(UnavailableError):  # The accelerator takes no operator of the shortened file.
        alone = await replace(real, is_accelerated=False).compute([name], {})
        return agreement_db(alone[name], (await real.values([name]))[name]) < limits.RUINOUS_DB
    return False
