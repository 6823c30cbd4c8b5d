"""One segment of operators under test, and running the source's side of many at once."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

from paritop.core.tensors import Array, Tensors
from paritop.errors import ModelError, RunnerLostError
from paritop.layers.align.alignment import TensorMatch
from paritop.layers.models.graph_index import GraphSegment, is_selection
from paritop.layers.models.inspected_model import InspectedModel
from paritop.layers.models.kernel_matches import RoundedKernel
from paritop.layers.rounding.declared import DeclaredRounding
from paritop.verdict.allowance import Allowance, Excess


@dataclass(kw_only=True, eq=False)
class Trial:
    """The tensors of one operator test while it is being made. All are in the source's layout."""

    match: TensorMatch
    source_segment: GraphSegment
    converted_segment: GraphSegment
    rounding: DeclaredRounding
    inputs: Tensors
    """What the conversion's operators were given, by the source's names."""
    actual: Array
    plain: Array
    """What the source makes of `inputs`."""
    expected: Array
    """The same, with as many of the conversion's roundings as could be replayed in the source."""
    allowance: Allowance
    excess: Excess
    requantize: dict[str, Callable[[Array], Array]] = field(default_factory=dict)
    """The roundings that an input passes through before it is read."""
    kernels: dict[str, RoundedKernel] = field(default_factory=dict)
    """By the source's operator."""
    replayed: set[str] = field(default_factory=set)
    """The conversion's operators whose kernels the source now has."""
    bias_shifts: Array | None = None
    """Set if a quantizer may have shifted the bias of one of those."""

    @property
    def name(self) -> str:
        return self.match.source

    def judge(self, allowance: Allowance | None = None) -> None:
        self.excess = (allowance or self.allowance).excess(self.expected, self.actual)

    def as_read(self, inputs: Tensors) -> Tensors:
        return {
            name: self.requantize[name](value) if name in self.requantize else value for name, value in inputs.items()
        }


def compatible_groups(trials: Sequence[Trial]) -> Iterator[list[Trial]]:
    """Groups that can share a run, since they agree on how each tensor that they read is rounded and jittered."""
    waiting = list(trials)
    while waiting:
        ways: dict[str, object] = {}
        group = []
        for trial in waiting:
            rounding = trial.rounding
            jitter = rounding.roundoff, rounding.unseen, any(map(is_selection, trial.source_segment.ops))
            own = {name: (rounding.on_the_way.get(name), jitter) for name in trial.inputs}
            if all(ways.get(name, way) == way for name, way in own.items()):
                ways |= own
                group.append(trial)
        waiting = [trial for trial in waiting if trial not in group]
        yield group


async def run_on(
    model: InspectedModel, names: Sequence[str], given: Tensors, kernels: Tensors | None = None
) -> Tensors:
    """These tensors, computed from `given`. If a wrong index among them makes that fail, from its floats alone."""
    try:
        return await model.compute(names, given, kernels)
    except ModelError as problem:
        if isinstance(problem, RunnerLostError) or len(floats(given)) == len(given):
            raise
    return await model.compute(names, floats(given), kernels)


def floats(tensors: Tensors) -> Tensors:
    return {name: array for name, array in tensors.items() if array.dtype.kind in "fc"}
