"""Building a set: two faithful conversions and a faulty one of each architecture, labelled by running them."""

import hashlib
import json
import shutil
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from architectures.catalogue import Architecture
from faults import cases, running
from faults.converters import BY_SUFFIX, Converter, Feeds, UnsuitedError

_FAITHFUL_EACH = 2
_MEASURED_ON, _CALIBRATED_ON = slice(0, 12), slice(12, None)
_MUST_PASS_DB, _MUST_NOT_PASS_DB = 24, 12
_SUSPECT_DB = {"fp32": 80, "fp16": 35}
"""Rounding alone should not bring a float conversion under these."""


class _Network:
    """A saved source, with its outputs on inputs other than those that calibrate its conversions."""

    def __init__(self, name: str, source: Path, feeds: Feeds) -> None:
        self.name, self.source = name, source
        self.feeds, self.calibration = feeds[_MEASURED_ON], feeds[_CALIBRATED_ON]
        self.outputs = running.run(source, self.feeds)
        if not all(np.isfinite(each).all() and each.std(axis=0).any() for each in self.outputs):
            raise UnsuitedError("an output is not finite, or does not depend on the input")

    def dice(self, subject: str) -> int:
        """An arbitrary number that is the same in every build."""
        return int.from_bytes(hashlib.sha256(f"{self.name} {subject}".encode()).digest()[:4], "big")


@dataclass(frozen=True)
class _Mutant:
    path: Path
    fault: cases.Fault
    outputs: running.Outputs


class Set:
    """A folder with truth.json, cases/NAME/ and not-built.json. It is saved at each step, so building can resume."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        (folder / "cases").mkdir(parents=True, exist_ok=True)
        self.truth: list[dict[str, Any]] = self._read("truth.json") or []
        self.not_built: dict[str, str] = self._read("not-built.json") or {}

    def build(self, architectures: Sequence[Architecture]) -> None:
        for turn, architecture in enumerate(architectures):
            if architecture.name not in self.not_built and any(self._lacks(architecture.name)):
                with tempfile.TemporaryDirectory() as scratch:
                    self._complete(architecture, turn, Path(scratch))

    def _complete(self, architecture: Architecture, turn: int, scratch: Path) -> None:
        network = None
        with self._attempt(architecture.name):
            network = _Network(architecture.name, *architecture.write(scratch, turn))
        if network is None:
            return
        for converter in self._converters(network, faulty=False):
            if not self._lacks(network.name)[0]:
                break
            self._add(network, converter)
        if self._lacks(network.name)[1] and (mutant := self._mutant(network)):
            for converter in self._converters(network, faulty=True):
                if self._add(network, converter, mutant):
                    break

    def _lacks(self, name: str) -> tuple[bool, bool]:
        """Whether it lacks a faithful conversion, and whether the faulty one."""
        faulty = ["fault" in each for each in self.truth if each["architecture"] == name]
        return faulty.count(False) < _FAITHFUL_EACH, not any(faulty)

    def _converters(self, network: _Network, faulty: bool) -> list[Converter]:
        """The least used first, so that they take turns, and one that had to be passed over is the next to be tried."""
        used = Counter(each["recipe"] for each in self.truth if ("fault" in each) is faulty)
        return sorted(BY_SUFFIX[network.source.suffix], key=lambda each: (used[each.name], network.dice(each.name)))

    def _mutant(self, network: _Network) -> _Mutant | None:
        used = Counter(each.get("fault") for each in self.truth)
        kinds = sorted(cases.mutations_for(network.source), key=lambda each: (used[each.name], network.dice(each.name)))
        for kind in kinds:
            if (name := _name(network.name, kind.name)) not in self.not_built:
                with self._attempt(name):
                    path = network.source.with_stem("mutant")
                    made = cases.mutate(network.source, kind, network.feeds, network.outputs, network.dice(""), path)
                    return _Mutant(path, *made)
        return None

    def _add(self, network: _Network, converter: Converter, mutant: _Mutant | None = None) -> bool:
        name = _name(network.name, converter.name, *([mutant.fault.kind] if mutant else []))
        if name in self.not_built or any(each["case"] == name for each in self.truth):
            return False
        shutil.rmtree(folder := self.folder / "cases" / name, ignore_errors=True)
        with self._attempt(name), tempfile.TemporaryDirectory() as scratch:
            converted = converter.convert(mutant.path if mutant else network.source, network.calibration, Path(scratch))
            actual = running.run(converted, network.feeds)
            label = _label(network, converter, mutant, actual, any_layout=converted.suffix == ".tflite")
            shutil.copytree(scratch, folder)
            shutil.copy(network.source, folder)
            for file in folder.glob("converted.*"):  # A name that people might give, which pairs it with its source.
                file.rename(file.with_stem("model_converted"))
            files = {"source": network.source.name, "converted": converted.with_stem("model_converted").name}
            recipe = {"architecture": network.name, "recipe": converter.name, "precision": converter.precision}
            self.truth.append({"case": name, **files, **recipe, **label})
            self._write("truth.json", self.truth)
            print(f"built {name}: {label['snr_db']} dB", flush=True)
            return True
        return False

    @contextmanager
    def _attempt(self, name: str) -> Iterator[None]:
        """Record a failure instead of raising it. It is recorded beforehand, so that a crash is not repeated."""
        self._write("not-built.json", self.not_built | {name: "the process ended here"})
        try:
            yield
        except Exception as problem:  # Each converter and each runtime has classes of its own.
            self.not_built[name] = " ".join(f"{type(problem).__name__}: {problem}".split())[:400]
            print(f"not built {name}: {self.not_built[name]}", flush=True)
        finally:
            self._write("not-built.json", self.not_built)

    def _read(self, name: str) -> Any:
        return json.loads(path.read_text()) if (path := self.folder / name).exists() else None

    def _write(self, name: str, content: object) -> None:
        (draft := self.folder / f"{name}.part").write_text(json.dumps(content, indent=1))
        draft.replace(self.folder / name)


def _label(
    network: _Network, converter: Converter, mutant: _Mutant | None, actual: running.Outputs, any_layout: bool
) -> dict[str, Any]:
    figure, suspect = running.snr_db(network.outputs, actual, any_layout), _SUSPECT_DB.get(converter.precision)
    if mutant:
        rounding = running.snr_db(mutant.outputs, actual, any_layout)
        if figure >= cases.NO_EFFECT_DB:
            raise UnsuitedError("the converter undid the fault")
        if rounding < (suspect or -100):
            raise UnsuitedError(f"the conversion is {rounding} dB from what it was given, so it may have two faults")
        return {
            "verdict": "fail",
            "fault": mutant.fault.kind,
            "first_bad": mutant.fault.names,
            "snr_db": figure,
            "snr_db_without_the_fault": rounding,
            "snr_db_of_the_fault_alone": running.snr_db(network.outputs, mutant.outputs),
        }
    lossy = ["pass", "inconclusive"] if figure >= _MUST_NOT_PASS_DB else ["fail", "inconclusive"]
    label = {"verdict": "pass" if figure >= _MUST_PASS_DB else lossy, "faithful": True, "snr_db": figure}
    if suspect and figure < suspect:
        label["note"] = f"No fault was put in, but {figure} dB is low for {converter.precision}: suspect the converter."
    return label


def _name(*parts: str) -> str:
    return "-".join(part.replace("-", "_").replace(" ", "_") for part in parts)
