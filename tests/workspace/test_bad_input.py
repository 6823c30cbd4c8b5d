import os
import select
import shutil
import signal
import subprocess
import sys

import numpy as np
import onnx
import psutil
import pytest

import paritop
from paritop import Engine, Settings
from paritop.events import Finished, Pending
from tiny import DIGITS, ENDLESS, GOOD, Listener, digits_folder, unary, workers, write

POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 12\n"
BROKEN = {
    "net_empty.tflite": (b"", "is empty"),
    "net_lfs.onnx": (POINTER, "git lfs pull"),
    "net_zip.onnx": (b"PK\x03\x04" + bytes(99), "zip archive"),
    "net_short.onnx": (DIGITS.read_bytes()[:9000], "cut short"),
    "net_cut.tflite": (GOOD.read_bytes()[:9000], "cut short"),
    "net_other.tflite": (DIGITS.read_bytes(), "not a TFLite file"),
    "net_foreign.onnx": (GOOD.read_bytes(), "not an ONNX file"),
    "stranger.tflite": (b"", "is empty"),
}


async def test_each_broken_file_costs_one_cell_until_its_next_good_save(tmp_path):
    digits_folder(tmp_path)
    for name, (data, _) in BROKEN.items():
        (tmp_path / name).write_bytes(data)
    async with Engine(tmp_path) as engine:
        listener = Listener(engine)
        results = {result.converted: result for result in await listener.round()}
        assert results.pop("net.tflite").passed
        assert results.keys() == BROKEN.keys()
        for name, result in results.items():
            assert result.verdict == "error"
            assert result.message.startswith(name) and BROKEN[name][1] in result.message
        shutil.copy(GOOD, tmp_path / "net_cut.tflite")
        assert [result.verdict for result in await listener.round()] == ["pass"]


def test_an_unsupported_operator_is_named_without_private_paths(tmp_path, private_world):
    result = paritop.compare(unary(tmp_path / "a.onnx"), unary(tmp_path / "b.onnx", "acme.Frobnicate"))
    assert result.verdict == "error"
    assert "b.onnx" in result.message and "Frobnicate" in result.message and "operators" in result.message
    assert str(private_world) not in result.message + result.detail


def test_a_broken_source_is_the_one_blamed(tmp_path):
    result = paritop.compare(unary(tmp_path / "a.onnx", "acme.Frobnicate"), unary(tmp_path / "b.onnx"))
    assert "a.onnx cannot run" in result.message


def test_a_huge_input_is_refused(tmp_path):
    huge = unary(tmp_path / "a.onnx", shape="100000,250000")
    assert "past the limit" in paritop.compare(huge, huge).message


def test_strings_are_refused(tmp_path):
    text = write(tmp_path / "a.onnx", "(string[2] x) => (string[2] y) { y = Identity(x) }")
    assert "x is of type string" in paritop.compare(text, text).message


def with_external_weights(path, value, location):
    model = onnx.load(write(path, "(float[1,9] x) => (float[1,9] y) { y = Mul(x, w) }", w=np.full(9, value, "f")))
    onnx.external_data_helper.set_external_data(model.graph.initializer[0], location)
    model.graph.initializer[0].ClearField("raw_data")
    (path.parent / location).write_bytes(np.full(9, value, "f").tobytes())
    path.write_bytes(model.SerializeToString())
    return path


async def test_external_weights_are_part_of_the_model(tmp_path):
    with_external_weights(tmp_path / "net.onnx", 2, "a.data")
    with_external_weights(tmp_path / "net_opt.onnx", 2, "b.data")
    async with Engine(tmp_path) as engine:
        listener = Listener(engine)
        assert (await listener.round())[0].passed
        (tmp_path / "b.data").write_bytes(np.full(9, 3, "f").tobytes())
        assert (await listener.round())[0].verdict == "fail"
        (tmp_path / "b.data").unlink()
        assert "b.data, which is missing" in (await listener.round())[0].message
        shutil.copy(tmp_path / "a.data", tmp_path / "b.data")
        assert (await listener.round())[0].passed


