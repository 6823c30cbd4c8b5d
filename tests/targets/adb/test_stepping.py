"""A decoder's cache stays in the runner that computes it: on the host, on a Linux board and on a phone."""

import asyncio
import hashlib
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from configured import check, verdicts
from data.test_decoders import decoder
from paritop import Settings
from paritop.core.model import Model
from paritop.core.wire import Message, MessageKind
from paritop.decoders.layout_reader import Callee, HeadShape, read_layout
from paritop.decoders.script import LOGITS, Script
from paritop.decoders.stepper import PartRun
from paritop.errors import ModelError, RunnerLostError
from paritop.formats.registry import FORMATS
from paritop.runners.runner import Runner
from paritop.runners.workers import HostWorkers
from paritop.targets.adb.connection.stream import ShellStream
from paritop.targets.host import HostTarget
from paritop.targets.stepped import open_model
from paritop.targets.target import ignore_stage
from targets.adb.models import onnx_model, subtractor
from targets.adb.support import monitoring


@pytest.fixture
async def host():
    workers = HostWorkers()
    yield HostTarget(workers)
    await workers.close()


@pytest.fixture(params=["host", "device"])
async def place(request, host, target):
    return host if request.param == "host" else target


@pytest.fixture
def traffic(monkeypatch):
    """How many bytes each write to a device has, and each read from it."""
    sizes, send, receive = [], ShellStream.send, ShellStream.receive
    monkeypatch.setattr(ShellStream, "send", lambda self, parts: sizes.extend(map(len, parts)) or send(self, parts))
    monkeypatch.setattr(ShellStream, "receive", lambda self, size: sizes.append(size) or receive(self, size))
    return sizes


async def stepped(host, *paths):
    parts = []
    for path in paths:
        info, digest = await host.workers.describe(path, FORMATS["onnx"], 60), hashlib.sha256(path.read_bytes())
        parts.append(Model(name=path.name, format="onnx", digest=digest.hexdigest(), path=path, info=info))
    callees = [Callee(at, each.info.signatures[0]) for at, each in enumerate(parts)]
    return replace(parts[0], parts=tuple(parts), decoder=read_layout(callees, HeadShape(2, 16)))


async def summing(host, folder, width=4):
    """Its logits are the sums of the tokens so far, and their negatives. Its cache holds them in float16."""
    text = f"""(int64[b, n] input_ids, float16[b, p, {width}] past) => (float[b, n, 2] logits, float16[b, t, {width}] present) {{
        tokens = Unsqueeze(input_ids, two)
        real = Cast<to = 1>(tokens)
        wide = Mul(real, ones)
        halves = Cast<to = 10>(wide)
        present = Concat<axis = 1>(past, halves)
        column = Gather<axis = 2>(past, zero)
        earlier = Cast<to = 1>(column)
        before = ReduceSum(earlier, one)
        new = CumSum(real, axis)
        sums = Add(before, new)
        logits = Mul(sums, signs)
    }}"""  # noqa: E501
    numbers = {"zero": [0], "one": [1], "two": [2], "axis": 1}
    weights = {name: np.array(each, np.int64) for name, each in numbers.items()}
    weights |= {"ones": np.ones(width, np.float32), "signs": np.float32([1, -1])}
    return await stepped(host, onnx_model(folder / "sums.onnx", text, weights).path)


def counting(length, ends, first_scored=0):
    """A script for `summing`, and its logits."""
    tokens = np.arange(2 * length).reshape(2, length) % 7
    script = Script(tokens=tokens, ends=tuple(ends), first_scored=first_scored)
    return script, tokens.cumsum(1)[:, first_scored:, None] * [1, -1]


async def logits(session, script):
    return (await session.run(None, script.tensors()))[LOGITS]


async def test_each_script_starts_on_an_empty_cache_and_gets_the_rows_that_it_scores(place, host, tmp_path):
    async with open_model(place, await summing(host, tmp_path), 60, ignore_stage) as session:
        for script, expected in (counting(9, [4, 5, 9]), counting(30, [10, 28, 29, 30], 25), counting(1, [1])):
            assert_array_equal(await logits(session, script), expected)
        scripts, expected = zip(counting(9, range(1, 10)), counting(5, range(2, 6)), strict=True)
        for found, right in zip(await asyncio.gather(*(logits(session, s) for s in scripts)), expected, strict=True):
            assert_array_equal(found, right)


