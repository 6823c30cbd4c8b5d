"""Measure what probes catch and what they cost, for docs/probes.md.

    python benchmarks/probes.py catch NETWORK.onnx...
    python benchmarks/probes.py time SOURCE CONVERTED

`catch` puts each feature of benchmarks/faults/features.py around each network that it suits, once right and once
wrong, and converts both for real. `time` saves the conversion under two running engines in turn, with probes and
without.
"""

import argparse
import asyncio
import itertools
import logging
import os
import shutil
import statistics
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import AsyncExitStack
from pathlib import Path

os.environ.update(ORT_DISABLE_TELEMETRY="1", OPENVINO_TELEMETRY_OPTOUT="1")

from faults import features, scoring
from faults.converters import CONVERTERS, Converter
from paritop import Engine, Settings
from paritop.events import Finished, Inspected

_UNCALIBRATED = [
    each
    for each in CONVERTERS
    if each.name in ("ort-optimised", "openvino", "openvino-fp16", "ort-fp16", "ort-dynamic")
]
_SAVES = 11


def run_one(network: Path, feature: features.Feature, converter: Converter, faulty: bool) -> scoring.Outcome | None:
    """None if the converter itself fails."""
    logging.disable(logging.WARNING)
    name = f"{network.stem}, {feature.name}, {converter.name}, {'faulty' if faulty else 'faithful'}"
    with tempfile.TemporaryDirectory() as scratch:
        try:
            case = features.build(network, feature, converter, faulty, Path(scratch, "case"))
        except Exception as problem:  # Each converter has classes of its own.
            print(f"{name} was not built: {problem!r:.300}", file=sys.stderr, flush=True)
            return None
        outcome = scoring.check(case)
    print(f"{name}: {outcome.verdict}. {outcome.message}", file=sys.stderr, flush=True)
    return outcome


def catch(networks: list[Path]) -> None:
    jobs, turns = [], itertools.count()
    for network, feature in itertools.product(networks, features.FEATURES):
        able = [each for each in _UNCALIBRATED if each.name in (feature.only_for or each.name).split()]
        for _ in range(features.suits(feature, network) * (3 if feature.takes_ids else 1)):
            converter = able[next(turns) % len(able)]
            jobs += [(network, feature, converter, faulty) for faulty in (True, False)]
    with ProcessPoolExecutor() as pool:
        outcomes = [outcome for outcome in pool.map(run_one, *zip(*jobs, strict=True)) if outcome]
    print("| Conversions | Count | `fail` | `pass` | Neither |\n| --- | --- | --- | --- | --- |")
    for title, faulty in (("with a fault", True), ("faithful", False)):
        verdicts = [each.verdict for each in outcomes if bool(each.case.fault) is faulty]
        failed, passed = verdicts.count("fail"), verdicts.count("pass")
        print(f"| {title} | {len(verdicts)} | {failed} | {passed} | {len(verdicts) - failed - passed} |")


async def seconds_of_saves(source: Path, converted: Path) -> None:
    """Each save adds bytes that ONNX and TFLite both ignore."""
    times: dict[bool, list[float]] = {True: [], False: []}
    async with AsyncExitStack() as stack:
        watched = {}
        for probes in times:
            folder = stack.enter_context(tempfile.TemporaryDirectory())
            shutil.copy(source, Path(folder, f"net{source.suffix}"))
            saved = Path(shutil.copy(converted, Path(folder, f"net_converted{converted.suffix}")))
            engine = await stack.enter_async_context(Engine(folder, Settings(devices=(), probes=probes)))
            watched[probes] = saved, engine.events()
        for save in range(_SAVES + 1):
            for probes, (saved, events) in watched.items():
                if save:
                    saved.write_bytes(saved.read_bytes() + b"\x32\x00")
                started = time.perf_counter()
                async for event in events:
                    if isinstance(event, Inspected) or (isinstance(event, Finished) and not event.inspecting):
                        break
                times[probes].append(time.perf_counter() - started)
    with_them, without = (statistics.median(each[1:]) for each in times.values())
    print(f"{with_them:.2f} s with probes, {without:.2f} s without: {with_them / without:.2f} times")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("measure", choices=("catch", "time"))
    parser.add_argument("models", type=Path, nargs="+")
    args = parser.parse_args()
    if args.measure == "catch":
        catch(args.models)
    else:
        asyncio.run(seconds_of_saves(*args.models))


if __name__ == "__main__":
    main()
