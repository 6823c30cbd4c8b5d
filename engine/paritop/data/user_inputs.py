"""The values that the user supplies for a signature's inputs: recordings, a generator, files and images."""

import asyncio
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numpy as np

from paritop.config.load import suggest
from paritop.config.schema import InputRule
from paritop.core.counterparts import InputMapping
from paritop.core.paths import StampedFiles
from paritop.core.signature import Signature
from paritop.core.tensor_names import find_tensor
from paritop.core.tensors import Array, Dim, Tensors
from paritop.data.data_set import DataKind
from paritop.data.decoding import DecoderStream
from paritop.data.opening import StreamRequest
from paritop.data.stream import DataStream
from paritop.errors import ModelError
from paritop.inputs import images
from paritop.inputs.sizes import shared_dims
from paritop.inputs.tensor_files import read_tensor
from paritop.settings import MAX_SAMPLES


@dataclass(frozen=True)
class InputSeries:
    """The samples of one input."""

    count: int
    read: Callable[[int], Array]
    origin: str
    names: Sequence[str] = ()
    """The name of the file that each sample comes from."""


@dataclass(frozen=True)
class UserInputs:
    """The input values that are not drawn at random: the user's data, files, images, a generator or a recording."""

    series: Mapping[str, InputSeries] = field(default_factory=dict)
    series_count: int | None = None
    order: Sequence[int] = ()
    """Which samples come first, when not all are used."""
    stream: DataStream | None = None
    decoder: DecoderStream | None = None
    """The same stream, if the models are decoders."""
    data_misfit: str = ""
    """Why the user's data cannot be fed, and what to do about that."""

    @classmethod
    def of(cls, series: Mapping[str, InputSeries], stream: DataStream | None, request: StreamRequest) -> "UserInputs":
        counts = {column.count for column in series.values()}
        if stream:
            if counts - {1, len(stream.data.items)}:
                raise ModelError(
                    f"{stream.data.name} has {len(stream.data.items)} samples, and paritop.toml gives an input "
                    f"{max(counts)}. Give each the same number of samples, or one"
                )
            return cls(series, stream=stream, decoder=stream if isinstance(stream, DecoderStream) else None)
        if len(counts - {1}) > 1:
            listed = ", ".join(f"{column.count} of {name}" for name, column in series.items())
            raise ModelError(f"the inputs differ in number: {listed}. Give each the same number of samples, or one")
        if not counts or (counts == {1} and len(series) < len(request.slots)):
            return cls(series)
        count = max(counts)
        used = min(request.samples or MAX_SAMPLES, count)
        if used == count or request.in_sequence:
            return cls(series, used)
        return cls(series, used, np.random.default_rng(request.seed).permutation(count)[:used].tolist())

    @property
    def is_streamed(self) -> bool:
        """Whether the source's outputs are too many to be worth much memory.

        Those of whole scripts are few and slow.
        """
        return self.stream is not None and not (self.decoder and self.decoder.runs_whole_scripts)

    @property
    def are_texts(self) -> bool:
        return self.stream is not None and self.stream.data.kind is DataKind.TEXTS

    @property
    def count(self) -> int | None:
        """The number of samples, or None if there is no limit."""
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
        """The name of the file or the line that a sample comes from. It is empty if there is none."""
        if self.stream:
            return self.stream.item(index).name if self.stream.is_real else ""
        names = max((column.names for column in self.series.values()), key=len, default=())
        return names[self._position(index) % len(names)] if names else ""

    def _position(self, index: int) -> int:
        return self.stream.positions[index] if self.stream else self.order[index] if self.order else index


def from_rules(
    candidate: Sequence[InputMapping],
    rules: Mapping[str, InputRule],
    files: Mapping[str, StampedFiles],
    channels_last: bool,
) -> dict[str, InputSeries]:
    """The samples of the inputs that paritop.toml gives `files` or `images`. It blocks."""
    series = {}
    for input_mapping in candidate:
        rule = rules.get(input_mapping.source.name)
        if rule and (pattern := rule.files or rule.images):
            if not (paths := [path for path, _ in files[pattern]]):
                raise ModelError(
                    f"{pattern} holds no {'images' if rule.images else 'files'}. Correct it in paritop.toml"
                )
            dims = rule.shape or shared_dims(input_mapping)
            series[input_mapping.source.name] = (
                _from_images(paths, dims, rule, channels_last)
                if rule.images
                else _from_files(paths, dims, rule, input_mapping)
            )
    return series


def _with_batch(array: Array, dims: Sequence[Dim] | None) -> Array:
    return array[None] if dims is not None and array.ndim == len(dims) - 1 else array


def from_generator(
    samples: list[Tensors], source: Signature, origin: str, candidate: Sequence[InputMapping]
) -> dict[str, InputSeries]:
    if any(sample.keys() != samples[0].keys() for sample in samples):
        raise ModelError(f"{origin} yields different inputs from one sample to the next. Make them alike")
    dims = {input_mapping.source.name: shared_dims(input_mapping) for input_mapping in candidate}
    series = {}
    for position, key in enumerate(samples[0]):
        by_position = key.startswith("#") and position < len(source.inputs)
        spec = source.inputs[position] if by_position else find_tensor(key, source.inputs)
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
