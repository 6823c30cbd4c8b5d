"""What is kept or left uncopied to save time never changes an answer."""

import itertools

import numpy as np
import pytest

from configured import noise, only
from paritop.backends.onnxruntime.backend import BACKEND
from paritop.core.model import Model
from paritop.core.runtime_options import RuntimeOptions
from paritop.core.sketch import TensorSketch
from paritop.formats.registry import FORMATS
from paritop.runners.workers import HostWorkers
from paritop.targets.inspected_model import InspectedModel
from paritop.targets.target import RunnerSession
from tiny import write

X, KERNEL = noise(2, 64), noise(64, 64)


@pytest.fixture
async def workers():
    yield (started := HostWorkers())
    await started.close()


@pytest.fixture
async def dense(tmp_path, workers):
    path = write(tmp_path / "net.onnx", "(float[2,64] x) => (float[2,64] y) { [dense] y = MatMul(x, w) }", w=KERNEL)
    info = await workers.describe(path, FORMATS["onnx"], 60)
    return Model(name=path.name, format="onnx", digest="dense", path=path, info=info)


def inspected(runner, model):
    return InspectedModel(RunnerSession(runner, model, str(model.path), 60), "", {"x": X})


async def test_a_worker_that_has_let_go_of_everything_answers_as_before(workers, dense):
    async with workers.pool("onnxruntime").lease() as runner:
        model = inspected(runner, dense)
        session = RunnerSession(runner, dense, str(dense.path), 60)
        for _ in range(2):
            outputs = await session.run(dense.info.signatures[0], {"x": X})
            np.testing.assert_allclose(outputs["y"], X @ KERNEL, atol=1e-4)
            np.testing.assert_allclose((await model.compute(["y"], {"x": -X}))["y"], -X @ KERNEL, atol=1e-4)
            await runner.release()


@pytest.mark.parametrize(("room", "is_kept"), [(64 << 20, True), (-(1 << 40), False)])
async def test_a_large_idle_worker_is_ended_only_if_it_stays_large(tmp_path, workers, room, is_kept):
    graph = "(float[2,64] x) => (float[2,600000] y) { y = MatMul(x, w) }"
    path = write(tmp_path / "wide.onnx", graph, w=np.ones((64, 600_000), np.float32))
    async with (pool := workers.pool("onnxruntime")).lease() as runner:
        limit = runner.memory + room
        await runner.load("wide", [str(path)], 60)
        assert runner.memory > limit
    await pool.shed(limit)
    assert (runner.ready, runner.loaded) == (is_kept, None)
    assert runner.memory <= max(limit, 0)


@pytest.mark.parametrize("order", "CF")
def test_each_view_of_a_sketch_is_the_sketch_of_that_transpose(order):
    tensor = noise(7, 30, 40).copy(order)
    sketch = TensorSketch.of(tensor, set(itertools.permutations(tensor.shape)))
    assert len(sketch.views) == 6
    for axes, view in sketch.views.items():
        np.testing.assert_array_equal(view, TensorSketch.of(np.ascontiguousarray(tensor.transpose(axes))).own)


@pytest.mark.parametrize("first", ["Tanh", "RandomNormalLike<seed = 1.0>"])
def test_a_long_stretch_answers_alike_however_often_it_has_run(tmp_path, first):
    steps = " ".join(f"t{at + 1} = Sin(t{at})" for at in range(120))
    path = write(tmp_path / "net.onnx", f"(float[2,64] x) => (float[2,64] t120) {{ t0 = {first}(x) {steps} }}")
    inspector = BACKEND.inspect(path, "", RuntimeOptions(optimise=False))
    before, _, after = (inspector.compute({"x": X}, {}, [name]) for name in ("t120", "t0", "t120"))
    np.testing.assert_array_equal(after["t120"], before["t120"])


def test_the_copy_of_a_model_that_magnifies_rounding_is_exact(tmp_path):
    """Its source must sum in the same order with its optimiser off, so its weights must be packed there too."""
    graph = """(float[16,512] x) => (float[16,512] y) {
        a = MatMul(x, u) b = Sin(a) c = MatMul(b, v) d = Sin(c) y = MatMul(d, w) }"""
    kernels = {name: 10 * noise(512, 512, seed=seed) for seed, name in enumerate("uvw")}
    for name in ("net", "net_opt"):
        write(tmp_path / f"{name}.onnx", graph, producer=name, **kernels)
    result = only(tmp_path)
    assert (result.verdict, result.outputs[0].metrics.max_abs) == ("pass", 0)
