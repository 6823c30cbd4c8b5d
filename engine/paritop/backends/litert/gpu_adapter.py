"""The adapter that LiteRT's GPU accelerator picks, and a test by computing that it works in a precision."""

from functools import cache
from typing import Any, NamedTuple

import numpy as np

from paritop.backends.litert.gpu_log import GpuLog
from paritop.backends.litert.packing import packed
from paritop.backends.litert.schema import schema
from paritop.backends.litert.subgraph import TfliteOperator, TfliteSubgraph, TfliteTensor
from paritop.backends.shared import vulkan
from paritop.errors import SEE_DOCTOR, UnavailableError

_TITLE = "LiteRT"
_TRIAL = np.array([3, 300, 0, 0], np.float32)
"""The test input. Every type holds the square of the first value, and that of the second is beyond fp16's range."""


class GpuAdapter(NamedTuple):
    environment: Any
    name: str
    is_software: bool

    def compile(self, content: bytes, in_fp16: bool, with_cpu: bool) -> Any:
        """Return a `CompiledModel`. Without `with_cpu` it raises RuntimeError unless the GPU takes every operator."""
        from ai_edge_litert.compiled_model import CompiledModel, GpuOptions, HardwareAccelerator, Options

        hardware = HardwareAccelerator.GPU | HardwareAccelerator.CPU if with_cpu else HardwareAccelerator.GPU
        options = Options(hardware, gpu_options=GpuOptions(enforce_f32=not in_fp16))
        return CompiledModel.from_buffer(content, environment=self.environment, options=options)


@cache
def _environment() -> tuple[Any, GpuLog]:
    """LiteRT's connection to the GPU, with the log in which it names the adapter at its first use."""
    try:
        from ai_edge_litert.compiled_model import Environment, GpuOptions  # noqa: F401
    except ImportError:
        raise UnavailableError("this LiteRT has no GPU accelerator for Python. Upgrade ai-edge-litert") from None
    with (log := GpuLog()).listening():
        return Environment.create(), log


def disconnect() -> None:
    """Drop the connection to the GPU after an error of the driver, so that the next model gets a new one."""
    _environment.cache_clear()
    working_adapter.cache_clear()


@cache
def working_adapter(in_fp16: bool) -> GpuAdapter:
    """The GPU adapter, tested in this precision. Raises UnavailableError if there is none that works.

    One that lacks fp16 would silently compute in fp32.
    """
    environment, log = _environment()
    adapter, content = GpuAdapter(environment, "", False), _squaring_model()
    try:
        with log.listening():
            model = adapter.compile(content, in_fp16, with_cpu=False)
            inputs, outputs = model.create_input_buffers(0), model.create_output_buffers(0)
            inputs[0].write(_TRIAL)
            model.run_by_index(0, inputs, outputs)
            squares = outputs[0].read(_TRIAL.size, np.float32)
    except RuntimeError:
        squares = np.zeros_like(_TRIAL)
    name, is_software = log.adapter
    if squares[0] != _TRIAL[0] ** 2:
        if not name:
            raise vulkan.no_adapter(_TITLE)
        raise UnavailableError(f"{_TITLE}'s GPU kernels do not run on {name}. {SEE_DOCTOR}, which names another driver")
    if in_fp16 and squares[1] == _TRIAL[1] ** 2:
        raise vulkan.no_fp16(_TITLE, name or "this GPU")
    return adapter._replace(name=name, is_software=is_software)


def _squaring_model() -> bytes:
    def tensor(name: str) -> TfliteTensor:
        table = schema.TensorT()
        table.shape = [1, _TRIAL.size]
        return TfliteTensor(name=name, dtype="float32", shape=tuple(table.shape), table=table)

    x, y, code, table = tensor("x"), tensor("y"), schema.OperatorCodeT(), schema.OperatorT()
    code.builtinCode = code.deprecatedBuiltinCode = schema.BuiltinOperator.SQUARE
    square = TfliteOperator(type="SQUARE", code=code, table=table, inputs=[x], outputs=[y])
    return packed(TfliteSubgraph(inputs=[x], outputs=[y], operators=[square]))
