"""Inspecting an ONNX model, and its float copy, on ONNX Runtime."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import final

import numpy as np

from paritop.backends.onnxruntime.definitions import read_definitions
from paritop.backends.onnxruntime.graph import read_graph
from paritop.backends.onnxruntime.mixing.mixed_graph import MixedRewrite
from paritop.backends.onnxruntime.mixing.ranges import recalibrated
from paritop.backends.onnxruntime.mixing.saving import save
from paritop.backends.onnxruntime.reading.model_file import OnnxFile
from paritop.backends.onnxruntime.reading.narrow_types import NARROW_FLOATS
from paritop.backends.onnxruntime.reading.nodes import Node, Tensor
from paritop.backends.onnxruntime.reading.scopes import taking
from paritop.backends.onnxruntime.rounding.coding import Recoder
from paritop.backends.onnxruntime.rounding.float_copy import FloatRewrite
from paritop.backends.onnxruntime.rounding.quantization import Quantization
from paritop.backends.onnxruntime.runner import OnnxRunner
from paritop.backends.onnxruntime.session import on_cpu
from paritop.backends.shared.float_ops import without_rounding
from paritop.backends.shared.mix_plans import new_constants, require_fitting
from paritop.backends.shared.tensors import require_known
from paritop.core.backend import DecodedConstant
from paritop.core.coded_array import CodedArray
from paritop.core.definitions import Definitions
from paritop.core.graph import Constant, Graph, NumberType
from paritop.core.mixing import MixPlan
from paritop.core.runtime_options import RuntimeOptions
from paritop.core.tensors import Array, Tensors


@final
class OnnxInspector(OnnxRunner):
    def __init__(self, file: OnnxFile, options: RuntimeOptions, sibling: "OnnxInspector | None" = None) -> None:
        """A `sibling` inspects the same file with other options, and shares what it has read."""
        self.source: Quantization = sibling.source if sibling else Quantization(file)
        source, self._sibling = self.source, sibling
        self._nodes = {node.name: node for node in file.nodes}
        plain = [
            name for name in file.tensors if name in source.stored and source.constants.get(name) is source.stored[name]
        ]
        super().__init__(file, options, plain, source.coded, source.recoder)

    def graph(self) -> Graph:
        return self._graph

    @cached_property
    def _graph(self) -> Graph:
        return self._sibling.graph() if self._sibling else read_graph(self.source, self.evaluate)

    def definitions(self) -> Definitions:
        return read_definitions(self.file, self.of_types([Tensor.FLOAT]))

    def of_types(self, codes: Collection[int]) -> set[str]:
        """The tensors that the file is known to hold in one of these element types."""
        return {name for name, code in self.source.types.items() if code in codes}

    def constant(self, name: str) -> DecodedConstant:
        require_known([name], self.source.constants, "constant")
        return self.source.constants[name].read()

    def coded_constant(self, name: str) -> tuple[CodedArray, Array] | None:
        return self.source.constants[name].coded()

    def float_copy(self, constants: Tensors, clips: Mapping[str, tuple[float, float]]) -> "OnnxFloatCopy":
        require_known(constants, self.source.constants, "constant")
        return OnnxFloatCopy(self, constants, clips, on_cpu(self._options))  # It tests the file, and no accelerator.

    def write_mixed(self, plan: MixPlan, path: Path) -> list[Path]:
        require_fitting(plan, self.graph())
        mixed = MixedRewrite(recalibrated(self.source, plan), plan.activations, new_constants(plan), plan.clips)
        return save(mixed.file, path)

    def compute_in_float64(self, inputs: Tensors, overrides: Tensors, names: Sequence[str]) -> Tensors:
        """Compute these tensors in float64, without any of the file's rounding."""
        return self._unrounded.compute_in_float64(inputs, overrides, names)

    @cached_property
    def _unrounded(self) -> "OnnxFloatCopy":
        return self.float_copy({}, {})

    def _float_node(self, op: str) -> Node | None:
        return None if op in self.source.forms or op in self.source.unknown else self._nodes[op]

    def _stored_values(self, name: str) -> Array | None:
        return stored.values() if (stored := self.source.constants.get(name)) else None

    def _taking(self, ways: Mapping[str, bool]) -> "OnnxInspector":
        return OnnxInspector(replace(self.file, nodes=list(taking(self.file.nodes, ways))), self._options)


@final
class OnnxFloatCopy(OnnxRunner):
    def __init__(
        self,
        original: OnnxInspector,
        constants: Tensors,
        clips: Mapping[str, tuple[float, float]],
        options: RuntimeOptions,
    ) -> None:
        self._original, self._rewrite = original, FloatRewrite(original.source, constants, clips)
        file = self._rewrite.file
        stored = original.source.constants.keys() & {*file.tensors, *file.supplied}
        super().__init__(file, options, stored, {}, Recoder({}, file.opset))

    def graph(self) -> Graph:
        return self._graph

    @cached_property
    def _graph(self) -> Graph:
        graph = self._original.graph()
        return replace(
            graph,
            ops=without_rounding(graph.ops),
            bodies=without_rounding(graph.bodies),
            constants={name: self._as_float(name, each) for name, each in graph.constants.items()},
            grids={},
            has_float_copy=False,
        )

    def definitions(self) -> Definitions:
        return read_definitions(self.file, self._original.of_types([Tensor.FLOAT, *NARROW_FLOATS]))

    def _as_float(self, name: str, constant: Constant) -> Constant:
        if constant.stored_as in (NumberType.WHOLE, NumberType.UNKNOWN):
            return constant
        values = tuple(self._rewrite.values(name).real.ravel().tolist()) if constant.values else ()
        return Constant(constant.shape, NumberType.FP32, values)

    def constant(self, name: str) -> DecodedConstant:
        require_known([name], self._original.source.constants, "constant")
        return DecodedConstant(self._rewrite.values(name))

    def compute(self, inputs: Tensors, overrides: Tensors, names: Sequence[str]) -> Tensors:
        return super().compute(self._real(inputs), overrides, names)

    def compute_in_float64(self, inputs: Tensors, overrides: Tensors, names: Sequence[str]) -> Tensors:
        from paritop.backends.onnxruntime import float64  # It needs the whole onnx package, which is slow to import.

        require_known(overrides, self._tensors)
        cut, feeds, ends = self._fed_cut(overrides, [name for name in names if name in self._tensors], {})
        given = {cut.own(name): value for name, value in self._real(inputs).items()}
        given |= {fed: overrides[name] for fed, (name, _) in feeds.items()}
        found = float64.run(self.file, self._part(cut, dict.fromkeys(ends.values())), given)
        return {name: found[end] for name, end in ends.items() if end in found}

    def _real(self, inputs: Tensors) -> Tensors:
        """The inputs as real values: quantized ones are dequantized, and fp16 ones widened."""
        source, found = self._original.source, dict(inputs)
        for name, array in inputs.items():
            if name in source.coded and array.dtype.kind in "iu":
                found[name] = self._original.compute({name: array}, {}, [name])[name]
            elif array.dtype == np.float16:
                found[name] = array.astype(np.float32)
        return found

    def _float_node(self, op: str) -> Node | None:
        return self._rewrite.operators.get(op)

    def _stored_values(self, name: str) -> Array | None:
        if name in self.file.supplied:
            return self.file.supplied[name].read()
        tensor = self.file.tensors.get(name)
        return None if tensor is None else self.file.array(tensor)

    def _taking(self, ways: Mapping[str, bool]) -> "OnnxFloatCopy":
        return OnnxFloatCopy(self._original._taking(ways), self._rewrite.constants, self._rewrite.clips, self._options)
