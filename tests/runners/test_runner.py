"""One runner, and a caller that gives up."""

import asyncio

from paritop.core.model import ModelInfo
from paritop.core.requests import from_text
from paritop.core.wire import Message, MessageKind
from paritop.runners.workers import HostWorkers
from tiny import unary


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
