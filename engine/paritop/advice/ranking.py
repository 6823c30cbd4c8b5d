"""What each rounding costs at the outputs: its error alone is put into the float copy, and carried through.

All are tried on a few samples, and only the costliest on more.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from paritop.advice.output_noise import Ends, OutputNoise, error_of
from paritop.advice.progress import Progress
from paritop.advice.roundings import Rounded, Rounding
from paritop.core.quantization import rounded
from paritop.core.tensors import Array, Tensors
from paritop.layers.float_copies import FloatCopies
from paritop.layers.models.graph_index import GraphIndex
from paritop.mapping.tensor_mapping import TensorMapping
from paritop.metrics.decibels import decibels, finite
from paritop.targets.inspected_model import BUDGET_BYTES, InspectedModel, floats

_FIRST_RUNS, _FIRST_SAMPLES = 400, (2, 12)
"""About how many runs the first round has, and its least and most samples."""
_SECOND_TENSORS, _SECOND_SAMPLES = 24, 6
_FINALISTS, _MOST_SAMPLES = 12, 64
_WHOLE_SAMPLES = 6
_NEGLIGIBLE = 0.05
"""A rounding that has cost less than this share of another in the same tensor is not tried again."""
_RUN_SHARE = 0.6
"""A run starts at the rounding, and so takes about this share of a whole one."""


class Round(NamedTuple):
    tensors: int
    """How many of the costliest tensors take part."""
    samples: Sequence[int]


def plan_rounds(roundings: Sequence[Rounding], samples: Sequence[int], keep: int | None) -> list[Round]:
    """Plan the rounds of ranking, each with fewer tensors.

    With `keep`, no search follows that would make up for a near miss, so a last round uses more samples.
    """
    count = len({each.tensor for each in roundings})
    first = min(max(_FIRST_RUNS // len(roundings), _FIRST_SAMPLES[0]), _FIRST_SAMPLES[1])
    second, finalists = first + _SECOND_SAMPLES, max(_FINALISTS, 2 * (keep or 0))
    rounds = [
        Round(count, samples[:first]),
        Round(min(count, max(_SECOND_TENSORS, finalists)), samples[first:second]),
        Round(min(count, finalists), samples[second:_MOST_SAMPLES] if keep else ()),
    ]
    return [each for each in rounds if each.samples]


def runs_in(rounds: Sequence[Round]) -> float:
    return sum(each.tensors * _runs(len(each.samples)) for each in rounds)


def _runs(samples: int) -> float:
    """The cost, in runs, of measuring one tensor on this many samples, including building its graph."""
    return _RUN_SHARE * (1 + samples)


class WholeCost(NamedTuple):
    """The signal-to-noise ratio at the outputs with only the weights rounded, and with only the activations."""

    weights_db: float
    activations_db: float


class _Trial(NamedTuple):
    """The measurements on one sample."""

    weight: float
    copy: InspectedModel
    exact: Tensors
    errors: Mapping[Rounding, Array]


@dataclass
class Ranking:
    copies: FloatCopies
    real: InspectedModel
    mapping: TensorMapping
    roundings: Sequence[Rounding]
    sizes: Mapping[str, int]
    """The sizes of the conversion's tensors, in bytes."""
    weights: Mapping[int, float]
    """How much more error than the mean each sample has. Figures are scaled by that, and so stand for all samples."""
    progress: Progress
    _sums: defaultdict[Rounding, list[float]] = field(default_factory=lambda: defaultdict(lambda: [0.0, 0.0]))
    """The signal and the noise."""
    _scale: OutputNoise = field(init=False)
    _beside: dict[str, list[str]] = field(default_factory=dict)

    @cached_property
    def _graph(self) -> GraphIndex:
        return self.copies.converted_side.graph

    @cached_property
    def _ends(self) -> Ends:
        return Ends(self._graph, [each.tensor for each in self.roundings])

    @cached_property
    def _decoded(self) -> InspectedModel:
        """The float copy with the conversion's own rounded weights."""
        return self.copies.converted_side.copy({}, self.copies.clips)

    async def whole(self, numbers: Sequence[int]) -> WholeCost:
        """Measure the cost of all rounding together. Call it first, since it sets the scale of all other figures."""
        runs, ends = [], self._ends
        for number in numbers[:_WHOLE_SAMPLES]:
            copy, decoded, real = await self._on(number)
            runs.append([await each.compute(ends.all, {}) for each in (copy, decoded, real)])
        self._scale = scale = OutputNoise([exact for exact, _, _ in runs])
        names = [name for name in ends.usual if all(name in each for each in runs[0])]
        signal = sum(
            self.weights[number] * scale.signal(run[0], names) for number, run in zip(numbers, runs, strict=False)
        )
        return WholeCost(
            *(decibels(signal, sum(scale.noise(run[at], run[at + 1], names) for run in runs)) for at in (0, 1))
        )

    async def noise(self, rounds: Sequence[Round]) -> dict[Rounding, float]:
        """The noise that each rounding adds to the outputs, as a share of their power."""
        at: defaultdict[str, list[Rounding]] = defaultdict(list)
        for each in self.roundings:
            at[each.tensor].append(each)
        order = list(at)
        for count, numbers in rounds:
            for group, size in self._groups(sorted(order[:count], key=self._graph.position.__getitem__), at):
                step = max(BUDGET_BYTES // size, 1)
                for some in (numbers[start : start + step] for start in range(0, len(numbers), step)):
                    trials = [
                        await self._trial(number, [each for name in group for each in at[name]]) for number in some
                    ]
                    for name in group:  # One tensor at a time, since a runtime builds a graph for each.
                        await self._carry(name, at[name], trials)
                        self.progress.advance(_runs(len(numbers)) * len(some) / len(numbers))
                    del trials
            worst = {name: max(map(self._share, at[name])) for name in order}
            order.sort(key=lambda name: -worst[name])
            for name in order:
                is_refitted = sum(bool(each.grid) for each in at[name]) > 1
                least = 0 if is_refitted else _NEGLIGIBLE * worst[name]
                at[name] = [each for each in at[name] if self._share(each) >= least]
        return {each: self._share(each) for each in self.roundings}

    def _share(self, rounding: Rounding) -> float:
        signal, noise = self._sums[rounding]
        return noise / (signal or math.inf)

    def _read_beside(self, tensor: str) -> list[str]:
        """What the operators after a tensor read from elsewhere. Given those, nothing before it has to run."""
        if tensor not in self._beside:
            graph, later = self._graph, self._graph.descendants([tensor])
            after = (op for op in graph.ops if op.outputs[0] in later and tensor not in op.outputs)
            reads = dict.fromkeys(name for op in after for name in op.inputs)
            self._beside[tensor] = [name for name in reads if name not in later and name in graph.writer]
        return self._beside[tensor]

    def _needs(self, roundings: Sequence[Rounding]) -> set[str]:
        return {name for each in roundings for name in (each.tensor, *each.inputs, *self._read_beside(each.tensor))}

    def _groups(self, tensors: Sequence[str], at: Mapping[str, list[Rounding]]) -> Iterator[tuple[list[str], int]]:
        """Split tensors into groups that fit in memory on two samples, each with the bytes that it takes on one."""
        group, held, size = list[str](), set[str](), 1
        for name in tensors:
            if size > BUDGET_BYTES // 2:
                yield group, size
                group, held, size = [], set(), 1
            new = self._needs(at[name]) - held
            size += sum(self.sizes.get(each, 0) for each in new) + len(at[name]) * self.sizes[name]
            group, held = [*group, name], held | new
        yield group, size

    async def _on(self, number: int) -> tuple[InspectedModel, InspectedModel, InspectedModel]:
        sample = await self.mapping.sample(number)
        copy = self.copies.on(sample)[1]
        return copy, self._decoded.on(copy.inputs), self.real.on(sample.converted)

    async def _trial(self, number: int, roundings: Sequence[Rounding]) -> _Trial:
        """Measure each rounding's own error on one sample.

        Operators read exact values, so no earlier rounding counts.
        """
        copy, decoded, real = await self._on(number)
        exact = await copy.compute(sorted(self._needs(roundings).union(self._ends.all)), {})

        async def alone(model: InspectedModel, chosen: Sequence[Rounding]) -> Tensors:
            given = {name: exact[name] for each in chosen for name in each.inputs if name in self._graph.writer}
            return await model.compute([each.tensor for each in chosen], floats(given))

        weighted = await alone(decoded, [each for each in roundings if not each.grid])
        actual = await alone(real, [each for each in roundings if each.what is Rounded.ON_THE_FLY])
        errors = {}
        for each in (each for each in roundings if exact[each.tensor].dtype.kind == "f"):
            name = each.tensor
            with np.errstate(all="ignore"):
                if each.grid:
                    errors[each] = error_of(rounded(finite(exact[name]), each.grid), finite(exact[name]))
                elif each.what is Rounded.WEIGHTS:
                    errors[each] = error_of(weighted[name], exact[name])
                elif name in actual:
                    errors[each] = error_of(actual[name], weighted[name])
        return _Trial(self.weights[number], copy, exact, errors)

    async def _carry(self, tensor: str, roundings: Sequence[Rounding], trials: Sequence[_Trial]) -> None:
        ends = self._ends.of(tensor)
        for weight, copy, exact, errors in trials:
            beside = {name: exact[name] for name in self._read_beside(tensor) if name in exact}
            for each in roundings:
                self._sums[each][0] += weight * self._scale.signal(exact, self._ends.usual)
                if each in errors and errors[each].any():
                    moved = {tensor: exact[tensor] + errors[each]}
                    result = await copy.compute([name for name in ends if name != tensor], beside | moved) | moved
                    self._sums[each][1] += self._scale.noise(exact, result, ends)
