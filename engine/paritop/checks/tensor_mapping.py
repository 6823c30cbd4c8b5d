"""Deciding, once for each pair, how the two models' inputs and outputs correspond."""

import asyncio
import statistics
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from paritop.checks.cache import SampleCache
from paritop.checks.declarations import DeclaredMapping, by_tensor
from paritop.checks.references import RunSource
from paritop.checks.user_inputs import UserInputs
from paritop.core.layouts import show_shape
from paritop.core.model import Signature
from paritop.core.tensors import Tensors, spec_of
from paritop.core.wire import ELEMENT_TYPES
from paritop.errors import ModelError, RefusedError
from paritop.inputs import samples
from paritop.inputs.recipes import InputRecipe
from paritop.inputs.samples import InputOptions, InputPlan, Sample
from paritop.mapping import inputs as routes
from paritop.mapping import outputs
from paritop.mapping.inputs import InputMapping
from paritop.mapping.outputs import OutputMapping, SampleOutputs

_BEYOND_DOUBT_DB = 90.0
RESIZED_SAMPLE = 2
"""This sample of every four has the second size."""


@dataclass(frozen=True)
class TensorMapping:
    source: Signature
    converted: Signature
    feeds: tuple[InputPlan, ...]
    resized: tuple[InputPlan, ...]
    """The same, with dynamic axes at a second size where the source allows one."""
    supply: UserInputs
    seed: int
    cache: SampleCache
    links: tuple[OutputMapping, ...] = ()
    notes: tuple[str, ...] = ()
    caveat: str = ""
    """What a pass does not cover."""

    async def sample(self, index: int) -> Sample:
        chosen = self.resized if index % 4 == RESIZED_SAMPLE else self.feeds

        def make() -> Sample:
            return samples.sample(chosen, self.seed, index, self.supply.given(index))

        return await (
            asyncio.to_thread(make) if self.supply.columns else self.cache.sample((chosen, self.seed, index), make)
        )

    def redrawn(self, change: Callable[[InputRecipe], InputRecipe]) -> "TensorMapping":
        first, second = (
            tuple(replace(feed, recipe=change(feed.recipe)) for feed in each) for each in (self.feeds, self.resized)
        )
        return replace(self, feeds=first, resized=second)


