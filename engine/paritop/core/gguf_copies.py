"""Asking llama.cpp's worker for a float copy of a GGUF file, and what it finds as it writes one."""

from pathlib import Path
from typing import Any, NamedTuple, Protocol, runtime_checkable

import msgspec

from paritop.core.mapped_arrays import ArrayInFile


class WriteCopy(msgspec.Struct, frozen=True, tag=True):
    """With neither kind of source, the copy has the file's own values."""

    new_file: str
    parameters: dict[str, ArrayInFile] = {}
    gguf_source: str = ""
    shaken: bool = False
    """Tensors that are not the source's are moved at random, as far as their rounding may have moved them."""
    interleaved: bool | None = None
    """If given: whether the rows of all queries and keys are put in that order, whatever the file has."""


class OddTensor(NamedTuple):
    name: str
    parameter: str
    how: str
    """In words that follow its name."""
    evidence: str


class CopyReport(msgspec.Struct, frozen=True):
    """Tensors are in the order in which they are read."""

    wrong: list[OddTensor] = []
    suspects: list[OddTensor] = []
    """The converter may have made them so on purpose."""
    unknown: list[str] = []
    """Those that are not the source's, and that the copy cannot prove either."""
    tuned: list[str] = []
    """They are as near to the source's as their type allows, and not as ggml's quantizer rounds them by itself."""
    unlike_the_rest: list[str] = []
    """The same, in a file whose other tensors are."""
    interleaved: list[str] = []
    not_interleaved: list[str] = []
    """The queries and keys that are not in the source's order, and those that are not interleaved as usual."""
    settings: dict[str, Any] = {}
    """Its architecture's, such as "rope.freq_base"."""
    rope_factors: dict[str, list[float]] = {}


@runtime_checkable
class CopyingBackend(Protocol):
    def write_copy(self, path: Path, question: WriteCopy) -> CopyReport: ...
