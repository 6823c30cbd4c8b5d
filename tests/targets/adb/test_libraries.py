"""Android's runners and libraries: building, downloading, checksums, users' own builds and page sizes."""

import hashlib
import os
import re
import shutil
import subprocess
import threading
import zipfile
from contextlib import nullcontext
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest

from paritop.errors import ModelError, UnavailableError
from paritop.targets.adb.cache import archives, maven, wheels
from paritop.targets.adb.cache.runtime_cache import RuntimeCache
from paritop.targets.adb.platforms import PLATFORMS
from paritop.targets.adb.prepare import prepare
from targets.adb.lab.android import attach_phone
from targets.adb.lab.lab import wait_for_exit
from targets.adb.models import adder, subtractor
from targets.adb.support import columns, monitoring, run_on

ARM64, X86_64 = PLATFORMS["arm64-v8a"], PLATFORMS["x86_64"]
INPUTS = dict.fromkeys("ab", np.ones((1, 3), np.float32))
TFLITE = "libtensorflowlite_jni.so"


def archive(path, members):
    path.parent.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(path, "w") as output:
        for name, content in members.items():
            output.writestr(name, content)
    return path


@pytest.fixture
def mirror(tmp_path, monkeypatch):
    """A Maven repository with a small archive in place of each pinned one. `asked` lists the requests."""

    class Handler(SimpleHTTPRequestHandler):
        def log_message(self, *_):
            server.asked.append(self.path)

    server = ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=tmp_path / "maven"))
    server.asked, server.files = [], {}
    for role, name in {
        "onnxruntime": "libonnxruntime.so",
        "litert": TFLITE,
        "gpu": "libtensorflowlite_gpu_jni.so",
    }.items():
        members = {f"jni/{abi}/{name}": f"{role} {abi}".ljust(50_000) for abi in ("x86", "arm64-v8a", "x86_64")}
        file = server.files[role] = archive(tmp_path / f"maven/org/acme/{role}/1.0/{role}-1.0.aar", members)
        monkeypatch.setitem(maven.PINNED, role, maven.MavenArtifact(f"org.acme:{role}:1.0", archives.digest_of(file)))
    monkeypatch.setattr("paritop.targets.adb.prepare.NEWEST", {})
    monkeypatch.setattr("paritop.targets.adb.prepare.FOR_LARGE_PAGES", {})
    monkeypatch.setenv(maven.MIRROR, f"http://user:secret@127.0.0.1:{server.server_port}/")
    monkeypatch.setenv("GRADLE_USER_HOME", str(tmp_path / "gradle"))
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    with server:
        yield server
        server.shutdown()


@pytest.mark.parametrize("platform", [ARM64, X86_64], ids=lambda platform: platform.abi)
async def test_the_runner_needs_only_androids_libc_and_suits_16_kb_pages(shared_builds, platform):
    (runner,) = (await RuntimeCache().runner(platform, print)).files.values()
    assert archives.largest_page(runner) == 16384
    facts = subprocess.run(["readelf", "-lWhd", runner], capture_output=True, text=True, check=True).stdout
    assert re.findall(r"NEEDED.*\[(.*)\]", facts) == ["libc.so", "libdl.so"]
    assert "/system/bin/linker64" in facts and "PIE" in facts and "TLS" not in facts
    assert {"aarch64": "AArch64", "x86_64": "X86-64"}[platform.machine] in facts


async def test_prepare_downloads_once_with_progress_and_then_works_offline(mirror, monkeypatch, capfd):
    async def no_runner(*_):
        return type("Empty", (), {"files": {}})

    monkeypatch.setattr(RuntimeCache, "runner", no_runner)
    stages = []
    files = await prepare("ARM64-v8a", lambda *progress: stages.append(progress))
    assert [file.read_text().strip() for file in files] == [f"{role} arm64-v8a" for role in wheels.RUNTIMES]
    assert stages[0] == ("downloading",) and stages[-1] == ("downloading", 100) and len(set(stages)) > 10
    mirror.asked.clear()
    assert await prepare("arm64-v8a", pytest.fail) == files
    assert len(await prepare("x86_64", pytest.fail)) == 2
    assert mirror.asked == [] and capfd.readouterr() == ("", "")


