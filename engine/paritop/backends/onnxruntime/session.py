"""Running an ONNX file. It needs no package but onnxruntime, so it also serves in a user's own environment."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import onnxruntime
from onnxruntime.capi.onnxruntime_pybind11_state import EPFail

from paritop.backends.onnxruntime.placement import Share, logged_shares, recorded_shares
from paritop.backends.onnxruntime.plugins import adapter_of, plugin_device
from paritop.core.acceleration import Acceleration
from paritop.core.backend import ModelLoader
from paritop.core.runtime_options import RuntimeOptions
from paritop.core.system import cpu_count
from paritop.core.tensors import Array, Tensors
from paritop.errors import UnavailableError

CPU = "CPUExecutionProvider"
_TELLS_SHARES = hasattr(onnxruntime.InferenceSession, "get_provider_graph_assignment_info")

onnxruntime.disable_telemetry_events()  # Its Windows build does not read ORT_DISABLE_TELEMETRY.


class LoadedOnnxModel:
    is_reusable = False

    def __init__(self, model: Path | bytes, settings: Any, options: RuntimeOptions) -> None:
        self._device = plugin_device(options)
        providers = chosen_providers(options)
        must_take_all = bool(providers) and providers[0] != CPU and not _TELLS_SHARES  # Nothing less proves it ran any.
        if providers:
            settings.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
        if must_take_all:
            providers, options = providers[:1], replace(options, providers=options.providers[:1])
            settings.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
        try:
            self._session = open_session(model, settings, options)
        except Exception as problem:
            if (must_take_all or self._device) and isinstance(model, Path):
                onnxruntime.InferenceSession(model, providers=[CPU])  # A broken model raises its own error.
            if must_take_all:
                raise UnavailableError(
                    f"{providers[0]} did not start or take the whole model, and onnxruntime {onnxruntime.__version__} "
                    "cannot say how much it would take. Upgrade it to 1.24 or later",
                    str(problem),
                ) from None
            if self._device and not isinstance(problem, EPFail):
                cause = " ".join(str(problem).split())
                raise UnavailableError(
                    f"{providers[0]} refuses this model ({cause}). Check which operators it supports"
                ) from None
            # The errors of a model have classes of their own.
            if providers in ([], [CPU]) or not isinstance(problem, (RuntimeError, ValueError, EPFail)):
                raise
            raise _not_started(providers, str(problem)) from None
        self._shares = _shares(self._session, model, options)
        self._nodes = sum(each.nodes for each in self._shares.values())
        self.notes = [f"{providers[0]} took every node"] if must_take_all else []
        if not self._device:
            self.notes += [f"{name} took {own.nodes} of {self._nodes} nodes" for name, own in self._shares.items()]

    def acceleration(self) -> Acceleration | None:
        if not self._device:
            return None
        (adapter, is_software), own = adapter_of(self._device), self._shares.get(self._device.ep_name)
        return Acceleration(
            adapter=adapter,
            is_software=is_software,
            taken=own.nodes if own else None,
            operators=self._nodes or None,
            fallen_back=tuple(dict.fromkeys(self._shares[CPU].types)) if CPU in self._shares else (),
        )

    def run(self, signature: str, inputs: Tensors, output_names: list[str]) -> list[Array]:
        return list(self._session.run(output_names, inputs))


def chosen_providers(options: RuntimeOptions) -> list[str]:
    """The full names of the providers that were asked for, if any."""
    device = plugin_device(options)
    return [device.ep_name] if device else [installed_provider(name) for name in options.providers]


def open_session(model: Path | bytes, settings: Any, options: RuntimeOptions) -> Any:
    if device := plugin_device(options):
        settings.add_provider_for_devices([device], dict(options.plugin_options))
    providers = None if device else chosen_providers(options) or [CPU]
    return onnxruntime.InferenceSession(model, settings, providers=providers, enable_fallback=False)


def on_cpu(options: RuntimeOptions) -> RuntimeOptions:
    return replace(options, providers=(), gpu="", plugin="")


def find_weights_in(settings: Any, folder: Path) -> None:
    """Tell a session where the external data is, for a model that is given as bytes."""
    settings.add_session_config_entry("session.model_external_initializers_file_folder_path", str(folder.absolute()))


def session_options(options: RuntimeOptions) -> Any:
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


def installed_provider(name: str) -> str:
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


def _shares(session: Any, model: Path | bytes, options: RuntimeOptions) -> dict[str, Share]:
    """The nodes that each provider runs. Raises UnavailableError if the first one that was asked for runs none."""
    providers = chosen_providers(options)
    if dropped := [name for name in providers if name not in session.get_providers()]:
        raise _not_started(dropped)
    if not providers or not _TELLS_SHARES:
        return {}
    verbose = session_options(options)
    verbose.log_severity_level = 0
    shares = recorded_shares(session) or logged_shares(lambda: open_session(model, verbose, options))
    if providers[0] != CPU and not (providers[0] in shares and shares[providers[0]].nodes):
        raise UnavailableError(
            f"{providers[0]} took none of the model's nodes, so it would test nothing. "
            "Check which operators and types it supports"
        )
    return shares


class OnnxLoader:
    version: str = onnxruntime.__version__

    def load(self, path: Path, options: RuntimeOptions) -> LoadedOnnxModel:
        if options.expose:
            raise UnavailableError("inner tensors cannot be outputs in the `python` of a [[target]]")
        return LoadedOnnxModel(path, session_options(options), options)


BACKEND: ModelLoader = OnnxLoader()
