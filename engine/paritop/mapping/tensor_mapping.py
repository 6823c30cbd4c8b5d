"""How the two models' inputs and outputs correspond, with the means to make samples for them."""

import asyncio
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial

from paritop.core.counterparts import InputMapping, MatchedBy, OutputMapping
from paritop.core.layouts import show_shape
from paritop.core.quantization import coding
from paritop.core.signature import Signature
from paritop.core.tensors import Tensors, TensorSpec
from paritop.data.user_inputs import UserInputs
from paritop.inputs import samples
from paritop.inputs.cache import SampleCache
from paritop.inputs.probe import Probe, ProbeKind
from paritop.inputs.recipes import InputRole, Redraw
from paritop.inputs.samples import InputPlan, PaddingMask, Sample

RESIZED_SAMPLE = 2
"""This sample of every four has the second size."""
EXAMPLE_SAMPLE = 1
"""The index of the source's own example, if it has one. Sample 0 shows whether it takes generated values."""


@dataclass(frozen=True)
class TensorMapping:
    """Which input and output of the conversion is which of the source, with the means to make samples for them."""

    source: Signature
    converted: Signature
    feeds: tuple[InputPlan, ...]
    resized: tuple[InputPlan, ...]
    """`feeds` with the dynamic axes at a second size, where the source allows one."""
    user_inputs: UserInputs
    seed: int
    cache: SampleCache
    output_mappings: tuple[OutputMapping, ...] = ()
    notes: tuple[str, ...] = ()
    refused: tuple[InputPlan, ...] = ()
    """`feeds` at a size that the source accepts, and that the conversion declares but refuses."""
    example: Tensors = field(default_factory=dict, compare=False)

    def is_example(self, index: int) -> bool:
        return index == EXAMPLE_SAMPLE and samples.can_be_sample(self.example, self.feeds)

    async def sample(self, index: int) -> Sample:
        chosen = self.resized if index % 4 == RESIZED_SAMPLE else self.feeds

        if self.is_example(index):
            return await asyncio.to_thread(samples.sample, chosen, self.seed, index, self.example)

        if not self.user_inputs.origins:
            return await self.cache.sample(
                (chosen, self.seed, index), partial(samples.sample, chosen, self.seed, index, {})
            )
        given = await self.user_inputs.given(index)
        if self.user_inputs.are_texts:  # A tokenizer's mask is 1 for each token.
            inverted = (plan.name for plan in self.feeds if not plan.kept and plan.name in given)
            given = given | {name: 1 - given[name] for name in inverted}
        made = await asyncio.to_thread(samples.sample, chosen, self.seed, index, given)
        name = self.user_inputs.name(index) if index else ""
        return replace(made, is_streamed=self.user_inputs.is_streamed, name=name, advice=self._advice(index))

    async def probe_sample(self, probe: Probe) -> Sample:
        if probe.kind is ProbeKind.SAMPLE:
            return await self.sample(probe.draw)
        if probe.step and (decoder := self.user_inputs.decoder):
            given = await decoder.probe_inputs(probe.step, self.seed)
        else:
            given = await self.user_inputs.given(probe.draw)
        make = partial(probe.sample, self.feeds, self.seed, given)
        key = self.feeds, self.seed, probe
        return await (asyncio.to_thread(make) if self.user_inputs.origins else self.cache.sample(key, make))

    def takes(self, probe: Probe) -> bool:
        """Whether a probe that was made for earlier versions of the files can be run on these by itself."""
        is_alone = probe.kind not in (ProbeKind.STEPS, ProbeKind.SAMPLE)
        return is_alone and (probe.step is None or self.user_inputs.decoder is not None) and probe.fits(self.feeds)

    @property
    def made_up(self) -> list[str]:
        """The inputs that get random values beside the user's own."""
        return [plan.label for plan in self.feeds if plan.is_free] if self.user_inputs.is_real else []

    def _advice(self, index: int) -> str:
        if self.made_up:
            return f"paritop made up {' and '.join(self.made_up)}, since they were not given. Give them too"
        name = self.user_inputs.name(index)
        if name and self.user_inputs.stream:
            return self.user_inputs.stream.feeder.step_after_refusal(name if index else "")
        return name and f"Check that {name} is an input that it takes"

    @property
    def _matches(self) -> list[InputMapping | OutputMapping]:
        return [*(plan.input_mapping for plan in self.feeds), *self.output_mappings]

    def counterparts(self) -> dict[str, str]:
        """The conversion's name for each input and output of the source, as users know them. It is "" if unmatched."""
        return {
            each.source.alias or each.source.name: each.converted.alias or each.converted.name if each.converted else ""
            for each in self._matches
        }

    def assumptions(self) -> Iterator[str]:
        """Sentences on what was rearranged, rescaled or matched only by value.

        A program that uses the file must know.
        """
        for each in self._matches:
            own, other = (spec.alias or spec.name if spec else "" for spec in (each.source, each.converted))
            if each.converted and each.by is MatchedBy.VALUE:
                yield f"{other} is the source's {own}, going by its values"
            if each.converted and each.layout.moves_axes:
                yield f"{own} goes from {each.layout.label}"
            if each.converted and (change := _other_quantization(each.source, each.converted)):
                yield f"{own} has {change}"
        for output, scale in ((each.source.name, each.box_scale) for each in self.output_mappings if each.box_scale):
            divided = f"divided by the input's size ({show_shape(scale.size)})"
            if scale.source_has_shares:
                yield f"the {scale.what} in {output} are in pixels, and the source's are {divided}"
            else:
                yield f"the {scale.what} in {output} are {divided}, as Ultralytics exports them: multiply them back"
        for plan in (each for each in self.feeds if each.recipe.role is InputRole.ONE_VALUE):
            yield f"{plan.label} is always {plan.recipe.span[0]:g}: the conversion multiplies it by zero"

    def redrawn(self, change: Redraw) -> "TensorMapping":
        return self._with_plans(lambda plan: replace(plan, recipe=change(plan.recipe)))

    def with_masks(self, masks: Mapping[str, PaddingMask]) -> "TensorMapping":
        return self._with_plans(lambda plan: plan.as_mask(masks[plan.name]) if plan.name in masks else plan)

    def _with_plans(self, change: Callable[[InputPlan], InputPlan]) -> "TensorMapping":
        return replace(self, feeds=tuple(map(change, self.feeds)), resized=tuple(map(change, self.resized)))


def _other_quantization(source: TensorSpec, converted: TensorSpec) -> str:
    """Words for both sides' parameters, if integers of the same type stand for other real values. Otherwise ""."""
    own, other = coding(source), coding(converted)
    if not (own and other) or source.dtype != converted.dtype:
        return ""
    said = [f"scale {grid.scale:.4g} and zero point {grid.zero_point}" for grid in (other, own)]
    is_alike = all(abs(first - second) < own.scale / 2 for first, second in zip(own.span, other.span, strict=True))
    return "" if is_alike else f"{said[0]}, where the source's has {said[1]}"
