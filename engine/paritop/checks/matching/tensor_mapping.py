"""Deciding, once for each pair, how the two models' inputs and outputs correspond."""

import asyncio
import statistics
from collections.abc import AsyncGenerator, Callable, Iterator, Sequence
from contextlib import aclosing, suppress
from dataclasses import dataclass, field, replace
from functools import partial

from paritop.checks.cache import SampleCache
from paritop.checks.declarations import DeclaredMapping, by_tensor
from paritop.checks.on_data.stream import EndOfDataError
from paritop.checks.references import RunSource
from paritop.checks.user_inputs import UserInputs
from paritop.core.layouts import Shape, show_shape
from paritop.core.model import Signature
from paritop.core.tensors import Tensors, spec_of
from paritop.core.wire import ELEMENT_TYPES
from paritop.errors import LoadRefusedError, ModelError, RefusedError
from paritop.inputs import samples
from paritop.inputs.recipes import Redraw
from paritop.inputs.samples import InputOptions, InputPlan, Sample, within_declared_limits
from paritop.inputs.sizes import DynamicSizes, first_sizes, second_sizes
from paritop.mapping import inputs as input_mapping
from paritop.mapping import outputs
from paritop.mapping.inputs import InputMapping
from paritop.mapping.outputs import OutputMapping, SampleOutputs
from paritop.mapping.rules import MappingRules, MatchedBy
from paritop.probes.probe import Probe

_BEYOND_DOUBT_DB = 90.0
_TIE_BREAKING_SAMPLES = 16
_NO_SIZE = "no usual size is within the bounds that the models declare. Give its inputs a `shape` in paritop.toml"
RESIZED_SAMPLE = 2
"""This sample of every four has the second size."""
EXAMPLE_SAMPLE = 1
"""This one is the source's own example, if it has one. The first shows whether it takes generated values."""


@dataclass(frozen=True)
class TensorMapping:
    """Which input and output of the conversion is which of the source, with the means to make samples for them."""

    source: Signature
    converted: Signature
    feeds: tuple[InputPlan, ...]
    resized: tuple[InputPlan, ...]
    """The same, with dynamic axes at a second size where the source allows one."""
    user_inputs: UserInputs
    seed: int
    cache: SampleCache
    output_mappings: tuple[OutputMapping, ...] = ()
    notes: tuple[str, ...] = ()
    refused: tuple[InputPlan, ...] = ()
    """The same at a size that the source takes, and that the conversion declares but refuses."""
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
        made = await asyncio.to_thread(samples.sample, chosen, self.seed, index, given)
        return replace(made, is_streamed=self.user_inputs.stream is not None, advice=self._advice(index))

    async def probe_sample(self, probe: Probe) -> Sample:
        make = partial(probe.sample, self.feeds, self.seed, await self.user_inputs.given(probe.draw))
        key = self.feeds, self.seed, probe
        return await (asyncio.to_thread(make) if self.user_inputs.origins else self.cache.sample(key, make))

    @property
    def made_up(self) -> list[str]:
        """The inputs that get random values beside the user's own."""
        return [plan.label for plan in self.feeds if plan.is_free] if self.user_inputs.is_real else []

    def _advice(self, index: int) -> str:
        if self.made_up:
            return f"paritop made up {' and '.join(self.made_up)}, since they were not given. Give them too"
        name = self.user_inputs.name(index)
        return name and f"Check that {name} is an input that it takes"

    @property
    def _matches(self) -> list[InputMapping | OutputMapping]:
        return [*(plan.input_mapping for plan in self.feeds), *self.output_mappings]

    def counterparts(self) -> dict[str, str]:
        """By the names that users know them by. One that has none has an empty one."""
        return {
            each.source.alias or each.source.name: each.converted.alias or each.converted.name if each.converted else ""
            for each in self._matches
        }

    def assumptions(self) -> Iterator[str]:
        """What was bridged, or matched by nothing but its values. A program that uses the conversion must know."""
        for each in self._matches:
            own, other = (spec.alias or spec.name if spec else "" for spec in (each.source, each.converted))
            if each.converted and each.by is MatchedBy.VALUE:
                yield f"{other} is the source's {own}, going by its values"
            if each.converted and each.layout.moves_axes:
                yield f"{own} goes from {each.layout.label}"

    def redrawn(self, change: Redraw) -> "TensorMapping":
        first, second = (
            tuple(replace(plan, recipe=change(plan.recipe)) for plan in each) for each in (self.feeds, self.resized)
        )
        return replace(self, feeds=first, resized=second)