@dataclass(frozen=True, kw_only=True)
class MappingSearch:
    """Finds the bridge between two signatures, running both sides where names and shapes leave a choice."""

    declared: DeclaredMapping
    converted: Signature
    wanted: InputOptions
    chosen_outputs: Sequence[str]
    resize: bool
    seed: int
    cache: SampleCache
    supply_for: Callable[[Sequence[InputMapping]], UserInputs]
    run_source: RunSource
    run_converted: RunSource

    async def build(self, probes: int = 2) -> tuple[TensorMapping, list[SampleOutputs]]:
        """The bridge, and the runs of its first samples."""
        source = self.declared.source
        for spec in (*source.inputs, *source.outputs, *self.converted.inputs, *self.converted.outputs):
            if spec.dtype not in ELEMENT_TYPES.values():
                raise ModelError(
                    f"{spec.name} is of type {spec.dtype}, which paritop cannot compare. "
                    "Export the model with float, integer or boolean tensors as its inputs and outputs"
                )
        ways = routes.candidate_mappings(source, self.converted, self.declared.matching)
        best: tuple[float, TensorMapping, list[SampleOutputs]] | None = None
        refusals = []
        for way in ways[: routes.MAX_CANDIDATES]:
            try:
                bridge, runs = await self._try(way, probes, rivals=len(ways) > 1)
            except RefusedError as refusal:
                refusals.append(refusal)
                continue
            score = statistics.fmean(link.score for link in bridge.links)
            if best is None or score > best[0]:
                best = score, bridge, runs
            if score >= _BEYOND_DOUBT_DB:
                break
        if best is None:
            raise refusals[0]
        score, bridge, runs = best
        if len(ways) > routes.MAX_CANDIDATES and score < _BEYOND_DOUBT_DB:
            note = (
                f"The inputs could correspond in more ways than the {routes.MAX_CANDIDATES} tried. "
                "Declare their `names`."
            )
            bridge = replace(bridge, notes=(*bridge.notes, note))
        return await self._confirm_second_size(bridge), runs

    async def _try(
        self, way: Sequence[InputMapping], probes: int, rivals: bool
    ) -> tuple[TensorMapping, list[SampleOutputs]]:
        bridge = await self._accepted_by_source(way)
        runs = []
        for index in range(min(probes, bridge.supply.count or probes)):
            sample = await bridge.sample(index)
            expected = await self.run_source(bridge.source, sample)
            runs.append((expected, await self.run_converted(self.converted, sample)))
            source = self._as_run(bridge.source, runs[0][0])
            if not (rivals or outputs.values_decide(source, self.converted, runs[0], self.declared.matching)):
                break
        links = await asyncio.to_thread(outputs.map_outputs, source, self.converted, runs, self.declared.matching)
        notes = (*self.declared.notes, *self._notes(bridge.feeds, links))
        return replace(bridge, source=source, links=links, notes=notes), runs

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

    async def _accepted_by_source(self, way: Sequence[InputMapping]) -> TensorMapping:
        """With the first sizes and values that the source accepts, and the same at a second size."""
        source, refusals = self.declared.source, dict[tuple[InputPlan, ...], RefusedError]()
        supply = await asyncio.to_thread(self.supply_for, way)
        first_given = await asyncio.to_thread(supply.given, 0)
        given = {name: (array.shape, supply.columns[name].origin) for name, array in first_given.items()}
        wanted = replace(self.wanted, rules=self.declared.inputs, given=given)

        async def accepts(bridge: TensorMapping, index: int) -> bool:
            if bridge.resized not in refusals:
                try:
                    await self.run_source(source, await bridge.sample(index))
                except RefusedError as refusal:
                    refusals[bridge.resized] = refusal
            return bridge.resized not in refusals

        for sizes in samples.FIRST_SIZES:
            for timid in (False, True):
                first = samples.feeds(way, wanted, sizes, timid)
                if await accepts(
                    bridge := TensorMapping(source, self.converted, first, first, supply, self.seed, self.cache), 0
                ):
                    for other_sizes in samples.second_sizes(sizes) if self.resize and not given else ():
                        resized = replace(bridge, resized=samples.feeds(way, wanted, other_sizes, timid))
                        if resized.resized != first and await accepts(resized, RESIZED_SAMPLE):
                            return resized
                    return bridge
        raise next(iter(refusals.values()))

    async def _confirm_second_size(self, bridge: TensorMapping) -> TensorMapping:
        """Converters often mark an axis as dynamic and bake its size in. A refusal is no wrong answer: it is noted."""
        changed = [second for first, second in zip(bridge.feeds, bridge.resized, strict=True) if first != second]
        if not changed:
            return bridge
        sizes = ", ".join(f"{feed.route.source.name} {show_shape(feed.shape)}" for feed in changed)
        try:
            await self.run_converted(self.converted, await bridge.sample(RESIZED_SAMPLE))
        except RefusedError:
            caveat = f"it declares dynamic axes but cannot run at a second size ({sizes})"
            return replace(bridge, resized=bridge.feeds, caveat=caveat)
        return replace(bridge, notes=(*bridge.notes, f"Every fourth sample has a second size: {sizes}."))

    def _notes(self, first: Sequence[InputPlan], links: Sequence[OutputMapping]) -> Iterator[str]:
        sides = (
            ("inputs", [feed.route.converted for feed in first], self.converted.inputs),
            ("outputs", [link.converted for link in links], self.converted.outputs),
        )
        for side, matched, declared in sides:
            order = [spec.name for spec in matched if spec]
            if order != [spec.name for spec in declared if spec.name in order]:
                yield f"The {side} are in another order than the source's, so do not address them by position."
            if extra := [spec.name for spec in declared if spec.name not in order]:
                yield f"Nothing in the source answers to {', '.join(extra)}, which went unchecked."
