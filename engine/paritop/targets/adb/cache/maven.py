"""Android archives by their Maven coordinates: from paritop's cache, Gradle's, or a repository."""

import hashlib
import logging
import os
import re
import shutil
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from zipfile import is_zipfile

from paritop.core.home import cache_dir
from paritop.errors import UnavailableError
from paritop.targets.adb.cache.archives import digest_of

MIRROR = "PARITOP_MAVEN_MIRROR"
"""The variable that names a mirror.

It is no key of paritop.toml, so that opening a stranger's folder contacts nobody.
"""
GOOGLE = "PARITOP_GOOGLE_MAVEN"
"""The variable that replaces Google's Maven repository, which publishes LiteRT. Maven Central publishes the others."""
_GOOGLE_ADDRESS = "https://dl.google.com/dl/android/maven2"
_GOOGLE_GROUPS = ("com.google.ai.edge.", "com.google.android.", "androidx.")
_READ_SECONDS = 30


@dataclass(frozen=True)
class MavenArtifact:
    coordinates: str
    sha256: str = ""

    @property
    def version(self) -> str:
        return self.coordinates.rpartition(":")[2]

    @property
    def path(self) -> Path:
        """Where it is once it has been fetched."""
        group, name, version = self.coordinates.split(":")
        return cache_dir("runtimes") / "maven" / group / (self.sha256[:16] or "unpinned") / f"{name}-{version}.aar"

    @property
    def is_googles(self) -> bool:
        return self.coordinates.startswith(_GOOGLE_GROUPS)

    @property
    def variable(self) -> str:
        """The environment variable that replaces its repository."""
        return GOOGLE if self.is_googles else MIRROR

    @property
    def repository(self) -> tuple[str, str]:
        """What messages call its repository, and the address. That of Maven Central is left to jgo."""
        if address := os.environ.get(self.variable, "").strip().rstrip("/"):
            return self.variable, address
        return ("Google's Maven repository", _GOOGLE_ADDRESS) if self.is_googles else ("Maven Central", "")

    def is_whole(self, file: Path) -> bool:
        return digest_of(file) == self.sha256 if self.sha256 else is_zipfile(file)


Builds = Mapping[str, MavenArtifact]

PINNED = {
    "onnxruntime": MavenArtifact(
        "com.microsoft.onnxruntime:onnxruntime-android:1.28.0",
        "f351a0638696f54b35184290dbc001d66daae17281ad0b548d2c70347d53b8a9",
    ),
    "litert": MavenArtifact(
        "org.tensorflow:tensorflow-lite:2.16.1", "34b065817e294e7dd3569504e8b9454938ceae453b6a459da54d5f6e45d3c94e"
    ),
    "gpu": MavenArtifact(
        "org.tensorflow:tensorflow-lite-gpu:2.16.1", "4440e44d295e0e13964d4fe9d9e8c3d2c3f870b92fcb7b945e45036acdfcd459"
    ),
}
"""By role: the builds that a phone gets unless it or the model needs others. It gets this "gpu" only by name."""
FOR_LARGE_PAGES = {"litert": MavenArtifact("com.google.ai.edge.litert:litert:1.4.0")}
"""For phones with pages over 4 KB, which TFLite 2.16.1 is not linked for. It is the last LiteRT with a GPU delegate."""
NEWEST = {
    "onnxruntime": MavenArtifact("com.microsoft.onnxruntime:onnxruntime-android:1.32.0"),
    "litert": MavenArtifact("com.google.ai.edge.litert:litert:2.4.0"),
    "gpu": MavenArtifact("com.google.ai.edge.litert:litert-gpu:2.4.0"),
}
"""For the GPU, and for a model that the others are too old for. LiteRT 1 has no operators that compute in float16."""


def builds_for(runtime: str, page_size: int, gpu_delegate: bool = False) -> list[Builds]:
    """The official builds that suit a phone, in the order in which to try them on a model."""
    usual = FOR_LARGE_PAGES if page_size > 4096 and runtime in FOR_LARGE_PAGES else PINNED
    newer = FOR_LARGE_PAGES if gpu_delegate else NEWEST
    return [usual] if newer is usual else [usual, newer]


