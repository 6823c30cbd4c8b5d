"""Large work is scheduled by memory, says how far it is, and can be stopped."""

import os

import pytest

import paritop
from configured import HOST_ONLY, expect, noise, only
from paritop import Engine, Settings
from paritop.checks import memory_needs
from paritop.checks.check import Check
from paritop.core import memory, model
from paritop.events import Finished, Idle, Inspecting, Pending, Stage
from paritop.live.scheduling import progress
from paritop_tui.cli.jsonl import to_json
from speed.giants import write_pair
from tiny import BAD, DIGITS, ENDLESS, GOOD, Listener, unary, write

MODEL_BYTES = 4 * 128 * 128


def dense(path):
    return write(path, "(float[1,128] x) => (float[1,128] y) { y = MatMul(x, w) }", w=noise(128, 128))


@pytest.fixture
def machine(monkeypatch):
    """Gives the machine room for so many models of `dense`, which then count as large."""
    monkeypatch.setattr(memory_needs, "SMALL_BYTES", MODEL_BYTES)
    monkeypatch.setattr(memory_needs, "OWN_BYTES", 0)
    return lambda models: monkeypatch.setattr(memory, "total_bytes", lambda: int(models * MODEL_BYTES))


@pytest.mark.parametrize(("room", "at_once"), [(3, 1), (1000, 2)])
def test_only_as_many_checks_run_as_the_memory_holds(tmp_path, machine, monkeypatch, room, at_once):
    running, counts, run = set(), [], Check.run

    async def counted(check):
        running.add(check)
        counts.append(len(running))
        try:
            return await run(check)
        finally:
            running.remove(check)

    monkeypatch.setattr(Check, "run", counted)
    machine(room)
    for name in ("net", *(f"net_v{at}" for at in range(6))):
        dense(tmp_path / f"{name}.onnx")
    assert [result.verdict for result in paritop.check(tmp_path, HOST_ONLY).results] == ["pass"] * 6
    assert min(max(counts), 2) == at_once


def test_a_check_that_cannot_fit_says_so_and_never_starts(tmp_path, machine, monkeypatch):
    monkeypatch.setattr(memory_needs, "OWN_BYTES", 3e9)
    monkeypatch.setattr(memory, "total_bytes", lambda: 2e9)
    monkeypatch.setattr(Check, "run", None)
    dense(tmp_path / "net.onnx"), dense(tmp_path / "net_opt.onnx")
    expect(only(tmp_path), "error", "net_opt.onnx needs at least 3.0 GB", "has 2.0 GB", "paritop record")


@pytest.mark.parametrize(("given", "seconds"), [(None, 240), (5, 5)])
async def test_the_default_timeout_grows_with_the_model(tmp_path, monkeypatch, given, seconds):
    monkeypatch.setattr(model, "BYTES_FOR_EACH_TIMEOUT", MODEL_BYTES // 3)
    dense(tmp_path / "net.onnx"), dense(tmp_path / "net_opt.onnx")
    async with Engine(tmp_path, Settings(devices=(), timeout=given)) as engine:
        await Listener(engine).round()
        assert [each.options.timeout for each in engine._loop.scheduler.check_specs().values()] == [seconds]


async def test_a_cancelled_check_ends_at_once_and_is_not_green(tmp_path):
    unary(tmp_path / "net.onnx"), write(tmp_path / "net_opt.onnx", ENDLESS)
    async with Engine(tmp_path, Settings(devices=(), timeout=1000)) as engine:
        listener = Listener(engine)
        await listener.until(Pending, lambda event: event.stage is Stage.LOADING)
        assert engine.cancel() == 1
        expect(result := (await listener.until(Finished)).result, "error", "cancelled")
        assert result.reason == "cancelled"
        await listener.until(Idle)
        assert (engine.cancel(), engine.report().exit_status) == (0, 3)
        unary(tmp_path / "net_opt.onnx")
        assert [result.verdict for result in await listener.round()] == ["pass"]


@pytest.mark.parametrize(("converted", "verdict"), [(GOOD, "pass"), (BAD, "error")])
async def test_an_inspection_tells_its_steps_and_only_a_final_verdict_outlasts_it(monkeypatch, converted, verdict):
    monkeypatch.setattr(progress, "INTERVAL_SECONDS", 0)
    async with Engine.for_pair(DIGITS, converted, Settings(devices=(), layers=("logits",))) as engine:
        listener = Listener(engine)
        event = await listener.until(Inspecting, lambda event: event.step == "testing operators")
        assert to_json(event).items() >= {"event": "inspecting", "target": "host", "percent": 0}.items()
        assert engine.cancel() == 1
        await listener.until(Idle)
        (result,) = engine.report().results
    assert (result.verdict, result.layers) == (verdict, ())


@pytest.mark.skipif(not os.environ.get("PARITOP_TEST_LARGE"), reason="set PARITOP_TEST_LARGE=1: it writes 10 GB")
@pytest.mark.timeout(1200)
def test_a_fault_is_placed_and_explained_in_external_data_of_over_2_gb(tmp_path):
    assert write_pair(tmp_path, layers=1, width=24_000) > 2 * 2**31
    result = only(tmp_path)
    for file in tmp_path.glob("*.data"):
        file.unlink()
    assert (result.first_divergence.node, result.findings[0].kind) == ("dense0", "weights_order")
