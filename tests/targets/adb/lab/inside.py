"""The first process of the lab's namespaces. It starts daemons on request, and they all die when it exits.

adbd gives a shell to anyone who connects, so it is only ever started from here, where there is no network.
"""

import ctypes
import errno
import fcntl
import json
import os
import platform
import socket
import struct
import subprocess
import sys
from pathlib import Path

libc = ctypes.CDLL(None, use_errno=True)
MS_BIND, MS_REC = 0x1000, 0x4000


def check(result):
    if result:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def mount(source, target, kind=None, flags=MS_BIND | MS_REC):
    check(libc.mount(os.fsencode(source), os.fsencode(target), kind, ctypes.c_ulong(flags), None))


def raise_loopback():
    set_flags, up = 0x8914, 1
    with socket.socket() as handle:
        fcntl.ioctl(handle, set_flags, struct.pack("16sH22x", b"lo", up))


def forbid_vsock():
    """adbd listens on vsock too, which passes through network namespaces. Descendants inherit the filter."""
    socket_call = {"x86_64": 41, "aarch64": 198}[platform.machine()]
    load, jump_if_equal, give = 0x20, 0x15, 0x06
    steps = [
        (load, 0, 0, 0),  # the system call's number
        (jump_if_equal, 0, 3, socket_call),
        (load, 0, 0, 16),  # its first argument
        (jump_if_equal, 0, 1, socket.AF_VSOCK),
        (give, 0, 0, 0x00050000 | errno.EAFNOSUPPORT),
        (give, 0, 0, 0x7FFF0000),  # allow
    ]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    no_new_privileges, set_seccomp, filter_mode = 38, 22, 2
    check(libc.prctl(no_new_privileges, *map(ctypes.c_ulong, (1, 0, 0, 0))))
    check(libc.prctl(set_seccomp, ctypes.c_ulong(filter_mode), struct.pack("HP", len(steps), ctypes.addressof(code))))


def hide_usb():
    """The lab's adb server must not claim a developer's phone."""
    for folder in ("/dev/bus/usb", "/sys/bus/usb"):
        if Path(folder).is_dir():
            mount("tmpfs", folder, b"tmpfs", 0)


def furnish(root: Path, adbd: str, driver: str):
    """A device sees the system's programs and the prefix of its Vulkan driver, and otherwise only its own folder."""
    if (root / "proc").exists():
        return
    for name in ("usr", "bin", "sbin", "lib", "lib64", "etc", "proc", "dev/null", "dev/urandom", "sys"):
        outer, inner = Path("/", name), root / name
        inner.parent.mkdir(exist_ok=True)
        if outer.is_symlink():
            inner.symlink_to(outer.readlink())
        elif outer.exists():
            inner.mkdir() if outer.is_dir() else inner.touch()
            mount(outer, inner)
    mount(root / "class", root / "sys/class")  # The host's battery and fans are not the device's.
    if driver and not (root / (prefix := Path(driver).parents[3]).relative_to("/")).exists():
        (root / prefix.relative_to("/")).mkdir(parents=True)
        mount(prefix, root / prefix.relative_to("/"))
    (root / "tmp").mkdir(exist_ok=True)  # Mesa crashes without it.
    (root / "adbd").mkdir()
    mount(adbd, root / "adbd")


def start_device(root: str, adbd: str, program: str, port: int, storage_bytes: int | None, driver: str):
    furnish(Path(root), adbd, driver)
    if storage_bytes:
        check(libc.mount(b"tmpfs", f"{root}/data/local/tmp".encode(), b"tmpfs", 0, b"size=%d" % storage_bytes))
    triplet = f"{platform.machine()}-linux-gnu"
    loader = next(Path(adbd).glob(f"**/{triplet}/ld-linux*")).relative_to(adbd)
    libraries = f"/adbd/lib/{triplet}:/adbd/usr/lib/{triplet}:/adbd/usr/lib/{triplet}/android"
    subprocess.Popen(
        [f"/adbd/{loader}", "--library-path", libraries, f"/adbd/{program}"],
        env={
            "ADBD_PORT": str(port),
            "PATH": "/data/bin:/usr/bin:/bin",
            "LD_LIBRARY_PATH": "/system/lib64",
            "VK_ICD_FILENAMES": driver or "/none",
        },
        preexec_fn=lambda: (os.chroot(root), os.chdir("/")),
    )


def start_server(listener: int, adb: str, home: str):
    environment = {"HOME": home, "TMPDIR": home, "ADB_MDNS": "0", "ADB_EMU": "0", "ADB_USB": "0"}
    subprocess.Popen([adb, "-L", f"acceptfd:{listener}", "server", "nodaemon"], env=environment, pass_fds=[listener])
    os.close(listener)


def main():
    control = socket.socket(fileno=int(sys.argv[1]))
    if os.getpid() != 1 or os.stat("/proc/self/ns/net").st_ino == int(sys.argv[2]):  # noqa: PTH116
        sys.exit("not in private namespaces")
    raise_loopback()
    forbid_vsock()
    hide_usb()
    while True:
        control.send(b"ready")
        request, descriptors, _, _ = socket.recv_fds(control, 65536, 1)
        if not request:
            return
        (start_server if descriptors else start_device)(*descriptors, **json.loads(request))


if __name__ == "__main__":
    main()
