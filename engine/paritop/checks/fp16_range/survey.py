"""Reading the largest value of each tensor on a few samples."""

from collections.abc import Sequence
from dataclasses import replace

from paritop.checks.fp16_range import masks
from paritop.core.graph_walk import data_path
from paritop.core.model import Model
from paritop.core.runtime_options import RuntimeOptions
from paritop.core.signature import Signature
from paritop.inputs.recipes import InputRole
from paritop.mapping.tensor_mapping import TensorMapping
from paritop.results import LargeTensor
from paritop.targets.host import HostTarget
from paritop.targets.inspected_model import InspectedModel
from paritop.targets.stepped import inputs_of_files
from paritop.targets.target import ignore_stage
from paritop.verdict.limits import FLOAT16_LIMITS, RANGE_OVERFLOW

_NEAR = FLOAT16_LIMITS[-1] / RANGE_OVERFLOW
"""The magnitude from which a tensor is reported, since other samples than the few read may reach the limit."""


async def large_tensors(
    host: HostTarget, model: Model, mapping: TensorMapping, samples: Sequence[int], timeout: float
) -> list[LargeTensor]:
    """The tensors that come near float16's limit or pass it, in order of execution. A decoder is read on its prompt."""
    plain = HostTarget(host.workers, options=RuntimeOptions(optimise=False))
    padding = {
        each.input_mapping.converted.name
        for each in mapping.feeds
        if each.input_mapping.converted and (each.mask or each.recipe.role is InputRole.MASK)
    }
    found: dict[tuple[str, str], LargeTensor] = {}
    for index in samples:
        for file, inputs in await inputs_of_files(host, model, (await mapping.sample(index)).converted, timeout):
            signature = file.info.signatures[0] if model.decoder else mapping.converted
            async with plain.open(file, timeout, ignore_stage) as session:
                inspected = InspectedModel(session, signature.name, inputs, pair_scores=signature.pair_scores)
                for each in await _on_sample(inspected, signature, padding):
                    known = found.get(key := (file.name, each.name))
                    if not known or each.largest > known.largest:
                        found[key] = replace(each, sample=index)
    return list(found.values())


async def _on_sample(model: InspectedModel, signature: Signature, padding: set[str]) -> list[LargeTensor]:
    outputs = [spec.name for spec in signature.outputs]
    ops = data_path((await model.graph()).ops, model.inputs, outputs)  # It leaves out constants and shapes.
    floats = [name for name, each in model.inputs.items() if each.dtype.kind == "f" and name not in padding]
    masked, measured = masks.ending_in_softmax(ops, outputs), masks.measured(ops, floats)
    # An infinite fill that is multiplied by a mask's zeros gives NaN.
    masked -= {name for op in ops if op.kind == "mul" for name in op.outputs} - measured
    writers = dict.fromkeys(floats, "") | {name: op.type for op in ops for name in op.outputs}
    names = [name for name in writers if name in measured or name not in masked]
    ranges, found = await model.ranges(names), []
    for name in filter(ranges.__contains__, names):
        lowest, highest = ranges[name]
        if (largest := highest if name in masked else max(highest, -lowest)) >= _NEAR:
            found.append(LargeTensor(name=name, op=writers[name], largest=largest, sample=0))
    return found


def summary(found: Sequence[LargeTensor]) -> LargeTensor | None:
    """The first tensor that overflows, since later ones inherit its infinities. If none does, the largest."""
    over = [each for each in found if each.overflows]
    if over:
        return replace(over[0], others=len(over) - 1)
    return replace(max(found, key=lambda each: each.largest), others=len(found) - 1) if found else None
