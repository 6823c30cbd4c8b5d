"""Finding adb itself, which is needed only to start a server."""

import os
from pathlib import Path

from paritop.core import system
from paritop.core.programs import find_program

_STUDIO_SDKS = {system.WINDOWS: "~/AppData/Local/Android/Sdk", system.MACOS: "~/Library/Android/sdk"}
_INSTALLERS = {
    system.WINDOWS: "winget install Google.PlatformTools",
    system.MACOS: "brew install --cask android-platform-tools",
}


def find_adb() -> str:
    """The path of adb, or "". The user's own comes first, since another version would restart their server."""
    if chosen := os.environ.get("ADBUTILS_ADB_PATH"):
        return chosen
    sdks = [*map(os.environ.get, ("ANDROID_HOME", "ANDROID_SDK_ROOT")), _STUDIO_SDKS.get(system.NAME, "~/Android/Sdk")]
    tools = [os.path.expanduser(Path(sdk, "platform-tools")) for sdk in sdks if sdk]  # noqa: PTH111
    try:
        return find_program("adb", Path(), {"PATH": os.pathsep.join([*os.get_exec_path(), *tools])})
    except FileNotFoundError:
        return _bundled()


def install_command() -> str:
    return _INSTALLERS.get(system.NAME, "sudo apt install adb")


def _bundled() -> str:
    """The adb that adbutils ships, or "". It has none for Apple silicon or for Linux on Arm."""
    import adbutils

    try:
        return str(adbutils.adb_path())
    except adbutils.AdbError:
        return ""
