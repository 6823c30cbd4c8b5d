"""The tensors behind a result, and choosing what is checked."""

import shutil

import numpy as np
import pytest

import paritop
from paritop import Engine, ParitopError, Settings
from tiny import BAD, DIGITS, Listener, digits_folder, write


async def test_they_are_those_of_the_verdict(tmp_path):
    shutil.copy(BAD, digits_folder(tmp_path) / "net.tflite")
    async with Engine(tmp_path, watch=False) as engine:
        await Listener(engine).round()
        (result,) = engine.report().results
        worst = result.outputs[0].metrics.worst
        values = await engine.values(result.cell, worst.sample)
        (output,) = values.tensors
        assert (output.source[worst.index], output.converted[worst.index]) == (worst.source, worst.converted)

        culprit = next(layer for layer in result.layers if layer.at_fault)
        inner = [(await engine.values(result.cell, index, culprit.source)).tensors[0] for index in range(8)]
        assert {(each.source.shape, each.converted.shape, each.channel_axis) for each in inner} == {
            (culprit.shape, culprit.shape, 1)
        }
        assert pytest.approx(culprit.max_abs) in [np.abs(each.source - each.converted).max() for each in inner]

        for sample, layer, words in ((8, None, "from 0 to 7"), (0, "nothing", "no known counterpart")):
            with pytest.raises(ParitopError, match=words):
                await engine.values(result.cell, sample, layer)
    values.save(tmp_path / "cell.npz")
    with np.load(tmp_path / "cell.npz") as saved:
        assert np.array_equal(saved[f"converted/{output.name}"], output.converted) and len(saved) == 4
    with pytest.raises(ParitopError, match="File exists"):
        values.save(tmp_path / "cell.npz")


async def test_a_missing_output_has_no_values_and_a_broken_model_a_reason(tmp_path):
    write(
        tmp_path / "net.onnx", "(float[1,4] x) => (float[1,4] y, float[1,8] z) { y = Sin(x) z = Concat<axis=1>(x, x) }"
    )
    write(tmp_path / "net_a.onnx", "(float[1,4] x) => (float[1,4] y) { y = Sin(x) }")
    (tmp_path / "net_b.onnx").write_bytes(b"")
    async with Engine(tmp_path, watch=False) as engine:
        await Listener(engine).round()
        short, empty = engine.report().results
        assert [each.converted is None for each in (await engine.values(short.cell, 0)).tensors] == [False, True]
        with pytest.raises(ParitopError, match="is empty"):
            await engine.values(empty.cell, 0)


async def test_the_number_of_samples_can_change(tmp_path):
    async with Engine(digits_folder(tmp_path)) as engine:
        listener = Listener(engine)
        await listener.round()
        engine.samples = 3
        assert [result.samples for result in await listener.round()] == [3]


@pytest.mark.parametrize(
    ("settings", "cells", "status"),
    [
        (Settings(only=["./net[1].onnx"], targets=["one"]), [("net[1].onnx", "one")], 0),
        (Settings(only=["*.tflite"]), [("net.tflite", "host"), ("net.tflite", "one")], 0),
        (Settings(only=["nothing"]), [], 3),
        (Settings(only=["*.tflite"], targets=["host", "typo"]), [("net.tflite", "host"), ("net.tflite", "typo")], 3),
    ],
)
def test_part_of_a_folder(tmp_path, settings, cells, status):
    shutil.copy(DIGITS, digits_folder(tmp_path) / "net[1].onnx")
    (tmp_path / "paritop.toml").write_text(
        '[[target]]\nname = "one"\nthreads = 1\n[[pair]]\nsource = "net.onnx"\nconverted = "net[1].onnx"\n'
    )
    report = paritop.check(tmp_path, settings)
    assert ([(result.converted, result.target) for result in report.results], report.exit_status) == (cells, status)
