"""One runner, and a caller that gives up."""

import asyncio

import numpy as np

from paritop.core.model import ModelInfo
from paritop.core.requests import from_text
from paritop.core.wire import Message, MessageKind
from paritop.errors import RunnerHungError
from paritop.runners.workers import HostWorkers
from tiny import ENDLESS, unary, write


async def test_a_request_after_an_abandoned_one_gets_its_own_answer(tmp_path):
    first, second = (
        Message(MessageKind.DESCRIBE, [str(unary(tmp_path / f"{width}.onnx", shape=f"1,{width}"))]) for width in (3, 5)
    )
    workers = HostWorkers()
    try:
        async with workers.pool("onnxruntime").lease() as runner:
            abandoned = asyncio.create_task(runner.request(first, "reading it", 60))
            asyncio.get_running_loop().call_soon(abandoned.cancel)
            await asyncio.gather(abandoned, return_exceptions=True)
            reply = await runner.request(second, "reading it", 60)
    finally:
        await workers.close()
    assert from_text(reply.texts[0], ModelInfo).signatures[0].inputs[0].shape == (1, 5)


async def test_a_request_that_waited_behind_a_hang_reports_that_hang(tmp_path):
    path, workers = str(write(tmp_path / "net.onnx", ENDLESS)), HostWorkers()
    endless = Message(MessageKind.RUN, ["", "y"], {"x": np.ones((1, 4), np.float32)})
    try:
        async with workers.pool("onnxruntime").lease() as runner:
            await runner.load("net", [path], 60)
            hung, waited = await asyncio.gather(
                runner.request(endless, "running", 0.2),
                runner.request(Message(MessageKind.DESCRIBE, [path]), "reading it", 60),
                return_exceptions=True,
            )
    finally:
        await workers.close()
    assert (type(hung), type(waited), waited.message) == (RunnerHungError, RunnerHungError, hung.message)
