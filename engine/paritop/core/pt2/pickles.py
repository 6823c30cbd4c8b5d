"""What `torch.save` wrote, read without importing or calling anything that it names."""

from __future__ import annotations

import io
import pickle
import re
import zipfile
from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

_STORAGES = {
    f"torch.{kind}Storage": dtype
    for kind, dtype in {
        "Bool": "bool",
        "Byte": "uint8",
        "Char": "int8",
        "Short": "int16",
        "Int": "int32",
        "Long": "int64",
        "Half": "float16",
        "BFloat16": "bfloat16",
        "Float": "float32",
        "Double": "float64",
        "ComplexFloat": "complex64",
        "ComplexDouble": "complex128",
    }.items()
}
_DTYPE = re.compile(r"torch\.((?:u?int|float|complex)\d\w*)")


class NotDataError(Exception):
    """A pickle is not plain data: only running it would give its value."""


class StoredTensor(NamedTuple):
    archive: zipfile.ZipFile
    entry: zipfile.ZipInfo
    dtype: str | int
    """torch's name for it, or its number in the archive's schema."""
    sizes: Sequence[int]
    strides: Sequence[int]
    offset: int
    is_parameter: bool = False
    requires_grad: bool = False


class Call(dict):  # type: ignore[type-arg]
    """Takes the place of whatever a pickle would call or construct, and only records what it was given."""

    name = ""
    arguments: tuple[Any, ...] = ()
    state: Any = None
    __hash__ = object.__hash__  # type: ignore[assignment]

    def __new__(cls, *arguments: Any, **_: Any) -> Call:
        call = super().__new__(cls)
        call.arguments = arguments
        return call

    def __init__(self, *arguments: Any, **_: Any) -> None:
        pass

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def extend(self, items: Any) -> None:
        self.arguments += tuple(items)


class _Recorder(pickle._Unpickler):
    """An unpickler that records calls and makes none.

    It builds on the Python unpickler, since the C one allocates as much memory as an index in the file tells it to.
    """

    def __init__(self, program: bytes, names: set[str]) -> None:
        super().__init__(io.BytesIO(program))
        self._names = names

    def find_class(self, module: str, name: str) -> Any:
        self._names.add(f"{module}.{name}")
        return type("Call", (Call,), {"name": f"{module}.{name}"})

    def persistent_load(self, pid: Any) -> Any:
        return pid


class Pickle:
    def __init__(self, content: bytes, loader: str = "torch") -> None:
        """`loader` is "torch" for `torch.load`, "script" for a TorchScript object and "python" for `pickle.loads`."""
        self.loader, self.program = loader, content
        """`program` is the pickle's instructions, without the elements of its tensors."""
        self._storages: dict[str, zipfile.ZipInfo] = {}
        self._archive: zipfile.ZipFile | None = None
        if loader == "torch" and content.startswith(b"PK\x03\x04"):
            self._archive = zipfile.ZipFile(io.BytesIO(content))
            entries = {entry.filename.partition("/")[2]: entry for entry in self._archive.infolist()}
            self.loader, self.program = "torch archive", self._archive.read(entries["data.pkl"])
            self._storages = {name: entry for name, entry in entries.items() if re.fullmatch(r"data/\d+", name)}

    @cached_property
    def _recorded(self) -> tuple[Any, set[str]]:
        names: set[str] = set()
        try:
            return _Recorder(self.program, names).load(), names
        except Exception:  # Bad instructions raise any kind.
            return None, names | {"more that cannot be listed"}

    @property
    def value(self) -> Any:
        """The unpickled value, made of built-in types and `Call`s. None if it cannot be read that way."""
        return self._recorded[0] if self._archive else None

    @property
    def names(self) -> set[str]:
        """The functions and classes that running it would import."""
        return self._recorded[1]

    def tensor(self, value: Any) -> StoredTensor:
        """The plain, dense tensor that a part of `value` stands for."""
        try:
            return self._tensor(value.name, value.arguments)
        except (AttributeError, LookupError, TypeError, ValueError, RecursionError):
            raise NotDataError from None

    def _tensor(self, function: str, arguments: tuple[Any, ...]) -> StoredTensor:
        if function in ("torch._utils._rebuild_parameter", "torch._utils._rebuild_parameter_with_state"):
            return self.tensor(arguments[0])._replace(is_parameter=True, requires_grad=bool(arguments[1]))
        if function == "torch._tensor._rebuild_from_type_v2" and arguments[1].name == "torch.Tensor":
            return self._tensor(arguments[0].name, arguments[2])  # It has attributes, as `mark_dynamic` sets.
        (_, storage, key, *_), offset, sizes, strides, requires_grad, _, *rest = arguments
        if function == "torch._utils._rebuild_tensor_v2":
            dtype = _STORAGES[storage.name]
        elif function == "torch._utils._rebuild_tensor_v3" and (named := _DTYPE.fullmatch(rest.pop(0).name)):
            dtype = named[1]
        else:
            raise NotDataError
        if any(rest) or not self._archive:  # It is to be conjugated or negated.
            raise NotDataError
        entry = self._storages[f"data/{key}"]
        return StoredTensor(self._archive, entry, dtype, sizes, strides, offset, requires_grad=bool(requires_grad))

    def runnable(self) -> bytes:
        """The bytes to hand to the real loader.

        An archive is packed anew, so that another zip reader cannot find different instructions in it.
        """
        if not self._archive:
            return self.program
        packed = io.BytesIO()
        with zipfile.ZipFile(packed, "w") as archive:
            archive.writestr("archive/data.pkl", self.program)
            archive.writestr("archive/version", "3\n")
            for name, entry in self._storages.items():
                archive.writestr(f"archive/{name}", self._archive.read(entry))
        return packed.getvalue()
