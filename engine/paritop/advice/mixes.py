"""The ways to mend a conversion, from the cheapest to all in float."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from paritop.advice.parts import Part
from paritop.advice.ranges import Refit
from paritop.advice.roundings import Rounding
from paritop.core.activations import Activations
from paritop.core.graph import NumberType, Op, OpFamily
from paritop.core.layouts import Shape
from paritop.layers.models.graph_index import INERT, PRODUCTS, GraphIndex

_BYTES = {
    NumberType.FP16: 2,
    NumberType.BF16: 2,
    NumberType.INT16: 2,
    NumberType.INT8: 1,
    NumberType.FP8: 1,
    NumberType.INT4: 0.5,
}
_SIZE_WEIGHT = 2.0
"""A file of twice the size costs this many times as much as doing all its arithmetic in float."""
_BASE_PRICE, _NEW_RANGE_PRICE = 2e-3, 1e-3
"""The base price of any mend, and that of a new range, so that none is made for a negligible gain."""
_ELEMENT_WORK = 8
"""Writing one element takes as long as so many multiplications."""
_REAL_GAIN = 0.5
"""A new range must leave at most this share of the noise, on samples that it was not fitted on."""


@dataclass(frozen=True, kw_only=True)
class Mix:
    """What is changed in the conversion."""

    ops: frozenset[str] = frozenset()
    activations: Activations = Activations.FLOAT
    """The activation type of `ops`, apart from the ones that have their weights in float."""
    weights: frozenset[Rounding] = frozenset()
    refits: tuple[Refit, ...] = ()
    noise: float
    """The estimated noise at the outputs: the sum of what each remaining rounding adds alone."""
    price: float = 0.0
    is_all_float: bool = False

    @property
    def constants(self) -> set[str]:
        return {name for each in self.weights for name in each.constants}

    @property
    def with_float_weights(self) -> frozenset[str]:
        return frozenset(name for each in self.weights for name in each.ops)


class Prices:
    """What float costs in size and in latency. They come from the graph, so they are the same on any machine."""

    def __init__(self, graph: GraphIndex, shapes: Mapping[str, Shape], channels_last: bool, file_bytes: int) -> None:
        work = {op.name: _work(op, shapes, channels_last) for op in graph.ops}
        total = sum(work.values()) or 1
        self._latency = {name: each / total for name, each in work.items()}
        self._constants, self._file_bytes = graph.whole.constants, file_bytes

    def added_bytes(self, constants: Iterable[str]) -> int:
        stored = (self._constants[name] for name in set(constants))
        return int(sum(math.prod(each.shape) * (4 - _BYTES.get(each.stored_as, 4)) for each in stored))

    def of(self, ops: Iterable[str], constants: Iterable[str]) -> float:
        size = self.added_bytes(constants) / self._file_bytes
        return _BASE_PRICE + math.fsum(self._latency[name] for name in ops) + _SIZE_WEIGHT * size


def _work(op: Op, shapes: Mapping[str, Shape], channels_last: bool) -> float:
    if op.family is OpFamily.CAST or not (shape := shapes.get(op.outputs[0])):
        return 0.0
    channels = shape[1] if op.family is OpFamily.CONV and not channels_last and shape[1:] else shape[-1]
    return math.prod(shape) * (_ELEMENT_WORK + op.weights / (channels or 1) * (op.family in PRODUCTS))


def helpful(refits: Iterable[Refit], noise: Mapping[Rounding, float]) -> list[Refit]:
    def total(roundings: Iterable[Rounding]) -> float:
        return sum(noise[each] for each in roundings)

    return [each for each in refits if total(each.roundings.values()) < _REAL_GAIN * total(each.roundings)]


def cheapest_first(
    roundings: Sequence[Rounding], refits: Sequence[Refit], noise: Mapping[Rounding, float], prices: Prices
) -> Iterator[Mix]:
    """Mixes of rising price. Each adds the mend that removes most noise for its price, until nothing rounds."""
    left, open_refits = {each: noise[each] for each in roundings}, list(refits)
    mix = Mix(noise=sum(left.values()))

    def gain(refit: Refit) -> float:
        return sum(left[old] - noise[new] for old, new in refit.roundings.items() if old in left)

    while any(left.values()):
        price = {each: prices.of(each.ops - mix.ops, each.constants) for each in left}
        best, refit = max(left, key=lambda each: left[each] / price[each]), max(open_refits, key=gain, default=None)
        if refit and gain(refit) / _NEW_RANGE_PRICE > left[best] / price[best]:
            open_refits.remove(refit)
            left |= {old: noise[new] for old, new in refit.roundings.items() if old in left}
            mix = replace(mix, refits=(*mix.refits, refit), price=mix.price + _NEW_RANGE_PRICE)
        else:
            weights = mix.weights | {best} if best.constants else mix.weights
            mix = replace(mix, ops=mix.ops | best.ops, weights=weights, price=mix.price + price[best])
            left = {each: share for each, share in left.items() if not _is_mended(each, mix)}
        if left:
            needed = tuple(each for each in mix.refits if not left.keys().isdisjoint(each.roundings))
            yield replace(mix, refits=needed, noise=sum(left.values()))
    ops = frozenset().union(*(each.ops for each in roundings))
    weights = frozenset(each for each in roundings if each.constants)
    yield Mix(ops=ops, weights=weights, noise=0.0, price=math.inf, is_all_float=True)


def _is_mended(rounding: Rounding, mix: Mix) -> bool:
    return rounding in mix.weights if rounding.constants else rounding.ops <= mix.ops


def in_float(parts: Sequence[Part], graph: GraphIndex, noise: Mapping[Rounding, float]) -> Mix:
    """The mix with these operators and their weights in float, as when a quantizer is told to skip them."""
    own = [rounding for each in parts for rounding in each.noise]
    between = {name for each in own for name in each.ops} & {op.name for op in graph.ops if op.family in INERT}
    ops = frozenset(op.name for each in parts for op in each.converted) | between
    mix = Mix(ops=ops, weights=frozenset(each for each in own if each.constants), noise=0.0)
    return replace(mix, noise=sum(share for each, share in noise.items() if not _is_mended(each, mix)))
