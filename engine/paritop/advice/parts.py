"""The conversion's operators under the source's names, which are those that users and their quantizers know."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from paritop.advice.roundings import Rounded, Rounding
from paritop.core.graph import Op
from paritop.formats.description import KeptOperators
from paritop.layers.models.graph_index import INERT, GraphIndex, main_op
from paritop.results import Layer

_TELLING_SHARE = 0.25


@dataclass(eq=False)
class Part:
    """An operator of the source, with those of the conversion that stand for it."""

    source: Op
    converted: list[Op] = field(default_factory=list)
    noise: dict[Rounding, float] = field(default_factory=dict)
    """What each of its roundings adds to the outputs."""

    def is_among(self, ops: frozenset[str]) -> bool:
        return any(op.name in ops for op in self.converted)


def ranked_parts(
    source: GraphIndex, converted: GraphIndex, layers: Iterable[Layer], noise: Mapping[Rounding, float]
) -> list[Part]:
    """The costliest first. One that loses much in its result is followed by its readers: it gains only with them."""
    counterparts, parts, part_of = _counterparts(source, converted, layers), dict[str, Part](), dict[str, Part]()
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
        least = _TELLING_SHARE * sum(part.noise.values())
        telling = (each for each, share in part.noise.items() if each.what is Rounded.CALIBRATED and share > least)
        readers = {name for each in telling for name in each.ops}
        order += [part, *(other for name, other in part_of.items() if name in readers)]
    return list(dict.fromkeys(order))


def _counterparts(source: GraphIndex, converted: GraphIndex, layers: Iterable[Layer]) -> dict[str, Op]:
    """By the name of the conversion's operator."""
    computing = [{op.name: op for op in graph.ops if op.family not in INERT} for graph in (source, converted)]
    found: dict[str, Op] = {}
    for layer in layers:
        own = [computing[0][each.name] for each in layer.source_ops if each.name in computing[0]]
        unused = list(own)
        for op in (computing[1][each.name] for each in layer.converted_ops if own and each.name in computing[1]):
            alike = [each for each in own if each.name == op.name] + [
                each for each in unused if each.family is op.family
            ]
            match = found.setdefault(op.name, alike[0] if alike else main_op(own))
            unused = [each for each in unused if each is not match]
    return found


def kept_operators(parts: Sequence[Part]) -> KeptOperators:
    converted = [op for each in parts for op in each.converted]
    return KeptOperators(
        source=[each.source.name for each in parts],
        converted=[op.name for op in converted],
        converted_tensors=[op.outputs[0] for op in converted],
        may_be_unnamed=any(each.source.name in each.source.outputs for each in parts),
    )
