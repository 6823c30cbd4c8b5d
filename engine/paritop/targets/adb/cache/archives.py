"""Finding native libraries in AAR, APK and .so files, and making private copies of them. It all blocks."""

import hashlib
import re
import shutil
import struct
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from paritop.core.home import cache_dir
from paritop.core.paths import stamp
from paritop.errors import ModelError

MAX_BYTES = 1 << 30
KEPT_COPIES = 64
"""How many extracted libraries stay in the cache. Those that were used longest ago go first."""
_ROLES = {
    "onnxruntime": r"libonnxruntime\.so[.\d]*",
    "litert": r"lib(tensorflowlite(_jni|_c)?|litert)\.so[.\d]*",
    "gpu": r"lib(tensorflowlite_gpu_(jni|delegate)|litert(gpu|clgl|opencl|webgpu|vulkan)accelerator)\.so",
    "c++": r"libc\+\+_shared\.so",
}
_MEMBER = re.compile(r"(?:jni|lib)/([^/]+)/([^/]+)")
_MACHINES = {62: ("x86_64", "linux-x86_64"), 183: ("arm64-v8a", "linux-aarch64")}


@dataclass(frozen=True)
class NativeLibrary:
    """A library of a runtime, where the user or a repository put it."""

    role: str
    abi: str
    file: Path
    member: str = ""

    @property
    def name(self) -> str:
        return self.member.rpartition("/")[2] or self.file.name

    @property
    def is_litert_2(self) -> bool:
        """Whether it is LiteRT 2, judged by its name. LiteRT 1 kept TensorFlow Lite's names for its libraries."""
        return self.name.lower().startswith("liblitert")


def natives_in(file: Path) -> list[NativeLibrary]:
    if role := _role(file.name):
        data = file.read_bytes()
        android, linux = _MACHINES.get(int.from_bytes(data[18:20], "little"), ("another ABI",) * 2)
        if not data.startswith(b"\x7fELF"):
            raise ModelError(f"{file.name} is not a shared library. Build it again")
        return [NativeLibrary(role, linux if b"\0libc.so.6\0" in data else android, file)]
    if file.suffix.lower() not in (".aar", ".apk"):
        return []
    with _archive(file) as archive:
        members = filter(None, map(_MEMBER.fullmatch, archive.namelist()))
        return [NativeLibrary(role, each[1], file, each[0]) for each in members if (role := _role(each[2]))]


def private_copy(file: Path, member: str = "") -> Path:
    """Copy a file or a member of an archive, since a build may overwrite it between its hash and its push."""
    key = hashlib.sha256(repr((file, stamp(file), member)).encode()).hexdigest()[:32]
    copies = cache_dir("runtimes") / "copies"
    copy = copies / key / (member.rpartition("/")[2] or file.name)
    if not copy.exists():
        copy.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=copy.parent) as scratch, _reading(file, member) as original:
            with Path(scratch, copy.name).open("wb") as output:
                shutil.copyfileobj(original, output)
            Path(output.name).replace(copy)
    copy.parent.touch()
    with suppress(OSError):  # Another paritop is tidying too.
        for old in sorted(copies.iterdir(), key=lambda each: each.stat().st_mtime)[:-KEPT_COPIES]:
            shutil.rmtree(old)
    return copy


def digest_of(file: Path) -> str:
    with file.open("rb") as opened:
        return hashlib.file_digest(opened, "sha256").hexdigest()


def largest_page(file: Path) -> int | None:
    """The largest page size with which a 64-bit library can be loaded: the least alignment of its segments."""
    with file.open("rb") as opened, suppress(struct.error, OverflowError, ValueError, OSError):
        magic, start, size, count = struct.unpack("<5s27xQ14xHH", opened.read(58))
        if magic == b"\x7fELF\x02":
            opened.seek(start)
            segments = [struct.unpack_from("<I44xQ", opened.read(size)) for _ in range(count)]
            return int(min(alignment for kind, alignment in segments if kind == 1))
    return None


def _role(name: str) -> str:
    return next((role for role, pattern in _ROLES.items() if re.fullmatch(pattern, name, re.IGNORECASE)), "")


@contextmanager
def _archive(file: Path) -> Iterator[zipfile.ZipFile]:
    try:
        with zipfile.ZipFile(file) as archive:
            yield archive
    except (zipfile.BadZipFile, zlib.error, EOFError, KeyError, RuntimeError, ValueError) as error:
        raise ModelError(f"{file.name} is not a readable archive ({error}). Build or download it again") from None


@contextmanager
def _reading(file: Path, member: str) -> Iterator[IO[bytes]]:
    if not member:
        with file.open("rb") as opened:
            yield opened
        return
    with _archive(file) as archive, archive.open(member) as packed:
        if archive.getinfo(member).file_size > MAX_BYTES:
            raise ModelError(f"{member} in {file.name} is past the limit of 1 GiB. Strip it of its debugging data")
        yield packed
