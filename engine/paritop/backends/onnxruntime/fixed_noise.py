"""A copy of a model in which each random operator gives the same noise at every run, on any runtime."""

import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from paritop.backends.onnxruntime.reading.model_file import OnnxFile
from paritop.backends.onnxruntime.reading.nodes import Node, Tensor, make_constant, make_node
from paritop.backends.onnxruntime.rounding.quantization import Quantization
from paritop.backends.shared.operator_families import family_of
from paritop.core.graph import OpFamily
from paritop.core.onnx_schema import schema
from paritop.core.tensors import Array

_REPLACED = ("RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike")
_FIRST_WITH_RANGE = 11
_TABLE, _ROW_STEP = 65537, 7919
"""The size of the noise table, and the step from row to row. Both are primes.

Each row starts at a place of its own in the table, so it keeps its noise when the rows get longer.
"""


def noise_names(file: OnnxFile) -> tuple[str, ...]:
    """The names of the random operators, or none unless all of them can be replaced."""
    drawing = [node for node in file.all_nodes if family_of(node.op_type) is OpFamily.RANDOM]
    is_able = file.opset >= _FIRST_WITH_RANGE and all(
        node.op_type in _REPLACED and node in file.nodes for node in drawing
    )
    return tuple(sorted(map(_name, drawing))) if is_able else ()


def write_with_fixed_noise(path: Path, new_path: Path) -> None:
    """Write the copy with fixed noise. `new_path` must be beside the model, whose external data it shares."""
    file = OnnxFile.open(path)
    types, has_several = Quantization(file).types, len(noise_names(file)) > 1
    model = schema.ModelProto.FromString(path.read_bytes())
    nodes = list(model.graph.node)
    del model.graph.node[:]
    for node in nodes:
        if node.op_type in _REPLACED:
            own_type = types.get(node.input[0], Tensor.FLOAT) if node.input else Tensor.FLOAT
            model.graph.node.extend(_lookup(node, own_type, zlib.crc32(_name(node).encode()) * has_several))
        else:
            model.graph.node.append(node)
    new_path.write_bytes(model.SerializeToString())


def _name(node: Node) -> str:
    return node.name or node.output[0]


def _lookup(node: Node, own_type: int, seed: int) -> Iterator[Node]:
    """The nodes that replace a random operator by a lookup in a table. The last has its name and its output."""
    given = {each.name: each for each in node.attribute}

    def number(name: str, default: float) -> float:
        return given[name].f if name in given else default

    random = np.random.default_rng(seed)
    if "Normal" in node.op_type:
        table = random.normal(number("mean", 0), abs(number("scale", 1)), _TABLE)
    else:
        table = random.uniform(number("low", 0), number("high", 1), _TABLE)
    made: list[Node] = []

    def stored(values: Array) -> str:
        made.append(make_constant(f"{_name(node)}/noise/{len(made)}", np.asarray(values)))
        return made[-1].output[0]

    def add(op_type: str, *inputs: str | Array, **attributes: Any) -> str:
        names = [each if isinstance(each, str) else stored(each) for each in inputs]
        made.append(make_node(op_type, names, f"{_name(node)}/noise/{len(made)}", **attributes))
        return made[-1].output[0]

    zero, one = np.array(0, np.int64), np.array(1, np.int64)
    shape = add("Shape", node.input[0]) if node.input else np.array(given["shape"].ints, np.int64)
    sizes = add("Concat", one[None], shape, axis=0)
    length, every = add("Gather", sizes, -one), add("Range", zero, add("ReduceProd", sizes, keepdims=0), one)
    places = add("Add", add("Mul", add("Div", every, length), np.array(_ROW_STEP, np.int64)), add("Mod", every, length))
    size = np.array(_TABLE, np.int64)  # A `Mod` by a constant would be read as a size at which the model changes.
    noise = add("Gather", table.astype(np.float32), add("Sub", places, add("Mul", add("Div", places, size), size)))
    add("Cast", add("Reshape", noise, shape), to=given["dtype"].i if "dtype" in given else own_type)
    made[-1].name, made[-1].output[0] = _name(node), node.output[0]
    yield from made
