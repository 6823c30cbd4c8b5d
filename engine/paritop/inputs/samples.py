"""Fixing the shapes and values of a pair's inputs, and making the samples."""

import math
import zlib
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from paritop.config.schema import InputRule, Preprocessing
from paritop.core import quantization
from paritop.core.counterparts import InputMapping, describe_match
from paritop.core.layouts import SQUEEZED, Shape, fit, show_shape
from paritop.core.model import Precision
from paritop.core.signature import Signature
from paritop.core.tensors import Array, Dim, Tensors, TensorSpec, Threshold
from paritop.decoders.stepper import PartRun
from paritop.errors import MismatchError, ModelError
from paritop.inputs import recipes
from paritop.inputs.recipes import Distribution, InputRecipe, InputRole
from paritop.inputs.sizes import USUAL_SIZES, DynamicSizes, shared_dims, sized
from paritop.results import InputMatch

MAX_INPUT_ELEMENTS = 1 << 28


@dataclass(frozen=True, kw_only=True)
class InputOptions:
    """What is asked of a signature's inputs. Keys are the source's names."""

    stress: Precision | None = None
    """The pair's precision, if very large values may be fed."""
    rules: Mapping[str, InputRule] = field(default_factory=dict)
    given: Mapping[str, tuple[Shape, str]] = field(default_factory=dict)
    """For inputs whose values the user supplies: the shape of the first, and where they come from."""
    untouched: bool = False
    """The source has already seen the given values, so they may not be rounded."""
    selector_choice: int = 0
    """Which of its values a selector gets, if the conversion is made for one alone."""


@dataclass(frozen=True)
class PaddingMask:
    """How the source treats a padding mask."""

    padding: int
    """The value at the positions that it hides."""
    token_axes: tuple[tuple[str, int], ...]
    """The outputs that have an entry for each position, with the axis of those."""
    is_filled_in: bool = False
    """The model predicts what is missing there, so all that it computes there counts."""


@dataclass(frozen=True)
class InputPlan:
    """The shape of one input and how its values are made."""

    input_mapping: InputMapping
    shape: Shape
    recipe: InputRecipe
    rule: InputRule | None = None
    untouched: bool = False
    mask: PaddingMask | None = None

    def as_mask(self, mask: PaddingMask) -> "InputPlan":
        return replace(self, mask=mask, recipe=recipes.mask(1 - mask.padding) if self.is_free else self.recipe)

    @property
    def kept(self) -> int:
        """For a mask, its value at a position that counts."""
        return 1 - self.mask.padding if self.mask else 1

    @property
    def name(self) -> str:
        return self.input_mapping.source.name

    @property
    def label(self) -> str:
        """Its name in a message."""
        return self.input_mapping.source.alias or self.name

    @property
    def is_free(self) -> bool:
        """Whether probes may choose its values and shape, since the user has not."""
        return not self.is_fixed and bool(self.recipe.distributions)

    @property
    def is_fixed(self) -> bool:
        """Whether the user or the conversion has fixed what it holds, so that no other values need to work."""
        return self.rule is not None or self.recipe.role is InputRole.ONE_VALUE

    @property
    def takes_colours(self) -> bool:
        """Whether it has the shape of a colour picture."""
        return len(self.shape) in (3, 4) and 3 in (self.shape[-1], self.shape[-3])

    @property
    def reaches_converted_outputs(self) -> bool:
        return self.input_mapping.converted is not None and self.input_mapping.converted.connected

    @property
    def thresholds(self) -> list[Threshold]:
        """The thresholds of both graphs, each value once.

        A quantized input's are left out, as they are not real values.
        """
        found = [each for spec in self.input_mapping.specs if not spec.quantized for each in spec.thresholds]
        return list({np.float32(each.value): each for each in reversed(found)}.values())[::-1]

    def report(self) -> InputMatch:
        input_mapping = self.input_mapping
        return InputMatch(
            source=input_mapping.source.name,
            converted=input_mapping.converted.name if input_mapping.converted else None,
            shape=self.shape,
            match=describe_match(input_mapping.by, input_mapping.layout, input_mapping.source, input_mapping.converted),
            values=self.recipe.description + (", preprocessed separately" if self.rule and self.rule.converted else ""),
        )


