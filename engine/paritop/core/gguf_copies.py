"""Asking llama.cpp's worker for a float copy of a GGUF file, and what it finds as it writes one."""

from pathlib import Path
from typing import Any, NamedTuple, Protocol, runtime_checkable

import msgspec

from paritop.core.mapped_arrays import ArrayInFile


class WriteCopy(msgspec.Struct, frozen=True, tag=True):
    """A request to write a float copy. With neither kind of source, the copy has the file's own values."""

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
    """What is odd about the tensor, as a phrase that follows its name."""
    evidence: str


class CopyReport(msgspec.Struct, frozen=True):
    """What was found while a float copy was written. Tensors are listed in the order in which they are read."""

    wrong: list[OddTensor] = []
    suspects: list[OddTensor] = []
    """Tensors that differ from the source's, in a way that the converter may have intended."""
    unknown: list[str] = []
    """Tensors that are not the source's, and that the copy cannot prove right either."""
    tuned: list[str] = []
    """Tensors that are as near to the source's as their type allows, but not as ggml's plain quantizer rounds them."""
    unlike_the_rest: list[str] = []
    """Tensors like those in `tuned`, in a file whose other tensors are rounded as the plain quantizer does."""
    interleaved: list[str] = []
    not_interleaved: list[str] = []
    """The queries and keys that are not in the source's order, and those that are not interleaved as usual."""
    settings: dict[str, Any] = {}
    """The settings of the file's architecture, such as "rope.freq_base"."""
    rope_factors: dict[str, list[float]] = {}


@runtime_checkable
class CopyingBackend(Protocol):
    def write_copy(self, path: Path, question: WriteCopy) -> CopyReport: ...
