"""Asking a device what it is, and deciding whether it can run models. Nothing is written to it."""

import re
from dataclasses import dataclass

from paritop.targets.adb.connection.device_connection import DeviceConnection
from paritop.targets.adb.platforms import OLDEST_GLIBC, OLDEST_SDK, PLATFORMS, Platform
from paritop.targets.adb.storage.layout import DEVICE_ROOT

_SCRIPT = f"""
exec 2>/dev/null
echo "system=$(uname -s)"
echo "machine=$(uname -m)"
echo "hostname=$(uname -n)"
echo "board=$(tr -d '\\000' </proc/device-tree/model)"
echo "sdk=$(getprop ro.build.version.sdk)"
echo "android=$(getprop ro.build.version.release)"
echo "abi=$(getprop ro.product.cpu.abi)"
echo "model=$(getprop ro.product.model)"
echo "libc=$(getconf GNU_LIBC_VERSION)"
echo "page=$(getconf PAGESIZE)"
for loader in {" ".join({entry.loader for entry in PLATFORMS.values()})}; do [ -e $loader ] && echo "$loader=yes"; done
folder={DEVICE_ROOT}
while [ ! -e "$folder/" ]; do folder=${{folder%/*}}; done
[ -w "$folder/" ] && echo writable=yes
exit 0
"""
_STATE_PROBLEMS = {
    "absent": "is not attached. Plug it in or run `adb connect`, and compare its serial with `paritop devices`",
    "unauthorized": "has not authorized this computer. Unlock it and accept the USB debugging prompt",
    "offline": "is offline. Reconnect it, or run `adb reconnect offline`",
    "no permissions": "may not be opened by this user. Add a udev rule for it, and plug it in again",
    "authorizing": "is still connecting. Wait a moment",
    "connecting": "is still connecting. Wait a moment",
}


@dataclass(frozen=True, kw_only=True)
class DeviceInfo:
    name: str = ""
    title: str = ""
    """Such as "Linux aarch64"."""
    platform: Platform | None = None
    """None if it cannot run models."""
    problem: str = ""
    sdk: int = 0
    """Android's API level."""
    page_size: int = 4096


def state_problem(serial: str, state: str) -> str:
    """Why a device that adb does not list as "device" cannot be used."""
    return f"{serial} " + _STATE_PROBLEMS.get(state, f"is in {state} mode. Start it normally")


async def read_device_info(connection: DeviceConnection) -> DeviceInfo:
    if "shell_v2" not in await connection.features():
        return DeviceInfo(
            problem=f"{connection.serial} has an adbd without the shell v2 protocol (2016). Update its adbd"
        )
    lines = (await connection.run(_SCRIPT, "being identified")).splitlines()
    return identify(
        connection.serial, {key: value.strip() for key, _, value in (line.partition("=") for line in lines)}
    )


def identify(serial: str, facts: dict[str, str]) -> DeviceInfo:
    sdk, page_size = _number(facts.get("sdk", "")), _number(facts.get("page", "")) or 4096
    if sdk:
        name, title = facts.get("model", ""), f"Android {facts.get('android', '')} {facts.get('abi', '')}".strip()
        platform = PLATFORMS.get(facts.get("abi", ""))
        problem = _android_problem(platform, sdk, facts)
    else:
        name = facts.get("board") or facts.get("hostname", "")
        title = f"{facts.get('system', '')} {facts.get('machine', '')}".strip() or "an unknown system"
        platform = PLATFORMS.get(f"{facts.get('system', '')}-{facts.get('machine', '')}".lower())
        problem = _linux_problem(platform, title, facts)
    if not problem and "writable" not in facts:
        problem = f"does not let adb write to {DEVICE_ROOT}. Create that folder for adbd's user, and reconnect"
    if problem:
        platform = None
    problem = problem and f"{serial} {problem}"
    return DeviceInfo(name=name, title=title, platform=platform, problem=problem, sdk=sdk, page_size=page_size)


def _android_problem(platform: Platform | None, sdk: int, facts: dict[str, str]) -> str:
    if platform is None or not platform.android or platform.loader not in facts:
        abis = " or ".join(entry.abi for entry in PLATFORMS.values() if entry.android)
        kind = f"has no {platform.loader}" if platform else f"has the ABI {facts.get('abi')}"
        return f"{kind}, so there is no runner for it. Use a 64-bit device ({abis})"
    return "runs an Android that is too old for the runtimes. Use Android 7 or newer" if sdk < OLDEST_SDK else ""


def _linux_problem(platform: Platform | None, title: str, facts: dict[str, str]) -> str:
    glibc = tuple(map(int, re.findall(r"\d+", facts.get("libc", ""))[:2]))
    needed = "glibc {}.{} or newer".format(*OLDEST_GLIBC)
    if platform is None:
        return f"runs {title}, for which there is no runner. Use a device with one of {', '.join(PLATFORMS)}"
    if platform.loader not in facts:
        return f"has no 64-bit glibc ({platform.loader}). Use a system image with {needed}"
    if glibc and glibc < OLDEST_GLIBC:
        return f"has {facts['libc']}, which is too old for the runtimes. Use a system image with {needed}"
    return ""


def _number(text: str) -> int:
    return int(text) if text.isdecimal() else 0
