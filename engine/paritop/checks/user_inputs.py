"""The values that the user supplies for a signature's inputs: recordings, a generator, files and images."""

import asyncio
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numpy as np

from paritop.checks.declarations import DeclaredMapping
from paritop.checks.on_data.opening import open_stream
from paritop.checks.on_data.stream import DataStream
from paritop.checks.references import RecordedReference, Reference
from paritop.checks.spec import CheckOptions, CheckSpec
from paritop.config.load import suggest
from paritop.config.schema import InputRule
from paritop.core.model import Signature
from paritop.core.tensors import Array, Dim, Tensors
from paritop.errors import ModelError
from paritop.inputs import images
from paritop.inputs.sizes import shared_dims
from paritop.inputs.tensor_files import read_tensor
from paritop.mapping import names
from paritop.mapping.inputs import InputMapping
from paritop.runners.functions import FunctionRunners
from paritop.settings import MAX_SAMPLES

GENERATED_SAMPLES = 100
"""How many samples are taken from a generator when nobody chose."""


@dataclass(frozen=True)
class InputSeries:
    """The samples of one input."""

    count: int
    read: Callable[[int], Array]
    origin: str
    names: Sequence[str] = ()
    """Of the file that each sample comes from."""


@dataclass(frozen=True)
class UserInputs:
    """The input values that are not drawn at random: the user's data, files, images, a generator or a recording."""

    series: Mapping[str, InputSeries] = field(default_factory=dict)
    series_count: int | None = None
    order: Sequence[int] = ()
    """Which samples come first, when not all are used."""
    stream: DataStream | None = None

    @property
    def count(self) -> int | None:
        """None if there is no end to them."""
        return self.stream.count if self.stream else self.series_count

    @property
    def origins(self) -> dict[str, str]:
        """Where the values of each of these inputs come from."""
        streamed = dict.fromkeys(self.stream.inputs, self.stream.origin) if self.stream else {}
        return streamed | {name: column.origin for name, column in self.series.items()}

    @property
    def is_real(self) -> bool:
        return bool(self.series) or (self.stream is not None and self.stream.is_real)

    async def given(self, index: int) -> Tensors:
        streamed = await self.stream.tensors(index) if self.stream else {}
        if not self.series:
            return streamed
        position = self._position(index)
        return streamed | await asyncio.to_thread(
            lambda: {name: each.read(position) for name, each in self.series.items()}
        )

    def name(self, index: int) -> str:
        """Of the file or the line that a sample comes from. It is empty if there is none."""
        if self.stream:
            return self.stream.item(index).name if self.stream.is_real else ""
        names = max((column.names for column in self.series.values()), key=len, default=())
        return names[self._position(index) % len(names)] if names else ""

    def _position(self, index: int) -> int:
        return self.stream.positions[index] if self.stream else self.order[index] if self.order else index


async def generated(options: CheckOptions, functions: FunctionRunners) -> list[Tensors]:
    if options.generator is None:
        return []
    return await functions.generate(
        options.generator, options.seed, options.samples or GENERATED_SAMPLES, options.timeout
    )


def load_user_inputs(
    candidate: Sequence[InputMapping],
    declared: DeclaredMapping,
    check_spec: CheckSpec,
    reference: Reference,
    yielded: list[Tensors],
) -> UserInputs:
    options = check_spec.options
    if isinstance(reference, RecordedReference):
        count = len(reference.recording.samples)
        series = {
            spec.name: InputSeries(count, partial(_recorded, reference, spec.name), "recorded")
            for spec in declared.source.inputs
        }
        return UserInputs(series, count)
    series = _from_generator(yielded, declared.source, options.rule.generator, candidate) if yielded else {}
    for input_mapping in candidate:
        rule = declared.inputs.get(input_mapping.source.name)
        if rule and (pattern := rule.files or rule.images):
            paths = [path for path, _ in options.files[pattern]]
            if not paths:
                raise ModelError(
                    f"{pattern} holds no {'images' if rule.images else 'files'}. Correct it in paritop.toml"
                )
            dims = rule.shape or shared_dims(input_mapping)
            series[input_mapping.source.name] = (
                _from_images(paths, dims, rule, reference.channels_last)
                if rule.images
                else _from_files(paths, dims, rule, input_mapping)
            )
    counts = {column.count for column in series.values()}
    if stream := open_stream(candidate, declared.source, declared.inputs, set(series), check_spec, reference):
        if counts - {1, len(stream.data.items)}:
            raise ModelError(
                f"{stream.data.name} has {len(stream.data.items)} samples, and paritop.toml gives an input "
                f"{max(counts)}. Give each the same number of samples, or one"
            )
        return UserInputs(series, stream=stream)
    if len(counts - {1}) > 1:
        listed = ", ".join(f"{column.count} of {name}" for name, column in series.items())
        raise ModelError(f"the inputs differ in number: {listed}. Give each the same number of samples, or one")
    if not counts or (counts == {1} and len(series) < len(candidate)):
        return UserInputs(series)
    count = max(counts)
    used = min(options.samples or MAX_SAMPLES, count)
    shuffled = used < count and not options.rule.sequence
    return UserInputs(
        series, used, np.random.default_rng(options.seed).permutation(count)[:used].tolist() if shuffled else ()
    )