def fetch(artifact: MavenArtifact, abi: str, progress: Callable[[int], object]) -> None:
    """Fetch an archive into the cache, atomically. It blocks, and reports each new percentage."""
    artifact.path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=artifact.path.parent, ignore_cleanup_errors=True) as scratch:
        for cached in _in_gradle_cache(artifact):
            if artifact.is_whole(copy := shutil.copyfile(cached, Path(scratch, cached.name))):
                copy.replace(artifact.path)
                return
        place, coordinates = artifact.repository[0], artifact.coordinates
        downloaded = _download(artifact, "aar", abi, Path(scratch), progress)
        step = f"Set {artifact.variable} to a repository that has it, or name a file in `libraries` under [devices]"
        if not downloaded:
            raise UnavailableError(f"{place} does not offer {coordinates}. {step}")
        checksum = ("sha256", artifact.sha256) if artifact.sha256 else _published_checksum(artifact, abi, Path(scratch))
        if not checksum:
            raise UnavailableError(f"{place} publishes no checksum for {coordinates}. {step}")
        if hashlib.new(checksum[0], downloaded.read_bytes()).hexdigest() != checksum[1]:
            source = "paritop expects" if artifact.sha256 else f"{place} publishes"
            raise UnavailableError(
                f"The download of {coordinates} does not have the checksum that {source}. "
                "Rerun, or check its repository"
            )
        downloaded.replace(artifact.path)


def _published_checksum(artifact: MavenArtifact, abi: str, folder: Path) -> tuple[str, str] | None:
    """The algorithm and the digest. Every repository has SHA-1, and some have a better one."""
    for algorithm in ("sha256", "sha1"):
        file = _download(artifact, f"aar.{algorithm}", abi, folder, lambda percent: None)
        # A file's name may follow the digest. Some servers answer every path with a page.
        if file and (digest := re.match(rb"\s*([0-9a-f]{40,})\b", file.read_bytes().lower())):
            return algorithm, digest[1].decode()
    return None


def _in_gradle_cache(artifact: MavenArtifact) -> list[Path]:
    home = Path(os.environ.get("GRADLE_USER_HOME") or "~/.gradle").expanduser()
    return sorted(home.joinpath("caches/modules-2/files-2.1", *artifact.coordinates.split(":")).glob("*/*.aar"))


def _download(
    artifact: MavenArtifact, suffix: str, abi: str, folder: Path, progress: Callable[[int], object]
) -> Path | None:
    """Download one file of an artifact. None if the repository does not offer it."""
    from jgo.maven import MavenContext, PythonResolver  # It takes 0.2 s.

    @contextmanager
    def counting(name: str, total: int) -> Iterator[Callable[[int], None]]:
        done = 0

        def add(size: int) -> None:
            nonlocal done
            before, done = done, min(done + size, total)
            if 100 * done // total > 100 * before // total:
                progress(100 * done // total)

        yield add

    logging.getLogger("jgo").handlers = [logging.NullHandler()]  # Its warnings would land on the dashboard.
    place, address = artifact.repository
    context = MavenContext(
        PythonResolver(progress_callback=counting),
        repo_cache=folder,
        remote_repos={"chosen": address} if address else None,
        timeout=_READ_SECONDS,
    )
    group, name, version = artifact.coordinates.split(":")
    try:
        return context.project(group, name).at_version(version).artifact(packaging=suffix).resolve()
    except RuntimeError:
        return None
    except Exception as error:  # Those of requests may quote a mirror's password.
        is_official = artifact.sha256 or artifact in (*FOR_LARGE_PAGES.values(), *NEWEST.values())
        ahead = f", or run `paritop devices prepare --abi {abi}` while online" if is_official else ""
        raise UnavailableError(
            f"{artifact.coordinates} could not be downloaded from {place} ({type(error).__name__}). "
            f"Go online and rerun{ahead}"
        ) from None