async def test_a_download_that_fails_says_why_and_leaves_nothing(mirror, private_world, capfd):
    async def refusal():
        with pytest.raises(UnavailableError) as caught:
            await RuntimeCache().library("litert", ARM64, lambda *progress: None)
        assert "secret" not in caught.value.message + caught.value.detail
        assert not [path for path in private_world.rglob("*") if path.is_file()]
        return caught.value.message

    archive(mirror.files["litert"], {f"jni/arm64-v8a/{TFLITE}": "forged"})
    mirror.files["litert"].with_suffix(".aar.sha1").write_text("0" * 40)
    assert "checksum" in await refusal()
    mirror.files["litert"].unlink()
    assert "does not offer org.acme:litert:1.0" in await refusal()
    mirror.shutdown()
    mirror.server_close()
    assert "paritop devices prepare --abi arm64-v8a" in await refusal()
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("published", "refusal"),
    [
        ({"sha256": "{sha256}", "sha1": "0" * 40}, ""),
        ({"sha256": "<html>", "sha1": "{sha1}  litert-1.0.aar\n"}, ""),
        ({"sha256": "0" * 64, "sha1": "{sha1}"}, "does not have the checksum that PARITOP_MAVEN_MIRROR publishes"),
        ({"sha1": "0" * 40}, "does not have the checksum that PARITOP_MAVEN_MIRROR publishes"),
        ({}, "publishes no checksum for org.acme:litert:1.0"),
    ],
)
def test_an_archive_with_no_pinned_checksum_is_held_to_its_repositorys(mirror, private_world, published, refusal):
    file, artifact = mirror.files["litert"], maven.MavenArtifact("org.acme:litert:1.0")
    digests = {name: hashlib.new(name, file.read_bytes()).hexdigest() for name in ("sha256", "sha1")}
    for algorithm, text in published.items():
        file.with_suffix(f".aar.{algorithm}").write_text(text.format(**digests))
    with pytest.raises(UnavailableError, match=refusal) if refusal else nullcontext():
        maven.fetch(artifact, "x86_64", print)
    assert [path for path in private_world.rglob("*") if path.is_file()] == [artifact.path] * (not refusal)


def test_litert_comes_from_googles_public_repository_unless_that_is_replaced(monkeypatch):
    monkeypatch.setenv(maven.MIRROR, "http://127.0.0.1:1/central")
    monkeypatch.setenv(maven.GOOGLE, "http://127.0.0.1:1/google/")
    assert maven.NEWEST["gpu"].repository == (maven.GOOGLE, "http://127.0.0.1:1/google")
    monkeypatch.delenv(maven.GOOGLE)  # Nothing is fetched from here on.
    for artifact in (maven.FOR_LARGE_PAGES["litert"], maven.NEWEST["litert"], maven.NEWEST["gpu"]):
        assert artifact.repository[1] == "https://dl.google.com/dl/android/maven2"
    assert maven.PINNED["litert"].repository == (maven.MIRROR, "http://127.0.0.1:1/central")


@pytest.mark.parametrize("intact", [True, False])
async def test_gradles_copy_is_used_if_it_has_the_checksum(mirror, tmp_path, intact):
    copy = tmp_path / "gradle/caches/modules-2/files-2.1/org.acme/litert/1.0/0123abcd/litert-1.0.aar"
    archive(copy, {f"jni/x86_64/{TFLITE}": "forged"})
    if intact:
        shutil.copy(mirror.files["litert"], copy)
    bundle, _ = await RuntimeCache().library("litert", X86_64, print)
    assert bundle.files[TFLITE].read_text().strip() == "litert x86_64"
    assert bool(mirror.asked) != intact


async def test_the_users_own_build_is_the_one_that_runs(phone, phone_target, official_tflite, tmp_path, monkeypatch):
    model, original = subtractor(tmp_path / "m.tflite"), official_tflite.read_bytes()
    gradle = "gradle/caches/modules-2/files-2.1/com.acme/lite/3.0/0123abcd/lite-3.0.aar"
    monkeypatch.setenv("GRADLE_USER_HOME", str(tmp_path / "gradle"))

    def build(version):
        return original.replace(b"2.16.1\0", f"{version}\0".encode())

    archive(tmp_path / "out/App.APK", {f"lib/x86_64/{TFLITE}": build("2.16.2"), f"lib/x86/{TFLITE}": "other"})
    archive(tmp_path / gradle, {f"jni/x86_64/{TFLITE}": build("2.16.3")})
    (tmp_path / TFLITE).write_bytes(build("2.16.4"))
    runners = []
    for entry, version in (
        ("out/*", "2.16.2"),
        ("com.acme:lite:3.0", "2.16.3"),
        (TFLITE, "2.16.4"),
        (TFLITE, "2.16.5"),
    ):
        if version == "2.16.5":
            (tmp_path / TFLITE).write_bytes(build(version))
        cpu, gpu = columns(phone_target, tmp_path, f'[devices]\nlibraries = ["{entry}"]', ["gpu"]).values()
        assert entry in cpu.approval and cpu.approval == gpu.approval
        async with cpu.open(model, 60, print) as session:
            assert (await session.run(model.info.signatures[0], INPUTS))["out1"].tolist() == [[2, 2, 2]]
            assert (session.version, session.notes[0]) == (version, f"{TFLITE} from {entry}")
        wait_for_exit(runners)
        runners = phone.runners()
        with pytest.raises(UnavailableError, match="comes with no GPU accelerator"):
            await run_on(gpu, model, INPUTS)