@dataclass(frozen=True, kw_only=True)
class MappingSearch:
    """Finds the mapping between two signatures, running both sides where names and shapes leave a choice."""

    declared: DeclaredMapping
    converted: Signature
    wanted: InputOptions
    chosen_outputs: Sequence[str]
    resize: bool
    knows_source_layout: bool
    """False for a function or a recording, whose tensors may be in any."""
    seed: int
    cache: SampleCache
    load_user_inputs: Callable[[Sequence[InputMapping]], UserInputs]
    example: Tensors
    run_source: RunSource
    run_converted: RunSource

    async def build(self, trials: int = 2) -> tuple[TensorMapping, list[SampleOutputs]]:
        """The mapping, and the runs of its first samples."""
        source = self.declared.source
        for spec in (*source.inputs, *source.outputs, *self.converted.inputs, *self.converted.outputs):
            if spec.dtype not in ELEMENT_TYPES.values():
                raise ModelError(
                    f"{spec.name} is of type {spec.dtype}, which paritop cannot compare. "
                    "Export the model with float, integer or boolean tensors as its inputs and outputs"
                )
        candidates = input_mapping.candidate_mappings(source, self.converted, self.declared.rules)
        best: tuple[float, TensorMapping, list[SampleOutputs]] | None = None
        refusals = []
        for candidate in candidates[: input_mapping.MAX_CANDIDATES]:
            try:
                mapping, runs = await self._try(candidate, trials, rivals=len(candidates) > 1)
            except RefusedError as refusal:
                refusals.append(refusal)
                continue
            score = statistics.fmean(output.score for output in mapping.output_mappings)
            if best is None or score > best[0]:
                best = score, mapping, runs
            if score >= _BEYOND_DOUBT_DB:
                break
        if best is None:
            raise refusals[0]
        score, mapping, runs = best
        if len(candidates) > input_mapping.MAX_CANDIDATES and score < _BEYOND_DOUBT_DB:
            note = (
                f"The inputs could correspond in more ways than the {input_mapping.MAX_CANDIDATES} tried. "
                "Declare their `names`."
            )
            mapping = replace(mapping, notes=(*mapping.notes, note))
        return await self._confirm_second_size(mapping), runs

    async def _try(
        self, candidate: Sequence[InputMapping], trials: int, rivals: bool
    ) -> tuple[TensorMapping, list[SampleOutputs]]:
        mapping, first = await self._accepted(candidate)
        runs = []
        for index in range(min(trials, mapping.user_inputs.count or trials)):
            try:
                sample = await mapping.sample(index)
            except EndOfDataError:
                break
            expected = await self.run_source(mapping.source, sample)
            runs.append((expected, await self.run_converted(self.converted, sample) if index else first))
            source = self._as_run(mapping.source, runs[0][0])
            rules = self.declared.rules
            if self.knows_source_layout:
                inputs_moved = any(each.layout.moves_axes for each in candidate)
                rules = outputs.output_rules(source, self.converted, runs[0], rules, inputs_moved)
            if not (rivals or outputs.values_decide(source, self.converted, runs[0], rules)):
                break
        known = await self._until_untied(mapping, source, runs, rules) if len(runs) > 1 else runs
        output_mappings = await asyncio.to_thread(outputs.map_outputs, source, self.converted, known, rules)
        notes = (*self.declared.notes, *self._notes(mapping.feeds, output_mappings))
        if mapping.made_up:
            notes += (f"No values were given for {' and '.join(mapping.made_up)}, so paritop made them up.",)
        if mapping.is_example(EXAMPLE_SAMPLE):
            notes += (f"Sample {EXAMPLE_SAMPLE} is the example that the source was exported with.",)
        return replace(mapping, source=source, output_mappings=output_mappings, notes=notes), runs

    async def _until_untied(
        self, mapping: TensorMapping, source: Signature, runs: list[SampleOutputs], rules: MappingRules
    ) -> list[SampleOutputs]:
        """These runs and more, all at the first size, for as long as they leave two outputs equal."""
        runs, mapping = list(runs), replace(mapping, resized=mapping.feeds)
        with suppress(EndOfDataError, RefusedError):  # The samples themselves will meet these.
            for index in range(
                len(runs), min(_TIE_BREAKING_SAMPLES, mapping.user_inputs.count or _TIE_BREAKING_SAMPLES)
            ):
                if not await asyncio.to_thread(outputs.are_tied, source, self.converted, runs, rules):
                    break
                if not (sample := await mapping.sample(index)).stress:
                    expected = await self.run_source(mapping.source, sample)
                    runs.append((expected, await self.run_converted(self.converted, sample)))
        return runs

    def _as_run(self, source: Signature, expected: Tensors) -> Signature:
        """Fill in what only a run tells: a function's outputs, and the type of an inner tensor."""
        if source.outputs:
            if lacking := [spec.name for spec in source.outputs if spec.name not in expected]:
                raise ModelError(f"the source has no output {lacking[0]}. Correct paritop.toml")
            return replace(
                source, outputs=tuple(replace(spec, dtype=expected[spec.name].dtype.name) for spec in source.outputs)
            )
        specs = [spec_of(*item) for item in expected.items()]
        chosen = by_tensor(dict.fromkeys(self.chosen_outputs), specs)
        if not specs or len(chosen) < len(self.chosen_outputs):
            raise ModelError(f"the function returns {', '.join(expected) or 'nothing'}. Correct it, or `outputs`")
        return replace(source, outputs=tuple(spec for spec in specs if spec.name in chosen or not chosen))

    async def _accepted(self, candidate: Sequence[InputMapping]) -> tuple[TensorMapping, Tensors]:
        """With the first sizes and values that both models take. Also returns the conversion's first outputs."""
        refused: dict[tuple[InputPlan, ...], RefusedError] = {}
        async with aclosing(self._accepted_by_source(candidate)) as mappings:
            async for mapping in mappings:
                try:
                    outputs = await self.run_converted(self.converted, await mapping.sample(0))
                except LoadRefusedError:
                    raise
                except RefusedError as refusal:
                    refused[mapping.feeds] = refusal
                else:
                    return replace(mapping, refused=next(iter(refused), ())), outputs
        raise next(iter(refused.values()))

    async def _accepted_by_source(self, candidate: Sequence[InputMapping]) -> AsyncGenerator[TensorMapping]:
        """With each of the sizes that the source takes, and the same at a second size. Raises if there are none."""
        source, refusals = self.declared.source, dict[tuple[InputPlan, ...], RefusedError]()
        user_inputs = await asyncio.to_thread(self.load_user_inputs, candidate)
        origins = user_inputs.origins
        given = {name: (array.shape, origins[name]) for name, array in (await user_inputs.given(0)).items()}
        wanted = replace(self.wanted, rules=self.declared.inputs, given=given)

        async def accepts(mapping: TensorMapping, index: int) -> bool:
            if mapping.resized not in refusals:
                try:
                    await self.run_source(source, await mapping.sample(index))
                except LoadRefusedError:
                    raise
                except RefusedError as refusal:
                    refusals[mapping.resized] = refusal
            return mapping.resized not in refusals

        async def with_second_size(mapping: TensorMapping, sizes: DynamicSizes, few_values: bool) -> TensorMapping:
            for other_sizes in second_sizes(sizes) if self.resize and not given else ():
                resized = replace(mapping, resized=samples.feeds(candidate, wanted, other_sizes, few_values))
                is_new = resized.resized != mapping.feeds and within_declared_limits(resized.resized)
                if is_new and await accepts(resized, RESIZED_SAMPLE):
                    return resized
            return mapping

        taken: set[tuple[Shape, ...]] = set()
        for sizes in first_sizes((*source.named_sizes, *self.converted.named_sizes), source.inputs):
            for only_zero_and_one in (False, True):
                first = samples.feeds(candidate, wanted, sizes, only_zero_and_one)
                mapping = TensorMapping(
                    source, self.converted, first, first, user_inputs, self.seed, self.cache, example=self.example
                )
                shapes = tuple(plan.shape for plan in first)
                if shapes not in taken and within_declared_limits(first) and await accepts(mapping, 0):
                    taken.add(shapes)
                    yield await with_second_size(mapping, sizes, only_zero_and_one)
        if not taken:
            raise next(iter(refusals.values()), RefusedError(_NO_SIZE))

    async def _confirm_second_size(self, mapping: TensorMapping) -> TensorMapping:
        """Converters often mark an axis as dynamic and bake its size in. A refusal is left for the probes to judge."""
        changed = [second for first, second in zip(mapping.feeds, mapping.resized, strict=True) if first != second]
        if not changed:
            return mapping
        sizes = ", ".join(f"{plan.input_mapping.source.name} {show_shape(plan.shape)}" for plan in changed)
        try:
            await self.run_converted(self.converted, await mapping.sample(RESIZED_SAMPLE))
        except RefusedError:
            return replace(mapping, resized=mapping.feeds, refused=mapping.refused or mapping.resized)
        return replace(mapping, notes=(*mapping.notes, f"Every fourth sample has a second size: {sizes}."))

    def _notes(self, first: Sequence[InputPlan], output_mappings: Sequence[OutputMapping]) -> Iterator[str]:
        sides = (
            ("inputs", [plan.input_mapping.converted for plan in first], self.converted.inputs),
            ("outputs", [output.converted for output in output_mappings], self.converted.outputs),
        )
        for side, matched, declared in sides:
            order = [spec.name for spec in matched if spec]
            if order != [spec.name for spec in declared if spec.name in order]:
                yield f"The {side} are in another order than the source's, so do not address them by position."
            if extra := [spec.name for spec in declared if spec.name not in order]:
                yield f"Nothing in the source answers to {', '.join(extra)}, which went unchecked."
