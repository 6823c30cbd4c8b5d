"""The GPUs that this machine's Vulkan drivers offer. Only workers ask, since a driver may crash its process."""

import ctypes
import struct
from functools import cache
from typing import NamedTuple

from paritop.core import system
from paritop.errors import SEE_DOCTOR, UnavailableError

_LOADERS = {system.WINDOWS: "vulkan-1.dll", system.MACOS: "libvulkan.1.dylib"}
_VERSION_1_1 = (1 << 22) | (1 << 12)
_APPLICATION_INFO, _INSTANCE_CREATE_INFO, _FEATURES_2, _FLOAT16_FEATURES = 0, 1, 1_000_059_000, 1_000_082_000
_CPU = 4
_MOST_ADAPTERS, _STRUCT_BYTES = 32, 2048


class Adapter(NamedTuple):
    name: str
    is_software: bool
    has_fp16: bool
    """The driver says that its shaders can compute in fp16. Only computing shows that a runtime's do."""


@cache
def adapters() -> tuple[Adapter, ...]:
    """Return the adapters in Vulkan's own order. There are none if the loader or a driver is missing."""
    try:
        loader = ctypes.CDLL(_LOADERS.get(system.NAME, "libvulkan.so.1"))
    except OSError:
        return ()
    application = _struct("IPPIPII", _APPLICATION_INFO, 0, 0, 0, 0, 0, _VERSION_1_1)
    wanted, instance = _struct("IPIP", _INSTANCE_CREATE_INFO, 0, 0, ctypes.addressof(application)), ctypes.c_void_p()
    if loader.vkCreateInstance(wanted, None, ctypes.byref(instance)):
        return ()
    try:
        count, handles = ctypes.c_uint32(_MOST_ADAPTERS), (ctypes.c_void_p * _MOST_ADAPTERS)()
        if loader.vkEnumeratePhysicalDevices(instance, ctypes.byref(count), handles) < 0:
            return ()
        return tuple(_read(loader, ctypes.c_void_p(handle)) for handle in handles[: count.value])
    finally:
        loader.vkDestroyInstance(instance, None)


def adapter_named(name: str) -> Adapter | None:
    """Return the adapter that a runtime has named. Runtimes may add to the driver's name, or cut it short."""
    return next((each for each in adapters() if name and (each.name in name or name in each.name)), None)


def no_adapter(runtime: str) -> UnavailableError:
    return UnavailableError(f"{runtime} found no GPU. {SEE_DOCTOR}, which says how to install a software driver")


def no_fp16(runtime: str, adapter: str) -> UnavailableError:
    return UnavailableError(
        f"{runtime} does not compute in fp16 on {adapter}, so this would test nothing. "
        f"{SEE_DOCTOR}, which says how to install a driver that does"
    )


def _read(loader: ctypes.CDLL, handle: ctypes.c_void_p) -> Adapter:
    properties, float16 = _struct(""), _struct("I", _FLOAT16_FEATURES)
    loader.vkGetPhysicalDeviceProperties(handle, properties)
    loader.vkGetPhysicalDeviceFeatures2(handle, _struct("IP", _FEATURES_2, ctypes.addressof(float16)))
    kind, name = struct.unpack_from("16xI256s", properties)
    has_fp16 = bool(struct.unpack_from("IPI", float16)[2])
    return Adapter(name.partition(b"\0")[0].decode(errors="replace"), kind == _CPU, has_fp16)


def _struct(layout: str, *fields: int) -> "ctypes.Array[ctypes.c_char]":
    """A C struct that starts with these fields, and has room for the rest as zeros."""
    return ctypes.create_string_buffer(struct.pack(layout, *fields), _STRUCT_BYTES)