async def test_a_build_that_does_not_fit_is_never_replaced_by_the_official_one(phone_target, tmp_path):
    archive(tmp_path / "arm.apk", {f"lib/arm64-v8a/{TFLITE}": "arm"})
    archive(tmp_path / "java.aar", {"classes.jar": ""})
    archive(tmp_path / "junk.aar", {f"jni/x86_64/{TFLITE}": "junk"})
    (tmp_path / "cut.aar").write_bytes((tmp_path / "arm.apk").read_bytes()[:40])
    (tmp_path / TFLITE).write_text("version https://git-lfs")
    for entry, kind, why in (
        ("arm.apk", UnavailableError, "for arm64-v8a, and this device needs x86_64"),
        ("junk.aar", UnavailableError, "does not load"),
        ("java.aar", ModelError, "java.aar holds no library of a runtime"),
        ("cut.aar", ModelError, "cut.aar is not a readable archive"),
        (TFLITE, ModelError, "is not a shared library"),
        ("absent.apk", ModelError, "no file at absent.apk"),
    ):
        with pytest.raises(kind, match=why):
            column = columns(phone_target, tmp_path, f'[devices]\nlibraries = ["{entry}"]')[""]
            await run_on(column, subtractor(tmp_path / "m.tflite"), INPUTS)


async def test_a_board_takes_a_library_for_linux_and_ignores_those_for_android(target, tmp_path):
    host = next(platform for platform in PLATFORMS.values() if platform.is_host)
    installed = wheels.locate(wheels.RUNTIMES["onnxruntime"], host).path
    (tmp_path / installed.name).symlink_to(installed)
    archive(tmp_path / "app.apk", {"lib/x86_64/libonnxruntime.so": "android"})
    for entries, notes in ((["app.apk"], 0), (["app.apk", installed.name], 1)):
        column, model = columns(target, tmp_path, f"[devices]\nlibraries = {entries}")[""], adder(tmp_path / "m.onnx")
        async with column.open(model, 60, print) as session:
            assert (await session.run(model.info.signatures[0], {"x": np.float32([1])}))["y"] == 2
            assert len(session.notes) == notes


async def test_columns_are_equal_until_a_library_an_option_or_the_connection_changes(target, tmp_path):
    toml = '[devices]\nlibraries = ["app.apk"]\n[[devices.delegate]]\nname = "d"\nlibrary = "d.so"\noptions.a = 1'
    for name in ("app.apk", "d.so"):
        (tmp_path / name).write_text("one")

    def changed(before, after):
        return [name for name in before if before[name] != after[name]]

    first = columns(target, tmp_path, toml, ["xnnpack"])
    assert changed(first, columns(target, tmp_path, toml, ["xnnpack"])) == []
    assert changed(first, columns(target, tmp_path, toml + "0", ["xnnpack"])) == ["d"]
    async with monitoring() as other:
        assert changed(first, columns(other.targets[target.name], tmp_path, toml, ["xnnpack"])) == list(first)
    for name, expected in (("d.so", ["d"]), ("app.apk", list(first))):
        os.utime(tmp_path / name, (1, 1))
        assert changed(first, columns(target, tmp_path, toml, ["xnnpack"])) == expected
    assert [column.approval for column in columns(target, tmp_path, "", ["gpu"]).values()] == ["", ""]


async def test_16_kb_pages_are_checked_against_the_librarys_own_alignment(lab, android_system, tmp_path):
    phone, model = attach_phone(lab, android_system, page_size=16384), subtractor(tmp_path / "m.tflite")
    (tmp_path / "empty.c").touch()
    async with monitoring() as monitor:
        target = monitor.targets[phone.serial]
        with pytest.raises(UnavailableError, match=r"litert:1\.4\.0 could not be downloaded from PARITOP_GOOGLE_MAVEN"):
            await run_on(target, model, INPUTS)
        assert not target.status.problem and not phone.files()
        for size, why in ((4096, "built for 4 KB pages"), (16384, "lacks TfLiteVersion")):
            command = ["gcc", "-shared", "-nostdlib", f"-Wl,-z,max-page-size={size}", "empty.c", "-o", TFLITE]
            subprocess.run(command, cwd=tmp_path, check=True)
            with pytest.raises(UnavailableError, match=why):
                await run_on(columns(target, tmp_path, f'[devices]\nlibraries = ["{TFLITE}"]')[""], model, INPUTS)


def test_private_copies_outlast_a_rebuild_and_do_not_pile_up(tmp_path, monkeypatch):
    monkeypatch.setattr(archives, "KEPT_COPIES", 2)
    copies = []
    for number in range(3):
        (tmp_path / "a.so").write_text("x" * number)
        copies.append(archives.private_copy(tmp_path / "a.so"))
        os.utime(copies[-1].parent, (number, number))
    assert [copy.exists() and copy.read_text() for copy in copies] == [False, "x", "xx"]
    assert archives.digest_of(copies[1]) == hashlib.sha256(b"x").hexdigest()
