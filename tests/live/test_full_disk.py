"""A full disk stops the inspection of the layers. That is never a pass, and it is tried again until there is room."""

from pathlib import Path

import pytest

from configured import HOST_ONLY, PAIR, configure
from converting import KERNELS, TWO_LAYERS, assert_cleared, int8, model, save_pair
from paritop import Engine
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


@pytest.mark.skipif(not FULL.exists(), reason="needs /dev/full")
async def test_exact_outputs_do_not_pass_while_their_constants_cannot_be_compared(tmp_path, monkeypatch):
    source = model(TWO_LAYERS, **KERNELS)
    save_pair(tmp_path, source, model(TWO_LAYERS.replace("[bend]", "[renamed]"), **KERNELS))
    configure(tmp_path, PAIR)
    monkeypatch.setattr(scheduler, "RETRY_SECONDS", (0.01,))
    async with Engine(tmp_path, HOST_ONLY) as engine:
        listener = Listener(engine)
        with monkeypatch.context() as disk:
            disk.setattr(comparison, "compare_stored", lambda *_: FULL.write_bytes(b"constants"))
            result = (await listener.until(Finished)).result
            assert result.verdict == "error" and "the disk is full" in result.message, result.message
        assert_cleared((await listener.until(Finished, lambda event: event.result.passed)).result)
