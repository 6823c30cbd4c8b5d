"""What is known about a model without running it."""

import json
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import NamedTuple

from paritop.core.decoder_layout import DecoderLayout
from paritop.core.programs import find_program, program_folders
from paritop.core.signature import Signature

_USAGE_KEYS, _HEAD_KEYS = ("task", "imgsz", "names"), ("head", "end2end", "kpt_shape", "args", "stride")
"""Ultralytics' names for what says how a model is used. Every export has the first three."""
DEFAULT_TIMEOUT = 60.0
BYTES_FOR_EACH_TIMEOUT = 100_000_000
"""A model gets `DEFAULT_TIMEOUT` once more for each so many bytes of its size."""
_USER_PYTHON = "PARITOP_USER_PYTHON"


def usage_metadata(recorded: Mapping[str, str]) -> tuple[tuple[str, str], ...]:
    """The part of a file's own metadata that `ModelInfo.metadata` keeps."""
    keys = (*_USAGE_KEYS, *_HEAD_KEYS) if recorded.keys() >= {*_USAGE_KEYS} else ()
    return tuple((key, recorded[key]) for key in keys if key in recorded)


def timeout_for(size: int) -> float:
    """The default limit in seconds for one step of a model of this many bytes."""
    return DEFAULT_TIMEOUT * (1 + size // BYTES_FOR_EACH_TIMEOUT)


class Precision(StrEnum):
    """The coarsest arithmetic in a model, from fine to coarse."""

    FP32 = "fp32"
    FP16 = "fp16"
    BF16 = "bf16"
    INT16 = "int16"
    INT16X8 = "int16x8"
    """Activations in int16, and weights in int8."""
    WEIGHTS = "int8_weights"
    DYNAMIC = "int8_dynamic"
    """Weights in int8, and activations rounded to 8 bits on the fly."""
    FLOAT8_WEIGHTS = "float8_weights"
    INT4_WEIGHTS = "int4_weights"
    UNKNOWN = "unknown"
    """An operator is quantized in a way that paritop cannot read, and no other is quantized."""
    INT8 = "int8"
    FLOAT8 = "float8"
    INT4 = "int4"
    """Weights in int4, and calibrated activations."""

    @property
    def coarseness(self) -> int:
        return list(Precision).index(Precision.WEIGHTS if self is Precision.DYNAMIC else self)

    @property
    def keys(self) -> tuple[str, ...]:
        """The names in paritop.toml that cover it, the nearest first."""
        broader = {Precision.DYNAMIC: (Precision.WEIGHTS, Precision.INT8), Precision.WEIGHTS: (Precision.INT8,)}
        return tuple(each.value for each in (self, *broader.get(self, ())))

    @property
    def quantized(self) -> bool:
        """Whether anything in it is rounded to 8 bits or fewer."""
        return self.coarseness >= Precision.INT16X8.coarseness

    @property
    def calibrated(self) -> bool:
        """Whether its activations are rounded to 8 bits or fewer, over fixed ranges."""
        return self.coarseness >= Precision.INT8.coarseness


class Precisions(NamedTuple):
    """The precisions of the source, the conversion and the target of a check."""

    source: Precision = Precision.FP32
    converted: Precision = Precision.FP32
    target: Precision = Precision.FP32
    """What the target computes in, whatever the file says."""

    @property
    def coarsest(self) -> Precision:
        return max(self.converted, self.source, self.target, key=lambda each: each.coarseness)


@dataclass(frozen=True)
class Fingerprint:
    """Enough of a kernel to recognise it in another file."""

    size: int
    peaks: tuple[float, ...]
    """The kernel's largest magnitudes, divided by their mean."""


@dataclass(frozen=True, kw_only=True)
class ModelInfo:
    signatures: tuple[Signature, ...]
    precision: Precision = Precision.FP32
    made_from: tuple[str, ...] = ()
    """The formats that its recorded producer reads."""
    quantized_afterwards: bool | None = None
    """Whether another tool than its converter quantized it. None if the file does not tell."""
    stateful: bool = False
    """A run changes what the next one computes."""
    runtime: str = ""
    """The runtime that it needs, if that is not its format's."""
    companions: tuple[str, ...] = ()
    """Its other files, relative to the main file's folder."""
    may_saturate: bool = False
    """It is quantized, and the host's usual integer kernels do not add exactly."""
    fingerprints: tuple[Fingerprint, ...] = ()
    """Fingerprints of some of its float kernels."""
    metadata: tuple[tuple[str, str], ...] = ()
    """What it records about its use, each value as YAML."""
    decoder_signatures: tuple[Signature, ...] = ()
    """For a generative model, the signatures that step it, if they are not `signatures`. They keep the cache inside."""
    is_open: bool = False
    """It has no fixed interface. Each of `signatures` lists all that can be given and taken, the likeliest first."""
    noises: tuple[str, ...] = ()
    """The operators that draw noise, if its backend can fix what they draw."""
    weights: int = 0
    """The number of weights, if it is known."""

    def inner_tensors(self, signatures: Iterable[Signature]) -> list[str]:
        """The outputs of these that the file does not have as outputs."""
        ordinary = {spec.name for each in self.signatures for spec in each.outputs}
        return [spec.name for each in signatures for spec in each.outputs if spec.name not in ordinary]


class UserPython(NamedTuple):
    """The interpreter that `python` in paritop.toml names."""

    name: str
    """The interpreter as it is written in paritop.toml."""
    folder: str
    """The folder of that paritop.toml."""

    @property
    def program(self) -> str:
        """The interpreter's executable. `name` may be a program on the PATH, a path, or a virtual environment."""
        name, folder = os.path.expanduser(self.name), Path(self.folder)  # noqa: PTH111 (Path would drop a leading ./)
        try:
            if places := program_folders(folder / name):
                return find_program("python", folder, {"PATH": os.pathsep.join(map(str, places))})
            return find_program(name, folder, os.environ)
        except FileNotFoundError:
            return str(folder / name) if places else name  # Starting it says what is wrong.

    def as_environment(self) -> dict[str, str]:
        """The environment variable that names this interpreter to the worker that will start it."""
        return {_USER_PYTHON: json.dumps(self)}

    @classmethod
    def from_environment(cls) -> "UserPython | None":
        return cls(*json.loads(os.environ[_USER_PYTHON])) if _USER_PYTHON in os.environ else None


@dataclass(frozen=True, kw_only=True)
class Model:
    """A private, unchanging copy of a user's model."""

    name: str
    """The user's path, for messages."""
    format: str
    """A key of `FORMATS`."""
    digest: str
    """The hash of all its files."""
    path: Path = field(compare=False)
    """The copy of the main file. The copies of `info.companions` are beside it."""
    info: ModelInfo = field(compare=False)
    size: int = field(default=0, compare=False)
    """The size of all its files, in bytes."""
    python: UserPython | None = None
    """Where its runtime is, if not in paritop's own environment."""
    with_fixed_noise: "Model | None" = field(default=None, compare=False)
    """The same model with noise that another can share, if it has `noises`."""
    shares_noise: bool = False
    """This model is another's `with_fixed_noise`."""
    parts: tuple["Model", ...] = field(default=(), compare=False)
    decoder: DecoderLayout | None = field(default=None, hash=False)
    """If it is stepped: its files, and how they are called. Its one signature then takes a script."""