async def test_a_failed_step_leaves_nothing_to_go_on_from(place, host, tmp_path):
    model, ids = (await summing(host, tmp_path)).parts[0], np.ones((1, 2), np.int64)
    inputs = {"input_ids": ids, "past": np.zeros((1, 0, 4), np.float16)}
    first = PartRun(file=0, signature=model.info.signatures[0], inputs=inputs, wanted=[], starts=True)
    async with place.open(model, 60, ignore_stage) as session:
        assert await session.step(first) == {}
        with pytest.raises(ModelError, match="input_ids"):
            await session.step(replace(first, inputs={"input_ids": ids[0]}, starts=False))
        with pytest.raises(ModelError, match="no step has come before"):
            await session.step(replace(first, inputs={"input_ids": ids}, starts=False))


@pytest.mark.parametrize("is_cancelled", [False, True])
async def test_an_idle_runner_holds_no_cache(place, host, tmp_path, is_cancelled):
    model, runners = (await summing(host, tmp_path)).parts[0], []
    inputs = {"input_ids": np.ones((1, 2), np.int64), "past": np.zeros((1, 0, 4), np.float16)}
    run = PartRun(file=0, signature=model.info.signatures[0], inputs=inputs, wanted=[], starts=True)

    async def work():
        async with place.open(model, 60, ignore_stage) as session:
            await session.step(run)
            runners.append(getattr(session, "_session", session).runner)
            if is_cancelled:
                asyncio.get_running_loop().call_soon(asyncio.current_task().cancel)
            await session.step(replace(run, inputs={}, starts=False))

    await asyncio.wait([asyncio.create_task(work())])
    (runner,) = runners
    async with asyncio.timeout(30):
        while not runner.ready:
            await runner.settle(1)
    with pytest.raises(ModelError, match="no step has come before"):
        await runner.request(Message(MessageKind.STEP, ["", "", "logits", "", "-1"]), "running", 60)


async def test_a_script_that_follows_a_cancelled_one_is_right(place, host, tmp_path, monkeypatch):
    async with open_model(place, await summing(host, tmp_path), 60, ignore_stage) as session:
        step = session.step

        def cancelling(run):
            if not run.starts:
                asyncio.get_running_loop().call_soon(task.cancel)
            return step(run)

        with monkeypatch.context() as patch:
            patch.setattr(session, "step", cancelling)
            await asyncio.wait([task := asyncio.create_task(logits(session, counting(50, range(3, 51))[0]))])
        script, expected = counting(6, [2, 3, 6])
        assert task.cancelled()
        assert_array_equal(await logits(session, script), expected)


async def test_a_device_that_is_lost_in_a_script_is_named(device, target, host, tmp_path):
    async with open_model(target, await summing(host, tmp_path), 60, ignore_stage) as session:
        step = session.step
        session.step = lambda run: (run.starts or device.drop(), step(run))[1]
        with pytest.raises(RunnerLostError, match=f"{device.serial}.*running sums.onnx"):
            await logits(session, counting(6, [2, 3, 6])[0])


async def test_a_devices_runner_frees_each_cache_that_it_replaces(device, target, host, tmp_path, traffic):
    """The last cache has 10 MB, and all of them together have 200."""
    async with open_model(target, await summing(host, tmp_path, 1 << 16), 60, ignore_stage) as session:
        script, expected = counting(40, range(1, 41))
        traffic.clear()
        await logits(session, script)
        (runner,) = device.runners()
        before = runner.memory_info().rss
        assert_array_equal(await logits(session, script), expected)
        assert runner.memory_info().rss < before + (40 << 20) and sum(traffic) < 20_000


