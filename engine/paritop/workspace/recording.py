"""Inputs and outputs that something else recorded: where they are, and reading one sample."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from paritop.config.schema import RecordedFiles, TensorDump
from paritop.core.paths import (
    FileStamp,
    expand_glob,
    natural_order,
    stamp,
)
from paritop.core.signature import Signature
from paritop.core.tensor_names import find_tensor
from paritop.core.tensors import Tensors, TensorSpec
from paritop.decoders.script import Script
from paritop.errors import ModelError
from paritop.inputs.tensor_files import read_archive, read_proto, read_tensor
from paritop.mapping import names

DATA_SET = re.compile(r"test_data_set_\d+")
MADE_BY = "paritop record, format 1, from "
"""Starts the description of each tensor that `paritop record` writes. The model's file name follows."""
_SCRIPT = frozenset(Script.prompt([0]).tensors())
_NUMBERED = re.compile(r"(input|output)_\d+\.(pb|npy)", re.IGNORECASE)


@dataclass(frozen=True)
class RecordedFile:
    """One file of a sample."""

    role: str
    """"input", "output", or "" for an archive of both."""
    path: Path
    stamp: FileStamp | None
    name: str = ""
    dump: TensorDump | None = None


@dataclass(frozen=True)
class Recording:
    """A folder or a set of files with a model's inputs and outputs, one set for each sample."""

    name: str
    samples: tuple[tuple[RecordedFile, ...], ...]
    problem: str = ""

    def made_from(self) -> str:
        """The name of the model that `paritop record` ran, if that is what made it."""
        with suppress(ModelError, IndexError):
            first = min(self.samples[0], key=lambda part: part.stamp or (), default=None)
            if first and (description := read_proto(first.path)[2]).startswith(MADE_BY):
                return description.removeprefix(MADE_BY)
        return ""

    def holds_scripts(self) -> bool:
        """Whether it was made from a stepped decoder, so that the conversion is stepped too."""
        return bool(self.samples) and _holds_script(self.samples[0])

    def read(self, index: int, model: Signature, renamed: Mapping[str, str]) -> tuple[Tensors, Tensors]:
        """The inputs and outputs of one sample. Tensors with no names of their own take the model's, by position."""
        sides: dict[str, Tensors] = {"input": {}, "output": {}}
        for part in self.samples[index]:
            if not part.role:
                arrays = read_archive(part.path)
                specs = [TensorSpec(name=name, dtype="", shape=None) for name in arrays]
                fed = [name for name in arrays if name in renamed and find_tensor(renamed[name], model.inputs)]
                fed += names.bind(specs, model.inputs)
                fed = fed or [name for name in arrays if name.startswith("input")]
                for name, array in arrays.items():
                    sides["input" if name in fed else "output"][name] = array
            elif part.dump:
                sides[part.role][part.name] = read_tensor(part.path, part.name, part.dump.dtype, part.dump.shape)
            else:
                is_proto = part.path.suffix.lower() == ".pb"
                name, array = read_proto(part.path)[:2] if is_proto else ("", read_tensor(part.path, ""))
                side, declared = sides[part.role], model.inputs if part.role == "input" else model.outputs
                side[name if name and name not in side else _by_position(part.path, declared)] = array
        if not sides["output"]:
            raise ModelError(f"sample {index} of {self.name} has no recorded output. Record it again")
        return sides["input"], sides["output"]


@lru_cache(256)
def _holds_script(sample: tuple[RecordedFile, ...]) -> bool:
    with suppress(ModelError):
        inputs = (each.path for each in sample if each.role == "input" and each.path.suffix.lower() == ".pb")
        return len(sample) > len(_SCRIPT) and _SCRIPT.issubset(read_proto(path)[0] for path in inputs)
    return False


def _by_position(path: Path, declared: Sequence[TensorSpec]) -> str:
    position = int(path.stem.rpartition("_")[2])
    return declared[position].name if position < len(declared) else path.stem


def find_recording(folder: Path, name: str, declared: RecordedFiles | None = None) -> Recording | None:
    """The recording at a path, or None if there is something else or nothing."""
    path = folder / name
    if declared:
        return _declared(name, path, declared)
    try:
        if path.suffix.lower() == ".npz" and path.is_file():
            return Recording(name, ((RecordedFile("", path, stamp(path)),),))
        home = path.parent if DATA_SET.fullmatch(path.name) and path.is_dir() else path
        entries = sorted(home.iterdir(), key=natural_order)
        sets = [entry for entry in entries if DATA_SET.fullmatch(entry.name) and entry.is_dir()]
        samples = [_numbered(each) for each in sets] or list(filter(None, [_numbered(path)]))
    except (OSError, ValueError):
        return None
    archives = [(RecordedFile("", entry, stamp(entry)),) for entry in entries if entry.suffix.lower() == ".npz"]
    return Recording(name, tuple(samples or archives)) if samples or archives else None


def _numbered(folder: Path) -> tuple[RecordedFile, ...]:
    found = [(path, _NUMBERED.fullmatch(path.name)) for path in sorted(folder.iterdir(), key=natural_order)]
    return tuple(RecordedFile(match[1].lower(), path, stamp(path)) for path, match in found if match)


def _declared(name: str, folder: Path, declared: RecordedFiles) -> Recording:
    series: dict[str, list[RecordedFile]] = {}
    for role, dumps in (("input", declared.inputs), ("output", declared.outputs)):
        for tensor, dump in dumps.items():
            paths = [folder / file for file in expand_glob(folder, dump.files)]
            series[f"{role} {tensor} ({dump.files})"] = [RecordedFile(role, p, stamp(p), tensor, dump) for p in paths]
    if len({len(parts) for parts in series.values()}) > 1 or not all(series.values()):
        counts = ", ".join(f"{len(parts)} for {label}" for label, parts in series.items())
        return Recording(name, (), f"{name} needs one file for each tensor and sample, but has {counts}")
    return Recording(name, tuple(zip(*series.values(), strict=True)))
