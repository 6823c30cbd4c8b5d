"""How much a source magnifies rounding from its inputs to its outputs, for pairs whose operators cannot be seen."""

import numpy as np

from paritop.core.model import Precision
from paritop.core.signature import Signature
from paritop.inputs.samples import RunSource, Sample
from paritop.metrics.decibels import decibels, power
from paritop.verdict.limits import INPUT_ROUNDOFF


async def source_sensitivity(
    run_source: RunSource, signature: Signature, sample: Sample, precision: Precision
) -> dict[str, float]:
    """For each output, the agreement in dB that is left when the float inputs move by as much as rounding would."""
    if precision not in INPUT_ROUNDOFF:
        return {}
    random = np.random.default_rng(0)
    moved = {
        name: (values * (1 + INPUT_ROUNDOFF[precision] * random.standard_normal(values.shape))).astype(values.dtype)
        if values.dtype.kind == "f"
        else values
        for name, values in sample.source.items()
    }
    before = await run_source(signature, sample)
    after = await run_source(signature, Sample(sample.index, moved, sample.converted, False, ()))
    found = {}
    for name, values in before.items():
        if name in after and after[name].shape == values.shape and values.dtype.kind == "f":
            finite = np.isfinite(values) & np.isfinite(after[name])
            first, second = (each[finite].astype(np.float64) for each in (values, after[name]))
            found[name] = decibels(power(first), power(second - first))
    return found