async def test_tflite_carries_an_output_on_a_board_and_on_a_phone(device, phone, tmp_path):
    model, ones = subtractor(tmp_path / "m.tflite", "serve"), np.ones((1, 3), np.float32)
    inputs, signature = {"b": ones, "a": 9 * ones}, model.info.signatures[0]
    difference, total = (spec.name for spec in signature.outputs)
    run = PartRun(file=0, signature=signature, inputs=inputs, wanted=[total], carried={difference: "a"}, starts=True)
    async with monitoring() as monitor:
        for each in (device, phone):
            async with monitor.targets[each.serial].open(model, 60, ignore_stage) as session:
                later = replace(run, inputs={"b": 2 * ones}, starts=False)
                assert [(await session.step(one))[total][0, 0] for one in (run, later, later)] == [10, 10, 8]


@pytest.mark.parametrize("export", ["optimum", "genai", "whisper", "t5"])
async def test_a_real_export_is_stepped_on_a_device_with_its_cache_left_there(export, target, host, tmp_path, traffic):
    import onnx

    from language import building

    original = building.source(tmp_path / "original", export if export in ("whisper", "t5") else "llama")
    if export == "genai":
        building.genai(original, tmp_path / "export")
    elif (path := building.optimum(original, tmp_path / "export", merged=export == "whisper")).stem == "model":
        onnx.save(onnx.load(path), path, save_as_external_data=True, location="model.onnx_data")
    model, random = await stepped(host, *sorted(tmp_path.glob("export/*.onnx"))), np.random.default_rng(0)
    assert len(model.parts) == {"whisper": 2, "t5": 3}.get(export, 1)
    assert bool(model.info.companions) == (len(model.parts) == 1)
    tokens = random.integers(0, building.VOCABULARY, (1, 30))
    encoded = {"whisper": random.standard_normal((1, 80, 200), np.float32), "t5": tokens}.get(export)
    short, long = (
        Script(tokens=tokens[:, :end], ends=tuple(range(10, end + 1)), first_scored=end - 2, encoder_input=encoded)
        for end in (12, 30)
    )
    async with open_model(host, model, 60, ignore_stage) as here, open_model(target, model, 60, ignore_stage) as there:
        await there.load()
        sent = []
        for script in (short, long):
            traffic.clear()
            found = await logits(there, script)
            sent.append(sum(traffic))
            assert_allclose(found, await logits(here, script), atol=1e-5)
    ids = building.torch.tensor(tokens)
    content = {} if encoded is None else {"input_ids" if export == "t5" else "input_features": encoded}
    given = {name: building.torch.tensor(each) for name, each in content.items()}
    expected = building.load(original)(**given, **{"decoder_input_ids" if given else "input_ids": ids}).logits
    assert_allclose(found, expected.detach()[:, -2:], atol=1e-4)
    # The cache grows by 512 bytes with each token, and the logits of one have 2048.
    assert (sent[1] - sent[0]) / 18 < 800
    assert len(model.parts) > 1 or sent[0] < 2 * 2048 + 3 * 800


def test_two_files_with_the_same_cache_write_on_the_devices_own(device, tmp_path, monkeypatch):
    """Only the step whose outputs are all compared brings a cache."""
    caches, request = [], Runner.request

    def counting_caches(runner, message, *rest):
        if message and isinstance(runner._pipe, ShellStream) and message.tensors:
            caches.append(any(each.size and "past" in name for name, each in message.tensors.items()))
        return request(runner, message, *rest)

    monkeypatch.setattr(Runner, "request", counting_caches)
    decoder(tmp_path / "model.onnx"), decoder(tmp_path / "model_opt.onnx")
    report = check(tmp_path, settings=Settings(samples=3, probes=False))
    assert verdicts(report, "device") == {"host": "pass", device.serial: "pass"}
    assert (len(caches), sum(caches)) == (3 + 3 * 8, 2)


def test_a_stepped_conversion_on_a_device_leans_on_the_hosts_proof(device, tmp_path):
    from language import building

    building.genai(building.source(tmp_path / "original"), tmp_path / "export", "int4")
    on_host, on_device = check(tmp_path, settings=Settings(samples=2)).results
    assert (on_host.verdict, on_device.verdict, on_device.device) == ("pass", "pass", device.serial), on_device.message
    assert not on_device.starred and any("agrees with the same file on the host" in each for each in on_device.notes)
