"""Unpacking Debian's adbd into a user's cache folder. It needs no root, and installs nothing."""

import platform
import shutil
import subprocess
import tempfile
from pathlib import Path

import platformdirs

PROGRAM = "usr/lib/android-sdk/platform-tools/adbd"


class LabUnavailableError(Exception):
    """This machine cannot provide a device."""


def obtain_adbd() -> Path:
    """A folder with adbd and every library that it needs, down to libc."""
    release = platform.freedesktop_os_release() if shutil.which("apt-get") else {}
    if release.get("ID") != "debian":
        raise LabUnavailableError("adbd comes from Debian's archive, and this system is not Debian")
    suite = release["VERSION_CODENAME"]
    folder = platformdirs.user_cache_path("paritop-tests") / f"adbd-{suite}-{platform.machine()}"
    if not (folder / PROGRAM).exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            for package in _download(Path(scratch), suite):
                _run("dpkg", "-x", package, f"{scratch}/unpacked")
            if not folder.exists():
                Path(scratch, "unpacked").rename(folder)
    return folder


def _download(scratch: Path, suite: str) -> list[Path]:
    known = _run("apt-get", "indextargets", "--no-release-info", "--format", "$(RELEASE) $(REPO_URI)")
    mirror = next((line.split()[1] for line in known.splitlines() if line.startswith(f"{suite} ")), None)
    if not mirror:
        raise LabUnavailableError(f"apt has no source for Debian {suite}")
    suites = [suite, "bookworm-backports"] if suite == "bookworm" else [suite]
    keyring = "/usr/share/keyrings/debian-archive-keyring.gpg"
    (scratch / "sources.list").write_text("".join(f"deb [signed-by={keyring}] {mirror} {s} main\n" for s in suites))
    (scratch / "status").touch()  # As far as this apt knows, nothing is installed.
    for name in ("lists/partial", "cache/archives/partial", "empty"):
        (scratch / name).mkdir(parents=True)
    # The machine's settings stay, for its proxy. Its hooks go, since they would act on the real system.
    (scratch / "apt.conf").write_text(f"""
        #clear APT::Update::Pre-Invoke; #clear APT::Update::Post-Invoke; #clear APT::Update::Post-Invoke-Success;
        Dir::Etc::SourceList "{scratch}/sources.list"; Dir::Etc::SourceParts "{scratch}/empty";
        Dir::State "{scratch}"; Dir::State::Lists "{scratch}/lists"; Dir::State::Status "{scratch}/status";
        Dir::Cache "{scratch}/cache"; Debug::NoLocking "true"; APT::Sandbox::User "root";
        Acquire::Languages "none"; Acquire::Retries "3";
    """)
    apt = ("apt-get", "--config-file", scratch / "apt.conf", "-qq")
    _run(*apt, "update")
    _run(*apt, "install", "--download-only", "--no-install-recommends", "--target-release", suites[-1], "adbd")
    return sorted(scratch.glob("cache/archives/*.deb"))


def _run(*command: str | Path) -> str:
    done = subprocess.run(command, capture_output=True, text=True, stdin=subprocess.DEVNULL)
    if done.returncode:
        raise LabUnavailableError(f"{command[0]} could not provide adbd: {done.stderr.strip()[-500:]}")
    return done.stdout
