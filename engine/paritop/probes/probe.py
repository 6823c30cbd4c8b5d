"""One probe, and the sample that it stands for."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import Literal

import numpy as np

from paritop.core.layouts import Shape, fit
from paritop.core.tensors import Array, Tensors
from paritop.inputs import samples
from paritop.inputs.masks import AttentionMask
from paritop.inputs.recipes import InputRole
from paritop.inputs.samples import InputPlan, Sample
from paritop.inputs.sizes import shared_dims

Where = Literal["all", "half", "start", "end"]


class ProbeKind(Enum):
    """What a difference on a probe means, where that is special."""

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
    SMALL = auto()
    """It may be smaller than a pooling's window. One runtime refuses that, and another makes something of it."""
    STEPS = auto()
    """Several samples in a row, with the state carried over."""


@dataclass(frozen=True)
class Fill:
    """How one input differs from an ordinary sample's."""

    name: str
    """The source's."""
    values: tuple[float, ...] = ()
    """Each element is one of these, at random."""
    where: Where = "all"
    """Half of the elements at random, or a third of the last axis."""
    rest: float | None = None
    """For the other elements, in place of the sample's."""
    scale: float = 1.0
    shift: float = 0.0


@dataclass(frozen=True)
class Probe:
    description: str
    """It follows "on" in a sentence, as in "on a batch of 2"."""
    kind: ProbeKind = ProbeKind.PLAIN
    fills: tuple[Fill, ...] = ()
    shapes: tuple[tuple[str, Shape], ...] = ()
    signature: str = ""
    """The source's."""
    draw: int = 0
    """The ordinary sample that it starts from. For `STEPS` it is the last of them."""
    reaches_new_code: bool = False
    """It takes a way through a graph that no sample has, so rounding at the outputs may hide a fault there."""

    def fits(self, plans: Sequence[InputPlan]) -> bool:
        """Whether one that was made for earlier files can be given to these."""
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
    return values if (fill.scale, fill.shift) == (1, 0) else np.asarray(values * fill.scale + fill.shift, values.dtype)


def _places(where: Where, shape: Shape, random: np.random.Generator) -> Array:
    if where == "all" or np.prod(shape) < 2:
        return np.asarray(True)
    if where == "half":
        return np.asarray(random.permutation(int(np.prod(shape))).reshape(shape) % 2 == 0)
    first = np.arange(shape[-1]) < max(shape[-1] // 3, 1)
    return np.asarray(first if where == "start" else first[::-1])


def kept(mask: InputPlan) -> int:
    """What a mask holds at a position that counts. PyTorch's padding masks are true where there is padding."""
    return int("pad" not in mask.label.lower())


def padding_of(plans: Sequence[InputPlan], sample: Sample) -> AttentionMask:
    """Probes pad as no ordinary sample does, so here any one mask of two axes hides positions, whatever its name."""
    masks = [sample.source[plan.name] != kept(plan) for plan in plans if plan.recipe.role is InputRole.MASK]
    return AttentionMask(masks[0]) if len(masks) == 1 and masks[0].ndim == 2 else AttentionMask()


def of_input(description: str, plan: InputPlan, plans: Sequence[InputPlan]) -> str:
    """Names the input, if there are others."""
    return description if len(plans) == 1 else f"{description} in {plan.label}"