def _recorded(reference: RecordedReference, name: str, index: int) -> Array:
    inputs = reference.read(index)[0]
    if name not in inputs:
        raise ModelError(f"sample {index} of {reference.recording.name} lacks the input {name}. Record it again")
    return inputs[name]


def _with_batch(array: Array, dims: Sequence[Dim] | None) -> Array:
    return array[None] if dims is not None and array.ndim == len(dims) - 1 else array


def _from_generator(
    samples: list[Tensors], source: Signature, origin: str, candidate: Sequence[InputMapping]
) -> dict[str, InputSeries]:
    if any(sample.keys() != samples[0].keys() for sample in samples):
        raise ModelError(f"{origin} yields different inputs from one sample to the next. Make them alike")
    dims = {input_mapping.source.name: shared_dims(input_mapping) for input_mapping in candidate}
    series = {}
    for position, key in enumerate(samples[0]):
        by_position = key.startswith("#") and position < len(source.inputs)
        spec = source.inputs[position] if by_position else names.find(key, source.inputs)
        if spec is None:
            advice = suggest(key, [each.name for each in source.inputs])
            raise ModelError(f"{origin} yields {key}, but the source has no such input. {advice}")
        arrays = [_with_batch(sample[key], dims[spec.name]) for sample in samples]
        series[spec.name] = InputSeries(len(arrays), partial(_cycle, arrays), f"from {origin}")
    return series


def _names(paths: Sequence[Path]) -> list[str]:
    above = Path(os.path.commonpath([path.parent for path in paths])).parent
    return [path.relative_to(above).as_posix() for path in paths]


def _cycle(arrays: Sequence[Array], index: int) -> Array:
    return arrays[index % len(arrays)]


def _from_images(paths: list[Path], dims: Sequence[Dim] | None, rule: InputRule, channels_last: bool) -> InputSeries:
    def read(index: int) -> Array:
        return images.read_image(paths[index % len(paths)], dims, rule.resize, channels_last)

    return InputSeries(len(paths), read, f"images from {rule.images}", _names(paths))


def _from_files(
    paths: list[Path], dims: Sequence[Dim] | None, rule: InputRule, input_mapping: InputMapping
) -> InputSeries:
    fixed = [dim for dim in dims or () if isinstance(dim, int)]
    shape = fixed if dims is not None and len(fixed) == len(dims) else None

    def read(index: int) -> Array:
        spec = input_mapping.source
        return _with_batch(
            read_tensor(paths[index % len(paths)], spec.alias or spec.name, rule.dtype or spec.dtype, shape), dims
        )

    if len(paths) == 1 and dims and (stack := read(0)).ndim and len(stack) > 1:
        # One file may hold the whole set, as calibration data does.
        rows = list(stack) if stack.ndim == len(dims) + 1 else []
        if stack.ndim == len(dims) > 1 and (dims[0] == 1 or not isinstance(dims[0], int)):
            rows = list(stack[:, None])
        if rows:
            rows_named = [f"{paths[0].name}[{row}]" for row in range(len(rows))]
            return InputSeries(len(rows), partial(_cycle, rows), f"from {rule.files}", rows_named)
    return InputSeries(len(paths), read, f"from {rule.files}", _names(paths))