class ValueRange(NamedTuple):
    low: float
    high: float
    beyond: float
    """The share of the values that lie outside `span`."""
    span: tuple[float, float]


@dataclass(frozen=True)
class Sample:
    """One set of inputs: the same real values, in the form that each side takes."""

    index: int
    source: Tensors
    converted: Tensors
    stress: bool
    clipped: tuple[str, ...]
    """Inputs with over 1% of their values outside the conversion's calibrated range."""
    ranges: Mapping[str, ValueRange] = field(default_factory=dict)
    """The range of the user's values, for each input that the conversion has a calibrated range for."""
    unrounded: Tensors = field(default_factory=dict)
    """For those inputs, what the source would get if that range did not round and clip them."""
    unclipped: Tensors = field(default_factory=dict)
    """The real values of the conversion's quantized inputs, where its integers cannot hold them all."""
    is_streamed: bool = False
    """It is one of very many samples, so the source's outputs on it are not worth much memory."""
    name: str = ""
    """The user's file or line that it comes from. Empty for the first, since a model that refuses it may refuse all."""
    advice: str = ""
    """What to do if a model refuses it, where the user's inputs are the likely cause."""
    step: PartRun | None = None
    """If the conversion takes it as a decoder's step, on the cache that its runner holds."""


RunSource = Callable[[Signature, Sample], Awaitable[Tensors]]
"""Runs one side on a sample."""


def feeds(
    candidate: Sequence[InputMapping], wanted: InputOptions, sizes: DynamicSizes, only_zero_and_one: bool
) -> tuple[InputPlan, ...]:
    dims = [_dims(input_mapping, wanted) for input_mapping in candidate]
    known = {
        name: size
        for input_mapping, merged in zip(candidate, dims, strict=True)
        for name, size in zip(input_mapping.source.shape or (), merged, strict=False)
        if isinstance(name, str) and isinstance(size, int)
    }
    shapes = sized(dims, known, sizes)
    id_shapes = [
        shape
        for input_mapping, shape in zip(candidate, shapes, strict=True)
        if any(spec.id_limit for spec in input_mapping.specs)
    ]
    result = []
    for input_mapping, shape in zip(candidate, shapes, strict=True):
        name = input_mapping.source.name
        if math.prod(shape) > MAX_INPUT_ELEMENTS:
            raise ModelError(
                f"the input {name} ({show_shape(shape)}) is past the limit of {MAX_INPUT_ELEMENTS:,} elements. "
                "Export the model with a smaller input"
            )
        rule = wanted.rules.get(name)
        recipe = InputRecipe((), wanted.given[name][1]) if name in wanted.given else _declared_recipe(rule)
        recipe = recipe or recipes.recipe(input_mapping.specs, shape, wanted.stress, id_shapes, only_zero_and_one)
        if recipe.role is InputRole.SELECTOR and (values := ignored_selector_values(input_mapping)):
            recipe = recipes.only_value(values[wanted.selector_choice % len(values)])
        result.append(InputPlan(input_mapping, shape, recipe, rule, wanted.untouched))
    return tuple(result)


def ignored_selector_values(input_mapping: InputMapping) -> list[int]:
    """The values that the conversion may be made for, if it ignores this selector on purpose."""
    is_ignored = input_mapping.converted and input_mapping.converted.is_ignored_on_purpose
    return recipes.selector_values([input_mapping.source]) if is_ignored else []


def within_declared_limits(plans: Iterable[InputPlan]) -> bool:
    """Whether the sizes that were chosen for dynamic axes are within the bounds that either model gives them."""
    return all(_is_declared(plan.input_mapping, plan.shape) for plan in plans if plan.is_free)


def is_claimed(plans: Iterable[InputPlan], sample: Sample) -> bool:
    """Whether both models declare that they take inputs of these shapes."""
    shapes = ((plan.input_mapping, sample.source[plan.name].shape) for plan in plans)
    return all(fit(shape, shared_dims(each) or shape) >= 0 and _is_declared(each, shape) for each, shape in shapes)


def _is_declared(input_mapping: InputMapping, shape: Shape) -> bool:
    return input_mapping.layout is SQUEEZED or all(
        size in range(low, high + 1)
        for spec, own in zip(input_mapping.specs, (shape, input_mapping.layout.arrange(shape)), strict=False)
        for size, (low, high) in zip(own, spec.size_limits, strict=False)
    )


