"""What every backend promises in `core/backend.py`, tried on a model of sin(x @ KERNEL)."""

import importlib
import math
import shutil
import tempfile
from pathlib import Path

import numpy as np

from backends import makers
from backends.support import close
from paritop.core.backend import ExtractingInspector, FloatCopyInspector
from paritop.core.graph import Graph, OpFamily
from paritop.core.graph_walk import data_path
from paritop.core.model import ModelInfo
from paritop.core.requests import from_text, to_text
from paritop.core.runtime_options import RuntimeOptions
from paritop.formats.registry import FORMATS, runtimes
from paritop.workspace.scan import identify

KERNEL = makers.weights(4, 3)
X = np.array([[0.5, -1, 2, 0.25]], np.float32)


def assert_keeps_contract(path, format_name, runtime_name):
    kind, runtime = FORMATS[format_name], runtimes()[runtime_name]
    assert identify(path).kind is kind
    reader, backend = (importlib.import_module(each.backend).BACKEND for each in (kind.runs_on[0], runtime))
    info = reader.describe(path)
    assert from_text(to_text(info), ModelInfo) == info and backend.version
    signature = info.signatures[0]
    (given,), (output,) = signature.inputs, signature.outputs
    inputs = {given.name: X}
    with tempfile.TemporaryDirectory() as snapshot:  # A warm runner outlives the one that it loaded.
        shutil.copytree(path.parent, snapshot, dirs_exist_ok=True)
        loaded = backend.load(Path(snapshot, path.name), RuntimeOptions())
    reader.describe(path)
    close(loaded.run(signature.name, inputs, [output.name]), [np.sin(X @ KERNEL)])

    inspector = backend.inspect(path, signature.name, RuntimeOptions())
    graph = inspector.graph()
    assert [op.name for op in from_text(to_text(graph), Graph).ops] == [op.name for op in graph.ops]
    assert all(op.kind and set(op.inputs) <= set(op.operands) for op in graph.ops)
    (dense,) = [op for op in data_path(graph.ops, inputs, [output.name]) if op.family is OpFamily.DENSE]
    stored = [inspector.constant(name).values for name, each in graph.constants.items() if math.prod(each.shape) == 12]
    assert any(np.array_equal(np.sort(each, None), np.sort(KERNEL, None)) for each in stored)
    close([inspector.weights(dense.name)["kernel"]], [KERNEL.T])
    product, ones = dense.outputs[0], np.ones((1, 3), np.float32)
    probed = inspector.compute(inputs, {product: ones}, [product, output.name])
    close([probed[product], probed[output.name]], [X @ KERNEL, np.sin(ones)])
    assert isinstance(inspector, FloatCopyInspector) or not graph.has_float_copy
    if runtime is kind.runs_on[0] and not kind.only_converted_to:  # Only sources are cut.
        assert isinstance(inspector, ExtractingInspector) == kind.extractable
