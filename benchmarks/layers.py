"""How long naming the layer at fault takes, as a multiple of the time to the outputs' figures.

    python benchmarks/layers.py SOURCE FAULTY_CONVERSION

Cold is a new engine, as in `paritop check`. Warm is a save with new content under a running engine.
"""

import asyncio
import shutil
import statistics
import sys
import tempfile
import time
from collections.abc import AsyncIterator
from pathlib import Path

from paritop import Engine, Settings
from paritop.events import Event, Finished, Inspected, Pending, Stage

ROUNDS = 7


async def one_round(events: AsyncIterator[Event], started: float) -> tuple[float, float]:
    """Seconds until all samples have run, and to the layer with its explanation."""
    outputs = 0.0
    async for event in events:
        if isinstance(event, Finished) or (isinstance(event, Pending) and event.stage is Stage.TESTING):
            outputs = outputs or time.perf_counter() - started
        elif isinstance(event, Inspected):
            if event.result.first_divergence is None:
                break
            return outputs, time.perf_counter() - started
    sys.exit("No layer was found at fault, so there is nothing to measure")


async def main(source: Path, converted: Path) -> None:
    times: dict[str, list[tuple[float, float]]] = {"cold": [], "warm": []}
    with tempfile.TemporaryDirectory() as folder:
        shutil.copy(source, Path(folder, f"net{source.suffix}"))
        saved = shutil.copy(converted, Path(folder, f"net_converted{converted.suffix}"))
        for _ in range(ROUNDS):
            started = time.perf_counter()
            async with Engine(folder, Settings(devices=())) as engine:
                events = engine.events()
                times["cold"].append(await one_round(events, started))
                # Bytes that both formats ignore: an empty doc_string for ONNX, and a tail for TFLite.
                Path(saved).write_bytes(Path(saved).read_bytes() + b"\x32\x00")
                times["warm"].append(await one_round(events, time.perf_counter()))
    for name, rounds in times.items():
        outputs, layer = (statistics.median(column) for column in zip(*rounds, strict=True))
        print(f"{name}: outputs {outputs:.2f} s, layer {layer:.2f} s, {layer / outputs:.1f} times")


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    asyncio.run(main(Path(sys.argv[1]), Path(sys.argv[2])))
