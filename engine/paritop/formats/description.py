"""What the rest of paritop needs to know about a format or a runtime, so that it never has to go by a name."""

import json
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

from paritop.core.activations import Activations
from paritop.core.listing import matching
from paritop.core.runtime_options import RuntimeOptions

ZIP_MAGIC = b"PK\x03\x04"
HDF5_MAGIC = b"\x89HDF"


class KeptOperators(NamedTuple):
    """The operators to keep in float, by each name that a quantizer may know them by."""

    source: Sequence[str]
    converted: Sequence[str]
    converted_tensors: Sequence[str]
    may_be_unnamed: bool
    """One has the name of its first output, which is what paritop calls an operator that has none."""
    quantized_afterwards: bool | None = None
    """As in the conversion's `ModelInfo`."""


def python_list(names: Iterable[str]) -> str:
    return "[\n" + "".join(f"    {json.dumps(name, ensure_ascii=False)},\n" for name in names) + "]"


class StartCost(Enum):
    """What it takes to start a worker for a runtime."""

    CHEAP = auto()
    """It is started as soon as a file's name suggests that it will be needed."""
    MODERATE = auto()
    """It is started when it is needed."""
    HEAVY = auto()
    """Waiting for a worker is quicker than starting another, so reading files and inspecting layers share them."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Runtime:
    """A library that runs models."""

    name: str
    """Its name in results, and in a [[target]] of paritop.toml."""
    title: str
    """Its name in a sentence."""
    backend: str
    """The module that a host worker imports. It defines `BACKEND`."""
    package: str
    """The top-level module of the library itself."""
    distribution: str = ""
    """Its name for pip, if that is not `package`."""
    built_on: "Runtime | None" = None
    """Another runtime that it cannot run without, although its package installs without it."""
    installed_with: tuple[str, ...] = ()
    """Other packages of its extra that the command to install it names too."""
    stand_in: str = ""
    """The runtime that takes its models where it is not installed."""
    guest_backend: str = ""
    """For the `python` of a [[target]]: a module that only loads models, if `backend` needs other packages."""
    extra: str = ""
    """The extra of paritop that installs the package, or empty if it comes with paritop."""
    start_cost: StartCost = StartCost.MODERATE
    own_options: tuple[str, ...] = ()
    """The keys of a [[target]] that imply this runtime once they differ from their defaults."""
    computes_in_fp16: Callable[[RuntimeOptions], bool] = lambda options: False
    """Whether these options make it compute with 16-bit floats, whatever the model's own types are."""
    has_gpu_kernels: bool = False
    """It honours `RuntimeOptions.gpu`, and its loaded models are then `Accelerated`."""
    rounds_by_default: bool = False
    """Left alone, it may round more than a file says. Its loaded models are `TakingShortcuts`."""
    has_optimiser: bool = False
    """It rewrites graphs before it runs them, unless `RuntimeOptions.optimise` is off."""
    avoiding_saturation: str = ""
    """What a user does about it, if its usual int8 kernels can saturate. `RuntimeOptions.exact_sums` then chooses
    ones that cannot.
    """
    takes_users_python: bool = False
    """Its files are tied to the version that wrote them, so it runs in the `python` of paritop.toml if there is one."""
    on_devices: str = ""
    """Why paritop's own runner cannot run it, and what to do."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Format:
    """A way to store a model in files."""

    name: str
    title: str
    """Its name in a sentence, as in "cannot be read as ..."."""
    plural: str = ""
    """Its name in a list of formats, if that is not the title."""
    runs_on: tuple[Runtime, ...]
    """The runtimes that take it. The first is the usual one, which also reads the file."""
    conversion_order: int
    """Unless a file's producer says otherwise, models are converted from a lower number to a higher one."""
    only_converted_to: bool = False
    """No model is trained in it, so a file of it has a source."""
    only_converted_from: bool = False
    """Models are trained in it, and no converter writes it."""
    usually_made_from: str = ""
    """The format that its converter reads, although its files do not record that."""
    channels_last: bool = False
    """The layout that converters give to models of this format."""

    suffixes: tuple[str, ...] = ()
    """How the name of the main file ends, in lower case. A format whose models are folders has none."""
    shared_suffixes: tuple[str, ...] = ()
    """Those of `suffixes` that other files have too, so that an unreadable file is not taken for a broken model."""
    companion_suffixes: tuple[str, ...] = ()
    """Files with the main file's stem and these suffixes are part of the model."""
    folder_marker: str = ""
    """The main file of a model that is a folder."""
    folder_parts: tuple[str, ...] = ()
    """The folders beside `folder_marker` that are part of the model."""
    folder_weights: tuple[str, ...] = ()
    """Globs for its weights. Other folders have such a `folder_marker` too, so one with none of them is no model.
    Such a folder is paired by its weights, and is loaded only once something is compared with it.
    """
    folder_files: tuple[str, ...] = ()
    """Globs for its other files."""
    lookalikes: str = ""
    """A regular expression for the names of files that have one of the suffixes and are no models."""
    keeps_name: str = ""
    """A regular expression for names from which a runtime finds a model's other files. Snapshots keep such names."""
    content_marker: bytes = b""
    """If given, a file with no companion is a model only when its first bytes contain this."""
    containers: tuple[bytes, ...] = ()
    """The magic bytes of the general file types that it is stored in, such as `ZIP_MAGIC`."""
    identifier: tuple[int, bytes] | None = None
    """An offset and the bytes there that mark a file as of this format, whatever it starts with."""
    code_in: Callable[[Path], str] | None = None
    """If a file can hold code: what loading this one would run, in words that change whenever that code does.
    They are empty for most files. Any other waits for the user's approval.
    """
    near_misses: tuple[str, ...] = ()
    """The suffixes of files that people have in place of a model of this format, such as checkpoints."""
    why_not_a_model: Callable[[Path], str] = lambda path: ""
    """What such a file is and what to do, to follow its name. It is empty for what may be a real model."""

    holds_tokenizer: bool = False
    """The model file holds its own tokenizer, so the files beside it are not used for that."""
    inspectable_on_devices: bool = False
    """Its backend can write a copy with inner tensors as outputs, for a device to run."""
    extractable: bool = False
    """Its backend can write some of a model's operators as a model of their own."""
    shown_name: Callable[[str], str] = lambda tensor: tensor
    """The name by which users know a tensor of a source model."""
    explorer_finds_operators: bool = False
    """Model Explorer finds a node by the operator's name, and not by that of its output."""
    mixed_activations: tuple[Activations, ...] = ()
    """The activation types that its backend can write a mixed-precision file with, and that its runtimes then run."""
    mixed_data_endings: tuple[str, ...] = ()
    """What is added to the name of such a file for its weights, if they lie outside it."""
    metadata_files: tuple[str, ...] = ()
    """Files beside a model that say how it is used. One that is written to another folder takes them along."""
    folder_ending: str = ""
    """Ultralytics loads such a model only as a folder whose name ends so, and takes whichever model it finds there."""
    keep_in_float: Callable[[KeptOperators, str], Mapping[str, str]] = lambda kept, source_format: {}
    """For each quantizer that writes it, the argument that leaves these operators of a source in float."""
    converters: Mapping[tuple[str, str], str] = field(default_factory=dict)
    """Commands that `paritop init` suggests, by the names of the source's format and of the converted one."""

    @property
    def runtimes(self) -> tuple[str, ...]:
        return tuple(runtime.name for runtime in self.runs_on)

    @property
    def runtime(self) -> str:
        return self.runs_on[0].name

    def is_surely_model(self, name: str) -> bool:
        """Whether a file of this name is meant to be a model, even if it cannot be read."""
        return not name.lower().endswith(self.shared_suffixes)

    def is_weights(self, name: str) -> bool:
        return any(fnmatchcase(name, each) for each in self.folder_weights)

    def is_folder_name(self, name: str) -> bool:
        return bool(self.folder_ending) and name.endswith(self.folder_ending)

    def model_of_folder(self, folder: Path) -> Path | None:
        """The model that such a folder stands for: the only one in it."""
        found = matching(folder, f"*{self.suffixes[0]}") if self.is_folder_name(folder.name) else []
        return found[0] if len(found) == 1 else None

    def is_lookalike(self, name: str) -> bool:
        return bool(self.lookalikes and re.fullmatch(self.lookalikes, name, re.IGNORECASE))

    def needs_content_marker(self, path: Path) -> bool:
        """Whether only its content can tell that this file is a model."""
        companions = (path.with_suffix(suffix) for suffix in self.companion_suffixes)
        return bool(self.content_marker) and not any(companion.exists() for companion in companions)
