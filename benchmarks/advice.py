"""Time `paritop advise` beside bare inference of the source, in one run, and print a row for docs/advice.md.

    python benchmarks/advice.py SOURCE.onnx CONVERTED --data DATA [--keep N]

It also runs on a commit that has no mixed files. The source must be an ONNX file. Run it on a quiet Linux machine.
"""

import argparse
import asyncio
import os
import re
import tempfile
import time
from collections import Counter
from contextlib import suppress

import psutil


class Stopwatch:
    """The processor's time for each step, in this process and in its workers."""

    def __init__(self) -> None:
        self.steps: Counter[str] = Counter()
        self._step, self._seen = "checking it as it is", {os.getpid(): time.process_time()}

    def __call__(self, step: str, share: float = 0) -> None:
        for process in (psutil.Process(), *psutil.Process().children(recursive=True)):
            with suppress(psutil.Error):
                spent = sum(process.cpu_times()[:2])
                self.steps[self._step] += spent - self._seen.get(process.pid, 0)
                self._seen[process.pid] = spent
        self._step = re.sub(r" \d+", "", step)

    async def follow(self) -> None:
        """A worker that has ended can no longer be asked."""
        while True:
            await asyncio.sleep(0.25)
            self(self._step)


async def bare_seconds(args: argparse.Namespace) -> float:
    """For one inference of the source, on the first sample of the data."""
    import onnxruntime

    import paritop

    settings = paritop.Settings(data=args.data, devices=[], samples=1, probes=False)
    async with paritop.Engine.for_pair(args.source, args.source, settings) as engine:
        async for _ in engine.events():
            pass
        inputs = (await engine.values(engine.report().results[0].cell, 0)).inputs
    session, times = onnxruntime.InferenceSession(args.source), []
    for _ in range(20):
        started = time.perf_counter()
        session.run(None, dict(inputs))
        times.append(time.perf_counter() - started)
    return min(times)


async def measure(args: argparse.Namespace) -> None:
    from paritop import Settings
    from paritop.frontend import advise

    stopwatch, started = Stopwatch(), time.perf_counter()
    following = asyncio.create_task(stopwatch.follow())
    step = ""

    def report(name: str, share: float) -> None:
        nonlocal step
        if name != step:
            stopwatch(step := name)

    advice = await advise(args.source, args.converted, args.keep, Settings(data=args.data), report)
    seconds = time.perf_counter() - started
    following.cancel()
    for name, spent in stopwatch.steps.items():
        print(f"{spent:7.1f} s of the processor: {name}")
    bare = await bare_seconds(args)
    print("| Points | Time | Processor's time | One inference | Ratio |\n| --- | --- | --- | --- | --- |")
    figures = f"{seconds:.1f} s | {stopwatch.steps.total():.1f} s | {1000 * bare:.1f} ms | {seconds / bare:,.0f}"
    print(f"| {len(advice.curve)} | {figures} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("source")
    parser.add_argument("converted")
    parser.add_argument("--data", required=True)
    parser.add_argument("--keep", type=int)
    with tempfile.TemporaryDirectory() as scratch:
        os.environ.update(PARITOP_HOME=scratch, ORT_DISABLE_TELEMETRY="1")
        asyncio.run(measure(parser.parse_args()))


if __name__ == "__main__":
    main()
