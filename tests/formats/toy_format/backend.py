import json

import numpy as np

from paritop.core.graph import Graph, Op, OpFamily
from paritop.core.model import ModelInfo
from paritop.core.signature import Signature
from paritop.core.tensors import TensorSpec


class ToyModel:
    notes = ()

    def __init__(self, path):
        self._functions = json.loads(path.read_text())
        self._tensors = ["x", *(f"after_{name}" for name in self._functions[:-1]), "y"]

    def run(self, signature, inputs, output_names):
        return [self.compute(inputs, {}, output_names)[name] for name in output_names]

    def graph(self):
        steps = zip(self._functions, self._tensors, self._tensors[1:], strict=False)
        ops = (Op(name=f, type=f, family=OpFamily.OTHER, operands=(a,), inputs=(a,), outputs=(b,)) for f, a, b in steps)
        return Graph(ops=tuple(ops))

    def constant(self, name):
        raise KeyError(name)

    def compute(self, inputs, overrides, names):
        values = dict(inputs)
        for op in self.graph().ops:
            values[op.outputs[0]] = getattr(np, op.type)((values | overrides)[op.inputs[0]])
        return {name: values[name] for name in names}

    def weights(self, op):
        return {}


class ToyBackend:
    version = "1.0"

    def describe(self, path):
        x, y = (TensorSpec(name=name, dtype="float32", shape=(1, 4)) for name in "xy")
        return ModelInfo(signatures=(Signature(inputs=(x,), outputs=(y,)),))

    def load(self, path, options):
        return ToyModel(path)

    def inspect(self, path, signature, options):
        return ToyModel(path)


BACKEND = ToyBackend()