def test_weights_outside_the_models_folder_are_refused(tmp_path):
    model = with_external_weights(tmp_path / "models/net.onnx", 2, "../secret")
    assert "outside its folder" in paritop.compare(model, model).message


def endless_folder(folder):
    digits_folder(folder)
    unary(folder / "loop.onnx")
    write(folder / "loop_opt.onnx", ENDLESS)
    return folder


def test_a_hang_costs_one_cell(tmp_path):
    stuck, fine = paritop.check(endless_folder(tmp_path), Settings(timeout=3)).results
    assert stuck.verdict == "error" and "loop_opt.onnx: onnxruntime gave no answer in 3 s" in stuck.message
    assert fine.passed
    assert not workers()


async def test_a_crash_costs_one_cell_and_idle_workers_are_replaced(tmp_path):
    async with Engine(endless_folder(tmp_path), Settings(timeout=600)) as engine:
        listener = Listener(engine)
        fine = (await listener.until(Finished)).result
        for worker in workers():
            ended = os.pidfd_open(worker.pid)
            worker.send_signal(signal.SIGSEGV)
            select.select([ended], [], [], 30)
            os.close(ended)
        crashed = (await listener.until(Finished)).result
        assert crashed.verdict == "error" and "crashed (SIGSEGV)" in crashed.message
        engine.rerun([fine.cell])
        await listener.until(Pending)
        assert (await listener.until(Finished)).result.passed


def test_sigkill_leaves_no_worker_and_the_next_start_sweeps_up(tmp_path, private_world):
    script = """if True:
        import asyncio, sys, paritop
        async def main():
            async with paritop.Engine(sys.argv[1]) as engine:
                async for event in engine.events():
                    if isinstance(event, paritop.events.Finished):
                        print(flush=True)
        asyncio.run(main())"""
    with subprocess.Popen([sys.executable, "-c", script, endless_folder(tmp_path)], stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        children = workers(process.pid)
        process.kill()
    _, alive = psutil.wait_procs(children, timeout=10)
    assert children and all(child.status() == psutil.STATUS_ZOMBIE for child in alive)
    assert list(private_world.rglob("*.onnx"))
    paritop.compare(DIGITS, GOOD)
    assert not list(private_world.rglob("*.onnx"))


def test_nothing_in_the_current_folder_is_imported(tmp_path, monkeypatch):
    (tmp_path / "onnxruntime.py").write_text("raise SystemExit('ran')")
    monkeypatch.chdir(digits_folder(tmp_path))
    assert paritop.compare("net.onnx", "net.tflite").passed


async def test_workers_have_telemetry_off(tmp_path, monkeypatch):
    for name in ("CI", "ORT_DISABLE_TELEMETRY", "OPENVINO_TELEMETRY_OPTOUT"):
        monkeypatch.delenv(name, raising=False)
    async with Engine(digits_folder(tmp_path)) as engine:
        await Listener(engine).round()
        settings = {(w.environ()["ORT_DISABLE_TELEMETRY"], w.environ()["OPENVINO_TELEMETRY_OPTOUT"]) for w in workers()}
    assert settings == {("1", "1")}


@pytest.mark.parametrize("arguments", [("absent.onnx", GOOD), (__file__, GOOD)])
def test_wrong_arguments_raise(arguments):
    with pytest.raises(paritop.UsageError):
        paritop.compare(*arguments)


@pytest.mark.parametrize(
    "wrong", [{"samples": 2.5}, {"samples": "3"}, {"seed": 1.5}, {"timeout": "1"}, {"layers": "a"}]
)
def test_settings_of_the_wrong_type_raise(wrong):
    with pytest.raises(paritop.UsageError, match=next(iter(wrong))):
        Settings(**wrong)


def test_an_impossible_name_for_the_weights_is_an_error(tmp_path):
    model = with_external_weights(tmp_path / "net.onnx", 2, "a?b")
    model.write_bytes(model.read_bytes().replace(b"a?b", b"a\0b"))
    assert "which is missing" in paritop.compare(model, model).message
