import hashlib
import os
import platform
import shutil
import socket
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from zipfile import ZipFile

import pytest

from paritop.targets.adb.cache import maven
from targets.adb.lab.adbd import LabUnavailableError, obtain_adbd
from targets.adb.lab.android import attach_phone, stand_in, userland
from targets.adb.lab.lab import Lab
from targets.adb.support import cannot_run, monitoring, official


def pytest_itemcollected(item):
    if "lab" in item.fixturenames:
        item.add_marker(pytest.mark.device)


@pytest.fixture(autouse=True)
def no_google(monkeypatch):
    """Google's repository is a port that refuses connections, unless a test serves its own."""
    with socket.socket() as dead:
        dead.bind(("127.0.0.1", 0))
        monkeypatch.setenv(maven.GOOGLE, f"http://127.0.0.1:{dead.getsockname()[1]}")
        yield


@pytest.fixture
def google(tmp_path_factory, monkeypatch):
    """Publishes an archive of one library for x86-64, with its checksum, in a stand-in for Google's repository."""
    root, published = tmp_path_factory.mktemp("google"), []

    def publish(artifact, library_name, library):
        group, name, version = artifact.coordinates.split(":")
        file = root.joinpath(*group.split("."), name, version, f"{name}-{version}.aar")
        file.parent.mkdir(parents=True)
        with ZipFile(file, "w") as archive:
            archive.writestr(f"jni/x86_64/{library_name}", library)
        file.with_suffix(".aar.sha1").write_text(hashlib.sha1(file.read_bytes()).hexdigest())
        monkeypatch.setenv(maven.GOOGLE, f"http://127.0.0.1:{server.server_port}")
        published.append(artifact.path)

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=root)) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield publish
        server.shutdown()
    for path in published:  # The cache is the whole session's.
        path.unlink(missing_ok=True)


@pytest.fixture(scope="session")
def adbd():
    try:
        return obtain_adbd()
    except LabUnavailableError as reason:
        cannot_run(str(reason))


@pytest.fixture
def shared_builds(tmp_path_factory, monkeypatch):
    """Links this test's PARITOP_HOME to the runners and libraries that the whole session shares."""
    home = Path(os.environ.get("PARITOP_HOME") or tmp_path_factory.mktemp("home"))
    if not home.is_relative_to(tmp_path_factory.getbasetemp()):
        home = tmp_path_factory.mktemp("home")
    monkeypatch.setenv("PARITOP_HOME", str(home))
    (home / "cache").mkdir(parents=True, exist_ok=True)
    for name in ("runners", "runtimes", "zig"):
        shared = tmp_path_factory.getbasetemp() / "shared-builds" / name
        shared.mkdir(parents=True, exist_ok=True)
        if not (home / "cache" / name).exists():
            (home / "cache" / name).symlink_to(shared)


@pytest.fixture
def lab(adbd, shared_builds, tmp_path_factory, monkeypatch):
    """An adb server with no devices yet. paritop finds it through the environment, in child processes too."""
    try:
        lab = Lab(tmp_path_factory.mktemp("lab"), adbd)
    except LabUnavailableError as reason:
        cannot_run(str(reason))
    try:
        lab.start_server()
        monkeypatch.setenv("ANDROID_ADB_SERVER_HOST", "127.0.0.1")
        monkeypatch.setenv("ANDROID_ADB_SERVER_PORT", str(lab.port))
        # With a phone plugged in, paritop would replace a stopped server with a real one.
        monkeypatch.setenv("ADBUTILS_ADB_PATH", "false")
        yield lab
    finally:
        lab.close()
        for device in lab.devices:
            shutil.rmtree(device.storage, ignore_errors=True)


@pytest.fixture
def device(lab):
    """One attached device."""
    return lab.attach()


@pytest.fixture
async def target(device):
    """`device`, as a running hub offers it."""
    async with monitoring() as monitor:
        yield monitor.targets[device.serial]


@pytest.fixture
async def official_tflite(shared_builds, tmp_path_factory, monkeypatch):
    """TFLite's Android library for x86-64. The first test to ask downloads it."""
    monkeypatch.setenv("GRADLE_USER_HOME", str(tmp_path_factory.getbasetemp() / "no-gradle"))
    return await official("litert", "x86_64")


@pytest.fixture
def android_system(official_tflite, tmp_path_factory):
    if platform.machine() != "x86_64" or not shutil.which("gcc"):
        cannot_run("the Android devices need gcc on x86-64")
    folder = tmp_path_factory.getbasetemp() / "android-system"
    if not (userland("x86_64") or folder.exists()):
        stand_in(tmp_path_factory.mktemp("system"), official_tflite).rename(folder)
    return userland("x86_64") or folder


@pytest.fixture
def phone(lab, android_system):
    """One attached Android device."""
    return attach_phone(lab, android_system)


@pytest.fixture
async def phone_target(phone):
    async with monitoring() as monitor:
        yield monitor.targets[phone.serial]
