"""One probe, and the sample that it stands for. `probes/` chooses and runs them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import Literal

import numpy as np

from paritop.core.layouts import Shape, fit, show_shape
from paritop.core.tensors import Array, Tensors
from paritop.decoders.random_steps import DecoderStep
from paritop.inputs import samples
from paritop.inputs.samples import InputPlan, Sample
from paritop.inputs.sizes import shared_dims

Where = Literal["all", "half", "other half", "start", "end"]
_NAMED_INPUTS = 2


class ProbeKind(Enum):
    """The kinds of probe whose differences need a special interpretation."""

    PLAIN = auto()
    CONSTANT = auto()
    """Inner tensors may be constant too, so their values cannot align them."""
    EXTREME = auto()
    """Its values may be beyond fp16's range, which is no fault."""
    STEERED = auto()
    """Its values lie close together, at a place that a graph names. That may be beyond fp16's range, or not."""
    EXACT = auto()
    """It lies on a threshold, and nothing rounds it on its way there."""
    EMPTY = auto()
    """It hides every position, and attention over nothing is undefined."""
    LARGE_INTEGERS = auto()
    """Float32 or int32 cannot hold its values."""
    SAMPLE = auto()
    """An ordinary generated sample, in a check whose own samples are the user's."""
    STEPS = auto()
    """Several samples in a row, with the state carried over."""


@dataclass(frozen=True)
class Fill:
    """How one input differs from an ordinary sample's."""

    name: str
    """The input's name in the source."""
    values: tuple[float, ...] = ()
    """Each element is one of these, at random."""
    where: Where = "all"
    """Which elements are filled: all, half of them at random, or a third of the last axis."""
    rest: float | None = None
    """A value for the other elements, in place of the sample's."""
    scale: float = 1.0
    shift: float = 0.0
    halves_positions: bool = False


@dataclass(frozen=True)
class Probe:
    description: str
    """A phrase that follows "on" in a sentence, as in "on a batch of 2"."""
    kind: ProbeKind = ProbeKind.PLAIN
    fills: tuple[Fill, ...] = ()
    shapes: tuple[tuple[str, Shape], ...] = ()
    signature: str = ""
    """The name of the source's signature."""
    draw: int = 0
    """The ordinary sample that it starts from. For `STEPS` it is the last of them."""
    reaches_new_code: bool = False
    """It takes a path through a graph that no sample took, so rounding at the outputs may hide a fault there."""
    step: DecoderStep | None = None
    """For a decoder, in place of `fills` and `shapes`."""
    parts: tuple["Probe", ...] = ()
    """The probes that it combines, if it tries several at once."""

    def fits(self, plans: Sequence[InputPlan]) -> bool:
        """Whether a probe that was made for earlier files can be given to these."""
        dims = {plan.name: shared_dims(plan.input_mapping) for plan in plans if plan.is_free}
        known = dims.keys() >= {fill.name for fill in self.fills} | dict(self.shapes).keys()
        return known and all((own := dims[name]) is None or fit(shape, own) >= 0 for name, shape in self.shapes)

    def sample(self, plans: Sequence[InputPlan], seed: int, given: Tensors) -> Sample:
        sized = {plan.name: replace(plan, shape=dict(self.shapes).get(plan.name, plan.shape)) for plan in plans}
        filled = {fill.name: _filled(fill, sized[fill.name], seed, self.draw) for fill in self.fills}
        return samples.sample(list(sized.values()), seed, self.draw, given | filled)


def _filled(fill: Fill, plan: InputPlan, seed: int, draw: int) -> Array:
    values, random = samples.draw(plan, seed, draw), np.random.default_rng([seed, draw])
    if fill.rest is not None:
        values = np.full_like(values, fill.rest)
    if fill.values:
        chosen = np.resize(np.array(fill.values, values.dtype), values.size)  # Each comes up, if there is room.
        values = np.where(
            _places(fill.where, plan.shape, random), random.permutation(chosen).reshape(plan.shape), values
        )
    if fill.halves_positions:
        values = values // 2
    return values if (fill.scale, fill.shift) == (1, 0) else np.asarray(values * fill.scale + fill.shift, values.dtype)


def _places(where: Where, shape: Shape, random: np.random.Generator) -> Array:
    if where == "all" or np.prod(shape) < 2:
        return np.asarray(True)
    if where in ("half", "other half"):
        return np.asarray(random.permutation(int(np.prod(shape))).reshape(shape) % 2 == (where != "half"))
    first = np.arange(shape[-1]) < max(shape[-1] // 3, 1)
    return np.asarray(first if where == "start" else first[::-1])


def probe_of_shapes(plans: Sequence[InputPlan], usual: Sequence[InputPlan]) -> Probe:
    """The probe that gives the inputs the shapes of `plans`, where those differ from `usual`."""
    return probe_with_shapes([plan for plan, other in zip(plans, usual, strict=True) if plan.shape != other.shape])


def probe_with_shapes(changed: Sequence[InputPlan]) -> Probe:
    words = " and ".join(f"{plan.label} of shape {show_shape(plan.shape)}" for plan in changed[:_NAMED_INPUTS])
    return Probe(words, shapes=tuple((plan.name, plan.shape) for plan in changed))


def of_input(description: str, plan: InputPlan, plans: Sequence[InputPlan]) -> str:
    """Add the input's name to a description, if the model has several inputs."""
    return description if len(plans) == 1 else f"{description} in {plan.label}"
