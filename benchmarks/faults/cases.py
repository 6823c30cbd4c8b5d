"""Making a conversion whose truth is known."""

import importlib
import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType

import numpy as np

from faults import running
from faults.converters import Converter, Feeds, UnsuitedError
from faults.kernels import Mutation, Site

NO_EFFECT_DB = 80.0
"""A change that leaves the outputs this close is not counted as a fault."""

_PLACES_TRIED = 5


@dataclass(frozen=True)
class Fault:
    kind: str
    names: list[str]
    """What counts as placing it: the changed operator, and those that may be fused with it."""


@dataclass(frozen=True)
class Case:
    source: str
    converted: str
    fault: Fault | None


def mutations_for(source: Path) -> list[Mutation]:
    """Those that have a place in this model."""
    sites = _format(source).sites(source)
    return [each for each in _format(source).MUTATIONS if any(map(each.fits, sites))]


def mutate(
    source: Path, mutation: Mutation, feeds: Feeds, expected: running.Outputs, seed: int, mutant: Path
) -> tuple[Fault, running.Outputs]:
    """Write `mutant`, with the fault at a random place where it changes the outputs, and return those too."""
    places = [at for at, site in enumerate(_format(source).sites(source)) if mutation.fits(site)]
    for at in np.random.default_rng(seed).permutation(places)[:_PLACES_TRIED]:
        site: Site = _format(source).sites(source)[at]
        names = site.placing_names()
        try:
            mutation.apply(site)
            site.save(mutant)
            outputs = running.run(mutant, feeds)
            figure = running.snr_db(expected, outputs)
        except Exception:  # The change broke a shape, for which each runtime has a class of its own.
            continue
        if figure < NO_EFFECT_DB and all(np.isfinite(each).all() for each in outputs):
            return Fault(mutation.name, names), outputs
    raise UnsuitedError(f"no {mutation.name} that was tried runs and changes the outputs")


def build(source: Path, feeds: Feeds, converter: Converter, mutation: Mutation | None, seed: int, folder: Path) -> Case:
    folder.mkdir(parents=True)
    with tempfile.TemporaryDirectory() as scratch:
        given, fault = Path(shutil.copy(source, scratch)), None
        if mutation:
            fault, _ = mutate(source, mutation, feeds, running.run(source, feeds), seed, given)
        return Case(str(source), str(converter.convert(given, feeds, folder)), fault)


def _format(source: Path) -> ModuleType:
    """Imported on demand, because PyTorch and TensorFlow cannot share a process."""
    name = {".onnx": "mutations", ".pt2": "torch_mutations", ".keras": "keras_mutations"}[source.suffix]
    return importlib.import_module(f"faults.{name}")
