"""What ncnn's Vulkan kernels have made of a network. Whatever a GPU lacks, ncnn turns off without a word."""

from typing import Any

import ncnn

from paritop.backends.shared.vulkan import no_adapter, no_fp16
from paritop.core.acceleration import Acceleration
from paritop.errors import UnavailableError

_CPU_TYPE = 3
_COMPUTE_NOTHING = ("Input", "MemoryData", "Noop", "Split")


def require_adapter() -> None:
    if not hasattr(ncnn, "get_gpu_count"):
        raise UnavailableError("this build of ncnn has no Vulkan kernels. Install one that has them")
    if not ncnn.get_gpu_count():
        raise no_adapter("ncnn")


def acceleration_of(net: Any, precision: str) -> Acceleration:
    """What the GPU runs of a loaded network. Raises UnavailableError unless it runs a part in this precision."""
    adapter = ncnn.get_gpu_info(ncnn.get_default_gpu_index())
    if not net.opt.use_vulkan_compute:
        raise UnavailableError(f"ncnn could not start on {adapter.device_name()}. Check its Vulkan driver")
    if precision == "fp16" and not net.opt.use_fp16_arithmetic:
        raise no_fp16("ncnn", adapter.device_name())
    layers = [each for each in net.layers() if each.type not in _COMPUTE_NOTHING]
    left = [each.type for each in layers if not each.support_vulkan]
    if len(left) == len(layers):
        raise UnavailableError("ncnn has a Vulkan kernel for none of the model's layers, so the GPU would test nothing")
    return Acceleration(
        adapter=adapter.device_name(),
        is_software=adapter.type() == _CPU_TYPE,
        taken=len(layers) - len(left),
        operators=len(layers),
        fallen_back=tuple(dict.fromkeys(left)),
    )
