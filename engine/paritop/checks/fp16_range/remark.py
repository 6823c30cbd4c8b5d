"""Adding to a float32 file's result where float16 would not hold its tensors."""

from collections.abc import Sequence
from dataclasses import replace

from paritop.checks.fp16_range.survey import large_tensors, summary
from paritop.checks.memory_needs import is_large
from paritop.checks.sampling import SampledOutputs
from paritop.checks.spec import CheckSpec
from paritop.errors import ParitopError, UnavailableError
from paritop.mapping.tensor_mapping import TensorMapping
from paritop.results import HOST, LargeTensor, Result, Verdict
from paritop.targets.host import HostTarget

_SAMPLES, _SAMPLES_IF_LARGE = 4, 1
"""How many samples are read. Reading every tensor takes several times as long as an inference."""


async def with_fp16_range(check_spec: CheckSpec, mappings: Sequence[TensorMapping], outputs: SampledOutputs) -> Result:
    """The base result of `outputs`, with `fp16_range` filled in.

    The values do not depend on the target, so only the host's check reads them.
    """
    base, target = outputs.evidence.base, check_spec.target
    if (
        not (isinstance(target, HostTarget) and target.name == HOST and outputs.builder)
        or outputs.verdict is Verdict.FAIL
    ):
        return base
    count, found = _SAMPLES_IF_LARGE if is_large(check_spec) else _SAMPLES, list[LargeTensor]()
    try:
        for mapping, extremes in zip(mappings, outputs.builder.extremes, strict=True):
            if samples := extremes.first(count):
                found += await large_tensors(target, check_spec.converted, mapping, samples, check_spec.options.timeout)
    except UnavailableError:  # Its format has no inner tensors to read.
        return base
    except ParitopError as problem:
        return replace(
            base, notes=(*base.notes, f"Its tensors could not be held against fp16's range: {problem.message}")
        )
    return replace(base, fp16_range=summary(found))
