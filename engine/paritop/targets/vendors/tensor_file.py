"""Between a model's tensors and the files that a program reads and writes."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath

import numpy as np
from msgspec import structs

from paritop.config.runners import TensorRule
from paritop.core.layouts import SAME, Layout, show_shape
from paritop.core.quantization import beyond, decode, quantize
from paritop.core.tensors import Array, Dim, QuantizationGrid, Tensors, TensorSpec
from paritop.errors import UnavailableError
from paritop.inputs.tensor_files import UnreadableTensorError, read_tensor

_NO_VALUE = re.compile(rb'\A\xef\xbb\xbf|#.*|[,;\[\]"]')
"""Matches the text that is no value. It serves only a first count of the values, and `read_tensor` decides."""


@dataclass(frozen=True, kw_only=True)
class TensorFile:
    """How one tensor is written to a file, or read from one."""

    spec: TensorSpec
    """As the model has it."""
    stored: TensorSpec
    """With the type and the quantization that it has in the file."""
    file: str
    is_text: bool
    layout: Layout
    dims: tuple[Dim, ...] | None
    """Its sizes in this run, in the model's order, as far as they are known."""

    @classmethod
    def of(cls, spec: TensorSpec, rules: Sequence[TensorRule], side: str, index: int, given: Tensors) -> "TensorFile":
        """Merge the rules for a tensor, with later ones overriding. `given` holds the array if this is an input."""
        rule = TensorRule()
        for each in rules:
            changes = {key: value for key, value in structs.asdict(each).items() if value is not None}
            if each.dtype:  # A type and its quantization go together.
                changes |= {"scale": each.scale, "zero_point": each.zero_point}
            rule = structs.replace(rule, **changes)
        stored = replace(spec, dtype=rule.dtype or spec.dtype)
        if rule.scale:
            limits = np.iinfo(stored.dtype)
            grid = QuantizationGrid(rule.scale, rule.zero_point or 0, limits.min, limits.max)
            stored = replace(stored, grid=grid, quantized=True)
        elif stored.dtype.startswith("float"):
            stored = replace(stored, quantized=False)
        dims = given[spec.name].shape if given else spec.shape if rule.shape is None else rule.shape
        layout = SAME
        if rule.layout and dims is not None and len(rule.layout[0]) == len(dims):
            layout = Layout.of_letters(*rule.layout)
        elif rules[-1].layout and dims is not None:
            raise ValueError(f"{spec.name} is {show_shape(dims)}, which its `layout` does not fit")
        is_text = rule.encoding == "text"
        name = rule.file or f"{side}_{{index}}.{'txt' if is_text else 'bin'}"
        file = str(PurePosixPath(name.replace("{index}", str(index))))
        return cls(spec=spec, stored=stored, file=file, is_text=is_text, layout=layout, dims=dims)

    def clips(self, array: Array) -> bool:
        """Whether some of these values are outside what the file can hold."""
        grid = self.stored.grid
        return bool(self.stored.quantized and grid and beyond(decode(array, self.spec), grid).any())

    def write(self, array: Array) -> bytes:
        values = self.layout.to_converted(_convert(array, self.spec, self.stored)).reshape(-1)
        if not self.is_text:
            return values.tobytes()
        if values.dtype.kind != "f":
            return "".join(f"{value:d}\n" for value in values.tolist()).encode()
        digits, least = (17, np.finfo(np.float64).tiny) if values.itemsize == 8 else (9, np.finfo(np.float32).tiny)
        values = np.where(abs(values) < least, 0, values)  # C++ takes a subnormal number for a failure to parse.
        return "".join(f"{value:.{digits}g}\n" for value in values.tolist()).encode()

    def read(self, data: bytes, shape: tuple[int, ...], scratch: Path) -> Array:
        path = scratch / ("output.txt" if self.is_text else "output.bin")
        path.write_bytes(data)
        try:
            array = read_tensor(path, "", self.stored.dtype, _whole(self.layout.arrange(shape)))
        except UnreadableTensorError as problem:
            raise ValueError(problem.cause) from None
        array, grid = self.layout.to_source(array, shape), self.spec.grid
        # Clipping could make a wrong value equal to a saturated one.
        if self.spec.quantized and grid and beyond(decode(array, self.stored), grid).any():
            raise ValueError(f"it has values outside the quantized range of {self.spec.name}")
        return _convert(array, self.stored, self.spec)


