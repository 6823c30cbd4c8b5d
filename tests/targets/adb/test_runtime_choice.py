"""Which of the official runtimes a phone gets, and files that keep their weights behind the FlatBuffer."""

import struct

import numpy as np
import pytest

import paritop
from paritop.errors import UnavailableError
from paritop.targets.adb.cache import maven
from targets.adb.lab.android import attach_phone
from targets.adb.models import rewrite, scaler, subtractor
from targets.adb.support import monitoring, run_on
from tiny import write

X = {"x": np.float32([[0.1, -0.2, -0.9, -0.5]])}


@pytest.fixture
def publish(google, official_tflite):
    """Puts the official TFLite, under another version, in the stand-in for Google's repository."""

    def publish(artifact, change=lambda library: library):
        library = official_tflite.read_bytes().replace(b"2.16.1\0", artifact.version.encode().ljust(7, b"\0"))
        google(artifact, "libtensorflowlite_jni.so", change(library))

    return publish


def test_weights_behind_the_flatbuffer_run_and_have_layers_on_the_host_and_on_a_phone(phone, tmp_path):
    graph = "(float[1,4] x) => (float[1,4] y) { m = Mul(x, w) a = Add(m, b) y = Tanh(a) }"
    write(tmp_path / "net.onnx", graph, w=np.float32([1, 2, 3, 4]), b=np.full(4, 0.5, np.float32))
    scaler(tmp_path / "net_bad.tflite", behind=True, offset=0.75)
    scaler(tmp_path / "net_good.tflite", behind=True, offset=0.5)
    results = paritop.check(tmp_path).results
    assert [(each.target, each.verdict) for each in results] == [
        (target, verdict) for verdict in ("fail", "pass") for target in ("host", phone.serial)
    ]
    (on_phone,) = paritop.check(tmp_path, paritop.Settings(only=["*bad*"], targets=[phone.serial])).results
    assert [each.first_divergence.source for each in (results[0], on_phone)] == ["a", "a"]


async def test_a_model_that_is_too_new_gets_the_newest_runtime_and_others_do_not(phone_target, tmp_path, publish):
    def from_the_future(model):
        model.operatorCodes[0].version = 99

    old, new = scaler(tmp_path / "old.tflite"), subtractor(tmp_path / "new.tflite")
    rewrite(new.path, from_the_future)
    with pytest.raises(UnavailableError, match=r"device's 2.16.1, for version 99 of SUB.*litert:2.4.0.*GOOGLE_MAVEN"):
        await run_on(phone_target, new, X)
    publish(maven.NEWEST["litert"])
    with pytest.raises(UnavailableError, match=r"device's 2.4.0, for version 99 of SUB. Name a newer build"):
        await run_on(phone_target, new, X)
    for model, version in ((new, "2.4.0"), (old, "2.16.1")):
        async with phone_target.open(model, 60, print) as session:
            assert session.version == version


async def test_a_phone_with_16_kb_pages_gets_litert_from_googles_repository(lab, android_system, tmp_path, publish):
    def claim_alignment(library):
        data, (start, count) = bytearray(library), struct.unpack_from("<32xQ16xH", library)
        for at in range(start, start + 56 * count, 56):
            if struct.unpack_from("<I", data, at) == (1,):
                struct.pack_into("<Q", data, at + 48, 16384)
        return bytes(data)

    publish(maven.FOR_LARGE_PAGES["litert"], claim_alignment)
    phone = attach_phone(lab, android_system, page_size=16384)
    async with monitoring() as monitor:
        target = monitor.targets[phone.serial]
        async with target.open(model := scaler(tmp_path / "m.tflite"), 60, print) as session:
            outputs = await session.run(model.info.signatures[0], X)
            assert session.version == "1.4.0"
        assert not target.status.problem and "litert 1.4.0" in target.status.runtimes
    np.testing.assert_allclose(outputs["out0"], np.tanh(X["x"] * [1, 2, 3, 4] + 3), atol=1e-5)
