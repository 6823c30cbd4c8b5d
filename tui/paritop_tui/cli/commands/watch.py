"""`paritop watch --jsonl`: the live loop with no screen."""

import asyncio
import json
from argparse import Namespace
from typing import Any

from paritop import Engine
from paritop.events import Idle, Planned
from paritop_tui.cli import status
from paritop_tui.cli.jsonl import to_json
from paritop_tui.cli.settings import settings_from


async def run(args: Namespace) -> int:
    async with Engine(args.folder, settings_from(args)) as engine:
        config_problem = ""
        async for event in engine.events():
            if isinstance(event, Planned):
                config_problem = event.config_problem
            elif isinstance(event, Idle):
                report = engine.report()
                exit_status = status.USAGE if config_problem else report.exit_status
                await _print(
                    {"event": "status", "exit_status": exit_status, "gaps": [g._asdict() for g in report.gaps]}
                )
            if (line := to_json(event)) is not None:
                await _print(line)
    raise RuntimeError("the engine stopped watching")


async def _print(line: dict[str, Any]) -> None:
    """Print a JSON line from a thread. A slow reader must not hold up the event loop, or checks would time out."""
    await asyncio.to_thread(print, json.dumps(line, allow_nan=False), flush=True)
