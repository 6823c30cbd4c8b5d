"""Android archives by their Maven coordinates: from paritop's cache, Gradle's, or a repository."""

import logging
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from zipfile import is_zipfile

from paritop.core.home import cache_dir
from paritop.errors import UnavailableError
from paritop.targets.adb.cache.archives import digest_of

MIRROR = "PARITOP_MAVEN_MIRROR"
"""A variable and not a key of paritop.toml, so that opening a stranger's folder contacts nobody."""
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

    def is_whole(self, file: Path) -> bool:
        return digest_of(file) == self.sha256 if self.sha256 else is_zipfile(file)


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


def fetch(artifact: MavenArtifact, abi: str, progress: Callable[[int], object]) -> None:
    """Blocks, and reports each new percentage. The file appears whole or not at all."""
    artifact.path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=artifact.path.parent, ignore_cleanup_errors=True) as scratch:
        for cached in _in_gradle_cache(artifact):
            if artifact.is_whole(copy := shutil.copyfile(cached, Path(scratch, cached.name))):
                copy.replace(artifact.path)
                return
        downloaded = _download(artifact, abi, Path(scratch), progress)
        if not artifact.is_whole(downloaded):
            flaw = "does not have the checksum that paritop expects" if artifact.sha256 else "is no archive"
            raise UnavailableError(f"The download of {artifact.coordinates} {flaw}. Rerun, or check {MIRROR}")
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
    mirror = os.environ.get(MIRROR, "").strip().rstrip("/")
    context = MavenContext(
        PythonResolver(progress_callback=counting),
        repo_cache=folder,
        remote_repos={"mirror": mirror} if mirror else None,
        timeout=_READ_SECONDS,
    )
    group, name, version = artifact.coordinates.split(":")
    try:
        return context.project(group, name).at_version(version).artifact(packaging="aar").resolve()
    except Exception as error:  # Those of jgo and requests share no base, and may quote a mirror's password.
        place = MIRROR if mirror else "Maven Central"
        if isinstance(error, RuntimeError):
            step = f"Set {MIRROR} to a repository that has it, or name a file in `libraries` under [devices]"
            raise UnavailableError(f"{place} does not offer {artifact.coordinates}. {step}") from None
        ahead = f", or run `paritop devices prepare --abi {abi}` while online" if artifact.sha256 else ""
        raise UnavailableError(
            f"{artifact.coordinates} could not be downloaded from {place} ({type(error).__name__}). "
            f"Go online and rerun{ahead}"
        ) from None
