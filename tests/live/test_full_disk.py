"""A full disk stops the inspection of the layers. That is never a pass, and it is tried again until there is room."""

import errno
from pathlib import Path

import pytest

from configured import HOST_ONLY, PAIR, configure
from converting import KERNELS, TWO_LAYERS, assert_cleared, int8, model, save_pair
from paritop import Engine
from paritop.errors import RunnerLostError
from paritop.events import Finished, Inspected
from paritop.layers import float_copies
from paritop.layers.constants import comparison
from paritop.live.scheduling import scheduler
from tiny import Listener

FULL = Path("/dev/full")


@pytest.mark.skipif(not FULL.exists(), reason="needs /dev/full")
@pytest.mark.parametrize("writer", [float_copies, comparison], ids=["in a worker", "in the engine"])
async def test_it_is_an_error_until_there_is_room(tmp_path, monkeypatch, writer):
    save_pair(tmp_path, model(TWO_LAYERS, **KERNELS), convert=int8)
    configure(tmp_path, PAIR)
    monkeypatch.setattr(scheduler, "RETRY_SECONDS", (0.01,))
    async with Engine(tmp_path, HOST_ONLY) as engine:
        listener = Listener(engine)
        with monkeypatch.context() as disk:
            disk.setattr(writer, "new_file", lambda folder: FULL)
            if writer is comparison:  # Its constants lie in the source's file, so only this makes it write any.
                disk.setattr(comparison, "store", lambda array, file: FULL.write_bytes(array.tobytes()))
            for _ in range(3):
                result = (await listener.until(Inspected)).result
                assert result.verdict == "error" and "the disk is full" in result.message, result.message
        assert_cleared((await listener.until(Inspected, lambda event: event.result.passed)).result)


@pytest.mark.parametrize(
    ("problem", "said"),
    [(OSError(errno.ENOSPC, "No space left"), "the disk is full"), (RunnerLostError("it was killed"), "it was killed")],
)
async def test_trouble_while_exact_outputs_are_screened_leaves_no_trace(tmp_path, monkeypatch, problem, said):
    save_pair(tmp_path, model(TWO_LAYERS, **KERNELS), model(TWO_LAYERS.replace("[bend]", "[renamed]"), **KERNELS))
    configure(tmp_path, PAIR)
    monkeypatch.setattr(scheduler, "RETRY_SECONDS", (0.01,))
    compare_stored, problems = comparison.compare_stored, [problem]

    def failing_once(*arguments):
        if problems:
            raise problems.pop()
        return compare_stored(*arguments)

    monkeypatch.setattr(comparison, "compare_stored", failing_once)
    async with Engine(tmp_path, HOST_ONLY) as engine:
        listener = Listener(engine)
        first, second = [(await listener.until(Finished)).result for _ in range(2)]
    assert first.verdict == "error" and said in first.message, first.message
    assert (second.verdict, second.message, second.layers) == ("pass", "y: needs 90 dB (fp32), is exact", ())
