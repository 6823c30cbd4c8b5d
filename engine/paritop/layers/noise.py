"""Models that draw noise: whether one gives the same answer twice, and giving two of them the same noise."""

from dataclasses import replace
from typing import NamedTuple

from paritop.checks.check import Check
from paritop.checks.result_builder import RankedSample
from paritop.checks.runtime_errors import naming_model
from paritop.core.graph import OpFamily
from paritop.core.model import Model
from paritop.core.signature import Signature
from paritop.core.tensors import Tensors
from paritop.inputs.samples import Sample
from paritop.layers.float_copies import FloatCopies
from paritop.layers.models.graph_index import GraphIndex
from paritop.metrics.shown import show_db
from paritop.metrics.tensor_error import TensorError
from paritop.results import Finding, FindingKind
from paritop.targets.inspected_model import InspectedModel
from paritop.targets.target import Target, ignore_stage
from paritop.verdict import limits


class Unrepeatable(NamedTuple):
    is_source: bool
    finding: Finding


async def find_unrepeatable(check: Check, worst: RankedSample) -> Unrepeatable | None:
    """Run one sample twice in each model, and return the first model whose outputs vary.

    Layers cannot be compared while they do.
    """
    check_spec, mapping, sample = check.check_spec, worst.mapping, await worst.sample()
    assert isinstance(check_spec.source, Model)
    ordinary = {spec.name for each in check_spec.source.info.signatures for spec in each.outputs}
    source = replace(mapping.source, outputs=tuple(spec for spec in mapping.source.outputs if spec.name in ordinary))
    sides: list[tuple[str, Target, Model, Signature, Tensors]] = [
        ("source", check_spec.options.reference, check_spec.source, source, sample.source),
        ("conversion", check_spec.target, check_spec.converted, mapping.converted, sample.converted),
    ]
    for side, target, model, signature, inputs in sides if source.outputs else sides[1:]:
        with naming_model(model):
            async with target.open(model, check_spec.options.timeout, ignore_stage) as session:
                first, second = await session.run(signature, inputs), await session.run(signature, inputs)
        for name, array in first.items():
            snr = TensorError.between(array, second[name]).snr_db if array.shape == second[name].shape else 0
            if snr < limits.EXACT_PART_DB:
                finding = Finding(
                    kind=FindingKind.UNREPEATABLE,
                    message=f"The {side} gives another result from one run to the next",
                    evidence=f"On the same input, two runs of {name} agree to {show_db(snr)}",
                    fix="Export it in inference mode, without dropout or random operators",
                )
                return Unrepeatable(signature is source, finding)
    return None


def noise_tensors(graph: GraphIndex) -> list[str]:
    return [op.outputs[0] for op in graph.ops if op.family is OpFamily.RANDOM]


async def shared_noise(copies: FloatCopies, sample: Sample) -> tuple[InspectedModel, InspectedModel] | None:
    """The source and the float copy, both with the noise of one run of the source.

    None unless it is certain which noise is which: both draw it once, or under the same names.
    """
    (source, copy), (own, other) = copies.on(sample), map(noise_tensors, await copies.graphs_on(sample))
    if not own or not (sorted(own) == sorted(other) or len(own) == len(other) == 1):
        return None
    drawn = await source.compute(own, {})
    shared = drawn if len(own) > 1 else dict(zip(other, drawn.values(), strict=False))
    theirs = await copy.compute(other, shared)
    if len(drawn) < len(own) or any(
        name not in theirs or theirs[name].shape != each.shape for name, each in shared.items()
    ):
        return None
    return source.forcing(drawn), copy.forcing(shared)
