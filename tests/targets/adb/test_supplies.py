"""Building the runner and finding the runtimes' libraries."""

import asyncio
import sys
from dataclasses import replace
from importlib import metadata

import psutil
import pytest

from paritop.errors import UnavailableError, UsageError
from paritop.targets.adb.cache import build, wheels
from paritop.targets.adb.cache.runtime_cache import RuntimeCache
from paritop.targets.adb.host_programs import run_on_host
from paritop.targets.adb.platforms import PLATFORMS
from paritop.targets.adb.prepare import prepare
from targets.adb.lab.lab import wait_for_exit, wait_until

HOST = next((platform for platform in PLATFORMS.values() if platform.is_host), None)
FOREIGN = next(platform for platform in PLATFORMS.values() if not (platform.is_host or platform.android))


async def test_an_abi_that_cannot_be_prepared_lists_those_that_can():
    with pytest.raises(UsageError, match=r"no runner.*arm64-v8a.*linux-aarch64"):
        await prepare("armeabi-v7a", print)


@pytest.mark.skipif(HOST is None, reason="no device has this host's platform")
async def test_the_hosts_platform_needs_no_network_and_one_build(shared_builds, monkeypatch, capfd):
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    first, stages = await prepare(HOST.abi, lambda *progress: None), []
    assert await prepare(HOST.abi, stages.append) == first
    assert stages == []
    assert [path.read_bytes()[:4] for path in first] == [b"\x7fELF"] * 4
    assert capfd.readouterr() == ("", "")


def test_a_library_whose_interface_is_unknown_is_not_used():
    litert = wheels.RUNTIMES["litert"]
    assert wheels.locate(replace(litert, usable=">0"), FOREIGN).version == metadata.version("ai-edge-litert")
    library = wheels.locate(replace(litert, usable="<1", fallback="0.9"), HOST or FOREIGN)
    assert library.version == "0.9" and not library.path.exists()


async def test_a_failed_download_says_how_to_prepare_and_leaves_nothing(private_world, monkeypatch):
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.delenv("PIP_FIND_LINKS", raising=False)
    with pytest.raises(UnavailableError, match=f"paritop devices prepare --abi {FOREIGN.abi}") as caught:
        await RuntimeCache().library("litert", FOREIGN, print)
    assert "No matching distribution" in caught.value.detail
    assert not [path for path in private_world.rglob("*") if path.is_file()]


async def test_a_changed_source_is_built_anew_and_its_errors_are_shown(tmp_path, monkeypatch):
    before = build.runner_path(FOREIGN)
    monkeypatch.setattr(build, "SOURCES", tmp_path)
    (tmp_path / "main.c").write_text("#error unfinished\n")
    assert build.runner_path(FOREIGN) != before
    with pytest.raises(UnavailableError, match="did not build") as caught:
        await RuntimeCache().runner(FOREIGN, print)
    assert "unfinished" in caught.value.detail


async def test_an_unusable_cache_is_explained(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("PARITOP_HOME", str(tmp_path / "file"))
    with pytest.raises(UnavailableError, match="PARITOP_HOME"):
        await prepare(FOREIGN.abi, print)


async def test_a_build_is_shared_and_survives_a_cancelled_check(monkeypatch):
    builds, started, release = [], asyncio.Event(), asyncio.Event()

    async def slow_build(platform, destination):
        builds.append(platform)
        started.set()
        await release.wait()
        destination.parent.mkdir()
        destination.write_bytes(b"runner")

    monkeypatch.setattr(build, "build_runner", slow_build)
    cache = RuntimeCache()
    cancelled = asyncio.create_task(cache.runner(FOREIGN, print))
    await started.wait()
    cancelled.cancel()
    await asyncio.wait([cancelled])
    bundle = await cache.runner(FOREIGN, lambda stage: release.set())
    assert bundle.files["paritop-runner"].read_bytes() == b"runner"
    assert builds == [FOREIGN]


async def test_a_cancelled_tool_takes_its_children_along():
    before = set(psutil.Process().children(recursive=True))
    script = "import subprocess, sys; subprocess.run([sys.executable, '-c', 'import time; time.sleep(600)'])"
    tool = asyncio.create_task(run_on_host(sys.executable, "-c", script, timeout=600))

    def started():
        return list(set(psutil.Process().children(recursive=True)) - before)

    await asyncio.to_thread(wait_until, lambda: len(started()) == 2, "the tool's child")
    processes = started()
    tool.cancel()
    await asyncio.wait([tool])
    wait_for_exit(processes)
