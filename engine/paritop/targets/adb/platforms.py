"""The kinds of device that paritop can build a runner for."""

import platform
import sys
from dataclasses import dataclass

from paritop.core import system

OLDEST_GLIBC = (2, 28)
"""What the runtimes' wheels need."""
OLDEST_SDK = 24
"""Android 7, which ONNX Runtime and adb's shell protocol need."""
_ANDROID_LOADER = "/system/bin/linker64"


@dataclass(frozen=True)
class Platform:
    abi: str
    machine: str
    """As `uname -m` prints it."""
    loader: str
    """The dynamic linker. A device without it has another libc, or a 32-bit userland."""

    @property
    def android(self) -> bool:
        return self.loader == _ANDROID_LOADER

    @property
    def zig_target(self) -> str:
        if self.android:  # Only for its headers: see native/main.c.
            return f"{self.machine}-linux-musl"
        return f"{self.machine}-linux-gnu.{OLDEST_GLIBC[0]}.{OLDEST_GLIBC[1]}"

    @property
    def wheel_tags(self) -> list[str]:
        """The platform tags to ask pip for. The oldest glibc is first, so pip prefers it."""
        return [f"manylinux_2_{minor}_{self.machine}" for minor in range(17, 42)]

    @property
    def is_host(self) -> bool:
        here = system.NAME == system.LINUX and platform.machine() == self.machine and sys.maxsize > 2**32
        return here and not self.android


PLATFORMS = {
    entry.abi: entry
    for entry in (
        Platform("arm64-v8a", "aarch64", _ANDROID_LOADER),
        Platform("x86_64", "x86_64", _ANDROID_LOADER),
        Platform("linux-x86_64", "x86_64", "/lib64/ld-linux-x86-64.so.2"),
        Platform("linux-aarch64", "aarch64", "/lib/ld-linux-aarch64.so.1"),
    )
}
