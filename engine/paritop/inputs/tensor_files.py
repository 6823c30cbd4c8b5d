"""Reading tensors from files, and writing ONNX's .pb tensors."""

import math
import re
import zipfile
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path

import numpy as np

from paritop.core.layouts import show_shape
from paritop.core.paths import require_regular
from paritop.core.tensors import Array, Tensors
from paritop.core.wire import ELEMENT_TYPES
from paritop.errors import ModelError

MAX_TEXT_BYTES = 1 << 28
_NOT_NUMBERS = "it holds something other than an array of numbers"
_TEXT_SUFFIXES = (".txt", ".csv", ".tsv")
_COMMENT = re.compile(r"(^|\s)#(\s.*|$)")
"""Matches a comment. Not every # starts one: spreadsheets write #N/A, and old C libraries 1.#INF."""
_DECLARED_SEPARATOR = re.compile(r'"?sep=(.)')
_HEADING = re.compile(r"(?!(nan|inf|infinity|true|false|na|n/a|null|none)$)[^\W\d].*", re.IGNORECASE)
_DECIMAL_COMMA = re.compile(r"(?<![\d.,])(\d+),(\d+)(?![\d.,])")
_TOKEN = re.compile(r"""[^\s,;\[\]"]+""")


class UnreadableTensorError(ModelError):
    """A file does not hold the tensor that it should."""

    cause = ""
    """What is wrong with the file, without its name or any advice."""


def read_tensor(path: Path, name: str, dtype: str | None = None, shape: Sequence[int] | None = None) -> Array:
    """The tensor in a file. Raw and text files need `dtype` and `shape`; `name` picks from an .npz."""
    suffix = path.suffix.lower()
    try:
        require_regular(path)
        if suffix == ".npz":
            arrays = read_archive(path)
            if name not in arrays and len(arrays) != 1:
                raise ValueError(f"it has no array named {name}, only {', '.join(arrays)}")
            return arrays.get(name, next(iter(arrays.values())))
        if suffix == ".npy":
            _npy_layout(path)
            return _numeric(np.load(path))
        if suffix == ".pb":
            return read_proto(path)[1]
        if dtype is None or shape is None:
            raise ValueError("a raw or text file needs `dtype` and `shape` in paritop.toml")
        array = _read_text(path, dtype, shape) if suffix in _TEXT_SUFFIXES else _read_raw(path, dtype, shape)
        return array.reshape(shape)
    except (OSError, ValueError, EOFError) as problem:
        raise _unreadable(path, problem) from None


@dataclass(frozen=True)
class StoredRows:
    """The rows of an .npy file, each read when it is used. A mapped file that is saved again would kill the process."""

    path: Path
    shape: tuple[int, ...]
    dtype: np.dtype
    offset: int

    def __getitem__(self, row: int) -> Array:
        count = math.prod(self.shape[1:])
        try:
            values = np.fromfile(self.path, self.dtype, count, offset=self.offset + row * count * self.dtype.itemsize)
            if values.size < count:
                raise ValueError("it has been cut short")
        except (OSError, ValueError) as problem:
            raise _unreadable(self.path, problem) from None
        return _numeric(values.reshape(self.shape[1:]))


def open_rows(path: Path) -> Array | StoredRows:
    """Open an .npy file. Unless it is stored by columns, rows are read only when they are used."""
    try:
        require_regular(path)
        layout = _npy_layout(path)
    except (OSError, ValueError, EOFError) as problem:
        raise _unreadable(path, problem) from None
    if not layout.flags.c_contiguous:
        return read_tensor(path, "")
    return StoredRows(path, layout.shape, layout.dtype, layout.offset)


def _npy_layout(path: Path) -> np.memmap:
    """Map an .npy file for its shape, type and offset, which checks the header against the file's size.

    The caller must not read values through the map.
    """
    layout = np.load(path, mmap_mode="r")
    if not isinstance(layout, np.memmap) or layout.dtype.name not in ELEMENT_TYPES.values():
        raise ValueError(_NOT_NUMBERS)
    return layout


def read_archive(path: Path) -> Tensors:
    try:
        require_regular(path)
        if not zipfile.is_zipfile(path):
            raise ValueError("it is cut short, or is not an .npz file")
        with np.load(path) as archive:
            return {name: _numeric(archive[name]) for name in archive.files}
    except (OSError, ValueError, EOFError, zipfile.BadZipFile, zlib.error) as problem:
        raise _unreadable(path, problem) from None


