"""Deciding, once for each pair, how the two models' inputs and outputs correspond."""

import asyncio
import itertools
import statistics
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterator, Sequence
from contextlib import aclosing, suppress
from dataclasses import dataclass, replace

from paritop.core.counterparts import InputMapping, OutputMapping, SampleOutputs
from paritop.core.layouts import Shape, show_shape
from paritop.core.signature import Signature
from paritop.core.tensors import Tensors, spec_of
from paritop.core.wire import ELEMENT_TYPES
from paritop.data.stream import EndOfDataError
from paritop.data.user_inputs import UserInputs
from paritop.errors import LoadRefusedError, ModelError, RefusedError
from paritop.inputs import samples
from paritop.inputs.cache import SampleCache
from paritop.inputs.samples import InputOptions, InputPlan, RunSource, ignored_selector_values, within_declared_limits
from paritop.inputs.sizes import DynamicSizes, first_sizes, second_sizes
from paritop.mapping import inputs as input_mapping
from paritop.mapping import outputs
from paritop.mapping.boxes import BoxOutputs
from paritop.mapping.declarations import DeclaredMapping, by_tensor
from paritop.mapping.padding_masks import find_padding_masks
from paritop.mapping.rules import MappingRules
from paritop.mapping.tensor_mapping import EXAMPLE_SAMPLE, RESIZED_SAMPLE, TensorMapping

_BEYOND_DOUBT_DB = 90.0
_TIE_BREAKING_SAMPLES = 16
_NO_SIZE = "no usual size is within the bounds that the models declare. Give its inputs a `shape` in paritop.toml"


class SourceRefusedError(RefusedError):
    """The source takes none of the inputs that were tried."""


@dataclass(frozen=True, kw_only=True)
class MappingSearch:
    """Finds the mapping between two signatures, running both sides where names and shapes leave a choice."""

    declared: DeclaredMapping
    converted: Signature
    wanted: InputOptions
    chosen_outputs: Sequence[str]
    resize: bool
    knows_source_layout: bool
    """False for a function or a recording, whose tensors may be in any layout."""
    seed: int
    cache: SampleCache
    load_user_inputs: Callable[[Sequence[InputMapping]], Awaitable[UserInputs]]
    example: Tensors
    boxes: BoxOutputs | None = None
    rounds: bool = False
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
        choices = range(max((len(ignored_selector_values(each)) for each in candidates[0]), default=0) or 1)
        for candidate, choice in itertools.product(candidates[: input_mapping.MAX_CANDIDATES], choices):
            search = replace(self, wanted=replace(self.wanted, selector_choice=choice))
            try:
                mapping, runs = await search._try(candidate, trials, rivals=len(candidates) * len(choices) > 1)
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
        if self.rounds and any(spec.sets_sizes for spec in source.inputs):
            output_mappings = tuple(replace(each, may_stretch=True) for each in output_mappings)
        if self.boxes:
            output_mappings = self.boxes.mark(output_mappings, mapping.feeds, runs[0])
        notes = (*self.declared.notes, *self._notes(mapping.feeds, output_mappings))
        if mapping.made_up:
            notes += (f"No values were given for {' and '.join(mapping.made_up)}, so paritop made them up.",)
        if mapping.is_example(EXAMPLE_SAMPLE):
            notes += (f"Sample {EXAMPLE_SAMPLE} is the example that the source was exported with.",)
        return replace(mapping, source=source, output_mappings=output_mappings, notes=notes), runs

    async def _until_untied(
        self, mapping: TensorMapping, source: Signature, runs: list[SampleOutputs], rules: MappingRules
    ) -> list[SampleOutputs]:
        """These runs, with more at the first size for as long as two outputs are equal in all of them."""
        runs, mapping = list(runs), replace(mapping, resized=mapping.feeds)
        with suppress(EndOfDataError, RefusedError):  # The check meets these again on its samples, and reports them.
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
        """A mapping with the first sizes and values that both models accept, and the conversion's outputs on those."""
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
        """A mapping for each size that the source accepts, with a second size if it has one.

        Raises if there is none.
        """
        source, refusals = self.declared.source, dict[tuple[InputPlan, ...], RefusedError]()
        user_inputs = await self.load_user_inputs(candidate)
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
                    yield await self._with_masks(await with_second_size(mapping, sizes, only_zero_and_one))
        if not taken:
            refusal = next(iter(refusals.values()), RefusedError(_NO_SIZE))
            raise SourceRefusedError(refusal.message, refusal.detail)

    async def _with_masks(self, mapping: TensorMapping) -> TensorMapping:
        if self.wanted.untouched or len(mapping.feeds) < 2:  # A recording cannot be run on other inputs.
            return mapping
        sample = await mapping.sample(0)

        async def run(inputs: Tensors) -> Tensors:
            return await self.run_source(mapping.source, replace(sample, source=inputs))

        return mapping.with_masks(await find_padding_masks(mapping.feeds, sample.source, run))

    async def _confirm_second_size(self, mapping: TensorMapping) -> TensorMapping:
        """Drop the second size if the conversion refuses it, and leave that for the probes to judge.

        Converters often mark an axis as dynamic and bake its size in.
        """
        changed = [second for first, second in zip(mapping.feeds, mapping.resized, strict=True) if first != second]
        if not changed:
            return mapping
        sizes = ", ".join(f"{plan.input_mapping.source.name} {show_shape(plan.shape)}" for plan in changed)
        try:
            await self.run_converted(self.converted, await mapping.sample(RESIZED_SAMPLE))
        except RefusedError:
            return replace(mapping, resized=mapping.feeds, refused=mapping.refused or mapping.resized)
        return replace(
            mapping, notes=(*mapping.notes, f"To test dynamic axes, every fourth sample has another shape: {sizes}.")
        )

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
                yield f"The source has no counterpart of {', '.join(extra)}, which went unchecked."
