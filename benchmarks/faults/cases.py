"""Making a set of conversions whose truth is known."""

import shutil
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import onnxruntime

from faults.converters import Converter, Feeds
from faults.mutations import MUTATIONS, Mutation, Site

_NO_EFFECT_DB = 110.0
_HEAVY = ("Conv", "Gemm", "MatMul", "Softmax", "LayerNormalization")


@dataclass(frozen=True)
class Fault:
    kind: str
    names: list[str]
    """The changed node, and the tensors that count as placing it: its own, and those that may be fused with it."""
    strength_db: float
    """The signal-to-noise ratio of the changed node's result, in float and on real data. Higher is fainter."""


@dataclass(frozen=True)
class Case:
    network: str
    converter: str
    precision: str
    source: str
    converted: str
    fault: Fault | None


def feeds_of(network: Path) -> Feeds:
    """NAME.npz beside NAME.onnx holds each input's samples, stacked."""
    stacked = dict(np.load(network.with_suffix(".npz")))
    return [dict(zip(stacked, sample, strict=True)) for sample in zip(*stacked.values(), strict=True)]


def plan(network: Path, converters: Sequence[Converter], count: int, seed: int) -> Iterator[tuple[Converter, Mutation]]:
    """Each converter and each kind of fault that the network allows comes up about equally often."""
    model, random = onnx.load(network), np.random.default_rng(seed)
    kinds = [each for each in MUTATIONS if _sites(model, each)]
    for turn, kind in enumerate(random.permutation(np.arange(count) % len(kinds))):
        yield converters[turn % len(converters)], kinds[kind]


def build(network: Path, converter: Converter, mutation: Mutation | None, seed: int, folder: Path) -> Case:
    folder.mkdir(parents=True)
    feeds, fault = feeds_of(network), None
    with tempfile.TemporaryDirectory() as scratch:
        given = Path(shutil.copy(network, scratch))
        if mutation:
            mutant, fault = _mutate(onnx.load(network), mutation, feeds[0], seed)
            onnx.save(mutant, given)
        converted = converter.convert(given, feeds, folder)
    return Case(network.stem, converter.name, converter.precision, str(network), str(converted), fault)


def _sites(model: onnx.ModelProto, mutation: Mutation) -> list[int]:
    return [index for index in range(len(model.graph.node)) if mutation.fits(Site(model, index))]


def _mutate(
    model: onnx.ModelProto, mutation: Mutation, feed: dict[str, np.ndarray], seed: int
) -> tuple[onnx.ModelProto, Fault]:
    """At a random place where it changes something: the loss of a bias of zeros is no fault."""
    for index in np.random.default_rng(seed).permutation(_sites(model, mutation)):
        mutant = onnx.ModelProto()
        mutant.CopyFrom(model)
        mutation.apply(Site(mutant, index))
        tensor = model.graph.node[index].output[0]
        before, after = _run(model, tensor, feed), _run(mutant, tensor, feed)
        if all(a.shape == b.shape for a, b in zip(before, after, strict=True)):
            *at_outputs, strength = map(_snr_db, before, after)
            if min(at_outputs) < _NO_EFFECT_DB:
                return mutant, Fault(mutation.name, _placing_names(model.graph, index), round(strength, 1))
    raise ValueError(f"no {mutation.name} changes this network's outputs")


def _run(model: onnx.ModelProto, tensor: str, feed: dict[str, np.ndarray]) -> list[np.ndarray]:
    """The outputs, and then the tensor."""
    exposed = onnx.ModelProto()
    exposed.CopyFrom(model)
    names = [each.name for each in model.graph.output]
    if tensor not in names:
        exposed.graph.output.append(onnx.ValueInfoProto(name=tensor))
    return onnxruntime.InferenceSession(exposed.SerializeToString()).run([*names, tensor], feed)


def _snr_db(expected: np.ndarray, actual: np.ndarray) -> float:
    signal, noise = (np.square(each, dtype=np.float64).sum() for each in (expected, actual - expected))
    return float(10 * np.log10(signal / noise)) if noise else np.inf


def _placing_names(graph: onnx.GraphProto, index: int) -> list[str]:
    names = [graph.node[index].name, graph.node[index].output[0]]
    for _ in range(3):
        readers = [node for node in graph.node if names[-1] in node.input]
        if len(readers) != 1 or readers[0].op_type in _HEAVY:
            break
        names.append(readers[0].output[0])
    return names
