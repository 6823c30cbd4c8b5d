"""`paritop watch --jsonl`: the live loop with no screen."""

import asyncio
import json
from argparse import Namespace

from paritop import Engine
from paritop_tui.cli.jsonl import to_json
from paritop_tui.cli.settings import settings_from


async def run(args: Namespace) -> int:
    async with Engine(args.folder, settings_from(args)) as engine:
        async for event in engine.events():
            if (line := to_json(event)) is not None:
                # A slow reader must not hold up the event loop: checks would time out.
                await asyncio.to_thread(print, json.dumps(line, allow_nan=False), flush=True)
    raise RuntimeError("the engine stopped watching")
