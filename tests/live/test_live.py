import shutil

import pytest

from paritop import Engine, Settings
from paritop.events import Activity, Finished, Idle, Pending, Planned
from tiny import BAD, DIGITS, ENDLESS, GOOD, Listener, digits_folder, unary, workers, write


@pytest.fixture
def folder(tmp_path):
    return digits_folder(tmp_path / "models")


def verdicts(results):
    return {result.converted: result.verdict for result in results}


async def next_verdict(listener):
    return (await listener.until(Finished, lambda event: not event.unchanged)).result.verdict


@pytest.mark.parametrize("poll", [False, True])
async def test_a_save_reruns_only_what_it_affects(folder, poll):
    shutil.copy(DIGITS, folder / "net_copy.onnx")
    async with Engine(folder, Settings(poll=poll)) as engine:
        listener = Listener(engine)
        assert verdicts(await listener.round()) == {"net.tflite": "pass", "net_copy.onnx": "pass"}
        before = {worker.pid for worker in workers()}
        shutil.copy(BAD, folder / "net.tflite")
        assert verdicts(await listener.round()) == {"net.tflite": "fail"}
        assert Activity("net.tflite changed: 1 check to run") in listener.seen
        assert {worker.pid for worker in workers() if "background" not in worker.cmdline()} == before
        unary(folder / "net.onnx")
        assert "net.tflite" in verdicts(await listener.round())
    assert not workers()
    assert sorted(path.name for path in folder.iterdir()) == ["net.onnx", "net.tflite", "net_copy.onnx"]


async def test_metrics_stream_and_are_never_green_early(folder):
    async with Engine(folder, Settings(samples=5), watch=False) as engine:
        steps = [event async for event in engine.events() if isinstance(event, Pending) and event.partial is not None]
    figures = [(step.stage, step.done, step.total, step.partial.samples) for step in steps]
    assert figures == [*(("running", n, 5, n) for n in range(1, 6)), ("probing", 0, 0, 5)]
    assert not any(step.partial.passed for step in steps)


@pytest.mark.parametrize("converted", [GOOD, BAD])
async def test_the_same_bytes_run_nothing(folder, converted):
    shutil.copy(converted, folder / "net.tflite")
    async with Engine(folder) as engine:
        listener = Listener(engine)
        await listener.round()
        first = engine.report()
        shutil.copy(converted, folder / "net.tflite")
        assert await listener.round() == []
        assert engine.report() == first


async def test_a_file_is_left_alone_until_it_is_closed(folder):
    data = BAD.read_bytes()
    async with Engine(folder) as engine:
        listener = Listener(engine)
        await listener.round()
        with (folder / "net.tflite").open("wb", buffering=0) as file:
            file.write(data[:1000])
            await listener.until(Pending, lambda event: event.stage == "writing")
            assert engine.report().exit_status == 3
            file.write(data[1000:])
        assert await next_verdict(listener) == "fail"


async def test_renames_new_folders_and_removals(folder, tmp_path):
    async with Engine(folder) as engine:
        listener = Listener(engine)
        await listener.round()
        shutil.copy(BAD, folder / "part.tmp").replace(folder / "net.tflite")
        assert await next_verdict(listener) == "fail"
        (tmp_path / "out").mkdir()
        shutil.copy(GOOD, tmp_path / "out/net_float32.tflite")
        (tmp_path / "out").rename(folder / "out")
        assert await next_verdict(listener) == "pass"
        (folder / "net.tflite").unlink()
        planned = await listener.until(Planned)
        assert [pair.converted for pair in planned.pairs] == ["out/net_float32.tflite"]


async def test_the_folder_can_be_deleted_and_made_again(folder):
    async with Engine(folder) as engine:
        listener = Listener(engine)
        await listener.round()
        shutil.rmtree(folder)
        await listener.until(Planned, lambda event: not event.pairs and not event.unpaired)
        digits_folder(folder)
        assert await next_verdict(listener) == "pass"
        shutil.copy(BAD, folder / "net.tflite")
        assert await next_verdict(listener) == "fail"


async def test_a_linked_model_is_followed(folder, tmp_path):
    (folder / "net.tflite").rename(tmp_path / "real.tflite")
    (folder / "net.tflite").symlink_to(tmp_path / "real.tflite")
    async with Engine(folder) as engine:
        listener = Listener(engine)
        await listener.round()
        shutil.copy(BAD, tmp_path / "real.tflite")
        assert await next_verdict(listener) == "fail"


async def test_a_newer_save_cancels_a_running_check(tmp_path):
    unary(tmp_path / "net.onnx")
    write(tmp_path / "net_opt.onnx", ENDLESS)
    async with Engine(tmp_path, Settings(timeout=600)) as engine:
        listener = Listener(engine)
        await listener.until(Pending, lambda event: event.stage == "loading")
        unary(tmp_path / "net_opt.onnx")
        assert [result.verdict for result in await listener.round()] == ["pass"]


async def test_a_burst_of_saves_ends_on_the_last(folder):
    async with Engine(folder) as engine:
        listener = Listener(engine)
        await listener.round()
        for model in [GOOD, BAD] * 25:
            shutil.copy(model, folder / "net.tflite")
        assert await next_verdict(listener) == "fail"
        await listener.until(Idle)
        assert engine.report().exit_status == 1


async def test_pausing_marks_cells_and_rerun_still_runs_them(folder):
    async with Engine(folder) as engine:
        listener = Listener(engine)
        await listener.round()
        engine.paused = True
        shutil.copy(BAD, folder / "net.tflite")
        assert await listener.round() == []
        assert listener.seen[-2].stage == "paused"
        engine.rerun()
        assert await next_verdict(listener) == "fail"
        shutil.copy(GOOD, folder / "net.tflite")
        await listener.until(Pending, lambda event: event.stage == "paused")
        engine.paused = False
        assert await next_verdict(listener) == "pass"


async def test_rerun_repeats_the_inputs_and_new_inputs_does_not(folder):
    async with Engine(folder) as engine:
        listener = Listener(engine)
        (first,) = await listener.round()
        engine.rerun([first.cell])
        (again,) = await listener.round()
        engine.new_inputs()
        (fresh,) = await listener.round()
    assert again.outputs == first.outputs != fresh.outputs
    assert (again.seed, fresh.seed) == (0, 1)


async def test_copies_are_deleted_when_outdated_and_at_the_end(folder, private_world):
    async with Engine(folder) as engine:
        listener = Listener(engine)
        await listener.round()
        shutil.copy(BAD, folder / "net.tflite")
        await listener.round()
        assert [path.read_bytes() for path in private_world.rglob("*.tflite")] == [BAD.read_bytes()]
    assert not list(private_world.rglob("*.tflite"))


async def test_a_request_that_needs_no_work_is_answered(folder):
    async with Engine(folder) as engine:
        listener = Listener(engine)
        await listener.round()
        engine.rerun([])
        assert await listener.round() == []
