"""Execution providers that are libraries of their own, such as WebGPU's. This also runs in a user's own environment."""

import importlib
import importlib.util
import os
from functools import cache
from pathlib import Path
from typing import Any

import onnxruntime

from paritop.backends.shared import vulkan
from paritop.core import system
from paritop.core.runtime_options import RuntimeOptions
from paritop.errors import UnavailableError

_WEBGPU_PACKAGE, _WEBGPU = "onnxruntime_ep_webgpu", "WebGpuExecutionProvider"
_PREFERRED = ("NPU", "GPU", "CPU")
_offered: dict[Path, list[Any]] = {}
"""The devices of each library. ONNX Runtime registers a library once for the whole process."""


def plugin_device(options: RuntimeOptions) -> Any:
    """Return the `OrtEpDevice` that these options choose, or None if they choose no plugin."""
    if options.plugin:
        return _device_of(options.plugin)
    if not options.gpu:
        return None
    if not importlib.util.find_spec(_WEBGPU_PACKAGE):
        raise UnavailableError(
            'ONNX Runtime\'s GPU kernels are in a plugin that is not installed. Run `pip install "paritop[webgpu]"`'
        )
    return _device_of(_WEBGPU_PACKAGE)


def adapter_of(device: Any) -> tuple[str, bool]:
    """Return the name of a device's adapter, and whether it is a software driver.

    WebGPU does not say which of Vulkan's adapters it took. It takes a software one only where there is no other.
    """
    hardware, is_webgpu = device.device, device.ep_name == _WEBGPU
    if is_webgpu and (found := _vulkan_adapters()):
        real = [each for each in found if not each.is_software]
        return " or ".join(dict.fromkeys(each.name for each in real or found)), not real
    name = hardware.metadata.get("Description") or f"{hardware.vendor} {hardware.type.name}".strip()
    return name, is_webgpu and hardware.type.name == "CPU"


def _vulkan_adapters() -> tuple[vulkan.Adapter, ...]:
    """Vulkan's adapters on Linux. Elsewhere there are none, since WebGPU runs on Metal or Direct3D."""
    return vulkan.adapters() if system.NAME == system.LINUX else ()


@cache
def _device_of(plugin: str) -> Any:
    if not hasattr(onnxruntime, "register_execution_provider_library"):
        raise UnavailableError(f"onnxruntime {onnxruntime.__version__} takes no plugins. Upgrade it")
    os.environ.setdefault("ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER", "1")
    try:
        devices = _register(*_library_of(plugin))
    except Exception as problem:
        cause = " ".join(str(problem).split())
        raise UnavailableError(
            f"the plugin {plugin} did not load ({cause}). Check its name, and that it suits this onnxruntime"
        ) from None
    if not devices:
        raise UnavailableError(f"the plugin {plugin} found no device that it runs on. Check the driver that it needs")
    device = min(devices, key=lambda each: _PREFERRED.index(each.device.type.name))
    if device.ep_name == _WEBGPU and system.NAME == system.LINUX and not _vulkan_adapters():
        raise vulkan.no_adapter("ONNX Runtime")
    return device


def _library_of(plugin: str) -> tuple[Path, str]:
    """Return the library, and the name to register it under. Some plugins call their provider by that name."""
    if Path(plugin).is_absolute():
        return Path(plugin).resolve(), Path(plugin).stem
    package = importlib.import_module(plugin.replace("-", "_"))
    return Path(package.get_library_path()).resolve(), getattr(package, "get_ep_name", lambda: plugin)()


def _register(library: Path, name: str) -> list[Any]:
    if library not in _offered:
        before = len(onnxruntime.get_ep_devices())
        onnxruntime.register_execution_provider_library(name, str(library))
        _offered[library] = list(onnxruntime.get_ep_devices())[before:]
    return _offered[library]
