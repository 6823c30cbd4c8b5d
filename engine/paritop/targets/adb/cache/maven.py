"""Android archives by their Maven coordinates: from paritop's cache, Gradle's, or a repository."""

import logging
import os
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
"""A variable and not a key of paritop.toml, so that opening a stranger's folder contacts nobody."""
GOOGLE = "PARITOP_GOOGLE_MAVEN"
"""The address of Google's Maven repository, which publishes LiteRT. Maven Central publishes the others."""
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
    def repository(self) -> str:
        """The variable that says where to download it, or nothing for Maven Central."""
        names = (GOOGLE, MIRROR) if self.is_googles else (MIRROR,)
        return next((name for name in names if os.environ.get(name, "").strip()), "")

    @property
    def obstacle(self) -> str:
        """Why there is no place to take it from, and what to do. It is usually empty."""
        if not self.is_googles or self.repository or self.path.exists() or _in_gradle_cache(self):
            return ""
        return (
            f"{self.coordinates} is published in Google's Maven repository. Set {GOOGLE} to its address, "
            "which is the one that Gradle's google() stands for, or build an app that depends on it"
        )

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
"""By role: the builds that a phone gets unless it or the model needs others."""
FOR_LARGE_PAGES = {
    "litert": MavenArtifact("com.google.ai.edge.litert:litert:1.4.0"),
    "gpu": MavenArtifact("com.google.ai.edge.litert:litert-gpu:1.4.0"),
}
"""TFLite 2.16.1 is linked for pages of 4 KB. These are also the last to have the GPU delegate as a library."""
NEWEST = {
    "onnxruntime": MavenArtifact("com.microsoft.onnxruntime:onnxruntime-android:1.32.0"),
    "litert": MavenArtifact("com.google.ai.edge.litert:litert:2.4.1"),
}
"""For a model that the others are too old for. No older LiteRT computes in float16."""


def builds_for(runtime: str, page_size: int, gpu: bool = False) -> list[Builds]:
    """The official builds that suit a phone, in the order in which to try them on a model."""
    usual = FOR_LARGE_PAGES if page_size > 4096 and runtime in FOR_LARGE_PAGES else PINNED
    newer = FOR_LARGE_PAGES if gpu and runtime in FOR_LARGE_PAGES else NEWEST
    return [usual] if newer is usual else [usual, newer]


def fetch(artifact: MavenArtifact, abi: str, progress: Callable[[int], object]) -> None:
    """Blocks, and reports each new percentage. The file appears whole or not at all."""
    artifact.path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=artifact.path.parent, ignore_cleanup_errors=True) as scratch:
        for cached in _in_gradle_cache(artifact):
            if artifact.is_whole(copy := shutil.copyfile(cached, Path(scratch, cached.name))):
                copy.replace(artifact.path)
                return
        if artifact.obstacle:
            raise UnavailableError(artifact.obstacle)
        downloaded = _download(artifact, abi, Path(scratch), progress)
        if not artifact.is_whole(downloaded):
            flaw = "does not have the checksum that paritop expects" if artifact.sha256 else "is no archive"
            raise UnavailableError(f"The download of {artifact.coordinates} {flaw}. Rerun, or check its repository")
        downloaded.replace(artifact.path)


def _in_gradle_cache(artifact: MavenArtifact) -> list[Path]:
    home = Path(os.environ.get("GRADLE_USER_HOME") or "~/.gradle").expanduser()
    return sorted(home.joinpath("caches/modules-2/files-2.1", *artifact.coordinates.split(":")).glob("*/*.aar"))


def _download(artifact: MavenArtifact, abi: str, folder: Path, progress: Callable[[int], object]) -> Path:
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
    address = os.environ.get(artifact.repository, "").strip().rstrip("/") if artifact.repository else ""
    context = MavenContext(
        PythonResolver(progress_callback=counting),
        repo_cache=folder,
        remote_repos={"chosen": address} if address else None,
        timeout=_READ_SECONDS,
    )
    group, name, version = artifact.coordinates.split(":")
    try:
        return context.project(group, name).at_version(version).artifact(packaging="aar").resolve()
    except Exception as error:  # Those of jgo and requests share no base, and may quote a mirror's password.
        place = artifact.repository or "Maven Central"
        if isinstance(error, RuntimeError):
            variable = GOOGLE if artifact.is_googles else MIRROR
            step = f"Set {variable} to a repository that has it, or name a file in `libraries` under [devices]"
            raise UnavailableError(f"{place} does not offer {artifact.coordinates}. {step}") from None
        ahead = f", or run `paritop devices prepare --abi {abi}` while online" if artifact.sha256 else ""
        raise UnavailableError(
            f"{artifact.coordinates} could not be downloaded from {place} ({type(error).__name__}). "
            f"Go online and rerun{ahead}"
        ) from None
