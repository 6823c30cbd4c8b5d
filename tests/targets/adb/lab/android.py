"""Making a lab device an Android phone: with a real userland where one is given, else with a stand-in on glibc."""

import os
import re
import shutil
import subprocess
from pathlib import Path

from targets.adb.lab.lab import Device, Lab

VARIABLE = "PARITOP_TEST_ANDROID"
_PHONE_PROGRAMS = {
    "/usr/bin/mksh": "sh",
    "/usr/bin/toybox": "cat chmod du find grep ls mkdir mv rm rmdir sleep sync tail touch uname wc",
}
"""A phone's shell and utilities, used where their Debian packages are installed."""


def userland(name: str) -> Path | None:
    """`name` is x86_64 or arm64."""
    return Path(os.environ[VARIABLE], f"system-{name}") if os.environ.get(VARIABLE) else None


def stand_in(folder: Path, library: Path) -> Path:
    """A /system that has what `library` imports."""
    source = Path(__file__).with_name("bionic.c")
    listing = subprocess.run(["nm", "-Du", library], capture_output=True, text=True, check=True).stdout
    names = set(re.findall(r"(\w+)@LIBC", listing)) - set(re.findall(r"BIONIC\((\w+)\) ", source.read_text()))
    forwards = (f".globl to_{name}\nto_{name}: jmp {name}@PLT\n.symver to_{name}, {name}@LIBC\n" for name in names)
    (folder / "forwards.s").write_text("".join(forwards))
    (folder / "versions").write_text("LIBC {};")
    for name in ("bin", "lib64"):
        (folder / name).mkdir()
    flags = ["-shared", "-fPIC", "-w", "-Wl,--version-script=versions,-z,noexecstack"]
    subprocess.run(["gcc", *flags, source, "forwards.s", "-lm", "-o", "lib64/libc.so"], cwd=folder, check=True)
    for name in ("libm.so", "libdl.so", "liblog.so"):
        (folder / "lib64" / name).symlink_to("libc.so")
    (folder / "bin/linker64").symlink_to("/lib64/ld-linux-x86-64.so.2")
    return folder


def attach_phone(
    lab: Lab, system: Path, sdk: int = 34, page_size: int = 4096, dumpsys: str = "", driver: Path | None = None
) -> Device:
    getprop = f"case $1 in *sdk) echo {sdk};; *release) echo 14;; *abi) echo x86_64;; *model) echo Phone;; esac"
    programs = {"getprop": getprop, "getconf": f'[ "$1" = PAGESIZE ] && echo {page_size}', "dumpsys": dumpsys}
    phone = lab.attach(programs=programs, driver=driver)
    for program, names in _PHONE_PROGRAMS.items():
        for name in names.split() if Path(program).exists() else ():
            (phone.root / "data/bin" / name).symlink_to(program)
    shutil.copytree(system, phone.root / "system", symlinks=True)
    return phone


CPU, GPU, DEDICATED = 2, 3, 4


def install_nnapi(system: Path, *devices: tuple[str, int, bool]) -> Path:
    """Give a /system an NNAPI that has these devices, each with its name, its type and whether it takes operators."""
    listed = ", ".join(
        f'{{"{name}", {kind}, {able:d}}}' for name, kind, able in (("nnapi-reference", CPU, 1), *devices)
    )
    library, flags = system / "lib64/libneuralnetworks.so", ["-shared", "-fPIC", "-nostdlib", "-fno-stack-protector"]
    source = Path(__file__).with_name("neuralnetworks.c")
    subprocess.run(["gcc", *flags, "-w", f"-DDEVICES={listed}", source, "-o", library], check=True)
    shutil.copy(library, system / "lib64/libandroid.so")  # It has ASharedMemory_create.
    return library