def _declared_recipe(rule: InputRule | None) -> InputRecipe | None:
    if rule is None:
        return None
    if rule.distribution == "normal":
        return InputRecipe(
            (Distribution("gaussian", 0, 0),), "normal" + (f" times {rule.scale}" if rule.scale != 1 else "")
        )
    if rule.distribution and rule.low is not None and rule.high is not None:
        return InputRecipe(
            (Distribution(rule.distribution, rule.low, rule.high),),
            f"{rule.distribution} from {rule.low:g} to {rule.high:g}",
        )
    return recipes.PIXELS if rule.converted or (rule.mean, rule.scale, rule.std) != (0, 1, 1) else None


def _dims(input_mapping: InputMapping, wanted: InputOptions) -> tuple[Dim, ...]:
    name, dims = input_mapping.source.name, shared_dims(input_mapping)
    rule = wanted.rules.get(name)
    asked = wanted.given[name][0] if name in wanted.given else rule.shape if rule else None
    if input_mapping.converted and input_mapping.converted.item_ranks:
        if asked is None and not all(isinstance(dim, int) for dim in dims or [None]):
            raise MismatchError(
                f"{name} has dynamic sizes in the source, and the conversion declares none. "
                f"Add the ones that it was converted with to paritop.toml: inputs.{name}.shape = [...]"
            )
        dims = dims if asked is None else input_mapping.source.shape
    if asked is not None and dims is not None and fit(asked, dims) < 0:
        raise ModelError(
            f"{name} is given as {show_shape(asked)}, but the models take {show_shape(dims)}. Correct its shape"
        )
    return (
        asked if asked is not None else dims if dims is not None else (None,) * len(input_mapping.layout.axes or "..")
    )


def draw(plan: InputPlan, seed: int, index: int) -> Array:
    stream = (seed, index, zlib.crc32(plan.name.encode(errors="replace")))
    is_complex = plan.input_mapping.source.dtype.startswith("complex")
    return recipes.generate(plan.recipe.distribution(index), plan.shape, stream, is_complex)


def sample(plans: Sequence[InputPlan], seed: int, index: int, given: Tensors) -> Sample:
    source, converted, stress, clipped = {}, {}, False, []
    ranges: dict[str, ValueRange] = {}
    unrounded: Tensors = {}
    unclipped: Tensors = {}
    for plan in _sized_like(given, plans):
        input_mapping, name = plan.input_mapping, plan.input_mapping.source.name
        if name in given:
            raw = given[name]
            if raw.ndim != len(plan.shape):
                raise ModelError(
                    f"sample {index} of {name} is {show_shape(raw.shape)}, the first {show_shape(plan.shape)}"
                )
            raw = quantization.decode(raw, input_mapping.source) if raw.dtype == input_mapping.source.dtype else raw
        else:
            raw = draw(plan, seed, index)
            stress |= plan.recipe.distribution(index).stress
        in_source, in_converted = _for_each_side(raw, plan)
        if name in given or plan.rule:
            for spec, real in zip(input_mapping.specs, (in_source, in_converted), strict=False):
                _require_range(real, spec)
        source[name] = quantization.encode(in_source, input_mapping.source)
        if input_mapping.converted:
            arranged = input_mapping.layout.to_converted(in_converted)
            if input_mapping.layout is SQUEEZED:
                arranged = arranged.reshape(sized([input_mapping.converted.shape or ()], {}, USUAL_SIZES[0])[0])
            converted[input_mapping.converted.name] = quantization.encode(arranged, input_mapping.converted)
            if (grid := input_mapping.converted.grid) and in_converted.size:
                beyond = float(quantization.beyond(in_converted, grid).mean())
                if beyond and input_mapping.converted.quantized and not input_mapping.source.quantized:
                    unclipped[input_mapping.converted.name] = np.asarray(arranged, np.float32, order="C")
                if beyond > 0.01:
                    clipped.append(name)
                if name in given:
                    exact = _preprocess(raw, plan.rule, name) if plan.rule else raw
                    unrounded[name] = quantization.encode(exact, input_mapping.source)
                    ranges[plan.label] = ValueRange(
                        float(in_converted.min()), float(in_converted.max()), beyond, grid.span
                    )
    return Sample(index, source, converted, stress, tuple(clipped), ranges, unrounded, unclipped)


