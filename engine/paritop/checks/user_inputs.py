"""Gathering the values that a check's options supply for its inputs."""

import asyncio
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from paritop.checks.references import RecordedReference
from paritop.checks.source_inputs import SourceInputs
from paritop.checks.spec import CheckOptions
from paritop.core.counterparts import InputMapping
from paritop.core.tensors import Array, Tensors
from paritop.data.opening import StreamRequest, input_slots, open_stream
from paritop.data.preprocessing.picture_recipes import Basis
from paritop.data.user_inputs import InputSeries, UserInputs, from_generator, from_rules
from paritop.errors import MismatchError, ModelError
from paritop.mapping.declarations import DeclaredMapping
from paritop.runners.functions import FunctionRunners

GENERATED_SAMPLES = 100
"""How many samples are taken from a generator when nobody chose."""


async def generated(options: CheckOptions, functions: FunctionRunners) -> list[Tensors]:
    if options.generator is None:
        return []
    return await functions.generate(
        options.generator, options.seed, options.samples or GENERATED_SAMPLES, options.timeout
    )


async def load_user_inputs(
    candidate: Sequence[InputMapping], declared: DeclaredMapping, source: SourceInputs, yielded: list[Tensors]
) -> UserInputs:
    options, reference = source.check_spec.options, source.reference
    if isinstance(reference, RecordedReference):
        count = len(reference.recording.samples)
        series = {
            spec.name: InputSeries(count, partial(_recorded, reference, spec.name), "recorded")
            for spec in declared.source.inputs
        }
        return UserInputs(series, count)
    series = from_generator(yielded, declared.source, options.rule.generator, candidate) if yielded else {}
    series |= await asyncio.to_thread(from_rules, candidate, declared.inputs, options.files, reference.channels_last)
    request = StreamRequest(
        source=declared.source,
        slots=input_slots(candidate, declared.inputs),
        given=frozenset(series) | {name for name, rule in declared.inputs.items() if rule.distribution},
        data=options.data,
        options=options.chosen,
        read_card=source.card,
        samples=options.samples,
        seed=options.seed,
        in_sequence=options.rule.sequence,
        channels_last=reference.channels_last,
        run_source=source.run,
        remember=source.remember,
        layouts=source.check_spec.layouts,
    )
    try:
        stream = await asyncio.to_thread(open_stream, request)
    except MismatchError as misfit:  # Generated inputs may still show a fault.
        stream = await asyncio.to_thread(open_stream, replace(request, data=None))
        return replace(UserInputs.of(series, stream, request), data_misfit=misfit.message)
    is_guess = stream and stream.feeder.pictures and stream.feeder.pictures.basis is Basis.GUESS
    if (
        stream
        and is_guess
        and len(stream.inputs) == len(candidate)
        and (preset := await source.preset(request, stream.inputs[0]))
    ):
        stream = await asyncio.to_thread(open_stream, replace(request, preset=preset))
    return UserInputs.of(series, stream, request)


def _recorded(reference: RecordedReference, name: str, index: int) -> Array:
    inputs = reference.read(index)[0]
    if name not in inputs:
        raise ModelError(f"sample {index} of {reference.recording.name} lacks the input {name}. Record it again")
    return inputs[name]
