"""A worker that is lost at any step leaves no lasting mark on a cell."""

import errno

import pytest

import paritop
from paritop import Engine
from paritop.errors import RunnerHungError, RunnerLostError
from paritop.events import Finished
from paritop.layers.explain.faulty_operator import FaultyOperator
from paritop.live.scheduling import scheduler
from paritop.mapping.search import MappingSearch
from paritop.runners.runner import Runner
from paritop.runners.workers import HostWorkers
from paritop.workspace import catalog
from tiny import Listener, digits_folder, write


@pytest.fixture(autouse=True)
def quick_retries(monkeypatch):
    for module in (catalog, scheduler):
        monkeypatch.setattr(module, "RETRY_SECONDS", (0.01,) * 3)


def fail_first(monkeypatch, owner, name, errors):
    usual, left = getattr(owner, name), iter(errors)

    async def failing(*arguments):
        if error := next(left, None):
            raise error
        return await usual(*arguments)

    monkeypatch.setattr(owner, name, failing)


@pytest.mark.parametrize("crashes", [1, 2])
def test_a_crash_in_the_search_for_a_cause_is_tried_again_or_told(tmp_path, monkeypatch, crashes):
    for name, function in (("net", "Tanh"), ("net_opt", "Sigmoid")):
        write(tmp_path / f"{name}.onnx", f"(float[1,64] x) => (float[1,64] y) {{ t = {function}(x) y = Neg(t) }}")
    (undisturbed,) = paritop.check(tmp_path).results
    evidence, left = FaultyOperator.evidence, iter(range(crashes, 0, -1))

    def crash(*arguments, **options):
        if next(left, 0):
            raise RunnerLostError("it was killed")
        return evidence(*arguments, **options)

    monkeypatch.setattr(FaultyOperator, "evidence", crash)  # Where a hypothesis tests its prediction.
    (result,) = paritop.check(tmp_path).results
    assert (result.verdict, result.first_divergence.source) == ("fail", "t") and undisturbed.findings
    assert result.findings == (undisturbed.findings if crashes == 1 else ())
    assert any("cut short: it was killed" in note for note in result.notes) == (crashes == 2)
    assert next(left, None) is None


async def test_a_crash_in_the_search_for_swapped_names_is_tried_again(tmp_path, monkeypatch):
    graph = "(float[1,64] a, float[1,64] b) => (float[1,64] y) {{ y = Sub({}) }}"
    write(tmp_path / "net.onnx", graph.format("a, b"))
    write(tmp_path / "net_opt.onnx", graph.format("b, a"))
    build, left = MappingSearch.build, iter([RunnerLostError("it was killed")])

    async def disturbed(search, **options):
        with monkeypatch.context() as patch:
            if search.declared.rules.ignores_names:
                fail_first(patch, Runner, "run", left)
            return await build(search, **options)

    monkeypatch.setattr(MappingSearch, "build", disturbed)
    async with Engine(tmp_path) as engine:
        listener = Listener(engine)
        assert "swapped" not in (await listener.until(Finished)).result.message
        found = await listener.until(Finished, lambda event: "swapped" in event.result.message)
    assert found.result.verdict == "fail"


async def test_a_hang_after_a_crash_is_tried_again(tmp_path, monkeypatch):
    fail_first(monkeypatch, Runner, "run", [RunnerLostError("it was killed"), RunnerHungError("it hung")])
    async with Engine(digits_folder(tmp_path)) as engine:
        listener = Listener(engine)
        assert [(await listener.until(Finished)).result.verdict for _ in range(3)] == ["error", "error", "pass"]


async def test_a_crash_after_a_long_full_disk_is_tried_again(tmp_path, monkeypatch):
    full = [OSError(errno.ENOSPC, "No space left on device") for _ in range(12)]
    fail_first(monkeypatch, HostWorkers, "describe", [*full, RunnerLostError("it was killed")])
    async with Engine(digits_folder(tmp_path)) as engine:
        passed = await Listener(engine).until(Finished, lambda event: event.result.passed)
    assert passed.result.converted == "net.tflite"