def _sized_like(given: Tensors, plans: Sequence[InputPlan]) -> list[InputPlan]:
    """Resize the free inputs' named axes to match the given inputs, whose sizes may differ for each sample."""
    named = {plan.name: plan.input_mapping.source.shape or () for plan in plans}
    sizes = {
        dim: size
        for name, values in given.items()
        for dim, size in zip(named.get(name, ()), values.shape, strict=False)
    }

    def sized_like(plan: InputPlan) -> InputPlan:
        dims = zip(named[plan.name], plan.shape, strict=True)
        return replace(plan, shape=tuple(sizes.get(dim, size) if isinstance(dim, str) else size for dim, size in dims))

    return [
        sized_like(plan) if given and plan.is_free and len(named[plan.name]) == len(plan.shape) else plan
        for plan in plans
    ]


def can_be_sample(example: Tensors, plans: Sequence[InputPlan]) -> bool:
    """Whether a model's own example fits these inputs. One of all zeros, or past a calibrated range, shows nothing."""

    def fits(plan: InputPlan) -> bool:
        values, grids = example.get(plan.name), [spec.grid for spec in plan.input_mapping.specs if spec.grid]
        if values is None or values.shape != plan.shape or not plan.is_free:
            return False
        return not any(quantization.beyond(values, grid).any() for grid in grids)

    varies = any(values.size and (values != values.flat[0]).any() for values in example.values())
    return varies and all(map(fits, plans))


def _require_range(real: Array, spec: TensorSpec) -> None:
    """Raise ModelError if the values do not fit the input's integer type. A cast would silently wrap around."""
    if real.size and np.dtype(spec.dtype).kind in "iu" and not spec.quantized:
        limits, low, high = np.iinfo(spec.dtype), real.min().item(), real.max().item()
        if not limits.min <= low <= high <= limits.max:
            raise ModelError(
                f"{spec.name} is {spec.dtype}, which cannot hold values from {low:g} to {high:g}. Correct its inputs"
            )


def _for_each_side(raw: Array, plan: InputPlan) -> tuple[Array, Array]:
    input_mapping, rule = plan.input_mapping, plan.rule
    if plan.untouched:
        return raw, raw
    if rule and rule.converted:
        exact = _preprocess(raw, rule.converted, input_mapping.source.name)
        converted = quantization.representable(exact, input_mapping.specs[1:])
        if not np.array_equal(converted, exact):  # The source must start from what the conversion's input can hold.
            raw = _preprocess(converted, rule.converted, input_mapping.source.name, undo=True)
        return quantization.representable(
            _preprocess(raw, rule, input_mapping.source.name), input_mapping.specs[:1]
        ), converted
    real = quantization.representable(
        _preprocess(raw, rule, input_mapping.source.name) if rule else raw, input_mapping.specs
    )
    return real, real


def _preprocess(raw: Array, steps: Preprocessing, name: str, undo: bool = False) -> Array:
    numbers = [np.asarray(each, np.float32) for each in (steps.mean, steps.scale, steps.std)]
    if steps.channels == "RGB" and (steps.mean, steps.scale, steps.std) == (0, 1, 1):
        return raw
    counts = {each.size for each in numbers if each.ndim} | ({3} if steps.channels == "BGR" else set())
    axes = [axis for axis in (1, raw.ndim - 1, 0) if 0 <= axis < raw.ndim and {raw.shape[axis]} == counts]
    if counts and not axes:
        listed = " or ".join(map(str, sorted(counts)))
        raise ModelError(
            f"{name} ({show_shape(raw.shape)}) has no axis of {listed} channels. Correct its preprocessing"
        )
    flipped = tuple(axes[:1]) if steps.channels == "BGR" else ()
    if axes:
        numbers = [each.reshape(-1, *[1] * (raw.ndim - 1 - axes[0])) for each in numbers]
    mean, scale, std = numbers
    if undo:
        return np.asarray(np.flip(raw * std / np.where(scale == 0, 1, scale) + mean, flipped), np.float32)
    return np.asarray((np.flip(raw, flipped).astype(np.float32) - mean) * scale / std)
