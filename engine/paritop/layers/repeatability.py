"""Whether a model gives the same answer twice."""

from dataclasses import replace

from paritop.checks.check import Check
from paritop.checks.result_builder import RankedSample
from paritop.checks.runtime_errors import naming_model
from paritop.core.model import Model, Signature
from paritop.core.tensors import Tensors
from paritop.metrics.decibels import show_db
from paritop.metrics.tensor_error import TensorError
from paritop.results import Finding
from paritop.targets.target import Target, ignore_stage

_REPEATABLE_DB = 80.0


async def find_unrepeatable(check: Check, worst: RankedSample) -> Finding | None:
    """Run one sample twice on the normal kernels. Layers mean nothing while the answer keeps changing."""
    check_spec, mapping, sample = check.check_spec, worst.mapping, await worst.sample()
    assert isinstance(check_spec.source, Model)
    ordinary = {spec.name for each in check_spec.source.info.signatures for spec in each.outputs}
    source = replace(mapping.source, outputs=tuple(spec for spec in mapping.source.outputs if spec.name in ordinary))
    sides: list[tuple[str, Target, Model, Signature, Tensors]] = [
        ("conversion", check_spec.target, check_spec.converted, mapping.converted, sample.converted),
        ("source", check_spec.options.reference, check_spec.source, source, sample.source),
    ]
    for side, target, model, signature, inputs in sides if source.outputs else sides[:1]:
        with naming_model(model):
            async with target.open(model, check_spec.options.timeout, ignore_stage) as session:
                first, second = await session.run(signature, inputs), await session.run(signature, inputs)
        for name, array in first.items():
            snr = TensorError.between(array, second[name]).snr_db if array.shape == second[name].shape else 0
            if snr < _REPEATABLE_DB:
                return Finding(
                    kind="unrepeatable",
                    message=f"The {side} gives another result from one run to the next",
                    evidence=f"On the same input, two runs of {name} agree to {show_db(snr)}",
                    fix="Export it in inference mode, without dropout or random operators",
                )
    return None
