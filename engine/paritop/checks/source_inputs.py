"""Asking a check's source what inputs it takes. The answers are kept for its other conversions."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import partial

from paritop.checks.references import Reference
from paritop.checks.spec import CheckSpec
from paritop.core import quantization
from paritop.core.model import Model
from paritop.core.runtime_options import RuntimeOptions
from paritop.core.signature import Signature
from paritop.core.tensors import Tensors
from paritop.data.model_card import ModelCard
from paritop.data.opening import UNUSABLE_SETTING, StreamRequest
from paritop.data.preprocessing.known_recipes import known_recipe, recipe_in_files
from paritop.data.preprocessing.picture_recipes import Basis, Fit, FoundPreset, PictureRecipe, Span
from paritop.data.processors.pool import Ask
from paritop.errors import MismatchError, ModelError, RunnerLostError
from paritop.expected_inputs import calibration
from paritop.expected_inputs.first_norm import FirstNorm, InputStatistics
from paritop.inputs.cache import SampleCache
from paritop.inputs.samples import InputPlan, Sample
from paritop.mapping.tensor_mapping import TensorMapping
from paritop.targets.host import HostTarget
from paritop.targets.inspected_model import InspectedModel
from paritop.targets.target import ignore_stage
from paritop.verdict.evidence import Miscalibration


@dataclass(frozen=True)
class SourceInputs:
    check_spec: CheckSpec
    reference: Reference
    cache: SampleCache
    signature: Signature
    ask_processor: Ask | None = None

    async def run(self, inputs: Tensors) -> Tensors:
        """Run the source on real values, and return its outputs dequantized."""
        outputs = await self.reference.run(self.signature, self._sample(inputs))
        specs = {spec.name: spec for spec in self.signature.outputs}
        return {
            name: quantization.decode(each, specs[name]) if name in specs else each for name, each in outputs.items()
        }

    async def remember(self, inputs: Tensors, outputs: Tensors) -> None:
        await self.reference.remember(self.signature, self._sample(inputs), outputs)

    def _sample(self, inputs: Tensors) -> Sample:
        is_script = self.check_spec.layouts is not None
        return Sample(0, inputs if is_script else self._encoded(inputs), {}, False, (), is_streamed=not is_script)

    def card(self) -> ModelCard:
        models = [side for side in (self.check_spec.converted, self.check_spec.source) if isinstance(side, Model)]
        metadata = {key: text for model in models for key, text in model.info.metadata}
        return ModelCard.read(self.check_spec.options.model_files, metadata, self.ask_processor, self.check_spec.source)

    async def preset(self, request: StreamRequest, name: str) -> FoundPreset | None:
        """Search for the preprocessing preset that suits the pictures of this input."""
        from paritop.expected_inputs.presets import PresetSearch  # It brings in all tasks, which only data needs.

        boxes_rule = self.check_spec.options.boxes_rule(self.check_spec.converted.info.precision)
        search = PresetSearch(request, boxes_rule, self.run, self._first_norm)
        asked = request.data, repr((request.options, [(slot.name, slot.dims, slot.rule) for slot in request.slots]))
        key, source = (*asked, self.check_spec.options.model_files), self.check_spec.source
        found = await self.cache.answer(source, key, search.best)
        span = next(slot for slot in request.slots if slot.name == name).specs[-1].calibrated_range
        if found and span and found.basis is Basis.LABELS:
            return await self.cache.answer(source, (key, span), partial(search.with_rival, found, span))
        return found

    async def miscalibration(self, mapping: TensorMapping, source_is_competent: bool) -> Miscalibration | None:
        """The gravest mismatch between an input's calibrated range and what the source takes, if there is one."""
        spans = [(plan, span) for plan in mapping.feeds if (span := calibration.calibrated_span(plan))]
        found = [await self._against_source(mapping, *each, source_is_competent) for each in spans]
        return max(filter(None, found), key=lambda each: (not each.only_if_costly, each.is_fault), default=None)

    async def _against_source(
        self, mapping: TensorMapping, plan: InputPlan, span: Span, is_competent: bool
    ) -> Miscalibration | None:
        stream, source = mapping.user_inputs.stream, plan.input_mapping.source
        if stream and stream.feeder.pictures and plan.name == stream.inputs[0]:
            return calibration.against_pictures(plan, span, stream.feeder.pictures, has_pictures=True)
        preset, is_given = self.check_spec.options.chosen.preprocessing, plan.name in mapping.user_inputs.origins
        found = None
        takes_pictures = plan.takes_colours or (preset and len(plan.shape) > 2)
        try:
            by_files = await asyncio.to_thread(self._recipe_in_files) if takes_pictures and not preset else None
        except MismatchError as unfollowed:
            if not (known_recipe(None, None, source) or is_given):
                return calibration.against_unknown(plan, span, unfollowed.message)
            by_files = None
        if takes_pictures and (recipe := known_recipe(by_files, preset, source)):
            found = calibration.against_pictures(plan, span, recipe, has_pictures=False)
        elif not (found := calibration.against_scaling(plan, span)) and not is_given:
            statistics = await self._statistics(mapping, plan)
            found = statistics and calibration.against_norm(plan, span, statistics)
        # The user's own inputs show what the source takes. Only a sure fault overrules them, unless it scores well.
        return None if is_given and found and (is_competent or not found.is_fault) else found

    def _recipe_in_files(self) -> PictureRecipe | None:
        """The preprocessing that the files beside the model describe.

        A damaged file is ignored, since no pictures are fed.
        """
        try:
            recipe = recipe_in_files(self.card())
        except RunnerLostError:
            raise
        except (ModelError, *UNUSABLE_SETTING):
            return None
        return None if recipe and recipe.fit is Fit.PIECES else recipe

    async def _statistics(self, mapping: TensorMapping, plan: InputPlan) -> InputStatistics | None:
        async def estimate() -> InputStatistics | None:
            async with self._first_norm(plan.name, (await mapping.sample(0)).source) as norm:
                return await norm.input_statistics() if norm else None

        return await self.cache.answer(self.check_spec.source, (self.signature.name, plan.name, plan.shape), estimate)

    @asynccontextmanager
    async def _first_norm(self, name: str, inputs: Tensors) -> AsyncIterator[FirstNorm | None]:
        source, options = self.check_spec.source, self.check_spec.options
        if not isinstance(source, Model) or not isinstance(options.reference, HostTarget):
            yield None
            return
        plain = HostTarget(options.reference.workers, options=RuntimeOptions(optimise=False))
        async with plain.open(source, options.timeout, ignore_stage) as session:
            model, found = InspectedModel(session, self.signature.name, self._encoded(inputs)), None
            try:
                found = await FirstNorm.find(model, name, self.reference.channels_last)
            except RunnerLostError:
                raise
            except ModelError:  # The source cannot be inspected, which the tests of its operators will report.
                pass
            yield found

    def _encoded(self, inputs: Tensors) -> Tensors:
        return {spec.name: quantization.encode(inputs[spec.name], spec) for spec in self.signature.inputs}