def bind_sizes(outputs: Sequence[TensorFile], inputs: Sequence[TensorFile]) -> list[TensorFile]:
    """Give the outputs the sizes that the inputs imply. At most one size in each file is left to its length."""
    named: dict[Dim, Dim] = {}
    for port in inputs:
        named |= {a: b for a, b in zip(port.spec.shape or (), port.dims or (), strict=False) if isinstance(a, str)}
    batch = next((port.dims[0] for port in inputs if port.dims and is_batched(port.spec)), None)
    bound = [replace(port, dims=port.dims and tuple(named.get(dim, dim) for dim in port.dims)) for port in outputs]

    def unknown(file: str) -> int:
        shapes = [(None, None) if port.dims is None else port.dims for port in bound if port.file == file]
        return sum(not isinstance(dim, int) for shape in shapes for dim in shape)

    crowded = {port.file for port in bound if unknown(port.file) > 1}
    for position, port in enumerate(bound):
        if port.file in crowded and port.dims and not isinstance(port.dims[0], int):
            bound[position] = replace(port, dims=(batch, *port.dims[1:]))
    for port in bound:
        if unknown(port.file) > 1 and (port.dims is None or not all(isinstance(dim, int) for dim in port.dims)):
            raise UnavailableError(
                f"{port.spec.name} is {show_shape(port.dims)}, and its file does not tell the sizes. Give it a `shape` "
                "under `tensors` in the [[runner]], and the inputs theirs"
            )
    return bound


def is_batched(spec: TensorSpec) -> bool:
    """Whether its first axis is dynamic."""
    return bool(spec.shape and not isinstance(spec.shape[0], int))


def read_outputs(files: Mapping[str, bytes], outputs: Sequence[TensorFile], scratch: Path) -> Tensors:
    """Parse the output files. Outputs that share one follow each other. Raises ValueError unless each is used up."""
    tensors = {}
    for file, data in files.items():
        ports = [port for port in outputs if port.file == file]
        try:
            shapes, start = _shapes(data, ports), 0
            for port, shape in zip(ports, shapes, strict=True):
                end = len(data) if port.is_text else start + math.prod(shape) * _width(port)
                tensors[port.spec.name], start = port.read(data[start:end], shape, scratch), end
        except ValueError as problem:
            raise ValueError(f"{file} cannot be {' and '.join(p.spec.name for p in ports)}: {problem}") from None
    return {port.spec.name: tensors[port.spec.name] for port in outputs}


def _shapes(data: bytes, ports: Sequence[TensorFile]) -> list[tuple[int, ...]]:
    def shapes(size: int) -> list[tuple[int, ...]]:
        return [tuple(dim if isinstance(dim, int) else size for dim in port.dims or ()) for port in ports]

    def length(size: int) -> int:
        return sum(math.prod(shape) * _width(port) for port, shape in zip(ports, shapes(size), strict=True))

    is_text, step = ports[0].is_text, length(1) - length(0)
    found = len(_NO_VALUE.sub(b" ", data).split()) if is_text and step else len(data)
    size = max(found - length(0), 0) // step if step else 0
    if length(size) != found and (step or not is_text):
        wanted = " and ".join(f"{show_shape(port.dims)} of {port.stored.dtype}" for port in ports)
        takes = "cannot fill that" if step else f"takes {length(0)}"
        raise ValueError(f"it has {found} {'values' if is_text else 'bytes'}, but {wanted} {takes}")
    return shapes(size)


def _width(port: TensorFile) -> int:
    return 1 if port.is_text else np.dtype(port.stored.dtype).itemsize


def _whole(dims: Sequence[Dim]) -> list[int]:
    return [dim for dim in dims if isinstance(dim, int)]


def _convert(array: Array, before: TensorSpec, after: TensorSpec) -> Array:
    """The same real values in another type. Nothing is rounded to a whole number but by a quantization."""
    with np.errstate(invalid="ignore", over="ignore"):
        if (before.quantized and before.grid) != (after.quantized and after.grid):
            array = decode(array, before)
            array = quantize(array, after.grid) if after.quantized and after.grid else array
        converted = np.asarray(array, after.dtype, order="C")
    if converted.dtype.kind != "f" and (lost := converted != array).any():
        raise ValueError(f"{before.name} holds {array[lost][0]:g}, which is no {after.dtype}")
    return converted
