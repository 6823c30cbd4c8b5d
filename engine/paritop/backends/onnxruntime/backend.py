"""ONNX on ONNX Runtime."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

from paritop.backends.onnxruntime import model_info
from paritop.backends.onnxruntime.extra_outputs import with_outputs
from paritop.backends.onnxruntime.inspector import OnnxInspector
from paritop.backends.onnxruntime.model_file import make_node, make_value
from paritop.core.backend import Backend
from paritop.core.model import ModelInfo
from paritop.core.onnx_schema import schema
from paritop.core.runtime_options import RuntimeOptions
from paritop.core.system import cpu_count
from paritop.core.tensors import Array, Tensors
from paritop.errors import UnavailableError

_CPU = "CPUExecutionProvider"


@cache
def _saturates() -> bool:
    """Ask the kernels themselves, with the largest products that there are."""
    feeds = {"a": np.full((4, 64), 255, np.uint8), "b": np.full((64, 16), 127, np.int8)}
    model = schema.ModelProto(ir_version=8, opset_import=[schema.OperatorSetIdProto(version=13)])
    model.graph.node.append(make_node("MatMulInteger", list(feeds), "y"))
    model.graph.input.extend(make_value(name, array.dtype.name) for name, array in feeds.items())
    model.graph.output.append(make_value("y", "int32"))
    session = onnxruntime.InferenceSession(
        model.SerializeToString(), _session_options(RuntimeOptions(threads=1)), [_CPU]
    )
    return bool((session.run(None, feeds)[0] != 64 * 255 * 127).any())


class LoadedOnnxModel:
    def __init__(self, path: Path, options: RuntimeOptions) -> None:
        providers = [_installed(name) for name in options.providers] or [_CPU]
        settings = _session_options(options)
        if options.providers:
            settings.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
        with with_outputs(path, options.expose) as file:
            try:
                self._session = onnxruntime.InferenceSession(file, settings, providers=providers, enable_fallback=False)
            except (RuntimeError, ValueError) as problem:  # The errors of a model have classes of their own.
                if providers == [_CPU]:
                    raise
                raise _not_started(providers, str(problem)) from None
        self.notes = _shares(self._session, providers) if options.providers else []

    def run(self, signature: str, inputs: Tensors, output_names: list[str]) -> list[Array]:
        return list(self._session.run(output_names, inputs))


def _session_options(options: RuntimeOptions) -> Any:
    settings = onnxruntime.SessionOptions()
    settings.log_severity_level = 3
    settings.intra_op_num_threads = options.threads or min(cpu_count(), 8)
    # The other side of the comparison runs at the same time, and needs the cores.
    settings.add_session_config_entry("session.intra_op.allow_spinning", "0")
    if not options.optimise:
        settings.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    if options.exact_sums:
        settings.add_session_config_entry("session.x64quantprecision", "1")
    return settings


def _installed(name: str) -> str:
    """The provider's full name: `cuda` is enough for CUDAExecutionProvider."""
    available: list[str] = onnxruntime.get_available_providers()
    for provider in available:
        if name.lower() in (provider.lower(), provider.lower().removesuffix("executionprovider")):
            return provider
    raise UnavailableError(
        f"this onnxruntime has no provider {name}, only {', '.join(available)}. Install a build that has it"
    )


def _not_started(providers: Sequence[str], detail: str = "") -> UnavailableError:
    cause = f" ({' '.join(detail.split())})" if detail else ""
    return UnavailableError(
        f"{', '.join(providers)} did not start{cause}. Check the driver and libraries that it needs"
    )


def _shares(session: Any, providers: list[str]) -> list[str]:
    """What each provider runs. ONNX Runtime gives the CPU whatever the others do not take, and says nothing."""
    if dropped := [name for name in providers if name not in session.get_providers()]:
        raise _not_started(dropped)
    nodes: Counter[str] = Counter()
    for part in session.get_provider_graph_assignment_info():
        nodes[part.ep_name] += len(part.get_nodes())
    if providers[0] != _CPU and not nodes[providers[0]]:
        raise UnavailableError(
            f"{providers[0]} took none of the model's nodes, so it would test nothing. "
            "Check which operators and types it supports"
        )
    return [f"{name} took {count} of {nodes.total()} nodes" for name, count in nodes.items()]


class OnnxRuntimeBackend:
    version: str = onnxruntime.__version__

    def describe(self, path: Path) -> ModelInfo:
        info = model_info.describe(path)
        return replace(info, may_saturate=info.may_saturate and _saturates())

    def load(self, path: Path, options: RuntimeOptions) -> LoadedOnnxModel:
        return LoadedOnnxModel(path, options)

    def inspect(self, path: Path, signature: str, options: RuntimeOptions) -> OnnxInspector:
        providers = [_installed(name) for name in options.providers]
        return OnnxInspector(path, lambda: _session_options(options), providers, options.exact_sums)


BACKEND: Backend = OnnxRuntimeBackend()