def read_proto(path: Path) -> tuple[str, Array, str]:
    """The name, values and description of an ONNX TensorProto."""
    from google.protobuf.message import DecodeError

    from paritop.core.onnx_schema import schema, to_array

    try:
        require_regular(path)
        tensor = schema.TensorProto.FromString(path.read_bytes())
        if tensor.data_type not in ELEMENT_TYPES:
            raise ValueError("it holds no tensor of floats, integers or booleans")
        return tensor.name, to_array(tensor), tensor.doc_string
    except DecodeError:
        raise _unreadable(path, ValueError("it is cut short, or holds no tensor")) from None
    except (OSError, ValueError, OverflowError) as problem:
        raise _unreadable(path, problem) from None


def write_proto(path: Path, name: str, array: Array, description: str) -> None:
    from paritop.core.onnx_schema import schema

    code = next(code for code, dtype in ELEMENT_TYPES.items() if dtype == array.dtype.name)
    tensor = schema.TensorProto(
        name=name, dims=array.shape, data_type=code, raw_data=array.tobytes(), doc_string=description
    )
    path.write_bytes(tensor.SerializeToString())


def _numeric(array: Array) -> Array:
    if not isinstance(array, np.ndarray) or array.dtype.name not in ELEMENT_TYPES.values():
        raise ValueError(_NOT_NUMBERS)
    return np.asarray(array, array.dtype.name)  # In this machine's byte order.


def _read_raw(path: Path, dtype: str, shape: Sequence[int]) -> Array:
    size, wanted = path.stat().st_size, math.prod(shape) * np.dtype(dtype).itemsize
    if size != wanted:
        raise ValueError(f"it has {size} bytes, but {show_shape(shape)} of {dtype} takes {wanted}")
    return np.fromfile(path, dtype)


def _read_text(path: Path, dtype: str, shape: Sequence[int]) -> Array:
    if path.stat().st_size > MAX_TEXT_BYTES:
        raise ValueError("it is past the limit of 256 MB for text")
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise ValueError("it is not UTF-8 text") from None
    numbers = []
    for line, content, tokens in _rows(text, math.prod(shape)):
        try:
            numbers += [_number(token, np.dtype(dtype)) for token in tokens]
        except (ValueError, ArithmeticError):
            raise ValueError(f"line {line} holds something that is not {dtype}: {content.strip()[:40]!r}") from None
    if len(numbers) != math.prod(shape):
        commas = len(numbers) > math.prod(shape) and re.search(r"\d,\d", text)
        hint = ". Commas separate values, so write decimals with a point" if commas else ""
        raise ValueError(f"it has {len(numbers)} values, but {show_shape(shape)} takes {math.prod(shape)}{hint}")
    return np.array(numbers, dtype)


def _rows(text: str, wanted: int) -> list[tuple[int, str, list[str]]]:
    """Each line that holds values, with its number and its tokens. A `sep=` line and a header come before those."""
    lines = [(number, line, _COMMENT.sub("", line)) for number, line in enumerate(text.split("\n"), 1)]
    declared = _DECLARED_SEPARATOR.match(text)
    lines = lines[bool(declared) :]
    while lines and all(map(_HEADING.fullmatch, _TOKEN.findall(lines[0][2]))):
        del lines[0]
    rows = [(number, line, _TOKEN.findall(values)) for number, line, values in lines]
    has_semicolons = (declared and declared[1] != ",") or any(";" in values for _, _, values in lines)
    if not has_semicolons or sum(len(tokens) for _, _, tokens in rows) == wanted:  # MATLAB ends its rows with one.
        return rows
    return [(number, line, _TOKEN.findall(_DECIMAL_COMMA.sub(r"\1.\2", values))) for number, line, values in lines]


def _number(token: str, dtype: np.dtype) -> float:
    if dtype.kind == "f":
        return float(token)
    if token.lower() in ("true", "false"):
        return token.lower() == "true"
    exact = Decimal(token)  # np.savetxt writes 1 as 1.000e+00, and a float cannot hold every int64.
    low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    if not low <= exact <= high or exact != int(exact):
        raise ValueError(token)
    return int(exact)


def _unreadable(path: Path, problem: Exception) -> ModelError:
    cause = problem.strerror if isinstance(problem, OSError) else str(problem).rstrip(".")
    message = f"{path.parent.name}/{path.name} cannot be read: {cause}. Save it again, or correct paritop.toml"
    error = UnreadableTensorError(message)
    error.cause = str(cause)
    return error
