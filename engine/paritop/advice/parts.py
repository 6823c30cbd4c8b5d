"""The conversion's operators under the source's names, which are those that users and their quantizers know."""

import asyncio
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from paritop.advice.roundings import Rounded, Rounding
from paritop.core.graph import Op
from paritop.formats.description import KeptOperators
from paritop.inputs.samples import Sample
from paritop.layers.align.by_value import align_by_value
from paritop.layers.float_copies import FloatCopies
from paritop.layers.graph_check import align
from paritop.layers.models.graph_index import INERT, GraphIndex, main_op
from paritop.mapping.tensor_mapping import TensorMapping
from paritop.verdict.limits import ALIKE_DB

_SIGNIFICANT_SHARE = 0.25


@dataclass(eq=False)
class Part:
    """An operator of the source, with those of the conversion that stand for it."""

    source: Op
    converted: list[Op] = field(default_factory=list)
    noise: dict[Rounding, float] = field(default_factory=dict)
    """What each of its roundings adds to the outputs."""

    def is_among(self, ops: frozenset[str]) -> bool:
        return any(op.name in ops for op in self.converted)


def ranked_parts(converted: GraphIndex, counterparts: Mapping[str, Op], noise: Mapping[Rounding, float]) -> list[Part]:
    """The source's operators, the costliest first.

    One that loses much in its result is followed by its readers, since it gains only together with them.
    """
    parts, part_of = dict[str, Part](), dict[str, Part]()
    involved = {name for each in noise for name in (each.op.name, *each.ops)}
    charged = {each.op.name for each in noise}
    for op in converted.ops:
        if op.name in charged or (op.name in involved and op.family not in INERT):
            own = counterparts.get(op.name, op)
            part_of[op.name] = parts.setdefault(own.name, Part(own))
            part_of[op.name].converted.append(op)
    for rounding, share in noise.items():
        part_of[rounding.op.name].noise[rounding] = share
    order: list[Part] = []
    for part in sorted(parts.values(), key=lambda each: -sum(each.noise.values())):
        least = _SIGNIFICANT_SHARE * sum(part.noise.values())
        telling = (each for each, share in part.noise.items() if each.what is Rounded.CALIBRATED and share > least)
        readers = {name for each in telling for name in each.ops}
        order += [part, *(other for name, other in part_of.items() if name in readers)]
    return list(dict.fromkeys(order))


async def source_operators(copies: FloatCopies, mapping: TensorMapping, sample: Sample) -> dict[str, Op]:
    """What each operator of the conversion stands for, by its name."""
    graphs, signatures = await copies.graphs_on(sample), (mapping.source, mapping.converted)
    exact, _ = await align(*copies.on(sample), graphs, signatures, mapping.output_mappings)
    alike = await asyncio.to_thread(align_by_value, exact, exact.source.sketches, exact.converted.sketches, ALIKE_DB)
    alignment = exact.including(each for each in alike if each.source not in exact.matches)
    found: dict[str, Op] = {}
    for match in alignment.in_order():
        own, converted = ([op for op in side.ops if op.family not in INERT] for side in alignment.segments(match))
        unused = list(own)
        for op in converted if own else ():
            named = [each for each in own if each.name == op.name]
            fitting = named or [each for each in unused if each.family is op.family] or [main_op(own)]
            found.setdefault(op.name, fitting[0])
            unused = [each for each in unused if each is not fitting[0]]
    return found


def kept_operators(parts: Sequence[Part]) -> KeptOperators:
    converted = [op for each in parts for op in each.converted]
    return KeptOperators(
        source=[each.source.name for each in parts],
        converted=[op.name for op in converted],
        converted_tensors=[op.outputs[0] for op in converted],
        may_be_unnamed=any(each.source.name in each.source.outputs for each in parts),
    )
