"""Saving what a model computes on a target, in the layout of ONNX's test data."""

import shutil
import tempfile
from pathlib import Path

import msgspec

from paritop.config import load
from paritop.config.schema import Config, PairRule
from paritop.core.counterparts import SampleOutputs
from paritop.core.paths import expand_glob, natural_order
from paritop.errors import UsageError
from paritop.inputs.samples import Sample
from paritop.inputs.tensor_files import write_proto
from paritop.workspace.recording import DATA_SET, MADE_BY

_KEPT = ("generator", "python", "samples", "sequence", "timeout")


def recording_config(folder: Path, model: str) -> Config:
    """A check of the model against itself, on the inputs that paritop.toml gives it as a source."""
    config = load.load(folder)
    rule = PairRule(source=model, converted=model)
    for each in config.pair:
        if model in expand_glob(folder, each.source):
            inputs = {name: msgspec.structs.replace(value, converted=None) for name, value in each.inputs.items()}
            kept = {key: getattr(each, key) or getattr(rule, key) for key in _KEPT}
            rule = msgspec.structs.replace(rule, inputs=rule.inputs | inputs, **kept)
    inputs = {name: msgspec.structs.replace(value, converted=None) for name, value in config.inputs.items()}
    return msgspec.structs.replace(
        config, pair=(rule,), inputs=inputs, tolerance=None, precision_tolerance={}, output_tolerance={}, exclude=()
    )


class Recorder:
    """Writes to a hidden folder first, so that a run that fails leaves nothing, and a watcher sees whole sets."""

    def __init__(self, destination: Path, model: str) -> None:
        self._destination, self._description = destination, MADE_BY + model
        try:
            destination.mkdir(parents=True, exist_ok=True)
            if any(DATA_SET.fullmatch(entry.name) for entry in destination.iterdir()):
                raise UsageError(f"{destination} already has recordings. Remove them, or choose another folder")
            self._staging = Path(tempfile.mkdtemp(prefix=".paritop-", dir=destination))
        except OSError as problem:
            raise UsageError(f"{destination} cannot be written to: {problem.strerror}. Choose another folder") from None

    def add(self, sample: Sample, run: SampleOutputs) -> None:
        folder = self._staging / f"test_data_set_{sample.index}"
        try:
            folder.mkdir(exist_ok=True)
            for role, tensors in (("input", sample.converted), ("output", run[1])):
                for position, (name, array) in enumerate(tensors.items()):
                    write_proto(folder / f"{role}_{position}.pb", name, array, self._description)
        except OSError as problem:
            raise UsageError(f"{self._destination} cannot be written to: {problem.strerror}") from None

    def keep(self) -> list[Path]:
        return [
            each.rename(self._destination / each.name) for each in sorted(self._staging.iterdir(), key=natural_order)
        ]

    def close(self) -> None:
        shutil.rmtree(self._staging, ignore_errors=True)
